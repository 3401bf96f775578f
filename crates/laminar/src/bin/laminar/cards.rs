//! `laminar cards` and `laminar calibrate`: the cards that plans are made for.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::Duration;

use laminar::{Card, Options};

use crate::Failure;
use crate::terminal::{count, say};

#[derive(clap::Args)]
pub struct Args {
    /// Print this card as a TOML file, with every fact's source, to read or to start your own from
    #[arg(value_name = "NAME|FILE")]
    card: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let names = args.card.clone().map_or_else(Card::names, |name| vec![name]);
    let cards = names.iter().map(|name| Card::find(name)).collect::<Result<Vec<_>, _>>()?;
    if args.json {
        return Ok(writeln!(out, "{}", serde_json::json!(cards))?);
    }
    if args.card.is_some() {
        return Ok(write!(out, "{}", cards[0])?);
    }
    writeln!(out, "card               GiB     GB/s  vector  matrix unit, in 10¹² operations a second")?;
    for (name, card) in names.iter().zip(&cards) {
        let rate = |(format, rate): (_, &laminar::Fact)| format!("{format:?} {}", rate.value).to_lowercase();
        let matrix = card.matrix_tops.iter().map(rate).collect::<Vec<_>>().join(", ");
        let [memory, bandwidth, vector] =
            [&card.memory_gib, &card.memory_gb_per_s, &card.vector_tflops].map(|it| it.value);
        writeln!(out, "{name:<16} {memory:>5.0} {bandwidth:>8.0} {vector:>7.2}  {matrix}")?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct CalibrateArgs {
    /// Threads [default: as many as the affinity mask and the container's quota allow]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// About how long to measure for
    #[arg(long, value_name = "S", default_value_t = 16, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

pub fn calibrate(args: CalibrateArgs, out: &mut dyn Write) -> Result<(), Failure> {
    let threads = args.threads.map_or(Options::default().threads, usize::from);
    say(format_args!("measuring {} for about {} s; leave the machine idle", count(threads, "thread"), args.seconds));
    let (time, mut printed) = (Duration::from_secs(args.seconds), Ok(()));
    let mut keep = |card: &Card| {
        // Printed first, so that the figures are not lost if they cannot be saved.
        printed = write!(out, "{card}").and_then(|()| out.flush());
        card.save().map(|path| {
            say(format_args!("saved as {}; use it with `laminar plan MODEL --card {}`", path.display(), card.name))
        })
    };
    keep(&laminar::calibrate(threads, time)?)?;
    match laminar::calibrate_gpu(threads, time / 8) {
        Ok(gpu) => {
            keep(&gpu.card)?;
            say(format_args!(
                "saved the costs that decide between it and the CPU as {}",
                gpu.costs.save(&gpu.name)?.display()
            ));
        }
        Err(laminar::Error::NoGpu(cause)) => say(format_args!("no GPU was measured: {cause}")),
        Err(error) => return Err(error.into()),
    }
    Ok(printed?)
}
