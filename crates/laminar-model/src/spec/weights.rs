//! Weights, and the smallest things made of them: a linear projection, an RMSNorm and a LayerNorm.

use laminar_formats::{Format, View};

/// The name of a weight in the program: a key of [`ModelSpec::weights`](crate::ModelSpec::weights).
pub type WeightName = String;

/// A matrix of parameters. A vector has one row; experts are stacked along the rows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Weight {
    /// Rows: the outputs of a matrix.
    pub rows: usize,
    /// Columns: the inputs of a matrix.
    pub cols: usize,
    /// Where the checkpoint keeps the values. A vector's view may have any shape that holds its elements in order.
    pub view: View,
    /// How much the model suffers if this weight is quantised.
    pub care: Care,
    /// The storage that the config declares, if not 16-bit floats.
    pub declared: Option<Declared>,
    /// What its products are multiplied by, where its format keeps that apart, as NVFP4 does: one number for each matrix.
    pub factor: Option<WeightName>,
    /// The input that each of its columns takes, where they have been sorted by GPTQ's `g_idx`: one row for each matrix.
    pub order: Option<WeightName>,
    /// What its inputs are clamped to, and then its products.
    pub clamps: [Bounds; 2],
    /// How many matrices it is a stack of, if they are experts.
    pub(crate) experts: Option<usize>,
    /// Whether integers in the checkpoint are its values, and not codes that need scales.
    pub(crate) is_whole_numbers: bool,
}

impl Weight {
    pub(crate) fn new(view: View, [rows, cols]: [usize; 2], care: Care) -> Self {
        Self {
            rows,
            cols,
            view,
            care,
            declared: None,
            factor: None,
            order: None,
            clamps: Default::default(),
            experts: None,
            is_whole_numbers: false,
        }
    }
}

/// The least and the most that a value may be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Bounds {
    pub min: Option<f64>,
    pub max: Option<f64>,
}

/// How a config says that a matrix is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Declared {
    /// The format that the matrix is multiplied in.
    pub format: Format,
    /// Bits for each weight, with its share of the scales and zero points.
    pub bits: f64,
}

/// How much a model suffers if a weight is quantised, which decides the weight's format under a recipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Care {
    /// An ordinary matrix.
    Plain,
    /// Mixed formats spend more bits here.
    Sensitive,
    /// The output matrix, which every small format spends more bits on.
    Output,
    /// Norms, biases, routers and other small weights, which are never quantised.
    Keep,
}

/// RMSNorm. A row that is wider than the weight, such as a row of heads, is normalised one such width at a time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Norm {
    /// The gains.
    pub weight: WeightName,
    /// Added to the mean square.
    pub eps: f64,
}

/// LayerNorm.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The gains.
    pub weight: WeightName,
    /// Added last.
    pub bias: WeightName,
    /// Added to the variance.
    pub eps: f64,
}

/// A matrix, and perhaps a bias.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`, or `[experts * outputs, inputs]`.
    pub weight: WeightName,
    /// `[1, outputs]`, or `[experts, outputs]`.
    pub bias: Option<WeightName>,
}
