//! How KV caches and recurrent state lie in a page of the pool, or in a sequence's region.

use serde::{Deserialize, Serialize};

use super::numerics::{CacheFormat, EngineNumerics, StateFormat};

/// How many rows of a sequence may be tentative at once, as the draft tokens of speculative decoding are.
pub const MAX_TENTATIVE: usize = 16;
/// The positions in a page of the KV cache. Attention sums page by page, and a sliding window's ring is whole pages long.
pub const PAGE_TOKENS: usize = 64;
/// A head's row in a cache or a recurrent state is padded with zeros to a multiple of this many elements.
pub const HEAD_PAD: usize = 32;

/// What a state tensor holds for one sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StateKind {
    /// A KV cache: a row for each position, which attention reads.
    Cache {
        /// Key or value heads.
        heads: usize,
        /// The width of one.
        width: usize,
        /// The longest sliding window of any reader, if all have one.
        window: Option<usize>,
    },
    /// An indexer's cache, or one of summaries. It has one head, and keeps only the last position of each group of positions.
    GroupCache {
        /// The width of a row.
        width: usize,
        /// The positions in a group, which are more than one.
        group: usize,
    },
    /// The last few inputs of a convolution.
    Ring {
        /// The convolution's width.
        channels: usize,
        /// How many positions it sees.
        taps: usize,
    },
    /// A matrix for each head of a delta rule or a state-space layer, and a log of tentative rows.
    Recurrent {
        /// Value heads.
        heads: usize,
        /// The width of a key head.
        key: usize,
        /// The width of a value head.
        value: usize,
    },
    /// The same, where each of a key's channels has a decay of its own.
    #[allow(missing_docs, reason = "those of `Recurrent`")]
    RecurrentByChannel { heads: usize, key: usize, value: usize },
}

/// The shape in bytes of one state tensor, or of one page's part of it: for each head in turn, `slots` rows, then its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateShape {
    /// Heads. A convolution's ring has one.
    pub heads: usize,
    /// Rows of a head. In a cache or a ring, position `p` is in row `p % slots`.
    pub slots: usize,
    /// Bytes of a row.
    pub row: usize,
    /// Bytes of each of a head's [`MAX_TENTATIVE`] log entries: the key, the value, beta and the decays, as f32.
    pub entry: usize,
    /// Whether it lies in the pool's pages, and is reached through a sequence's page table.
    pub is_paged: bool,
}

impl StateShape {
    /// Bytes of one head.
    pub fn head(&self) -> usize {
        self.slots.saturating_mul(self.row).saturating_add(MAX_TENTATIVE * self.entry)
    }

    /// Bytes of the whole tensor.
    pub fn bytes(&self) -> u64 {
        (self.heads as u64).saturating_mul(self.head() as u64)
    }
}

impl StateKind {
    /// If it is a cache: the width of one head, and how many positions share a row.
    #[doc(hidden)]
    #[inline]
    pub fn cache_row(self) -> Option<(usize, usize)> {
        match self {
            Self::Cache { width, .. } => Some((width, 1)),
            Self::GroupCache { width, group } => Some((width, group)),
            Self::Ring { .. } | Self::Recurrent { .. } | Self::RecurrentByChannel { .. } => None,
        }
    }

    /// The state's shape for sequences of up to `ctx` positions, run up to `max_rows` at a time.
    ///
    /// A KV cache that must hold every position is paged. All other state is overwritten by later positions.
    pub fn shape(self, numerics: EngineNumerics, ctx: usize, max_rows: usize) -> StateShape {
        let pad = |width: usize| width.next_multiple_of(HEAD_PAD);
        let cache_row = |width: usize| match numerics.cache {
            CacheFormat::F32 => 4 * pad(width),
            CacheFormat::F16 => 2 * pad(width),
            CacheFormat::Int8 | CacheFormat::Int8Hadamard => pad(width) / HEAD_PAD * (HEAD_PAD + 4),
        };
        match self {
            Self::Cache { heads, width, window } => {
                // A pass stores all its rows before any is read, and rejected draft tokens must leave the window whole.
                let ring = window.map_or(ctx, |window| window.saturating_add(max_rows.max(MAX_TENTATIVE)));
                let row = cache_row(width);
                let slots = ring.min(ctx).next_multiple_of(PAGE_TOKENS);
                let is_paged = slots >= ctx;
                StateShape { heads, slots: if is_paged { PAGE_TOKENS } else { slots }, row, entry: 0, is_paged }
            }
            Self::GroupCache { width, group } => StateShape {
                heads: 1,
                slots: PAGE_TOKENS.div_ceil(group),
                row: cache_row(width),
                entry: 0,
                is_paged: true,
            },
            Self::Ring { channels, taps } => {
                StateShape { heads: 1, slots: taps + MAX_TENTATIVE, row: 4 * channels, entry: 0, is_paged: false }
            }
            Self::Recurrent { heads, key, value } | Self::RecurrentByChannel { heads, key, value } => {
                let decays = if matches!(self, Self::Recurrent { .. }) { 1 } else { key };
                let element = if numerics.state == StateFormat::F16 { 2 } else { 4 };
                StateShape {
                    heads,
                    slots: key,
                    row: element * pad(value),
                    entry: 4 * (key + value + 1 + decays).next_multiple_of(16),
                    is_paged: false,
                }
            }
        }
    }
}
