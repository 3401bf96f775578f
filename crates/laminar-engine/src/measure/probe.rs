//! Times the passes of a model with random weights.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use laminar_ir::Work;
use laminar_runtime::{Backend, Row};
use serde_json::Value;

use crate::device::OpenGpu;
use crate::{Compiled, Error, Options};

/// The most rows of a probe's pass, and its context.
pub(super) const MAX_ROWS: usize = 128;

/// An amount of work a second.
#[derive(Clone, Copy)]
pub(super) struct Rate {
    /// In the fastest pass.
    pub peak: f64,
    /// Over all the passes.
    pub mean: f64,
}

/// An amount of work, and the time that it took.
#[derive(Clone, Copy, Default)]
struct Tally {
    work: f64,
    seconds: f64,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.work += other.work;
        self.seconds += other.seconds;
    }

    fn rate(self) -> f64 {
        self.work / self.seconds
    }
}

/// A model with random weights, on a back end.
pub(super) struct Probe(Box<dyn Backend>);

impl Probe {
    pub fn new(config: Value, options: Options, gpus: &OpenGpu) -> Result<Self, Error> {
        let compiled = Compiled::random(config, &options.ctx(MAX_ROWS).max_rows(MAX_ROWS))?;
        let (backend, _) = Arc::new(compiled).start(gpus)?;
        Ok(Self(backend))
    }

    /// Passes of `rows` rows a second, from the median one. A GPU's stages are too short to time by themselves.
    pub fn passes_per_s(&mut self, rows: usize, time: Duration) -> Result<f64, Error> {
        let rows = Vec::from_iter((0..rows).map(|position| Row::new(0, position, 0)));
        let began = Instant::now();
        let mut seconds = Vec::new();
        while seconds.len() < 3 || began.elapsed() < time {
            let pass_began = Instant::now();
            self.0.pass(&rows)?;
            seconds.push(pass_began.elapsed().as_secs_f64());
        }
        seconds.sort_by(f64::total_cmp);
        Ok(seconds[seconds.len() / 2].recip())
    }

    /// The rate of the `counted` work, in the stages that do any, over passes of `rows` rows of each sequence.
    pub fn rate(&mut self, rows: usize, time: Duration, counted: impl Fn(&Work) -> f64) -> Result<Rate, Error> {
        let backend = &mut self.0;
        let began = Instant::now();
        let sites = backend.program().target.sites() as f64;
        let sequences = backend.layout().sequences;
        let mut peak = 0.0f64;
        let mut total = Tally::default();
        backend.record(true);
        for start in (0..MAX_ROWS).step_by(rows).cycle() {
            // Most of the last layer runs only for rows that ask for logits.
            let rows_of = |sequence| (start..start + rows).map(move |at| Row::new(sequence, at, 0).logits(true));
            backend.pass(&Vec::from_iter((0..sequences).flat_map(rows_of)))?;
            let mut stages = BTreeMap::<usize, Tally>::new();
            for activity in backend.take_activity() {
                // Waits count, since a site with no tile left still waits for the tiles of the others.
                let seconds = (activity.ended - activity.arrived).as_secs_f64() / sites;
                stages.entry(activity.stage).or_default().add(Tally { work: counted(&activity.work), seconds });
            }
            let mut pass = Tally::default();
            for stage in stages.into_values().filter(|stage| stage.work > 0.0) {
                pass.add(stage);
            }
            peak = peak.max(pass.rate());
            total.add(pass);
            if began.elapsed() >= time {
                break;
            }
        }
        Ok(Rate { peak, mean: total.rate() })
    }
}
