//! The names of the inputs and outputs that the author gives programs, and that the engine fills and reads.

/// The head's output in an embedding model or a reranker: a row's hidden state, or its score.
pub const TO_POOL: &str = "result";
/// A reranker's input that says which text of the pair a row is of: 1 in that text's column, and 0 in the other.
pub const SEGMENT: &str = "segment";
/// The number of a row's adapter, or 0.
pub const ADAPTER: &str = "adapter";
/// 1 in a row of an image, whose token's embedding is then not used.
pub const IS_IMAGE: &str = "is_image";
/// The operand of `turn`.
pub const ANGLES: &str = "angles";
/// A row's hidden state after the final norm, which is an output of a model that has a draft step.
pub const HIDDEN_STATE: &str = "hidden_state";
/// The draft step's input: the hidden state that chose the row's token.
pub const DRAFT_INPUT: &str = "draft_input";
/// The draft step's own hidden state, which it reads to draft a further token.
pub const DRAFT_STATE: &str = "draft_state";
/// A vision encoder's input: a patch's values.
pub const PATCH: &str = "patch";
/// Another: how much a patch has of each learned place.
pub const PLACE: &str = "place";

/// A vision encoder's result, which is its projector's input. 0 is that of the last layer, and the others are its taps.
pub fn features(index: usize) -> String {
    format!("features{index}")
}

/// What the projector makes of those, which is the text model's input.
pub fn image(index: usize) -> String {
    format!("image{index}")
}
