//! Packs the weights.

use std::ops::Range;
use std::sync::Mutex;

use laminar_formats::{Format, Matrix, WeightSource};
use laminar_ir::{Constant, EngineError, Form, GraphError, Layout, Program, STRIP};

use crate::simd::{Isa, with_simd};
use crate::strips::pack;

/// Source pages are given back after about this many weights, which bounds the memory that loading adds.
const JOB_WEIGHTS: usize = 1 << 21;

/// Packs every constant of `program` into `image`, on the program's threads.
pub(crate) fn pack_weights(
    isa: Isa,
    program: &Program,
    layout: &Layout,
    source: &dyn WeightSource,
    mut image: &mut [u8],
) -> Result<(), EngineError> {
    let (mut work, mut at) = (Vec::new(), 0);
    for (constant, placed) in program.tensors.iter().zip(&layout.tensors) {
        let (rest, start) = (std::mem::take(&mut image), (placed.address - at) as usize);
        let out;
        (out, image) = rest[start..].split_at_mut(placed.bytes as usize);
        at = placed.address + placed.bytes;
        work.push((constant, placed.format, out));
    }
    // The largest first, so that threads finish together.
    work.sort_by_key(|(_, _, out)| out.len());
    let work = Mutex::new(work);
    let drain = || {
        while let Some((constant, format, out)) = work.lock().ok().and_then(|mut work| work.pop()) {
            pack_constant(isa, constant, format, source, out)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, drain).map_err(EngineError::Thread);
        let others = (1..program.target.sites()).map(spawn).collect::<Result<Vec<_>, _>>()?;
        drain()?;
        others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn pack_constant(
    isa: Isa,
    constant: &Constant,
    format: Format,
    source: &dyn WeightSource,
    out: &mut [u8],
) -> Result<(), EngineError> {
    let (shape, matrix) = (constant.shape, constant.open(source)?);
    let Form::Strips(stack) = constant.form else {
        let (values, out) = (matrix.to_f32(), bytemuck::cast_slice_mut::<_, f32>(out));
        for (i, out) in out.iter_mut().enumerate() {
            *out = values[if constant.form == Form::Taps { i % shape.rows * shape.cols + i / shape.rows } else { i }];
        }
        matrix.release(0..matrix.rows());
        return Ok(());
    };
    if format != matrix.format() && !format.can_encode() {
        return Err(GraphError::new(&constant.name, format!("it comes as {}, not {format}", matrix.format())).into());
    }
    let outputs = shape.rows / stack;
    let (strips, mut released) = (outputs.div_ceil(STRIP), 0);
    let mut converter = Converter::new(format, &matrix);
    for (i, out) in out.chunks_exact_mut(out.len() / (stack * strips)).enumerate() {
        let (first, within) = (i / strips * outputs, i % strips * STRIP);
        let rows = first + within..first + outputs.min(within + STRIP);
        let bytes = converter.rows(rows.clone());
        with_simd!(isa, s => pack(s, format, &bytes, out));
        if (rows.end - released) * shape.cols >= JOB_WEIGHTS || rows.end == shape.rows {
            matrix.release(released..rows.end);
            released = rows.end;
        }
    }
    Ok(())
}

/// Gives a matrix's rows in another format, if it is not in that one.
struct Converter<'a> {
    format: Format,
    matrix: &'a Matrix<'a>,
    floats: Vec<f32>,
    encoded: Vec<u8>,
}

impl<'a> Converter<'a> {
    fn new(format: Format, matrix: &'a Matrix<'a>) -> Self {
        Self { format, matrix, floats: vec![0.0; matrix.cols()], encoded: Vec::new() }
    }

    fn rows(&mut self, rows: Range<usize>) -> Vec<&[u8]> {
        if self.format == self.matrix.format() {
            return rows.map(|i| self.matrix.row(i)).collect();
        }
        let row_bytes = self.format.bytes(self.floats.len() as u64) as usize;
        self.encoded.resize(rows.len() * row_bytes, 0);
        for (i, encoded) in rows.zip(self.encoded.chunks_exact_mut(row_bytes)) {
            self.matrix.format().decode(self.matrix.row(i), &mut self.floats);
            self.format.encode(&self.floats, encoded);
        }
        self.encoded.chunks_exact(row_bytes).collect()
    }
}
