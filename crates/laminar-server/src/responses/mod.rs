//! OpenAI's Responses API: `/v1/responses`.

mod input;
mod request;
mod route;
mod store;
mod tools;
mod writer;

pub(crate) use route::route;
