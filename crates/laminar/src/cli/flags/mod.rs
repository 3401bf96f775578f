//! The groups of flags that several commands share.

mod answer;
mod cache_dir;
mod choice;
mod count;
mod model;
mod program;
mod prompt;
mod sampling;
mod schema;

pub use answer::{AnswerFlags, CONVERSATION_SNAPSHOTS, serving_defaults};
pub use cache_dir::CacheDirFlags;
pub use choice::one_of;
pub use count::{CTX_ALIASES, token_count};
pub use model::{DEVICES, ModelFlags, note_long_context, public_name};
pub use program::{MODEL_HELP, ProgramFlags};
pub use prompt::{PromptFlags, read_prose};
pub use sampling::SamplingFlags;
pub use schema::SchemaFlag;
