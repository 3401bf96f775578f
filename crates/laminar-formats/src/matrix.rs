//! A constant's rows, read where they lie.

use std::fmt;
use std::ops::Range;

use crate::{Format, View, WeightSource};

/// Rows of values in a supported format, borrowed from a [`Storage`](crate::Storage) and its checkpoint.
pub struct Matrix<'a> {
    format: Format,
    rows: usize,
    cols: usize,
    row_bytes: usize,
    /// The bytes of the stacked tensors, which have `part_rows` rows each.
    parts: Vec<&'a [u8]>,
    part_rows: usize,
    view: Option<(&'a View, &'a dyn WeightSource)>,
}

impl<'a> Matrix<'a> {
    pub(crate) fn of_values(values: &'a [f32], cols: usize) -> Matrix<'a> {
        const { assert!(cfg!(target_endian = "little"), "F32 is little-endian, and values are lent out as F32") };
        let (format, rows) = (Format::F32, values.len() / cols);
        let (row_bytes, parts) = (format.bytes(cols as u64) as usize, vec![bytemuck::cast_slice(values)]);
        Matrix { format, rows, cols, row_bytes, parts, part_rows: rows, view: None }
    }

    /// [`View::open`] has checked that these agree.
    pub(crate) fn of_view(
        view: &'a View,
        source: &'a dyn WeightSource,
        format: Format,
        parts: Vec<&'a [u8]>,
        rows: usize,
        cols: usize,
    ) -> Matrix<'a> {
        let row_bytes = format.bytes(cols as u64) as usize;
        let part_rows = parts[0].len() / row_bytes;
        Matrix { format, rows, cols, row_bytes, parts, part_rows, view: Some((view, source)) }
    }

    /// The format of every row.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of values in a row, which is a whole number of blocks.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The bytes of row `i`, which need not be aligned.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    #[inline]
    pub fn row(&self, i: usize) -> &'a [u8] {
        let (part, bytes) = self.place(i);
        &self.parts[part][bytes]
    }

    /// Every value, in row-major order.
    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows * self.cols];
        for (i, row) in values.chunks_exact_mut(self.cols).enumerate() {
            self.format.decode(self.row(i), row);
        }
        values
    }

    /// Gives back the checkpoint's memory behind rows that have been copied. They stay readable.
    pub fn release(&self, rows: Range<usize>) {
        let Some((view, source)) = self.view else { return };
        // Each release is a system call, so rows that touch go together, whatever their order in the view.
        let mut places: Vec<_> = (rows.start..rows.end.min(self.rows)).map(|i| self.place(i)).collect();
        places.sort_by_key(|(part, bytes)| (*part, bytes.start));
        for run in places.chunk_by(|(part, bytes), (next_part, next)| part == next_part && next.start <= bytes.end) {
            let ((part, first), (_, last)) = (&run[0], &run[run.len() - 1]);
            source.release(&view.tensors[*part], first.start..last.end);
        }
    }

    /// The part that holds row `i`, and the row's bytes in it.
    #[inline]
    fn place(&self, i: usize) -> (usize, Range<usize>) {
        assert!(i < self.rows, "row {i} of a matrix of {} rows", self.rows);
        let row = self.view.map_or(i, |(view, _)| view.steps.iter().rfold(i, |i, step| step.source_row(i)));
        let start = row % self.part_rows * self.row_bytes;
        (row / self.part_rows, start..start + self.row_bytes)
    }
}

impl fmt::Debug for Matrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matrix({} x {}, {})", self.rows, self.cols, self.format)
    }
}
