//! Text in and out of a model.
//!
//! A [`ChatTemplate`] turns [`Message`]s into a prompt, and a [`Tokenizer`] turns the prompt into ids. A [`Sampler`]
//! picks each next id from the model's logits, and a [`TextStream`] turns those ids back into text as they come.
//! The tokenizer, the template and the default [`Sampling`] are read from a checkpoint's
//! [`Metadata`](laminar_formats::Metadata), whether it is a Hugging Face folder or a GGUF file.

mod error;
mod sampling;
mod settings;
mod stream;
mod template;
mod tokenizer;

pub use error::TextError;
pub use sampling::{Sampler, Sampling};
pub use stream::TextStream;
pub use template::{ChatTemplate, Message};
pub use tokenizer::Tokenizer;
