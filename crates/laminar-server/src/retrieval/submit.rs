//! What the two routes share: the fields that say how to read a text, and the way to the worker and back.

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use laminar_engine::{EmbedOptions, Error, Pooler, TextToPool};
use serde::Serialize;

use crate::api::{ApiError, ApiResult, App, Fields, Preparing};
use crate::record::Record;
use crate::worker::PoolRequest;

/// The most texts in a request, as in OpenAI's API.
const MAX_TEXTS: usize = 2048;
/// Fields that cannot change a result.
pub(super) const IGNORED: &[&str] = &["model", "user", "request_id", "priority", "cache_salt"];

#[derive(Serialize)]
pub(super) struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

pub(super) fn take_options(fields: &mut Fields) -> ApiResult<EmbedOptions> {
    let mut options = EmbedOptions::default();
    options.prompt_name = fields.take("prompt_name")?;
    let to_context = fields.flag("truncate")?.then_some(usize::MAX);
    options.truncate = match fields.take::<i64>("truncate_prompt_tokens")? {
        None => to_context,
        Some(-1) => Some(usize::MAX),
        Some(tokens @ 1..) => Some(tokens as usize),
        Some(tokens) => {
            return Err(fields.invalid("truncate_prompt_tokens", format!("is {tokens}, but must be -1 or above 0")));
        }
    };
    Ok(options)
}

/// Prepares each of the `items` of `field`.
pub(super) fn prepare_each<T>(
    preparing: &Preparing,
    field: &str,
    items: &[T],
    prepare: impl Fn(&Pooler, usize, &T) -> Result<TextToPool, Error>,
) -> ApiResult<Vec<TextToPool>> {
    if items.len() > MAX_TEXTS {
        return Err(ApiError::invalid(field, format!("has {} texts, and the limit is {MAX_TEXTS}", items.len())));
    }
    let pooler = preparing.app().pooler.as_ref().ok_or_else(|| ApiError::failed("the model does not pool"))?;
    let refused = |error| match error {
        Error::TextTooLong { .. } => {
            let problem = format!("is too long: {error}; shorten it, or set `truncate_prompt_tokens` to -1");
            ApiError::field(field, "context_length_exceeded", problem)
        }
        error => ApiError::refused(error, field),
    };
    items.iter().enumerate().map(|(index, item)| prepare(pooler, index, item).map_err(refused)).collect()
}

/// Waits for the result of each of `texts`, and replies with what `reply` makes of them.
pub(super) async fn respond<R: Serialize>(
    app: &Arc<App>,
    texts: Vec<TextToPool>,
    reply: impl FnOnce(Vec<Vec<f32>>, Usage) -> R + Send + 'static,
) -> ApiResult<Response> {
    let tokens = texts.iter().map(TextToPool::tokens).sum();
    let mut results = Vec::new();
    if !texts.is_empty() {
        let place = app.reserve(1)?;
        Record::current().tally().prompt_tokens = Some(tokens);
        let (request, outcome) = PoolRequest::new(texts, place);
        app.submit_to_pool(request)?;
        results = outcome.await.map_err(|_| ApiError::engine_stopped())?.map_err(ApiError::failed)?;
    }
    // Millions of numbers would hold up the HTTP thread.
    let write = move || Json(reply(results, Usage { prompt_tokens: tokens, total_tokens: tokens })).into_response();
    tokio::task::spawn_blocking(write).await.map_err(ApiError::failed)
}
