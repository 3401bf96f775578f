//! The words in which prefix caching tells a back end what to do with its KV cache.

/// A copy of the state that later positions overwrite: sliding windows, convolutions' rings and recurrent state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateSlot {
    /// The state that this sequence's passes work on. It outlasts the sequence's pages.
    Live(usize),
    /// One of the snapshots, which all sequences share.
    Snapshot(usize),
}

/// A change to who holds a page, or a copy of state.
///
/// No edit can make a pass unsafe. It is for the caller to give a sequence pages and state of the same tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "fields are described on their variants")]
pub enum CacheEdit {
    /// Keeps a page that a sequence holds as it is, even once no sequence does. Whoever writes to it gets a copy.
    Keep { page: u32 },
    /// Stops keeping a page.
    Release { page: u32 },
    /// Empties a sequence's page table.
    Detach { sequence: usize },
    /// Puts a kept page at `index` of a sequence's table, in place of another or at the end.
    Attach { sequence: usize, index: usize, page: u32 },
    /// Adds a free page to the end of a sequence's table.
    Allocate { sequence: usize },
    /// Has a sequence go on from `position`, which its table covers, with a copy of the state `from` that slot.
    Resume { sequence: usize, from: StateSlot, position: usize },
    /// Copies a sequence's state to the snapshot numbered `slot`.
    Snapshot { sequence: usize, slot: usize },
}

/// A piece of the KV cache that can be stored elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "fields are described on their variants")]
pub enum CachePart {
    /// A page. One that is written must have one owner.
    Page(u32),
    /// The live state of a sequence that stands at `position`, with no tentative row.
    State { sequence: usize, position: usize },
}
