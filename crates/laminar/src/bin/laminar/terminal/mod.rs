//! What the user sees: messages, streamed answers and the download bar.

mod answer;
mod context;
mod download;
mod prefill;
mod text;

pub use answer::stream_answer;
pub use context::{Context, long_context_note};
pub use download::download_bar;
pub use text::{count, escaped, print_escaped, say};
