//! The answers to one request, as one stream of updates.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use laminar_engine::{Job, Update};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{ApiError, ApiResult, App};
use crate::worker::{Client, Submission};

/// A request's answers, numbered prompt by prompt and then choice by choice. Dropping this cancels them.
pub(crate) struct Answers {
    updates: UnboundedReceiver<(usize, Update)>,
    prompts: Vec<Vec<u32>>,
    /// For each answer, how many of its updates have been sent and not received.
    unread: Vec<Arc<AtomicUsize>>,
    unfinished: usize,
}

impl Answers {
    pub(super) fn start(
        app: &App,
        jobs: Vec<Job>,
        slots: Vec<OwnedSemaphorePermit>,
        arrived: Instant,
    ) -> ApiResult<Self> {
        let (sender, updates) = unbounded_channel();
        let mut answers = Self { updates, prompts: Vec::new(), unread: Vec::new(), unfinished: jobs.len() };
        for (index, (job, slot)) in jobs.into_iter().zip(slots).enumerate() {
            let unread = Arc::<AtomicUsize>::default();
            answers.prompts.push(job.prompt().to_vec());
            answers.unread.push(unread.clone());
            app.submit(Submission { job, client: Client { index, updates: sender.clone(), unread, arrived, slot } })?;
        }
        Ok(answers)
    }

    /// The tokens of the prompt that answer `index` follows.
    pub fn prompt(&self, index: usize) -> &[u32] {
        &self.prompts[index]
    }

    /// The next update, with its answer's index. `None` once all have ended. An answer that fails gives its error here,
    /// so an update's `end` never holds one.
    pub async fn next(&mut self) -> ApiResult<Option<(usize, Update)>> {
        if self.unfinished == 0 {
            return Ok(None);
        }
        let (index, mut update) = self.updates.recv().await.ok_or_else(ApiError::engine_stopped)?;
        self.unread[index].fetch_sub(1, Relaxed);
        update.end = update.end.transpose().map_err(ApiError::ended)?.map(Ok);
        self.unfinished -= usize::from(update.end.is_some());
        Ok(Some((index, update)))
    }
}
