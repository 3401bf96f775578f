//! `rope(x)`: rotary position embedding (RoPE). Some elements of each head are rotated in pairs, by the angles of
//! the row's position.

use laminar_model::{Pairing, Rope, Scaling};

use super::definition::shape_rule::{Ruling, like, named, require};
use super::definition::{
    Argument, Class, Dependence, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Tiling, Usage,
};
use crate::TensorKind::Activation;
use crate::{Shape, Tensor};

/// The most elements of a head that are rotated. Each pair's frequency is computed in order to check it.
const MAX_ROTATED: usize = 8192;

pub(super) struct Rotate {
    /// The width of a head.
    pub head: usize,
    pub pairing: Pairing,
    pub table: Rope,
    /// How many positions earlier the angles are taken, though never before the first.
    pub lag: usize,
    /// The first element of a head that is rotated.
    pub offset: usize,
    /// Whether it rotates backwards.
    pub inverse: bool,
}

impl Operator for Rotate {
    fn parameters(&self) -> &'static [Parameter] {
        const { &[Parameter::required("x", &[Activation], Usage::Read)] }
    }

    fn class(&self) -> Class {
        Class::Rotation(self.table.clone())
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [x] = named(ins);
        let head = self.head;
        let dims = self.table.dims;
        let width = x.shape.cols;
        require!(head > 0 && width.is_multiple_of(head), "{width} columns are not whole heads of {head}");
        require!(dims > 0 && dims <= head && dims.is_multiple_of(2), "dims must be even, and from 2 to {head}");
        require!(self.offset <= head - dims, "offset must leave room for {dims} dims in a head of {head}");
        require!(dims <= MAX_ROTATED, "{dims} dims are more than the limit of {MAX_ROTATED}");
        if let Some(Scaling::Divided { by } | Scaling::Longrope { by, .. }) = &self.table.scaling {
            require!(by.len() == dims / 2, "there must be {} divisors, not {}", dims / 2, by.len());
        }
        let is_finite = self.table.frequencies().iter().all(|frequency| frequency.is_finite());
        require!(is_finite, "theta and the scaling give frequencies that are not finite");
        like(x)
    }

    fn footprint(&self, _ins: &[Shape], width: usize) -> Footprint {
        Footprint {
            width,
            grain: self.head,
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
        let frequencies = self.table.frequencies();
        let magnitude = self.table.magnitude();
        let sign = if self.inverse { -1.0 } else { 1.0 };
        x.map_rows(|position, x| {
            let mut result = x.to_vec();
            for (rotated, head) in result.chunks_mut(self.head).zip(x.chunks(self.head)) {
                let rotated = &mut rotated[self.offset..];
                let head = &head[self.offset..];
                for (i, frequency) in frequencies.iter().enumerate() {
                    let (sin, cos) = (position.saturating_sub(self.lag) as f64 * frequency * sign).sin_cos();
                    let (a, b) = self.pairing.pair(i, frequencies.len());
                    rotated[a] = (head[a] * cos - head[b] * sin) * magnitude;
                    rotated[b] = (head[a] * sin + head[b] * cos) * magnitude;
                }
            }
            result
        })
    }
}
