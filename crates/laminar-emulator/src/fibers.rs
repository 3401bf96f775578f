//! The fibers that stand in for a block's threads: their stacks, and the tables that they share with the scheduler.
//!
//! `cuda.h` mirrors every `repr(C)` type here.

use std::ffi::c_void;
use std::ptr;

use laminar_cuda::GpuError;

use crate::memory::Pages;
use crate::tensor_cores::Fragments;

pub const WARP_LANES: usize = 32;
const STACK_BYTES: usize = 256 << 10;

/// A kernel, and the two functions that `cuda.h` adds to its library.
#[derive(Clone, Copy)]
pub struct Code {
    pub kernel: unsafe extern "C" fn(),
    /// Where each fiber begins.
    pub start: unsafe extern "C" fn(),
    /// Saves the caller in the first [`Fiber`], and resumes the second.
    pub jump: unsafe extern "C" fn(*mut c_void, *mut c_void),
}

/// Why a fiber has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Done,
    BlockBarrier,
    WarpBarrier,
    Shuffle,
    Asleep,
    Misaligned,
    Mma,
}

/// A [`State`] and the line of source that caused it, in one word, so that a whole warp's are quick to compare.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Stop(u32);

impl Stop {
    pub const READY: Self = Self(State::Ready as u32);
    pub const DONE: Self = Self(State::Done as u32);

    pub fn state(self) -> State {
        match self.0 % 8 {
            0 => State::Ready,
            1 => State::Done,
            2 => State::BlockBarrier,
            3 => State::WarpBarrier,
            4 => State::Shuffle,
            5 => State::Asleep,
            6 => State::Misaligned,
            _ => State::Mma,
        }
    }

    pub fn line(self) -> u32 {
        self.0 / 8
    }
}

/// What a block's threads are told of their launch.
#[repr(C)]
pub struct Call {
    pub kernel: unsafe extern "C" fn(),
    pub args: [u64; 8],
    pub block: u32,
    pub blocks: u32,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Fiber {
    // The registers from which it resumes.
    stack: usize,
    frame: usize,
    resume: usize,
    /// The fiber that it hands over to when it stops.
    pub next: *mut Fiber,
    warp: *mut Warp,
    call: *const Call,
    thread: u32,
    lane: u32,
}

#[repr(C)]
pub struct Warp {
    pub stops: [Stop; WARP_LANES],
    /// The value that each lane gives to the shuffle that it has reached.
    pub sent: [u32; WARP_LANES],
    /// The lane whose value each lane wants.
    pub sources: [u32; WARP_LANES],
    /// `sent` as it was when all lanes met. Lanes read this copy, since the first to resume may reach the next shuffle.
    pub delivered: [u32; WARP_LANES],
    /// What each lane gives to the product that it has reached, and then gets from it.
    pub fragments: [Fragments; WARP_LANES],
    pub lanes: [Fiber; WARP_LANES],
    pub scheduler: Fiber,
}

/// The stacks for one block.
pub struct Stacks(Vec<Pages>);

impl Stacks {
    pub fn new(threads: usize) -> Result<Self, GpuError> {
        (0..threads).map(|_| Pages::new(STACK_BYTES)).collect::<Result<_, _>>().map(Self)
    }

    /// Warps whose fibers are at the start of a kernel. They hold pointers to the stacks, to `call` and to themselves.
    pub fn start(&mut self, code: Code, call: &Call) -> Vec<Warp> {
        // On x86-64 a function expects to find a return address on the stack.
        let return_address = if cfg!(target_arch = "x86_64") { 8 } else { 0 };
        let blank = Fiber {
            stack: 0,
            frame: 0,
            resume: code.start as usize,
            next: ptr::null_mut(),
            warp: ptr::null_mut(),
            call,
            thread: 0,
            lane: 0,
        };
        let mut warps: Vec<Warp> = Vec::with_capacity(self.0.len() / WARP_LANES);
        for (index, stacks) in self.0.chunks(WARP_LANES).enumerate() {
            let warp = warps.as_mut_ptr().wrapping_add(index);
            let fiber = |lane: usize| Fiber {
                // Staggered tops keep a warp's frames out of each other's cache sets.
                stack: stacks[lane].end() as usize - 64 - lane * 320 - return_address,
                warp,
                thread: (index * WARP_LANES + lane) as u32,
                lane: lane as u32,
                ..blank
            };
            warps.push(Warp {
                stops: [Stop::READY; WARP_LANES],
                sent: [0; WARP_LANES],
                sources: [0; WARP_LANES],
                delivered: [0; WARP_LANES],
                fragments: Default::default(),
                lanes: std::array::from_fn(fiber),
                scheduler: blank,
            });
        }
        warps
    }
}
