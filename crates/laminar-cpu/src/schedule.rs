//! How sites share out the tiles of a pass, and wait for each other.
//!
//! Every site goes through the stages in order. It has a run of neighbouring tiles of its own, so that it streams
//! neighbouring weights, and takes from the others' runs when that is done. No site is ever needed: one that the
//! system has put to sleep delays the rest only by the tile that it holds.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use laminar_ir::Cut;

use crate::bind::BoundStage;
use crate::kernels;
use crate::pool::Backoff;
use crate::simd::Simd;
use crate::tile::{Pass, Tile};

/// Keeps a counter off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Alone<T>(T);

/// The stages of a pass, and how far the sites have come through them.
pub(crate) struct Schedule {
    stages: Vec<BoundStage>,
    /// Those that this pass runs.
    range: Range<usize>,
    /// Tiles finished, for each stage.
    done: Vec<Alone<AtomicUsize>>,
    /// For each site's run of tiles: a stage in the high half, and how many of its tiles are taken in the low half.
    taken: Vec<Alone<AtomicU64>>,
}

impl Schedule {
    pub fn new(stages: Vec<BoundStage>, sites: usize) -> Self {
        let (done, taken) = (stages.iter().map(|_| Alone::default()), (0..sites).map(|_| Alone::default()));
        Self { done: done.collect(), taken: taken.collect(), stages, range: 0..0 }
    }

    /// Readies it for a pass through the stages of `cut`.
    pub fn rewind(&mut self, cut: Cut) {
        let own = |stage: &BoundStage| cut == Cut::Step || stage.cut == cut;
        self.range =
            self.stages.iter().position(own).unwrap_or(0)..self.stages.iter().rposition(own).map_or(0, |last| last + 1);
        self.done.fill_with(Alone::default);
        self.taken.fill_with(Alone::default);
    }

    fn is_done(&self, pass: &Pass, stage: usize) -> bool {
        self.done[stage].0.load(Acquire) == self.stages[stage].bands(pass) * self.stages[stage].parts
    }

    fn wait(&self, pass: &Pass, stage: usize) {
        let mut backoff = Backoff::default();
        while self.range.contains(&stage) && !self.is_done(pass, stage) {
            backoff.pause();
        }
    }

    /// Runs tiles as `site` until none is left. When site 0 returns, the pass has finished.
    pub fn work<S: Simd>(&self, s: S, pass: &Pass, site: usize) {
        let sites = self.taken.len();
        for (index, stage) in self.range.clone().zip(&self.stages[self.range.clone()]) {
            // Also where the stage has no tiles, since later stages count on its waits.
            stage.waits.iter().for_each(|wait| self.wait(pass, *wait));
            let bands = stage.bands(pass);
            let (tiles, mut finished) = (bands * stage.parts, 0);
            for owner in (site..sites).chain(0..site) {
                let own = (tiles * owner).div_ceil(sites)..(tiles * (owner + 1)).div_ceil(sites);
                while let Some(nth) = self.take(owner, index, own.len()) {
                    #[allow(unsafe_code)]
                    // SAFETY: the waits are over, `take` gives a tile out once, and each thread has its own site.
                    if let Some(tile) = unsafe { Tile::new(pass, stage, bands, own.start + nth, site) } {
                        kernels::run(s, &tile, &stage.steps);
                    }
                    finished += 1;
                }
                if finished > 0 && self.done[index].0.fetch_add(finished, Release) + finished == tiles {
                    break;
                }
                finished = 0;
            }
        }
        if site == 0 {
            self.wait(pass, self.range.end.saturating_sub(1));
        }
    }

    /// The next of the `count` tiles in `owner`'s run of `stage`. A counter only moves on once its run is all taken.
    fn take(&self, owner: usize, stage: usize, count: usize) -> Option<usize> {
        let start = (stage as u64) << 32;
        let next = |taken: u64| Some(taken.max(start) + 1).filter(|next| next - start <= count as u64);
        self.taken[owner].0.fetch_update(Relaxed, Relaxed, next).ok().map(|taken| (taken.max(start) - start) as usize)
    }
}
