//! Writes a message as the JSON that a template reads. Templates disagree on the form of several fields.

use serde_json::{Value, json};

use super::quote::Markers;
use crate::Message;
use crate::dialect::json::mend;

/// How a template wants a message's fields.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shape {
    /// Arguments are JSON text, not an object.
    pub text_arguments: bool,
    pub no_content: NoContent,
    /// Reasoning is a block of the content.
    pub reasoning_in_content: bool,
    /// For each of [`ROLES`], whether its content is a list of parts.
    pub parts: [bool; 5],
}

pub(super) const ROLES: [&str; 5] = ["user", "system", "assistant", "developer", "tool"];

/// The `content` of a message that has calls and no text.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum NoContent {
    #[default]
    Empty,
    /// The key is left out, as transformers does with a null.
    Absent,
    /// Some templates write calls only if the content is null.
    Null,
}

/// A message as transformers' templates read it. They test for keys, so an empty field is left out.
pub(super) fn to_json(message: &Message, shape: Shape, markers: &Markers) -> Value {
    let mut json = json!({"role": message.role, "content": message.content});
    if ROLES.iter().zip(shape.parts).any(|(role, has_parts)| has_parts && *role == message.role) {
        json["content"] = json!([{"type": "text", "text": message.content}]);
    }
    if !message.tool_calls.is_empty() {
        let calls = message.tool_calls.iter().map(|call| {
            let text = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
            let arguments = if shape.text_arguments { text.into() } else { object_arguments(text) };
            let arguments = markers.quote_json(&arguments);
            json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
        });
        json["tool_calls"] = calls.collect();
        if message.content.is_empty()
            && let Some(fields) = json.as_object_mut()
        {
            match shape.no_content {
                NoContent::Empty => {}
                NoContent::Absent => _ = fields.shift_remove("content"),
                NoContent::Null => fields["content"] = Value::Null,
            }
        }
    }
    let reasoning = message.reasoning.as_ref().filter(|reasoning| !reasoning.is_empty());
    if shape.reasoning_in_content
        && let Some(reasoning) = reasoning
    {
        json["content"] =
            json!([{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": message.content}]);
    }
    let id = message.tool_call_id.as_ref();
    let name = message.name.as_ref();
    for (key, text) in [("reasoning_content", reasoning), ("thinking", reasoning), ("tool_call_id", id), ("name", name)]
    {
        if let Some(text) = text {
            json[key] = text.as_str().into();
        }
    }
    json
}

/// Gives the system message the field `tools`: their functions, as JSON text. Without such a message, one is added.
pub(super) fn put_tools_in_system(tools: &[Value], messages: &mut Vec<Value>) {
    if messages.first().is_none_or(|first| first["role"] != "system") {
        messages.insert(0, json!({"role": "system", "content": "You can call these tools."}));
    }
    let functions = Value::from_iter(tools.iter().map(|tool| tool["function"].clone()));
    messages[0]["tools"] = functions.to_string().into();
}

/// A call's arguments as an object. A client sends back whatever it was given, and must be able to go on: so arguments
/// that a limit cut short are closed, and text that is no object becomes the one field `input`.
fn object_arguments(text: &str) -> Value {
    let unquoted = serde_json::from_str::<String>(text).unwrap_or_else(|_| text.into());
    match mend(&unquoted).and_then(|(json, _)| serde_json::from_str(&json).ok()) {
        Some(object @ Value::Object(_)) => object,
        _ if text.trim() == "null" => json!({}),
        _ => json!({"input": text}),
    }
}
