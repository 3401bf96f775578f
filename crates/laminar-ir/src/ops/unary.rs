//! Elementwise functions of one operand: the activations, and arithmetic with a number from the program.

use super::definition::shape_rule::{Ruling, like, named, require};
use super::definition::values::{sigmoid, softplus};
use super::definition::{
    Argument, Class, Dependence, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Tiling, Usage,
};
use crate::TensorKind::{Activation, ExpertActivation};
use crate::{Shape, Tensor};

#[derive(Clone, Copy)]
pub(super) enum Unary {
    Scale(f64),
    Shift(f64),
    Clamp {
        min: Option<f64>,
        max: Option<f64>,
    },
    Silu,
    /// In its tanh form.
    Gelu,
    /// GELU as it is defined, by the error function.
    GeluErf,
    Sigmoid,
    Softplus,
    Relu,
    Tanh,
}

impl Unary {
    fn of(self, x: f64) -> f64 {
        match self {
            Self::Scale(by) => x * by,
            Self::Shift(by) => x + by,
            Self::Clamp { min, max } => x.clamp(min.unwrap_or(f64::MIN), max.unwrap_or(f64::MAX)),
            Self::Silu => x * sigmoid(x),
            Self::Gelu => {
                let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
                0.5 * x * (1.0 + inner.tanh())
            }
            Self::GeluErf => 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
            Self::Sigmoid => sigmoid(x),
            Self::Softplus => softplus(x),
            Self::Relu => x.max(0.0),
            Self::Tanh => x.tanh(),
        }
    }
}

impl Operator for Unary {
    fn parameters(&self) -> &'static [Parameter] {
        const { &[Parameter::required("x", &[Activation, ExpertActivation], Usage::Read)] }
    }

    fn class(&self) -> Class {
        Class::Rowwise
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [x] = named(ins);
        if let Self::Clamp { min: Some(min), max: Some(max) } = self {
            require!(min <= max, "min is above max");
        }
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
        x.map_rows(|_, x| x.iter().map(|x| self.of(*x)).collect())
    }
}
