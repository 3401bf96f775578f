//! Arguments as a list of keywords, each with a value that is JSON or close to it: `find(code="007", count=7)`.

use serde_json::{Map, Value};

/// The punctuation of such a list. A call's head holds the opening bracket.
#[derive(Debug, PartialEq)]
pub(crate) struct Keywords {
    pub assign: char,
    pub comma: &'static str,
    pub close: char,
    /// What stands on both sides of a string that has no escapes, if there are such strings.
    pub quote: Option<&'static str>,
}

pub(super) static PYTHON: Keywords = Keywords { assign: '=', comma: ", ", close: ')', quote: None };

pub(super) static GEMMA: Keywords = Keywords { assign: ':', comma: ",", close: '}', quote: Some("<|\"|>") };

impl Keywords {
    /// The fields of a JSON object as a list, with its closing bracket. Any other text stands in the list as it is.
    pub fn write(&self, json: &str) -> String {
        let list = serde_json::from_str::<Map<String, Value>>(json).map(|fields| {
            Vec::from_iter(fields.iter().map(|(key, value)| format!("{key}{}{value}", self.assign))).join(self.comma)
        });
        format!("{}{}", list.as_deref().unwrap_or(json), self.close)
    }
}
