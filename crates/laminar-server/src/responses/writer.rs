//! An answer as a response of output items, and the events of its stream.

use axum::response::sse::Event;
use serde_json::{Value, json};

use super::store::{Draft, item_id};
use super::tools::{Tools, custom_input};
use crate::api::{ApiError, unix_time};
use crate::openai::fresh_id;
use crate::translate::{Block, Ending, Kind, Usage, Writer};

pub(super) struct ResponseWriter {
    id: String,
    /// The response, but for its output.
    response: Value,
    /// The items that are done.
    output: Vec<Value>,
    /// The item that is open, as it was when it was added.
    item: Value,
    tools: Tools,
    draft: Option<Draft>,
    events: Vec<Value>,
    next_sequence_number: usize,
}

impl ResponseWriter {
    /// `echo` holds the request's settings. With a `draft`, the response is stored when it ends.
    pub fn new(model: &str, echo: Value, tools: Tools, draft: Option<Draft>) -> Self {
        // Where a server has no keys, the id alone guards a stored conversation, so it has twice the usual bits.
        let id = fresh_id(&fresh_id("resp_"));
        let head = json!({
            "id": id,
            "object": "response",
            "created_at": unix_time(),
            "completed_at": null,
            "model": model,
            "status": "in_progress",
            "error": null,
            "incomplete_details": null,
            "output": [],
            "usage": null,
            "store": draft.is_some(),
        });
        Self {
            id,
            response: merged(head, echo),
            output: Vec::new(),
            item: Value::Null,
            tools,
            draft,
            events: Vec::new(),
            next_sequence_number: 0,
        }
    }

    fn send(&mut self, name: &str, fields: Value) {
        let head = json!({ "type": format!("response.{name}"), "sequence_number": self.next_sequence_number });
        self.events.push(merged(head, fields));
        self.next_sequence_number += 1;
    }

    /// Sends an event about the open item.
    fn send_for_item(&mut self, name: &str, fields: Value) {
        self.send(name, merged(json!({ "item_id": self.item["id"], "output_index": self.output.len() }), fields));
    }

    /// Sends an event about the open item's content, which is always one part.
    fn send_for_part(&mut self, name: &str, fields: Value) {
        self.send_for_item(name, merged(json!({ "content_index": 0 }), fields));
    }

    fn is_custom_call(&self) -> bool {
        self.item["type"] == "custom_tool_call"
    }

    /// The prefix of the id of a call's item, and its fields.
    fn call_item(&self, shown_name: &str) -> (&'static str, Value) {
        let tool = self.tools.find(shown_name);
        let mut call = json!({ "call_id": fresh_id("call_"), "name": tool.map_or(shown_name, |tool| &tool.name) });
        if let Some(namespace) = tool.and_then(|tool| tool.namespace.as_deref()) {
            call["namespace"] = namespace.into();
        }
        if tool.is_some_and(|tool| tool.is_custom) {
            ("ctc", merged(json!({ "type": "custom_tool_call", "input": "" }), call))
        } else {
            ("fc", merged(json!({ "type": "function_call", "arguments": "" }), call))
        }
    }

    /// Gives the response its output and its last `status`, after which the stream's last event is named.
    fn end(&mut self, status: &str) {
        self.response["status"] = status.into();
        self.response["output"] = std::mem::take(&mut self.output).into();
        self.send(status, json!({ "response": self.response }));
    }
}

impl Writer for ResponseWriter {
    fn ping() -> Event {
        Event::default().comment("ping")
    }

    fn begin(&mut self, _: Usage) {
        for name in ["created", "in_progress"] {
            self.send(name, json!({ "response": self.response }));
        }
    }

    fn open(&mut self, kind: &Kind) {
        let (prefix, fields) = match kind {
            Kind::Reasoning => ("rs", json!({ "type": "reasoning", "summary": [], "content": [] })),
            Kind::Text => ("msg", json!({ "type": "message", "role": "assistant", "content": [] })),
            Kind::Call(name) => self.call_item(name),
        };
        let index = self.output.len();
        self.item = merged(json!({ "id": item_id(prefix, &self.id, index), "status": "in_progress" }), fields);
        self.send("output_item.added", json!({ "output_index": index, "item": self.item }));
        if let Some(part) = content_part(kind, "") {
            self.send_for_part("content_part.added", json!({ "part": part }));
        }
    }

    fn extend(&mut self, kind: &Kind, piece: &str) {
        match kind {
            Kind::Reasoning => self.send_for_part("reasoning_text.delta", json!({ "delta": piece })),
            Kind::Text => self.send_for_part("output_text.delta", json!({ "delta": piece, "logprobs": [] })),
            // Its input is known only once its arguments are whole.
            Kind::Call(_) if self.is_custom_call() => {}
            Kind::Call(_) => self.send_for_item("function_call_arguments.delta", json!({ "delta": piece })),
        }
    }

    fn close(&mut self, Block { kind, text }: &Block, is_cut_short: bool) {
        match kind {
            Kind::Reasoning => self.send_for_part("reasoning_text.done", json!({ "text": text })),
            Kind::Text => self.send_for_part("output_text.done", json!({ "text": text, "logprobs": [] })),
            Kind::Call(_) if self.is_custom_call() => {
                let input = custom_input(text);
                self.send_for_item("custom_tool_call_input.delta", json!({ "delta": input }));
                self.send_for_item("custom_tool_call_input.done", json!({ "input": input }));
                self.item["input"] = input.into();
            }
            Kind::Call(_) => {
                let fields = json!({ "name": self.item["name"], "arguments": text });
                self.send_for_item("function_call_arguments.done", fields);
                self.item["arguments"] = text.as_str().into();
            }
        }
        if let Some(part) = content_part(kind, text) {
            self.send_for_part("content_part.done", json!({ "part": part }));
            self.item["content"] = json!([part]);
        }
        self.item["status"] = status(is_cut_short).into();
        self.send("output_item.done", json!({ "output_index": self.output.len(), "item": self.item }));
        self.output.push(self.item.take());
    }

    fn finish(&mut self, ending: &Ending) -> Value {
        let Usage { prompt, cached, generated } = ending.usage;
        self.response["usage"] = json!({
            "input_tokens": prompt,
            "input_tokens_details": { "cached_tokens": cached, "cache_write_tokens": 0 },
            "output_tokens": generated,
            "output_tokens_details": { "reasoning_tokens": ending.reasoning_tokens() },
            "total_tokens": prompt + generated,
        });
        if ending.is_cut_short() {
            self.response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
        } else {
            self.response["completed_at"] = unix_time().into();
        }
        if let Some(draft) = self.draft.take() {
            draft.store(&self.id, &self.output);
        }
        self.end(status(ending.is_cut_short()));
        self.response.take()
    }

    fn fail(&mut self, error: &ApiError) {
        // Clients follow only a response that has been created.
        if self.next_sequence_number == 0 {
            self.begin(Usage::default());
        }
        let code = if error.status().is_server_error() { "server_error" } else { "invalid_prompt" };
        self.response["error"] = json!({ "code": code, "message": error.message() });
        self.end("failed");
    }

    fn take_events(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.events)
    }
}

fn status(is_cut_short: bool) -> &'static str {
    if is_cut_short { "incomplete" } else { "completed" }
}

/// The content of an item that is not a call.
fn content_part(kind: &Kind, text: &str) -> Option<Value> {
    match kind {
        Kind::Reasoning => Some(json!({ "type": "reasoning_text", "text": text })),
        Kind::Text => Some(json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": [] })),
        Kind::Call(_) => None,
    }
}

/// The fields of two objects.
fn merged(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}
