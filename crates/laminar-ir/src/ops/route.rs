//! `route(logits, correction?)`: the router of a mixture of experts (MoE). It picks each row's top experts and their
//! weights. The correction counts in the choice, and not in the weights.

use laminar_model::{Routing, Score, Within};

use super::definition::shape_rule::{Ruling, expect, named, require, split};
use super::definition::values::{sigmoid, softmax};
use super::definition::{
    Argument, Class, Dependence, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Tiling, Usage,
};
use crate::TensorKind::{Activation, Constant};
use crate::{HEAD_PAD, Shape, Tensor, TensorKind};

/// The most experts that a router chooses among, and so the most that a row may choose.
const MAX_EXPERTS: usize = 4096;

pub(super) struct Route(pub Routing);

impl Operator for Route {
    fn parameters(&self) -> &'static [Parameter] {
        const {
            &[
                Parameter::required("logits", &[Activation], Usage::Read),
                Parameter::optional("correction", &[Constant], Usage::Read),
            ]
        }
    }

    fn class(&self) -> Class {
        Class::Router
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [logits] = named(ins);
        let Routing { top, within, .. } = self.0;
        let experts = logits.shape.cols;
        require!(experts <= MAX_EXPERTS, "{experts} experts are more than the limit of {MAX_EXPERTS}");
        if let Some(correction) = ins.get(1) {
            expect("the correction", correction, 1, experts)?;
        }
        let mut candidates = experts;
        if let Some(Within::Groups { of, keep, best }) = within {
            let group = split("the experts", experts, of)?;
            require!((1..=of).contains(&keep), "keep must be from 1 to {of}");
            require!((1..=group.min(2)).contains(&best), "best must be 1 or 2, and fit a group");
            candidates = keep * group;
        }
        require!((1..=candidates).contains(&top), "top must be from 1 to {candidates}");
        Ok(Some((Shape { rows: top, cols: experts }, TensorKind::Routing)))
    }

    fn footprint(&self, _ins: &[Shape], width: usize) -> Footprint {
        Footprint {
            width,
            grain: width,
            dependences: vec![Dependence::SAME_COLUMN; 2],
            tiling: Tiling::Alone,
            needs_all_rows: false,
            // The scores, the scores with their correction, and the groups' scores.
            scratch_floats: 3 * width.next_multiple_of(HEAD_PAD),
        }
    }

    fn macs(&self, _ins: &[Shape], _width: usize) -> Macs {
        Macs::Negligible
    }

    fn state(&self, _ins: &[Shape]) -> StateUse {
        StateUse::Stateless
    }

    fn sharding(&self, _ins: &[Shape]) -> Sharding {
        Sharding::BY_COLUMNS
    }

    fn evaluate(&self, ins: &[&Argument]) -> Rows {
        let [logits] = named(ins);
        let correction = ins.get(1).map(|correction| correction.constant());
        logits.map_rows(|_, logits| self.choose(logits, correction))
    }
}

impl Route {
    /// One row's (expert, weight) pairs.
    fn choose(&self, logits: &[f64], correction: Option<&[f64]>) -> Vec<f64> {
        let Routing { top, score, normalize, scale, within, .. } = self.0;
        let scores =
            if score == Score::Softmax { softmax(logits) } else { logits.iter().map(|x| sigmoid(*x)).collect() };
        let mut corrected = scores.clone();
        for (score, correction) in corrected.iter_mut().zip(correction.unwrap_or_default()) {
            *score += correction;
        }
        if let Some(Within::Groups { of, keep, best }) = within {
            let group_size = scores.len() / of;
            let group_score = |group: &[f64]| highest(group, best).iter().map(|expert| group[*expert]).sum();
            let kept = highest(&Vec::from_iter(corrected.chunks(group_size).map(group_score)), keep);
            for (index, group) in corrected.chunks_mut(group_size).enumerate() {
                if !kept.contains(&index) {
                    group.fill(f64::MIN);
                }
            }
        }
        let chosen = highest(&corrected, top);
        let total = if normalize { chosen.iter().map(|expert| scores[*expert]).sum::<f64>() + 1e-20 } else { 1.0 };
        chosen.into_iter().flat_map(|expert| [expert as f64, scores[expert] / total * scale]).collect()
    }
}

/// The indices of the `count` highest scores, highest first.
fn highest(scores: &[f64], count: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..scores.len());
    order.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
    order.truncate(count);
    order
}
