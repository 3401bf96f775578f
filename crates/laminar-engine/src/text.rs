//! The side of a model that deals in text.

use laminar_compile::bundle::Bundle;
use laminar_formats::{Checkpoint, Fetch, Metadata, Progress, locate, remote_header};
use laminar_text::{ChatTemplate, Sampling, TextError, Tokenizer};

use crate::{Error, Prompt};

/// A model's tokenizer, chat template and recommended sampling.
#[derive(Debug)]
pub struct Text {
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    sampling: Sampling,
}

impl Text {
    /// Reads them from a hub id, a folder, a GGUF file or a bundle. No weights are downloaded.
    pub fn open(model: &str, progress: &mut dyn FnMut(Progress)) -> Result<Self, Error> {
        if let Some(checkpoint) = remote_header(model)? {
            return Ok(Self::of(checkpoint.metadata())?);
        }
        let mut path = locate(model, Fetch::Text, progress)?;
        if Bundle::is_at(&path) {
            Bundle::open(&path)?;
            path = Metadata::saved_in(&path);
        }
        Ok(Self::of(Checkpoint::open_headers(path)?.metadata())?)
    }

    pub(crate) fn of(metadata: &Metadata) -> Result<Self, TextError> {
        Ok(Self {
            tokenizer: Tokenizer::of(metadata)?,
            template: ChatTemplate::of(metadata)?,
            sampling: Sampling::of(metadata)?,
        })
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The chat template, which a base model usually lacks.
    pub fn template(&self) -> Result<&ChatTemplate, Error> {
        self.template.as_ref().ok_or(Error::NoTemplate)
    }

    /// The sampling that the checkpoint recommends, with seed 0.
    pub fn sampling(&self) -> Sampling {
        self.sampling.clone()
    }

    /// The ids that the model is fed for `prompt`.
    pub fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>, Error> {
        Ok(match prompt {
            // The template has written any BOS already.
            Prompt::Chat(messages) => self.tokenizer.encode(&self.template()?.render(messages)?, false)?,
            Prompt::Raw(text) => self.tokenizer.encode(text, true)?,
        })
    }
}
