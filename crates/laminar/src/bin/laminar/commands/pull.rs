//! `laminar pull`: downloads a model to the hub cache.

use std::io::Write;

use laminar::{Compiled, Options};

use crate::failure::Failure;
use crate::flags::MODEL_HELP;
use crate::terminal::download_bar;

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: String,
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let path = Compiled::fetch(&args.model, &Options::default(), &mut download_bar())?;
    Ok(writeln!(out, "{}", path.display())?)
}
