//! From an answer's updates to its reply, whole or streamed. Both come from the same calls of a [`Writer`].

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures_util::{StreamExt, stream};
use laminar_engine::Intake;
use laminar_text::Part;
use serde_json::Value;

use super::blocks::{Block, Ending, Kind, Usage};
use crate::api::{Answers, ApiError, ApiResult, App};

/// Writes one answer in an API's shape. It is told of each block in turn, and queues a stream's events.
pub(crate) trait Writer: Send + 'static {
    /// What keeps a silent stream open.
    fn ping() -> Event;

    /// The prompt has been read, so its cached tokens are known.
    fn begin(&mut self, usage: Usage);

    fn open(&mut self, kind: &Kind);

    fn extend(&mut self, kind: &Kind, piece: &str);

    fn close(&mut self, block: &Block, is_cut_short: bool);

    /// Gives the whole reply.
    fn finish(&mut self, ending: &Ending) -> Value;

    fn fail(&mut self, error: &ApiError);

    /// The events since the last call. Each is named by its `type`.
    fn take_events(&mut self) -> Vec<Value>;
}

/// The reply to a request that has one answer.
pub(crate) async fn respond<W: Writer>(app: &App, answers: Answers, writer: W, stream: bool) -> ApiResult<Response> {
    let intake = app.intake.clone();
    let mut reply = Reply { intake, answers, writer, has_begun: false, blocks: Vec::new(), tokens: Vec::new() };
    if !stream {
        loop {
            if let Some(whole) = reply.advance().await? {
                return Ok(Json(whole).into_response());
            }
            reply.writer.take_events();
        }
    }
    let events = stream::unfold(Some(reply), async |reply| {
        let mut reply = reply?;
        let outcome = reply.advance().await.inspect_err(|error| reply.writer.fail(error));
        Some((stream::iter(reply.writer.take_events()), matches!(outcome, Ok(None)).then_some(reply)))
    });
    let events = events.flatten().map(|event| {
        let name = event["type"].as_str().unwrap_or_default();
        Ok::<_, Infallible>(Event::default().event(name).data(event.to_string()))
    });
    let ping = KeepAlive::new().interval(app.shared.settings.ping).event(W::ping());
    // The header stops nginx from holding the stream back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(ping)).into_response())
}

struct Reply<W> {
    intake: Arc<Intake>,
    answers: Answers,
    writer: W,
    has_begun: bool,
    /// The last is open until the answer ends.
    blocks: Vec<Block>,
    tokens: Vec<u32>,
}

impl<W: Writer> Reply<W> {
    /// Takes in the next update, and gives the whole reply if that was the last.
    async fn advance(&mut self) -> ApiResult<Option<Value>> {
        let (_, update) = self.answers.next().await?.ok_or_else(ApiError::engine_stopped)?;
        let usage = Usage {
            prompt: self.answers.prompt(0).len(),
            cached: update.statistics.cached_tokens,
            generated: update.statistics.generated_tokens,
        };
        if !self.has_begun {
            self.has_begun = true;
            self.writer.begin(usage);
        }
        self.tokens.extend(update.tokens);
        for part in update.parts {
            match part {
                Part::Reasoning(piece) => self.write(Kind::Reasoning, &piece),
                Part::Content(piece) => self.write(Kind::Text, &piece),
                Part::Call { name, .. } => self.open(Kind::Call(name)),
                Part::Arguments { text, .. } => self.extend(&text),
                _ => {}
            }
        }
        let Some(finish) = update.end.transpose().map_err(ApiError::ended)? else { return Ok(None) };
        let tokenizer = self.intake.text().tokenizer();
        let ending = Ending { finish, usage, blocks: &self.blocks, tokens: &self.tokens, tokenizer };
        if let Some(last) = self.blocks.last() {
            self.writer.close(last, ending.is_cut_short());
        }
        Ok(Some(self.writer.finish(&ending)))
    }

    fn write(&mut self, kind: Kind, piece: &str) {
        if self.blocks.last().is_none_or(|last| last.kind != kind) {
            self.open(kind);
        }
        self.extend(piece);
    }

    fn open(&mut self, kind: Kind) {
        if let Some(last) = self.blocks.last() {
            self.writer.close(last, false);
        }
        self.writer.open(&kind);
        self.blocks.push(Block { kind, text: String::new() });
    }

    fn extend(&mut self, piece: &str) {
        if let Some(last) = self.blocks.last_mut() {
            last.text += piece;
            self.writer.extend(&last.kind, piece);
        }
    }
}
