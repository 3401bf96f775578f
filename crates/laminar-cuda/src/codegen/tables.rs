//! The tables that kernels read. `tile.cu` declares the same structs, and says what their fields mean.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of};
use laminar_ir::{BoundStage, BoundStep, Operand, OperandFormat, PANEL, RowSet, Task};
use laminar_runtime::{Pass, SequenceRows};

use super::method::{Method, multiplied_operand};
use crate::gpu::GpuError;
use crate::memory::Memory;

/// So many that a stage's header fills whole 16-byte words.
pub(crate) const MAX_WAITS: usize = 20;
/// Stands in for the likeliest token of a row whose logits are not all finite.
pub(crate) const NOT_FINITE: u32 = u32::MAX;
/// The most candidates for sampling that a row has. With its likeliest token and their number, they take 2 KiB.
pub(crate) const MAX_CANDIDATES: usize = 255;

/// What gives a stage its row tiles, unless a routing does.
enum RowTiles {
    Height,
    Runs,
    Sequences,
}

/// Which rows of an operand a tile touches.
enum RowsOf {
    Tile,
    Site,
    Wanted,
    Routed,
    All,
    Pages,
    Matrix,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct OperandRecord {
    address: u64,
    head: u64,
    stride: u32,
    rows_of: u32,
    span: [u32; 4],
    slots: u32,
    entry: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StepRecord {
    function: u16,
    first_operand: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StageHeader {
    routing: u64,
    next_weights: u64,
    next_bytes: u32,
    prefetched_bytes: u32,
    experts: u32,
    top: u32,
    column_tiles: u32,
    step_count: u32,
    row_tiles: u32,
    wait_count: u32,
    waits: [u32; MAX_WAITS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RowRecord {
    region: u64,
    pages: u64,
    token: u32,
    position: u32,
    wanted: u32,
    candidates: u32,
    starts: [u32; 2],
    sequence_start: u32,
    sequence_end: u32,
    stored: u32,
    committed: u32,
    ahead: u32,
    padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Share {
    pub first_block: u16,
    pub blocks: u16,
    pub rows: u16,
    pub tile_rows: u16,
    pub row_tiles: u16,
    pub joined: u16,
    pub parts: u16,
    pub unused: u16,
}

impl Share {
    pub fn block_range(&self) -> Range<usize> {
        self.first_block.into()..(self.first_block + self.blocks).into()
    }
}

/// How many records a step has: one for each operand, for its result, and for its rotary table.
fn operand_count(step: &BoundStep) -> usize {
    step.operands.len() + usize::from(step.result.is_some()) + usize::from(has_rotary_table(step))
}

fn has_rotary_table(step: &BoundStep) -> bool {
    matches!(&step.task, Task::Op(_, kind) if kind.rope().is_some())
}

/// The most operand records that any of `stages` has.
pub(super) fn max_operands(stages: &[BoundStage]) -> usize {
    stages.iter().map(|stage| stage.steps.iter().map(operand_count).sum()).max().unwrap_or(1)
}

/// The most steps that any of `stages` has, rounded up so that their records fill whole 16-byte words.
pub(super) fn max_steps(stages: &[BoundStage]) -> usize {
    stages.iter().map(|stage| stage.steps.len()).max().unwrap_or(1).next_multiple_of(16 / size_of::<StepRecord>())
}

/// Where the steps start in the record of each of `stages`.
fn steps_offset(stages: &[BoundStage]) -> usize {
    size_of::<StageHeader>() + max_operands(stages) * size_of::<OperandRecord>()
}

/// Bytes of the record of each of `stages`.
pub(crate) fn stage_bytes(stages: &[BoundStage]) -> usize {
    steps_offset(stages) + max_steps(stages) * size_of::<StepRecord>()
}

/// The record of an operand of the stage number `stage`.
fn operand_record(operand: &Operand, stage: usize, memory: &Memory) -> Result<OperandRecord, GpuError> {
    let too_wide = |_| GpuError::Unusable("a row of a tensor is past the CUDA kernels' limit of 4 GiB".into());
    let Operand { cols, state, .. } = *operand;
    let (address, stride) = match (operand.format, state) {
        (OperandFormat::Ids | OperandFormat::Positions, _) => (0, 0),
        (_, Some(state)) => (operand.address as u64, state.row),
        _ if operand.in_site => (operand.address as u64, operand.stride),
        // Every row reads the same one.
        (OperandFormat::Plain | OperandFormat::Taps, _) => (memory.constant(operand.address, stage), 0),
        (OperandFormat::Panels(_), _) => (memory.constant(operand.address, stage), operand.stride),
        _ => (memory.scratch(operand.address), operand.stride),
    };
    let (head, slots, entry) = match (state, operand.format.reduction()) {
        (Some(state), _) => (state.head(), state.slots, state.entry),
        (None, Some(reduction)) => (operand.part_stride, reduction.segment, reduction.parts),
        (None, None) => (operand.part_stride, 0, 0),
    };
    Ok(OperandRecord {
        address,
        head: head as u64,
        stride: stride.try_into().map_err(too_wide)?,
        rows_of: match operand.rows {
            _ if operand.in_site => RowsOf::Site,
            _ if state.is_some_and(|state| state.is_paged) => RowsOf::Pages,
            RowSet::Wanted => RowsOf::Wanted,
            RowSet::Routed => RowsOf::Routed,
            RowSet::All => RowsOf::All,
            _ => RowsOf::Tile,
        } as u32,
        span: [cols.share, cols.step, cols.len, cols.end].map(|number| number.min(1 << 30) as u32),
        slots: slots as u32,
        entry: entry as u32,
    })
}

/// Every stage's record, one after another. `functions` has the number of each step's function, and `cache_bytes` is the size of
/// the GPU's L2 cache.
pub(crate) fn stages(
    stages: &[BoundStage],
    functions: &[Vec<usize>],
    methods: &[Method],
    memory: &Memory,
    cache_bytes: usize,
) -> Result<Vec<u8>, GpuError> {
    let record_bytes = stage_bytes(stages);
    let steps_offset = steps_offset(stages);
    let mut table = Vec::new();
    for (index, stage) in stages.iter().enumerate() {
        if stage.waits.len() > MAX_WAITS {
            return Err(GpuError::Unusable(format!(
                "a stage waits for more than the CUDA kernels' limit of {MAX_WAITS} others"
            )));
        }
        // A pass has counters only for the stages of its own step.
        let step = stage.cut.step().range_in(stages, |stage| stage.cut);
        let (next_weights, next_bytes) = next_weights(&stages[..step.end], index, memory).unwrap_or_default();
        table.extend(bytes_of(&StageHeader {
            next_weights,
            next_bytes,
            // More would be evicted before it is read.
            prefetched_bytes: (cache_bytes / 3) as u32,
            routing: stage.routing.map_or(0, |routing| memory.scratch(routing.address)),
            experts: stage.routing.map_or(0, |routing| routing.shape.cols as u32),
            top: stage.routing.map_or(0, |routing| routing.shape.rows as u32),
            step_count: stage.steps.len() as u32,
            column_tiles: stage.column_tiles as u32,
            row_tiles: match methods[index] {
                Method::FlashAttention { .. } => RowTiles::Runs,
                Method::BySequence => RowTiles::Sequences,
                _ => RowTiles::Height,
            } as u32,
            wait_count: stage.waits.len() as u32,
            waits: std::array::from_fn(|i| stage.waits.get(i).map_or(0, |wait| (wait - step.start) as u32)),
        }));
        for step in &stage.steps {
            let operands = step.operands.iter().chain(&step.result);
            let mut records =
                operands.map(|operand| operand_record(operand, index, memory)).collect::<Result<Vec<_>, _>>()?;
            if let Some(matrix) = multiplied_operand(step) {
                records[matrix].rows_of = RowsOf::Matrix as u32;
                records[matrix].entry = stage.max_parts as u32;
            }
            if has_rotary_table(step) {
                records.push(OperandRecord { address: memory.scratch(step.table), ..Default::default() });
            }
            table.extend(bytemuck::cast_slice(&records));
        }
        table.resize(index * record_bytes + steps_offset, 0);
        let mut first_operand = 0;
        for (step, function) in stage.steps.iter().zip(&functions[index]) {
            table.extend(bytes_of(&StepRecord { function: *function as u16, first_operand }));
            first_operand += operand_count(step) as u16;
        }
        table.resize((index + 1) * record_bytes, 0);
    }
    Ok(table)
}

/// If the stage number `index` has a matrix, the address and the bytes of the next stage's that has one. Which experts will be
/// read is not known so early.
fn next_weights(stages: &[BoundStage], index: usize, memory: &Memory) -> Option<(u64, u32)> {
    let matrix_of =
        |index: usize| multiplied_operand(&stages[index].steps[0]).map(|at| stages[index].steps[0].operands[at]);
    matrix_of(index)?;
    let (next, matrix) = (index + 1..stages.len()).find_map(|next| Some((next, matrix_of(next)?)))?;
    let bytes = u32::try_from(matrix.shape.rows / PANEL * matrix.stride).unwrap_or(u32::MAX);
    stages[next].routing.is_none().then(|| (memory.constant(matrix.address, next), bytes))
}

/// The first row of each run: of the rows that one sequence has in one row tile of `tile_rows`.
pub(crate) fn run_starts(pass: &Pass, tile_rows: usize) -> impl Iterator<Item = usize> {
    pass.sequences().iter().flat_map(move |SequenceRows { rows, .. }| {
        rows.clone().filter(move |row| *row == rows.start || row.is_multiple_of(tile_rows))
    })
}

/// Appends the records of a pass's rows to `words`, and then its page tables. `words` will be uploaded to `address`.
pub(crate) fn append_rows(pass: &Pass, run_rows: usize, memory: &Memory, address: u64, words: &mut Vec<u32>) {
    let mut table_address = address + (size_of_val(&words[..]) + pass.rows().len() * size_of::<RowRecord>()) as u64;
    let mut head_rows = (0..).zip(pass.rows()).filter(|(_, row)| row.logits).map(|(i, row)| (i, row.candidates));
    let mut run_starts = run_starts(pass, run_rows);
    let mut sequence_starts = pass.sequences().iter().map(|sequence| sequence.rows.start);
    for sequence in pass.sequences() {
        for row in &pass.rows()[sequence.rows.clone()] {
            let (wanted, candidates) = head_rows.next().unwrap_or_default();
            let record = RowRecord {
                region: memory.region(row.sequence),
                pages: table_address,
                token: row.token,
                position: row.position as u32,
                wanted,
                candidates: candidates.min(MAX_CANDIDATES + 1) as u32,
                starts: [run_starts.next(), sequence_starts.next()].map(|row| row.unwrap_or(0) as u32),
                sequence_start: sequence.rows.start as u32,
                sequence_end: sequence.rows.end as u32,
                stored: sequence.stored as u32,
                committed: sequence.committed as u32,
                ahead: row.ahead as u32,
                padding: 0,
            };
            words.extend(bytemuck::cast::<_, [u32; 16]>(record));
        }
        table_address += (pass.page_table(sequence).len() * size_of::<u64>()) as u64;
    }
    for page in pass.sequences().iter().flat_map(|sequence| pass.page_table(sequence)) {
        words.extend(bytemuck::cast::<_, [u32; 2]>(memory.page(*page)));
    }
}
