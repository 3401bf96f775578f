//! The all-reduces and gathers of tensor parallel on the CPU. Each rank lays its part in the layout's exchange area,
//! and reads all the parts back.

use std::ops::Range;
use std::time::Instant;

use bytemuck::cast_slice_mut;
use laminar_check::Certified;
use laminar_ir::{EngineError, Exchange, Operand, ScratchMap, bind};
use laminar_runtime::Link;

use crate::Executor;

/// A stage at which the ranks meet.
pub(crate) struct ExchangeStage {
    /// Its index among the stages of the whole pass.
    pub index: usize,
    /// Whether its rows are the head's.
    pub of_head: bool,
    pub exchange: Exchange,
}

/// One rank's end of all the exchanges of a program.
pub(crate) struct Exchanges {
    link: Link,
    stages: Vec<ExchangeStage>,
    scratch: ScratchMap,
}

impl Exchanges {
    pub fn new(certified: &Certified, link: Link) -> Self {
        let mut stages = Vec::new();
        for (index, stage) in bind(certified.program(), certified.layout()).iter().enumerate() {
            if let Some(exchange) = stage.exchange() {
                stages.push(ExchangeStage { index, of_head: stage.cut.is_head(), exchange });
            }
        }
        Self { link, stages, scratch: certified.layout().scratch(certified.program()) }
    }

    /// The exchanges among `stages`, in order.
    pub fn among(&self, stages: Range<usize>) -> impl Iterator<Item = &ExchangeStage> {
        self.stages.iter().filter(move |stage| stages.contains(&stage.index))
    }

    /// Runs `exchange` over `rows` rows, and gives the time at which every rank had come to it.
    pub fn run(&self, executor: &mut Executor, exchange: &Exchange, rows: usize) -> Result<Instant, EngineError> {
        let Exchange { from, to, part: part_width, .. } = exchange;
        let (own_rank, ranks) = self.link.place();
        let part_len = rows * part_width;

        // Scratch starts with the residual, and ends with the exchange area.
        let start = self.scratch.residual as usize;
        let area = self.scratch.exchange as usize;
        let scratch: &mut [f32] = cast_slice_mut(executor.memory_mut(start..area + 4 * ranks * part_len));
        let (activations, parts) = scratch.split_at_mut((area - start) / 4);
        let row_of = |operand: &Operand, row: usize| {
            let first = (operand.address - start + row * operand.stride) / 4;
            first..first + operand.shape.cols
        };

        for (row, out) in parts[own_rank * part_len..][..part_len].chunks_exact_mut(*part_width).enumerate() {
            out[..from.shape.cols].copy_from_slice(&activations[row_of(from, row)]);
        }
        self.link.all_gather(cast_slice_mut(parts))?;
        let met = Instant::now();
        for row in 0..rows {
            let out = &mut activations[row_of(to, row)];
            for (rank, cols) in exchange.columns.iter().enumerate() {
                let out = &mut out[cols.clone()];
                let part = &parts[rank * part_len + row * part_width..][..cols.len()];
                if exchange.is_sum && rank > 0 {
                    out.iter_mut().zip(part).for_each(|(sum, term)| *sum += term);
                } else {
                    out.copy_from_slice(part);
                }
            }
        }
        Ok(met)
    }
}
