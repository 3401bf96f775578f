//! A rendered conversation, and what it asks of the answer.

use std::sync::Arc;

use super::tool::Tool;
use crate::dialect::Dialect;

/// A rendered [`Chat`](crate::Chat), with what a [`Decoder`](crate::Decoder) and a [`Constraint`](crate::Constraint)
/// need for its answer.
#[derive(Clone, Debug)]
pub struct ChatPrompt {
    /// The prompt, with any BOS. It does not show who wrote each marker, so take its ids from
    /// [`ChatTemplate::encode`](crate::ChatTemplate::encode).
    pub text: String,
    pub(crate) dialect: Dialect,
    /// The tools that the answer may call.
    pub(crate) tools: Arc<[Tool]>,
    pub(crate) must_call: bool,
    pub(crate) several_calls: bool,
    /// Whether the answer goes on with the last message.
    pub(crate) continues: bool,
}

impl ChatPrompt {
    /// Whether the answer needs a grammar even without a schema: a call is required, a tool is strict, or only one
    /// call is allowed.
    pub fn constrains(&self) -> bool {
        !self.tools.is_empty() && (self.must_call || !self.several_calls || self.tools.iter().any(|tool| tool.strict))
    }
}
