//! Work that is done around a back end's calls, such as sending them to the other ranks.

use laminar_ir::{Cut, EngineError};

use crate::row::{Input, Row};
use crate::sequences::{CacheEdit, CachePart};

/// A call of a [`Backend`](crate::Backend) that every rank must make, with the call's arguments.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant is the method of that name")]
pub enum Call<'a> {
    /// The inputs have been checked against the program and the rows' indices. The rows have not been admitted yet.
    Pass {
        step: Cut,
        rows: &'a [Row],
        inputs: &'a [Input<'a>],
    },
    EditCache(CacheEdit),
    ReadCache(CachePart),
    WriteCache(CachePart, &'a [u8]),
}

/// Stands between a back end's caller and its device. See [`Runtime::add_hook`](crate::Runtime::add_hook).
pub trait Hook: Send {
    /// Handles `call`. `proceed` carries the call out, and must be called once unless this gives an error.
    fn around(&mut self, call: Call, proceed: &mut dyn FnMut() -> Result<(), EngineError>) -> Result<(), EngineError>;
}

/// Runs `action` within all the `hooks`, of which the last is the outermost.
pub(crate) fn within(
    hooks: &mut [Box<dyn Hook>],
    call: Call,
    action: &mut dyn FnMut() -> Result<(), EngineError>,
) -> Result<(), EngineError> {
    match hooks.split_last_mut() {
        Some((outermost, others)) => outermost.around(call, &mut || within(others, call, action)),
        None => action(),
    }
}
