//! An answer as a message of content blocks, and the events of its stream.

use axum::response::sse::Event;
use laminar_engine::Finish;
use serde_json::{Map, Value, json};

use super::errors;
use crate::api::ApiError;
use crate::openai::fresh_id;
use crate::translate::{Block, Ending, Kind, Usage, Writer};

pub(super) struct MessageWriter {
    /// The message, but for its content.
    message: Value,
    /// The blocks that are closed.
    content: Vec<Value>,
    /// The block that is open, as it was when it opened.
    block: Value,
    stop_sequences: Vec<String>,
    events: Vec<Value>,
}

impl MessageWriter {
    pub fn new(model: &str, stop_sequences: Vec<String>) -> Self {
        let message = json!({
            "id": fresh_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": null,
            "stop_sequence": null,
        });
        Self { message, content: Vec::new(), block: Value::Null, stop_sequences, events: Vec::new() }
    }

    fn send_delta(&mut self, delta: Value) {
        self.events.push(json!({ "type": "content_block_delta", "index": self.content.len(), "delta": delta }));
    }
}

impl Writer for MessageWriter {
    fn ping() -> Event {
        Event::default().event("ping").data(r#"{"type":"ping"}"#)
    }

    fn begin(&mut self, usage: Usage) {
        self.message["usage"] = usage_json(usage);
        self.events.push(json!({ "type": "message_start", "message": self.message }));
    }

    fn open(&mut self, kind: &Kind) {
        self.block = match kind {
            Kind::Reasoning => json!({ "type": "thinking", "thinking": "", "signature": "" }),
            Kind::Text => json!({ "type": "text", "text": "" }),
            Kind::Call(name) => json!({ "type": "tool_use", "id": fresh_id("toolu_"), "name": name, "input": {} }),
        };
        let index = self.content.len();
        self.events.push(json!({ "type": "content_block_start", "index": index, "content_block": self.block }));
    }

    fn extend(&mut self, kind: &Kind, piece: &str) {
        self.send_delta(match kind {
            Kind::Reasoning => json!({ "type": "thinking_delta", "thinking": piece }),
            Kind::Text => json!({ "type": "text_delta", "text": piece }),
            Kind::Call(_) => json!({ "type": "input_json_delta", "partial_json": piece }),
        });
    }

    fn close(&mut self, Block { kind, text }: &Block, _: bool) {
        let mut block = self.block.take();
        match kind {
            Kind::Reasoning => {
                // Some clients drop thinking that has no signature. It is never checked.
                let signature = blake3::hash(text.as_bytes()).to_string();
                self.send_delta(json!({ "type": "signature_delta", "signature": signature }));
                block["thinking"] = text.as_str().into();
                block["signature"] = signature.into();
            }
            Kind::Text => block["text"] = text.as_str().into(),
            // The input must be an object, even if a limit cut it short.
            Kind::Call(_) => block["input"] = serde_json::from_str::<Map<_, _>>(text).unwrap_or_default().into(),
        }
        self.events.push(json!({ "type": "content_block_stop", "index": self.content.len() }));
        self.content.push(block);
    }

    fn finish(&mut self, ending: &Ending) -> Value {
        let stop_sequence = ending.stop_string(&self.stop_sequences);
        let stop_reason = match ending.finish {
            Finish::ContextFull => "model_context_window_exceeded",
            _ if ending.is_cut_short() => "max_tokens",
            _ if ending.has_calls() => "tool_use",
            _ if stop_sequence.is_some() => "stop_sequence",
            _ => "end_turn",
        };
        let stop_sequence = stop_sequence.filter(|_| stop_reason == "stop_sequence");
        let mut usage = usage_json(ending.usage);
        usage["output_tokens_details"] = json!({ "thinking_tokens": ending.reasoning_tokens() });
        let delta = json!({ "stop_reason": stop_reason, "stop_sequence": stop_sequence });
        self.events.push(json!({ "type": "message_delta", "delta": delta, "usage": usage }));
        self.events.push(json!({ "type": "message_stop" }));

        let mut message = self.message.take();
        message["content"] = std::mem::take(&mut self.content).into();
        message["stop_reason"] = stop_reason.into();
        message["stop_sequence"] = json!(stop_sequence);
        message["usage"] = usage;
        message
    }

    fn fail(&mut self, error: &ApiError) {
        self.events.push(errors::to_json(error));
    }

    fn take_events(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.events)
    }
}

/// Unlike OpenAI's, these counts of input do not overlap: they add up to the prompt.
fn usage_json(Usage { prompt, cached, generated }: Usage) -> Value {
    json!({
        "input_tokens": prompt.saturating_sub(cached),
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": generated,
    })
}
