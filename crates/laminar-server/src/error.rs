//! The error of a server as a whole. `api` has the errors of requests.

use std::io;

/// Why a server could not start, or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ServerError {
    #[error(transparent)]
    Model(#[from] laminar_engine::Error),
    #[error("cannot listen on {host} port {port}: {error}")]
    Listen { host: String, port: u16, error: io::Error },
    #[error("{0:?} is not an origin; give one such as https://example.com, or *")]
    Origin(String),
    #[error("an API key must be one or more visible ASCII characters, with no spaces")]
    Key,
    #[error("anyone who can reach {host} could use the model, since it has no API key")]
    NoKey { host: String },
    #[error("two models have the name {0:?}")]
    SameName(String),
    #[error("there is no model to serve")]
    NoModel,
    #[error("stopped before every client had read its answer")]
    Unread,
    #[error("cannot run the server: {0}")]
    System(#[from] io::Error),
}
