//! Finds a checkpoint's chat templates, and the special tokens that they may write.

use std::collections::BTreeMap;
use std::path::Path;

use laminar_formats::{GgufMetadata, Metadata, TOOL_TEMPLATES, read_text};
use serde::Deserialize;

use crate::TextError;
use crate::metadata::{JsonFile, gguf_token, gguf_value, is_present, named_tokens};

/// The texts of a checkpoint's templates.
pub(super) struct Sources {
    pub default: Option<String>,
    /// The template for chats with tools.
    pub tool_use: Option<String>,
}

/// The value of `chat_template` in a JSON file.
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

impl Sources {
    pub fn of(metadata: &Metadata) -> Result<Self, TextError> {
        match metadata {
            Metadata::Folder { path, config } => {
                let found = Self::in_folder(path)?;
                Ok(Self { default: found.default.or_else(|| built_in(config["model_type"].as_str()?)), ..found })
            }
            Metadata::Gguf(gguf) => {
                let source = |key| gguf_value(gguf, key, |value| value.as_str().map(str::to_owned));
                Ok(Self {
                    default: source("tokenizer.chat_template")?,
                    tool_use: source("tokenizer.chat_template.tool_use")?,
                })
            }
        }
    }

    fn in_folder(folder: &Path) -> Result<Self, TextError> {
        let settings = JsonFile::read(folder, "tokenizer_config.json")?;
        let read = |name| Some(folder.join(name)).filter(|path| is_present(path)).map(read_text).transpose();
        if let Some(default) = read("chat_template.jinja")? {
            let [saved, bundled] = TOOL_TEMPLATES.map(read);
            return Ok(Self { default: Some(default), tool_use: saved?.or(bundled?) });
        }
        let separate = JsonFile::read(folder, "chat_template.json")?;
        Ok(match separate.get("chat_template")?.or(settings.get("chat_template")?) {
            None => Self { default: None, tool_use: None },
            Some(Templates::One(source)) => Self { default: Some(source), tool_use: None },
            Some(Templates::Named(all)) => {
                let find = |name| all.iter().find(|named| named.name == name).map(|named| named.template.clone());
                Self { default: find("default"), tool_use: find("tool_use") }
            }
        })
    }
}

/// Laminar's own template, for the families that are published with none.
fn built_in(model_type: &str) -> Option<String> {
    let is_v4 = match model_type {
        "deepseek_v32" => false,
        "deepseek_v4" => true,
        _ => return None,
    };
    Some(format!("{{%- set is_v4 = {is_v4} -%}}\n{}", include_str!("deepseek.jinja")))
}

/// The text of each special token, by the name of its variable in a template, such as `bos_token`.
pub(super) fn special_tokens(metadata: &Metadata) -> Result<BTreeMap<String, String>, TextError> {
    match metadata {
        Metadata::Folder { path, .. } => named_tokens(path, &JsonFile::read(path, "tokenizer_config.json")?),
        Metadata::Gguf(gguf) => Ok(gguf_tokens(gguf)),
    }
}

fn gguf_tokens(gguf: &GgufMetadata) -> BTreeMap<String, String> {
    let roles = [("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("pad", "padding")].into_iter();
    // Converters have written -1 for a token that the model lacks, so an id that names none is no error.
    roles.filter_map(|(name, role)| Some((format!("{name}_token"), gguf_token(gguf, role).ok()??.1.into()))).collect()
}
