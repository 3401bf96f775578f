//! Spreads the sampling of a pass's sequences over threads. Each has its own sampler and draws, so the order is free.

use std::cell::OnceCell;
use std::sync::Mutex;
use std::time::Duration;

use laminar_text::Tokenizer;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::Update;
use super::sequence::{RowOutput, Sequence};

/// Logits that take about as long to sample from as a thread takes to wake.
const LOGITS_PER_THREAD: usize = 1 << 16;

/// A sequence, and what the pass gave for it.
pub(super) type Turn<'a> = (&'a mut Sequence, Vec<RowOutput<'a>>);

/// The calling thread, and helpers that are started when a pass first has work for them.
pub(super) struct SamplingThreads {
    threads: usize,
    /// `None` if the system refused them, which leaves all the work to the caller.
    helpers: OnceCell<Option<ThreadPool>>,
}

impl SamplingThreads {
    pub fn new(threads: usize) -> Self {
        Self { threads, helpers: OnceCell::new() }
    }

    /// Advances each sequence by a pass that took `time`, and gives their updates in the same order.
    pub fn advance_all(&self, turns: Vec<Turn>, time: Duration, tokenizer: &Tokenizer) -> Vec<Update> {
        let logits: usize = turns.iter().flat_map(|(_, outputs)| outputs).map(|output| output.logits.len()).sum();
        let threads = logits / LOGITS_PER_THREAD;
        self.map(turns, threads, |(sequence, outputs)| sequence.advance(&outputs, time, tokenizer))
    }

    /// `work` of each of `items`, on at most so many `threads`.
    fn map<T: Send, U: Send>(&self, items: Vec<T>, threads: usize, work: impl Fn(T) -> U + Sync) -> Vec<U> {
        let threads = threads.min(self.threads).min(items.len());
        let start =
            || ThreadPoolBuilder::new().num_threads(self.threads - 1).thread_name(|_| "sampling".into()).build();
        let helpers = if threads > 1 { self.helpers.get_or_init(|| start().ok()).as_ref() } else { None };
        let Some(helpers) = helpers else { return items.into_iter().map(work).collect() };

        let mut results = Vec::from_iter(items.iter().map(|_| None));
        let waiting = Mutex::new(items.into_iter().zip(&mut results));
        let next = || waiting.lock().ok()?.next();
        let take_turns = || std::iter::from_fn(next).for_each(|(item, result)| *result = Some(work(item)));
        helpers.in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| take_turns()));
            take_turns();
        });
        results.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn three_threads_work_at_once_and_results_keep_their_order() {
        // No item ends until three have begun.
        let all_three = Barrier::new(3);
        let square = |n: usize| {
            all_three.wait();
            n * n
        };
        assert_eq!(SamplingThreads::new(3).map(vec![1, 2, 3, 4, 5, 6], 8, square), [1, 4, 9, 16, 25, 36]);
    }

    #[test]
    fn little_work_starts_no_thread() {
        let threads = SamplingThreads::new(8);
        assert_eq!(threads.map(vec![(); 4], 1, |()| thread::current().id()), [thread::current().id(); 4]);
        assert!(threads.helpers.get().is_none());
    }
}
