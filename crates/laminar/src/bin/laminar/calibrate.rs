//! `laminar calibrate`: measures this machine, and saves it as cards.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::Duration;

use laminar::{Card, Options};

use crate::Failure;
use crate::terminal::{count, say};

#[derive(clap::Args)]
pub struct Args {
    /// Threads [default: as many as the affinity mask and the container's quota allow]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// About how long to measure for
    #[arg(long, value_name = "S", default_value_t = 16, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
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
