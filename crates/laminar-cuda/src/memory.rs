//! The addresses of a layout's parts on a GPU.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use laminar_cpu::{Placement, StagedTensor};
use laminar_ir::{ALIGN, BoundStage, Layout, Placed};

use crate::gpu::{Gpu, GpuError, Place};

/// The pages or the regions: equal pieces of the layout, of which the last may be in pinned host memory.
struct Pieces {
    /// The first piece's address in the layout.
    start: u64,
    /// Bytes of one piece.
    bytes: u64,
    count: u64,
    /// How many are on the GPU, and where those start.
    near: u64,
    near_address: u64,
    /// Where the others start.
    far_address: u64,
}

impl Pieces {
    /// `count` pieces from `start` in the layout, of which `far` get host memory and the rest lie at `near_address`.
    fn new(
        gpu: &mut dyn Gpu,
        start: u64,
        bytes: u64,
        count: usize,
        far: usize,
        near_address: u64,
    ) -> Result<Self, GpuError> {
        let far_address = if far > 0 { gpu.allocate(far as u64 * bytes, Place::Host)? } else { 0 };
        Ok(Self { start, bytes, count: count as u64, near: (count - far) as u64, near_address, far_address })
    }

    fn address_of(&self, piece: u64) -> u64 {
        match piece.checked_sub(self.near) {
            Some(on_host) => self.far_address + on_host * self.bytes,
            None => self.near_address + piece * self.bytes,
        }
    }

    /// Where the `bytes` at this address of the layout are, if they lie within one piece.
    fn locate(&self, address: u64, bytes: u64) -> Option<u64> {
        let offset = address.checked_sub(self.start)?;
        let piece = offset.checked_div(self.bytes).filter(|piece| *piece < self.count)?;
        let within = offset % self.bytes;
        (bytes <= self.bytes - within).then(|| self.address_of(piece) + within)
    }
}

/// One allocation that is the layout, closed up where something stays on the host.
pub(crate) struct Memory {
    pub placement: Placement,
    /// Where each tensor on the GPU is, by its address in the layout.
    resident: BTreeMap<usize, u64>,
    /// For each stage, the tensors that it reads from the host.
    staged: Vec<Vec<StagedTensor>>,
    /// Where the staging area starts.
    staging: u64,
    /// Turns an address of the layout past its weights into one of the GPU, by a wrapping addition.
    shift: u64,
    /// The layout's addresses between its weights and its pool: the rotary tables and scratch.
    scratch: Range<u64>,
    pages: Pieces,
    regions: Pieces,
}

impl Memory {
    /// Allocates it all.
    pub fn new(
        gpu: &mut dyn Gpu,
        stages: &[BoundStage],
        layout: &Layout,
        placement: Placement,
    ) -> Result<Self, GpuError> {
        let base = gpu.allocate(placement.device_bytes, Place::Device)?;
        let mut shift = base;
        let mut resident = BTreeMap::new();
        for (i, tensor) in layout.tensors.iter().enumerate() {
            if placement.host_tensors.contains(&i) {
                shift = shift.wrapping_sub(tensor.bytes.next_multiple_of(ALIGN));
                continue;
            }
            resident.insert(tensor.address as usize, shift.wrapping_add(tensor.address));
        }
        let staging = base + placement.device_bytes - placement.staging;
        let staged = stages.iter().map(|stage| placement.staged(stage, layout)).collect();
        let pool = layout.pool;
        let first_page = shift.wrapping_add(pool.address);
        let pages = Pieces::new(gpu, pool.address, pool.page, pool.pages, placement.host_pages, first_page)?;
        let first_region = first_page + pages.near * pool.page;
        let regions =
            Pieces::new(gpu, layout.regions, layout.region, layout.sequences, placement.host_sequences, first_region)?;
        let weights_end = layout.tensors.last().map_or(0, |tensor| tensor.address + tensor.bytes);
        Ok(Self { placement, resident, staged, staging, shift, scratch: weights_end..pool.address, pages, regions })
    }

    /// Uploads the packed `bytes` of the layout's `tensor`, unless that stays on the host.
    pub fn upload(&self, gpu: &mut dyn Gpu, tensor: &Placed, bytes: &[u8]) -> Result<(), GpuError> {
        let Some(to) = self.resident.get(&(tensor.address as usize)) else { return Ok(()) };
        // SAFETY: tensors are in order, and the allocation lacks only the room of those that stay on the host.
        unsafe { gpu.upload(*to, &bytes[..tensor.bytes as usize]) }
    }

    /// Where `stage` finds the constant at this address of the layout.
    pub fn constant(&self, address: usize, stage: usize) -> u64 {
        match self.staged[stage].iter().find(|tensor| tensor.range.start == address) {
            Some(tensor) => self.staging + tensor.offset,
            None => self.resident[&address],
        }
    }

    /// Where the `bytes` at an `offset` in the staging area are.
    pub fn in_staging(&self, offset: u64, bytes: u64) -> u64 {
        assert!(offset + bytes <= self.placement.staging, "the staging area has room for any stage's host tensors");
        self.staging + offset
    }

    /// Where an address of the rotary tables or of scratch is.
    pub fn scratch(&self, address: usize) -> u64 {
        self.shift.wrapping_add(address as u64)
    }

    /// Where a sequence's region is.
    pub fn region(&self, sequence: usize) -> u64 {
        self.regions.address_of(sequence as u64)
    }

    /// Where a page of the pool is.
    pub fn page(&self, page: u32) -> u64 {
        self.pages.address_of(page.into())
    }

    /// Where the `bytes` at an address of the layout are. They must lie within scratch, one page or one region.
    pub fn locate(&self, address: u64, bytes: u64) -> Result<u64, GpuError> {
        if address >= self.scratch.start && address.saturating_add(bytes) <= self.scratch.end {
            return Ok(self.scratch(address as usize));
        }
        self.pages.locate(address, bytes).or_else(|| self.regions.locate(address, bytes)).ok_or_else(|| {
            GpuError::Unusable(format!("{bytes} bytes at {address} are not within scratch, one page or one region"))
        })
    }
}
