//! The work of a pass, summed over what its stages touch and compute.

use std::iter::Sum;

use crate::{Binding, Cut, Form, Home, Layout, OpKind, Program, RowSet, Stage, StateKind, Step, Task};

/// What some stages do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Work {
    /// Bytes moved to and from memory: weights and state. Scratch is taken to stay in the caches.
    pub bytes: f64,
    /// Multiply-adds in products, attention and recurrences.
    pub macs: f64,
}

impl Sum for Work {
    fn sum<I: Iterator<Item = Self>>(works: I) -> Self {
        works.fold(Self::default(), |a, b| Self { bytes: a.bytes + b.bytes, macs: a.macs + b.macs })
    }
}

/// A pass in which every sequence does the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

impl EvenPass {
    /// `sequences` sequences with `rows` rows each from `position`, of which `logits` need logits.
    pub fn new(sequences: usize, position: usize, rows: usize, logits: usize) -> Self {
        Self { sequences, position, rows, logits }
    }
}

impl Layout {
    /// Bytes moved by a pass that advances each of `batch` sequences by one token from `position`.
    pub fn decode_bytes(&self, program: &Program, batch: usize, position: usize) -> f64 {
        let stages = program
            .cuts
            .iter()
            .flat_map(|cut| program.kind_of(cut).program.stages.iter().map(move |stage| (cut, stage)));
        stages.map(|(cut, stage)| self.work(program, cut, stage, EvenPass::new(batch, position, 1, 1)).bytes).sum()
    }

    /// The work of one stage of the cut `binding`. Experts count by the expected number chosen under uniform routing.
    pub fn work(&self, program: &Program, binding: &Binding, stage: &Stage, pass: EvenPass) -> Work {
        let rows = (pass.sequences * if binding.cut == Cut::Head { pass.logits } else { pass.rows }) as f64;
        stage.steps.iter().filter(|_| rows > 0.0).map(|step| self.step_work(program, binding, step, pass, rows)).sum()
    }

    fn step_work(&self, program: &Program, binding: &Binding, step: &Step, pass: EvenPass, rows: f64) -> Work {
        let Task::Op(_, kind) = &step.task else { return Work::default() };
        let buffer = |operand: usize| &program.kind_of(binding).program.buffers[step.operands[operand].buffer];
        let size = |operand: usize| buffer(operand).shape.rows as f64 * buffer(operand).shape.cols as f64;
        let (width, result) = (buffer(0).shape.cols as f64, step.result.map_or(0, |result| result.cols.end) as f64);
        let window = if let OpKind::Attention { window: Some(window), .. } = kind { *window } else { usize::MAX };
        let chosen = || buffer(1).shape.rows as f64 / buffer(1).shape.cols as f64;
        let macs = match kind {
            OpKind::Matmul { .. } | OpKind::Conv {} => size(1),
            OpKind::Experts {} => size(2) * chosen(),
            OpKind::Attention { .. } => {
                let seen: usize = (1..=pass.rows).map(|row| window.min(pass.position + row)).sum();
                (width + result) * seen as f64 / pass.rows as f64
            }
            // Recall, decay, write and read.
            OpKind::Delta { .. } => 4.0 * size(5),
            _ => 0.0,
        };
        let bytes = |i: usize| match (buffer(i).home, buffer(i).form) {
            (Home::Constant(slot), _) => {
                let share = match (kind, step.operands[i].rows) {
                    (OpKind::Embed {}, _) => rows / buffer(i).shape.rows as f64,
                    (_, RowSet::Expert) => 1.0 - (1.0 - chosen()).powf(rows),
                    _ => 1.0,
                };
                share * self.tensors[binding.constants[slot]].bytes as f64
            }
            // A latent cache is read once for both keys and values.
            (_, Form::State(state))
                if step.operands[..i].iter().all(|other| other.buffer != step.operands[i].buffer) =>
            {
                let shape = state.shape(self.numerics, self.ctx, program.max_rows);
                let slots = match state {
                    StateKind::Cache { .. } if kind.updates().is_some() => pass.rows,
                    StateKind::Cache { .. } => window.min(pass.position + 1) + pass.rows - 1,
                    StateKind::Ring { taps, .. } => taps - 1 + pass.rows.min(shape.slots),
                    StateKind::Recurrent { .. } => 2 * shape.slots,
                };
                pass.sequences as f64 * (shape.heads * slots * shape.row) as f64
            }
            _ => 0.0,
        };
        Work { bytes: (0..step.operands.len()).map(bytes).sum(), macs: macs * rows }
    }
}
