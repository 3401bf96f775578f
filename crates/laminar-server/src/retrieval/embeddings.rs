//! `/v1/embeddings`.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use laminar_engine::TextToPool;
use serde::{Deserialize, Serialize};

use super::submit::{IGNORED, Usage, prepare_each, respond, take_options};
use crate::api::{ApiError, ApiResult, App, Preparing, parse_body, prepare, unix_time};
use crate::openai::fresh_id;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text, a list of token ids, or a list of either")]
enum Input {
    Several(Vec<Item>),
    One(Item),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Item {
    Text(String),
    Tokens(Vec<u32>),
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    Float,
    /// The bytes of the little-endian f32s.
    Base64,
}

#[derive(Serialize)]
struct Reply {
    id: String,
    object: &'static str,
    created: u64,
    model: String,
    data: Vec<Entry>,
    usage: Usage,
}

#[derive(Serialize)]
struct Entry {
    index: usize,
    object: &'static str,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f32>),
    Base64(String),
}

pub(crate) async fn embeddings(Extension(app): Extension<Arc<App>>, body: Bytes) -> ApiResult<Response> {
    let (texts, encoding) = prepare(&app, move |preparing| parse(preparing, &body)).await?;
    let model = app.name.clone();
    respond(&app, texts, move |vectors, usage| {
        let entry = |(index, vector)| Entry { index, object: "embedding", embedding: encoding.apply(vector) };
        let data = vectors.into_iter().enumerate().map(entry).collect();
        Reply { id: fresh_id("embd-"), object: "list", created: unix_time(), model, data, usage }
    })
    .await
}

fn parse(preparing: &Preparing, body: &[u8]) -> ApiResult<(Vec<TextToPool>, Encoding)> {
    let mut fields = parse_body(body)?;
    let items = match fields.require("input")? {
        Input::One(item) => vec![item],
        Input::Several(items) if items.is_empty() => return Err(ApiError::invalid("input", "is an empty list")),
        Input::Several(items) => items,
    };
    let mut options = take_options(&mut fields)?;
    options.dimensions = fields.take("dimensions")?;
    let encoding = fields.take("encoding_format")?.unwrap_or_default();
    fields.only("add_special_tokens", true)?;
    fields.finish(IGNORED)?;
    let texts = prepare_each(preparing, "input", &items, |pooler, index, item| match item {
        Item::Text(text) => pooler.text(index, text, &options, &preparing.give_up()),
        Item::Tokens(ids) => pooler.tokens(index, ids.clone(), &options),
    });
    Ok((texts?, encoding))
}

impl Encoding {
    fn apply(self, vector: Vec<f32>) -> Vector {
        match self {
            Self::Float => Vector::Floats(vector),
            Self::Base64 => {
                Vector::Base64(BASE64_STANDARD.encode(Vec::from_iter(vector.iter().flat_map(|x| x.to_le_bytes()))))
            }
        }
    }
}
