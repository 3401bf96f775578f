//! The bytes that a vocabulary's entries stand for.
//!
//! The `tokenizers` crate decodes only whole texts, and loses the bytes of a partial character. Knowing each token's
//! bytes lets a stream do constant work for a token.

use serde_json::{Value, json};

use crate::TextError;

/// How a vocabulary writes bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    /// Each byte is one printable character, as in GPT-2.
    ByteLevel,
    /// Text, with `▁` for a space and `<0x0A>` for a lone byte. Encoding may put a space before the text.
    SentencePiece { leading_space: bool },
    /// Words, and their later parts after `##`, as in BERT.
    WordPiece,
}

impl Spelling {
    /// The spelling that the `decoder` of a `tokenizer.json` undoes.
    pub fn of(decoder: &Value) -> Result<Self, TextError> {
        let steps = decoder["decoders"].as_array().map_or(std::slice::from_ref(decoder), Vec::as_slice);
        let sentence_piece = [
            json!({"type": "Replace", "pattern": {"String": "▁"}, "content": " "}),
            json!({"type": "ByteFallback"}),
            json!({"type": "Fuse"}),
            json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}),
        ];
        match steps {
            [step] if step["type"] == "ByteLevel" => Ok(Self::ByteLevel),
            [step] if step["type"] == "WordPiece" => Ok(Self::WordPiece),
            [step] if step["type"] == "Metaspace" && step["replacement"] == "▁" => {
                Ok(Self::SentencePiece { leading_space: step["prepend_scheme"] != "never" })
            }
            _ if steps == sentence_piece => Ok(Self::SentencePiece { leading_space: true }),
            _ if steps == &sentence_piece[..3] => Ok(Self::SentencePiece { leading_space: false }),
            _ => Err(TextError::unsupported(
                "tokenizer decoder",
                decoder,
                "ByteLevel, Metaspace, WordPiece, SentencePiece's byte fallback",
            )),
        }
    }

    /// The bytes of an entry of the vocabulary.
    pub fn bytes(self, token: &str) -> Vec<u8> {
        let spelt = match self {
            Self::ByteLevel => token.chars().map(byte_of).collect(),
            Self::SentencePiece { .. } => lone_byte(token).map(|byte| vec![byte]),
            Self::WordPiece => Some(token.strip_prefix("##").map_or_else(|| format!(" {token}"), String::from).into()),
        };
        spelt.unwrap_or_else(|| self.added_bytes(token))
    }

    /// The bytes of an added token, which is written as plain text even in a byte-level vocabulary.
    pub fn added_bytes(self, token: &str) -> Vec<u8> {
        match self {
            Self::ByteLevel | Self::WordPiece => token.into(),
            Self::SentencePiece { .. } => token.replace('▁', " ").into(),
        }
    }
}

/// Printable Latin-1 stands for itself, and the other 68 bytes take the characters from U+0100 on, in order.
fn byte_of(c: char) -> Option<u8> {
    match u32::from(c) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    }
}

/// The character that stands for a byte.
pub(super) fn char_of(byte: u8) -> char {
    let stand_in = || ('\u{100}'..='\u{143}').find(|&c| byte_of(c) == Some(byte));
    byte_of(byte.into()).map(char::from).or_else(stand_in).unwrap_or_default()
}

fn lone_byte(token: &str) -> Option<u8> {
    let hex = token.strip_prefix("<0x")?.strip_suffix('>').filter(|hex| hex.len() == 2)?;
    u8::from_str_radix(hex, 16).ok()
}
