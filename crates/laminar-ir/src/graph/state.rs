//! What a state tensor is, which follows from the ops that use it.

use super::{Op, TensorGraph};
use crate::{Role, StateKind, StateUse};

impl TensorGraph {
    /// What the state tensor `name` is, or why its uses make no sense together.
    pub fn state_kind(&self, name: &str) -> Result<StateKind, String> {
        let uses_it = |op: &&Op| op.inputs.iter().any(|input| self.viewed(input) == name) && !self.is_view(op);
        let mut uses = self.ops.iter().filter(uses_it).map(|op| op.kind.operator().state(&self.shapes(op)));
        // An earlier layer has appended to a cache that is an input.
        let is_input = self.tensors.get(name).is_some_and(|tensor| tensor.role == Role::Input);
        let first_use = if is_input { Some(StateUse::AppendsToCache) } else { uses.next() };
        let mut kind = match first_use.ok_or("no op uses it")? {
            StateUse::Owns(kind) => Some(kind),
            StateUse::AppendsToCache => None,
            StateUse::ReadsCache { .. } | StateUse::Stateless => {
                return Err("an attention reads it before a row is appended".into());
            }
        };
        for later in uses {
            let StateUse::ReadsCache { heads, window, .. } = later else { return Err("two ops update it".into()) };
            let window = match kind {
                None => window,
                Some(StateKind::Cache { heads: known_heads, window: known_window, .. }) if known_heads == heads => {
                    window.zip(known_window).map(|(a, b)| a.max(b))
                }
                Some(_) => return Err("its readers disagree on what it is".into()),
            };
            kind = Some(StateKind::Cache { heads, width: self.tensors[name].shape.cols / heads, window });
        }
        kind.ok_or_else(|| "no attention reads it".into())
    }
}
