//! The matrix product, convolutions and activations over plain slices, outside any program.

use std::ops::Range;
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use laminar_formats::Format;
use laminar_ir::PANEL;

use super::matmul::{F32, Floats, Prefetcher, sweeps};
use super::register_tile::each_register_tile;
use crate::panels::pack;
use crate::simd::{Isa, LANES, Math, Simd, each_vector, vectorised, with_simd};

/// Vector operations that take about as long as starting a thread.
const GRAIN: usize = 1 << 17;
/// The rows and columns of a product's output that a thread takes at a time.
const PIECE: (usize, usize) = (64, 4 * PANEL);

/// A function that is applied to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// GELU, in its tanh form.
    Gelu,
    /// `x * sigmoid(x)`.
    Silu,
    /// `max(0, x)`.
    Relu,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
}

/// One input's weights in a panel, aligned so that no load of them crosses a cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; PANEL]);

/// A matrix that is packed for [`SliceKernels::product`].
pub struct PackedMatrix {
    lines: Vec<Line>,
    shape: (usize, usize),
}

impl PackedMatrix {
    /// Its rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }
}

/// How filters slide over one channel of an image. Each pair is rows, then columns.
#[derive(Clone, Copy, Debug)]
pub struct Sliding {
    /// The size of the input.
    pub input: [usize; 2],
    /// The size of the output.
    pub output: [usize; 2],
    /// The size of a filter.
    pub kernel: [usize; 2],
    /// How far a filter moves at a time.
    pub stride: [usize; 2],
    /// Zeros on each side of the input.
    pub padding: [usize; 2],
}

impl Sliding {
    /// For each column of a filter, the output columns at which it meets the image and not the padding.
    fn spans(&self) -> Vec<Range<usize>> {
        let first = |edge: usize, tap| edge.saturating_sub(tap).div_ceil(self.stride[1]).min(self.output[1]);
        (0..self.kernel[1])
            .map(|tap| first(self.padding[1], tap)..first(self.padding[1] + self.input[1], tap))
            .collect()
    }

    /// What follows in `plane` from the input that `tap` meets for the output `at`, unless that is in a row of padding.
    #[inline(always)]
    fn inputs<'a>(&self, plane: &'a [f32], at: [usize; 2], tap: [usize; 2]) -> Option<&'a [f32]> {
        let place = |axis: usize| (at[axis] * self.stride[axis] + tap[axis]).checked_sub(self.padding[axis]);
        let row = place(0).filter(|&row| row < self.input[0])?;
        let col = place(1)?;
        Some(&plane[row * self.input[1] + col..])
    }

    /// The im2col of up to a panel of `positions` of an image, in the packing that the product reads.
    fn gather(&self, image: &[f32], spans: &[Range<usize>], positions: Range<usize>, panel: &mut [Line]) {
        panel.fill(Line::zeroed());
        let width = self.output[1];
        let plane = self.input[0] * self.input[1];
        for row in positions.start / width..positions.end.div_ceil(width) {
            let cols = positions.start.saturating_sub(row * width)..positions.end - row * width;
            for (plane, lines) in image.chunks_exact(plane).zip(panel.chunks_exact_mut(self.kernel[0] * spans.len())) {
                for (y, lines) in lines.chunks_exact_mut(spans.len()).enumerate() {
                    for (x, (line, span)) in lines.iter_mut().zip(spans).enumerate() {
                        let cols = cols.start.max(span.start)..cols.end.min(span.end);
                        if !cols.is_empty()
                            && let Some(from) = self.inputs(plane, [row, cols.start], [y, x])
                        {
                            let to = &mut line.0[row * width + cols.start - positions.start..][..cols.len()];
                            match self.stride[1] {
                                1 => to.copy_from_slice(&from[..to.len()]),
                                step => to.iter_mut().zip(from.iter().step_by(step)).for_each(|(to, x)| *to = *x),
                            }
                        }
                    }
                }
            }
        }
    }
}

/// The engine's kernels, for callers that have checked their sizes: none may be 0, and a wrong length may panic.
#[derive(Clone, Copy, Debug)]
pub struct SliceKernels {
    isa: Isa,
    threads: usize,
}

impl SliceKernels {
    /// On up to `threads` threads, counting the caller's.
    pub fn new(isa: Isa, threads: usize) -> Self {
        Self { isa, threads }
    }

