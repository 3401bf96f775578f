//! The routes.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, Uri, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::exchange::{self, Gate};
use crate::api::{ApiError, ApiResult, App};
use crate::openai::{ChatChoice, TextChoice, answer};
use crate::{anthropic, responses, tokens};

/// The model's entry in `/v1/models`.
fn model_entry(app: &App) -> Value {
    let name = &app.settings.name;
    json!({ "id": name, "object": "model", "created": app.started, "owned_by": "laminar", "max_model_len": app.ctx })
}

pub(super) fn router(app: Arc<App>) -> Router {
    type Shared = State<Arc<App>>;
    let routes = [
        ("/v1/chat/completions", post(answer::<ChatChoice>)),
        ("/v1/completions", post(answer::<TextChoice>)),
        ("/v1/responses", responses::route()),
        ("/v1/messages", post(anthropic::messages)),
        ("/v1/messages/count_tokens", post(anthropic::count_tokens)),
        ("/tokenize", post(tokens::tokenize)),
        ("/detokenize", post(tokens::detokenize)),
        ("/v1/models", get(async |app: Shared| Json(json!({ "object": "list", "data": [model_entry(&app)] })))),
        ("/v1/models/{*name}", get(async |app: Shared| Json(model_entry(&app)))),
        ("/metrics", get(metrics)),
    ];
    let paths = Vec::from_iter(routes.iter().map(|(path, _)| path.replace('*', ""))).join(", ");
    let unknown = |status, problem: String| {
        move |uri: Uri| async move { ApiError::new(status, "unknown_url", format!("{:.200} {problem}", uri.path())) }
    };
    let router = routes
        .into_iter()
        .fold(Router::new(), |router, (path, handler)| router.route(path, handler))
        .fallback(unknown(StatusCode::NOT_FOUND, format!("is not served; the routes are {paths} and /health")))
        .method_not_allowed_fallback(unknown(StatusCode::METHOD_NOT_ALLOWED, "takes another HTTP method".into()))
        .layer(from_fn_with_state(Gate::new(app.clone()), exchange::handle))
        .layer(from_fn(anthropic::reshape_errors))
        .route("/health", get(health))
        // The gate has the limits on a body.
        .layer(DefaultBodyLimit::disable());
    match app.access.cors() {
        Some(cors) => router.layer(cors).with_state(app),
        None => router.with_state(app),
    }
}

async fn health(State(app): State<Arc<App>>) -> ApiResult<Json<Value>> {
    if app.metrics.failing.get() > 0 {
        let problem = "the latest pass failed: the device or the model's files need attention";
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unhealthy", problem));
    }
    Ok(Json(json!({ "status": "ok" })))
}

async fn metrics(State(app): State<Arc<App>>) -> ApiResult<Response> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &app.metrics.registry).map_err(ApiError::failed)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
