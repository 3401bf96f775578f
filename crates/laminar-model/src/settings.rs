//! A model's settings, read the same way from `config.json` and from GGUF metadata.

use laminar_formats::{GgufMetadata, GgufValue};
use serde_json::{Map, Value};

use crate::ModelError;

/// No size in a setting is believed past this, so that products of a few of them cannot overflow.
const LARGEST_SIZE: u64 = 1 << 24;

/// The two spellings of a setting or a tensor: in a folder, then in a GGUF file. An empty one does not exist.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a>(pub &'a str, pub &'a str);

/// Settings by name, with a family's defaults filled in.
#[derive(Clone)]
pub(crate) struct Settings {
    values: Map<String, Value>,
    /// What a GGUF file's keys start with. `None` for a folder.
    architecture: Option<String>,
}

impl Settings {
    /// The text model's settings in a `config.json`, over `defaults`, a JSON object.
    pub fn of_config(config: &Value, defaults: &str) -> Self {
        let mut values: Map<String, Value> = serde_json::from_str(defaults).expect("a family's defaults are JSON");
        for layer in [config, &config["text_config"]] {
            values.extend(layer.as_object().cloned().unwrap_or_default());
        }
        Self { values, architecture: None }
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
        let own = metadata.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.to_owned(), json(value))));
        let mut values: Map<String, Value> = own.collect();
        values.entry("rope.freq_base").or_insert(10000.into());
        Self { values, architecture: Some(prefix) }
    }

    pub fn is_gguf(&self) -> bool {
        self.architecture.is_some()
    }

    /// This checkpoint's spelling of `key`.
    pub fn spell<'k>(&self, key: Key<'k>) -> &'k str {
        if self.is_gguf() { key.1 } else { key.0 }
    }

    /// These settings, with the rotary parameters of `layer_type` brought to the top from wherever they nest.
    pub fn rope_parameters(&self, layer_type: &str) -> Self {
        let mut own = self.clone();
        let nested = ["rope_scaling", "rope_parameters"].iter().find_map(|key| self.values.get(*key)?.as_object());
        if let Some(nested) = nested {
            own.values.extend(nested.get(layer_type).and_then(Value::as_object).unwrap_or(nested).clone());
        }
        own
    }

    /// The setting, unless it is absent or null.
    pub fn get(&self, key: Key) -> Option<&Value> {
        self.values.get(self.spell(key)).filter(|value| !value.is_null())
    }

    /// The error for a setting that is not what it must be.
    pub fn bad(&self, key: Key, expected: impl Into<String>) -> ModelError {
        let name = format!("{}{}", self.architecture.as_deref().unwrap_or(""), self.spell(key));
        match self.get(key) {
            Some(found) => ModelError::BadSetting { key: name, found: found.to_string(), expected: expected.into() },
            None => ModelError::MissingSetting { key: name },
        }
    }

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
        let expected = format!("a whole number up to {LARGEST_SIZE}");
        self.typed(key, &expected, |value| value.as_u64().filter(|n| *n <= LARGEST_SIZE).map(|n| n as usize))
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

    pub fn maybe_float(&self, key: Key) -> Result<Option<f64>, ModelError> {
        self.typed(key, "a number", Value::as_f64)
    }

    pub fn float(&self, key: Key) -> Result<f64, ModelError> {
        self.maybe_float(key)?.ok_or_else(|| self.bad(key, ""))
    }

    pub fn maybe_text(&self, key: Key) -> Result<Option<&str>, ModelError> {
        self.typed(key, "text", Value::as_str)
    }

    /// A switch that is off when absent.
    pub fn flag(&self, key: Key) -> Result<bool, ModelError> {
        Ok(self.typed(key, "true or false", Value::as_bool)?.unwrap_or(false))
    }

    /// What `layer_types` calls the layer, which must be one of `known`.
    pub fn layer_type(&self, layer: usize, known: &[&str]) -> Result<Option<&str>, ModelError> {
        let expected = format!("a list with one of {} for each layer", known.join(", "));
        self.typed(Key("layer_types", ""), &expected, |types| types[layer].as_str().filter(|name| known.contains(name)))
    }
}
