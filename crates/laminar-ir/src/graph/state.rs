//! What a state tensor is, which follows from the ops that use it.

use serde::{Deserialize, Serialize};

use super::TensorGraph;
use crate::OpKind;

/// What a state tensor holds for one sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StateKind {
    /// A row for each position, which attention reads.
    Cache {
        /// Key or value heads.
        heads: usize,
        /// The width of one.
        width: usize,
        /// How many positions any reader sees, if that is bounded.
        window: Option<usize>,
    },
    /// The last few inputs of a convolution.
    Ring {
        /// The convolution's width.
        channels: usize,
        /// How many positions it sees.
        taps: usize,
    },
    /// A matrix for each head of a delta rule, and a log of tentative rows.
    Recurrent {
        /// Value heads.
        heads: usize,
        /// The width of a key head.
        key: usize,
        /// The width of a value head.
        value: usize,
    },
}

impl TensorGraph {
    /// What the state tensor `name` is, or why its uses make no sense together.
    pub fn state_kind(&self, name: &str) -> Result<StateKind, String> {
        let uses = |op: &&crate::Op| op.inputs.iter().any(|input| self.viewed(input) == name);
        let mut uses = self.ops.iter().filter(uses).filter(|op| !matches!(op.kind, OpKind::Slice { .. }));
        let first = uses.next().ok_or("no op uses it")?;
        let shape = self.tensors[name].shape;
        let mut kind = match first.kind {
            OpKind::Conv {} => Some(StateKind::Ring { channels: shape.cols, taps: shape.rows }),
            OpKind::Delta { .. } => {
                let heads = self.tensors[&first.inputs[3]].shape.cols;
                Some(StateKind::Recurrent { heads, key: shape.rows, value: shape.cols / heads })
            }
            OpKind::Append {} => None,
            _ => return Err("an attention reads it before a row is appended".into()),
        };
        for op in uses {
            let OpKind::Attention { kv_heads, window, .. } = op.kind else { return Err("two ops update it".into()) };
            let window = match kind {
                None => window,
                Some(StateKind::Cache { heads, window: other, .. }) if heads == kv_heads => {
                    window.zip(other).map(|(a, b)| a.max(b))
                }
                _ => return Err("its readers disagree on what it is".into()),
            };
            kind = Some(StateKind::Cache { heads: kv_heads, width: shape.cols / kv_heads, window });
        }
        kind.ok_or_else(|| "no attention reads it".into())
    }
}
