//! Simulates how busy 16 and 64 threads would be on each model named on the command line, in Q4_K_M with random weights.
//! A bare `config.json` will do. Tiles are really run and timed, one at a time, so the model must fit in memory.

use std::collections::BTreeMap;
use std::time::Duration;

use laminar::{Compiled, Cut, Device, Error, Options, Quant, Row};
use laminar_cpu::{Executor, Image, Isa, TimedStage, simulate};
use laminar_runtime::SequenceTracker;

const PROMPT: usize = 512;
/// Each pass is run this often, and a tile takes its median time. Otherwise every interruption of this thread, and the first
/// touch of every page, would hold up all the simulated ones.
const REPEATS: usize = 3;
const GENERATED: usize = 4;

/// The passes of one phase.
#[derive(Default)]
struct Phase {
    /// The time in tiles, and the time that the passes took, by stage. A stage takes from the end of those before it to its own.
    stages: BTreeMap<String, (Duration, Duration)>,
}

impl Phase {
    fn add(&mut self, names: &[String], stages: &[TimedStage], threads: usize) {
        let mut clock = Duration::ZERO;
        for ((name, stage), ended) in names.iter().zip(stages).zip(simulate(stages, threads)) {
            let totals = self.stages.entry(name.clone()).or_default();
            totals.0 += stage.tiles.iter().sum::<Duration>();
            totals.1 += ended.saturating_sub(clock);
            clock = clock.max(ended);
        }
    }

    fn print(&self, title: &str, threads: usize) {
        let available: f64 = self.stages.values().map(|(_, took)| threads as f64 * took.as_secs_f64()).sum();
        let busy: f64 = self.stages.values().map(|(busy, _)| busy.as_secs_f64()).sum();
        println!("{title} on {threads} threads: {:.0}% busy, with {busy:.2} s in tiles", 100.0 * busy / available);
        for (name, (busy, took)) in &self.stages {
            let idle = 100.0 * (threads as f64 * took.as_secs_f64() - busy.as_secs_f64()) / available;
            if idle >= 2.0 {
                println!("    {idle:>2.0}% idle in {name}");
            }
        }
    }
}

/// The same pass with each tile's median time, from several `runs` of it.
fn median(runs: &[&[TimedStage]]) -> Vec<TimedStage> {
    let mut stages = runs[0].to_vec();
    for (index, stage) in stages.iter_mut().enumerate() {
        for (tile, time) in stage.tiles.iter_mut().enumerate() {
            let mut times = Vec::from_iter(runs.iter().map(|run| run[index].tiles[tile]));
            times.sort_unstable();
            *time = times[times.len() / 2];
        }
    }
    stages
}

fn report(model: &str, threads: usize) -> Result<(), Error> {
    let options = Options::default().device(Device::Cpu).threads(threads).quant(Quant::Q4_K_M).ctx(PROMPT + GENERATED);
    let certified = Compiled::open_headers(model, &options, &mut |_| {})?.certify()?;
    let program = certified.program();
    let stages = program.cuts.iter().flat_map(|cut| &program.kind_of(cut).program.stages);
    let names = Vec::from_iter(stages.map(|stage| stage.name.clone()));
    let mut executor = Executor::new(&certified, Image::random(&certified)?, Isa::best(), 1)?;
    let mut tracker = SequenceTracker::new(&certified);

    let row = |position: usize| {
        Row::new(0, position, (position * 7919 % program.vocab) as u32).logits(position + 1 >= PROMPT)
    };
    let rows = Vec::from_iter((0..PROMPT + GENERATED).map(row));
    let (prompt, generated) = rows.split_at(PROMPT);
    let passes = Vec::from_iter(prompt.chunks(program.max_rows).chain(generated.chunks(1)));
    let mut runs = Vec::new();
    for _ in 0..REPEATS {
        let time = |rows: &&[Row]| executor.time_tiles(&tracker.admit(rows, Cut::Step)?);
        runs.push(passes.iter().map(time).collect::<Result<Vec<_>, _>>()?);
    }
    let (mut prefill, mut decode) = (Phase::default(), Phase::default());
    for (index, rows) in passes.iter().enumerate() {
        let stages = median(&Vec::from_iter(runs.iter().map(|run| &*run[index])));
        if rows.len() > 1 { &mut prefill } else { &mut decode }.add(&names, &stages, threads);
    }
    prefill.print("prefill", threads);
    decode.print("decode", threads);
    Ok(())
}

fn main() -> Result<(), Error> {
    for model in std::env::args().skip(1) {
        println!("{model}");
        [16, 64].into_iter().try_for_each(|threads| report(&model, threads))?;
    }
    Ok(())
}
