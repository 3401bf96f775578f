//! `laminar serve`: the HTTP server.

mod api_keys;
mod log;

use std::path::{Path, PathBuf};
use std::time::Duration;

use laminar::{Error, Options, PrefixSharing, Server, ServerSettings};
use laminar_compile::bundle::Bundle;

use crate::failure::Failure;
use crate::flags::{AnswerFlags, CONVERSATION_SNAPSHOTS, CacheDirFlags, one_of, public_name};
use crate::mpi::is_follower;
use crate::remedy::explain_text;
use crate::terminal::{count, say};

/// The default number of sequences, where memory has room for them.
const DEFAULT_SEQUENCES: usize = 16;

const SHARING: [(&str, PrefixSharing); 3] =
    [("user", PrefixSharing::User), ("key", PrefixSharing::Key), ("all", PrefixSharing::All)];

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; 0.0.0.0 is every interface
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 takes any free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Ask clients for one of the bearer tokens in this file, which has one on each line
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Ask clients for this bearer token
    #[arg(long, value_name = "KEY", env = api_keys::VARIABLE, hide_env_values = true)]
    api_key: Option<String>,
    /// Serve other machines without asking for a key
    #[arg(long, conflicts_with_all = ["api_key", "api_key_file"])]
    no_api_key: bool,
    /// Reuse prefixes within one user of one key, within one key, or among all clients, who can then test each other's prompts
    #[arg(long, value_name = "SCOPE", default_value = "user", value_parser = one_of(SHARING))]
    share_prefixes: PrefixSharing,
    /// Let web pages from this origin call the server; * is any
    #[arg(long, value_name = "ORIGIN")]
    cors: Vec<String>,
    /// Answers that may wait for a sequence; more get a 429
    #[arg(long, value_name = "N", default_value_t = 64)]
    queue: usize,
    /// The model's name in replies [default: MODEL, or the last part of its path]
    #[arg(long)]
    name: Option<String>,
    /// Milliseconds after which a silent stream gets a keep-alive comment
    #[arg(long, value_name = "MS", default_value_t = 5000, value_parser = clap::value_parser!(u64).range(1..=3_600_000))]
    ping: u64,
    /// After SIGTERM, the seconds that clients have to read once the last answer is written
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    grace: u32,
    /// The seconds that a request's template, tokens and grammar may take
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    prepare_timeout: u32,
    /// The seconds after which a client that reads nothing of its reply is disconnected
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    send_timeout: u32,
    /// Open connections; at the cap, the one that has been idle longest is closed [default: 512, or more for a long queue]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: Option<u32>,
    /// How each request is logged to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = one_of(log::FORMATS))]
    log: log::Format,
    #[command(flatten)]
    model: AnswerFlags,
    #[command(flatten)]
    cache_dir: CacheDirFlags,
}

pub fn execute(args: Args) -> Result<(), Failure> {
    if let Some(key) = &args.api_key {
        api_keys::hide(key)?;
    }
    let sequences = default_sequences(args.model.name().as_ref())?;
    let defaults = args.cache_dir.apply(Options::default().sequences(sequences).snapshots(CONVERSATION_SNAPSHOTS));
    if is_follower() {
        // Only rank 0 takes requests.
        return Ok(args.model.follow(defaults)?);
    }
    let server = Server::bind(settings(&args)?)?;
    let address = server.address()?;
    let (mut model, context) = args.model.load(defaults)?;

    let layout = model.layout();
    let device = model.device();
    let pool = if layout.pool.page > 0 { format!(" in a pool of {}", layout.pool.tokens()) } else { String::new() };
    say(format_args!("{} of {}{pool}, {device}", count(layout.sequences, "sequence"), context.describe()));
    context.note().into_iter().for_each(say);
    if model.is_invariant() {
        say("an answer does not depend on who else is being served");
    } else {
        say("note: an answer may depend on who else is being served, since the model does not fit the GPU");
    }
    if model.text()?.template().is_err() {
        say("note: the model has no chat template, so only /v1/completions works; --chat-template gives it one");
    }
    if let Err(error) = model.text()?.generation_config().check_supported() {
        say(format_args!("note: requests that choose no sampling are refused: {}", explain_text(&error)));
    }
    let _log = log::start(args.log)?;
    Ok(server.run(&mut model, || say(format_args!("listening on http://{address}/v1")))?)
}

/// The number of sequences that a bundle was compiled for, if `compile` was given one, and otherwise the default.
fn default_sequences(model: &Path) -> Result<usize, Error> {
    let chosen = if Bundle::is_at(model) { Bundle::defaults(model)?.sequences } else { None };
    Ok(chosen.unwrap_or(DEFAULT_SEQUENCES))
}

fn settings(args: &Args) -> Result<ServerSettings, Failure> {
    let mut settings = ServerSettings::new(args.name.clone().unwrap_or_else(|| public_name(args.model.name())));
    settings.host.clone_from(&args.host);
    settings.port = args.port;
    settings.api_key.clone_from(&args.api_key);
    settings.api_keys = args.api_key_file.as_deref().map(api_keys::read).transpose()?.unwrap_or_default();
    settings.no_api_key = args.no_api_key;
    settings.prefix_sharing = args.share_prefixes;
    settings.cors.clone_from(&args.cors);
    settings.queue = args.queue;
    settings.ping = Duration::from_millis(args.ping);
    settings.grace = Duration::from_secs(args.grace.into());
    settings.prepare_timeout = Duration::from_secs(args.prepare_timeout.into());
    settings.send_timeout = Duration::from_secs(args.send_timeout.into());
    settings.max_connections = args.max_connections.map(|cap| cap as usize);
    Ok(settings)
}
