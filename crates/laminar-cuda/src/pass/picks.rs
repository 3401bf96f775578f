//! Picks tokens on the GPU: each row's likeliest, and its candidates for sampling. `picks.cu` has the kernels.
#![allow(unsafe_code)]

use bytemuck::{cast_slice, cast_slice_mut};
use laminar_ir::{OperandFormat, Program};
use laminar_runtime::{Candidate, Pass};

use crate::codegen::tables::{MAX_CANDIDATES, NOT_FINITE};
use crate::gpu::{Gpu, GpuError, Kernel, Launch, Module, Place};

/// More blocks would leave each thread only a few logits, and the last kernel more to read.
const MAX_BLOCKS_OF_ROW: usize = 32;
/// A row's picks start with its likeliest token and the number of its candidates.
const HEADER_WORDS: usize = 2;
const MAX_PICK_WORDS: usize = HEADER_WORDS + 2 * MAX_CANDIDATES;

pub(super) struct Picker {
    best_of_cells: Kernel,
    pick: Kernel,
    cells_address: u64,
    /// The logits in a row. 0 if nothing is ever picked.
    width: usize,
    /// The words of each row's picks in the last pass.
    row_words: usize,
    /// The last pass's picks.
    words: Vec<u32>,
}

impl Picker {
    /// The most bytes of a pass's picks.
    pub fn max_bytes(program: &Program) -> usize {
        4 * MAX_PICK_WORDS * program.max_rows
    }

    pub fn new(gpu: &mut dyn Gpu, module: Module, program: &Program, is_trusted: bool) -> Result<Self, GpuError> {
        let most_blocks = program.max_rows + gpu.facts().multiprocessors;
        let cell_bytes = most_blocks * gpu.facts().threads * size_of::<Candidate>();
        Ok(Self {
            best_of_cells: gpu.kernel(module, "best_of_cells")?,
            pick: gpu.kernel(module, "pick")?,
            cells_address: gpu.allocate(cell_bytes as u64, Place::Device)?,
            width: if is_trusted { program.logits } else { 0 },
            row_words: HEADER_WORDS,
            words: Vec::new(),
        })
    }

    /// Picks from the `logits` of `pass` if any of its rows asks for that, waits for the pass, and gives the word at `status`.
    ///
    /// # Safety
    /// `logits` and `row_table` must be the pass's, and there must be [`max_bytes`](Self::max_bytes) of room before `status`. The
    /// picks end there, so that one download brings both.
    pub unsafe fn finish(
        &mut self,
        gpu: &mut dyn Gpu,
        pass: &Pass,
        [logits, row_table, status]: [u64; 3],
    ) -> Result<u32, GpuError> {
        let head = || pass.rows().iter().filter(|row| row.logits);
        let has_candidates = head().any(|row| row.candidates > 0);
        let is_asked = has_candidates || head().any(|row| row.greedy);
        let rows = if is_asked && self.width > 0 { pass.head_rows() } else { 0 };
        self.row_words = if has_candidates { MAX_PICK_WORDS } else { HEADER_WORDS };
        self.words.resize(rows * self.row_words + 1, 0);
        let picks = status - 4 * (rows * self.row_words) as u64;
        if rows > 0 {
            let blocks_of_row = gpu.facts().multiprocessors.div_ceil(rows).min(MAX_BLOCKS_OF_ROW);
            let sizes = [OperandFormat::Floats.stride(self.width), self.width, blocks_of_row, 4 * self.row_words];
            let mut args = [logits, row_table, self.cells_address, picks, 0, 0, 0, 0];
            args[4..].copy_from_slice(&sizes.map(|size| size as u64));
            for (kernel, blocks) in [(self.best_of_cells, rows * blocks_of_row), (self.pick, rows)] {
                // SAFETY: the caller's promise, and `new` made room for this many blocks' cells.
                unsafe { gpu.launch(Launch { kernel, blocks, args }, false) }?;
            }
        }
        // SAFETY: the caller's promise.
        unsafe { gpu.download(picks, cast_slice_mut(&mut self.words)) }?;
        let status = self.words.pop().expect("the status was downloaded");
        for row in self.words.chunks_exact_mut(self.row_words) {
            let count = row[1] as usize;
            let candidates: &mut [Candidate] = cast_slice_mut(&mut row[HEADER_WORDS..]);
            candidates.get_mut(..count).unwrap_or_default().sort_unstable_by_key(|candidate| candidate.token);
        }
        Ok(status)
    }

    /// The picks of row `n` of the head, if there are any and its logits are finite.
    fn row(&self, n: usize) -> Option<&[u32]> {
        self.words.chunks_exact(self.row_words).nth(n).filter(|row| row[0] != NOT_FINITE)
    }

    pub fn best(&self, n: usize) -> Option<u32> {
        Some(self.row(n)?[0])
    }

    /// `None` also if it has more than there is room for.
    pub fn candidates(&self, n: usize) -> Option<&[Candidate]> {
        let row = self.row(n)?;
        cast_slice(&row[HEADER_WORDS..]).get(..row[1] as usize)
    }
}
