//! Counts what a tile has done, from its own rows, columns and expert. The planner's sums are checked against this.

use laminar_ir::{BoundStep, Macs, Operand, OperandFormat, PANEL, StateKind, StateUse, Task, Usage, Work};

use crate::views::Tile;

/// The work of one step of `tile`. What several tiles of a stage read counts for one of them, and the first part of a
/// reduction counts for all.
pub(super) fn tally(tile: &Tile, step: &BoundStep) -> Work {
    let mut work = Work::default();
    let Task::Op(_, kind) = &step.task else { return work };
    if !tile.has_first_part() {
        return work;
    }
    let rows = tile.row_range().len();
    let out = step.out();
    let cols = tile.cols(out).len();
    let operands = &step.operands;
    let operator = kind.operator();
    let shapes = Vec::from_iter(operands.iter().map(|operand| operand.shape));
    let window = operator.state(&shapes).visible_positions();
    let macs_at_full_width = match operator.macs(&shapes, out.shape.cols) {
        Macs::Negligible => 0,
        Macs::PerRow(macs) => macs * rows,
        Macs::PerVisiblePosition(macs) if operator.state(&shapes).is_bidirectional() => {
            macs * tile.sequences().map(|(sequence, rows)| rows.len() * sequence.positions.end).sum::<usize>()
        }
        Macs::PerVisiblePosition(macs) if let Some(summaries) = operator.state(&shapes).summaries() => {
            macs * tile.rows().iter().map(|row| summaries.places(row.position + 1)).sum::<usize>()
        }
        Macs::PerVisiblePosition(macs) => {
            macs * tile.rows().iter().map(|row| window.min(row.position + 1)).sum::<usize>()
        }
        Macs::PerStateUpdate(macs) => {
            macs * tile.sequences().map(|(sequence, _)| sequence.positions.end - sequence.stored).sum::<usize>()
        }
    };
    work.macs = macs_at_full_width as f64 * cols as f64 / out.shape.cols as f64;
    for (i, operand) in operands.iter().enumerate().filter(|(_, operand)| tile.is_first_at(operand)) {
        let tile_cols = tile.cols(operand).len();
        work.weight_bytes += match (operand.format, kind.usage(i)) {
            (OperandFormat::Panels(_), Usage::Table) => {
                rows * operand.weight_format.bytes(operand.shape.cols as u64) as usize
            }
            _ if !tile.is_first_at_weights => 0,
            (OperandFormat::Panels(stack), _) => {
                let outputs = operand.shape.rows / stack;
                (tile_cols / outputs * outputs.div_ceil(PANEL) + (tile_cols % outputs).div_ceil(PANEL)) * operand.stride
            }
            (OperandFormat::Taps, _) => 4 * tile_cols * operand.shape.cols,
            (OperandFormat::Plain, usage) if usage.is_by_expert() => 4 * tile_cols,
            (OperandFormat::Plain, _) => 4 * tile_cols * operand.shape.rows,
            _ => 0,
        } as f64;
        if !operands[..i].iter().any(|other| other.state.is_some() && other.address == operand.address) {
            work += state(tile, operand, kind.updates().is_some(), operator.state(&shapes));
        }
    }
    work
}

fn state(tile: &Tile, operand: &Operand, updates: bool, usage: StateUse) -> Work {
    let window = usage.visible_positions();
    let mut work = Work::default();
    let (OperandFormat::State(kind), Some(shape)) = (operand.format, operand.state) else { return work };
    let heads = (shape.heads * tile.cols(operand).len()) as f64 / operand.shape.cols as f64;
    for (sequence, rows) in tile.sequences() {
        let start = sequence.positions.start;
        let end = sequence.positions.end;
        let has_last_row = sequence.rows.end <= tile.row_range().end;
        let slots = match kind {
            StateKind::Cache { .. } if updates => rows.len(),
            StateKind::Cache { .. } if has_last_row && usage.is_sparse() => end.min((end - start) * window),
            StateKind::Cache { .. } if has_last_row => end - (start + 1).saturating_sub(window),
            StateKind::GroupCache { group, .. } if updates => {
                tile.rows()[rows].iter().filter(|row| (row.position + 1).is_multiple_of(group)).count()
            }
            StateKind::GroupCache { group, .. } if has_last_row => usage.summaries_read(end / group, end - start),
            StateKind::Ring { taps, .. } => (taps - 1).min(start) + rows.len().min(shape.slots),
            StateKind::Recurrent { .. } | StateKind::RecurrentByChannel { .. } => {
                work.rewrite_bytes += heads * (2 * shape.slots * shape.row) as f64;
                2 * shape.slots
            }
            _ => 0,
        };
        let entries = (start - sequence.stored) + (end - sequence.committed.max(start));
        work.state_bytes += heads * (slots * shape.row + entries * shape.entry) as f64;
    }
    work
}
