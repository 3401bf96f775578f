//! What a stage reads and writes in a pass, which must cross to the host and back if it runs there.

use std::convert::Infallible;
use std::ops::Range;

use laminar_ir::{BoundStage, Layout, Operand, OperandFormat, PAGE_TOKENS, StateKind, StateShape, Task};
use laminar_runtime::{Pass, SequenceRows, StageWork};

/// Addresses of the layout past its weights, which a stage reads, writes or both.
pub(super) struct Touched {
    pub range: Range<usize>,
    pub reads: bool,
    pub writes: bool,
}

/// Calls `visit` with every range of shared scratch and of state that `stage` touches.
pub(super) fn for_each_touched<E>(
    stage: &BoundStage,
    layout: &Layout,
    pass: &Pass,
    mut visit: impl FnMut(Touched) -> Result<(), E>,
) -> Result<(), E> {
    let mut touch = |operand: &Operand, reads: bool, writes: bool| match (operand.format, operand.state) {
        (OperandFormat::PartialSums(parts), _) => (0..parts).try_for_each(|part| {
            let start = operand.address + part * operand.part_stride;
            visit(Touched { range: start..start + pass.rows().len() * operand.stride, reads, writes })
        }),
        (OperandFormat::Floats | OperandFormat::Bf16 | OperandFormat::Blocks | OperandFormat::Routing, _)
            if !operand.in_site =>
        {
            let bytes = operand.format.bytes(operand.shape, pass.rows().len()) as usize;
            visit(Touched { range: operand.address..operand.address + bytes, reads, writes })
        }
        (OperandFormat::State(kind), Some(shape)) => {
            for rows in pass.sequences() {
                let start_for = |position| tensor_start(layout, pass, rows, shape, position) + operand.address;
                if writes && matches!(kind, StateKind::Cache { .. }) {
                    for positions in by_page(rows.positions.clone()) {
                        for range in appended(start_for(positions.start), shape, positions) {
                            visit(Touched { range, reads: false, writes })?;
                        }
                    }
                } else {
                    let pieces = if shape.is_paged { pass.page_table(rows).len() } else { 1 };
                    for start in (0..pieces).map(|page| start_for(page * PAGE_TOKENS)) {
                        visit(Touched { range: start..start + shape.bytes() as usize, reads: true, writes })?;
                    }
                }
            }
            Ok(())
        }
        _ => Ok(()),
    };
    if let Some(routing) = &stage.routing {
        touch(routing, true, false)?;
    }
    for step in &stage.steps {
        let updated = if let Task::Op(_, kind) = &step.task { kind.updates() } else { None };
        for (i, operand) in step.operands.iter().enumerate() {
            touch(operand, true, updated == Some(i))?;
        }
        if let Some(result) = &step.result {
            touch(result, false, true)?;
        }
    }
    Ok(())
}

/// The address of the page or the region in which state of this `shape` has `position` of the sequence of `rows`.
fn tensor_start(layout: &Layout, pass: &Pass, rows: &SequenceRows, shape: StateShape, position: usize) -> usize {
    if shape.is_paged {
        layout.pool.address_of(pass.page_table(rows)[position / PAGE_TOKENS]) as usize
    } else {
        (layout.regions + rows.sequence as u64 * layout.region) as usize
    }
}

/// `positions`, cut where pages meet. A ring is whole pages long, so no piece wraps around one.
fn by_page(Range { start, end }: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let pages = start / PAGE_TOKENS..end.div_ceil(PAGE_TOKENS);
    pages.map(move |page| start.max(page * PAGE_TOKENS)..end.min((page + 1) * PAGE_TOKENS))
}

/// The addresses of `positions`, which lie in one page, in each head of the KV cache at `start`.
fn appended(start: usize, shape: StateShape, positions: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let first = start + positions.start % shape.slots * shape.row;
    let bytes = positions.len() * shape.row;
    (0..shape.heads).map(move |head| first + head * shape.head()).map(move |start| start..start + bytes)
}

/// What `stage` computes and moves in `pass`, with `weight_bytes` on the host.
pub(super) fn work(stage: &BoundStage, layout: &Layout, pass: &Pass, weight_bytes: usize) -> StageWork {
    let mut work = StageWork::default();
    work.weight_bytes = weight_bytes as f64;
    for step in &stage.steps {
        let elements = (pass.rows().len() * step.out().shape.rows * step.out().shape.cols) as f64;
        let taps = step.operands.iter().find(|operand| operand.format == OperandFormat::Taps);
        let matrix = if let Task::Op(_, kind) = &step.task { kind.matrix() } else { None };
        match (taps, matrix) {
            (Some(taps), _) => work.convolutions += elements * taps.shape.cols as f64,
            (None, Some(matrix)) => work.products += elements * step.operands[matrix].shape.cols as f64,
            (None, None) => work.activations += elements,
        }
    }
    let Ok(()) = for_each_touched::<Infallible>(stage, layout, pass, |Touched { range, reads, writes }| {
        if reads {
            work.input_bytes += range.len() as f64;
        }
        if writes {
            work.output_bytes += range.len() as f64;
        }
        Ok(())
    });
    work
}