    /// Packs a row-major `matrix` with rows of `depth`.
    pub fn pack(&self, matrix: &[f32], depth: usize) -> PackedMatrix {
        let rows = matrix.len() / depth;
        let panel_lines = depth.next_multiple_of(2);
        let mut lines = vec![Line::zeroed(); rows.div_ceil(PANEL) * panel_lines];
        self.share(matrix.len(), matrix.chunks(PANEL * depth).zip(lines.chunks_mut(panel_lines)), |(rows, out)| {
            let rows = Vec::from_iter(rows.chunks(depth).map(cast_slice));
            with_simd!(self.isa, s => pack(s, Format::F32, &rows, cast_slice_mut(out)));
        });
        PackedMatrix { lines, shape: (rows, depth) }
    }

    /// `out[i][j] = Σ x[i][l] * matrix[j][l]`.
    pub fn product(&self, x: &[f32], matrix: &PackedMatrix, out: &mut [f32]) {
        let (outputs, depth) = matrix.shape;
        let panel_lines = depth.next_multiple_of(2);
        let work = (out.len() / LANES).saturating_mul(depth);
        self.share(work, pieces(out, outputs, PIECE), |(row, col, mut out)| {
            for at in (0..out[0].len()).step_by(PANEL) {
                let panel = &matrix.lines[(col + at) / PANEL * panel_lines..][..panel_lines];
                with_simd!(self.isa, s => multiply(s, &x[row * depth..], depth, panel, &mut out, at));
            }
        });
    }

    /// Convolves NCHW images by im2col and a product. A group has `channels`, in and out.
    pub fn convolve(&self, sliding: &Sliding, channels: (usize, usize), x: &[f32], weights: &[f32], out: &mut [f32]) {
        let (in_channels, out_channels) = channels;
        let image = in_channels * area(sliding.input);
        let positions = area(sliding.output);
        let depth = in_channels * area(sliding.kernel);
        let spans = sliding.spans();
        let work = (out.len() / LANES).saturating_mul(depth);
        self.share(work, pieces(out, positions, (out_channels, PIECE.1)), |(row, first, mut out)| {
            let image = &x[row / out_channels * image..][..image];
            let filters = &weights[row * depth % weights.len()..];
            let mut panel = vec![Line::zeroed(); depth.next_multiple_of(2)];
            for at in (0..out[0].len()).step_by(PANEL) {
                sliding.gather(image, &spans, first + at..positions.min(first + at + PANEL), &mut panel);
                with_simd!(self.isa, s => multiply(s, filters, depth, &panel, &mut out, at));
            }
        });
    }

    /// Convolves each channel of NCHW images directly, with `multiplier` filters of its own.
    pub fn depthwise(&self, sliding: &Sliding, multiplier: usize, x: &[f32], weights: &[f32], out: &mut [f32]) {
        let plane = area(sliding.input);
        let positions = area(sliding.output);
        let taps = area(sliding.kernel);
        let spans = sliding.spans();
        self.share(out.len().saturating_mul(taps), out.chunks_mut(positions).enumerate(), |(i, out)| {
            let plane = &x[i / multiplier * plane..][..plane];
            let filter = &weights[i * taps % weights.len()..][..taps];
            with_simd!(self.isa, s => slide(s, sliding, &spans, plane, filter, out));
        });
    }

    /// Sets `out` to the `activation` of `x`.
    pub fn activate(&self, activation: Activation, x: &[f32], out: &mut [f32]) {
        self.share(x.len(), x.chunks(GRAIN / 4).zip(out.chunks_mut(GRAIN / 4)), |(x, out)| {
            with_simd!(self.isa, s => activate(s, activation, x, out));
        });
    }

    /// Runs `tasks`, on as many threads as their `work` in vector operations pays for.
    fn share<T>(&self, work: usize, tasks: impl Iterator<Item = T> + Send, perform: impl Fn(T) + Sync) {
        let tasks = Mutex::new(tasks);
        let next = || tasks.lock().ok()?.next();
        on_threads(self.threads.min(work / GRAIN), &|| std::iter::from_fn(next).for_each(&perform));
    }
}

fn area([rows, cols]: [usize; 2]) -> usize {
    rows * cols
}

