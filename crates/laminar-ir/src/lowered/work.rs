//! The work of a pass, summed over what its stages touch and compute.

use std::iter::Sum;
use std::ops::AddAssign;

use crate::{
    Binding, Buffer, Cut, Layout, Macs, MemorySpace, OperandFormat, Placed, Program, Shape, StateKind, Step, Usage,
};

/// What some stages do. Scratch is taken to stay in the processor's caches, and so is what a stage reads twice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Work {
    /// Bytes of weights read.
    pub weight_bytes: f64,
    /// Bytes of KV caches, rings, recurrent state and its log, read or written.
    pub state_bytes: f64,
    /// The part of those that is recurrent state, read and written back in place.
    pub rewrite_bytes: f64,
    /// Multiply-adds in products, attention, convolutions and recurrences.
    pub macs: f64,
}

impl Work {
    /// All the bytes moved to and from memory.
    pub fn bytes(&self) -> f64 {
        self.weight_bytes + self.state_bytes
    }

    /// This work, done `count` times.
    #[must_use]
    pub fn times(self, count: f64) -> Self {
        Self {
            weight_bytes: self.weight_bytes * count,
            state_bytes: self.state_bytes * count,
            rewrite_bytes: self.rewrite_bytes * count,
            macs: self.macs * count,
        }
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.weight_bytes += other.weight_bytes;
        self.state_bytes += other.state_bytes;
        self.rewrite_bytes += other.rewrite_bytes;
        self.macs += other.macs;
    }
}

impl Sum for Work {
    fn sum<I: Iterator<Item = Self>>(works: I) -> Self {
        let mut total = Self::default();
        works.for_each(|work| total += work);
        total
    }
}

/// A pass in which every sequence does the same.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct EvenPass {
    /// How many sequences it has.
    pub sequences: usize,
    /// The first position of each.
    pub position: usize,
    /// The rows of each.
    pub rows: usize,
    /// How many of those need logits.
    pub logits: usize,
    /// How many are draft tokens, which recurrent state logs.
    pub tentative: usize,
    /// How many draft tokens of the pass before were accepted, which recurrent state replays.
    pub accepted: f64,
    /// The distinct experts that a layer reads. By default, the number expected if routing is uniform.
    pub experts: Option<f64>,
}

impl EvenPass {
    /// `sequences` sequences with `rows` rows each from `position`, of which `logits` need logits.
    pub fn new(sequences: usize, position: usize, rows: usize, logits: usize) -> Self {
        Self { sequences, position, rows, logits, tentative: 0, accepted: 0.0, experts: None }
    }

    /// The positions that a sequence's rows see through `window`, summed over the rows.
    fn seen(&self, window: usize) -> f64 {
        let growing = window.saturating_sub(self.position).min(self.rows) as f64;
        growing * (self.position as f64 + (growing + 1.0) / 2.0) + (self.rows as f64 - growing) * window as f64
    }

    /// The rows of the cut `cut`, over all sequences.
    pub fn rows_of(&self, cut: Cut) -> f64 {
        self.sequences as f64 * if cut.is_head() { self.logits } else { self.rows } as f64
    }
}

impl Layout {
    /// Bytes moved by a pass that advances each of `batch` sequences by one token from `position`.
    pub fn decode_bytes(&self, program: &Program, batch: usize, position: usize) -> f64 {
        self.bytes_moved(program, Cut::Step, EvenPass::new(batch, position, 1, 1))
    }

    /// Bytes moved by `part` of the program in a `pass`.
    #[doc(hidden)]
    pub fn bytes_moved(&self, program: &Program, part: Cut, pass: EvenPass) -> f64 {
        let cut = |cut| program.kind_of(cut).program.steps().map(move |step| self.work(program, cut, step, pass));
        program.cuts.iter().filter(|binding| part.contains(binding.cut)).flat_map(cut).sum::<Work>().bytes()
    }

