//! `select(q, keys, weights?)`: the indexer of a sparse attention, which picks the positions that each row will read.
//!
//! A position's score is the sum over the heads of `weight * relu(q · key)`. The `top` highest win, and on a tie the earlier.
//! With a `group`, whole groups of positions are picked, each by the key at its last position, and the positions after the last
//! whole group are always picked. The result lists the picks in order, and then has -1 in each place that is left.

use super::attention::STAGED_KEYS;
use super::definition::shape_rule::{Ruling, activation, expect, named, require, split};
use super::definition::values::{dot, head_of};
use super::definition::{
    Argument, Class, Dependence, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Tiling, Usage,
};
use crate::TensorKind::{Activation, State};
use crate::{HEAD_PAD, Mask, Merging, PAGE_TOKENS, QUERY_BATCH, Shape, Tensor};

/// The most that `top` and `group` may be, which is far more than any model has.
pub(super) const MAX_COUNT: usize = 1 << 16;

pub(super) struct Select {
    pub heads: usize,
    /// How many groups are picked.
    pub top: usize,
    pub group: usize,
}

impl Select {
    fn width(&self) -> usize {
        (self.top + 1) * self.group - 1
    }
}

impl Operator for Select {
    fn parameters(&self) -> &'static [Parameter] {
        const {
            &[
                Parameter::required("q", &[Activation], Usage::Read),
                Parameter::required("keys", &[State], Usage::ReadPositions),
                Parameter::optional("weights", &[Activation], Usage::Read),
            ]
        }
    }

    fn class(&self) -> Class {
        Class::Indexer
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [q, keys] = named(ins);
        require!(self.heads <= QUERY_BATCH, "an indexer has at most {QUERY_BATCH} heads");
        let are_in_range = [self.top, self.group].iter().all(|count| (1..=MAX_COUNT).contains(count));
        require!(are_in_range, "top and group must be from 1 to {MAX_COUNT}");
        expect("the keys", keys, 1, split("the queries", q.shape.cols, self.heads)?)?;
        if let Some(weights) = ins.get(2) {
            expect("the weights", weights, 1, self.heads)?;
        }
        activation(self.width())
    }

    fn footprint(&self, ins: &[Shape], width: usize) -> Footprint {
        let [_, keys] = named(ins);
        let key = keys.cols.next_multiple_of(HEAD_PAD);
        Footprint {
            width,
            grain: width,
            dependences: ins.iter().map(|operand| Dependence::whole(width, *operand)).collect(),
            tiling: Tiling::Heads { group: 1 },
            needs_all_rows: false,
            // As for an attention: the queries, their scores in one block of keys, that block, and a part of it as f32.
            scratch_floats: QUERY_BATCH * (key + PAGE_TOKENS) + (PAGE_TOKENS + STAGED_KEYS) * key,
        }
    }

    fn macs(&self, ins: &[Shape], _width: usize) -> Macs {
        let [q] = named(ins);
        Macs::PerVisiblePosition(q.cols / self.group)
    }

    fn state(&self, _ins: &[Shape]) -> StateUse {
        StateUse::ReadsCache { heads: 1, window: None, mask: Mask::Causal, merging: Merging::Highest(self.group) }
    }

    fn sharding(&self, _ins: &[Shape]) -> Sharding {
        Sharding::BY_COLUMNS
    }

    fn evaluate(&self, ins: &[&Argument]) -> Rows {
        let [q, keys] = named(ins);
        let Self { heads, top, group } = *self;
        q.map_rows(|position, q| {
            let weight = |head: usize| ins.get(2).map_or(1.0, |weights| weights.rows()[position][head]);
            let score = |index: usize| {
                let key = &keys.rows()[(index + 1) * group - 1];
                (0..heads).fold(0.0, |sum, head| sum + weight(head) * dot(head_of(q, head, heads), key).max(0.0))
            };
            let whole_groups = (position + 1) / group;
            let mut ranked = Vec::from_iter((0..whole_groups).map(|index| (score(index), index)));
            // The sort is stable, so ties stay in order of position.
            ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
            let best = ranked.iter().take(top).flat_map(|(_, index)| index * group..(index + 1) * group);
            let mut picks = Vec::from_iter(best.chain(whole_groups * group..=position).map(|pick| pick as f64));
            picks.sort_by(f64::total_cmp);
            picks.resize(self.width(), -1.0);
            picks
        })
    }
}
