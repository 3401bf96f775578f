//! `laminar run`: one answer.

use std::io::Write;

use laminar::Options;

use crate::flags::{AnswerFlags, PromptFlags, SamplingFlags};
use crate::{Failure, answer};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    prompt: PromptFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    model: AnswerFlags,
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let mut model = args.model.load(Options::default())?;
    let request = args.sampling.request(args.prompt.prompt(), model.text()?);
    answer::stream(&mut model, &request, out, &|| false)?;
    Ok(())
}
