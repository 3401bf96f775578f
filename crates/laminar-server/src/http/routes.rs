//! The routes, and who may call them.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use crate::api::{ApiError, ApiResult, App, Caller};
use crate::openai::{ChatChoice, Choice, TextChoice, respond};

/// How long a client has to send a request's body.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// The most bytes in a request's body: room for tools and schemas, and for far more text than the context holds.
fn body_limit(app: &App) -> usize {
    (2 << 20) + 32 * app.ctx
}

/// The model's entry in `/v1/models`.
fn model_entry(app: &App) -> Value {
    let name = &app.settings.name;
    json!({ "id": name, "object": "model", "created": app.started, "owned_by": "laminar", "max_model_len": app.ctx })
}

pub(super) fn router(app: Arc<App>) -> Router {
    type Shared = State<Arc<App>>;
    let unknown = |status, problem| {
        move |uri: Uri| async move { ApiError::new(status, "unknown_url", format!("{} {problem}", uri.path())) }
    };
    let router = Router::new()
        .route("/v1/chat/completions", post(answer::<ChatChoice>))
        .route("/v1/completions", post(answer::<TextChoice>))
        .route("/v1/models", get(async |app: Shared| Json(json!({ "object": "list", "data": [model_entry(&app)] }))))
        .route("/v1/models/{*name}", get(async |app: Shared| Json(model_entry(&app))))
        .route("/metrics", get(metrics))
        .fallback(unknown(StatusCode::NOT_FOUND, "is not served; the API is under /v1"))
        .method_not_allowed_fallback(unknown(StatusCode::METHOD_NOT_ALLOWED, "takes another HTTP method"))
        .layer(from_fn_with_state(app.clone(), guard))
        .route("/health", get(health))
        .layer(DefaultBodyLimit::max(body_limit(&app)));
    match app.access.cors() {
        Some(cors) => router.layer(cors).with_state(app),
        None => router.with_state(app),
    }
}

/// Checks who calls, and counts the response.
async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let response = match receive(&app, request).await {
        Ok(request) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    app.metrics.responses.get_or_create(&[("status", response.status().as_u16())]).inc();
    response
}

async fn answer<C: Choice>(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> ApiResult<Response> {
    respond::<C>(app, caller, body).await
}

/// Admits `request` and reads its body, so that a route can take its `Caller` and its `Bytes` without failing.
async fn receive(app: &App, request: Request) -> ApiResult<Request> {
    let (mut head, body) = request.into_parts();
    head.extensions.insert(app.access.admit(&head.headers)?);
    let reading = Bytes::from_request(Request::from_parts(head.clone(), body), &());
    let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the request's body took too long");
    let body = tokio::time::timeout(BODY_TIMEOUT, reading).await.map_err(late)?;
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            ApiError::new(status, "body_too_large", format!("the body is past the limit of {} bytes", body_limit(app)))
        }
        status => ApiError::new(status, "invalid_request", rejection.body_text()),
    })?;
    Ok(Request::from_parts(head, body.into()))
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
