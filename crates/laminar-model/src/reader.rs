//! Finds a model's weights in a checkpoint, and gives them their names in the program.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};

use laminar_formats::{View, WeightSource};

use crate::settings::{Key, Settings};
use crate::{Care, Layer, Linear, ModelError, ModelSpec, Norm, Weight, WeightName};

/// Far more layers than any model has; bounds the work that a config can ask for.
const MOST_LAYERS: usize = 4096;

/// What a family reads a checkpoint through.
pub(crate) struct Reader<'a> {
    pub settings: Settings,
    pub family: &'a str,
    /// The width of the residual stream.
    pub width: usize,
    eps: f64,
    source: &'a dyn WeightSource,
    weights: RefCell<BTreeMap<WeightName, Weight>>,
}

/// The tensors under one prefix: a layer's, or the model's own.
pub(crate) struct Scope<'a> {
    pub model: &'a Reader<'a>,
    /// The layer's index.
    pub index: usize,
    /// What names in the program start with.
    named: String,
    /// What names in the checkpoint start with.
    stored: String,
}

impl<'a> Reader<'a> {
    pub fn new(family: &'a str, settings: Settings, source: &'a dyn WeightSource) -> Result<Self, ModelError> {
        if let Some(config) = settings.get(Key("quantization_config", "")) {
            let method = config["quant_method"].as_str().unwrap_or("unnamed");
            return Err(ModelError::Unsupported { what: format!("the `{method}` quantisation of safetensors") });
        }
        let width = settings.size(Key("hidden_size", "embedding_length"))?;
        let eps = settings.float(Key("rms_norm_eps", "attention.layer_norm_rms_epsilon"))?;
        Ok(Self { settings, family, width, eps, source, weights: RefCell::default() })
    }

    pub fn has(&self, tensor: &str) -> bool {
        self.source.info(tensor).is_some()
    }

    /// The values of a small tensor that a GGUF file may hold in place of settings.
    pub fn gguf_values(&self, tensor: &str, len: usize) -> Result<Option<Vec<f64>>, ModelError> {
        if !self.has(tensor) {
            return Ok(None);
        }
        let values = View::whole(tensor, vec![len]).open(self.source)?.to_f32();
        Ok(Some(values.into_iter().map(f64::from).collect()))
    }

    pub fn layer_count(&self) -> Result<usize, ModelError> {
        let key = Key("num_hidden_layers", "block_count");
        Some(self.settings.size(key)?)
            .filter(|layers| *layers <= MOST_LAYERS)
            .ok_or_else(|| self.settings.bad(key, format!("at most {MOST_LAYERS}")))
    }

    fn scope(&self, index: usize, named: String, stored: Key) -> Scope<'_> {
        Scope { model: self, index, named, stored: self.settings.spell(stored).into() }
    }

    /// The model whose layers `layer` describes, with an unscaled embedding and head.
    pub fn decoder(&self, layer: impl Fn(&Scope) -> Result<Layer, ModelError>) -> Result<ModelSpec, ModelError> {
        let layers = (0..self.layer_count()?).map(|i| {
            layer(&self.scope(i, format!("layer{i}."), Key(&format!("model.layers.{i}."), &format!("blk.{i}."))))
        });
        let layers = layers.collect::<Result<_, _>>()?;

        let (inner, outer) =
            (self.scope(0, "model.".into(), Key("model.", "")), self.scope(0, "model.".into(), Key("", "")));
        let vocab = match self.source.info("token_embd.weight") {
            Some(table) => table.shape.first().copied().unwrap_or(1),
            None => self.settings.size(Key("vocab_size", "vocab_size"))?,
        };
        let tied = match self.settings.is_gguf() {
            true => !self.has("output.weight"),
            false => self.settings.flag(Key("tie_word_embeddings", ""))?,
        };
        let (shape, care) = ([vocab, self.width], if tied { Care::Output } else { Care::Plain });
        let embedding = inner.weight("embedding", Key("embed_tokens.weight", "token_embd.weight"), shape, care);
        let output = match tied {
            true => embedding.clone(),
            false => outer.weight("output", Key("lm_head.weight", "output.weight"), shape, Care::Output),
        };
        Ok(ModelSpec {
            family: self.family.into(),
            max_positions: self.settings.size(Key("max_position_embeddings", "context_length"))?,
            embedding,
            embedding_scale: 1.0,
            layers,
            final_norm: inner.norm("final_norm", Key("norm", "output_norm"), self.width),
            output,
            logit_scale: 1.0,
            weights: self.weights.take(),
        })
    }

    /// Refuses a checkpoint that lacks a tensor of `spec`, or holds one that changes the model and is not read.
    pub fn check_tensors(&self, spec: &ModelSpec) -> Result<(), ModelError> {
        let names = self.source.names();
        if names.is_empty() {
            return Ok(());
        }
        let mut read = HashSet::from(["rope_freqs.weight", "lm_head.weight"]);
        for weight in spec.weights.values() {
            weight.view.format(self.source)?;
            read.extend(weight.view.tensors.iter().map(String::as_str));
        }
        match names.into_iter().find(|name| !read.contains(name) && !name.ends_with("rotary_emb.inv_freq")) {
            Some(name) => Err(ModelError::UnreadTensor { name: name.into(), family: self.family.into() }),
            None => Ok(()),
        }
    }
}

impl Scope<'_> {
    /// The checkpoint's name of a tensor in this scope.
    pub fn tensor(&self, key: Key, suffix: &str) -> String {
        format!("{}{}{suffix}", self.stored, self.model.settings.spell(key))
    }

    /// Adds a weight to the model.
    pub fn define(&self, name: &str, view: View, [rows, cols]: [usize; 2], care: Care) -> WeightName {
        let name = format!("{}{name}", self.named);
        self.model.weights.borrow_mut().insert(name.clone(), Weight { rows, cols, view, care });
        name
    }

    /// A weight that is one whole tensor.
    pub fn weight(&self, name: &str, key: Key, shape: [usize; 2], care: Care) -> WeightName {
        self.define(name, View::whole(self.tensor(key, ""), shape.to_vec()), shape, care)
    }

    fn parameter(&self, name: &str, module: Key, suffix: &str, shape: [usize; 2], care: Care) -> WeightName {
        self.define(name, View::whole(self.tensor(module, suffix), shape.to_vec()), shape, care)
    }

    /// The norm whose gains are `module.weight`.
    pub fn norm(&self, name: &str, module: Key, width: usize) -> Norm {
        Norm { weight: self.parameter(name, module, ".weight", [1, width], Care::Keep), eps: self.model.eps }
    }

    /// The matrix `module.weight`. A config says whether it is `biased`; a GGUF file says so by holding the bias.
    pub fn linear(&self, name: &str, module: Key, shape: [usize; 2], biased: bool, care: Care) -> Linear {
        let biased = if self.model.settings.is_gguf() { self.model.has(&self.tensor(module, ".bias")) } else { biased };
        Linear {
            weight: self.parameter(name, module, ".weight", shape, care),
            bias: biased.then(|| self.parameter(&format!("{name}_bias"), module, ".bias", [1, shape[0]], Care::Keep)),
        }
    }
}
