//! `compressed_attention(q, recent, summaries, sinks, picks?)`: DeepSeek-V4's attention. One softmax covers a sink, a sliding window of
//! `recent` positions, and a summary of each whole `group` of positions so far. Each cache has one head, whose keys are its values too.
//!
//! With `picks`, which a `select` of the same `group` gives, it reads only the summaries of the groups that were picked.

use super::attention::batch_floats;
use super::definition::shape_rule::{Ruling, expect, like, named, require, split};
use super::definition::values::{dot, head_of, softmax};
use super::definition::{
    Argument, Class, Dependence, Footprint, Heads, Macs, Operator, Parameter, Rows, Sharding, Split, StateUse, Tiling,
    Usage,
};
use super::select::MAX_COUNT;
use crate::TensorKind::{Activation, Constant, State};
use crate::{HEAD_PAD, Mask, Merging, PAGE_TOKENS, Shape, Summaries, Tensor};

pub(super) struct CompressedAttention {
    pub heads: usize,
    /// Multiplies the scores.
    pub scale: f64,
    pub window: usize,
    pub group: usize,
}

impl CompressedAttention {
    /// What a row sees, with `picks` of this shape or with none.
    fn summaries(&self, picks: Option<Shape>) -> Summaries {
        let Self { window, group, .. } = *self;
        Summaries { window, group, max_count: picks.map_or(usize::MAX, |picks| picks.cols / group) }
    }
}

impl Operator for CompressedAttention {
    fn parameters(&self) -> &'static [Parameter] {
        const {
            &[
                Parameter::required("q", &[Activation], Usage::Read),
                Parameter::required("recent", &[State], Usage::ReadPositions),
                Parameter::required("summaries", &[State], Usage::ReadPositions),
                Parameter::required("sinks", &[Constant], Usage::Read),
                Parameter::optional("picks", &[Activation], Usage::Read),
            ]
        }
    }

    fn class(&self) -> Class {
        Class::Attention
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [q, recent, summaries, sinks] = named(ins);
        require!((1..=MAX_COUNT).contains(&self.window), "window must be from 1 to {MAX_COUNT}");
        require!((2..=MAX_COUNT).contains(&self.group), "group must be from 2 to {MAX_COUNT}");
        let head = split("the queries", q.shape.cols, self.heads)?;
        expect("the recent keys", recent, 1, head)?;
        expect("the summaries", summaries, 1, head)?;
        expect("the sinks", sinks, 1, self.heads)?;
        like(q)
    }

    fn footprint(&self, ins: &[Shape], width: usize) -> Footprint {
        let head = width / self.heads;
        let mut dependences = Footprint::of_whole_rows(ins, width).dependences;
        dependences[0] = Dependence::by_head(self.heads, width, ins[0]);
        dependences[3] = Dependence::by_head(self.heads, width, ins[3]);
        let padded = head.next_multiple_of(HEAD_PAD);
        Footprint {
            width,
            grain: head,
            dependences,
            tiling: Tiling::Heads { group: self.heads },
            needs_all_rows: false,
            scratch_floats: batch_floats(padded, padded) + PAGE_TOKENS * padded,
        }
    }

    fn macs(&self, _ins: &[Shape], width: usize) -> Macs {
        Macs::PerVisiblePosition(2 * width)
    }

    fn state(&self, ins: &[Shape]) -> StateUse {
        let mask = Mask::Compressed(self.summaries(ins.get(4).copied()));
        StateUse::ReadsCache { heads: 1, window: None, mask, merging: Merging::Softmax }
    }

    fn sharding(&self, _ins: &[Shape]) -> Sharding {
        let heads = Heads { count: self.heads, groups: 1, is_tiled: false, by_key_head: &[1, 2] };
        Sharding { split: Split::Heads(heads), leader: 0, counts: &[("heads", 0)], linear_in: &[] }
    }

    fn evaluate(&self, ins: &[&Argument]) -> Rows {
        let [q, recent, summaries, sinks] = named(ins);
        let picks = ins.get(4);
        let Summaries { window, group, max_count } = self.summaries(picks.map(|picks| picks.shape));
        q.map_rows(|position, q| {
            let end = position + 1;
            let whole_groups = end / group;
            let members = (0..whole_groups.min(max_count))
                .map(|nth| picks.map_or((nth * group) as f64, |picks| picks.rows()[position][nth * group]))
                .filter(|member| (0.0..(whole_groups * group) as f64).contains(member));
            let older = members.map(|member| &summaries.rows()[(member as usize / group + 1) * group - 1]);
            let keys = Vec::from_iter(recent.rows()[end.saturating_sub(window)..end].iter().chain(older));
            let attend = |head: usize| {
                let query = head_of(q, head, self.heads);
                let scores = keys.iter().map(|key| self.scale * dot(query, key)).chain([sinks.constant()[head]]);
                let mut sums = vec![0.0; query.len()];
                for (key, probability) in keys.iter().zip(softmax(&Vec::from_iter(scores))) {
                    sums.iter_mut().zip(*key).for_each(|(sum, value)| *sum += probability * value);
                }
                sums
            };
            (0..self.heads).flat_map(attend).collect()
        })
    }
}
