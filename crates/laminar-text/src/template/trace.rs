//! Finds a message that a template leaves out, by rendering the conversation again with numbers around each text.

use std::collections::BTreeSet;

use super::quote::TRACER;
use crate::dialect::THINKING;
use crate::{Message, TextError};

/// The text of a message that no template leaves out: all of it, but for an answer's reasoning or its text beside a call.
pub(super) fn kept_text(message: &Message) -> &str {
    if message.role != "assistant" {
        return message.content.trim();
    }
    let content = if message.tool_calls.is_empty() { &*message.content } else { "" };
    THINKING.iter().fold(content, |text, thinking| text.rsplit(thinking.close).next().unwrap_or(text)).trim()
}

/// Refuses `messages` if `render` loses the start or the end of one's text.
pub(super) fn check_nothing_is_dropped(
    messages: &[Message],
    render: impl FnOnce(&[Message]) -> Result<String, TextError>,
) -> Result<(), TextError> {
    let mut traced = messages.to_vec();
    let mut expected = Vec::new();
    for (index, message) in traced.iter_mut().enumerate() {
        // A template may leave out what an earlier answer said beside a call.
        if message.content.trim().is_empty() || !message.tool_calls.is_empty() {
            continue;
        }
        let start = 2 * index;
        let end = 2 * index + 1;
        message.content += &format!("{TRACER}{end}{TRACER}");
        expected.push(end);
        // An answer may start with reasoning, which a template may leave out too.
        if message.role != "assistant" {
            message.content.insert_str(0, &format!("{TRACER}{start}{TRACER}"));
            expected.push(start);
        }
    }
    // A template that takes only certain texts refuses the numbered ones, which shows nothing.
    let Ok(prompt) = render(&traced) else { return Ok(()) };
    let found = BTreeSet::from_iter(prompt.split(TRACER).filter_map(|number| number.parse::<usize>().ok()));
    match expected.into_iter().find(|number| !found.contains(number)) {
        Some(lost) => Err(TextError::Dropped { role: messages[lost / 2].role.clone() }),
        None => Ok(()),
    }
}
