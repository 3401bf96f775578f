//! OpenAI's chat completions and completions: the fields of requests, and replies, whole or streamed.

mod chat;
mod choice;
mod completions;
mod messages;
mod parameters;
mod reply;
mod route;
mod stream;
mod whole;

pub(crate) use chat::ChatChoice;
pub(crate) use completions::TextChoice;
pub(crate) use route::answer;
