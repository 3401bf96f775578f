//! `norm(x, gains?)`: RMSNorm. Each span of `x` as long as `gains` is divided by its root mean square, and multiplied by
//! the gains. So gains as wide as a head normalise each head. With no gains, the span is the whole row.

use super::definition::shape_rule::{Ruling, expect, like, named, require};
use super::definition::values::dot;
use super::definition::{
    Argument, Class, Dependence, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Tiling, Usage,
};
use crate::TensorKind::{Activation, Constant, ExpertActivation};
use crate::{Shape, Tensor};

pub(super) struct RmsNorm {
    /// Added to the mean square.
    pub eps: f64,
}

impl Operator for RmsNorm {
    fn parameters(&self) -> &'static [Parameter] {
        const {
            &[
                Parameter::required("x", &[Activation, ExpertActivation], Usage::Read),
                Parameter::optional("gains", &[Constant], Usage::Read),
            ]
        }
    }

    fn class(&self) -> Class {
        Class::Rowwise
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        norm_shape_rule(ins, self.eps)
    }

    fn footprint(&self, ins: &[Shape], width: usize) -> Footprint {
        let Some(&gains) = ins.get(1) else { return Footprint::of_whole_rows(ins, width) };
        Footprint {
            width,
            grain: gains.cols,
            dependences: vec![Dependence::SAME_COLUMN, Dependence::whole(width, gains)],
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
        let ones = vec![1.0; x.shape.cols];
        let gains = ins.get(1).map_or(&ones[..], |gains| gains.constant());
        let normalise = |span: &[f64]| {
            let rms = (dot(span, span) / span.len() as f64 + self.eps).sqrt();
            Vec::from_iter(span.iter().zip(gains).map(|(x, gain)| x / rms * gain))
        };
        x.map_rows(|_, x| x.chunks(gains.len()).flat_map(normalise).collect())
    }
}

/// The shape rule of a norm of `x` with `gains`, and with a bias if there is a third operand.
pub(super) fn norm_shape_rule(ins: &[&Tensor], eps: f64) -> Ruling {
    let [x] = named(ins);
    require!(eps >= 0.0, "eps must not be negative");
    let Some(gains) = ins.get(1) else { return like(x) };
    let width = x.shape.cols;
    let tiles = gains.shape.rows == 1 && width.is_multiple_of(gains.shape.cols);
    require!(tiles, "gains of {} do not tile {width}", gains.shape);
    if let Some(bias) = ins.get(2) {
        expect("the bias", bias, 1, gains.shape.cols)?;
    }
    like(x)
}
