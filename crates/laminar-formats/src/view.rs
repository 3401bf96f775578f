//! Where a constant's values are, described without reading them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::source::product;
use crate::{Format, FormatError, Matrix, WeightSource};

/// Where a constant's values live.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Storage {
    /// Nowhere: the constant can be sized but not read.
    Unplaced,
    /// Here, in row-major order.
    Values(Arc<[f32]>),
    /// In a checkpoint.
    Checkpoint(View),
}

impl Storage {
    /// Opens the values for reading. [`Storage::Values`] become F32 rows of `cols`; a view has its own columns.
    pub fn open<'a>(&'a self, source: &'a dyn WeightSource, cols: usize) -> Result<Matrix<'a>, FormatError> {
        let problem = match self {
            Storage::Checkpoint(view) => return view.open(source),
            Storage::Values(values) if cols > 0 && values.len().is_multiple_of(cols) => {
                return Ok(Matrix::of_values(values, cols));
            }
            Storage::Values(values) => format!("its {} values do not make rows of {cols}", values.len()),
            Storage::Unplaced => "it has no values and names no tensor of a checkpoint".into(),
        };
        Err(FormatError::BadStorage { what: "a constant".into(), problem })
    }
}

/// A matrix made of rows of a checkpoint's tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    /// The tensors, stacked along rows. Usually one; one for each expert where experts are stored singly.
    pub tensors: Vec<String>,
    /// The shape that each tensor must have, ignoring axes of length 1. Its last axis is the matrix's columns.
    pub shape: Vec<usize>,
    /// What is done to the stack, in order.
    pub steps: Vec<ViewStep>,
}

/// One rearrangement in a [`View`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ViewStep {
    /// Picks runs of rows: row `i` of the result is row `start + (i / run) * stride + i % run`.
    Rows {
        /// The first row of the first run.
        start: usize,
        /// How many consecutive rows make a run.
        run: usize,
        /// The distance from the start of one run to the start of the next.
        stride: usize,
        /// How many rows the result has.
        count: usize,
    },
}

impl ViewStep {
    /// The input row that becomes row `i`. It saturates, so that an absurd step is merely out of range.
    #[inline]
    pub(crate) fn source_row(&self, i: usize) -> usize {
        let ViewStep::Rows { start, run, stride, .. } = *self;
        (i / run).saturating_mul(stride).saturating_add(start).saturating_add(i % run)
    }

    /// How many rows this makes of `rows`, or `None` if it reaches outside them.
    fn rows_after(&self, rows: usize) -> Option<usize> {
        let ViewStep::Rows { run, count, .. } = *self;
        let whole_runs = count.checked_div(run)? * run;
        // The furthest row ends either the last whole run or the partial one after it.
        [whole_runs, count].iter().all(|&end| end == 0 || self.source_row(end - 1) < rows).then_some(count)
    }
}

impl View {
    /// All of one tensor.
    pub fn whole(name: impl Into<String>, shape: impl Into<Vec<usize>>) -> View {
        View { tensors: vec![name.into()], shape: shape.into(), steps: Vec::new() }
    }

    /// The format of the tensors, supported or not. Checks from the headers alone that they are present, have the
    /// right shape and agree in format.
    pub fn format(&self, source: &dyn WeightSource) -> Result<Format, FormatError> {
        let mut agreed = None;
        for name in &self.tensors {
            let info = source.info(name).ok_or_else(|| FormatError::MissingTensor { name: name.clone() })?;
            let long = |axis: &&usize| **axis != 1;
            if !info.shape.iter().filter(long).eq(self.shape.iter().filter(long)) {
                let (found, expected) = (info.shape.clone(), self.shape.clone());
                return Err(FormatError::WrongShape { name: name.clone(), found, expected });
            }
            let first_format = *agreed.get_or_insert(info.format);
            if info.format != first_format {
                let (name, first) = (name.clone(), self.tensors[0].clone());
                return Err(FormatError::MixedFormats { name, format: info.format, first, first_format });
            }
        }
        agreed.ok_or_else(|| FormatError::BadStorage { what: "a view".into(), problem: "it names no tensor".into() })
    }

    /// Opens the view for reading, without copying anything. Refuses a format that is not supported.
    pub fn open<'a>(&'a self, source: &'a dyn WeightSource) -> Result<Matrix<'a>, FormatError> {
        let format = self.format(source)?;
        let name = &self.tensors[0];
        if !format.is_supported() {
            return Err(FormatError::UnsupportedFormat { name: name.clone(), format });
        }
        let bad = |problem: String| FormatError::BadStorage { what: format!("tensor {name}"), problem };
        let cols = self.shape.last().copied().unwrap_or(1);
        if !cols.is_multiple_of(format.block_len()) {
            return Err(bad(format!("rows of {cols} values are not whole {format} blocks")));
        }
        let values = product(&self.shape).filter(|&values| values > 0);
        let values = values.ok_or_else(|| bad(format!("the shape {:?} is empty or too large", self.shape)))?;
        let parts = self.tensors.iter().map(|name| source.bytes(name)).collect::<Result<Vec<_>, _>>()?;
        if let Some(part) = parts.iter().find(|part| part.len() as u64 != format.bytes(values as u64)) {
            return Err(bad(format!("{} bytes are not {values} {format} values", part.len())));
        }
        let stacked = (values / cols).saturating_mul(parts.len());
        let rows = self.steps.iter().try_fold(stacked, |rows, step| {
            step.rows_after(rows).ok_or_else(|| bad(format!("{step:?} reaches outside its {rows} rows")))
        })?;
        if product(&[rows, cols, size_of::<f32>()]).is_none_or(|bytes| bytes > isize::MAX as usize) {
            return Err(bad(format!("{rows} rows are too many")));
        }
        Ok(Matrix::of_view(self, source, format, parts, rows, cols))
    }
}
