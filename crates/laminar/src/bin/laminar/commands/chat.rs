//! `laminar chat`: a conversation in the terminal.

use std::io::{IsTerminal, Write, stdin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use laminar::{Chat, Message, Options, Prompt};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::failure::Failure;
use crate::flags::{AnswerFlags, CONVERSATION_SNAPSHOTS, CacheDirFlags, SamplingFlags};
use crate::mpi::is_follower;
use crate::terminal::{say, stream_answer};

/// Set by Ctrl-C, to stop the answer that is being generated.
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// A system message, which goes ahead of the conversation
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    model: AnswerFlags,
    #[command(flatten)]
    cache_dir: CacheDirFlags,
}

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let defaults = args.cache_dir.apply(Options::default().snapshots(CONVERSATION_SNAPSHOTS));
    if is_follower() {
        return Ok(args.model.follow(defaults)?);
    }
    let (mut model, context) = args.model.load(defaults)?;
    // Refuse a base model before the user has typed anything.
    model.text()?.template()?;
    args.sampling.check(model.text()?)?;
    context.opening().into_iter().for_each(say);
    let mut editor = DefaultEditor::new()?;
    let interactive = stdin().is_terminal();
    if interactive {
        ctrlc::set_handler(|| INTERRUPTED.store(true, Relaxed))?;
        say("Ctrl-C stops an answer, /clear starts over, Ctrl-D leaves.");
    }
    let opening = Vec::from_iter(args.system.map(Message::system));
    let mut messages = opening.clone();
    loop {
        let line = match editor.readline(if interactive { "> " } else { "" }) {
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Interrupted) => continue,
            line => line?.trim_start_matches('\u{feff}').to_owned(),
        };
        editor.add_history_entry(&line)?;
        match line.trim() {
            "" => continue,
            "/clear" => {
                messages.clone_from(&opening);
                continue;
            }
            _ => messages.push(Message::user(line)),
        }
        let request = args.sampling.request(Prompt::Chat(Chat::new(messages.clone())), model.text()?);
        INTERRUPTED.store(false, Relaxed);
        match stream_answer(&mut model, &request, None, out, &|| INTERRUPTED.load(Relaxed)) {
            Ok(message) => messages.push(message),
            // A person can try something else; a script must learn that its message got no answer.
            Err(error @ Failure::Refused(_)) if interactive => {
                say(format_args!("error: {error}\nThat message was dropped. /clear starts over."));
                messages.pop();
            }
            Err(failure) => return Err(failure),
        }
    }
}
