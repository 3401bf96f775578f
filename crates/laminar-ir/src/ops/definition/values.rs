//! The values that the f64 reference computes with, and arithmetic that several ops share.

use laminar_formats::Matrix;

use crate::Shape;

/// A tensor's values at each position of a sequence.
///
/// An activation of experts holds each position's choices side by side, and a routing holds (expert, weight) pairs.
pub type Rows = Vec<Vec<f64>>;

/// The value of one operand.
pub struct Argument<'a> {
    pub(crate) shape: Shape,
    pub(crate) values: Values<'a>,
}

pub(crate) enum Values<'a> {
    /// A constant that is not packed is one row, which holds all its values.
    Rows(&'a Rows),
    /// A packed constant is decoded a row at a time, as it can be large.
    Packed(Matrix<'a>),
}

impl Argument<'_> {
    /// An activation's or a cache's values at each position.
    pub(crate) fn rows(&self) -> &Rows {
        match self.values {
            Values::Rows(rows) => rows,
            Values::Packed(_) => unreachable!("only a parameter whose usage is packed comes as a matrix"),
        }
    }

    /// All the values of a constant that is not packed.
    pub(crate) fn constant(&self) -> &[f64] {
        &self.rows()[0]
    }

    /// Row `i` of a packed constant.
    pub(crate) fn matrix_row(&self, i: usize) -> Vec<f64> {
        match &self.values {
            Values::Packed(matrix) => decode_row(matrix, i),
            Values::Rows(_) => unreachable!("a parameter whose usage is packed comes as a matrix"),
        }
    }

    /// What `compute` makes of each position and the operand's values there.
    pub(crate) fn map_rows(&self, compute: impl Fn(usize, &[f64]) -> Vec<f64>) -> Rows {
        self.rows().iter().enumerate().map(|(position, row)| compute(position, row)).collect()
    }
}

pub(crate) fn decode_row(matrix: &Matrix, i: usize) -> Vec<f64> {
    let mut row = vec![0.0; matrix.cols()];
    matrix.format().decode(matrix.row(i), &mut row);
    row.into_iter().map(f64::from).collect()
}

/// Head `i` of a row that has `heads` heads.
pub(crate) fn head_of(row: &[f64], i: usize, heads: usize) -> &[f64] {
    let width = row.len() / heads;
    &row[i * width..(i + 1) * width]
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub(crate) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub(crate) fn softmax(scores: &[f64]) -> Vec<f64> {
    let maximum = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - maximum).exp()).sum();
    scores.iter().map(|score| (score - maximum).exp() / total).collect()
}

pub(crate) fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}
