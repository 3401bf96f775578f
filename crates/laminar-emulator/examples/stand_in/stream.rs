//! The GPUs and their streams. Work runs only when it is waited for, so a buffer that is reused too early gives wrong answers.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{LazyLock, Mutex, MutexGuard};

use laminar_cuda::{Command, Gpu, GpuError, Graph};
use laminar_emulator::Emulator;

pub const GPUS: usize = 3;
pub const MULTIPROCESSORS: usize = 2;
pub const THREADS: usize = 256;
pub const MEMORY: u64 = 1 << 30;

thread_local! {
    /// The GPU whose context is current.
    pub static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub fn current_gpu() -> MutexGuard<'static, Emulator> {
    static ALL: LazyLock<[Mutex<Emulator>; GPUS]> =
        LazyLock::new(|| std::array::from_fn(|_| Mutex::new(Emulator::new(MULTIPROCESSORS, THREADS, MEMORY))));
    ALL[CURRENT.get().expect("a context is current")].lock().unwrap()
}

/// The driver's status for an `outcome`.
pub fn status<T>(outcome: Result<T, GpuError>) -> i32 {
    outcome.inspect_err(|error| eprintln!("stand-in: {error}")).map_or(999, |_| 0)
}

pub enum Work {
    Command(Command),
    Cooperative(laminar_cuda::Launch),
    Replay(Graph),
    Copy { from: u64, to: u64, bytes: u64 },
}

#[derive(Default)]
pub struct Stream {
    pending: VecDeque<Work>,
    /// The commands since a capture began.
    pub captured: Option<Vec<Command>>,
    /// Whether a communicator works on it.
    pub is_joined: bool,
    /// Whether it waits in a transfer that will never end.
    pub is_stuck: bool,
}

impl Stream {
    pub fn push(&mut self, work: Work) -> i32 {
        match (&mut self.captured, work) {
            (Some(captured), Work::Command(command)) => captured.push(command),
            (Some(_), _) => panic!("only launches and transfers are captured"),
            (None, work) => self.pending.push_back(work),
        }
        0
    }

    /// Runs what is pending. With `STAND_IN_LOSES_LINK` set, a graph on a joined stream never ends.
    pub fn run(&mut self) -> Result<(), GpuError> {
        assert!(self.captured.is_none(), "a stream is waited for while it captures");
        let loses_link = self.is_joined && std::env::var_os("STAND_IN_LOSES_LINK").is_some();
        while let Some(work) = self.pending.pop_front().filter(|_| !self.is_stuck) {
            // SAFETY: whoever queued the work vouches for its addresses.
            unsafe {
                match work {
                    Work::Replay(_) if loses_link => self.is_stuck = true,
                    Work::Replay(graph) => current_gpu().replay(graph)?,
                    Work::Command(Command::Launch(launch)) => current_gpu().launch(launch, false)?,
                    Work::Command(Command::Transfer(transfer)) => current_gpu().transfer(transfer)?,
                    Work::Cooperative(launch) => current_gpu().launch(launch, true)?,
                    Work::Copy { from, to, bytes } => current_gpu().copy(from, to, bytes)?,
                }
            }
        }
        Ok(())
    }

    /// Drops what is pending, as the end of its communicator does.
    pub fn abort(&mut self) {
        *self = Self::default();
    }
}
