//! The `laminar` command. Results go to standard output; progress, notes and statistics to standard error.

mod answer;
mod bench;
mod cards;
mod chat;
mod compile;
mod flags;
mod inspect;
mod logits;
mod perplexity;
mod plan;
mod profile;
mod run;
mod serve;
mod terminal;
mod tokenize;
mod verify;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// A compiler and inference engine for language models.
#[derive(Parser)]
#[command(name = "laminar", version)]
enum Command {
    /// Stream one answer
    Run(run::Args),
    /// Hold a conversation in the terminal
    Chat(chat::Args),
    /// Serve a model over OpenAI's HTTP API
    Serve(serve::Args),
    /// Print the token ids that `run` would feed
    Tokenize(tokenize::Args),
    /// Print the logits at every position, as JSON
    Logits(logits::Args),
    /// Measure how well a model predicts a text, and what a format costs in quality
    Perplexity(perplexity::Args),
    /// Measure the speed of prompts and of generation
    Bench(bench::Args),
    /// Show a model's kinds of layer and its memory, without loading weights
    Inspect(inspect::Args),
    /// Write a bundle: packed weights and a certified program, which starts at once
    Compile(compile::Args),
    /// Recheck the certificates, and each kind of layer against the f64 reference
    Verify(verify::Args),
    /// Say whether a model fits a card, how fast it will be and what limits it, without fetching weights
    Plan(plan::Args),
    /// List the cards that `plan` knows, or print one
    Cards(cards::Args),
    /// Measure this machine, and save it as the cards `local` and `local-gpu`
    Calibrate(cards::CalibrateArgs),
}

/// Why a command stopped short.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Refused(#[from] laminar::Error),
    #[error(transparent)]
    Server(#[from] laminar::ServerError),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    File(std::path::PathBuf, io::Error),
    #[error("{0}")]
    Usage(&'static str),
    #[error("cannot read the input: {0}")]
    Input(#[from] rustyline::error::ReadlineError),
    #[error("cannot listen for Ctrl-C: {0}")]
    Signal(#[from] ctrlc::Error),
}

impl From<laminar::PlanError> for Failure {
    fn from(error: laminar::PlanError) -> Self {
        Self::Refused(error.into())
    }
}

impl Command {
    fn execute(self, out: &mut dyn Write) -> Result<(), Failure> {
        match self {
            Self::Run(args) => run::execute(args, out),
            Self::Chat(args) => chat::execute(args, out),
            Self::Serve(args) => serve::execute(args),
            Self::Tokenize(args) => tokenize::execute(args, out),
            Self::Logits(args) => logits::execute(args, out),
            Self::Perplexity(args) => perplexity::execute(args, out),
            Self::Bench(args) => bench::execute(args, out),
            Self::Inspect(args) => inspect::execute(args, out),
            Self::Compile(args) => compile::execute(args),
            Self::Verify(args) => verify::execute(args, out),
            Self::Plan(args) => plan::execute(args, out),
            Self::Cards(args) => cards::execute(args, out),
            Self::Calibrate(args) => cards::calibrate(args, out),
        }?;
        Ok(out.flush()?)
    }
}

fn main() -> ExitCode {
    match Command::parse().execute(&mut io::BufWriter::new(io::stdout())) {
        Ok(()) | Err(Failure::Refused(laminar::Error::Followed)) => ExitCode::SUCCESS,
        // The reader has all that it wants, as with `| head`.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(failure) => {
            terminal::say(format_args!("error: {failure}"));
            ExitCode::from(if matches!(failure, Failure::Usage(_)) { 2 } else { 1 })
        }
    }
}
