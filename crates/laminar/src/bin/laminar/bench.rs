//! `laminar bench`: the speed of prompts and of generation, on pseudo-random tokens.

use std::io::Write;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::Instant;

use laminar::{Backend, EngineError, Error, Model, Options, Row};
use laminar_engine::check_finite;
use serde_json::json;

use crate::Failure;
use crate::flags::ModelFlags;
use crate::terminal::count;

/// Positions of the warm-up, which wakes the threads and touches the weights and the scratch.
const WARM_UP: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Tokens in each sequence's prompt; 0 skips this phase
    #[arg(long, value_name = "N", default_value_t = 512)]
    prompt: usize,
    /// Tokens that each sequence generates; 0 skips this phase
    #[arg(long, value_name = "N", default_value_t = 128)]
    generate: usize,
    /// Positions in the cache when each phase starts
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: usize,
    /// Sequences in each pass
    #[arg(long, value_name = "B", default_value = "1")]
    batch: NonZeroUsize,
    /// Runs of each phase, whose median is reported
    #[arg(long, value_name = "N", default_value = "3")]
    repeat: NonZeroUsize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let Args { prompt, generate, depth, .. } = args;
    let (batch, repeat) = (args.batch.get(), args.repeat.get());
    let needed = depth.saturating_add(prompt.max(generate)).max(1);
    let mut options = Options::default().ctx(needed).sequences(batch);
    options.max_rows = options.max_rows.max(batch);
    let compiled = args.model.compile(options)?;
    if needed > compiled.layout.ctx {
        return Err(Error::from(EngineError::PastContext { needed, ctx: compiled.layout.ctx }).into());
    }
    let threads = compiled.program.target.sites();
    let pass_bytes = compiled.layout.decode_bytes(&compiled.program, batch, depth + generate / 2);

    let mut model = Model::new(compiled)?;
    let mut bench = Bench { backend: model.backend(), rows: Vec::new(), batch, depth, repeat };
    bench.feed(0..needed.min(WARM_UP))?;
    let prompt_speed = bench.tokens_per_s(prompt, prompt)?;
    let generate_speed = bench.tokens_per_s(generate, 1)?;
    let bytes_speed = generate_speed.map(|speed| speed / batch as f64 * pass_bytes);

    if args.json {
        let report = json!({
            "prompt_tokens_per_s": prompt_speed,
            "generate_tokens_per_s": generate_speed,
            "generate_bytes_per_s": bytes_speed,
            "prompt": prompt, "generate": generate, "depth": depth, "batch": batch, "repeat": repeat, "threads": threads,
        });
        return Ok(writeln!(out, "{report}")?);
    }
    writeln!(out, "{}, batch {batch}, depth {depth}, median of {repeat}", count(threads, "thread"))?;
    if let Some(speed) = prompt_speed {
        writeln!(out, "prompt   {prompt:>6} tokens {speed:>9.1} tokens/s")?;
    }
    if let Some((speed, bytes)) = generate_speed.zip(bytes_speed) {
        writeln!(out, "generate {generate:>6} tokens {speed:>9.1} tokens/s {:>6.1} GB/s", bytes / 1e9)?;
    }
    Ok(())
}

struct Bench<'a> {
    backend: &'a mut dyn Backend,
    rows: Vec<Row>,
    batch: usize,
    depth: usize,
    repeat: usize,
}

impl Bench<'_> {
    /// The whole batch's median speed over `tokens` positions, with logits after each `step` of them.
    fn tokens_per_s(&mut self, tokens: usize, step: usize) -> Result<Option<f64>, Error> {
        if tokens == 0 {
            return Ok(None);
        }
        let (end, mut seconds) = (self.depth + tokens, Vec::new());
        for _ in 0..self.repeat {
            // A sequence can only go on or start anew, so each run fills the cache again.
            self.feed(0..self.depth)?;
            let began = Instant::now();
            for start in (self.depth..end).step_by(step) {
                self.feed(start..start + step)?;
            }
            seconds.push(began.elapsed().as_secs_f64());
            check_finite(self.backend.logits(0).expect("the last row asked for logits"), end - 1)?;
        }
        seconds.sort_by(f64::total_cmp);
        let median = seconds[(self.repeat - 1) / 2].midpoint(seconds[self.repeat / 2]);
        Ok(Some((self.batch * tokens) as f64 / median))
    }

    /// Runs `positions` of every sequence, in passes that they share equally, with logits for the last position.
    fn feed(&mut self, positions: Range<usize>) -> Result<(), Error> {
        let (vocab, share) = (self.backend.program().vocab, self.backend.program().max_rows / self.batch);
        for start in positions.clone().step_by(share) {
            self.rows.clear();
            for sequence in 0..self.batch {
                let row = |at| Row::new(sequence, at, token(sequence, at, vocab)).logits(at + 1 == positions.end);
                self.rows.extend((start..positions.end.min(start + share)).map(row));
            }
            self.backend.pass(&self.rows)?;
        }
        Ok(())
    }
}

/// A token that looks random, so that sequences do not all choose the same experts.
fn token(sequence: usize, position: usize, vocab: usize) -> u32 {
    let mixed = ((sequence as u64) << 32 | position as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed >> 32) % vocab as u64) as u32
}
