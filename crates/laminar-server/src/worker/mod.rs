//! The loop of continuous batching: runs passes, and sends each update to its request.

mod active;
mod client;
mod places;

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Instant;

use laminar_engine::{Error, Scheduler, Ticket};

use crate::metrics::Metrics;
use active::ActiveRequest;
pub(crate) use client::{Client, Message, ReadyJob, Unread};
pub(crate) use places::Places;

struct Worker<'a> {
    scheduler: Scheduler<'a>,
    metrics: &'a Metrics,
    /// By their ids, which are in the order that they were submitted.
    requests: BTreeMap<u64, ActiveRequest>,
    /// The request of each job that the scheduler has.
    owners: BTreeMap<Ticket, u64>,
}

/// Runs jobs until it is told to stop. A pass that fails ends its answers, and the loop goes on.
pub(crate) fn run<'a>(scheduler: Scheduler<'a>, messages: &Receiver<Message>, metrics: &'a Metrics) {
    let mut worker = Worker { scheduler, metrics, requests: BTreeMap::new(), owners: BTreeMap::new() };
    loop {
        worker.follow_clients();
        worker.share_sequences();
        worker.report_load();
        // Every message is taken before the next pass. With no answer to work on, the thread sleeps.
        let next = if worker.load() == 0 { messages.recv().map_err(Into::into) } else { messages.try_recv() };
        match next {
            Ok(Message::Start(id, client, jobs)) => _ = worker.requests.insert(id, ActiveRequest::new(client, jobs)),
            Ok(Message::More(id, jobs)) => {
                if let Some(request) = worker.requests.get_mut(&id) {
                    request.ready.extend(jobs);
                }
            }
            Ok(Message::Wake) => {}
            Ok(Message::Stop) | Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => worker.run_pass(),
        }
    }
}

impl Worker<'_> {
    /// How many answers have a sequence or wait for one, and could use it.
    fn load(&self) -> usize {
        self.requests.values().map(ActiveRequest::load).sum()
    }

    /// Drops the requests that are over, and pauses or resumes the others.
    fn follow_clients(&mut self) {
        for (_, request) in self.requests.extract_if(.., |_, request| request.unfinished == 0 || request.has_left()) {
            for ticket in request.tickets() {
                self.scheduler.cancel(ticket);
                self.owners.remove(&ticket);
            }
            self.metrics.cancelled.inc_by(request.unfinished as u64);
        }
        self.requests.values_mut().for_each(|request| request.follow_client(&mut self.scheduler));
    }

    /// Has the requests take turns at giving the scheduler a job, until none has a turn.
    fn share_sequences(&mut self) {
        let mut free = self.scheduler.model().layout().sequences.saturating_sub(self.load());
        loop {
            let scheduled = self.owners.len();
            for (id, request) in &mut self.requests {
                if let Some(ticket) = request.take_turn(&mut self.scheduler, free) {
                    self.owners.insert(ticket, *id);
                    free = free.saturating_sub(1);
                }
            }
            if self.owners.len() == scheduled {
                return;
            }
        }
    }

    fn report_load(&self) {
        let unfinished = |request: &ActiveRequest| request.unfinished;
        let all: usize = self.requests.values().map(unfinished).sum();
        let paused = self.requests.values().filter(|request| request.is_paused()).map(unfinished).sum();
        let awaiting_turn = all - self.owners.len();
        self.metrics.set_load(&self.scheduler, awaiting_turn, paused);
    }

    fn run_pass(&mut self) {
        let updates = self.scheduler.step();
        let now = Instant::now();
        // A client that has its answer must find the metrics up to date.
        self.report_load();
        if !updates.is_empty() {
            let has_failed = updates.iter().any(|update| matches!(update.end, Some(Err(Error::Pass(_)))));
            self.metrics.failing.set(has_failed.into());
        }
        for update in updates {
            let Some(request) = self.owners.get(&update.ticket).and_then(|id| self.requests.get_mut(id)) else {
                continue;
            };
            if update.end.is_some() {
                self.owners.remove(&update.ticket);
            }
            request.deliver(update, now, self.metrics);
        }
    }
}
