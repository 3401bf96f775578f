//! What can go wrong between text and ids.

use std::fmt::Display;
use std::path::PathBuf;

use laminar_formats::FormatError;

/// A failure to read a model's text settings or to apply them. Each message is complete without its source.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    /// A file could not be read.
    #[error(transparent)]
    Format(#[from] FormatError),

    /// A folder has no `tokenizer.json`.
    #[error(
        "{} has no tokenizer.json; copy it from the model's repository, or write one with transformers' \
         `AutoTokenizer.save_pretrained`",
        .0.display()
    )]
    NoTokenizer(PathBuf),

    /// A file holds something that its format does not allow.
    #[error("{file} is malformed: {problem}; correct it, or download or convert the model again")]
    Malformed {
        /// The file at fault.
        file: String,
        /// What is wrong with it.
        problem: String,
    },

    /// The tokenizer has a part that Laminar does not implement.
    #[error("the {part} `{name}` is not supported (supported: {supported}); use another copy of the model")]
    Unsupported {
        /// The kind of part.
        part: &'static str,
        /// Its name in the checkpoint.
        name: String,
        /// The names that would be accepted.
        supported: String,
    },

    /// The text has a character for which the vocabulary has no tokens.
    #[error("the model's vocabulary cannot spell the character {0:?}; remove it from the text")]
    Unspellable(char),

    /// The tokenizer failed on the text for another reason.
    #[error("the text could not be tokenized: {0}; check the model's tokenizer files")]
    Encode(String),

    /// The chat template refused the conversation, with this reason.
    #[error("the model's chat template refuses this conversation: {0}; change the messages to suit it")]
    Refused(String),

    /// The chat template does not compile, failed while running, or passed its limits.
    #[error("the model's chat template failed: {0}; correct the template, or send a raw prompt, which needs none")]
    Template(String),

    /// The chat template leaves out some of a message, however the conversation is reshaped.
    #[error(
        "the model's chat template drops the text of a message with the role `{role}`; send a raw prompt, or give a \
         template that writes each of `messages`"
    )]
    Dropped {
        /// The message's role.
        role: String,
    },

    /// The checkpoint asks for a way to choose tokens that Laminar lacks, and the request chose no other.
    #[error(
        "the checkpoint asks for `{0}`, which is not supported; choose the sampling yourself, by giving a temperature"
    )]
    Sampler(String),

    /// A chat's messages, tools or variables are malformed.
    #[error("the chat is not valid: {0}")]
    Chat(String),

    /// The chat has tools, but the template cannot be used with any.
    #[error("the model's chat template {0}; send no tools, or use a template made for them")]
    NoTools(String),

    /// A JSON schema is malformed, too costly, or has a part that cannot be enforced.
    #[error("the JSON schema cannot be enforced: {0}; correct or simplify it")]
    Schema(String),

    /// A grammar is malformed, cannot be applied to this model, or failed during an answer.
    #[error("the answer cannot be held to its grammar: {0}; correct or simplify the grammar, the schema or the tools")]
    Grammar(String),

    /// The prompt is so much longer than the context that its tokens were not all counted.
    #[error("the prompt is far longer than the context of {ctx} tokens")]
    FarPastContext {
        /// The context.
        ctx: usize,
    },

    /// The text between a prefix and a suffix was asked of a model that was not trained to give it.
    #[error("the model's tokenizer has no tokens for fill-in-the-middle; send no suffix, or use a code model")]
    NoInfill,

    /// The caller stopped waiting.
    #[error("the request was given up while it was being prepared")]
    GaveUp,

    /// A sampling setting is out of range.
    #[error("{name} is {value}, but it must be {range}")]
    Setting {
        /// The field of [`Sampling`](crate::Sampling).
        name: &'static str,
        /// Its value.
        value: f32,
        /// The values that it may take.
        range: &'static str,
    },

    /// A token id is past the vocabulary.
    #[error("token id {token} is past the model's vocabulary of {vocab}; use ids from this model's tokenizer")]
    TokenPastVocabulary {
        /// The id.
        token: u32,
        /// The number of tokens in the vocabulary.
        vocab: usize,
    },

    /// The logits are not one row of the vocabulary.
    #[error("got {logits} logits for a vocabulary of {vocab}; pass one logit for each of at least one token")]
    LogitCount {
        /// The number of logits.
        logits: usize,
        /// The number of tokens in the vocabulary.
        vocab: usize,
    },

    /// The model gave a NaN or an infinite logit.
    #[error(
        "the model gave the logit {value} for token {token} at position {position}: its weights are damaged or a value \
         overflowed; try exact numerics, or download the model again"
    )]
    NonFinite {
        /// The first token whose logit is not finite.
        token: u32,
        /// That logit.
        value: f32,
        /// The position that was being sampled.
        position: usize,
    },
}

impl TextError {
    pub(crate) fn malformed(file: impl Display, problem: impl Display) -> Self {
        Self::Malformed { file: file.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn unsupported(part: &'static str, name: impl Display, supported: impl Display) -> Self {
        Self::Unsupported { part, name: name.to_string(), supported: supported.to_string() }
    }
}
