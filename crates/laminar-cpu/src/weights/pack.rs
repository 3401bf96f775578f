//! Packs a checkpoint's constants into an image, quantising them if asked. Under tensor parallelism it packs one rank's
//! slice of each.

use std::ops::Range;
use std::sync::Mutex;

use laminar_formats::{Format, Matrix, WeightSource};
use laminar_ir::{Constant, EngineError, GraphError, Layout, OperandFormat, PANEL, Portion, Program, Runs};

use crate::panels::pack;
use crate::simd::{Isa, with_simd};

/// Source pages are given back after about this many weights, which bounds the memory that loading adds.
const RELEASE_EVERY: usize = 1 << 21;

/// Packs the constants of `program` with the indices `tensors` on so many `threads`. `image` starts at the first of them.
pub(super) fn pack_weights(
    program: &Program,
    layout: &Layout,
    tensors: Range<usize>,
    threads: usize,
    source: &dyn WeightSource,
    mut image: &mut [u8],
) -> Result<(), EngineError> {
    let isa = Isa::best();
    let mut queue = Vec::new();
    let mut at = layout.tensors.get(tensors.start).map_or(0, |first| first.address);
    for (constant, placed) in program.tensors[tensors.clone()].iter().zip(&layout.tensors[tensors]) {
        let rest = std::mem::take(&mut image);
        let start = (placed.address - at) as usize;
        let (out, after) = rest[start..].split_at_mut(placed.bytes as usize);
        image = after;
        at = placed.address + placed.bytes;
        queue.push((constant, placed.format, out));
    }
    // The largest first, so that threads finish together.
    queue.sort_by_key(|(_, _, out)| out.len());
    let queue = Mutex::new(queue);
    let drain = || {
        while let Some((constant, format, out)) = queue.lock().ok().and_then(|mut queue| queue.pop()) {
            pack_constant(isa, constant, format, source, out)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, drain).map_err(EngineError::Thread);
        let helpers = (1..threads).map(spawn).collect::<Result<Vec<_>, _>>()?;
        drain()?;
        helpers
            .into_iter()
            .try_for_each(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn pack_constant(
    isa: Isa,
    constant: &Constant,
    format: Format,
    source: &dyn WeightSource,
    out: &mut [u8],
) -> Result<(), EngineError> {
    let shape = constant.shape;
    let matrix = constant.open(source)?;
    let whole = Portion { of: shape, slice: [(0..shape.rows).into(), (0..shape.cols).into()] };
    let Portion { of, slice: [rank_rows, rank_cols] } = constant.portion.unwrap_or(whole);
    let OperandFormat::Panels(stack) = constant.format else {
        let values = matrix.to_f32();
        let out = bytemuck::cast_slice_mut::<_, f32>(out);
        for (i, out) in out.iter_mut().enumerate() {
            // Taps are held transposed.
            let (row, col) = if constant.format == OperandFormat::Taps {
                (i % shape.rows, i / shape.rows)
            } else {
                (i / shape.cols, i % shape.cols)
            };
            *out = values[rank_rows.at(row) * of.cols + rank_cols.at(col)];
        }
        matrix.release(0..matrix.rows());
        return Ok(());
    };
    if format != matrix.format() && !format.can_encode() {
        return Err(GraphError::new(&constant.name, format!("it comes as {}, not {format}", matrix.format())).into());
    }
    let outputs = shape.rows / stack;
    let panels = outputs.div_ceil(PANEL);
    let mut released = 0;
    let mut converter = Converter::new(format, &matrix, [rank_rows, rank_cols]);
    for (i, out) in out.chunks_exact_mut(out.len() / (stack * panels)).enumerate() {
        let first = i / panels * outputs;
        let within = i % panels * PANEL;
        let rows = first + within..first + outputs.min(within + PANEL);
        let bytes = converter.rows(rows.clone());
        with_simd!(isa, s => pack(s, format, &bytes, out));
        if (rows.end - released) * of.cols >= RELEASE_EVERY || rows.end == shape.rows {
            matrix.release(rank_rows.at(released)..rank_rows.at(rows.end - 1) + 1);
            released = rows.end;
        }
    }
    Ok(())
}

/// Gives the rows of a slice of a matrix, in another format if it is not in that one.
struct Converter<'a> {
    format: Format,
    matrix: &'a Matrix<'a>,
    slice: [Runs; 2],
    floats: Vec<f32>,
    encoded: Vec<u8>,
}

impl<'a> Converter<'a> {
    fn new(format: Format, matrix: &'a Matrix<'a>, slice: [Runs; 2]) -> Self {
        Self { format, matrix, slice, floats: vec![0.0; matrix.cols()], encoded: Vec::new() }
    }

    fn rows(&mut self, rows: Range<usize>) -> Vec<&[u8]> {
        let matrix = self.matrix;
        let stored = self.matrix.format();
        let [rank_rows, cols] = self.slice;
        let stored_bytes =
            |run: Range<usize>| stored.bytes(run.start as u64) as usize..stored.bytes(run.end as u64) as usize;
        let rows = rows.map(|i| matrix.row(rank_rows.at(i)));
        if self.format == stored && cols.count == 1 {
            return rows.map(|row| &row[stored_bytes(cols.start..cols.start + cols.len)]).collect();
        }
        let run_bytes = self.format.bytes(cols.len as u64) as usize;
        self.encoded.resize(rows.len() * cols.count * run_bytes, 0);
        for (row, encoded) in rows.zip(self.encoded.chunks_exact_mut(cols.count * run_bytes)) {
            if self.format != stored {
                // The whole row, since a rank's slice may cut the blocks that it is stored in.
                stored.decode(row, &mut self.floats);
            }
            for (run, encoded) in cols.ranges().zip(encoded.chunks_exact_mut(run_bytes)) {
                if self.format == stored {
                    encoded.copy_from_slice(&row[stored_bytes(run)]);
                } else {
                    self.format.encode(&self.floats[run], encoded);
                }
            }
        }
        self.encoded.chunks_exact(cols.count * run_bytes).collect()
    }
}
