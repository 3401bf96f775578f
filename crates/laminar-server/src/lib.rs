//! An OpenAI-compatible HTTP server over a model's scheduler.
//!
//! One thread speaks HTTP, and others prepare requests. The caller's thread runs the passes, and never waits for a client.
//!
//! A request goes through these modules, each of which depends only on those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `http` | Connections, bodies, routes, the log and shutdown |
//! | `openai` | The shapes of requests and replies |
//! | `api` | What every route needs: access, JSON fields, errors, preparing and the stream of answers |
//! | `worker` | The loop of continuous batching, the queue's limit and each request's share |

mod api;
mod error;
mod http;
mod metrics;
mod openai;
mod record;
mod server;
mod settings;
mod worker;

pub use error::ServerError;
pub use server::Server;
pub use settings::{PrefixSharing, ServerSettings};
