//! The loop of continuous batching: runs passes, and sends each update to its request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Instant;

use laminar_engine::{Error, Job, Scheduler, Statistics, Ticket, Update};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use crate::metrics::Metrics;

/// A client that has left this many updates of an answer unread, beyond what its connection holds, has stalled.
const MAX_UNREAD: usize = 64;

/// One answer to run.
pub(crate) struct Submission {
    pub job: Job,
    pub client: Client,
}

/// Who waits for one answer.
pub(crate) struct Client {
    /// The answer's index in its request.
    pub index: usize,
    /// Unbounded, so that a slow reader holds up no pass. The context bounds what one answer can leave in it.
    pub updates: UnboundedSender<(usize, Update)>,
    /// How many of this answer's updates the client has yet to take.
    pub unread: Arc<AtomicUsize>,
    pub arrived: Instant,
    /// Its slot among the answers that run or wait.
    pub slot: OwnedSemaphorePermit,
}

/// An answer that the scheduler has.
struct Active {
    client: Client,
    /// The statistics of its latest update, which the metrics have counted.
    counted: Statistics,
    is_stalled: bool,
}

/// Runs jobs until no more can come. A pass that fails ends its answers, and the loop goes on.
pub(crate) fn run(mut scheduler: Scheduler, submissions: &Receiver<Submission>, metrics: &Metrics) {
    let mut active = BTreeMap::new();
    loop {
        metrics.set_load(&scheduler);
        // Every submission is queued before the next pass. With no answer to work on, the thread sleeps.
        let next = if active.is_empty() { submissions.recv().map_err(Into::into) } else { submissions.try_recv() };
        match next {
            Ok(Submission { job, client }) => {
                active.insert(
                    scheduler.submit(job),
                    Active { client, counted: Statistics::default(), is_stalled: false },
                );
                continue;
            }
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => {}
        }
        for (ticket, _) in active.extract_if(.., |_, answer| answer.client.updates.is_closed()) {
            scheduler.cancel(ticket);
            metrics.cancelled.inc();
        }
        for (ticket, answer) in &mut active {
            let is_stalled = answer.client.unread.load(Relaxed) > MAX_UNREAD;
            if is_stalled != answer.is_stalled {
                answer.is_stalled = is_stalled;
                scheduler.set_stalled(*ticket, is_stalled);
            }
        }
        let updates = scheduler.step();
        metrics.set_load(&scheduler);
        if !updates.is_empty() {
            let has_failed = updates.iter().any(|update| matches!(update.end, Some(Err(Error::Pass(_)))));
            metrics.failing.set(has_failed.into());
        }
        for update in updates {
            deliver(update, &mut active, metrics);
        }
    }
}

/// Counts `update` and sends it to its client. If the client has left, the next round of the loop finds out.
fn deliver(update: Update, active: &mut BTreeMap<Ticket, Active>, metrics: &Metrics) {
    let ticket = update.ticket;
    let Some(Active { client, counted, is_stalled }) = active.remove(&ticket) else { return };
    metrics.count(&counted, &update, client.arrived);
    client.unread.fetch_add(1, Relaxed);
    if update.end.is_some() {
        // The slot is freed before the client hears of the end, so that its next request finds room.
        drop(client.slot);
        _ = client.updates.send((client.index, update));
    } else {
        let counted = update.statistics;
        _ = client.updates.send((client.index, update));
        active.insert(ticket, Active { client, counted, is_stalled });
    }
}
