//! From a model's name to its answers.
//!
//! [`Compiled`] is what the compiler makes of a checkpoint's headers under some [`Options`]. A [`Model`] adds the
//! weights, on a back end, and the [`Text`] side, and answers a [`Request`] with a [`Generation`].

mod calibrate;
mod compiled;
mod error;
mod fit;
mod generation;
mod logits;
mod model;
mod options;
mod perplexity;
mod request;
mod statistics;
mod text;
mod verify;

pub use calibrate::calibrate;
pub use compiled::Compiled;
pub use error::Error;
pub use generation::{Finish, Generation};
pub use logits::{check_finite, logits};
pub use model::Model;
pub use options::Options;
pub use perplexity::{Corpus, Divergence, Perplexity};
pub use request::{Prompt, Request};
pub use statistics::Statistics;
pub use text::Text;
pub use verify::{Trial, Verification};
