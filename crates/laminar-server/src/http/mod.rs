//! The HTTP thread: connections, routes and graceful shutdown.

mod activity;
mod body;
mod connections;
mod exchange;
mod routes;
mod shutdown;
mod socket;

pub(crate) use shutdown::{Signals, serve_until_drained};
