//! Schedules a block's threads on one OS thread, and checks that they meet at the same barriers and shuffles.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use laminar_cuda::GpuError;

use crate::fibers::{Call, Code, Fiber, Stacks, State, Stop, WARP_LANES, Warp};
use crate::order::Shuffler;
use crate::tensor_cores::multiply;

/// Rounds for which a waiting block only yields its core, before it starts to nap.
const EAGER_ROUNDS: usize = 20;
const NAP: Duration = Duration::from_micros(50);
/// Naps in a row, with no block at work, after which a launch is taken to be stuck: five seconds or more.
const STUCK_NAPS: usize = 100_000;

/// What the blocks of a launch share.
pub struct Grid {
    pub code: Code,
    pub args: [u64; 8],
    pub blocks: usize,
    /// The first fault, which ends every block.
    pub fault: OnceLock<String>,
    /// Each block that does more than nap holds a clone.
    pub at_work: Arc<()>,
}

/// Runs one block at a time.
pub struct Multiprocessor {
    stacks: Stacks,
    shuffler: Shuffler,
    stops: u64,
}

impl Multiprocessor {
    pub fn new(threads: usize, seed: u64) -> Result<Self, GpuError> {
        Ok(Self { stacks: Stacks::new(threads)?, shuffler: Shuffler(seed), stops: 0 })
    }

    /// How often a warp has stopped here since the last call.
    pub fn take_stops(&mut self) -> u64 {
        std::mem::take(&mut self.stops)
    }

    /// Runs a block to its end, or to a fault that it leaves in `grid`.
    ///
    /// # Safety
    /// The kernel must be compiled for this many threads, and keep to the GPU's allocations.
    pub unsafe fn run(&mut self, grid: &Grid, block: usize) {
        let call = Call { kernel: grid.code.kernel, args: grid.args, block: block as u32, blocks: grid.blocks as u32 };
        let mut warps = self.stacks.start(grid.code, &call);
        // SAFETY: the caller's promise, and `call` outlives the fibers.
        if let Err(fault) = unsafe { self.schedule(grid, &mut warps) } {
            grid.fault.get_or_init(|| format!("in block {block}, {fault}"));
        }
    }

    /// Runs the warps, in a new order after each barrier, until all their threads are done.
    unsafe fn schedule(&mut self, grid: &Grid, warps: &mut [Warp]) -> Result<(), String> {
        let mut order: Vec<_> = (0..warps.len()).collect();
        let mut idle_rounds = 0;
        let mut lonely_naps = 0;
        let mut at_work = Some(grid.at_work.clone());
        while grid.fault.get().is_none() {
            self.shuffler.shuffle(&mut order);
            for &index in &order {
                let flip = self.shuffler.below(WARP_LANES);
                // SAFETY: the caller's promise.
                self.stops += unsafe { run_warp(grid.code, &raw mut warps[index], index * WARP_LANES, flip) }?;
            }
            let first = warps[0].stops[0];
            let together = warps.iter().all(|warp| all_at(warp, first));
            let threads = || warps.iter().flat_map(|warp| warp.stops).enumerate();
            let stop = if together { first } else { common_stop(threads())? };
            match stop.state() {
                State::Done => break,
                State::Asleep => {
                    idle_rounds += 1;
                    if idle_rounds < EAGER_ROUNDS {
                        std::thread::yield_now();
                        continue;
                    }
                    at_work = None;
                    std::thread::sleep(NAP);
                    lonely_naps = if Arc::strong_count(&grid.at_work) == 1 { lonely_naps + 1 } else { 0 };
                    if lonely_naps > STUCK_NAPS {
                        let (thread, _) = threads().find(|(_, other)| *other == stop).expect("a thread is asleep");
                        return Err(format!("thread {thread} waits for ever at line {}", stop.line()));
                    }
                }
                _ => {
                    warps.iter_mut().for_each(release);
                    at_work.get_or_insert_with(|| grid.at_work.clone());
                    idle_rounds = 0;
                    lonely_naps = 0;
                }
            }
        }
        Ok(())
    }
}

