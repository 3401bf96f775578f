//! The route of chats and of completions.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::response::Response;

use super::choice::Choice;
use super::reply::Reply;
use super::{stream, whole};
use crate::api::{ApiResult, App, Caller, prepare};

pub(crate) async fn answer<C: Choice>(
    Extension(app): Extension<Arc<App>>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> ApiResult<Response> {
    let (reply, updates) = prepare(&app, move |preparing| Reply::<C>::start(preparing, caller, &body)).await?;
    if reply.stream {
        Ok(stream::respond(reply, updates, app.shared.settings.ping))
    } else {
        whole::respond(reply, updates).await
    }
}
