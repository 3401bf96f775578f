//! The tensors of a graph.

use std::fmt::{self, Display, Formatter};

use laminar_formats::Storage;
use serde::{Deserialize, Serialize};

/// The name of the input that holds each row's token id.
pub const TOKENS: &str = "tokens";
/// The name of the input that holds each row's position, for learned position embeddings.
pub const POSITIONS: &str = "positions";
/// The name of the residual stream, which the embedding defines, layers update in place, and the head reads.
pub const RESIDUAL: &str = "x";
/// The name of the output that tokens are sampled from.
pub const LOGITS: &str = "logits";

/// A matrix of numbers in a graph. An activation's shape is that of one row of a pass.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tensor {
    /// Its size.
    pub shape: Shape,
    /// Who gives it its values, and how long they last.
    pub role: Role,
    /// What sort of values it holds.
    pub kind: TensorKind,
    /// Where a constant's values live; unplaced for other roles.
    pub storage: Storage,
}

impl Tensor {
    pub(crate) fn new(shape: Shape, role: Role, kind: TensorKind) -> Self {
        Self { shape, role, kind, storage: Storage::Unplaced }
    }

    /// Whether this tensor, called `name`, is a KV cache that several layers may read. Only a layer's own names have a `/`.
    pub fn is_shared_cache(&self, name: &str) -> bool {
        self.kind == TensorKind::State && !name.contains('/')
    }

    /// Whether this tensor, called `name`, is an input or an output beyond those that every decoder has.
    pub fn is_port(&self, name: &str) -> bool {
        let crosses_cuts = matches!(self.role, Role::Input | Role::Output);
        crosses_cuts && self.kind == TensorKind::Activation && name != RESIDUAL && name != LOGITS
    }
}

/// The size of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    /// Rows: 1 for a vector.
    pub rows: usize,
    /// Columns.
    pub cols: usize,
}

impl Shape {
    /// No tensor has more rows or columns, so that products of a few sizes cannot overflow.
    const MAX_SIDE: usize = 1 << 26;

    pub(crate) fn check(self) -> Result<(), String> {
        if [self.rows, self.cols].iter().all(|side| (1..=Self::MAX_SIDE).contains(side)) {
            return Ok(());
        }
        Err(format!("each side of a shape must be from 1 to {}", Self::MAX_SIDE))
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.rows {
            1 => write!(f, "[{}]", self.cols),
            rows => write!(f, "[{rows}, {}]", self.cols),
        }
    }
}

/// Who gives a tensor its values, and how long they last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Given to the cut.
    Input,
    /// A weight.
    Constant,
    /// Computed and used within the cut.
    Activation,
    /// Kept from step to step, for each sequence.
    State,
    /// Computed by the cut, for later cuts or for the caller.
    Output,
}

/// What sort of values a tensor holds. Each operand of an op accepts only some sorts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TensorKind {
    /// Weights, which all sequences share.
    Constant,
    /// A sequence's KV cache or recurrent state.
    State,
    /// The first columns of a KV cache's rows. It has no memory of its own.
    CacheView,
    /// A whole number for each row of the pass: its token or its position.
    Ids,
    /// Numbers for each row of the pass.
    Activation,
    /// The experts that each row has chosen, and their weights. The shape is `[choices, experts]`.
    Routing,
    /// Numbers for each of a row's chosen experts. The shape is `[choices, width]`.
    ExpertActivation,
}

impl Display for TensorKind {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Constant => "a constant",
            Self::State => "state",
            Self::CacheView => "a slice of a cache",
            Self::Ids => "the token ids",
            Self::Activation => "an activation",
            Self::Routing => "a routing",
            Self::ExpertActivation => "an activation of experts",
        })
    }
}
