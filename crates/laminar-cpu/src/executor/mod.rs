//! The memory and the threads that run a program's stages. Prefill and decode are the same pass over different rows.
#![allow(unsafe_code)]

mod backoff;
mod pool;
mod schedule;
mod shares;
mod simulation;
mod tally;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use laminar_check::Certified;
use laminar_ir::{Cut, EngineError};
use laminar_runtime::{Activity, Pass};

use self::pool::{Job, Pool};
use self::schedule::{RunnableStage, Schedule};
pub use self::simulation::{TimedStage, simulate};
use crate::numa::{Node, move_weights};
use crate::simd::Isa;
use crate::views::{Arena, LoadedPass};
use crate::weights::Image;

/// Runs a certified program's stages on this CPU: all of them, or those that a GPU leaves to it.
///
/// A kernel's panic is an error from [`run`](Self::run). State may then be half written, so every later pass fails with
/// the same error.
pub struct Executor {
    arena: Arc<Arena>,
    pool: Pool<PassJob>,
    /// The NUMA node of site 0, which the caller's thread joins for each run, if there are several.
    first_node: Option<Node>,
}

struct PassJob {
    pass: LoadedPass,
    schedule: Schedule,
}

impl PassJob {
    fn start(&mut self, stages: Range<usize>) -> Result<(), EngineError> {
        self.schedule.start(&self.pass, stages)
    }
}

impl Job for PassJob {
    fn work(&self, site: usize) {
        self.schedule.work(&self.pass, site);
    }
}

impl Executor {
    /// Reserves the layout's memory around its packed `weights`, and starts `threads` threads, or one for each of the
    /// program's sites if those are fewer. An op that has no kernel for the CPU is an error.
    pub fn new(certified: &Certified, weights: Image, isa: Isa, threads: usize) -> Result<Self, EngineError> {
        Self::with_stages(certified, RunnableStage::all(certified, isa)?, weights, isa, threads)
    }

    fn with_stages(
        certified: &Certified,
        stages: Vec<RunnableStage>,
        weights: Image,
        isa: Isa,
        threads: usize,
    ) -> Result<Self, EngineError> {
        weights.check(certified)?;
        let layout = certified.layout();
        let arena = Arc::new(Arena::new(layout)?);
        let sites = threads.clamp(1, certified.program().target.sites());
        let nodes = Node::of_sites(sites);
        move_weights(certified, &weights, &nodes);
        let pass = LoadedPass::new(certified, arena.clone(), weights);
        let job = PassJob { pass, schedule: Schedule::new(stages, isa, sites) };
        let pool = Pool::new(job, sites, &nodes).map_err(EngineError::Thread)?;
        Ok(Self { arena, pool, first_node: nodes.first().copied() })
    }

    /// Makes `pass` the one that stages run over. A pass that was admitted for a program of other sizes is an error.
    pub fn begin(&mut self, pass: &Pass) -> Result<(), EngineError> {
        let mut job = self.pool.edit();
        job.schedule.check_failure()?;
        job.schedule.stop();
        job.pass.load(pass)
    }

    pub(crate) fn stages_of(&mut self, cut: Cut) -> Range<usize> {
        self.pool.edit().schedule.stages_of(cut)
    }

    /// Runs `stages`, counted through all the cuts, over the pass that was begun. What they read must be in
    /// [`memory`](Self::memory_mut). A collective among them is an error, as is a kernel's panic.
    pub fn run(&mut self, stages: Range<usize>) -> Result<(), EngineError> {
        self.pool.edit().start(stages)?;
        let _pinned = self.first_node.map(Node::enter);
        let outcome = self.pool.run().schedule.check_failure();
        if outcome.is_err() {
            // Other sites may still be inside tiles. Editing waits until all have left, and stopping keeps them out.
            self.pool.edit().schedule.stop();
        }
        outcome
    }

    /// The bytes at these addresses of the layout, past its weights.
    pub fn memory(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: tiles run only within `run`, which cannot be called while `self` is borrowed.
        unsafe { self.arena.at(range.start, range.len()).read() }
    }

    /// The same, to write.
    pub fn memory_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { self.arena.at(range.start, range.len()).write() }
    }

    pub(crate) fn copy(&mut self, from: u64, to: u64, len: u64) {
        let first = from.min(to) as usize;
        let from = from as usize - first;
        let to = to as usize - first;
        let len = len as usize;
        self.memory_mut(first..first + from.max(to) + len).copy_within(from..from + len, to);
    }

    pub(crate) fn record(&mut self, on: bool) {
        self.pool.edit().schedule.recording = on;
    }

    pub(crate) fn take_activity(&mut self) -> Vec<Activity> {
        self.pool.edit().schedule.take_activity()
    }
}
