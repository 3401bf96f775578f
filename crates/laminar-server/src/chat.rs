//! `/v1/chat/completions`.

use laminar_engine::{Finish, Job, Prompt, Request, Text, Update};
use laminar_text::{Part, Tokenizer};
use serde_json::{Value, json};

use crate::fields::{Fields, Taken};
use crate::messages;
use crate::order::{MOST_LOGPROBS, Order};
use crate::reply::{Choice, fresh_id};

#[derive(Default)]
pub(crate) struct ChatChoice {
    has_role: bool,
    has_called: bool,
    content: String,
    reasoning: String,
    /// A call's index, its name unless that has been sent, and its arguments.
    calls: Vec<(usize, Option<String>, String)>,
    logprobs: Option<Vec<Value>>,
}

impl Choice for ChatChoice {
    const PROMPT: &str = "messages";
    const ID: &str = "chatcmpl-";
    const OBJECTS: [&str; 2] = ["chat.completion", "chat.completion.chunk"];
    type Style = ();

    fn read(mut fields: Fields, text: &Text) -> Taken<(Order, ())> {
        let prompt = Prompt::Chat(messages::read(&mut fields)?);
        let (wanted, top) = (fields.flag("logprobs")?, fields.count("top_logprobs", 0..=MOST_LOGPROBS)?.unwrap_or(0));
        if top > 0 && !wanted {
            return Err(fields.invalid("top_logprobs", "needs `logprobs` to be true"));
        }
        fields.only("modalities", ["text"].as_slice())?;
        Ok((Order::read(fields, vec![prompt], text, |request| request.logprobs = wanted.then_some(top))?, ()))
    }

    fn new((): (), request: &Request, _: &Job, _: &Tokenizer) -> Self {
        Self { logprobs: request.logprobs.map(|_| Vec::new()), ..Self::default() }
    }

    fn add(&mut self, update: &Update, tokenizer: &Tokenizer) {
        for part in &update.parts {
            match part {
                Part::Content(text) => self.content += text,
                Part::Reasoning(text) => self.reasoning += text,
                Part::Call { index, name } => self.calls.push((*index, Some(name.clone()), String::new())),
                Part::Arguments { index, text } => match self.calls.last_mut().filter(|call| call.0 == *index) {
                    Some(call) => call.2 += text,
                    None => self.calls.push((*index, None, text.clone())),
                },
                _ => {}
            }
        }
        self.has_called |= !self.calls.is_empty();
        let entry = |token: u32, logprob: f64| {
            let bytes = tokenizer.token_bytes(token);
            json!({ "token": String::from_utf8_lossy(&bytes), "logprob": logprob, "bytes": bytes })
        };
        // The end token is no part of the message.
        let shown = update.scores.len().saturating_sub(matches!(update.end, Some(Ok(Finish::EndToken))).into());
        for score in &update.scores[..shown] {
            let mut own = entry(score.token, score.logprob);
            own["top_logprobs"] = score.top.iter().map(|(token, logprob)| entry(*token, *logprob)).collect();
            self.logprobs.get_or_insert_default().push(own);
        }
    }

    fn has_news(&self) -> bool {
        let has_logprobs = self.logprobs.as_ref().is_some_and(|logprobs| !logprobs.is_empty());
        !self.content.is_empty() || !self.reasoning.is_empty() || !self.calls.is_empty() || has_logprobs
    }

    fn take(&mut self, streamed: bool) -> Value {
        let mut message = json!({});
        if !std::mem::replace(&mut self.has_role, true) {
            message["role"] = "assistant".into();
            message["content"] = if self.calls.is_empty() { "".into() } else { Value::Null };
        }
        for (key, text) in [("content", &mut self.content), ("reasoning_content", &mut self.reasoning)] {
            if !text.is_empty() {
                message[key] = std::mem::take(text).into();
            }
        }
        let call = |(index, name, arguments): (usize, Option<String>, String)| {
            let mut call = match name {
                Some(name) => json!({ "id": fresh_id("call_"), "type": "function", "function": { "name": name } }),
                None => json!({}),
            };
            call["function"]["arguments"] = arguments.into();
            if streamed {
                call["index"] = index.into();
            }
            call
        };
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.drain(..).map(call).collect();
        }
        let logprobs = self.logprobs.as_mut().map(|logprobs| json!({ "content": std::mem::take(logprobs) }));
        json!({ if streamed { "delta" } else { "message" }: message, "logprobs": logprobs })
    }

    fn whole_reason(&self) -> &'static str {
        if self.has_called { "tool_calls" } else { "stop" }
    }
}
