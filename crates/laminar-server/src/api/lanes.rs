//! Limits how many requests are prepared at once, without letting a slow one hold up the rest.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};

use super::{ApiError, ApiResult};

/// A body of more bytes than this is long.
const SHORT_BODY: usize = 32 << 10;

/// Each kind of work waits only behind its own kind.
pub(super) struct Lanes {
    short_bodies: Lane,
    /// Parsing and tokenizing take memory in proportion to the text.
    long_bodies: Lane,
    /// A short schema can take long to compile, on a core that the passes need.
    pub grammars: Lane,
}

impl Lanes {
    pub fn new(max_answers: usize) -> Self {
        // The cap on connections bounds how many bodies wait.
        let unlimited = Semaphore::MAX_PERMITS;
        Self {
            short_bodies: Lane::new(4, Duration::from_millis(100), unlimited),
            long_bodies: Lane::new(2, Duration::from_secs(2), unlimited),
            grammars: Lane::new(1, Duration::from_millis(500), max_answers),
        }
    }

    pub fn for_body(&self, bytes: usize) -> &Lane {
        if bytes <= SHORT_BODY { &self.short_bodies } else { &self.long_bodies }
    }
}

pub(super) struct Lane {
    turns: Arc<Semaphore>,
    /// Work that takes longer than this goes on, but the next in line starts beside it.
    longest_turn: Duration,
    line: Semaphore,
}

/// Dropping it ends the turn.
pub(super) struct Turn {
    _end: oneshot::Sender<()>,
}

impl Lane {
    fn new(width: usize, longest_turn: Duration, max_waiting: usize) -> Self {
        Self { turns: Arc::new(Semaphore::new(width)), longest_turn, line: Semaphore::new(max_waiting) }
    }

    pub async fn turn(&self) -> ApiResult<Turn> {
        let _in_line = self.line.try_acquire().map_err(|_| ApiError::busy("too many schemas wait to be compiled"))?;
        let permit = self.turns.clone().acquire_owned().await.map_err(ApiError::failed)?;
        let (end, ended) = oneshot::channel();
        let longest_turn = self.longest_turn;
        tokio::spawn(async move {
            _ = tokio::time::timeout(longest_turn, ended).await;
            drop(permit);
        });
        Ok(Turn { _end: end })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_turn_is_waited_for_until_it_ends_or_has_lasted_too_long() {
        let patient = Lane::new(1, Duration::from_secs(3600), 1);
        let first = patient.turn().await.unwrap();
        let mut second = Box::pin(patient.turn());
        assert!((&mut second).now_or_never().is_none());
        assert_eq!(patient.turn().await.err().unwrap().status(), 429);
        drop(first);
        second.await.unwrap();

        let brisk = Lane::new(1, Duration::from_millis(1), 1);
        let _endless = brisk.turn().await.unwrap();
        tokio::time::timeout(Duration::from_secs(120), brisk.turn()).await.unwrap().unwrap();
    }
}
