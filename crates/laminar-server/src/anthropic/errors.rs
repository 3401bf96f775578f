//! Errors in Anthropic's shape.

use axum::extract::Request;
use axum::http::header;
use axum::middleware::Next;
use axum::response::Response;
use serde_json::{Value, json};

use crate::api::ApiError;

/// A layer that rewrites every error under `/v1/messages`, including those that come before any route.
pub(crate) async fn reshape_errors(request: Request, next: Next) -> Response {
    let is_anthropic = request.uri().path().starts_with("/v1/messages");
    let mut response = next.run(request).await;
    if is_anthropic && let Some(error) = response.extensions().get::<ApiError>().map(to_json) {
        response.headers_mut().remove(header::CONTENT_LENGTH);
        *response.body_mut() = error.to_string().into();
    }
    response
}

pub(super) fn to_json(error: &ApiError) -> Value {
    let kind = match error.status().as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        408 => "timeout_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    // Anthropic's errors have no codes, so agents know by these words that they should compact.
    let cue = if error.code() == "context_length_exceeded" { "prompt is too long: " } else { "" };
    json!({ "type": "error", "error": { "type": kind, "message": format!("{cue}{}", error.message()) } })
}
