//! What is known of one request as it is served, from which its line in the log is written.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

tokio::task_local! {
    /// The record of the request that a route is handling.
    static CURRENT: Arc<Record>;
}

/// Shared by the HTTP thread and the worker. It holds no text of the request or of its answers.
pub(crate) struct Record {
    pub arrived: Instant,
    tally: Mutex<Tally>,
}

/// Counts over all of a request's answers. A prompt counts once, however many choices it has.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub body_bytes: usize,
    /// `None` if nothing was submitted.
    pub prompt_tokens: Option<usize>,
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    pub first_token: Option<Instant>,
    pub last_token: Option<Instant>,
    /// How many answers have yet to end.
    pub unfinished: usize,
    /// The code of the error that ended the request.
    pub error: Option<&'static str>,
}

impl Record {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { arrived: Instant::now(), tally: Mutex::default() })
    }

    /// Runs `route` with this as the [current](Self::current) record.
    pub async fn during<T>(self: Arc<Self>, route: impl Future<Output = T>) -> T {
        CURRENT.scope(self, route).await
    }

    /// Outside a route, this is a new record that nobody logs.
    pub fn current() -> Arc<Self> {
        CURRENT.try_with(Arc::clone).unwrap_or_else(|_| Self::new())
    }

    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tally {
    /// The speed from the first token to the last, as the client could see it.
    pub fn tokens_per_s(&self) -> Option<f64> {
        let time = self.last_token? - self.first_token?;
        (!time.is_zero()).then(|| (self.generated_tokens - 1) as f64 / time.as_secs_f64())
    }
}
