//! An op's sort of work, its price and its use of state.

use laminar_model::Rope;

use crate::{Mask, Merging, StateKind, Summaries};

/// What sort of work an op is. The planner prices each sort at a rate of its own, and kinds of layer are named by them.
#[derive(Clone, Debug, PartialEq)]
pub enum Class {
    /// Cheap work on each row by itself: arithmetic, activations, norms and copies.
    Rowwise,
    /// The same, where the row's position matters.
    Positional,
    /// The same, with each row's angles from this RoPE table.
    Rotation(Rope),
    /// An embedding table's rows.
    Lookup,
    /// A product with a matrix of weights.
    Product,
    /// Softmax attention over a KV cache.
    Attention,
    /// The choice of the positions that a sparse attention reads.
    Indexer,
    /// A convolution along the positions.
    Convolution,
    /// A recurrence along the positions, under the name that its layers go by.
    Recurrence(&'static str),
    /// The choice of each row's experts.
    Router,
    /// An exchange between the ranks of a tensor-parallel model.
    Collective(Collective),
}

/// What ranks make of each other's parts of a tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Collective {
    /// This many parts add up, in rank order.
    Sum(usize),
    /// Parts of these widths lie side by side.
    Gather(Vec<usize>),
}

impl Collective {
    /// The floats of one row that all ranks exchange, if this rank's part is `width` wide. Each part has the room of the widest.
    pub fn exchanged_floats(&self, width: usize) -> usize {
        match self {
            // An even width leaves room for a share of the columns to and from every rank.
            Self::Sum(ranks) => ranks.saturating_mul(width.next_multiple_of(2)),
            Self::Gather(widths) => widths.len().saturating_mul(widths.iter().copied().max().unwrap_or(0)),
        }
    }
}

/// An op's multiply-adds, over all the columns of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Macs {
    /// Too few to count beside the products.
    Negligible,
    /// This many for each row of the result. An activation of experts has a row for each choice.
    PerRow(usize),
    /// This many for each position that a row sees.
    PerVisiblePosition(usize),
    /// This many each time that recurrent state advances: for each row, and again for each accepted draft token.
    PerStateUpdate(usize),
}

/// What an op does with a sequence's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateUse {
    /// It reads and writes none.
    Stateless,
    /// It alone reads and writes state of this kind.
    Owns(StateKind),
    /// It stores rows in a KV cache, whose readers decide its heads and its length.
    AppendsToCache,
    /// It reads KV caches, and reduces over their positions. Its stage has a [reduction axis](crate::Reduction).
    ReadsCache {
        /// The heads that it cuts their rows into.
        heads: usize,
        /// How many positions a row sees, if that is bounded.
        window: Option<usize>,
        /// Which positions a row sees.
        mask: Mask,
        /// What it makes of them.
        merging: Merging,
    },
}

impl StateUse {
    /// Whether a row sees the later positions of its sequence too.
    pub fn is_bidirectional(self) -> bool {
        matches!(self, Self::ReadsCache { mask: Mask::Bidirectional, .. })
    }

    /// Whether each row reads positions of its own choice, which its neighbours need not share.
    pub fn is_sparse(self) -> bool {
        matches!(self, Self::ReadsCache { mask: Mask::Picked(_), .. })
    }

    /// What a row sees, if it sees summaries beside positions.
    pub fn summaries(self) -> Option<Summaries> {
        if let Self::ReadsCache { mask: Mask::Compressed(summaries), .. } = self { Some(summaries) } else { None }
    }

    /// How many summaries a pass reads of `stored` ones, if no two of its `rows` pick the same.
    pub fn summaries_read(self, stored: usize, rows: usize) -> usize {
        self.summaries().map_or(stored, |summaries| stored.min(summaries.max_count.saturating_mul(rows)))
    }

    /// The most positions of a KV cache that a row sees.
    pub fn visible_positions(self) -> usize {
        match self {
            Self::ReadsCache { mask: Mask::Picked(picks), .. } => picks,
            Self::ReadsCache { mask: Mask::Compressed(summaries), .. } => summaries.window,
            Self::ReadsCache { window, .. } => window.unwrap_or(usize::MAX),
            Self::Stateless | Self::Owns(_) | Self::AppendsToCache => 0,
        }
    }
}
