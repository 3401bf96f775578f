//! The two routes.

use std::sync::Arc;

use axum::body::Bytes;
use axum::response::Response;
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::request::MessagesRequest;
use super::writer::MessageWriter;
use crate::api::{ApiResult, App, Caller, parse_body, prepare};
use crate::tokens::encode_chat;
use crate::translate::respond;

pub(crate) async fn messages(
    Extension(app): Extension<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> ApiResult<Response> {
    let (answers, writer, stream) = prepare(&app, move |preparing| {
        let app = preparing.app();
        let mut fields = parse_body(&body)?;
        let limit: usize = fields.require("max_tokens")?;
        let MessagesRequest { chat, identity, stream } = MessagesRequest::parse(fields)?;
        let mut request = chat.into_request(app.intake.text())?.limit(limit);
        request.cache_scope = identity.scope(caller, app.shared.settings.prefix_sharing)?;
        let writer = MessageWriter::new(&app.name, request.stop.clone());
        Ok((preparing.submit(&[request], 1, "messages")?, writer, stream))
    })
    .await?;
    respond(&app, answers, writer, stream).await
}

pub(crate) async fn count_tokens(Extension(app): Extension<Arc<App>>, body: Bytes) -> ApiResult<Json<Value>> {
    prepare(&app, move |preparing| {
        let chat = MessagesRequest::parse(parse_body(&body)?)?.chat.into_chat()?;
        Ok(Json(json!({ "input_tokens": encode_chat(preparing, &chat)?.len() })))
    })
    .await
}
