//! `sinkhorn(x)`: the matrix by which DeepSeek-V4's residual streams are mixed, whose rows and columns each sum to about 1.
//!
//! `x` has a row of logits for each of the `streams`. Their softmax, plus `eps`, has its columns divided by their sums. Each further one of
//! the `rounds` divides the rows and then the columns. Every divisor has `eps` added. The result lists the columns, as `mix` takes them.

use super::definition::shape_rule::{Ruling, expect, like, named, require};
use super::definition::values::softmax;
use super::definition::{Argument, Class, Footprint, Macs, Operator, Parameter, Rows, Sharding, StateUse, Usage};
use crate::TensorKind::Activation;
use crate::{Shape, Tensor};

/// Far more streams and rounds than any model has.
const MAX_COUNT: usize = 256;

pub(super) struct Sinkhorn {
    pub streams: usize,
    pub rounds: usize,
    pub eps: f64,
}

impl Operator for Sinkhorn {
    fn parameters(&self) -> &'static [Parameter] {
        const { &[Parameter::required("x", &[Activation], Usage::Read)] }
    }

    fn class(&self) -> Class {
        Class::Rowwise
    }

    fn shape_rule(&self, ins: &[&Tensor]) -> Ruling {
        let [x] = named(ins);
        let are_in_range = [self.streams, self.rounds].iter().all(|count| (1..=MAX_COUNT).contains(count));
        require!(are_in_range, "streams and rounds must be from 1 to {MAX_COUNT}");
        require!(self.eps >= 0.0, "eps must not be negative");
        expect("the logits", x, 1, self.streams * self.streams)?;
        like(x)
    }

    fn footprint(&self, ins: &[Shape], width: usize) -> Footprint {
        Footprint::of_whole_rows(ins, width)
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
        let Self { streams, rounds, eps } = *self;
        // Gives the columns of `matrix`, each divided by its sum.
        let turn = |matrix: Vec<f64>| {
            let column = |col: usize| {
                let entries = matrix[col..].iter().step_by(streams);
                let sum = entries.clone().sum::<f64>() + eps;
                entries.map(move |entry| entry / sum)
            };
            Vec::from_iter((0..streams).flat_map(column))
        };
        x.map_rows(|_, x| {
            let start = x.chunks(streams).flat_map(softmax).map(|share| share + eps).collect();
            (0..2 * rounds - 1).fold(start, |matrix, _| turn(matrix))
        })
    }
}
