//! What bounds the work of preparing one request: the context, and a caller who may stop waiting.

use std::fmt;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::TextError;

/// How often a caller is asked whether it still waits for another thread.
pub(crate) const POLL: Duration = Duration::from_millis(5);

/// The limits within which a prompt is rendered and tokenized, and a grammar is compiled.
#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    pub(crate) ctx: usize,
    give_up: &'a (dyn Fn() -> bool + Sync),
}

impl<'a> Bounds<'a> {
    /// Any length, and a caller who waits.
    pub const NONE: Bounds<'static> = Bounds { ctx: usize::MAX, give_up: &|| false };

    /// Refuses a prompt that is far longer than `ctx` tokens, and fails soon after `give_up` turns true.
    pub fn new(ctx: usize, give_up: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { ctx, give_up }
    }

    /// Fails with [`TextError::GaveUp`] if the caller has.
    pub fn check(&self) -> Result<(), TextError> {
        if (self.give_up)() { Err(TextError::GaveUp) } else { Ok(()) }
    }

    /// Waits for another thread's result, which is `None` if that thread ended without one.
    pub(crate) fn wait<T>(&self, result: &Receiver<T>) -> Result<Option<T>, TextError> {
        loop {
            match result.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) => self.check()?,
                received => return Ok(received.ok()),
            }
        }
    }
}

impl fmt::Debug for Bounds<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bounds").field("ctx", &self.ctx).finish_non_exhaustive()
    }
}
