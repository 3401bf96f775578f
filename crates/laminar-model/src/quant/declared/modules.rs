//! The ways in which quantisation settings name a model's matrices.

use std::collections::HashSet;

use fancy_regex::RegexBuilder;
use serde_json::Value;

use crate::reading::keys::TEXT_MODEL_PREFIXES;

/// Far more wildcards and regular expressions than any list has; bounds the work that a config can ask for.
const MAX_PATTERNS: usize = 4096;
/// Far more backtracking, and far more memory, than an expression for a module's name needs.
const MAX_STEPS: usize = 10_000;
const MAX_BYTES: usize = 1 << 18;

/// A matrix of the model, by every name that a checkpoint might have for it. With no tensors at hand, it is not known
/// whether the text model is nested in a multimodal one, nor whether experts are stored singly.
pub(super) struct Module {
    names: Vec<String>,
    is_in_layer: bool,
    is_embedding: bool,
}

impl Module {
    /// The module of `tensor`, which is spelt as in a checkpoint of floats.
    pub fn of(tensor: &str) -> Self {
        let name = tensor.strip_suffix(".weight").unwrap_or(tensor);
        let inner =
            TEXT_MODEL_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix)).min_by_key(|inner| inner.len());
        let Some(inner) = inner.filter(|inner| *inner != "lm_head") else {
            let name = "lm_head";
            let names = vec![name.to_owned(), format!("language_model.{name}")];
            return Self { names, is_in_layer: false, is_embedding: false };
        };
        let mut spellings = vec![inner.to_owned()];
        if let Some((layer, stack)) = inner.split_once(".mlp.experts.").or(inner.split_once(".experts.")) {
            let (usual, mixtral) = if stack.ends_with("down_proj") || stack.ends_with("w2") {
                ("down_proj", "w2")
            } else {
                ("gate_proj", "w1")
            };
            spellings.push(format!("{layer}.experts.0.{usual}"));
            spellings.push(format!("{layer}.mlp.experts.0.{usual}"));
            spellings.push(format!("{layer}.block_sparse_moe.experts.0.{mixtral}"));
        }
        let nested = |prefix: &'static str| spellings.iter().map(move |spelling| format!("{prefix}{spelling}"));
        let names = TEXT_MODEL_PREFIXES.into_iter().filter(|prefix| !prefix.is_empty()).flat_map(nested).collect();
        let is_in_layer = inner.starts_with("layers.");
        Self { names, is_in_layer, is_embedding: !is_in_layer }
    }
}

/// Some of a model's matrices.
pub(super) enum Modules {
    /// The layers' matrices.
    Layers,
    /// The layers' matrices and the head.
    Linear,
    /// The layers' matrices, the head and the embedding.
    All,
    /// The matrices that a list names.
    Listed(Names),
}

/// A list of modules: plain names, names with `*`, and regular expressions after `re:`.
#[derive(Default)]
pub(super) struct Names {
    plain: HashSet<String>,
    wildcards: Vec<String>,
    expressions: Vec<fancy_regex::Regex>,
}

impl Modules {
    /// The modules that `patterns` name. `None` if they cannot be understood.
    pub fn listed<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let mut names = Names::default();
        for pattern in patterns {
            if let Some(expression) = pattern.strip_prefix("re:") {
                // Python's `re.match` is anchored at the start alone.
                let anchored = format!("^(?:{expression})");
                let mut builder = RegexBuilder::new(&anchored);
                names.expressions.push(builder.backtrack_limit(MAX_STEPS).delegate_size_limit(MAX_BYTES).build().ok()?);
            } else if pattern.contains('*') {
                names.wildcards.push(pattern.to_owned());
            } else {
                names.plain.insert(pattern.trim_matches('.').to_owned());
            }
            if names.wildcards.len() + names.expressions.len() > MAX_PATTERNS {
                return None;
            }
        }
        Some(Self::Listed(names))
    }

    /// The same for a JSON list, which may be nested or absent.
    pub fn of_list(list: &Value) -> Option<Self> {
        let items = list.as_array().into_iter().flatten();
        let flat = items.flat_map(|item| item.as_array().map_or(std::slice::from_ref(item), Vec::as_slice));
        Self::listed(flat.filter_map(Value::as_str))
    }

    pub fn covers(&self, module: &Module) -> bool {
        match self {
            Self::Layers => module.is_in_layer,
            Self::Linear => !module.is_embedding,
            Self::All => true,
            Self::Listed(names) => module.names.iter().any(|name| names.matches(name)),
        }
    }
}

impl Names {
    fn matches(&self, name: &str) -> bool {
        self.plain_name_matches(name)
            || self.wildcards.iter().any(|pattern| matches_wildcards(pattern, name))
            || self.expressions.iter().any(|expression| expression.is_match(name).unwrap_or(false))
    }

    /// A plain name matches whole dot-separated parts, so `mlp.gate` is a router and never a `gate_proj`.
    fn plain_name_matches(&self, name: &str) -> bool {
        let dots = || name.match_indices('.').map(|(index, _)| index);
        let mut starts = [0].into_iter().chain(dots().map(|dot| dot + 1));
        starts.any(|start| {
            let mut ends = dots().filter(|dot| *dot > start).chain([name.len()]);
            ends.any(|end| self.plain.contains(&name[start..end]))
        })
    }
}

/// Whether `name` is `pattern` with any text in place of each `*`.
fn matches_wildcards(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let first = pieces.next().unwrap_or("");
    let last = pieces.next_back().unwrap_or("");
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}
