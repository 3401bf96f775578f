//! A model's settings, read the same way from `config.json` and from GGUF metadata.

use std::cell::RefCell;
use std::collections::HashSet;

use laminar_formats::{GgufMetadata, GgufValue};
use serde_json::{Map, Value};

use super::keys::{
    EXPERT_FORMAT, FULL, Key, LAYER_TYPES, LINEAR, MLX_QUANTISATION, QUANTISATION, QUANTISATIONS, ROPE_THETA,
};
use crate::ModelError;

/// A larger size in a setting is refused, so that products of a few of them cannot overflow.
pub(crate) const MAX_SIZE: u64 = 1 << 24;

/// Far more layers than any model has; bounds the work that a config can ask for.
pub(crate) const MAX_LAYERS: usize = 4096;

/// Settings that hold for the text model though they stand outside `text_config`.
const OUTER_SETTINGS: [&str; 7] = [
    "tie_word_embeddings",
    "architectures",
    "is_causal",
    "dtype",
    "torch_dtype",
    "transformers_weights",
    "configuration_files",
];

/// Older names of layer types, which transformers still takes, each with its current name.
const RENAMED_LAYERS: [(&str, &str); 2] = [("attention", FULL), ("mamba", LINEAR)];

/// The GGUF architectures whose first files have no key for the base of RoPE, which was then always 10,000. No other's is assumed.
const FROM_BEFORE_ROPE_BASES: [&str; 2] = ["llama", "phi3"];

