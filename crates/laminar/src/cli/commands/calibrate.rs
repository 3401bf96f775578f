//! `laminar calibrate`: measures this machine, and saves it as cards.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::Duration;

use crate::{Card, Costs, Cuda, Device, Options, PlanError, SaveError};

use crate::cli::failure::Failure;
use crate::cli::flags::{DEVICES, one_of};
use crate::cli::terminal::{count, say};

#[derive(clap::Args)]
pub struct Args {
    /// Threads [default: one for each physical core that the process may use]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// About how long to measure for
    #[arg(long, value_name = "S", default_value_t = 16, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// The GPU to measure beside the CPU
    #[arg(long, default_value = "auto", value_parser = one_of(DEVICES), env = "LAMINAR_DEVICE")]
    device: Device,
}

/// Refuses, before any time is spent, to replace a file that a person has edited.
fn check_files(device: Device) -> Result<(), SaveError> {
    let check_all = || {
        Card::check_save(Card::LOCAL)?;
        let gpu_files = Card::check_save(Card::LOCAL_GPU).and_then(|()| Costs::check_save());
        let has_adapter =
            || laminar_wgpu::survey().iter().any(|adapter| device == Device::Wgpu || !adapter.is_software);
        // Without a GPU, the GPU's files are not written, so edits to them are safe.
        if gpu_files.is_err() && device != Device::Cpu && (Cuda::open(0).is_ok() || has_adapter()) {
            gpu_files
        } else {
            Ok(())
        }
    };
    match check_all() {
        Err(edited @ SaveError::Edited { .. }) => Err(edited),
        // The figures are worth printing even where they cannot be saved.
        _ => Ok(()),
    }
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let threads = args.threads.map_or(Options::default().threads, usize::from);
    check_files(args.device)?;
    say(format_args!("measuring {} for about {} s; leave the machine idle", count(threads, "thread"), args.seconds));
    let time = Duration::from_secs(args.seconds);
    let mut printed = Ok(());
    let mut print_and_save = |card: &Card| -> Result<(), PlanError> {
        // Printed first, so that the figures are not lost if they cannot be saved.
        printed = write!(out, "{card}").and_then(|()| out.flush());
        let path = card.save()?;
        say(format_args!("saved as {}; use it with `laminar plan MODEL --card {}`", path.display(), card.name));
        if path.with_added_extension("old").exists() {
            say("an earlier card, which may hold edits, is kept beside it under a name that ends in .old");
        }
        Ok(())
    };
    print_and_save(&crate::plan::calibrate(threads, time)?)?;
    match laminar_engine::calibrate_on(args.device, None, threads, time / 8) {
        Ok(gpu) => {
            print_and_save(&gpu.card)?;
            let path = gpu.costs.save(&gpu.name)?;
            say(format_args!("saved the costs that decide between it and the CPU as {}", path.display()));
        }
        Err(crate::Error::NoGpu(cause)) => say(format_args!("no GPU was measured: {cause}")),
        Err(error) => return Err(error.into()),
    }
    Ok(printed?)
}
