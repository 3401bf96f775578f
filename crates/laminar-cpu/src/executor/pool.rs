//! The thread pool. Its threads outlive passes: they spin briefly for the next one, then sleep.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, mpsc};
use std::thread::{self, JoinHandle};

use super::backoff::Backoff;
use crate::numa::Node;

/// The round that tells threads to end.
const STOP: u64 = u64::MAX;

/// Work that all the threads of a pool do together. It must finish whichever of them turn up, as long as site 0 does,
/// and it must catch its own panics.
pub(super) trait Job: Send + Sync + 'static {
    fn work(&self, site: usize);
}

struct Shared<J> {
    job: RwLock<J>,
    /// Counts the calls of [`Pool::run`].
    round: AtomicU64,
}

/// A job, and the threads that help the caller with it.
pub(super) struct Pool<J: Job> {
    shared: Arc<Shared<J>>,
    threads: Vec<JoinHandle<()>>,
}

impl<J: Job> Shared<J> {
    fn read(&self) -> RwLockReadGuard<'_, J> {
        self.job.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The life of a helper thread: it works once in each round that it sees.
    fn help(&self, site: usize) {
        let mut seen = 0;
        let mut backoff = Backoff::default();
        loop {
            match self.round.load(Acquire) {
                STOP => return,
                round if round != seen => {
                    seen = round;
                    backoff = Backoff::default();
                    self.read().work(site);
                }
                _ if backoff.should_sleep() => thread::park(),
                _ => backoff.pause(),
            }
        }
    }
}

impl<J: Job> Pool<J> {
    /// A pool of `sites` sites, of which the caller is the first. Each other stays on its entry of `nodes`, if it has one.
    pub fn new(job: J, sites: usize, nodes: &[Node]) -> std::io::Result<Self> {
        let shared = Arc::new(Shared { job: RwLock::new(job), round: AtomicU64::new(0) });
        let mut pool = Self { shared, threads: Vec::new() };
        // Starting a thread allocates and takes a while, neither of which belongs in a pass. So wait for them all here.
        let (starting, started) = mpsc::channel::<()>();
        for site in 1..sites {
            let shared = pool.shared.clone();
            let starting = starting.clone();
            let node = nodes.get(site).copied();
            let help = move || {
                let _pinned = node.map(Node::enter);
                drop(starting);
                shared.help(site);
            };
            pool.threads.push(thread::Builder::new().name(format!("laminar-{site}")).spawn(help)?);
        }
        drop(starting);
        _ = started.recv();
        Ok(pool)
    }

    /// The job, once every thread has left it. A thread that wakes late may start on it once the guard is dropped.
    pub fn edit(&mut self) -> RwLockWriteGuard<'_, J> {
        let mut backoff = Backoff::default();
        loop {
            // The last thread leaves within a moment, and sleeping on the lock would cost far more.
            if let Ok(job) = self.shared.job.try_write() {
                return job;
            }
            if backoff.should_sleep() {
                return self.shared.job.write().unwrap_or_else(PoisonError::into_inner);
            }
            backoff.pause();
        }
    }

    /// Wakes the helpers, works as site 0, and gives the job so that the caller can see how it went.
    pub fn run(&mut self) -> RwLockReadGuard<'_, J> {
        self.shared.round.fetch_add(1, Release);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        let job = self.shared.read();
        job.work(0);
        job
    }
}

impl<J: Job> Drop for Pool<J> {
    fn drop(&mut self) {
        self.shared.round.store(STOP, Release);
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}