fn on_threads(threads: usize, work: &(dyn Fn() + Sync)) {
    std::thread::scope(|scope| {
        // A thread that the system refuses leaves its share to the others.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
}

/// Cuts a matrix with rows of `width` into pieces of `size`: each one's first row, first column, and rows.
fn pieces(
    matrix: &mut [f32],
    width: usize,
    size: (usize, usize),
) -> impl Iterator<Item = (usize, usize, Vec<&mut [f32]>)> {
    matrix.chunks_mut(size.0 * width).enumerate().flat_map(move |(row_tile, rows)| {
        let mut rows = Vec::from_iter(rows.chunks_mut(width).map(|row| row.chunks_mut(size.1)));
        (0..width)
            .step_by(size.1)
            .map(move |col| (row_tile * size.0, col, rows.iter_mut().flat_map(|row| row.next()).collect()))
    })
}

/// Sets a panel of the columns of `out`, from `at` on, to the products of rows of `x` with `panel`.
#[inline(never)]
fn multiply<S: Simd>(s: S, x: &[f32], depth: usize, panel: &[Line], out: &mut [&mut [f32]], at: usize) {
    let panel: &[u8] = cast_slice(panel);
    let mut prefetcher = Prefetcher::new(panel, depth, sweeps::<S>(out.len(), S::REGISTER_ROWS));
    each_register_tile!(out.len(), S::REGISTER_ROWS, row, R => {
        let x = std::array::from_fn(|r| &x[(row + r) * depth..][..depth]);
        let out = &mut out[row..];
        if const { S::MANY_REGISTERS || R == 1 } {
            register_tile::<S, 2, R>(s, x, panel, &mut prefetcher, 0, out, at);
        } else {
            (0..2).for_each(|half| register_tile::<S, 1, R>(s, x, panel, &mut prefetcher, half, out, at));
        }
    });
}

/// `H` halves of the panel from `half` on, by `R` rows.
#[inline(never)]
fn register_tile<S: Simd, const H: usize, const R: usize>(
    s: S,
    x: [&[f32]; R],
    panel: &[u8],
    prefetcher: &mut Prefetcher,
    half: usize,
    out: &mut [&mut [f32]],
    at: usize,
) {
    vectorised!(s, {
        let half = if H == 2 { 0 } else { half & 1 };
        // A copy can stay in registers.
        let mut ahead = *prefetcher;
        let mut sums = [[s.splat(0.0); H]; R];
        Floats::<F32>::accumulate(s, panel, &mut ahead, half, x, &mut sums);
        *prefetcher = ahead;
        for r in 0..R {
            for h in 0..H {
                s.store_front(sums[r][h], out[r].get_mut(at + (half + h) * LANES..).unwrap_or_default());
            }
        }
    })
}

fn slide<S: Simd>(s: S, sliding: &Sliding, spans: &[Range<usize>], plane: &[f32], filter: &[f32], out: &mut [f32]) {
    vectorised!(s, {
        out.fill(0.0);
        let step = sliding.stride[1];
        for (row, out) in out.chunks_exact_mut(sliding.output[1]).enumerate() {
            for (y, weights) in filter.chunks_exact(spans.len()).enumerate() {
                for (x, (&weight, span)) in weights.iter().zip(spans).enumerate() {
                    if !span.is_empty()
                        && let Some(from) = sliding.inputs(plane, [row, span.start], [y, x])
                    {
                        let whole = if step == 1 { span.len() / LANES * LANES } else { 0 };
                        let (vectors, rest) = out[span.clone()].split_at_mut(whole);
                        each_vector!(s, vectors, sum, x in from => s.fma(s.splat(weight), x, sum));
                        rest.iter_mut().zip(from[whole..].iter().step_by(step)).for_each(|(sum, x)| *sum += weight * x);
                    }
                }
            }
        }
    })
}

fn activate<S: Simd>(s: S, activation: Activation, x: &[f32], out: &mut [f32]) {
    vectorised!(s, {
        each_vector!(s, out, _, x in x => match activation {
            Activation::Gelu => s.gelu(x),
            Activation::Silu => s.silu(x),
            Activation::Relu => s.relu(x),
            Activation::Sigmoid => s.sigmoid(x),
            Activation::Tanh => s.tanh(x),
        })
    })
}
