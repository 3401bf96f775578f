//! Whether a connection waits for its client or for the server.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub(super) struct Activity {
    /// Whether the connection came when the cap was reached and no other could be closed. It may ask only for `/health`.
    pub is_surplus: bool,
    waits: Mutex<Waits>,
}

/// Since when the client has been awaited.
struct Waits {
    to_send: Option<Instant>,
    to_read: Option<Instant>,
}

impl Activity {
    pub fn new(is_surplus: bool) -> Self {
        Self { is_surplus, waits: Mutex::new(Waits { to_send: Some(Instant::now()), to_read: None }) }
    }

    fn waits(&self) -> MutexGuard<'_, Waits> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says whether a whole request has come whose reply is not yet complete.
    pub fn set_serving(&self, is_serving: bool) {
        self.waits().to_send = (!is_serving).then(Instant::now);
    }

    /// Says whether the socket's buffer is full.
    pub fn set_blocked(&self, is_blocked: bool) {
        self.waits().to_read = is_blocked.then(Instant::now);
    }

    /// Since when it has been up to the client to send a request or to read a reply.
    pub fn waiting_since(&self) -> Option<Instant> {
        let waits = self.waits();
        waits.to_read.or(waits.to_send)
    }
}
