//! The tables that shaders read. `tile.wgsl` declares the same structs, and says what their fields mean.

use bytemuck::{Pod, Zeroable};
use laminar_runtime::Pass;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Share {
    pub first: u32,
    pub end: u32,
    pub workgroups: u32,
    pub rows: u32,
    pub tile_rows: u32,
    pub row_tiles: u32,
    pub parts: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct OperandRecord {
    pub address: u32,
    pub pitch: u32,
    pub slots: u32,
    pub piece: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RowRecord {
    sequence: u32,
    page_table: u32,
    token: u32,
    position: u32,
    ahead: u32,
    sequence_start: u32,
    sequence_end: u32,
    stored: u32,
    committed: u32,
    wanted: u32,
    nth_start: u32,
}

/// The records of a pass's rows, and its page tables.
pub(crate) fn pass_tables(pass: &Pass) -> (Vec<RowRecord>, Vec<u32>) {
    let mut records = Vec::with_capacity(pass.rows().len());
    let mut pages = Vec::new();
    let mut head_rows = (0..).zip(pass.rows()).filter(|(_, row)| row.logits).map(|(number, _)| number);
    let mut starts = pass.sequences().iter().map(|sequence| sequence.rows.start as u32);
    for sequence in pass.sequences() {
        records.extend(pass.rows()[sequence.rows.clone()].iter().map(|row| RowRecord {
            sequence: row.sequence as u32,
            page_table: pages.len() as u32,
            token: row.token,
            position: row.position as u32,
            ahead: row.ahead as u32,
            sequence_start: sequence.rows.start as u32,
            sequence_end: sequence.rows.end as u32,
            stored: sequence.stored as u32,
            committed: sequence.committed as u32,
            wanted: head_rows.next().unwrap_or(0),
            nth_start: starts.next().unwrap_or(0),
        }));
        pages.extend(pass.page_table(sequence));
    }
    (records, pages)
}