/// A value as an error message shows it: at most 200 characters.
fn shown(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// Settings by name, with a family's defaults filled in.
pub(crate) struct Settings {
    values: Map<String, Value>,
    /// What a GGUF file's keys start with. `None` for a folder.
    gguf_prefix: Option<String>,
    /// The names of the settings that have been looked up, so that the others can be refused.
    read: RefCell<HashSet<String>>,
}

impl Settings {
    /// The text model's settings in a `config.json`, over `defaults`, a JSON object.
    pub fn of_config(config: &Value, defaults: &str) -> Self {
        let mut values: Map<String, Value> = serde_json::from_str(defaults).expect("a family's defaults are JSON");
        let text_config = config["text_config"].as_object().or(config.as_object());
        // Null means "none" for most settings, but "the default" for this one.
        let given =
            text_config.into_iter().flatten().filter(|(key, value)| *key != "rope_parameters" || !value.is_null());
        values.extend(given.map(|(key, value)| (key.clone(), value.clone())));
        for key in OUTER_SETTINGS.into_iter().chain(QUANTISATIONS) {
            if let Some(value) = config.get(key).filter(|value| !value.is_null()) {
                values.insert(key.into(), value.clone());
            }
        }
        // DeepSeek-V4 says outside its quantisation what its experts are held in.
        if let (Some(format), Some(Value::Object(quantisation))) =
            (config.get(EXPERT_FORMAT), values.get_mut(QUANTISATION))
        {
            quantisation.entry(EXPERT_FORMAT).or_insert(format.clone());
        }
        Self::of_values(values)
    }

    /// Sets a setting of a config.
    pub fn set(&mut self, name: &str, value: Value) {
        self.values.insert(name.into(), value);
    }

    /// Has a config's setting `own`, if it is there, stand for the one that other families call `usual`.
    pub fn alias(&mut self, own: &str, usual: &str) {
        if let Some(value) = self.get(Key(own, "")).cloned() {
            self.set(usual, value);
        }
    }

    /// The settings of a folder's quantisation, with their key.
    pub fn quantisation(&self) -> Option<(Key<'static>, &Value)> {
        let is_set = |name: &str, value: &Value| name != MLX_QUANTISATION || value["bits"].is_number();
        let keys = QUANTISATIONS.into_iter().map(|name| Key(name, ""));
        keys.filter_map(|key| Some((key, self.get(key)?))).find(|(key, value)| is_set(key.in_folder(), value))
    }

    /// Settings in a folder's spelling.
    pub fn of_values(values: Map<String, Value>) -> Self {
        Self { values, gguf_prefix: None, read: RefCell::default() }
    }

    /// The keys of a GGUF file under `architecture`.
    pub fn of_gguf(metadata: &GgufMetadata, architecture: &str) -> Self {
        fn json(value: &GgufValue) -> Value {
            (value.as_bool().map(Value::from))
                .or_else(|| value.as_u64().map(Value::from))
                // Through f32's shortest decimal, so that 1e-5 stays 1e-5 in the program's text.
                .or_else(|| (value.as_f64()? as f32).to_string().parse::<f64>().ok().map(Value::from))
                .or_else(|| value.as_str().map(Value::from))
                .or_else(|| value.as_array().map(|items| items.iter().map(json).collect()))
                .unwrap_or_default()
        }
        let prefix = format!("{architecture}.");
        let under_prefix = |(key, value): (&str, _)| Some((key.strip_prefix(&prefix)?.to_owned(), json(value)));
        let mut values: Map<String, Value> = metadata.iter().filter_map(under_prefix).collect();
        if FROM_BEFORE_ROPE_BASES.contains(&architecture) {
            values.entry(ROPE_THETA.in_gguf()).or_insert(10000.into());
        }
        Self { gguf_prefix: Some(prefix), ..Self::of_values(values) }
    }

    pub fn is_gguf(&self) -> bool {
        self.gguf_prefix.is_some()
    }

    /// This checkpoint's spelling of `key`.
    pub fn spell<'k>(&self, key: Key<'k>) -> &'k str {
        if self.is_gguf() { key.in_gguf() } else { key.in_folder() }
    }

    /// The setting, unless it is absent or null.
    pub fn get(&self, key: Key) -> Option<&Value> {
        let (name, value) = self.values.get_key_value(self.spell(key)).filter(|(name, _)| !name.is_empty())?;
        self.read.borrow_mut().insert(name.clone());
        Some(value).filter(|value| !value.is_null())
    }

    /// The settings that nothing has looked up.
    pub fn unread(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().filter(|(name, _)| !self.read.borrow().contains(*name)).map(|(name, value)| (&**name, value))
    }

    /// Whether something has looked `key` up.
    pub fn is_read(&self, key: Key) -> bool {
        self.read.borrow().contains(self.spell(key))
    }

    fn full_name(&self, key: Key) -> String {
        format!("{}{}", self.gguf_prefix.as_deref().unwrap_or(""), self.spell(key))
    }

    /// The error for a setting that asks for arithmetic that is not implemented.
    pub fn unsupported(&self, key: Key) -> ModelError {
        let value = self.get(key).unwrap_or(&Value::Null);
        ModelError::Unsupported { what: format!("the setting `{}` = {}", self.full_name(key), shown(value)) }
    }

    /// Refuses a setting that is present and is not `value`.
    pub fn only(&self, key: Key, value: impl Into<Value>) -> Result<(), ModelError> {
        let value = value.into();
        let same = |found: &Value| *found == value || (found.is_number() && found.as_f64() == value.as_f64());
        if self.get(key).is_none_or(same) { Ok(()) } else { Err(self.unsupported(key)) }
    }

    /// The error for a setting that is not what it must be.
    pub fn bad(&self, key: Key, expected: impl Into<String>) -> ModelError {
        let name = self.full_name(key);
        match self.get(key) {
            Some(found) => ModelError::BadSetting { key: name, found: shown(found), expected: expected.into() },
            None => ModelError::MissingSetting { key: name },
        }
    }

    /// The setting as `read` converts it. If `read` cannot, the error says what is `expected`.
    fn typed<'s, T>(
        &'s self,
        key: Key,
        expected: &str,
        read: impl Fn(&'s Value) -> Option<T>,
    ) -> Result<Option<T>, ModelError> {
        self.get(key).map(|value| read(value).ok_or_else(|| self.bad(key, expected))).transpose()
    }

    /// A whole number that may be zero.
    pub fn maybe_count(&self, key: Key) -> Result<Option<usize>, ModelError> {
        let expected = format!("a whole number up to {MAX_SIZE}");
        self.typed(key, &expected, |value| value.as_u64().filter(|n| *n <= MAX_SIZE).map(|n| n as usize))
    }

    /// A whole number above zero.
    pub fn maybe_size(&self, key: Key) -> Result<Option<usize>, ModelError> {
        match self.maybe_count(key)? {
            Some(0) => Err(self.bad(key, "above zero")),
            size => Ok(size),
        }
    }

    pub fn size(&self, key: Key) -> Result<usize, ModelError> {
        self.maybe_size(key)?.ok_or_else(|| self.bad(key, ""))
    }

    /// A layer's entry in a list of whole numbers, or the one number that stands for every layer.
    pub fn layer_count(&self, key: Key, layer: usize) -> Result<Option<usize>, ModelError> {
        if !self.get(key).is_some_and(Value::is_array) || !self.is_gguf() {
            return self.maybe_count(key);
        }
        let expected = format!("a list with a whole number up to {MAX_SIZE} for each layer");
        self.typed(key, &expected, |list| list[layer].as_u64().filter(|n| *n <= MAX_SIZE).map(|n| n as usize))
    }

    /// The same, above zero.
    pub fn layer_size(&self, key: Key, layer: usize) -> Result<Option<usize>, ModelError> {
        match self.layer_count(key, layer)? {
            Some(0) => Err(self.bad(key, "above zero")),
            size => Ok(size),
        }
    }

    /// A list of `len` numbers above zero.
    pub fn positives(&self, key: Key, len: usize) -> Result<Vec<f64>, ModelError> {
        let positive = |value: &Value| value.as_f64().filter(|x| *x > 0.0);
        let read = |list: &Value| list.as_array().filter(|list| list.len() == len)?.iter().map(positive).collect();
        self.typed(key, &format!("a list of {len} numbers above zero"), read)?.ok_or_else(|| self.bad(key, ""))
    }

    pub fn maybe_float(&self, key: Key) -> Result<Option<f64>, ModelError> {
        self.typed(key, "a number", Value::as_f64)
    }

    pub fn float(&self, key: Key) -> Result<f64, ModelError> {
        self.maybe_float(key)?.ok_or_else(|| self.bad(key, ""))
    }

    /// A number above zero.
    pub fn maybe_positive(&self, key: Key) -> Result<Option<f64>, ModelError> {
        self.typed(key, "a number above zero", |value| value.as_f64().filter(|x| *x > 0.0))
    }

    pub fn positive(&self, key: Key) -> Result<f64, ModelError> {
        self.maybe_positive(key)?.ok_or_else(|| self.bad(key, ""))
    }

    pub fn maybe_text(&self, key: Key) -> Result<Option<&str>, ModelError> {
        self.typed(key, "text", Value::as_str)
    }

    pub fn maybe_flag(&self, key: Key) -> Result<Option<bool>, ModelError> {
        self.typed(key, "true or false", Value::as_bool)
    }

    /// A switch that is off when absent.
    pub fn flag(&self, key: Key) -> Result<bool, ModelError> {
        Ok(self.maybe_flag(key)?.unwrap_or(false))
    }

    /// A layer's entry in a list of switches.
    pub fn layer_flag(&self, key: Key, layer: usize) -> Result<Option<bool>, ModelError> {
        self.typed(key, "a list with true or false for each layer", |flags| flags[layer].as_bool())
    }

    /// The same, in a list that may spell its switches as 1 and 0.
    pub fn layer_bit(&self, key: Key, layer: usize) -> Result<Option<bool>, ModelError> {
        self.typed(key, "a list with 1 or 0 for each layer", |bits| match bits[layer].as_u64() {
            Some(0) => Some(false),
            Some(1) => Some(true),
            _ => bits[layer].as_bool(),
        })
    }

    /// Whether a list of layers names `layer`.
    pub fn lists(&self, key: Key, layer: usize) -> Result<bool, ModelError> {
        let list =
            self.typed(key, "a list of layers", |list| list.as_array().filter(|list| list.len() <= MAX_LAYERS))?;
        Ok(list.is_some_and(|list| list.contains(&layer.into())))
    }

    /// What `layer_types` calls the layer, which must be one of `known`.
    pub fn layer_type(&self, layer: usize, known: &[&str]) -> Result<Option<&str>, ModelError> {
        let expected = format!("a list with one of {} for each layer", known.join(", "));
        self.typed(LAYER_TYPES, &expected, |types| {
            let name = types[layer].as_str()?;
            let name = RENAMED_LAYERS.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new);
            known.contains(&name).then_some(name)
        })
    }
}
