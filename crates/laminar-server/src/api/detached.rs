//! Runs work on another thread for as long as someone waits for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::{ApiError, ApiResult};

/// The work's view of whoever waits for it.
pub(super) struct Awaited {
    waiter: watch::Sender<()>,
    /// Whether the work itself waits for others, in which case a missed deadline is not its fault.
    is_held_up: Arc<AtomicBool>,
}

/// The work is abandoned at the `deadline`, or when the future is dropped.
pub(super) async fn run_detached<T: Send + 'static>(
    deadline: Duration,
    work: impl FnOnce(Awaited) -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    let (waiter, _waiting) = watch::channel(());
    let is_held_up = Arc::<AtomicBool>::default();
    let awaited = Awaited { waiter, is_held_up: is_held_up.clone() };
    match tokio::time::timeout(deadline, tokio::task::spawn_blocking(move || work(awaited))).await {
        Ok(outcome) => outcome.map_err(|_| ApiError::failed("the server failed to prepare the request"))?,
        Err(_) if is_held_up.load(Relaxed) => Err(ApiError::busy("other requests are still being prepared")),
        Err(_) => {
            let problem = format!(
                "the request took more than {deadline:?} to prepare; simplify its schema, tools or prompt, or start the \
                 server with a longer --prepare-timeout"
            );
            Err(ApiError::new(StatusCode::BAD_REQUEST, "too_complex", problem))
        }
    }
}

/// The error of abandoned work, which nobody reads.
fn abandoned() -> ApiError {
    ApiError::failed("the request was abandoned")
}

impl Awaited {
    pub fn is_abandoned(&self) -> bool {
        self.waiter.is_closed()
    }

    pub fn check(&self) -> ApiResult<()> {
        if self.is_abandoned() { Err(abandoned()) } else { Ok(()) }
    }

    /// Blocks the thread until `future` is ready, or the work is abandoned.
    pub fn wait_for<T>(&self, future: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
        self.is_held_up.store(true, Relaxed);
        let outcome = Handle::current().block_on(async {
            tokio::select! {
                biased;
                () = self.waiter.closed() => Err(abandoned()),
                outcome = future => outcome,
            }
        });
        self.is_held_up.store(false, Relaxed);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    /// Work that ends only when it is abandoned, and says so.
    fn endless(stopped: oneshot::Sender<()>) -> impl FnOnce(Awaited) -> ApiResult<()> {
        move |awaited| {
            while !awaited.is_abandoned() {
                std::thread::sleep(Duration::from_millis(1));
            }
            stopped.send(()).unwrap();
            Ok(())
        }
    }

    #[tokio::test]
    async fn work_stops_at_its_deadline_and_when_its_client_leaves() {
        let (stop, stopped) = oneshot::channel();
        let error = run_detached(Duration::from_millis(5), endless(stop)).await.unwrap_err();
        assert!(error.status() == 400 && error.message().contains("5ms"), "{error:?}");
        stopped.await.unwrap();

        let (stop, stopped) = oneshot::channel();
        assert!(run_detached(Duration::from_secs(3600), endless(stop)).now_or_never().is_none());
        stopped.await.unwrap();
    }
}
