//! How sites share out the tiles of a pass by work stealing, and wait for each other.
//!
//! Every site goes through the stages in order. It has a *share* of neighbouring tiles, so that it streams neighbouring
//! weights, and steals from the other sites' shares when its own is done. No site is ever needed: one that the system
//! has put to sleep delays the rest only by the tile that it holds.
//!
//! A tile that panics never finishes. Its site records the panic, and every site leaves the pass at its next wait.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice::Chunks;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use laminar_check::Certified;
use laminar_ir::{BoundStage, Cut, EngineError, PANEL, Work};
use laminar_runtime::Activity;

use super::backoff::Backoff;
use super::tally::tally;
use crate::kernels::{self, Kernel};
use crate::simd::{Isa, with_simd};
use crate::views::{LoadedPass, LoadedStage, Tile, Views};

/// Bytes of weights that a waiting site prefetches: a small part of its second-level cache.
const PREFETCH_WHILE_WAITING: usize = 128 << 10;
/// Bytes that it prefetches between two looks at the counter that it waits on.
const PREFETCH_AT_ONCE: usize = 512;

/// Keeps a counter off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct CachePadded<T>(T);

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
}

/// The stages of a pass, and how far the sites have come through them.
pub(super) struct Schedule {
    stages: Vec<RunnableStage>,
    /// The indices of the stages that are collectives.
    collectives: Vec<usize>,
    isa: Isa,
    /// The stages that the sites are to run.
    running: Range<usize>,
    /// Tiles finished, for each stage.
    done: Vec<CachePadded<AtomicUsize>>,
    /// For each site's share: a stage in the high half, and how many tiles of the share are taken in the low half.
    taken: Vec<CachePadded<AtomicU64>>,
    /// The message of the first panic. It is never cleared.
    failure: OnceLock<String>,
    pub recording: bool,
    /// What each site has done while recording.
    activity: Vec<CachePadded<Mutex<Vec<Activity>>>>,
}

impl Schedule {
    pub fn new(stages: Vec<RunnableStage>, isa: Isa, sites: usize) -> Self {
        fn defaults<T: Default>(count: usize) -> Vec<T> {
            (0..count).map(|_| T::default()).collect()
        }
        Self {
            collectives: (0..stages.len()).filter(|index| stages[*index].kernels.is_empty()).collect(),
            done: defaults(stages.len()),
            taken: defaults(sites),
            stages,
            isa,
            running: 0..0,
            failure: OnceLock::new(),
            recording: false,
            activity: defaults(sites),
        }
    }

    pub fn take_activity(&mut self) -> Vec<Activity> {
        self.activity.iter_mut().filter_map(|log| log.0.get_mut().ok()).flat_map(std::mem::take).collect()
    }

    /// The stages of `cut`.
    pub fn stages_of(&self, cut: Cut) -> Range<usize> {
        let is_of_cut = |stage: &RunnableStage| cut == Cut::Step || stage.loaded.bound().cut == cut;
        let start = self.stages.iter().position(is_of_cut).unwrap_or(0);
        let end = self.stages.iter().rposition(is_of_cut).map_or(0, |last| last + 1);
        start..end
    }

    /// An error if a kernel has ever panicked.
    pub fn check_failure(&self) -> Result<(), EngineError> {
        self.failure.get().map_or(Ok(()), |message| Err(EngineError::Kernel(message.clone())))
    }

