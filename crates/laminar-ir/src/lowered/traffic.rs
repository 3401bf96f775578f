//! The bytes that a decode pass moves to and from memory, summed over what its stages touch.

use crate::{Cut, Form, Home, Layout, Program, StateKind};

impl Layout {
    /// Bytes moved by a pass that advances each of `batch` sequences from `position`: every weight once, the expected
    /// number of distinct experts under uniform routing, and each sequence's state. Scratch stays in the caches.
    pub fn decode_bytes(&self, program: &Program, batch: usize, position: usize) -> f64 {
        let mut total = 0.0;
        for binding in &program.cuts {
            let buffers = &program.kind_of(binding).program.buffers;
            let routing = buffers.iter().find(|buffer| buffer.form == Form::Routing).map(|buffer| buffer.shape);
            let stages = &program.kind_of(binding).program.stages;
            let accesses = || stages.iter().flat_map(|stage| &stage.steps).flat_map(|step| &step.operands);
            for (index, buffer) in buffers.iter().enumerate() {
                total += match (buffer.home, buffer.form) {
                    (Home::Constant(slot), form) => {
                        let by_expert =
                            accesses().any(|access| access.buffer == index && access.rows == crate::RowSet::Expert);
                        let share = match routing.filter(|_| by_expert) {
                            Some(picks) => 1.0 - (1.0 - picks.rows as f64 / picks.cols as f64).powi(batch as i32),
                            None if binding.cut == Cut::Embedding && form != Form::Plain => {
                                batch as f64 / buffer.shape.rows as f64
                            }
                            None => 1.0,
                        };
                        share * self.tensors[binding.constants[slot]].bytes as f64
                    }
                    (_, Form::State(kind)) => {
                        let shape = kind.shape(self.numerics, self.ctx, program.max_rows);
                        let rows = match kind {
                            StateKind::Cache { window, .. } => 1 + (position + 1).min(window.unwrap_or(usize::MAX)),
                            StateKind::Ring { taps, .. } => taps,
                            StateKind::Recurrent { .. } => 2 * shape.slots,
                        };
                        (batch * shape.heads * rows * shape.row) as f64
                    }
                    _ => 0.0,
                };
            }
        }
        total
    }
}
