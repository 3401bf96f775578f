//! How sites go through the stages of a pass, and wait for each other.
//!
//! Every site takes the stages in order, and runs whichever tiles [`Shares`] gives it. No site is ever needed: one that
//! the system has put to sleep delays the rest only by the tile that it holds.
//!
//! A tile that panics never finishes. Its site records the panic, and every site leaves the pass at its next wait.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice::Chunks;
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use laminar_check::Certified;
use laminar_ir::{Cut, EngineError, PANEL, Work};
use laminar_runtime::Activity;

use super::backoff::Backoff;
use super::shares::{CachePadded, Shares};
use super::tally::tally;
use crate::kernels::{self, Kernel};
use crate::simd::{Isa, with_simd};
use crate::views::{LoadedPass, LoadedStage, Tile, Tiling, Views};

/// Bytes of weights that a waiting site prefetches: a small part of its second-level cache.
const PREFETCH_WHILE_WAITING: usize = 128 << 10;
/// Bytes that it prefetches between two looks at the counter that it waits on.
const PREFETCH_AT_ONCE: usize = 512;

/// A site has left the pass, because another site's kernel panicked.
struct Abandoned;

/// A stage, with a kernel for each of its steps. A collective has none, since the back end runs it.
pub(super) struct RunnableStage {
    pub loaded: LoadedStage,
    pub kernels: Vec<Kernel>,
}

impl RunnableStage {
    /// The stages of a whole pass, on the kernels of `isa`.
    pub fn all(certified: &Certified, isa: Isa) -> Result<Vec<Self>, EngineError> {
        let numerics = certified.layout().numerics;
        let mut stages = Vec::new();
        for loaded in LoadedStage::all(certified) {
            let mut kernels = Vec::new();
            if loaded.bound().exchange().is_none() {
                for step in &loaded.bound().steps {
                    kernels.push(with_simd!(isa, s => kernels::choose(s, &step.task, numerics))?);
                }
            }
            stages.push(Self { loaded, kernels });
        }
        Ok(stages)
    }

    /// Runs its tile number `index`, and gives that unless it is empty.
    ///
    /// # Safety
    ///
    /// As for [`Tile::claim`].
    #[inline(always)]
    pub unsafe fn run_tile<'a>(
        &'a self,
        pass: &'a LoadedPass,
        tiling: &Tiling,
        index: usize,
        site: usize,
    ) -> Option<Tile<'a>> {
        // SAFETY: the caller's promise.
        let mut tile = unsafe { Tile::claim(pass, &self.loaded, tiling, index, site) }?;
        for (step, kernel) in self.kernels.iter().enumerate() {
            kernel(Views::split(&mut tile, step));
        }
        Some(tile)
    }
}

/// The stages of a pass, and how far the sites have come through them.
pub(super) struct Schedule {
    pub stages: Vec<RunnableStage>,
    /// The indices of the stages that are collectives.
    collectives: Vec<usize>,
    isa: Isa,
    /// The stages that the sites are to run.
    running: Range<usize>,
    /// How each of those is cut into tiles.
    tilings: Vec<Tiling>,
    shares: Shares,
    /// The message of the first panic. It is never cleared.
    failure: OnceLock<String>,
    pub recording: bool,
    /// What each site has done while recording.
    activity: Vec<CachePadded<Mutex<Vec<Activity>>>>,
}

impl Schedule {
    pub fn new(stages: Vec<RunnableStage>, isa: Isa, sites: usize) -> Self {
        Self {
            collectives: (0..stages.len()).filter(|index| stages[*index].kernels.is_empty()).collect(),
            tilings: vec![Tiling::default(); stages.len()],
            shares: Shares::new(stages.len(), sites),
            stages,
            isa,
            running: 0..0,
            failure: OnceLock::new(),
            recording: false,
            activity: (0..sites).map(|_| CachePadded::default()).collect(),
        }
    }

    pub fn take_activity(&mut self) -> Vec<Activity> {
        self.activity.iter_mut().filter_map(|log| log.0.get_mut().ok()).flat_map(std::mem::take).collect()
    }

    /// The stages of `cut`.
    pub fn stages_of(&self, cut: Cut) -> Range<usize> {
        cut.range_in(&self.stages, |stage| stage.loaded.bound().cut)
    }

