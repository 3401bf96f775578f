//! What a state tensor is, which follows from the ops that use it.

use super::{Op, TensorGraph};
use crate::{Mask, Merging, Role, StateKind, StateUse};

impl TensorGraph {
    /// What the state tensor `name` is, or why its uses make no sense together.
    pub fn state_kind(&self, name: &str) -> Result<StateKind, String> {
        let uses_it = |op: &&Op| op.inputs.iter().any(|input| self.viewed(input) == name) && !self.is_view(op);
        let mut uses = self.ops.iter().filter(uses_it).map(|op| (op, op.kind.operator().state(&self.shapes(op))));
        // An earlier layer has appended to a cache that is an input.
        let is_input = self.tensors.get(name).is_some_and(|tensor| tensor.role == Role::Input);
        let first_use = if is_input { Some(StateUse::AppendsToCache) } else { uses.next().map(|(_, usage)| usage) };
        let mut kind = match first_use.ok_or("no op uses it")? {
            StateUse::Owns(kind) => Some(kind),
            StateUse::AppendsToCache => None,
            StateUse::ReadsCache { .. } | StateUse::Stateless => {
                return Err("an attention reads it before a row is appended".into());
            }
        };
        for (op, later) in uses {
            let StateUse::ReadsCache { heads, window, mask, merging } = later else {
                return Err("two ops update it".into());
            };
            let width = self.tensors[name].shape.cols / heads;
            let read_as = match (mask, merging) {
                (Mask::Compressed(summaries), _) => match [1, 2].map(|operand| op.inputs[operand] == name) {
                    [true, true] => return Err("it is read both as recent positions and as summaries".into()),
                    [true, false] => StateKind::Cache { heads, width, window: Some(summaries.window) },
                    [false, _] => StateKind::GroupCache { width, group: summaries.group },
                },
                (_, Merging::Highest(group @ 2..)) => StateKind::GroupCache { width, group },
                (_, Merging::Highest(_) | Merging::Softmax) => StateKind::Cache { heads, width, window },
            };
            kind = Some(match (kind.unwrap_or(read_as), read_as) {
                (StateKind::Cache { heads: known, window: known_window, .. }, StateKind::Cache { window, .. })
                    if known == heads =>
                {
                    StateKind::Cache { heads, width, window: window.zip(known_window).map(|(a, b)| a.max(b)) }
                }
                (known, _) if known == read_as => known,
                _ => return Err("its readers disagree on what it is".into()),
            });
        }
        kind.ok_or_else(|| "no attention reads it".into())
    }
}
