//! `scale_experts(y, picks, factors)`: each of a row's choices, times a number of that expert's own.

use super::definition::shape_rule::{Ruling, expect, like, named};
use super::definition::{
    Argument, Class, Dependence, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Tiling, Usage,
};
use crate::TensorKind::{Constant, ExpertActivation, Routing};
use crate::{Shape, Tensor};

pub(super) struct ScaleExperts;

impl Operator for ScaleExperts {
    fn parameters(&self) -> &'static [Parameter] {
        const {
            &[
                Parameter::required("y", &[ExpertActivation], Usage::Read),
                Parameter::required("picks", &[Routing], Usage::Read),
                Parameter::required("factors", &[Constant], Usage::ExpertRow),
            ]
        }
    }

    fn class(&self) -> Class {
        Class::Rowwise
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [y, picks, factors] = named(ins);
        expect("the factors", factors, picks.shape.cols, 1)?;
        like(y)
    }

    fn footprint(&self, ins: &[Shape], width: usize) -> Footprint {
        let [_, picks, factors] = named(ins);
        Footprint {
            width,
            grain: 1,
            dependences: vec![
                Dependence::SAME_COLUMN,
                Dependence::whole(width, picks),
                Dependence::whole(width, factors),
            ],
            tiling: Tiling::Any,
            needs_all_rows: false,
            scratch_floats: 0,
        }
    }

    fn macs(&self, _ins: &[Shape], _width: usize) -> Macs {
        Macs::Negligible
    }

    fn state(&self, _ins: &[Shape]) -> StateUse {
        StateUse::Stateless
    }

    fn sharding(&self, _ins: &[Shape]) -> Sharding {
        Sharding { linear_in: &[0], ..Sharding::BY_COLUMNS }
    }

    fn evaluate(&self, ins: &[&Argument]) -> Rows {
        let [y, picks, factors] = named(ins);
        y.map_rows(|position, row| {
            let choices = row.chunks(y.shape.cols).zip(picks.rows()[position].chunks(2));
            choices.flat_map(|(y, pick)| y.iter().map(|y| y * factors.constant()[pick[0] as usize])).collect()
        })
    }
}
