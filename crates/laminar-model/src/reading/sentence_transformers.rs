//! Reads how a model pools: from a folder's sentence-transformers files, or from the one key that a GGUF file keeps of them.

use std::collections::BTreeMap;
use std::path::Path;

use laminar_formats::{FormatError, Metadata, SENTENCE_TRANSFORMERS_FILES, read_json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::keys::Key;
use super::settings::Settings;
use crate::{ModelError, Pooling, PoolingMode, Purpose};

/// Each mode, with its name and the switch that older files have for it.
const MODES: [(PoolingMode, &str, &str); 4] = [
    (PoolingMode::First, "cls", "pooling_mode_cls_token"),
    (PoolingMode::Last, "lasttoken", "pooling_mode_lasttoken"),
    (PoolingMode::Mean, "mean", "pooling_mode_mean_tokens"),
    (PoolingMode::Max, "max", "pooling_mode_max_tokens"),
];

/// What a checkpoint says of the steps around its transformer. Most checkpoints say nothing.
#[derive(Default)]
pub(crate) struct Pipeline {
    /// The classes of its modules, in order, each with its folder.
    modules: Vec<Module>,
    /// The settings of its pooling module, if it has one.
    pooling: Option<Map<String, Value>>,
    input: InputFile,
    model: ModelFile,
}

#[derive(Deserialize)]
struct Module {
    r#type: String,
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InputFile {
    max_seq_length: Option<usize>,
    do_lower_case: bool,
    /// With an entry for `message`, a text goes through the chat template.
    modality_config: Map<String, Value>,
    processing_kwargs: Option<Map<String, Value>>,
    /// Not in this file: newer folders leave the length to the tokenizer's settings.
    model_max_length: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ModelFile {
    prompts: Option<BTreeMap<String, String>>,
    default_prompt_name: Option<String>,
    truncate_dim: Option<usize>,
    activation_fn: Option<String>,
}

/// The file `name` of `folder`, or the default if there is none.
fn read_file<T: DeserializeOwned + Default>(folder: &Path, name: &str) -> Result<T, FormatError> {
    let path = folder.join(name);
    if path.symlink_metadata().is_err() {
        return Ok(T::default());
    }
    serde_json::from_value(read_json(&path)?).map_err(|error| FormatError::Json { path, error })
}

fn unsupported<T>(what: String) -> Result<T, ModelError> {
    Err(ModelError::Unsupported { what })
}

impl Module {
    fn class(&self) -> &str {
        self.r#type
            .strip_prefix("sentence_transformers.")
            .and_then(|path| path.rsplit('.').next())
            .unwrap_or(&self.r#type)
    }
}

impl Pipeline {
    pub fn read(metadata: &Metadata, settings: &Settings) -> Result<Self, ModelError> {
        match metadata {
            Metadata::Gguf(_) => Ok(Self::of_gguf(settings)),
            Metadata::Folder { path, .. } if path.as_os_str().is_empty() => Ok(Self::default()),
            Metadata::Folder { path, .. } => Self::of_folder(path),
        }
    }

    fn of_folder(folder: &Path) -> Result<Self, ModelError> {
        let [modules_file, pooling_file, input_file, model_file] = SENTENCE_TRANSFORMERS_FILES;
        let modules: Vec<Module> = read_file(folder, modules_file)?;
        if modules.is_empty() {
            return Ok(Self::default());
        }
        let pooling = match modules.iter().find(|module| module.class() == "Pooling") {
            Some(module) if !pooling_file.starts_with(&format!("{}/", module.path)) => {
                return unsupported(format!("a pooling module in the folder {:?}", module.path));
            }
            Some(_) => Some(read_json(folder.join(pooling_file))?.as_object().cloned().unwrap_or_default()),
            None => None,
        };
        let mut input: InputFile = read_file(folder, input_file)?;
        input.model_max_length = read_file::<Value>(folder, "tokenizer_config.json")?["model_max_length"].as_f64();
        Ok(Self { modules, pooling, input, model: read_file(folder, model_file)? })
    }

    /// The file does not say whether vectors are normalised. llama.cpp's server normalises them.
    fn of_gguf(settings: &Settings) -> Self {
        let mode = match settings.get(Key("", "pooling_type")).and_then(Value::as_u64) {
            Some(1) => "mean",
            Some(2) => "cls",
            Some(3) => "lasttoken",
            _ => return Self::default(),
        };
        let module = |class: &str| Module { r#type: class.into(), path: String::new() };
        Self {
            modules: ["Transformer", "Pooling", "Normalize"].map(module).into(),
            pooling: Some(Map::from_iter([("pooling_mode".into(), mode.into())])),
            ..Self::default()
        }
    }

    /// Whether the checkpoint is meant for embeddings, whatever its family.
    pub fn pools(&self) -> bool {
        self.pooling.is_some()
    }

    /// The most tokens that a text is meant to have, in a model of so many `positions`.
    pub fn max_tokens(&self, positions: usize) -> usize {
        let stated = self.input.max_seq_length.or(self.input.model_max_length.map(|length| length as usize));
        stated.unwrap_or(positions).clamp(1, positions)
    }

    /// The pooling of an embedding model. With no modules it is the mean, as in sentence-transformers.
    pub fn of_embeddings(&self, settings: &Settings) -> Result<Pooling, ModelError> {
        self.check_modules(&["Transformer", "Pooling", "Normalize"], settings)?;
        if let Some(dimensions) = self.model.truncate_dim {
            return unsupported(format!("the setting `truncate_dim` = {dimensions}"));
        }
        let normalize = self.modules.iter().any(|module| module.class() == "Normalize");
        let pooling = self.with_prompts(Pooling::new(Purpose::Embed, self.mode()?, normalize))?;
        let leaves_out_prompts =
            self.pooling.as_ref().and_then(|file| file.get("include_prompt")) == Some(&false.into());
        if leaves_out_prompts && pooling.prompts.values().any(|prompt| !prompt.is_empty()) {
            return unsupported("the setting `include_prompt` = false".into());
        }
        Ok(pooling)
    }

    /// The pooling of a reranker, whose score goes through a sigmoid unless the checkpoint says otherwise.
    pub fn of_scores(&self, settings: &Settings) -> Result<Pooling, ModelError> {
        self.check_modules(&["Transformer"], settings)?;
        let in_config = settings.get(Key("sentence_transformers", "")).and_then(|own| own["activation_fn"].as_str());
        let in_older_config = settings.maybe_text(Key("sbert_ce_default_activation_function", ""))?;
        let activation = self.model.activation_fn.as_deref().or(in_config).or(in_older_config).unwrap_or("Sigmoid");
        let normalize = match activation.rsplit('.').next() {
            Some("Sigmoid") => true,
            Some("Identity") => false,
            _ => return unsupported(format!("the activation {activation:?} of a reranker's scores")),
        };
        self.with_prompts(Pooling::new(Purpose::Rerank, PoolingMode::First, normalize))
    }

    /// Refuses modules other than the first few of `classes`, other ways to prepare a text, and a checkpoint's own Python code.
    fn check_modules(&self, classes: &[&str], settings: &Settings) -> Result<(), ModelError> {
        for (place, module) in self.modules.iter().enumerate() {
            if classes.get(place) != Some(&module.class()) {
                return unsupported(format!("the sentence-transformers module {:?} at place {place}", module.r#type));
            }
        }
        if self.input.modality_config.contains_key("message") {
            return unsupported("a `modality_config` that puts texts through the chat template".into());
        }
        if self.input.processing_kwargs.as_ref().is_some_and(|settings| !settings.is_empty()) {
            return unsupported("the setting `processing_kwargs`".into());
        }
        let code = Key("auto_map", "");
        if settings.get(code).is_some_and(|classes| classes["AutoModel"].is_string()) {
            return Err(settings.unsupported(code));
        }
        Ok(())
    }

    fn mode(&self) -> Result<PoolingMode, ModelError> {
        let Some(file) = &self.pooling else { return Ok(PoolingMode::Mean) };
        let chosen = match file.get("pooling_mode").filter(|mode| !mode.is_null()) {
            Some(Value::Array(names)) => names.clone(),
            Some(name) => vec![name.clone()],
            None => {
                let switched_on =
                    file.iter().filter(|(key, value)| key.starts_with("pooling_mode_") && **value == true);
                switched_on.map(|(key, _)| key.as_str().into()).collect()
            }
        };
        match MODES.iter().find(|(_, name, switch)| chosen == [*name] || chosen == [*switch]) {
            Some((mode, ..)) => Ok(*mode),
            None => unsupported(format!("pooling by {:.200}", Value::from(chosen).to_string())),
        }
    }

    fn with_prompts(&self, pooling: Pooling) -> Result<Pooling, ModelError> {
        let prompts = self.model.prompts.clone().unwrap_or_default();
        let default_prompt = self.model.default_prompt_name.clone();
        if let Some(name) = default_prompt.as_ref().filter(|name| !prompts.contains_key(*name)) {
            let expected = "one of the `prompts`".into();
            return Err(ModelError::BadSetting {
                key: "default_prompt_name".into(),
                found: format!("{name:?}"),
                expected,
            });
        }
        Ok(Pooling { lowercase: self.input.do_lower_case, prompts, default_prompt, ..pooling })
    }
}
