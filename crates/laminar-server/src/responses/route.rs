//! The route, which owns the store.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::routing::{MethodRouter, post};

use super::request::ResponseRequest;
use super::store::{Shelf, Store};
use super::writer::ResponseWriter;
use crate::api::{Answers, ApiResult, App, Caller, Preparing, Shared, parse_body, prepare};
use crate::translate::{Identity, respond};

/// The bytes that stored responses may take in all.
const STORE_BYTES: usize = 64 << 20;

pub(crate) fn route() -> MethodRouter<Arc<Shared>> {
    let store = Arc::new(Store::new(STORE_BYTES));
    post(async move |Extension(app): Extension<Arc<App>>, Extension(caller): Extension<Caller>, body: Bytes| {
        let (answers, writer, stream) = prepare(&app, move |preparing| start(preparing, store, caller, &body)).await?;
        respond(&app, answers, writer, stream).await
    })
}

/// Submits a request. Gives its answer, its writer, and whether it is streamed.
fn start(
    preparing: &Preparing,
    store: Arc<Store>,
    caller: Caller,
    body: &[u8],
) -> ApiResult<(Answers, ResponseWriter, bool)> {
    let app = preparing.app();
    let mut fields = parse_body(body)?;
    let identity = Identity::take(&mut fields)?;
    let shelf = Shelf::new(store, caller, &identity)?;
    let ResponseRequest { chat, tools, history, mut echo, stream } = ResponseRequest::parse(fields, &shelf)?;
    let mut request = chat.into_request(app.intake.text())?;
    request.cache_scope = identity.scope(caller, app.shared.settings.prefix_sharing)?;
    if let Some(sampling) = &request.sampling {
        echo["temperature"] = short_number(sampling.temperature).into();
        echo["top_p"] = short_number(sampling.top_p).into();
    }
    let answers = preparing.submit(&[request], 1, "input")?;
    let draft = history.and_then(|history| shelf.draft(history));
    Ok((answers, ResponseWriter::new(&app.name, echo, tools, draft), stream))
}

/// The number that `value` prints as. Widening 0.7 would give 0.699999988.
fn short_number(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(value.into())
}
