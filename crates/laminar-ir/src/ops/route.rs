//! `route(logits, correction?)`: the router of a mixture of experts (MoE). It picks each row's top experts and their
//! weights. The correction counts in the choice, and not in the weights.
//!
//! With `listed`, the second operand lists each row's experts instead, as in hash routing. An expert that is listed twice has twice the
//! weight, and any choice that is left over has none.

use laminar_model::{Routing, Score, Within};

use super::definition::shape_rule::{Ruling, expect, named, require, split};
use super::definition::values::{sigmoid, softmax, softplus};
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
        if self.0.listed {
            return const {
                &[
                    Parameter::required("logits", &[Activation], Usage::Read),
                    Parameter::required("list", &[Activation], Usage::Read),
                ]
            };
        }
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
        if self.0.listed {
            require!(within.is_none(), "listed experts are in no groups");
            expect("the list", ins[1], 1, top)?;
        } else if let Some(correction) = ins.get(1) {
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

    fn footprint(&self, ins: &[Shape], width: usize) -> Footprint {
        let on_second = if self.0.listed { Dependence::whole(width, ins[1]) } else { Dependence::SAME_COLUMN };
        Footprint {
            width,
            grain: width,
            dependences: vec![Dependence::SAME_COLUMN, on_second],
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
        // A constant has one row, which serves every position.
        let second =
            |position: usize| ins.get(1).map_or(&[][..], |second| &second.rows()[position % second.rows().len()]);
        logits.map_rows(|position, logits| self.choose(logits, second(position)))
    }
}

impl Route {
    /// One row's (expert, weight) pairs. `second` is its correction or its list, and is empty if it has neither.
    fn choose(&self, logits: &[f64], second: &[f64]) -> Vec<f64> {
        let Routing { top, score, normalize, scale, within, listed, .. } = self.0;
        let mut scores = match score {
            Score::Softmax => softmax(logits),
            Score::Sigmoid => logits.iter().map(|x| sigmoid(*x)).collect(),
            Score::SqrtSoftplus => logits.iter().map(|x| softplus(*x).sqrt()).collect(),
        };
        let mut corrected = scores.clone();
        if listed {
            for (expert, (score, times)) in scores.iter_mut().zip(&mut corrected).enumerate() {
                *times = second.iter().filter(|entry| **entry == expert as f64).count() as f64;
                *score *= *times;
            }
        } else {
            corrected.iter_mut().zip(second).for_each(|(score, correction)| *score += correction);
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
