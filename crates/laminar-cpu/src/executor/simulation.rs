//! Works out how busy more threads would be than this machine has.
//!
//! One thread runs and times each tile of a pass. Those times are then played through the real shares and waits, with a
//! clock for each site. What cores would cost each other in caches and bandwidth is left out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use laminar_ir::{Cut, EngineError};
use laminar_runtime::Pass;

use super::Executor;
use super::shares::{Shares, Taker};
use crate::views::Tiling;

/// Assumed: from the end of a stage's last tile until a site that waits for it has seen that.
const HANDOVER: Duration = Duration::from_nanos(500);
/// Assumed: to ask for a tile, which may touch a counter that another core has written.
const ASK: Duration = Duration::from_nanos(100);

/// One stage of a pass.
#[derive(Clone, Debug)]
pub struct TimedStage {
    /// The stages that it waits for.
    pub waits: Vec<usize>,
    /// How long each of its tiles takes.
    pub tiles: Vec<Duration>,
}

impl Executor {
    /// Runs `pass` on this thread alone, in the tiles that it would have with a thread for each of the program's sites.
    pub fn time_tiles(&mut self, pass: &Pass) -> Result<Vec<TimedStage>, EngineError> {
        self.begin(pass)?;
        let stages = self.stages_of(Cut::Step);
        let job = self.pool.edit();
        let time_stage = |index: usize| {
            let stage = &job.schedule.stages[index];
            let tiling = Tiling::of(&job.pass, &stage.loaded, job.pass.sites());
            let time_tile = |tile| {
                let began = Instant::now();
                // SAFETY: every earlier stage is done, each tile is run once, and no other thread is in the job.
                unsafe { stage.run_tile(&job.pass, &tiling, tile, 0) };
                began.elapsed()
            };
            TimedStage { waits: stage.loaded.bound().waits.clone(), tiles: (0..tiling.tiles).map(time_tile).collect() }
        };
        Ok(stages.map(time_stage).collect())
    }
}

/// When the last tile of each of `stages` would end, on so many `sites`.
pub fn simulate(stages: &[TimedStage], sites: usize) -> Vec<Duration> {
    let mut shares = Shares::new(stages.len(), sites);
    stages.iter().enumerate().for_each(|(index, stage)| shares.deal(index, stage.tiles.len()));
    let mut ended = vec![Duration::ZERO; stages.len()];
    // Each site's stage, and its tiles there once the waits are over.
    let mut places: Vec<(usize, Option<Taker>)> = (0..sites).map(|_| (0, None)).collect();
    // The site whose clock is furthest behind always moves next.
    let mut ready = BinaryHeap::from_iter((0..sites).map(|site| Reverse((Duration::ZERO, site))));
    let mut waiting = Vec::new();
    while let Some(Reverse((now, site))) = ready.pop() {
        let (index, taker) = &mut places[site];
        let Some(TimedStage { waits, tiles }) = stages.get(*index) else { continue };
        match taker.as_mut().map(Taker::next) {
            None if waits.iter().all(|wait| shares.is_done(*wait)) => {
                *taker = Some(shares.tiles_for(*index, site));
                let start = waits.iter().map(|wait| ended[*wait] + HANDOVER).fold(now, Duration::max);
                ready.push(Reverse((start, site)));
            }
            None => waiting.push(Reverse((now, site))),
            Some(Some(tile)) => {
                let end = now + ASK + tiles[tile];
                ended[*index] = ended[*index].max(end);
                ready.push(Reverse((end, site)));
            }
            Some(None) => {
                if shares.is_done(*index) {
                    ready.extend(waiting.drain(..));
                }
                *index += 1;
                *taker = None;
                ready.push(Reverse((now + ASK, site)));
            }
        }
    }
    ended
}

#[test]
fn stages_end_when_worked_out_by_hand() {
    let stage = |waits: &[usize], micros: &[u64]| TimedStage {
        waits: waits.into(),
        tiles: micros.iter().copied().map(Duration::from_micros).collect(),
    };
    // Site 1 runs its two tiles, and then takes site 0's second. It goes straight on to stage 1, which waits for nothing.
    let stages = [stage(&[], &[50, 10, 10, 10]), stage(&[], &[5]), stage(&[0, 1], &[7, 7])];
    let nanos = Vec::from_iter(simulate(&stages, 2).iter().map(Duration::as_nanos));
    assert_eq!(nanos, [50_100, 3 * 10_100 + 100 + 5_100, 50_100 + 500 + 7_100]);
}
