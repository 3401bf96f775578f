//! How the next token is chosen, and a checkpoint's defaults for it.

mod sampler;
mod weights;

use laminar_formats::{GgufMetadata, GgufValue, Metadata};

use crate::TextError;
use crate::settings::{JsonFile, gguf_value};
pub use sampler::Sampler;

/// Sampling settings. They apply in transformers' order: bias, penalties, temperature, top-k, top-p, min-p.
///
/// Tokens with equal logits pass or fail a filter together.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. 0 is greedy: the highest logit, and the lowest id among equals.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest likeliest tokens whose probability reaches this. 1 keeps all.
    pub top_p: f32,
    /// Drops tokens whose probability is below this share of the likeliest's. 0 keeps all.
    pub min_p: f32,
    /// Divides the positive logit, and multiplies the negative one, of a token in the prompt or the answer. 1 is off.
    pub repeat_penalty: f32,
    /// Subtracted from the logit of a token that is in the answer.
    pub presence_penalty: f32,
    /// Subtracted from a token's logit for each time that it is in the answer.
    pub frequency_penalty: f32,
    /// Added to the logits of these tokens. Each value is from -100 to 100.
    pub logit_bias: Vec<(u32, f32)>,
    /// With the choice and the position, fixes each random draw.
    pub seed: u64,
}

impl Sampling {
    /// Always the likeliest token: no filters, no penalties, seed 0.
    pub fn greedy() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            logit_bias: Vec::new(),
            seed: 0,
        }
    }

    /// The settings that a checkpoint recommends, with seed 0.
    ///
    /// A folder is greedy unless its `generation_config.json` sets `do_sample`, which brings transformers' defaults of
    /// temperature 1 and top-k 50. A GGUF file is greedy unless `general.sampling` sets a temperature or a filter.
    pub fn of(metadata: &Metadata) -> Result<Self, TextError> {
        match metadata {
            Metadata::Folder { path, config } => {
                // Older checkpoints keep these settings in `config.json`.
                let file = JsonFile::read(path, "generation_config.json")?;
                Self::of_json(&if file.exists() { file } else { JsonFile::config(path, config) })
            }
            Metadata::Gguf(gguf) => Self::of_gguf(gguf),
        }
    }

    fn of_json(file: &JsonFile) -> Result<Self, TextError> {
        let samples = file.get("do_sample")?.unwrap_or(false);
        let top_k = file.get("top_k")?.unwrap_or(if samples { 50.0_f32 } else { 0.0 });
        Ok(Self {
            temperature: if samples { file.get("temperature")?.unwrap_or(1.0) } else { 0.0 },
            // Some files write -1 for off, which the cast makes 0.
            top_k: top_k as usize,
            top_p: file.get("top_p")?.unwrap_or(1.0),
            min_p: file.get("min_p")?.unwrap_or(0.0),
            repeat_penalty: file.get("repetition_penalty")?.unwrap_or(1.0),
            ..Self::greedy()
        })
    }

    fn of_gguf(gguf: &GgufMetadata) -> Result<Self, TextError> {
        let get = |name| {
            let value = gguf_value(gguf, &format!("general.sampling.{name}"), GgufValue::as_f64);
            value.map(|value| value.map(|value| value as f32))
        };
        let (top_k, top_p, min_p) = (get("top_k")?, get("top_p")?, get("min_p")?);
        let filters = top_k.or(top_p).or(min_p).is_some();
        Ok(Self {
            temperature: get("temp")?.unwrap_or(if filters { 1.0 } else { 0.0 }),
            top_k: top_k.unwrap_or(0.0) as usize,
            top_p: top_p.unwrap_or(1.0),
            min_p: min_p.unwrap_or(0.0),
            repeat_penalty: get("penalty_repeat")?.unwrap_or(1.0),
            ..Self::greedy()
        })
    }

    fn validate(&self, vocab: usize) -> Result<(), TextError> {
        let check = |name, value: f32, in_range: bool, range| {
            if value.is_finite() && in_range { Ok(()) } else { Err(TextError::Setting { name, value, range }) }
        };
        for &(token, bias) in &self.logit_bias {
            if token as usize >= vocab {
                return Err(TextError::TokenPastVocabulary { token, vocab });
            }
            check("logit_bias", bias, bias.abs() <= 100.0, "from -100 to 100")?;
        }
        check("temperature", self.temperature, self.temperature >= 0.0, "a finite number, 0 or more")?;
        check("top_p", self.top_p, (0.0..=1.0).contains(&self.top_p), "from 0 to 1")?;
        check("min_p", self.min_p, (0.0..=1.0).contains(&self.min_p), "from 0 to 1")?;
        check("repeat_penalty", self.repeat_penalty, self.repeat_penalty > 0.0, "a finite number above 0")?;
        check("presence_penalty", self.presence_penalty, self.presence_penalty.abs() <= 2.0, "from -2 to 2")?;
        check("frequency_penalty", self.frequency_penalty, self.frequency_penalty.abs() <= 2.0, "from -2 to 2")
    }
}
