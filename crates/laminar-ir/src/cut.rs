//! The parts that a program is cut into, and what makes two of them the same.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A part of a model's program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cut {
    /// The whole forward pass.
    Step,
    /// From the program's inputs to the residual stream.
    Embedding,
    /// The layer at this place, counted from 0.
    Layer(usize),
    /// From the residual stream to the logits, or to other outputs.
    Head,
    /// The pass that drafts a token by multi-token prediction: the draft layer, and then the draft head.
    DraftStep,
    /// From a token, and the hidden state that chose it, to the residual stream.
    DraftLayer,
    /// From that stream to the logits of the token after.
    DraftHead,
}

impl Cut {
    /// The step that runs this cut. A pass runs one step.
    #[doc(hidden)]
    #[must_use]
    pub fn step(self) -> Self {
        match self {
            Self::Step | Self::Embedding | Self::Layer(_) | Self::Head => Self::Step,
            Self::DraftStep | Self::DraftLayer | Self::DraftHead => Self::DraftStep,
        }
    }

    /// Whether it is a whole step.
    #[doc(hidden)]
    pub fn is_step(self) -> bool {
        self == self.step()
    }

    /// Whether `other` is this cut, or a part of it.
    #[doc(hidden)]
    pub fn contains(self, other: Self) -> bool {
        self == other || self == other.step()
    }

    /// Whether it may have state, and ops that depend on the position.
    #[doc(hidden)]
    pub fn is_layer(self) -> bool {
        matches!(self, Self::Layer(_) | Self::DraftLayer)
    }

    /// Whether it runs only over the rows that need logits.
    #[doc(hidden)]
    #[inline]
    pub fn is_head(self) -> bool {
        matches!(self, Self::Head | Self::DraftHead)
    }

    /// The indices of its own among a program's `stages`, each of which is of the cut that `cut_of` gives.
    #[doc(hidden)]
    pub fn range_in<T>(self, stages: &[T], cut_of: impl Fn(&T) -> Self) -> Range<usize> {
        let is_own = |stage: &T| self.contains(cut_of(stage));
        let start = stages.iter().position(is_own).unwrap_or(0);
        let end = stages.iter().rposition(is_own).map_or(0, |last| last + 1);
        start..end
    }
}

impl Display for Cut {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Step => f.write_str("step"),
            Self::Embedding => f.write_str("embedding"),
            Self::Layer(i) => write!(f, "layer {i}"),
            Self::Head => f.write_str("head"),
            Self::DraftStep => f.write_str("draft step"),
            Self::DraftLayer => f.write_str("draft layer"),
            Self::DraftHead => f.write_str("draft head"),
        }
    }
}

/// A cut, and a hash of its canonical text. Cuts that differ only in the names of their weights and of their local
/// tensors have the same hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// Which cut.
    pub cut: Cut,
    /// The BLAKE3 hash of its canonical text, in hexadecimal.
    pub hash: String,
}
