//! What users of a loaded model call.

use laminar_check::Certified;
use laminar_ir::{Cut, EngineError, Layout, Program};

use crate::activity::Activity;
use crate::device::NearMemory;
use crate::row::{Candidate, Input, Row};
use crate::sequences::{CacheEdit, CachePart, SequenceTracker};

/// Keeps other crates from implementing [`Backend`], so that it can gain methods.
pub trait Sealed {}

/// Runs a certified program over its memory. Users call this trait, and cannot implement it.
pub trait Backend: Sealed + Send {
    /// What it runs. Only the checker makes one of these.
    fn certified(&self) -> &Certified;

    /// The lowered step.
    fn program(&self) -> &Program {
        self.certified().program()
    }

    /// The program's memory.
    fn layout(&self) -> &Layout {
        self.certified().layout()
    }

    /// Runs one pass. A sequence's rows are neighbours, at consecutive positions that go on from where it stands.
    /// Any inputs that the program has are zeros. Sequences take pages from the pool as they grow, and a pass for which
    /// the pool has too few is refused.
    ///
    /// A pass that is refused changes nothing. If the device fails in a pass, the sequences of that pass are emptied.
    fn pass(&mut self, rows: &[Row]) -> Result<(), EngineError>;

    /// Runs one pass with values for the program's inputs, each of which must be named once. [`Row::input`] says which
    /// row of those values a row of the pass reads.
    fn pass_with(&mut self, rows: &[Row], inputs: &[Input]) -> Result<(), EngineError>;

    /// Runs a pass of `step`, which is the program's step or its draft step. With no `inputs`, they are zeros.
    ///
    /// A pass of the draft step moves no sequence and takes no page. Its rows may be at any positions in pages that their
    /// sequence holds alone.
    #[doc(hidden)]
    fn pass_of(&mut self, step: Cut, rows: &[Row], inputs: Option<&[Input]>) -> Result<(), EngineError>;

    /// The logits of the `n`th row of the last pass that asked for them.
    fn logits(&self, n: usize) -> Option<&[f32]>;

    /// The likeliest token of that row, if the row is `greedy`, its logits are finite, and the device has picked the
    /// token itself. Otherwise there are [`logits`](Self::logits).
    fn best(&self, n: usize) -> Option<u32>;

    /// In the same way, the tokens that the row's `candidates` asks for and perhaps others, in the order of their ids.
    #[doc(hidden)]
    fn candidates(&self, n: usize) -> Option<&[Candidate]>;

    /// Row `n` of the program's output `name` in the last pass. An output of the head counts only the rows that asked
    /// for logits, and any other counts all the rows.
    fn output(&self, name: &str, n: usize) -> Option<&[f32]>;

    /// Whether a sequence's logits are the same bits whatever else is in its passes.
    fn is_invariant(&self) -> bool;

    /// How much of the KV cache lies beside the weights.
    #[doc(hidden)]
    fn near_memory(&self) -> NearMemory;

    /// How far each sequence has come, and which pages it holds.
    #[doc(hidden)]
    fn sequences(&self) -> &SequenceTracker;

    /// Changes who holds a page, or copies state. An edit that is refused changes nothing.
    #[doc(hidden)]
    fn edit_cache(&mut self, edit: CacheEdit) -> Result<(), EngineError>;

    /// The bytes of `part`, on all ranks.
    #[doc(hidden)]
    fn read_cache(&mut self, part: CachePart) -> Result<Vec<u8>, EngineError>;

    /// Puts back what [`read_cache`](Self::read_cache) gave for such a part.
    #[doc(hidden)]
    fn write_cache(&mut self, part: CachePart, bytes: &[u8]) -> Result<(), EngineError>;

    /// Starts or stops recording what each site does. Passes then allocate, and read the clock three times a stage.
    fn record(&mut self, on: bool);

    /// What has been recorded since the last call.
    fn take_activity(&mut self) -> Vec<Activity>;
}
