//! `attention(q, keys, values, sinks?)`: softmax attention over a KV cache, which is causal unless `bidirectional`, or
//! within `spans`.
//!
//! With fewer KV heads than query heads, it is grouped-query attention (GQA). With one KV head whose values are a slice
//! of its keys, it is multi-head latent attention (MLA) in the absorbed form. A sink is a score for each head that takes
//! probability and gives no value.
//!
//! `sparse_attention(q, keys, values, picks)` reads only the positions in a row's `picks`, which `select` gives. It takes no more
//! of them than the row has positions up to its own, and skips any that is not one of those.

use super::definition::shape_rule::{Ruling, activation, expect, named, require, split};
use super::definition::values::{dot, head_of, softmax};
use super::definition::{
    Argument, Class, Dependence, Footprint, Heads, Macs, Operator, Parameter, Rows, Sharding, Split, StateUse, Tiling,
    Usage,
};
use crate::TensorKind::{Activation, CacheView, Constant, State};
use crate::{HEAD_PAD, Mask, Merging, PAGE_TOKENS, Shape, Tensor};

/// The most queries that an attention tile holds in its site's scratch at once.
pub const QUERY_BATCH: usize = 64;
/// The keys that it holds there as f32, and the columns of a page's values.
pub(super) const STAGED_KEYS: usize = 16;
const STAGED_COLUMNS: usize = 64;

/// The scratch of a batch of queries, for keys and values of these padded widths.
pub(super) fn batch_floats(key: usize, value: usize) -> usize {
    // For each query: itself, its sum of values, and its scores in one block of the cache.
    let queries = QUERY_BATCH * (key + value + PAGE_TOKENS);
    queries + (STAGED_KEYS * key).max(PAGE_TOKENS * STAGED_COLUMNS)
}

pub(super) struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    /// Multiplies the scores.
    pub scale: f64,
    /// The sliding window: how many positions a query sees, its own included.
    pub window: Option<usize>,
    /// Whether a query sees its whole sequence, all of which must then be in one pass.
    pub bidirectional: bool,
    /// Whether a query sees the rest of its row's span. The f64 reference has no spans.
    pub spans: bool,
    /// Whether the last operand is the picks.
    pub is_sparse: bool,
}

impl Operator for Attention {
    fn parameters(&self) -> &'static [Parameter] {
        if self.is_sparse {
            return const {
                &[
                    Parameter::required("q", &[Activation], Usage::Read),
                    Parameter::required("keys", &[State], Usage::ReadPositions),
                    Parameter::required("values", &[State, CacheView], Usage::ReadPositions),
                    Parameter::required("picks", &[Activation], Usage::Read),
                ]
            };
        }
        const {
            &[
                Parameter::required("q", &[Activation], Usage::Read),
                Parameter::required("keys", &[State], Usage::ReadPositions),
                Parameter::required("values", &[State, CacheView], Usage::ReadPositions),
                Parameter::optional("sinks", &[Constant], Usage::Read),
            ]
        }
    }

    fn class(&self) -> Class {
        Class::Attention
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [q, keys, values] = named(ins);
        let Self { heads, kv_heads, .. } = *self;
        require!(kv_heads > 0 && heads.is_multiple_of(kv_heads), "kv_heads must divide heads");
        require!(self.window != Some(0), "a window holds at least the row's own position");
        require!(!self.bidirectional || self.window.is_none(), "bidirectional attention takes no window");
        require!(!self.bidirectional || !self.spans, "bidirectional attention takes no spans");
        require!(values.kind != CacheView || kv_heads == 1, "values are a slice only where kv_heads is 1");
        expect("the keys", keys, 1, split("the queries", q.shape.cols, heads)? * kv_heads)?;
        if let Some(sinks) = ins.get(3).filter(|_| !self.is_sparse) {
            expect("the sinks", sinks, 1, heads)?;
        }
        activation(split("the values", values.shape.cols, kv_heads)? * heads)
    }

    fn footprint(&self, ins: &[Shape], width: usize) -> Footprint {
        let [q, keys, values] = named(ins);
        let Self { heads, kv_heads, .. } = *self;
        let padded_head = |cache: Shape| (cache.cols / kv_heads).next_multiple_of(HEAD_PAD);
        let (on_last, gathered) = if self.is_sparse {
            (Dependence::whole(width, ins[3]), PAGE_TOKENS * (padded_head(keys) + padded_head(values)))
        } else {
            (Dependence { result: width / heads, operand: 1 }, 0)
        };
        Footprint {
            width,
            grain: width / heads,
            dependences: vec![
                Dependence::by_head(heads, width, q),
                Dependence::by_head(kv_heads, width, keys),
                Dependence::by_head(kv_heads, width, values),
                on_last,
            ],
            tiling: Tiling::Heads { group: heads / kv_heads },
            needs_all_rows: false,
            scratch_floats: batch_floats(padded_head(keys), padded_head(values)) + gathered,
        }
    }

    fn macs(&self, ins: &[Shape], width: usize) -> Macs {
        let [q] = named(ins);
        Macs::PerVisiblePosition(q.cols + width)
    }

    fn state(&self, ins: &[Shape]) -> StateUse {
        let mask = match *self {
            Self { is_sparse: true, .. } => Mask::Picked(ins[3].cols),
            Self { bidirectional: true, .. } => Mask::Bidirectional,
            Self { spans: true, .. } => Mask::Spans,
            _ => Mask::Causal,
        };
        StateUse::ReadsCache { heads: self.kv_heads, window: self.window, mask, merging: Merging::Softmax }
    }

    fn sharding(&self, _ins: &[Shape]) -> Sharding {
        let heads = Heads { count: self.heads, groups: self.kv_heads, is_tiled: false, by_key_head: &[1, 2] };
        Sharding { split: Split::Heads(heads), leader: 0, counts: &[("heads", 0), ("kv_heads", 1)], linear_in: &[] }
    }

    fn evaluate(&self, ins: &[&Argument]) -> Rows {
        let [q, keys, values] = named(ins);
        let Self { heads, kv_heads, scale, window, bidirectional, .. } = *self;
        let attend = |position: usize, head: usize| {
            let end = if bidirectional { keys.rows().len() } else { position + 1 };
            let visible = if self.is_sparse {
                let picks = ins[3].rows()[position].iter().take(end);
                Vec::from_iter(picks.filter(|pick| (0.0..end as f64).contains(*pick)).map(|pick| *pick as usize))
            } else {
                Vec::from_iter(end.saturating_sub(window.unwrap_or(usize::MAX))..end)
            };
            let kv_head = head / (heads / kv_heads);
            let query = head_of(&q.rows()[position], head, heads);
            let score = |seen: &usize| scale * dot(query, head_of(&keys.rows()[*seen], kv_head, kv_heads));
            let sink = ins.get(3).filter(|_| !self.is_sparse).map(|sinks| sinks.constant()[head]);
            let scores = Vec::from_iter(visible.iter().map(score).chain(sink));

            let mut sums = vec![0.0; values.shape.cols / kv_heads];
            for (seen, probability) in visible.into_iter().zip(softmax(&scores)) {
                for (sum, value) in sums.iter_mut().zip(head_of(&values.rows()[seen], kv_head, kv_heads)) {
                    *sum += probability * value;
                }
            }
            sums
        };
        q.map_rows(|position, _| (0..heads).flat_map(|head| attend(position, head)).collect())
    }
}