/// Runs a warp until it ends, sleeps or waits for its block. Lanes run in the falling order of `lane ^ flip`.
/// Gives the number of times that the warp stopped.
///
/// # Safety
/// The warp's fibers must be at the start of `code`'s kernel, or stopped in it.
unsafe fn run_warp(code: Code, warp: *mut Warp, first_thread: usize, flip: usize) -> Result<u64, String> {
    // SAFETY: no fiber runs while a reference to the warp is in use. Each fiber of a chain jumps to the next, and the
    // last one back here.
    unsafe {
        let scheduler = &raw mut (*warp).scheduler;
        let mut stops = 0;
        loop {
            let (first_lane, lanes) = chain(warp, flip);
            if lanes == 0 {
                return Ok(stops);
            }
            (code.jump)(scheduler.cast(), first_lane.cast());
            stops += 1;
            // Most stops are shuffles of a whole warp, which leave its chain as it is.
            while lanes == WARP_LANES && (*warp).stops[0].state() == State::Shuffle && all_at(&*warp, (*warp).stops[0])
            {
                (*warp).delivered = (*warp).sent;
                (code.jump)(scheduler.cast(), first_lane.cast());
                stops += 1;
            }
            if !meet(&mut *warp, first_thread)? {
                return Ok(stops);
            }
        }
    }
}

/// Links the lanes that can run, and ends the chain with the scheduler. Gives its first lane and the number of lanes.
///
/// # Safety
/// None of the warp's fibers may be running.
unsafe fn chain(warp: *mut Warp, flip: usize) -> (*mut Fiber, usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let mut first = &raw mut (*warp).scheduler;
        let mut lanes = 0;
        for lane in (0..WARP_LANES).map(|lane| (lane ^ flip) % WARP_LANES) {
            if matches!((*warp).stops[lane].state(), State::Ready | State::Asleep) {
                (*warp).lanes[lane].next = first;
                first = &raw mut (*warp).lanes[lane];
                lanes += 1;
            }
        }
        (first, lanes)
    }
}

/// Lets a warp pass the shuffle, the product or the warp barrier that its lanes have stopped at. False if they wait for something else.
fn meet(warp: &mut Warp, first_thread: usize) -> Result<bool, String> {
    let first = warp.stops[0];
    let together = all_at(warp, first) && first.state() != State::Misaligned;
    let stop = if together { first } else { common_stop((first_thread..).zip(warp.stops))? };
    match stop.state() {
        State::Shuffle => {
            let shuffling = (0..WARP_LANES).filter(|&lane| warp.stops[lane] == stop);
            let mut sources = shuffling.map(|lane| warp.sources[lane] as usize);
            if let Some(source) = sources.find(|&source| warp.stops[source] == Stop::DONE) {
                let thread = first_thread + source;
                return Err(format!("line {} shuffles from thread {thread}, which has returned", stop.line()));
            }
            warp.delivered = warp.sent;
        }
        State::Mma if together => multiply(&mut warp.fragments),
        State::Mma => return Err(format!("line {} multiplies with only some lanes of a warp", stop.line())),
        State::WarpBarrier => {}
        _ => return Ok(false),
    }
    release(warp);
    Ok(true)
}

fn all_at(warp: &Warp, stop: Stop) -> bool {
    // With no early exit, this compiles to a few vector instructions.
    warp.stops.iter().fold(true, |all, other| all & (*other == stop))
}

/// The stop of a thread that is asleep, or else the one that all live threads share, or else [`Stop::DONE`].
fn common_stop(threads: impl Iterator<Item = (usize, Stop)>) -> Result<Stop, String> {
    let mut first = None;
    let mut stray = None;
    let mut asleep = None;
    for (thread, stop) in threads {
        match (stop.state(), first) {
            (State::Misaligned, _) => {
                return Err(format!("thread {thread} loads from a misaligned address at line {}", stop.line()));
            }
            (State::Done, _) => {}
            (State::Asleep, _) => asleep = asleep.or(Some(stop)),
            (_, None) => first = Some((thread, stop)),
            (_, Some((_, shared))) if stop != shared => stray = stray.or(Some((thread, stop))),
            _ => {}
        }
    }
    let describe =
        |(thread, stop): (usize, Stop)| format!("thread {thread} is at a {:?} on line {}", stop.state(), stop.line());
    match (asleep, first, stray) {
        (Some(stop), ..) | (None, Some((_, stop)), None) => Ok(stop),
        (None, Some(first), Some(stray)) => {
            Err(format!("threads diverge: {}, but {}", describe(first), describe(stray)))
        }
        (None, None, _) => Ok(Stop::DONE),
    }
}

fn release(warp: &mut Warp) {
    for stop in &mut warp.stops {
        *stop = if *stop == Stop::DONE { Stop::DONE } else { Stop::READY };
    }
}
