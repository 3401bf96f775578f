//! Conversations, and a checkpoint's template for them.

mod jinja;
mod json;

use std::collections::BTreeMap;
use std::path::Path;

use laminar_formats::{GgufMetadata, GgufValue, Metadata, read_text};
use minijinja::{Value, context};
use serde::Deserialize;

use crate::TextError;
use crate::settings::{JsonFile, gguf_token, gguf_value, is_present, named_tokens};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: usually `system`, `user` or `assistant`.
    pub role: String,
    /// What they say.
    pub content: String,
}

impl Message {
    /// A message with any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// Something that the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// An earlier answer of the model.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

/// The Jinja template that turns a conversation into the prompt that a model was trained on.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    source: String,
    /// The text of `bos_token` and its like.
    tokens: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a template or a list of named templates")]
enum Templates {
    One(String),
    Named(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

impl ChatTemplate {
    /// The checkpoint's template, or `None` if it has none, as is usual for a base model.
    ///
    /// A folder's is the first found of `chat_template.jinja`, `chat_template.json` and `tokenizer_config.json`; of
    /// several named templates, it is `default`. It is not compiled here, so a faulty one does not stop raw prompts.
    pub fn of(metadata: &Metadata) -> Result<Option<Self>, TextError> {
        match metadata {
            Metadata::Folder { path, .. } => Self::of_folder(path),
            Metadata::Gguf(gguf) => Self::of_gguf(gguf),
        }
    }

    /// The prompt for the assistant's next turn, as transformers' `apply_chat_template` writes it.
    ///
    /// It holds any BOS already, so encode it without adding special tokens. The template's steps and output are
    /// limited, in proportion to the conversation.
    pub fn render(&self, messages: &[Message]) -> Result<String, TextError> {
        let bytes = messages.iter().map(|message| message.role.len() + message.content.len()).sum();
        let limits = jinja::Limits::of(messages.len(), bytes);
        let messages: Value = messages.iter().map(|m| context! { role => m.role, content => m.content }).collect();
        let tokens = Value::from_serialize(&self.tokens);
        let variables = context! { messages, tools => (), documents => (), add_generation_prompt => true, ..tokens };
        jinja::render(&self.source, variables, limits)
    }

    fn of_folder(folder: &Path) -> Result<Option<Self>, TextError> {
        let settings = JsonFile::read(folder, "tokenizer_config.json")?;
        let own_file = folder.join("chat_template.jinja");
        let templates = if is_present(&own_file) {
            Some(Templates::One(read_text(&own_file)?))
        } else {
            JsonFile::read(folder, "chat_template.json")?.get("chat_template")?.or(settings.get("chat_template")?)
        };
        let source = templates.and_then(|templates| match templates {
            Templates::One(source) => Some(source),
            Templates::Named(all) => all.into_iter().find(|named| named.name == "default").map(|named| named.template),
        });
        source.map(|source| Ok(Self { source, tokens: named_tokens(folder, &settings)? })).transpose()
    }

    fn of_gguf(gguf: &GgufMetadata) -> Result<Option<Self>, TextError> {
        let Some(source) = gguf_value(gguf, "tokenizer.chat_template", GgufValue::as_str)? else { return Ok(None) };
        let mut tokens = BTreeMap::new();
        for (name, role) in [("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("pad", "padding")] {
            // Converters have written -1 for a token that the model lacks, so an id that names none is no error.
            if let Ok(Some((_, text))) = gguf_token(gguf, role) {
                tokens.insert(format!("{name}_token"), text.to_owned());
            }
        }
        Ok(Some(Self { source: source.to_owned(), tokens }))
    }
}
