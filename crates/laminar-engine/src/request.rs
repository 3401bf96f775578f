//! What a model is asked.

use laminar_text::{Message, Sampling};

/// What an answer follows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prompt {
    /// A conversation, written out by the model's chat template.
    Chat(Vec<Message>),
    /// Text to continue as it is.
    Raw(String),
}

/// A prompt, and how to answer it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Request {
    /// What the answer follows.
    pub prompt: Prompt,
    /// How tokens are picked. By default, as the checkpoint recommends, with seed 0.
    pub sampling: Option<Sampling>,
    /// The most tokens in the answer. By default, only the context limits it.
    pub limit: Option<usize>,
}

impl Request {
    /// Asks for an answer to `prompt`.
    pub fn new(prompt: Prompt) -> Self {
        Self { prompt, sampling: None, limit: None }
    }

    /// Asks for the assistant's next turn in a conversation.
    pub fn chat(messages: impl Into<Vec<Message>>) -> Self {
        Self::new(Prompt::Chat(messages.into()))
    }

    /// Asks for the continuation of `text`.
    pub fn raw(text: impl Into<String>) -> Self {
        Self::new(Prompt::Raw(text.into()))
    }

    /// Sets how tokens are picked.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling: Some(sampling), ..self }
    }

    /// Sets the most tokens in the answer.
    pub fn limit(self, limit: impl Into<Option<usize>>) -> Self {
        Self { limit: limit.into(), ..self }
    }
}
