//! Counts the steps and the memory that a rendering spends, and stops it at its limits.
//!
//! The counts belong to the rendering's thread, so that an object can give its memory back when it is dropped.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::fault::{Outcome, past_limit};

/// Reading or writing this many bytes is one step.
const BYTES_PER_STEP: usize = 64;

#[derive(Clone, Copy, Default)]
pub struct Limits {
    steps: usize,
    /// Bytes in objects at one time.
    memory: usize,
    /// Bytes of the result.
    pub output: usize,
}

impl Limits {
    /// Generous limits for a conversation of this many messages or tools, and bytes.
    pub fn of(items: usize, bytes: usize) -> Self {
        Self {
            steps: (1_000_000 + 50_000 * items + 16 * bytes).min(200_000_000),
            memory: (16 << 20) + 64 * bytes,
            output: (1 << 20) + 1024 * items + 8 * bytes,
        }
    }
}

thread_local! {
    static LIMITS: Cell<Limits> = Cell::default();
    static IS_ABANDONED: RefCell<Arc<AtomicBool>> = RefCell::default();
    static STEPS: Cell<usize> = const { Cell::new(0) };
    static MEMORY: Cell<usize> = const { Cell::new(0) };
}

/// Sets this thread's limits. The rendering also stops once another thread sets `is_abandoned`.
pub fn start(limits: Limits, is_abandoned: Arc<AtomicBool>) {
    IS_ABANDONED.set(is_abandoned);
    LIMITS.set(limits);
}

/// Pays for one operation that goes over this many bytes.
pub fn step(bytes: usize) -> Outcome<()> {
    let steps = STEPS.get() + 1 + bytes / BYTES_PER_STEP;
    let limit = LIMITS.get().steps;
    STEPS.set(steps);
    if IS_ABANDONED.with_borrow(|flag| flag.load(Relaxed)) {
        return past_limit("nobody waits for it".to_owned());
    }
    if steps > limit { past_limit(format!("it ran for more than {limit} steps")) } else { Ok(()) }
}

/// Checks that this many more bytes would be within the limit, without paying for them.
pub fn check_memory(bytes: usize) -> Outcome<()> {
    let limit = LIMITS.get().memory;
    if MEMORY.get().saturating_add(bytes) > limit {
        return past_limit(format!("it needs more than {limit} bytes of memory"));
    }
    Ok(())
}

/// Memory that counts against the limit until this is dropped.
#[derive(Default)]
pub struct Held(usize);

impl Held {
    /// Pays for more memory, and for filling it. Call it before allocating.
    pub fn grow(&mut self, bytes: usize) -> Outcome<()> {
        check_memory(bytes)?;
        MEMORY.set(MEMORY.get() + bytes);
        self.0 += bytes;
        step(bytes)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        MEMORY.set(MEMORY.get() - self.0);
    }
}
