//! Runs each compilation on a thread that its caller can leave behind, since `llguidance` cannot be interrupted.

use std::sync::{Arc, mpsc};
use std::thread;

use super::cause::{TOO_COMPLEX, failure};
use crate::bounds::POLL;
use crate::{Bounds, TextError};

/// `llguidance` recurses along properties and references with no limit. Only the part in use is committed.
const STACK_BYTES: usize = 512 << 20;
/// While this many compilations run for callers who have left, no other starts. That bounds the cores which they take.
const MAX_ABANDONED: usize = 2;

#[derive(Default)]
pub(super) struct Compilers {
    /// Each abandoned compilation holds a clone until it ends.
    abandoned: Arc<()>,
}

impl Compilers {
    pub fn run<T: Send + 'static>(
        &self,
        bounds: &Bounds,
        work: impl FnOnce() -> Result<T, TextError> + Send + 'static,
    ) -> Result<T, TextError> {
        bounds.check()?;
        while Arc::strong_count(&self.abandoned) > MAX_ABANDONED {
            thread::sleep(POLL);
            bounds.check()?;
        }
        let (sender, result) = mpsc::channel();
        // What is sent here stays in the channel until the thread ends.
        let (keeper, kept) = mpsc::channel();
        let compile = move || {
            let _kept = kept;
            _ = sender.send(work());
        };
        thread::Builder::new()
            .name("laminar-grammar".into())
            .stack_size(STACK_BYTES)
            .spawn(compile)
            .map_err(failure)?;
        let result = bounds.wait(&result).inspect_err(|_| _ = keeper.send(self.abandoned.clone()))?;
        result.unwrap_or_else(|| Err(TextError::Schema(TOO_COMPLEX.into())))
    }
}
