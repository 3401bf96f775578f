//! Where the state that later positions overwrite lies, in the sequences' regions and in their snapshots.

use laminar_ir::{EngineError, Layout, PlacedState, Program, StateKind};

use super::edit::StateSlot;
use crate::device::Device;

/// Where a sequence's state stands, or one of its snapshots.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark {
    /// The positions that can no longer be taken back.
    pub committed: usize,
    /// The positions held, tentative ones included.
    pub reached: usize,
    /// The most positions that were ever held, which tells what the sliding windows' rings have overwritten.
    pub high_water: usize,
}

/// Where each kind of state lies in the sequences' regions.
#[derive(Debug)]
pub(super) struct Regions {
    first_address: u64,
    region_bytes: u64,
    /// The state that later positions overwrite. Snapshots of it fill a region from its end.
    overwritten: Vec<PlacedState>,
    snapshot_bytes: u64,
    snapshots_in_region: usize,
    pub is_recurrent: bool,
    /// The positions that the shortest ring of a sliding window holds.
    shortest_ring: usize,
    /// The fewest positions that any ring holds beyond its window.
    ring_slack: usize,
}

impl Regions {
    pub fn of(program: &Program, layout: &Layout) -> Self {
        let mut regions = Self {
            first_address: layout.regions,
            region_bytes: layout.region,
            overwritten: Vec::new(),
            snapshot_bytes: layout.snapshot_bytes(),
            snapshots_in_region: program.snapshots,
            is_recurrent: false,
            shortest_ring: usize::MAX,
            ring_slack: usize::MAX,
        };
        for state in layout.blocks.iter().flat_map(|block| &block.states).filter(|state| !state.is_paged) {
            let shape = state.kind.shape(layout.numerics, layout.ctx, program.max_rows);
            regions.overwritten.push(*state);
            if let StateKind::Cache { window: Some(window), .. } = state.kind {
                regions.shortest_ring = regions.shortest_ring.min(shape.slots);
                regions.ring_slack = regions.ring_slack.min(shape.slots - window);
            } else {
                regions.is_recurrent = true;
            }
        }
        regions
    }

    /// Whether state that stands at `mark` still holds all that a row at `position` reads.
    pub fn can_go_back(&self, mark: Mark, position: usize) -> bool {
        let windows_hold = mark.high_water <= self.shortest_ring || mark.high_water - position <= self.ring_slack;
        windows_hold && (!self.is_recurrent || position >= mark.committed)
    }

    /// Whether the model has no such state, so that its pages alone let a sequence go on from anywhere.
    pub fn is_empty(&self) -> bool {
        self.overwritten.is_empty()
    }

    /// The mark of state of which nothing is known but that it stands at `position`. Its rings may be overwritten as far
    /// as going on from there allows.
    pub fn mark_at(&self, position: usize) -> Mark {
        let slack = if self.ring_slack == usize::MAX { 0 } else { self.ring_slack };
        Mark { committed: position, reached: position, high_water: position + slack }
    }

    /// The address and the size of each state tensor in `slot`.
    pub fn tensors(&self, slot: StateSlot) -> impl Iterator<Item = (u64, u64)> {
        let region = |sequence: usize| self.first_address + sequence as u64 * self.region_bytes;
        let mut offset_in_snapshot = 0;
        self.overwritten.iter().filter(|state| state.bytes > 0).map(move |state| {
            let address = match slot {
                StateSlot::Live(sequence) => region(sequence) + state.offset,
                StateSlot::Snapshot(number) => {
                    let region_end = region(number / self.snapshots_in_region + 1);
                    let from_end = number % self.snapshots_in_region + 1;
                    region_end - from_end as u64 * self.snapshot_bytes + offset_in_snapshot
                }
            };
            offset_in_snapshot += state.bytes;
            (address, state.bytes)
        })
    }

    pub fn copy(&self, device: &mut dyn Device, from: StateSlot, to: StateSlot) -> Result<(), EngineError> {
        self.tensors(from).zip(self.tensors(to)).try_for_each(|((from, bytes), (to, _))| device.copy(from, to, bytes))
    }
}
