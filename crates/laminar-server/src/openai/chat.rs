//! `/v1/chat/completions`.

use std::collections::VecDeque;

use laminar_engine::{Prompt, Request, Text, TokenScore, Update};
use laminar_text::{Part, Tokenizer};
use serde_json::{Value, json};

use super::choice::{Choice, fresh_id};
use super::messages;
use super::parameters::{MAX_LOGPROBS, Parameters};
use super::prompt_logprobs::{PromptLogprobs, Scoring};
use super::reasoning::Reasoning;
use crate::api::{ApiResult, Fields};

#[derive(Default)]
pub(crate) struct ChatChoice {
    has_sent_content: bool,
    has_tool_calls: bool,
    hides_reasoning: bool,
    content: String,
    reasoning: String,
    calls: Vec<CallDelta>,
    logprobs: Option<Vec<Value>>,
    top_logprobs: usize,
    prompt_logprobs: Option<PromptLogprobs>,
    /// The scores of the latest tokens, which may yet turn out to be content.
    unsettled: VecDeque<TokenScore>,
    /// How many of the answer's tokens came before `unsettled`.
    settled: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct ChatOptions {
    hides_reasoning: bool,
    scoring: Scoring,
}

/// The part of a tool call that has not been sent.
struct CallDelta {
    index: usize,
    /// `None` if an earlier chunk had the name.
    name: Option<String>,
    arguments: String,
}

impl CallDelta {
    fn into_json(self, streamed: bool) -> Value {
        let mut call = match self.name {
            Some(name) => json!({ "id": fresh_id("call_"), "type": "function", "function": { "name": name } }),
            None => json!({}),
        };
        call["function"]["arguments"] = self.arguments.into();
        if streamed {
            call["index"] = self.index.into();
        }
        call
    }
}

impl Choice for ChatChoice {
    const PROMPT_FIELD: &str = "messages";
    const ID_PREFIX: &str = "chatcmpl-";
    const REPLY_OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";
    const HAS_ONE_PROMPT: bool = true;

    type Options = ChatOptions;

    fn parse(mut fields: Fields, text: &Text) -> ApiResult<(Parameters, ChatOptions)> {
        let reasoning = Reasoning::take(&mut fields)?;
        let prompt = Prompt::Chat(messages::parse_with(&mut fields, &reasoning)?);
        let wants_logprobs = fields.flag("logprobs")?;
        let top = fields.count("top_logprobs", 0..=MAX_LOGPROBS)?.unwrap_or(0);
        if top > 0 && !wants_logprobs {
            return Err(fields.invalid("top_logprobs", "needs `logprobs` to be true"));
        }
        fields.only("modalities", ["text"].as_slice())?;
        let scoring = Scoring::take(&mut fields, wants_logprobs.then_some(top))?;
        let edit = |request: &mut Request| {
            scoring.apply(request);
            request.reasoning_budget = reasoning.budget;
        };
        Ok((
            Parameters::parse(fields, vec![prompt], text, None, edit)?,
            ChatOptions { hides_reasoning: reasoning.is_hidden, scoring },
        ))
    }

    fn new(ChatOptions { hides_reasoning, scoring }: ChatOptions, _: &Request, _: &[u32], _: &Tokenizer) -> Self {
        Self {
            hides_reasoning,
            logprobs: scoring.answer.map(|_| Vec::new()),
            top_logprobs: scoring.answer.unwrap_or(0),
            prompt_logprobs: scoring.prompt.map(PromptLogprobs::new),
            ..Self::default()
        }
    }

    fn opening() -> Option<Value> {
        Some(json!({ "delta": { "role": "assistant" }, "logprobs": null }))
    }

    fn add(&mut self, update: &Update, tokenizer: &Tokenizer) {
        for part in &update.parts {
            match part {
                Part::Content(text) => self.content += text,
                Part::Reasoning(text) if !self.hides_reasoning => self.reasoning += text,
                Part::Call { index, name } => {
                    self.calls.push(CallDelta { index: *index, name: Some(name.clone()), arguments: String::new() })
                }
                Part::Arguments { index, text } => match self.calls.last_mut().filter(|call| call.index == *index) {
                    Some(call) => call.arguments += text,
                    None => self.calls.push(CallDelta { index: *index, name: None, arguments: text.clone() }),
                },
                _ => {}
            }
        }
        self.prompt_logprobs.iter_mut().for_each(|scores| scores.add(update, tokenizer));
        self.has_tool_calls |= !self.calls.is_empty();
        let entry = |token: u32, logprob: f64| {
            let bytes = tokenizer.token_bytes(token);
            json!({ "token": String::from_utf8_lossy(&bytes), "logprob": logprob, "bytes": bytes })
        };
        let Some(logprobs) = &mut self.logprobs else { return };
        self.unsettled.extend(update.scores.iter().cloned());
        for &index in &update.content_tokens {
            // Tokens that come before a token of content, and were not listed, are reasoning or calls.
            let Some(score) = self.unsettled.drain(..=index - self.settled).next_back() else { continue };
            self.settled = index + 1;
            let mut scored = entry(score.token, score.logprob);
            scored["top_logprobs"] =
                score.top.iter().take(self.top_logprobs).map(|(token, logprob)| entry(*token, *logprob)).collect();
            logprobs.push(scored);
        }
    }

    fn has_unsent(&self) -> bool {
        let has_logprobs = self.logprobs.as_ref().is_some_and(|logprobs| !logprobs.is_empty());
        !self.content.is_empty() || !self.reasoning.is_empty() || !self.calls.is_empty() || has_logprobs
    }

    fn take(&mut self, streamed: bool, is_last: bool) -> Value {
        let mut message = if streamed { json!({}) } else { json!({ "role": "assistant", "content": null }) };
        self.has_sent_content |= !self.content.is_empty();
        // Content may be null only in an answer that has tool calls.
        if is_last && !self.has_sent_content && !self.has_tool_calls {
            message["content"] = "".into();
        }
        for (key, text) in [("content", &mut self.content), ("reasoning_content", &mut self.reasoning)] {
            if !text.is_empty() {
                message[key] = std::mem::take(text).into();
            }
        }
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.drain(..).map(|call| call.into_json(streamed)).collect();
        }
        let key = if streamed { "delta" } else { "message" };
        json!({ key: message, "logprobs": self.take_logprobs() })
    }

    fn take_logprobs(&mut self) -> Value {
        self.logprobs.as_mut().map_or(Value::Null, |logprobs| Value::from_iter([("content", std::mem::take(logprobs))]))
    }

    fn take_prompt_logprobs(&mut self) -> Option<PromptLogprobs> {
        self.prompt_logprobs.take()
    }

    fn stop_reason(&self) -> &'static str {
        if self.has_tool_calls { "tool_calls" } else { "stop" }
    }
}
