//! The one error that users of the engine meet.

use std::sync::Arc;

use laminar_check::Fault;
use laminar_compile::bundle::BundleError;
use laminar_cost::{PlanError, Room};
use laminar_formats::FormatError;
use laminar_image::ImageError;
use laminar_ir::{Cut, EngineError, GraphError, SetupProblem, SpatialReject};
use laminar_model::{ModelError, Purpose};
use laminar_text::TextError;

/// Why a model could not be loaded or could not answer. Each message is complete without its source.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model could not be read, compiled, laid out or run.
    #[error(transparent)]
    Engine(#[from] EngineError),

    /// A program's text is malformed.
    #[error(transparent)]
    Syntax(#[from] SpatialReject),

    /// The checker refused a lowered program.
    #[error(transparent)]
    Uncertified(#[from] Box<Fault>),

    /// A bundle could not be read or written.
    #[error(transparent)]
    Bundle(#[from] BundleError),

    /// A card or a deployment was refused.
    #[error(transparent)]
    Plan(#[from] PlanError),

    /// The model's layout is larger than the machine's memory.
    #[error("the model does not fit in memory ({0})")]
    TooLarge(Room),

    /// One of the models that are to be served together is larger than the memory that they were given. They count from 1.
    #[error("model {number} needs {} MiB, and the limit is {} MiB", .needed.div_ceil(1 << 20), .limit >> 20)]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    PastMemoryLimit { number: usize, needed: u64, limit: u64 },

    /// A GPU was asked for, and cannot be used.
    #[error("cannot use a GPU: {0}")]
    NoGpu(GpuRefusal),

    /// Another rank of a tensor parallel group could not start.
    #[error("rank {chip}: {cause}")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    OnChip { chip: usize, cause: String },

    /// The model cannot be split over the ranks of this job.
    #[error("cannot run as an MPI job: {0}")]
    Mpi(String),

    /// The options ask for another number of ranks than the MPI job has.
    #[error("cannot run as an MPI job: it has {ranks} ranks, and the model is set up for {asked}")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    JobSize { ranks: usize, asked: usize },

    /// The ranks of an MPI job were given different options, or chose different ones to fit their memory.
    #[error("cannot run as an MPI job: rank {rank} has other settings than rank 0; give every rank the same")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    OtherSettings { rank: usize },

    /// The whole model's weights were needed of a bundle that has only each rank's slices.
    #[error("this bundle holds each rank's slices, and no whole weights; use the checkpoint")]
    SplitBundle,

    /// A pass failed, in the device or in a kernel. That ends every running answer.
    #[error(transparent)]
    Pass(Arc<EngineError>),

    /// New weights cannot take the place of a served model's.
    #[error("the new model has another {0}; start the server again for that")]
    OtherShape(&'static str),

    /// A draft model cannot draft for this one.
    #[error("the draft model does not suit: {0}; use a smaller model of the same family")]
    UnfitDraft(String),

    /// A bundle was asked to draft by multi-token prediction, or to hold the layer for that.
    #[error("a bundle holds no layer for multi-token prediction; use the checkpoint")]
    NoMtpInBundle,

    /// A bundle was asked for other weights or another program than it holds.
    #[error("a bundle's program, formats and ranks are fixed")]
    FixedInBundle,

    /// YaRN was asked of an edited program, which has its own RoPE tables.
    #[error("YaRN cannot be added to a program's text; print the program with YaRN, and edit that")]
    YarnWithProgram,

    /// A control vector's file could not be read, or does not suit the model.
    #[error("cannot use the control vector {path}: {problem}")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    ControlVector { path: String, problem: String },

    /// A strength was given, and nothing steers the program.
    #[error("the program has no steering vector")]
    NothingToScale,

    /// A position to capture is not in its prompt. One below 0 counts from the end.
    #[error("a prompt of {tokens} tokens has no position {position}")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    NoSuchPosition { position: isize, tokens: usize },

    /// A LoRA adapter could not be read, or does not suit the model.
    #[error("cannot use the adapter {adapter}: {cause}")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    Adapter { adapter: String, cause: Box<Error> },

    /// Two adapters have this name.
    #[error("two adapters have the name {0:?}; give each its own")]
    SameAdapterName(String),

    /// The program does not read one of an adapter's matrices, so it would run without the adapter.
    #[error("the program does not read the adapter's `{0}`; print the program with the adapter, and edit that")]
    UnusedAdapter(String),

    /// Adapters with names were given where no request could choose one.
    #[error("only a generative model that runs from its checkpoint can have adapters for requests to choose")]
    NoChoiceOfAdapter,

    /// The model has no adapter of the name that a request asks for.
    #[error("the model has no adapter named {:?}; its adapters are {known:?}", format!("{name:.100}"))]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    UnknownAdapter { name: String, known: Vec<String> },

    /// A prompt has an image, and the model cannot see, for this reason.
    #[error("the model cannot take images: {0}")]
    NoImages(Arc<str>),

    /// One of a prompt's images was refused. They count from 1.
    #[error("image {number} cannot be used: {cause}")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    Image { number: usize, cause: ImageError },

    /// The kernels and the f64 reference disagree.
    #[error("{cut} ({kind}) differs from the f64 reference by {error:.1e}, past the limit of {limit:.0e}")]
    Differs {
        /// Where.
        cut: Cut,
        /// Its kind's name.
        kind: String,
        /// The relative error.
        error: f64,
        /// What was allowed.
        limit: f64,
    },

    /// A prompt, a sampling setting or the model's logits were refused.
    #[error(transparent)]
    Text(#[from] TextError),

    /// The model runs on token ids only, because its text files could not be read when it was loaded.
    #[error(transparent)]
    NoText(Arc<TextError>),

    /// A conversation was given to a model that has no chat template.
    #[error("the model has no chat template; use an instruction-tuned model, or send a raw prompt")]
    NoTemplate,

    /// Tokens or scores were asked of a program whose head computes no logits.
    #[error("the program's head computes no logits, so it cannot generate or score text; use one whose head does")]
    HeadWithoutLogits,

    /// A model was asked for what it is not made for.
    #[error("this is {}, and {} is needed", .found.noun(), .wanted.noun())]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    OtherPurpose { found: Purpose, wanted: Purpose },

    /// The edited program of an embedding model or a reranker has lost its output.
    #[error("the program's head has no `output {}`, so there is nothing to pool", laminar_ir::ports::TO_POOL)]
    NothingToPool,

    /// A text to embed, or a pair to score, has more tokens than the context.
    #[error("the text at index {index} has {tokens} tokens, and the limit is {limit}")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    TextTooLong { index: usize, tokens: usize, limit: usize },

    /// The checkpoint has no prompt of the name that was asked for.
    #[error("the model has no prompt named {:?}; its prompts are {known:?}", format!("{name:.100}"))]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    UnknownPrompt { name: String, known: Vec<String> },

    /// An embedding or a score came out as NaN or infinite.
    #[error("the model's result is not a finite number; its weights may be damaged")]
    NonFiniteResult,

    /// The caller stopped waiting for a request to be prepared.
    #[error("the request was given up while it was being prepared")]
    GaveUp,

    /// There is no token to start from.
    #[error("the prompt has no tokens; give at least one")]
    EmptyPrompt,

    /// The checkpoint's limit on length leaves no room for an answer, and the request sets no other.
    #[error(
        "the prompt has {tokens} tokens, and the checkpoint's `max_length` is {max_length}; give the answer a limit of \
         its own, with `max_tokens` in a request"
    )]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    PastMaxLength { tokens: usize, max_length: usize },

    /// A text to score does not fill one chunk.
    #[error("the text has {tokens} tokens, fewer than one chunk of {ctx}")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    ShortText { tokens: usize, ctx: usize },

    /// A chunk this short has no token to score.
    #[error("a chunk of length {ctx} has no token to score")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    ShortChunk { ctx: usize },

    /// The tokenizer gave a token that the model cannot predict.
    #[error("the text has token {token}, but the model has only {logits} logits; use the model's own tokenizer")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    NoLogit { token: u32, logits: usize },

    /// A baseline's predictions cannot be compared with the model's.
    #[error("the baseline has another vocabulary: {difference}; give a checkpoint of the same model")]
    #[allow(missing_docs, reason = "the message shows what its fields are")]
    OtherVocabulary { difference: String },
}

impl Error {
    /// Refuses a model that is not for the `wanted` purpose.
    #[doc(hidden)]
    pub fn check_purpose(found: Purpose, wanted: Purpose) -> Result<(), Self> {
        if found == wanted { Ok(()) } else { Err(Self::OtherPurpose { found, wanted }) }
    }
}

/// Why a GPU cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
#[non_exhaustive]
pub struct GpuRefusal {
    /// The reason, in words.
    pub cause: String,
    /// The kind of reason, if another setting would cure it.
    pub problem: Option<SetupProblem>,
}

impl From<FormatError> for Error {
    fn from(error: FormatError) -> Self {
        Self::Engine(error.into())
    }
}

impl From<ModelError> for Error {
    fn from(error: ModelError) -> Self {
        Self::Engine(error.into())
    }
}

impl From<GraphError> for Error {
    fn from(error: GraphError) -> Self {
        Self::Engine(error.into())
    }
}
