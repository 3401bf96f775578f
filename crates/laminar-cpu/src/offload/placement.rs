//! What of a layout is on the GPU, and which weights and KV caches are offloaded to host memory.

use std::collections::BTreeSet;
use std::ops::Range;

use laminar_ir::{ALIGN, BoundStage, Layout, OperandFormat};

/// How a layout is split between a GPU and its host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The tensors that stay on the host, as indices into [`Layout::tensors`].
    pub host_tensors: BTreeSet<usize>,
    /// How many of the last sequences have their regions in pinned host memory.
    pub host_sequences: usize,
    /// How many of the pool's last pages are there.
    pub host_pages: usize,
    /// Bytes of the GPU that hold one stage's host tensors while the stage runs there.
    pub staging: u64,
    /// Bytes of the GPU's allocation: the layout without what is on the host, and the staging area.
    pub device_bytes: u64,
}

/// A tensor that stays on the host, and is uploaded when a stage that reads it runs on the GPU.
#[derive(Clone, Debug)]
pub struct StagedTensor {
    /// Its addresses in the layout.
    pub range: Range<usize>,
    /// Where it goes in the GPU's staging area.
    pub offset: u64,
}

/// The index of the tensor at `address`.
fn tensor_at(layout: &Layout, address: usize) -> usize {
    layout.tensors.partition_point(|tensor| tensor.address < address as u64)
}

/// The indices of the matrices that a stage reads.
fn matrices(stage: &BoundStage, layout: &Layout) -> BTreeSet<usize> {
    let operands = stage.steps.iter().flat_map(|step| &step.operands);
    operands
        .filter(|operand| matches!(operand.format, OperandFormat::Panels(_)))
        .map(|operand| tensor_at(layout, operand.address))
        .collect()
}

/// The bytes that a tensor takes, with the padding after it.
fn padded_bytes(layout: &Layout, tensor: usize) -> u64 {
    layout.tensors[tensor].bytes.next_multiple_of(ALIGN)
}

fn total_bytes(layout: &Layout, tensors: &BTreeSet<usize>) -> u64 {
    tensors.iter().map(|tensor| padded_bytes(layout, *tensor)).sum()
}

/// How many of `count` things of `bytes` each fit in `room`.
fn count_in(room: u64, bytes: u64, count: usize) -> usize {
    room.checked_div(bytes).unwrap_or(u64::MAX).min(count as u64) as usize
}

impl Placement {
    /// Fits `layout` to `capacity` bytes of a GPU. An error is the least capacity that would do.
    ///
    /// If all the weights fit, so do as many sequences as can, each with its share of the pool, as the planner has it; and
    /// then as many more pages. Otherwise one sequence stays on the GPU if it can, and weights go to the host.
    pub fn of(stages: &[BoundStage], layout: &Layout, capacity: u64) -> Result<Self, u64> {
        let pool = layout.pool;
        if let Some(spare) = capacity.checked_sub(pool.address) {
            let share = layout.region + pool.bytes().div_ceil(layout.sequences as u64);
            let sequences =
                if capacity >= layout.bytes { layout.sequences } else { count_in(spare, share, layout.sequences) };
            let pages = count_in(spare - sequences as u64 * layout.region, pool.page, pool.pages);
            return Ok(Self::with_state(layout, sequences, pages));
        }
        let with_one_sequence =
            Self::with_state(layout, 1, layout.pages_of_sequence()).shrunk(stages, layout, capacity);
        with_one_sequence.or_else(|_| Self::with_state(layout, 0, 0).shrunk(stages, layout, capacity))
    }

    /// The same for a GPU that cannot reach the host's memory, and so must have all the pages and regions.
    pub fn with_all_state(stages: &[BoundStage], layout: &Layout, capacity: u64) -> Result<Self, u64> {
        let whole = Self::with_state(layout, layout.sequences, layout.pool.pages);
        if whole.device_bytes <= capacity { Ok(whole) } else { whole.shrunk(stages, layout, capacity) }
    }

    /// Sends whole stages' matrices to the host until the rest fits: the experts' first, and from the last layer back.
    fn shrunk(self, stages: &[BoundStage], layout: &Layout, capacity: u64) -> Result<Self, u64> {
        let (mut of_layers, of_ends): (Vec<_>, Vec<_>) = stages.iter().rev().partition(|stage| stage.cut.is_layer());
        of_layers.sort_by_key(|stage| stage.routing.is_none());
        // The embedding and the head always run on the GPU.
        let resident = BTreeSet::from_iter(of_ends.iter().flat_map(|stage| matrices(stage, layout)));
        let mut host_tensors = BTreeSet::new();
        let mut staging = 0;
        let mut kept = self.device_bytes;
        let mut least_needed = kept;
        for stage in &of_layers {
            let leaving = &matrices(stage, layout) - &resident;
            staging = total_bytes(layout, &leaving).max(staging);
            kept -= total_bytes(layout, &(&leaving - &host_tensors));
            host_tensors.extend(leaving);
            least_needed = least_needed.min(kept + staging);
            if kept + staging <= capacity {
                // An edited program may read one matrix in several stages.
                let staged = |stage| total_bytes(layout, &(&matrices(stage, layout) & &host_tensors));
                let staging = stages.iter().map(staged).max().unwrap_or(0);
                return Ok(Self { host_tensors, staging, device_bytes: kept + staging, ..self });
            }
        }
        Err(least_needed)
    }

    /// The host tensors of `stage`, laid one after another.
    pub fn staged(&self, stage: &BoundStage, layout: &Layout) -> Vec<StagedTensor> {
        let mut tensors = Vec::new();
        let mut offset = 0;
        for &tensor in matrices(stage, layout).intersection(&self.host_tensors) {
            let placed = &layout.tensors[tensor];
            tensors.push(StagedTensor {
                range: placed.address as usize..(placed.address + placed.bytes) as usize,
                offset,
            });
            offset += padded_bytes(layout, tensor);
        }
        tensors
    }

    /// The tensors that the host must keep: every constant of the stages that may run on its CPU.
    pub fn read_by_cpu(&self, stages: &[BoundStage], layout: &Layout) -> BTreeSet<usize> {
        let offloaded = stages.iter().filter(|stage| !matrices(stage, layout).is_disjoint(&self.host_tensors));
        let operands = offloaded.flat_map(|stage| &stage.steps).flat_map(|step| &step.operands);
        let is_constant =
            |format| matches!(format, OperandFormat::Panels(_) | OperandFormat::Plain | OperandFormat::Taps);
        operands
            .filter(|operand| is_constant(operand.format))
            .map(|operand| tensor_at(layout, operand.address))
            .collect()
    }

    /// All the weights on the GPU, with so many regions and pages.
    fn with_state(layout: &Layout, sequences: usize, pages: usize) -> Self {
        let pool = layout.pool;
        Self {
            host_sequences: if layout.region > 0 { layout.sequences - sequences } else { 0 },
            host_pages: if pool.page > 0 { pool.pages - pages } else { 0 },
            device_bytes: pool.address + pages as u64 * pool.page + sequences as u64 * layout.region,
            ..Self::default()
        }
    }
}
