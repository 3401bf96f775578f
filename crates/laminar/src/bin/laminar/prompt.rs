//! Where a prompt comes from: a flag, a file or a pipe.

use std::io::{IsTerminal, read_to_string, stdin};
use std::path::{Path, PathBuf};

use laminar::{Chat, Error, Message, Prompt};
use laminar_formats::read_text;

use crate::Failure;

#[derive(clap::Args)]
#[command(next_help_heading = "Prompt")]
pub struct PromptFlags {
    /// What the user says [default: what is piped in]
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read that from a UTF-8 file, less its last line end; - is standard input
    #[arg(short = 'f', long, visible_alias = "file", value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// Instructions that go ahead of it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    system: Option<String>,
    /// Continue the text as it is, without the chat template
    #[arg(long)]
    raw: bool,
}

/// A file of prose, or standard input for `-`, with Unix line ends and no byte-order mark.
pub fn read_prose(path: &Path) -> Result<String, Failure> {
    let text = match path.to_str() {
        Some("-") => read_to_string(stdin()).map_err(Failure::Pipe)?,
        _ => read_text(path).map_err(Error::from)?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

impl PromptFlags {
    pub fn prompt(self) -> Result<Prompt, Failure> {
        let text = match (self.prompt, self.prompt_file) {
            (Some(text), _) => text,
            (_, None) if stdin().is_terminal() => return Err(NO_PROMPT),
            (_, file) => match (read_prose(file.as_deref().unwrap_or("-".as_ref()))?, file) {
                (text, None) if text.is_empty() => return Err(NO_PROMPT),
                // Editors and `echo` add one.
                (text, _) => text.strip_suffix('\n').unwrap_or(&text).into(),
            },
        };
        if self.raw {
            return Ok(Prompt::Raw(text));
        }
        Ok(Prompt::Chat(Chat::new(self.system.map(Message::system).into_iter().chain([Message::user(text)]).collect())))
    }
}

const NO_PROMPT: Failure =
    Failure::Usage("there is no prompt; give --prompt TEXT or --prompt-file FILE, or pipe one in");
