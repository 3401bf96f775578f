//! From a request's body to its reply, whole or streamed. Both are built from the same updates.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{StreamExt, stream};
use laminar_engine::{Finish, Intake};
use serde_json::{Value, json};

use super::choice::{Choice, fresh_id};
use crate::api::{Answers, ApiResult, App, Caller, Preparing, parse_body, prepare, unix_time};

/// A request whose answers have been submitted.
struct Reply<C> {
    intake: Arc<Intake>,
    updates: Answers,
    answers: Vec<Answer<C>>,
    /// The reply's fields, but for `choices` and `usage`.
    envelope: Value,
    choices_per_prompt: usize,
    stream: bool,
    stream_usage: bool,
    has_sent_openings: bool,
    usage: Usage,
}

struct Answer<C> {
    choice: C,
    finish: Option<Finish>,
}

/// Counts of tokens. A prompt counts once, however many choices it has.
#[derive(Default)]
struct Usage {
    prompt: usize,
    cached: usize,
    completion: usize,
}

pub(crate) async fn respond<C: Choice>(app: Arc<App>, caller: Caller, body: Bytes) -> ApiResult<Response> {
    let mut reply = prepare(&app, move |preparing| Reply::<C>::start(preparing, caller, &body)).await?;
    if !reply.stream {
        while reply.receive().await?.is_some() {}
        let choices = (0..reply.answers.len()).map(|index| reply.take_entry(index)).collect();
        return Ok(Json(reply.body(choices, true)).into_response());
    }
    let ping = KeepAlive::new().interval(app.settings.ping).text("ping");
    let events = stream::unfold(Some(reply), async |reply| {
        let mut reply = reply?;
        let (data, goes_on) = reply.next_events().await;
        Some((stream::iter(data), goes_on.then_some(reply)))
    });
    let events = events.flatten().map(|data| Ok::<_, Infallible>(Event::default().data(data)));
    // The header stops nginx from holding the stream back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(ping)).into_response())
}

impl<C: Choice> Reply<C> {
    /// Parses, checks and tokenizes a request, and submits its answers only if all of them are accepted.
    fn start(preparing: &Preparing, caller: Caller, body: &[u8]) -> ApiResult<Self> {
        let app = preparing.app();
        let text = app.intake.text();
        let mut fields = parse_body(body)?;
        let scope = caller.cache_scope(&mut fields, app.settings.prefix_sharing)?;
        let (mut parameters, options) = C::parse(fields, text)?;
        let choices_per_prompt = parameters.choices;
        for request in &mut parameters.requests {
            request.cache_scope.clone_from(&scope);
        }
        let updates = preparing.submit(&parameters.requests, choices_per_prompt, C::PROMPT_FIELD)?;

        let mut answers = Vec::new();
        let mut usage = Usage::default();
        for request in &parameters.requests {
            let prompt = updates.prompt(answers.len());
            usage.prompt += prompt.len();
            let answer = || Answer { choice: C::new(options, request, prompt, text.tokenizer()), finish: None };
            answers.extend(std::iter::repeat_with(answer).take(choices_per_prompt));
        }
        let id = fresh_id(C::ID_PREFIX);
        let object = if parameters.stream { C::CHUNK_OBJECT } else { C::REPLY_OBJECT };
        Ok(Self {
            envelope: json!({ "id": id, "object": object, "created": unix_time(), "model": app.settings.name }),
            intake: app.intake.clone(),
            updates,
            answers,
            choices_per_prompt,
            stream: parameters.stream,
            stream_usage: parameters.stream_usage,
            has_sent_openings: false,
            usage,
        })
    }

    /// Takes in the next update, and gives its answer's index. `None` once all have ended.
    async fn receive(&mut self) -> ApiResult<Option<usize>> {
        let Some((index, update)) = self.updates.next().await? else { return Ok(None) };
        let answer = &mut self.answers[index];
        answer.choice.add(&update, self.intake.text().tokenizer());
        answer.finish = update.end.and_then(Result::ok);
        if answer.finish.is_some() {
            self.usage.completion += update.statistics.generated_tokens;
            if index.is_multiple_of(self.choices_per_prompt) {
                self.usage.cached += update.statistics.cached_tokens;
            }
        }
        Ok(Some(index))
    }

    /// What an answer has not yet sent, as an entry of `choices`.
    fn take_entry(&mut self, index: usize) -> Value {
        let Answer { choice, finish, .. } = &mut self.answers[index];
        let mut entry = choice.take(self.stream, finish.is_some());
        entry["index"] = index.into();
        entry["finish_reason"] = match finish {
            None => Value::Null,
            Some(Finish::EndToken | Finish::Stop) => choice.stop_reason().into(),
            Some(_) => "length".into(),
        };
        entry
    }

    /// A whole reply or one chunk of a stream.
    fn body(&self, choices: Vec<Value>, with_usage: bool) -> Value {
        let mut body = self.envelope.clone();
        body["choices"] = choices.into();
        if with_usage {
            let Usage { prompt, cached, completion } = self.usage;
            body["usage"] = json!({
                "prompt_tokens": prompt,
                "completion_tokens": completion,
                "total_tokens": prompt + completion,
                "prompt_tokens_details": { "cached_tokens": cached },
            });
        } else if self.stream_usage {
            body["usage"] = Value::Null;
        }
        body
    }

    /// The data of the events that open each answer, in order. Clients index their choices by these events. They hold
    /// only a role, because some clients count twice anything else that a first event holds.
    fn openings(&self) -> Vec<String> {
        let event = |index: usize| {
            let mut entry = C::opening()?;
            entry["index"] = index.into();
            entry["finish_reason"] = Value::Null;
            Some(self.body(vec![entry], false).to_string())
        };
        (0..self.answers.len()).filter_map(event).collect()
    }

    /// The data of the stream's next events, and whether the stream goes on.
    async fn next_events(&mut self) -> (Vec<String>, bool) {
        let mut events = match self.receive().await {
            Ok(Some(index)) => return (self.events_after_update(index), true),
            Ok(None) if self.stream_usage => vec![self.body(Vec::new(), true).to_string()],
            Ok(None) => Vec::new(),
            Err(error) => vec![error.to_json().to_string()],
        };
        events.push("[DONE]".into());
        (events, false)
    }

    fn events_after_update(&mut self, index: usize) -> Vec<String> {
        let mut events = Vec::new();
        // The openings wait for the first update, since benchmarks time the first token by the first event.
        if !self.has_sent_openings {
            self.has_sent_openings = true;
            events = self.openings();
        }
        let answer = &self.answers[index];
        if answer.choice.has_unsent() || answer.finish.is_some() {
            let entry = self.take_entry(index);
            events.push(self.body(vec![entry], false).to_string());
        }
        events
    }
}
