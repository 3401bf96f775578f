//! The tokens of a GGUF file that end an answer or are control tokens, whatever type the file gives them.
//!
//! A file has room for fewer end tokens than a model may have, and converters have left some of them typed as ordinary
//! text. So, as in llama.cpp, they are also known by their spelling.

use std::collections::BTreeSet;

use laminar_formats::{GgufMetadata, GgufValue};

use crate::TextError;
use crate::metadata::gguf_token;
use crate::tokenizer::infill;

const END_TOKENS: &[&str] = &[
    "<EOT>",
    "_<EOT>",
    "[EOS]",
    "[EOT]",
    "[e~[",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|call|>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eot_id|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
];

/// This token ends an answer only if it is typed as a control token: in Gemma and Qwen it closes an HTML tag.
const END_OR_TAG: &str = "</s>";

/// A part of the fill-in-the-middle format.
struct Infill {
    /// As in the key `tokenizer.ggml.fim_pre_token_id`.
    role: &'static str,
    /// The texts that identify the token if the file has no such key.
    spellings: &'static [&'static str],
    /// Whether the token ends an answer.
    ends: bool,
}

const INFILL: [Infill; 6] = [
    Infill { role: "fim_pre", spellings: infill::PREFIX, ends: false },
    Infill { role: "fim_suf", spellings: infill::SUFFIX, ends: false },
    Infill { role: "fim_mid", spellings: infill::MIDDLE, ends: false },
    Infill { role: "fim_pad", spellings: infill::PADDING, ends: true },
    Infill { role: "fim_rep", spellings: infill::REPOSITORY, ends: true },
    Infill { role: "fim_sep", spellings: infill::NEXT_FILE, ends: true },
];

#[derive(Default)]
pub(super) struct Roles {
    pub ends: BTreeSet<u32>,
    /// Control tokens, whatever their type.
    pub controls: BTreeSet<u32>,
    /// Tokens that the template writes as markup, and that must be matched whole whatever their type.
    pub markup: BTreeSet<u32>,
}

impl Roles {
    /// `texts` are the file's tokens by id, and `is_control` says which ids the file types as control tokens.
    pub fn of(gguf: &GgufMetadata, texts: &[&str], is_control: impl Fn(u32) -> bool) -> Result<Self, TextError> {
        let is_bracketed = |text: &str| text.len() > 2 && text.ends_with(['>', ']', '[']);
        let bracketed = Vec::from_iter((0..).zip(texts.iter().copied()).filter(|(_, text)| is_bracketed(text)));
        let find = |wanted: &str| bracketed.iter().find(|(_, text)| *text == wanted).map(|(id, _)| *id);

        let mut roles = Self::default();
        roles.controls.extend(END_TOKENS.iter().filter_map(|text| find(text)));
        roles.ends.extend(&roles.controls);
        roles.ends.extend(find(END_OR_TAG).filter(|id| is_control(*id)));
        for role in ["eos", "eot", "eom"] {
            let Some((id, text)) = gguf_token(gguf, role)? else { continue };
            roles.ends.insert(id);
            if is_bracketed(text) {
                roles.controls.insert(id);
            }
        }
        // Converters have written -1 for a token that the model lacks, so an id that names none is no error.
        let named = |role| gguf_token(gguf, role).ok().flatten();
        roles.controls.extend(named("bos").filter(|(_, text)| is_bracketed(text)).map(|(id, _)| id));
        for Infill { role, spellings, ends } in INFILL {
            let id = named(role).map(|(id, _)| id).or_else(|| spellings.iter().find_map(|text| find(text)));
            roles.controls.extend(id);
            if ends {
                roles.ends.extend(id);
            }
        }
        // In the harmony format `<|end|>` closes one message of an answer, and the answer goes on.
        if find("<|return|>").is_some() && find("<|call|>").is_some() {
            roles.ends.retain(|id| Some(*id) != find("<|end|>"));
        }
        let template = gguf.get("tokenizer.chat_template").and_then(GgufValue::as_str).unwrap_or_default();
        let written = BTreeSet::from_iter(template.split("<|").filter_map(|rest| Some(rest.split_once("|>")?.0)));
        let is_written = |text: &str| {
            text.strip_prefix("<|").and_then(|rest| rest.strip_suffix("|>")).is_some_and(|name| written.contains(name))
        };
        roles.markup.extend(bracketed.iter().filter(|(_, text)| is_written(text)).map(|(id, _)| *id));
        Ok(roles)
    }
}
