//! `/v1/rerank`.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::response::Response;
use laminar_engine::TextToPool;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::submit::{IGNORED, Usage, prepare_each, respond, take_options};
use crate::api::{ApiResult, App, Preparing, parse_body, prepare};
use crate::openai::fresh_id;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of texts, or of objects with a `text`")]
enum Document {
    Text(String),
    Object { text: String },
}

/// What a request wants to be told.
struct Wanted {
    /// The documents, unless they are to be left out of the reply.
    documents: Option<Vec<String>>,
    top_n: usize,
}

#[derive(Serialize)]
struct Reply {
    id: String,
    model: String,
    usage: Usage,
    results: Vec<Ranked>,
}

#[derive(Serialize)]
struct Ranked {
    index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Value>,
    relevance_score: f32,
}

pub(crate) async fn rerank(Extension(app): Extension<Arc<App>>, body: Bytes) -> ApiResult<Response> {
    let (pairs, Wanted { documents, top_n }) = prepare(&app, move |preparing| parse(preparing, &body)).await?;
    let model = app.name.clone();
    respond(&app, pairs, move |scores, usage| {
        let document = |index: usize| documents.as_ref().map(|documents| json!({ "text": documents[index] }));
        let ranked =
            |(index, score): (usize, &Vec<f32>)| Ranked { index, document: document(index), relevance_score: score[0] };
        let mut results = Vec::from_iter(scores.iter().enumerate().map(ranked));
        results.sort_by(|a, b| b.relevance_score.total_cmp(&a.relevance_score));
        results.truncate(top_n);
        Reply { id: fresh_id("rerank-"), model, usage, results }
    })
    .await
}

fn parse(preparing: &Preparing, body: &[u8]) -> ApiResult<(Vec<TextToPool>, Wanted)> {
    let mut fields = parse_body(body)?;
    let query: String = fields.require("query")?;
    let documents = fields.require::<Vec<Document>>("documents")?.into_iter();
    let documents = Vec::from_iter(documents.map(|(Document::Text(text) | Document::Object { text })| text));
    let options = take_options(&mut fields)?;
    // vLLM's default, 0, means all.
    let top_n = fields.take("top_n")?.filter(|top_n| *top_n > 0).unwrap_or(usize::MAX);
    let returns_documents = fields.take("return_documents")?.unwrap_or(true);
    fields.finish(IGNORED)?;
    let pairs = prepare_each(preparing, "documents", &documents, |pooler, index, document| {
        pooler.pair(index, [&query, document], &options, &preparing.give_up())
    });
    Ok((pairs?, Wanted { documents: returns_documents.then_some(documents), top_n }))
}
