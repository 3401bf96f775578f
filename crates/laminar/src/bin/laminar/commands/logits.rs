//! `laminar logits`: the logits at every position.

use std::io::{self, Write};
use std::num::{NonZeroUsize, ParseIntError};

use laminar::{Model, Options};
use serde::Serialize;

use crate::failure::Failure;
use crate::flags::ModelFlags;
use crate::mpi::{is_follower, with_launcher_rank};

#[derive(clap::Args)]
pub struct Args {
    /// The token ids, separated by commas
    #[arg(long, value_name = "IDS", required = true, value_delimiter = ',', value_parser = parse_token)]
    tokens: Vec<u32>,
    /// Rows in each pass [default: 256]
    #[arg(long, value_name = "N")]
    chunk: Option<NonZeroUsize>,
    /// Use the f64 reference, on the weights as stored, in place of the engine
    #[arg(long, conflicts_with_all = ["quant", "kv"])]
    reference: bool,
    #[command(flatten)]
    model: ModelFlags,
}

/// Allows a space after each comma, as `tokenize` prints.
fn parse_token(id: &str) -> Result<u32, ParseIntError> {
    id.trim().parse()
}

#[derive(Serialize)]
struct Report<T> {
    logits: Vec<Vec<T>>,
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let mut options = with_launcher_rank(Options::default().ctx(args.tokens.len()));
    let chunk = args.chunk.map_or(options.max_rows, usize::from).min(args.tokens.len());
    options.max_rows = options.max_rows.max(chunk);
    let compiled = args.model.compile_without_text(options)?;
    let written = if args.reference {
        serde_json::to_writer(&mut *out, &Report { logits: compiled.reference_logits(&args.tokens)? })
    } else {
        compiled.check_fits(None)?;
        if is_follower() {
            return Ok(Model::follow(compiled)?);
        }
        serde_json::to_writer(&mut *out, &Report { logits: Model::new(compiled)?.logits(&args.tokens, chunk)? })
    };
    written.map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}