    /// Readies the sites to run `stages`.
    pub fn start(&mut self, stages: Range<usize>) -> Result<(), EngineError> {
        self.check_failure()?;
        let has_collective = self.collectives.iter().any(|index| stages.contains(index));
        let Some(done) = self.done.get_mut(stages.clone()).filter(|_| !has_collective) else {
            return Err(EngineError::Setting {
                name: "the range of stages to run",
                found: format!("{stages:?}"),
                expected: format!("within 0..{}, with no collective", self.stages.len()),
            });
        };
        done.fill_with(CachePadded::default);
        self.taken.fill_with(CachePadded::default);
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
            let RunnableStage { loaded, kernels } = &self.stages[index];
            let mut next_weights = self.first_weights(pass, loaded, site).chunks(PREFETCH_AT_ONCE);
            // A site waits even where the stage has no tiles, since later stages count on this one's waits.
            for earlier in &loaded.bound().waits {
                self.wait(pass, *earlier, &mut next_weights)?;
            }
            let began = now();
            let mut tiles = 0;
            let mut work = Work::default();
            self.run_tiles(pass, index, site, |tile| {
                for (step, kernel) in kernels.iter().enumerate() {
                    kernel(Views::split(tile, step));
                }
                if self.recording {
                    tiles += 1;
                    loaded.bound().steps.iter().for_each(|step| work += tally(tile, step));
                }
            });
            if let Some((arrived, began)) = arrived.zip(began)
                && let Ok(mut log) = self.activity[site].0.lock()
            {
                log.push(Activity::until_now(site, index, arrived, began, tiles, work));
            }
        }
        if site == 0 {
            for stage in self.running.clone().rev() {
                self.wait(pass, stage, &mut [].chunks(1))?;
            }
        }
        Ok(())
    }

    fn bound(&self, stage: usize) -> &BoundStage {
        self.stages[stage].loaded.bound()
    }

    fn is_done(&self, pass: &LoadedPass, stage: usize) -> bool {
        self.done[stage].0.load(Acquire) == self.bound(stage).tiles(pass.size)
    }

    /// Waits for `stage`, and meanwhile prefetches `next_weights`, so that memory does not idle too.
    fn wait(&self, pass: &LoadedPass, stage: usize, next_weights: &mut Chunks<u8>) -> Result<(), Abandoned> {
        let mut backoff = Backoff::default();
        while self.running.contains(&stage) && !self.is_done(pass, stage) {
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

    /// The share of a stage's `tiles` that belongs to the site `owner`.
    fn share_of(&self, owner: usize, tiles: usize) -> Range<usize> {
        let sites = self.taken.len();
        (tiles * owner).div_ceil(sites)..(tiles * (owner + 1)).div_ceil(sites)
    }

    /// The weights that `site` will read first in `stage`, if that is known before the stage starts.
    fn first_weights<'a>(&self, pass: &'a LoadedPass, stage: &LoadedStage, site: usize) -> &'a [u8] {
        let Some(matrix) = stage.first_matrix() else { return &[] };
        let column_tile = self.share_of(site, stage.bound().column_tiles).start;
        let panel = matrix.cols.of(column_tile).start / PANEL;
        let weights = pass.weights().get(matrix.address + panel * matrix.stride..).unwrap_or_default();
        &weights[..weights.len().min(PREFETCH_WHILE_WAITING)]
    }

    /// Runs the tiles of stage `index` that `site` can take: first its own share, then the others'.
    fn run_tiles(&self, pass: &LoadedPass, index: usize, site: usize, mut run_tile: impl FnMut(&mut Tile)) {
        let stage = &self.stages[index].loaded;
        let row_tiles = stage.bound().row_tiles(pass.size);
        let tiles = stage.bound().tiles(pass.size);
        for owner in (site..self.taken.len()).chain(0..site) {
            let share = self.share_of(owner, tiles);
            let mut finished = 0;
            while let Some(nth) = self.take(owner, index, share.len()) {
                // SAFETY: the executor makes the pass and the stages from one program, the waits are over, `take` gives
                // a tile out once, and each thread has its own site.
                if let Some(mut tile) = unsafe { Tile::claim(pass, stage, row_tiles, share.start + nth, site) } {
                    run_tile(&mut tile);
                }
                finished += 1;
            }
            if finished > 0 && self.done[index].0.fetch_add(finished, Release) + finished == tiles {
                return;
            }
        }
    }

    /// The next of the `count` tiles in `owner`'s share of `stage`. A counter moves on to a later stage only once the
    /// share is all taken.
    fn take(&self, owner: usize, stage: usize, count: usize) -> Option<usize> {
        let start = (stage as u64) << 32;
        let next = |taken: u64| Some(taken.max(start) + 1).filter(|next| next - start <= count as u64);
        self.taken[owner].0.fetch_update(Relaxed, Relaxed, next).ok().map(|taken| (taken.max(start) - start) as usize)
    }
}

fn message_of(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic with no message").into()
}
