//! The loop that runs every model's passes, one at a time, so that each has all the cores in its turn.

mod active;
mod client;
mod generator;
mod places;
mod pooling;

use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use laminar_engine::{Error, Model, Purpose};

use crate::metrics::Metrics;
pub(crate) use client::{Client, Message, ReadyJob, Unread};
use generator::Generator;
pub(crate) use places::{Places, Reservation};
use pooling::PoolQueue;
pub(crate) use pooling::PoolRequest;

/// What the HTTP thread tells the worker. A number is that of a model.
pub(crate) enum Order {
    Generate(usize, Message),
    Pool(usize, PoolRequest),
    Stop,
}

/// One model, with its requests.
pub(crate) enum Runner<'a> {
    Generator(Box<Generator<'a>>),
    PoolQueue(PoolQueue<'a>),
}

impl<'a> Runner<'a> {
    pub fn new(model: &'a mut Model, metrics: &'a Metrics) -> Result<Self, Error> {
        Ok(match model.purpose() {
            Purpose::Generate => Self::Generator(Generator::new(model.scheduler()?, metrics).into()),
            _ => Self::PoolQueue(PoolQueue::new(model, metrics)),
        })
    }

    fn has_work(&mut self) -> bool {
        match self {
            Self::Generator(generator) => generator.has_work(),
            Self::PoolQueue(queue) => queue.has_work(),
        }
    }

    fn run_pass(&mut self) {
        match self {
            Self::Generator(generator) => generator.run_pass(),
            Self::PoolQueue(queue) => queue.run_pass(),
        }
    }
}

/// Runs passes until it is told to stop.
pub(crate) fn run(mut runners: Vec<Runner>, orders: &Receiver<Order>) {
    let mut turns = Turns(vec![Duration::ZERO; runners.len()]);
    loop {
        let next = turns.next(|model| runners[model].has_work());
        // Every order is taken before the next pass. With nothing to work on, the thread sleeps.
        let order = if next.is_none() { orders.recv().map_err(Into::into) } else { orders.try_recv() };
        match (order, next) {
            (Ok(Order::Generate(model, message)), _) => {
                if let Runner::Generator(generator) = &mut runners[model] {
                    generator.take(message);
                }
            }
            (Ok(Order::Pool(model, request)), _) => {
                if let Runner::PoolQueue(queue) = &mut runners[model] {
                    queue.take(request);
                }
            }
            (Err(TryRecvError::Empty), Some(model)) => {
                let start = Instant::now();
                runners[model].run_pass();
                turns.charge(model, start.elapsed());
            }
            (Ok(Order::Stop) | Err(_), _) => return,
        }
    }
}

/// The time that each model has had. Busy models get equal time, however long their passes are.
struct Turns(Vec<Duration>);

impl Turns {
    /// Of the models that have work, the one that has had least time.
    fn next(&mut self, mut has_work: impl FnMut(usize) -> bool) -> Option<usize> {
        (0..self.0.len()).filter(|model| has_work(*model)).min_by_key(|model| self.0[*model])
    }

    /// Counts a pass of `model`. Any model that had less time is idle, and saves up none meanwhile.
    fn charge(&mut self, model: usize, time: Duration) {
        let before = self.0[model];
        self.0.iter_mut().for_each(|had| *had = before.max(*had));
        self.0[model] += time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_models_get_equal_time_and_an_idle_one_saves_none() {
        let mut turns = Turns(vec![Duration::ZERO; 2]);
        let mut run = |passes: usize, is_busy: [bool; 2]| {
            let mut counts = [0; 2];
            for _ in 0..passes {
                let model = turns.next(|model| is_busy[model]).unwrap();
                turns.charge(model, Duration::from_millis([1, 10][model]));
                counts[model] += 1;
            }
            counts
        };
        assert_eq!(run(1000, [true, false]), [1000, 0]);
        assert_eq!(run(110, [true, true]), [100, 10]);
    }
}
