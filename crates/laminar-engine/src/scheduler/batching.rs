//! Continuous batching: carries out the policy's decisions on a model, one pass of prefill and decode rows at a time.

use std::borrow::BorrowMut;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use laminar_ir::EngineError;
use laminar_runtime::Row;
use laminar_runtime::policy::Batch;

use super::inputs::PassInputs;
use super::queue::Queue;
use super::sampling::SamplingThreads;
use super::sequence::{RowOutput, Sequence};
use super::{Ticket, Update};
use crate::{Error, Intake, Job, Model};

/// Runs many answers in the same passes. Where the model [is invariant](Model::is_invariant), each is exactly what it would be alone.
///
/// A job waits until one of the layout's sequences is free, and the pool has pages for its prompt. It then starts from the
/// longest prefix that the cache holds for its scope. If the pool runs out, a job is preempted and resumed later, which
/// changes nothing of its answer. Dropping the scheduler cancels its jobs.
///
/// `Scheduler<'_>`, from [`Model::scheduler`], borrows its model. An [`OwnedScheduler`] owns it.
pub struct Scheduler<'a, M = &'a mut Model> {
    model: M,
    borrow: PhantomData<&'a mut Model>,
    intake: Arc<Intake>,
    queue: Queue,
    tickets_issued: u64,
    /// The rows of the current pass, kept for the allocation.
    rows: Vec<Row>,
    inputs: PassInputs,
    sampling: SamplingThreads,
    /// What the drafter took after the last pass, which counts as time of the next.
    drafting_time: Duration,
}

/// A [`Scheduler`] that owns its model, from [`Model::into_scheduler`]. It is `Send` and `'static`, so it can move to
/// another thread.
pub type OwnedScheduler = Scheduler<'static, Model>;

impl Model {
    /// A scheduler with no jobs yet, which runs as many at once as [`Options::sequences`](crate::Options) says.
    pub fn scheduler(&mut self) -> Result<Scheduler<'_>, Error> {
        Scheduler::new(self)
    }

    /// The same, but the scheduler owns the model until [`into_model`](Scheduler::into_model) gives it back.
    ///
    /// This fails exactly when [`intake`](Self::intake) does, so ask that first to keep a model that cannot generate.
    pub fn into_scheduler(self) -> Result<OwnedScheduler, Error> {
        Scheduler::new(self)
    }
}

impl OwnedScheduler {
    /// Cancels the jobs and gives back the model, whose prefix cache keeps what they computed.
    pub fn into_model(mut self) -> Model {
        let with_sequence = self.queue.running.iter().chain(&self.queue.paused_running);
        with_sequence.for_each(|sequence| self.model.end_sequence(sequence.number));
        self.model
    }
}