    /// The work of one step of the cut `binding`.
    pub fn work(&self, program: &Program, binding: &Binding, step: &Step, pass: EvenPass) -> Work {
        let mut work = Work::default();
        let rows = pass.rows_of(binding.cut);
        let Some(kind) = step.task.op().filter(|_| rows > 0.0) else { return work };
        let operator = kind.operator();
        let buffers = &program.kind_of(binding).program.buffers;
        let operands = Vec::from_iter(step.operands.iter().map(|access| &buffers[access.buffer]));
        let shapes = Vec::from_iter(operands.iter().map(|buffer| buffer.shape));
        let written = step.result.map_or(shapes[0], |result| buffers[result.buffer].shape);
        let visible = operator.state(&shapes).visible_positions();
        let sequences = pass.sequences as f64;

        work.macs = match operator.macs(&shapes, written.cols) {
            Macs::Negligible => 0.0,
            Macs::PerRow(macs) => rows * written.rows as f64 * macs as f64,
            Macs::PerVisiblePosition(macs) if operator.state(&shapes).is_bidirectional() => {
                rows * pass.rows as f64 * macs as f64
            }
            Macs::PerVisiblePosition(macs) if let Some(summaries) = operator.state(&shapes).summaries() => {
                let places = (1..=pass.rows).map(|rows| summaries.places(pass.position + rows) as f64);
                sequences * places.sum::<f64>() * macs as f64
            }
            Macs::PerVisiblePosition(macs) => sequences * pass.seen(visible) * macs as f64,
            Macs::PerStateUpdate(macs) => (rows + sequences * pass.accepted) * macs as f64,
        };
        for (i, (buffer, parameter)) in operands.iter().zip(operator.parameters()).enumerate() {
            if let MemorySpace::Constant(slot) = buffer.space {
                let placed = &self.tensors[binding.constants[slot]];
                work.weight_bytes += pass.weight_bytes(placed, parameter.usage, rows, &operands);
            }
            // A latent cache is read once for both keys and values.
            if let OperandFormat::State(state) = buffer.format
                && !operands[..i].contains(buffer)
            {
                let shape = state.shape(self.numerics, self.ctx, program.max_rows);
                let end = pass.position + pass.rows;
                let slots = match state {
                    StateKind::Cache { .. } if parameter.usage.writes() => pass.rows,
                    // At worst, no two rows pick the same position.
                    StateKind::Cache { .. } if operator.state(&shapes).is_sparse() => end.min(pass.rows * visible),
                    StateKind::GroupCache { group, .. } if parameter.usage.writes() => {
                        end / group - pass.position / group
                    }
                    StateKind::GroupCache { group, .. } => {
                        operator.state(&shapes).summaries_read(end / group, pass.rows)
                    }
                    StateKind::Cache { .. } => visible.min(pass.position + 1) + pass.rows - 1,
                    StateKind::Ring { taps, .. } => (taps - 1).min(pass.position) + pass.rows.min(shape.slots),
                    StateKind::Recurrent { .. } | StateKind::RecurrentByChannel { .. } => 2 * shape.slots,
                };
                let heads = sequences * shape.heads as f64;
                let bytes = heads * slots as f64 * shape.row as f64;
                work.state_bytes += bytes + heads * (pass.tentative as f64 + pass.accepted) * shape.entry as f64;
                if matches!(state, StateKind::Recurrent { .. } | StateKind::RecurrentByChannel { .. }) {
                    work.rewrite_bytes += bytes;
                }
            }
        }
        work
    }
}

impl EvenPass {
    /// The bytes of the constant `placed` that an op with these `operands` reads for so many `rows`.
    fn weight_bytes(&self, placed: &Placed, usage: Usage, rows: f64, operands: &[&Buffer]) -> f64 {
        if usage == Usage::Table {
            return rows * placed.format.bytes(placed.shape.cols as u64) as f64;
        }
        let routing = operands.iter().find(|buffer| usage.is_by_expert() && buffer.format == OperandFormat::Routing);
        let Some(Shape { rows: choices, cols: experts }) = routing.map(|routing| routing.shape) else {
            return placed.bytes as f64;
        };
        let choices = choices as f64;
        let experts = experts as f64;
        let expected = experts * (1.0 - (1.0 - choices / experts).powf(rows));
        let read = self.experts.map_or(expected, |read| read.clamp(choices, experts.min(rows * choices)));
        placed.bytes as f64 / experts * read
    }
}
