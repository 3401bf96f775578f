//! Renders a template with the variables that transformers' `apply_chat_template` gives it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::jinja;
use crate::{Bounds, TextError};

/// A template's text, with the variables that come from the checkpoint.
#[derive(Clone, Debug)]
pub(super) struct Renderer {
    pub source: String,
    /// The text of each special token, by the name of its variable, such as `bos_token`.
    pub tokens: BTreeMap<String, String>,
}

impl Renderer {
    /// The text that the template writes for these messages and tools, and the `extra` variables.
    pub fn render(
        &self,
        messages: Vec<Value>,
        tools: &[Value],
        extra: &Map<String, Value>,
        bounds: &Bounds,
    ) -> Result<String, TextError> {
        let items = messages.len() + tools.len();
        let tools = if tools.is_empty() { Value::Null } else { tools.into() };
        let given = [
            ("messages", Value::from(messages)),
            ("tools", tools),
            ("documents", Value::Null),
            ("add_generation_prompt", true.into()),
        ];
        let tokens = self.tokens.iter().map(|(name, text)| (name.as_str(), text.as_str().into()));
        let mut variables = Map::from_iter(given.into_iter().chain(tokens).map(|(name, value)| (name.into(), value)));
        variables.extend(extra.clone());
        let bytes = variables.iter().map(|(name, value)| name.len() + value.to_string().len()).sum();
        jinja::render(&self.source, &variables, jinja::Limits::of(items, bytes), bounds)
    }
}
