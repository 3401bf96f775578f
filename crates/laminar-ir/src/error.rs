//! What can go wrong between a model's description and a finished pass.

use laminar_formats::FormatError;
use laminar_model::ModelError;

/// Why a program has no graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
#[non_exhaustive]
pub struct GraphError {
    /// The statement or the cut at fault.
    pub place: String,
    /// What is wrong there.
    pub problem: String,
}

impl GraphError {
    /// The error `problem`, found at `place`.
    pub fn new(place: impl ToString, problem: impl Into<String>) -> Self {
        Self { place: place.to_string(), problem: problem.into() }
    }
}

/// Why a model cannot be compiled, laid out or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum EngineError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Graph(#[from] GraphError),
    #[error("{name} is {found}, but must be {expected}")]
    Setting { name: &'static str, found: String, expected: String },
    #[error("cannot reserve {bytes} bytes of memory ({cause})")]
    Memory { bytes: u64, cause: String },
    #[error("the GPU cannot run the model: {0}")]
    Device(String),
    #[error("the GPU cannot run the model: {cause}")]
    DeviceSetup { problem: SetupProblem, cause: String },
    #[error("the number of ranks is {found}, but must be from 1 to {most}")]
    RankCount { found: usize, most: usize },
    #[error("the model does not split over {chips} ranks ({cause}); the number of ranks can be {possible}")]
    Unsplittable { chips: usize, cause: GraphError, possible: String },
    #[error("the ranks cannot go on: {0}")]
    Chips(String),
    #[error("a CPU kernel panicked, so the model must be loaded again: {0}")]
    Kernel(String),
    #[error("cannot start a thread ({0})")]
    Thread(std::io::Error),
    #[error("the token id {token} is past the vocabulary, whose ids end at {}", vocab - 1)]
    TokenPastVocabulary { token: u32, vocab: usize },
    #[error("{needed} positions do not fit the context of {ctx}")]
    PastContext { needed: usize, ctx: usize },
    #[error("a KV cache of {tokens} positions cannot hold one sequence with a context of {ctx}")]
    SmallPool { tokens: usize, ctx: usize },
    #[error("{needed} more pages of the KV cache are needed, and {free} are free")]
    OutOfPages { needed: usize, free: usize },
    #[error("row {row} of the pass {problem}")]
    BadRow { row: usize, problem: String },
    #[error("row {row} of the pass names sequence {sequence}, but there are {sequences}")]
    NoSuchSequence { row: usize, sequence: usize, sequences: usize },
}

/// A reason why a GPU cannot run a model that another setting would cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SetupProblem {
    /// The model is too large for the GPU, even with all that can be in host memory there.
    TooLarge,
    /// A pass is launched as a single kernel, which cannot wait for other ranks.
    SingleKernelWithRanks,
    /// A pass is launched as a single kernel, whose blocks did not all run at once.
    SingleKernelStalled,
    /// The costs that were saved for the GPU are not valid.
    SavedCosts,
}

impl EngineError {
    /// Refuses the setting `name` unless it is from 1 to `most`.
    pub fn check_count(name: &'static str, found: usize, most: usize) -> Result<(), Self> {
        if (1..=most).contains(&found) {
            return Ok(());
        }
        Err(Self::Setting { name, found: found.to_string(), expected: format!("from 1 to {most}") })
    }
}
