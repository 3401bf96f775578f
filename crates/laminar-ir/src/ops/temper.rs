//! `temper(x)`: attention's temperature, as in Ministral 3 and Mistral 4. Queries grow with the logarithm of their position,
//! so that a softmax over very many positions does not flatten.

use laminar_model::Temperature;

use super::definition::shape_rule::{Ruling, like, named, require};
use super::definition::{
    Argument, Class, Dependence, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Tiling, Usage,
};
use crate::TensorKind::Activation;
use crate::{Shape, Tensor};

pub(super) struct Temper(pub Temperature);

impl Operator for Temper {
    fn parameters(&self) -> &'static [Parameter] {
        const { &[Parameter::required("x", &[Activation], Usage::Read)] }
    }

    fn class(&self) -> Class {
        Class::Positional
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [x] = named(ins);
        require!(self.0.period > 0, "the period must be above zero");
        like(x)
    }

    fn footprint(&self, _ins: &[Shape], width: usize) -> Footprint {
        Footprint {
            width,
            grain: 1,
            dependences: vec![Dependence::SAME_COLUMN],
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
        Sharding::BY_COLUMNS
    }

    fn evaluate(&self, ins: &[&Argument]) -> Rows {
        let [x] = named(ins);
        x.map_rows(|position, x| x.iter().map(|x| x * self.0.at(position)).collect())
    }
}
