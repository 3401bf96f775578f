//! `compress(values, gates, bias, ring)`: one summary for each group of positions, as DeepSeek-V4 keeps in place of their keys.
//!
//! `bias` has a row for each place in a group. At a group's last position, each channel is the mean of the group's `values` under a
//! softmax of `gates + bias`. At every other position the result is zero. `ring` keeps the values and gates of earlier positions.
//!
//! With `overlap`, the operands are twice as wide as the result, and the softmax also takes in the group before. A position counts
//! in its own group by the second half of its channels, and in the next group by the first half.

use super::definition::shape_rule::{Ruling, activation, expect, named, split};
use super::definition::values::{dot, softmax};
use super::definition::{Argument, Class, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Usage};
use crate::TensorKind::{Activation, Constant, State};
use crate::{Shape, StateKind, Tensor};

pub(super) struct Compress {
    pub overlap: bool,
}

impl Compress {
    /// How many groups a summary covers.
    fn groups(&self) -> usize {
        1 + usize::from(self.overlap)
    }
}

impl Operator for Compress {
    fn parameters(&self) -> &'static [Parameter] {
        const {
            &[
                Parameter::required("values", &[Activation], Usage::Read),
                Parameter::required("gates", &[Activation], Usage::Read),
                Parameter::required("bias", &[Constant], Usage::Read),
                Parameter::required("ring", &[State], Usage::WritePosition),
            ]
        }
    }

    fn class(&self) -> Class {
        Class::Convolution
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [values, gates, bias, ring] = named(ins);
        let channels = values.shape.cols;
        expect("the gates", gates, 1, channels)?;
        expect("the bias", bias, bias.shape.rows, channels)?;
        expect("the ring", ring, self.groups() * bias.shape.rows, 2 * channels)?;
        activation(split("the values", channels, self.groups())?)
    }

    fn footprint(&self, ins: &[Shape], width: usize) -> Footprint {
        // The scratch is for each channel's highest gate, and for the sum of its weights.
        Footprint { needs_all_rows: true, scratch_floats: 2 * width, ..Footprint::of_whole_rows(ins, width) }
    }

    fn macs(&self, ins: &[Shape], _width: usize) -> Macs {
        let [values] = named(ins);
        Macs::PerRow(values.cols)
    }

    fn state(&self, ins: &[Shape]) -> StateUse {
        let [_, _, _, ring] = named(ins);
        StateUse::Owns(StateKind::Ring { channels: ring.cols, taps: ring.rows })
    }

    fn sharding(&self, _ins: &[Shape]) -> Sharding {
        Sharding::BY_COLUMNS
    }

    fn evaluate(&self, ins: &[&Argument]) -> Rows {
        let [values, gates, bias] = named(ins);
        let Shape { rows: group, cols: channels } = bias.shape;
        let width = channels / self.groups();
        values.map_rows(|position, _| {
            let end = position + 1;
            if !end.is_multiple_of(group) {
                return vec![0.0; width];
            }
            let summarise = |col: usize| {
                let term = |seen: usize| {
                    let channel = if seen >= end - group { channels - width + col } else { col };
                    let gate = gates.rows()[seen][channel] + bias.constant()[seen % group * channels + channel];
                    (gate, values.rows()[seen][channel])
                };
                let (gates, values): (Vec<_>, Vec<_>) =
                    (end.saturating_sub(self.groups() * group)..end).map(term).unzip();
                dot(&softmax(&gates), &values)
            };
            (0..width).map(summarise).collect()
        })
    }
}