    /// An error if a kernel has ever panicked.
    pub fn check_failure(&self) -> Result<(), EngineError> {
        self.failure.get().map_or(Ok(()), |message| Err(EngineError::Kernel(message.clone())))
    }

    /// Readies the sites to run `stages` over `pass`.
    pub fn start(&mut self, pass: &LoadedPass, stages: Range<usize>) -> Result<(), EngineError> {
        self.check_failure()?;
        let has_collective = self.collectives.iter().any(|index| stages.contains(index));
        let Some(tilings) = self.tilings.get_mut(stages.clone()).filter(|_| !has_collective) else {
            return Err(EngineError::Setting {
                name: "the range of stages to run",
                found: format!("{stages:?}"),
                expected: format!("within 0..{}, with no collective", self.stages.len()),
            });
        };
        for (index, tiling) in stages.clone().zip(tilings) {
            *tiling = Tiling::of(pass, &self.stages[index].loaded, self.shares.sites);
            self.shares.deal(index, tiling.tiles);
        }
        self.shares.rewind();
        self.running = stages;
        Ok(())
    }

    /// Leaves nothing to do for a thread that wakes late.
    pub fn stop(&mut self) {
        self.running = 0..0;
    }

    /// Runs tiles as `site` until none is left. When site 0 returns, the pass has finished or has failed.
    pub fn work(&self, pass: &LoadedPass, site: usize) {
        // After a panic no stage is started again, so nothing relies on what the tile left half written.
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.walk_stages(pass, site))) {
            _ = self.failure.set(message_of(&*panic));
        }
    }

    fn walk_stages(&self, pass: &LoadedPass, site: usize) -> Result<(), Abandoned> {
        let now = || self.recording.then(Instant::now);
        for index in self.running.clone() {
            let arrived = now();
            let loaded = &self.stages[index].loaded;
            let mut next_weights = self.first_weights(pass, index, site).chunks(PREFETCH_AT_ONCE);
            // A site waits even where the stage has no tiles, since later stages count on this one's waits.
            for earlier in &loaded.bound().waits {
                self.wait(*earlier, &mut next_weights)?;
            }
            let began = now();
            let mut tiles = 0;
            let mut work = Work::default();
            for tile in self.shares.tiles_for(index, site) {
                // SAFETY: the executor makes the pass and the stages from one program, the waits are over, a tile is
                // given out once, and each thread has its own site.
                let tile = unsafe { self.stages[index].run_tile(pass, &self.tilings[index], tile, site) };
                if let Some(tile) = tile.filter(|_| self.recording) {
                    tiles += 1;
                    loaded.bound().steps.iter().for_each(|step| work += tally(&tile, step));
                }
            }
            if let Some((arrived, began)) = arrived.zip(began)
                && let Ok(mut log) = self.activity[site].0.lock()
            {
                log.push(Activity::until_now(site, index, arrived, began, tiles, work));
            }
        }
        if site == 0 {
            for stage in self.running.clone().rev() {
                self.wait(stage, &mut [].chunks(1))?;
            }
        }
        Ok(())
    }

    /// Waits for `stage`, and meanwhile prefetches `next_weights`, so that memory does not idle too.
    fn wait(&self, stage: usize, next_weights: &mut Chunks<u8>) -> Result<(), Abandoned> {
        let mut backoff = Backoff::default();
        while self.running.contains(&stage) && !self.shares.is_done(stage) {
            if self.failure.get().is_some() {
                return Err(Abandoned);
            }
            match next_weights.next() {
                Some(bytes) => self.isa.prefetch(bytes),
                None => backoff.pause(),
            }
        }
        Ok(())
    }

    /// The weights that `site` will read first in stage `index`, if that is known before the stage starts.
    fn first_weights<'a>(&self, pass: &'a LoadedPass, index: usize, site: usize) -> &'a [u8] {
        let Some(matrix) = self.stages[index].loaded.first_matrix() else { return &[] };
        let Some(tile) = self.shares.first_tile(index, site) else { return &[] };
        let panel = matrix.cols.of(tile / self.tilings[index].row_tiles).start / PANEL;
        let weights = pass.weights().get(matrix.address + panel * matrix.stride..).unwrap_or_default();
        &weights[..weights.len().min(PREFETCH_WHILE_WAITING)]
    }
}

fn message_of(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic with no message").into()
}
