//! The notations in which a request may give a grammar of its own.

use llguidance::regex_to_lark;
use serde_json::Value;

use super::cause::failure;
use super::cost::Cost;
use super::gbnf;
use crate::TextError;
use crate::dialect::pattern::escape;

const MAX_BYTES: usize = 64 << 10;

/// The texts that an answer's content may be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grammar {
    /// llama.cpp's notation, which starts at the rule `root`.
    Gbnf(String),
    /// `llguidance`'s variant of Lark, which starts at the rule `start`.
    Lark(String),
    /// A regular expression that matches the whole content.
    Regex(String),
    /// One of these texts.
    Choice(Vec<String>),
}

impl Grammar {
    pub(super) fn to_lark(&self) -> Result<String, TextError> {
        let bytes = match self {
            Self::Gbnf(source) | Self::Lark(source) | Self::Regex(source) => source.len(),
            Self::Choice(texts) => texts.iter().map(|text| text.len() + 1).sum(),
        };
        match self {
            _ if bytes == 0 => Err(failure("it is empty")),
            _ if bytes > MAX_BYTES => Err(failure(format!("it has {bytes} bytes, past the limit of {MAX_BYTES}"))),
            Self::Gbnf(source) => gbnf::to_lark(source).map_err(failure),
            Self::Lark(source) => check_lark(source).map(|()| source.clone()),
            Self::Regex(source) => Ok(format!("start: /{}/", regex_to_lark(source, "dw"))),
            Self::Choice(texts) => {
                Ok(format!("start: /({})/", Vec::from_iter(texts.iter().map(|text| escape(text))).join("|")))
            }
        }
    }
}

/// Holds the schemas inside a Lark grammar to the limits of any other.
fn check_lark(source: &str) -> Result<(), TextError> {
    const KEYWORD: &str = "%json";
    let mut cost = Cost::default();
    for (at, _) in source.match_indices(KEYWORD) {
        if let Some(Ok(schema)) =
            serde_json::Deserializer::from_str(&source[at + KEYWORD.len()..]).into_iter::<Value>().next()
        {
            cost.add(&schema)?;
        }
    }
    Ok(())
}
