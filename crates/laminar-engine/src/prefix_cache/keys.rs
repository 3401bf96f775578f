//! The names under which one model's prefixes are stored on disk.

use laminar_formats::{EntryKey, EntryKind, PrefixStore};

/// A store, and what sets this model's entries apart from any other's.
pub(crate) struct Disk {
    pub(super) store: PrefixStore,
    /// A hash of all but the tokens and the scope that could change an entry's bits.
    identity: blake3::Hash,
}

impl Disk {
    pub fn new(store: PrefixStore, identity: blake3::Hash) -> Self {
        Self { store, identity }
    }

    /// The keys of the prefixes of `tokens` that end at `positions`, which ascend.
    pub(super) fn keys(
        &self,
        kind: EntryKind,
        scope: &str,
        tokens: &[u32],
        positions: impl IntoIterator<Item = usize>,
    ) -> Vec<EntryKey> {
        let mut hasher = blake3::Hasher::new_keyed(self.identity.as_bytes());
        hasher.update(blake3::hash(scope.as_bytes()).as_bytes());
        let mut hashed = 0;
        let key = |position: usize| {
            hasher.update(bytemuck::cast_slice(&tokens[hashed..position]));
            hashed = position;
            EntryKey { kind, position, digest: hasher.finalize() }
        };
        positions.into_iter().map(key).collect()
    }

    /// The keys of the entries of this `kind` that are stored along `tokens`, in order.
    pub(super) fn stored(&self, kind: EntryKind, scope: &str, tokens: &[u32]) -> Vec<EntryKey> {
        let positions = self.store.positions(kind).into_iter().take_while(|position| *position <= tokens.len());
        let mut keys = self.keys(kind, scope, tokens, positions);
        keys.retain(|key| self.store.contains(key));
        keys
    }
}
