//! `layer_norm(x, gains, bias?)`: LayerNorm. Each span of `x` as long as `gains` loses its mean, is divided by its standard
//! deviation, and is multiplied by the gains. Then the bias is added.

use super::definition::shape_rule::{Ruling, named};
use super::definition::values::dot;
use super::definition::{
    Argument, Class, Dependence, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Tiling, Usage,
};
use super::rms_norm::norm_shape_rule;
use crate::TensorKind::{Activation, Constant, ExpertActivation};
use crate::{Shape, Tensor};

pub(super) struct LayerNorm {
    /// Added to the variance.
    pub eps: f64,
}

impl Operator for LayerNorm {
    fn parameters(&self) -> &'static [Parameter] {
        const {
            &[
                Parameter::required("x", &[Activation, ExpertActivation], Usage::Read),
                Parameter::required("gains", &[Constant], Usage::Read),
                Parameter::optional("bias", &[Constant], Usage::Read),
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
        let [_, gains] = named(ins);
        let on_all = Dependence::whole(width, gains);
        Footprint {
            width,
            grain: gains.cols,
            dependences: vec![Dependence::SAME_COLUMN, on_all, on_all],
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
        let [x, gains] = named(ins);
        let gains = gains.constant();
        let bias = |i: usize| ins.get(2).map_or(0.0, |bias| bias.constant()[i]);
        let normalise = |span: &[f64]| {
            let mean = span.iter().sum::<f64>() / span.len() as f64;
            let centred = Vec::from_iter(span.iter().map(|x| x - mean));
            let deviation = (dot(&centred, &centred) / span.len() as f64 + self.eps).sqrt();
            Vec::from_iter((0..span.len()).map(|i| centred[i] / deviation * gains[i] + bias(i)))
        };
        x.map_rows(|_, x| x.chunks(gains.len()).flat_map(normalise).collect())
    }
}
