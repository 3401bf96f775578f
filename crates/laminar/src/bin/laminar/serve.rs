//! `laminar serve`: the HTTP server.

use std::time::Duration;

use laminar::{Options, Server, ServerSettings};

use crate::Failure;
use crate::flags::{AnswerFlags, SNAPSHOTS, is_follower};
use crate::terminal::{count, say};

/// The default number of sequences, where memory has room for them.
const SEQUENCES: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; 0.0.0.0 is every interface
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 takes any free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Ask clients for this bearer token
    #[arg(long, value_name = "KEY", env = "LAMINAR_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Let web pages from this origin call the server; * is any
    #[arg(long, value_name = "ORIGIN")]
    cors: Vec<String>,
    /// Answers that may wait for a sequence; more get a 429
    #[arg(long, value_name = "N", default_value_t = 64)]
    queue: usize,
    /// The model's name in replies [default: MODEL]
    #[arg(long)]
    name: Option<String>,
    /// Milliseconds after which a silent stream gets a keep-alive comment
    #[arg(long, value_name = "MS", default_value_t = 5000, value_parser = clap::value_parser!(u64).range(1..=3_600_000))]
    ping: u64,
    #[command(flatten)]
    model: AnswerFlags,
}

pub fn execute(args: Args) -> Result<(), Failure> {
    let mut settings = ServerSettings::new(args.name.as_deref().unwrap_or(args.model.name()));
    (settings.host, settings.port, settings.queue) = (args.host, args.port, args.queue);
    (settings.api_key, settings.cors, settings.ping) = (args.api_key, args.cors, Duration::from_millis(args.ping));
    let is_open = settings.api_key.is_none();
    let load = || args.model.load(Options::default().sequences(SEQUENCES).snapshots(SNAPSHOTS));
    if is_follower() {
        // Only rank 0 takes requests.
        return Ok(load().map(drop)?);
    }
    let server = Server::bind(settings)?;
    let address = server.address()?;
    let mut model = load()?;

    let (layout, device) = (model.layout(), model.device());
    say(format_args!("{} of {} positions, {device}", count(layout.sequences, "sequence"), layout.ctx));
    say(match model.is_invariant() {
        true => "an answer does not depend on who else is being served",
        false => {
            "note: an answer may depend on who else is being served, unless the model fits the GPU and has --no-cublas"
        }
    });
    if model.text()?.template().is_err() {
        say("note: the model has no chat template, so only /v1/completions works; --chat-template gives it one");
    }
    if is_open && !address.ip().is_loopback() {
        say("note: anyone who can reach this address can use the model; --api-key prevents that");
    }
    Ok(server.run(&mut model, || say(format_args!("listening on http://{address}/v1")))?)
}
