//! A reply that is sent whole.
//!
//! Logprobs are nearly all of a large reply, and as JSON values they take over ten times the memory of their text. So they
//! are written out as they come, off the HTTP thread, and the reply is sent in the pieces that it was written in.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use laminar_engine::Update;
use serde_json::{Map, Value};

use super::choice::Choice;
use super::prompt_logprobs::{self, PromptLogprobs};
use super::reply::Reply;
use crate::api::{Answers, ApiError, ApiResult};

/// Updates are written once there are this many of them and of their scores.
const BATCH: usize = 128;
const PIECE_BYTES: usize = 64 << 10;
const MAX_LOGPROB_BYTES: usize = 1 << 30;

pub(super) async fn respond<C: Choice>(reply: Reply<C>, mut updates: Answers) -> ApiResult<Response> {
    let lists = reply.answers.iter().map(|_| Vec::new()).collect();
    let mut whole = Whole { reply, lists, logprob_bytes: 0 };
    let mut batch = Vec::new();
    let mut batch_size = 0;
    while let Some((index, update)) = updates.next().await? {
        batch_size += 1 + update.scores.len() + update.prompt_scores.len();
        batch.push((index, update));
        if batch_size >= BATCH {
            let full = std::mem::take(&mut batch);
            batch_size = 0;
            whole = off_thread(move || whole.with(full)).await?;
        }
    }
    let Pieces(pieces) = off_thread(move || Ok(whole.with(batch)?.finish())).await?;
    let length = pieces.iter().map(String::len).sum::<usize>();
    let headers = [(header::CONTENT_TYPE, "application/json".into()), (header::CONTENT_LENGTH, length.to_string())];
    Ok((headers, Body::from_stream(stream::iter(pieces.into_iter().map(Ok::<_, Infallible>)))).into_response())
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> ApiResult<T> + Send + 'static) -> ApiResult<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| ApiError::failed("the server failed to write the reply"))?
}

/// Text that grows without being copied.
#[derive(Default)]
struct Pieces(Vec<String>);

impl Pieces {
    fn push(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(last) if last.len() + text.len() <= PIECE_BYTES => last.push_str(text),
            full => {
                full.into_iter().for_each(String::shrink_to_fit);
                self.0.push(text.into());
            }
        }
    }

    fn append(&mut self, other: Self) {
        // Short pieces are joined, so that a short reply is one write.
        for piece in other.0 {
            if piece.len() < PIECE_BYTES / 2 { self.push(&piece) } else { self.0.push(piece) }
        }
    }

    /// Opens an object with `fields`, of which there is at least one, and leaves it open for more.
    fn open_object(&mut self, fields: &Value) {
        let text = fields.to_string();
        self.push(&text[..text.len() - 1]);
    }

    /// Adds a prompt's scores, if there are any, to the open object.
    fn add_prompt_logprobs(&mut self, scores: Option<PromptLogprobs>) {
        let Some(scores) = scores else { return };
        self.push(&format!(r#","{}":["#, prompt_logprobs::FIELD));
        for (position, value) in scores.into_values().enumerate() {
            self.push(if position == 0 { "" } else { "," });
            self.push(&value.to_string());
        }
        self.push("]");
    }

    /// Adds an answer's `logprobs` to the open object.
    fn add_logprobs(&mut self, lists: Vec<List>) {
        if lists.is_empty() {
            return self.push(r#","logprobs":null"#);
        }
        for (position, List { key, items }) in lists.into_iter().enumerate() {
            self.push(if position == 0 { r#","logprobs":{"# } else { "," });
            self.push(&format!("{}:[", Value::from(key)));
            self.append(items);
            self.push("]");
        }
        self.push("}");
    }
}

/// One list in an answer's `logprobs`.
struct List {
    key: String,
    /// Its items so far, with commas between them.
    items: Pieces,
}

struct Whole<C> {
    reply: Reply<C>,
    /// For each answer, the lists of its `logprobs`, if it has that.
    lists: Vec<Vec<List>>,
    logprob_bytes: usize,
}

impl<C: Choice> Whole<C> {
    fn with(mut self, batch: Vec<(usize, Update)>) -> ApiResult<Self> {
        for (index, update) in batch {
            self.reply.add(index, update);
            if let Value::Object(logprobs) = self.reply.answers[index].choice.take_logprobs() {
                self.write_logprobs(index, logprobs);
            }
        }
        if self.logprob_bytes > MAX_LOGPROB_BYTES {
            let problem =
                format!("the reply's logprobs are past the limit of {MAX_LOGPROB_BYTES} bytes; ask for a stream");
            return Err(ApiError::new(StatusCode::BAD_REQUEST, "reply_too_large", problem));
        }
        Ok(self)
    }

    fn write_logprobs(&mut self, index: usize, logprobs: Map<String, Value>) {
        let lists = &mut self.lists[index];
        if lists.is_empty() {
            lists.extend(logprobs.keys().map(|key| List { key: key.clone(), items: Pieces::default() }));
        }
        for (List { items, .. }, more) in lists.iter_mut().zip(logprobs.values()) {
            for item in more.as_array().into_iter().flatten() {
                let separator = if items.0.is_empty() { "" } else { "," };
                let text = format!("{separator}{item}");
                self.logprob_bytes += text.len();
                items.push(&text);
            }
        }
    }

    fn finish(mut self) -> Pieces {
        let mut text = Pieces::default();
        text.open_object(&self.reply.envelope);
        if C::HAS_ONE_PROMPT {
            text.add_prompt_logprobs(self.reply.answers[0].choice.take_prompt_logprobs());
        }
        text.push(r#","choices":["#);
        for (index, lists) in self.lists.into_iter().enumerate() {
            text.push(if index == 0 { "" } else { "," });
            let mut entry = self.reply.take_entry(index);
            entry.as_object_mut().map(|fields| fields.shift_remove("logprobs"));
            text.open_object(&entry);
            text.add_logprobs(lists);
            if !C::HAS_ONE_PROMPT {
                text.add_prompt_logprobs(self.reply.answers[index].choice.take_prompt_logprobs());
            }
            text.push("}");
        }
        text.push(&format!(r#"],"usage":{}}}"#, self.reply.usage()));
        text
    }
}
