//! Prefixes as tokens within a scope.

use std::sync::Arc;

/// Tokens whose state is held somewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Prefix {
    /// The scope of the request that computed them. No other scope may reuse them.
    pub scope: Arc<str>,
    pub tokens: Vec<u32>,
}

impl Prefix {
    /// How many of `tokens` a request of this `scope` has in common with it.
    pub fn shared_with(&self, scope: &str, tokens: &[u32]) -> usize {
        if *self.scope == *scope { common_prefix_len(&self.tokens, tokens) } else { 0 }
    }

    /// Whether such a request begins with all of it.
    pub fn begins(&self, scope: &str, tokens: &[u32]) -> bool {
        *self.scope == *scope && tokens.starts_with(&self.tokens)
    }
}

/// The length of what `a` and `b` both start with.
pub(crate) fn common_prefix_len(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
