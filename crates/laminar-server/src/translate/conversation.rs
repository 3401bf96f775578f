//! Gathers texts, reasoning, calls and results into a chat completion's messages.

use serde_json::{Value, json};

use crate::api::{ApiError, ApiResult, Fields};

/// A chat completion's messages. The other APIs list the pieces of an answer one by one, whereas a chat template
/// needs them in one message.
#[derive(Default)]
pub(crate) struct Conversation {
    pub messages: Vec<Value>,
}

impl Conversation {
    pub fn add_text(&mut self, role: &str, text: &str) {
        if role == "assistant" {
            append(&mut self.answer_with_room()["content"], text);
        } else {
            self.messages.push(json!({ "role": role, "content": text }));
        }
    }

    pub fn add_reasoning(&mut self, text: &str) {
        if !text.is_empty() {
            append(&mut self.answer_with_room()["reasoning_content"], text);
        }
    }

    pub fn add_call(&mut self, id: &str, name: &str, arguments: &str) {
        let call = json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } });
        match &mut self.answer(|_| true)["tool_calls"] {
            Value::Array(calls) => calls.push(call),
            absent => *absent = json!([call]),
        }
    }

    pub fn add_result(&mut self, call_id: &str, text: &str) {
        self.messages.push(json!({ "role": "tool", "tool_call_id": call_id, "content": text }));
    }

    /// The answer that more text belongs to. No message may come between a call and its result.
    fn answer_with_room(&mut self) -> &mut Value {
        self.answer(|last| last["content"] == "" || last["tool_calls"].is_array())
    }

    /// The last message if it is an answer that `goes_on`, or else a new answer.
    fn answer(&mut self, goes_on: fn(&Value) -> bool) -> &mut Value {
        if !self.messages.last().is_some_and(|last| last["role"] == "assistant" && goes_on(last)) {
            self.messages.push(json!({ "role": "assistant", "content": "" }));
        }
        let last = self.messages.len() - 1;
        &mut self.messages[last]
    }
}

fn append(field: &mut Value, more: &str) {
    match field {
        Value::String(text) if !text.is_empty() => text.extend(["\n", more]),
        _ => *field = more.into(),
    }
}

/// Takes `field`, which is a list of parts or a string, as a list. A string is one part of the type `text`.
pub(crate) fn parts(fields: &mut Fields, field: &str) -> ApiResult<impl Iterator<Item = ApiResult<Fields>> + use<>> {
    let values = match fields.take(field)? {
        None => Vec::new(),
        Some(Value::String(text)) => vec![json!({ "type": "text", "text": text })],
        Some(Value::Array(values)) => values,
        Some(_) => return Err(fields.invalid(field, "must be a string or a list")),
    };
    Ok(fields.items(field, values))
}

/// Takes `field` as one text, with its parts joined as a chat completion's are. `read` is given a part and its type.
pub(crate) fn joined_text(
    fields: &mut Fields,
    field: &str,
    read: fn(Fields, &str) -> ApiResult<String>,
) -> ApiResult<String> {
    let mut texts = Vec::new();
    for part in parts(fields, field)? {
        let mut part = part?;
        let kind: String = part.require("type")?;
        texts.push(read(part, &kind)?);
    }
    Ok(texts.join("\n"))
}

/// The refusal of a part whose type is `kind`.
pub(crate) fn unreadable(part: &Fields, kind: &str) -> ApiError {
    let problem = format!("is {kind:.40?}, which the model cannot read here; send text");
    ApiError::field(&part.name("type"), "unsupported_value", problem)
}
