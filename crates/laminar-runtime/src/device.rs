//! All that the runtime asks of a device.

use laminar_check::Certified;
use laminar_ir::{EngineError, Layout};

use crate::activity::Activity;
use crate::pass::Pass;
use crate::row::Candidate;

/// How much of the KV cache lies beside the weights. The rest is slower to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NearMemory {
    /// How many of the first regions.
    pub sequences: usize,
    /// How many of the first pages.
    pub pages: usize,
}

impl NearMemory {
    /// Every region and page of `layout`.
    pub fn all_of(layout: &Layout) -> Self {
        Self { sequences: layout.sequences, pages: layout.pool.pages }
    }
}

/// Holds a certified program's memory, with the weights in place, and runs its stages.
///
/// Addresses are those of the program's `Layout`. Each range that the runtime reads, writes or copies lies within the
/// rotary tables and scratch, one page or one region. A device keeps no account of sequences.
pub trait Device: Send {
    /// The program that the device was loaded with.
    fn certified(&self) -> &Certified;

    /// Whether a sequence's logits are the same bits whatever else is in its passes.
    fn is_invariant(&self) -> bool;

    /// How much of the KV cache lies beside the weights.
    fn near_memory(&self) -> NearMemory;

    /// Writes `bytes` at `address`.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), EngineError>;

    /// Fills `bytes` from `address`.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), EngineError>;

    /// The `len` values at `address`, if the host can read the device's memory in place. That saves a copy of the logits.
    fn view(&self, address: u64, len: usize) -> Option<&[f32]>;

    /// Copies `bytes` bytes, at least one. The two ranges do not overlap.
    fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<(), EngineError>;

    /// Runs the stages of `pass` to their end, and adds to `activity`, if that is given, what each site did.
    fn run(&mut self, pass: &Pass, activity: Option<&mut Vec<Activity>>) -> Result<(), EngineError>;

    /// The likeliest token of row `n` of the head in the last pass, if the device picks tokens and the row's logits are
    /// finite. It is asked only about `greedy` rows, whose logits are then not fetched.
    fn best(&self, n: usize) -> Option<u32>;

    /// The same of the tokens that a row's `candidates` asks for, and any within [`CANDIDATE_MARGIN`](crate::CANDIDATE_MARGIN) of
    /// those, in the order of their ids. There may be others too.
    fn candidates(&self, _n: usize) -> Option<&[Candidate]> {
        None
    }
}