impl<M: BorrowMut<Model>> Scheduler<'_, M> {
    /// A scheduler of a model that is held in any way.
    #[doc(hidden)]
    pub fn new(mut model: M) -> Result<Self, Error> {
        let loaded: &mut Model = model.borrow_mut();
        let intake = loaded.intake()?.clone();
        // A scheduler that was dropped, or passes of the caller's own, may have left sequences with pages.
        (0..loaded.layout().sequences).for_each(|sequence| loaded.end_sequence(sequence));
        let queue = Queue::new(&loaded.cache);
        let sampling = SamplingThreads::new(loaded.threads.min(loaded.layout().sequences));
        let image_rows = loaded.images.as_ref().map(|images| images.tower.spec.rows).unwrap_or_default();
        let inputs = PassInputs::new(loaded.program(), image_rows);
        Ok(Self {
            model,
            borrow: PhantomData,
            intake,
            queue,
            tickets_issued: 0,
            rows: Vec::new(),
            inputs,
            sampling,
            drafting_time: Duration::ZERO,
        })
    }

    /// The model that it runs, whose [`intake`](Model::intake) prepares jobs.
    pub fn model(&self) -> &Model {
        self.model.borrow()
    }

    /// Queues a job that this model's [`Intake`] has prepared.
    pub fn submit(&mut self, job: Job) -> Ticket {
        self.tickets_issued += 1;
        let ticket = Ticket(self.tickets_issued);
        self.queue.push(ticket, job, &self.model.borrow().cache);
        ticket
    }

    /// Drops a job at once, whether it waits or runs. What it has computed stays for others to reuse.
    pub fn cancel(&mut self, ticket: Ticket) {
        self.queue.remove(ticket, self.model.borrow_mut());
    }

    /// Says whether the job's client has stopped reading. Such a job is the first to give up its pages to others.
    pub fn set_stalled(&mut self, ticket: Ticket, is_stalled: bool) {
        self.queue.set_stalled(ticket, is_stalled);
    }

    /// Stops or resumes a job, which changes nothing of its answer. While it is paused it has no rows in any pass, and keeps
    /// its sequence and its pages only until another job needs them.
    pub fn set_paused(&mut self, ticket: Ticket, is_paused: bool) {
        self.queue.set_paused(ticket, is_paused);
    }

    /// Lends the model for passes of the caller's own. Running jobs are preempted, which changes nothing of their answers.
    #[doc(hidden)]
    pub fn lend<T>(&mut self, work: impl FnOnce(&mut Model) -> T) -> T {
        let model: &mut Model = self.model.borrow_mut();
        while self.queue.with_sequence() > 0 {
            self.queue.preempt(model);
        }
        let result = work(model);
        (0..model.layout().sequences).for_each(|sequence| model.end_sequence(sequence));
        result
    }

    /// How many jobs wait for a sequence or for pages.
    pub fn waiting(&self) -> usize {
        self.queue.waiting()
    }

    /// How many jobs have a sequence.
    pub fn running(&self) -> usize {
        self.queue.with_sequence()
    }

    /// Runs one pass, if there is any job that is not paused, and says what it added to each answer that had rows in it.
    ///
    /// A pass that fails ends every running answer with [`Error::Pass`]. Jobs that wait are tried in later steps.
    pub fn step(&mut self) -> Vec<Update> {
        let mut updates = self.queue.admit(self.model.borrow_mut());
        if self.queue.running.is_empty() {
            return updates;
        }
        match self.run_pass() {
            Ok(advanced) => updates.extend(advanced),
            Err(error) => updates.extend(self.fail_running(error)),
        }
        for update in updates.iter().filter(|update| update.end.is_some()) {
            self.queue.remove(update.ticket, self.model.borrow_mut());
        }
        updates
    }

    fn run_pass(&mut self) -> Result<Vec<Update>, EngineError> {
        let began = Instant::now();
        let batch = self.share_out_rows()?;
        if let Some(failed) = self.encode_images() {
            return Ok(vec![failed]);
        }
        self.fill_rows(&batch)?;
        let Model { cache, drafter, .. } = self.model.borrow_mut();
        let pass_began = Instant::now();
        match self.inputs.named() {
            Some(inputs) => cache.backend.pass_with(&self.rows, &inputs)?,
            None => cache.backend.pass(&self.rows)?,
        }
        let time = began.elapsed() + std::mem::take(&mut self.drafting_time);
        if let Some(drafter) = drafter.as_mut().filter(|_| !self.queue.running.iter().any(Sequence::is_in_prefill)) {
            let decoding = self.queue.running.len();
            drafter.record_pass(decoding, self.rows.len() - decoding, pass_began.elapsed());
        }

        let mut turns = Vec::new();
        let mut first_output = 0;
        for sequence in self.queue.running.iter_mut().filter(|sequence| sequence.scheduled > 0) {
            let count = sequence.rows().filter(|row| row.logits).count();
            let backend = &cache.backend;
            let output = |n| RowOutput {
                best: backend.best(n),
                candidates: backend.candidates(n),
                logits: backend.logits(n).unwrap_or_default(),
            };
            turns.push((sequence, (first_output..first_output + count).map(output).collect()));
            first_output += count;
        }
        let updates = self.sampling.advance_all(turns, time, self.intake.text().tokenizer());
        if let Some(drafter) = drafter {
            let advanced = self.queue.running.iter_mut().filter(|sequence| sequence.scheduled > 0);
            let requests = advanced.zip(&updates).map(|(sequence, update)| {
                let decodes = update.end.is_none() && !sequence.is_in_prefill();
                (sequence.draft_request(), decodes)
            });
            let drafting_began = Instant::now();
            drafter.follow(requests, &self.rows, &mut *cache.backend)?;
            self.drafting_time = drafting_began.elapsed();
        }
        let advanced = self.queue.running.iter().filter(|sequence| sequence.scheduled > 0);
        for (sequence, update) in advanced.zip(&updates) {
            if matches!(update.end, Some(Err(_))) {
                // What this pass computed may not be finite, so no later request may reuse it.
                cache.abandon(sequence.number)?;
            } else {
                cache.extend_to(sequence.number, &sequence.job.keys()[..sequence.computed])?;
                match sequence.reached_point() {
                    Some(worth) => cache.keep_point(sequence.number, worth)?,
                    None if sequence.is_at_prompt_end() => cache.share_all(sequence.number)?,
                    None => {}
                }
            }
        }
        Ok(updates)
    }

    /// Gives each sequence its rows as the policy shares them out, and finds them pages.
    fn share_out_rows(&mut self) -> Result<Batch, EngineError> {
        let model: &mut Model = self.model.borrow_mut();
        loop {
            let phases: Vec<_> = self.queue.running.iter().map(Sequence::phase).collect();
            let batch = Batch::plan(&phases, model.program().max_rows);
            for (sequence, rows) in self.queue.running.iter_mut().zip(&batch.rows) {
                sequence.scheduled = *rows;
            }
            // The pool holds a whole context, so a sequence that runs alone always has room.
            if model.cache.make_room(&self.queue.scheduled_positions())? || self.queue.with_sequence() == 1 {
                return Ok(batch);
            }
            self.queue.preempt(model);
        }
    }

    /// Runs the tower over the views that those rows reach. If that fails, it ends the one answer, and this step has no pass.
    fn encode_images(&mut self) -> Option<Update> {
        let encoder = self.model.borrow_mut().images.as_mut()?;
        self.queue.running.iter_mut().find_map(|sequence| {
            let error = sequence.hold_embeddings(encoder).err()?;
            Some(Update::ending(sequence.ticket, sequence.statistics, Err(error)))
        })
    }

    /// Fills `rows` and `inputs`, with draft tokens in the rows that `batch` leaves spare.
    fn fill_rows(&mut self, batch: &Batch) -> Result<(), EngineError> {
        let model: &mut Model = self.model.borrow_mut();
        if let Some(drafter) = &mut model.drafter {
            let decoding = self.queue.running.iter_mut().filter(|sequence| !sequence.is_in_prefill());
            drafter.propose(decoding.map(Sequence::draft_request), batch, &mut *model.cache.backend)?;
            if !model.cache.make_room(&self.queue.scheduled_positions())? {
                self.queue.running.iter_mut().for_each(Sequence::keep_drafts_within_page);
            }
        }
        self.rows.clear();
        self.inputs.clear();
        for sequence in &self.queue.running {
            self.rows.extend(sequence.rows().map(|row| self.inputs.supply(row, sequence)));
        }
        Ok(())
    }

    /// Jobs were checked when they were prepared, so a failed pass is no one job's fault, and ends them all. State may be
    /// half written, so nothing in memory is reused.
    fn fail_running(&mut self, error: EngineError) -> Vec<Update> {
        while !self.queue.paused_running.is_empty() {
            self.queue.preempt(self.model.borrow_mut());
        }
        self.model.borrow_mut().forget_prefixes();
        let error = Arc::new(error);
        let fail =
            |sequence: &Sequence| Update::ending(sequence.ticket, sequence.statistics, Err(Error::Pass(error.clone())));
        self.queue.running.iter().map(fail).collect()
    }
}

impl<M> fmt::Debug for Scheduler<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler")
            .field("waiting", &self.queue.waiting())
            .field("running", &self.queue.with_sequence())
            .finish_non_exhaustive()
    }
}
