//! What a decoder gives out.

/// A piece of an answer. Its text is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Text for the user.
    Content(String),
    /// Text that the model thinks.
    Reasoning(String),
    /// The start of a call.
    Call {
        /// The call's number in the answer, from 0.
        index: usize,
        /// The tool's name.
        name: String,
    },
    /// A piece of a call's arguments. The pieces join to a JSON object, unless a limit ends the answer inside it.
    Arguments {
        /// The call's number.
        index: usize,
        /// The piece.
        text: String,
    },
}
