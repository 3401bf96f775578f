//! The addresses of a layout's parts in the three spaces.

use std::collections::BTreeMap;
use std::ops::Range;

use laminar_cpu::Placement;
use laminar_ir::{ALIGN, BoundStage, BoundStep, EngineError, Layout, Operand, OperandFormat, Program, ScratchMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Weights,
    /// With the rotary tables.
    Scratch,
    /// The pages and the regions.
    State,
}

impl Space {
    pub const ALL: [Self; 3] = [Self::Weights, Self::Scratch, Self::State];
}

/// Some bytes of a space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub space: Space,
    pub bytes: Range<u64>,
}

/// The pages or the regions. They are held by *stripes*: one state of every piece, then the next state of every piece. So a layer's
/// stages bind only that layer's share of the pool, however large the whole is.
struct Pieces {
    /// The first piece's address in the layout.
    start: u64,
    count: u64,
    /// Where each stripe starts in a piece, and then the piece's size.
    edges: Vec<u64>,
    /// Where the first stripe is in the space.
    base: u64,
}

impl Pieces {
    fn piece_bytes(&self) -> u64 {
        self.edges[self.edges.len() - 1]
    }

    /// The part of each piece that is in one stripe with the byte at `offset`.
    fn stripe_at(&self, offset: u64) -> Range<u64> {
        let next = self.edges.partition_point(|edge| *edge <= offset);
        self.edges[next - 1]..self.edges[next]
    }

    /// Where the `bytes` at this address of the layout are, if they lie within one piece.
    fn locate(&self, address: u64, bytes: u64) -> Option<Vec<Extent>> {
        let from_start = address.checked_sub(self.start)?;
        let piece = from_start.checked_div(self.piece_bytes()).filter(|piece| *piece < self.count)?;
        let mut offset = from_start % self.piece_bytes();
        let end = offset.checked_add(bytes).filter(|end| *end <= self.piece_bytes())?;
        let mut extents = Vec::new();
        while offset < end {
            let stripe = self.stripe_at(offset);
            let start =
                self.base + stripe.start * self.count + piece * (stripe.end - stripe.start) + offset - stripe.start;
            let len = stripe.end.min(end) - offset;
            extents.push(Extent { space: Space::State, bytes: start..start + len });
            offset += len;
        }
        Some(extents)
    }
}

pub(crate) struct Addresses {
    /// The bytes of each space.
    pub sizes: [u64; 3],
    /// Where each tensor on the GPU is, by its address in the layout.
    resident: BTreeMap<usize, Range<u64>>,
    /// Where a stage's tensors from the host go, in the space of weights.
    pub staging: u64,
    /// For each stage, where those are then.
    staged: Vec<BTreeMap<usize, Range<u64>>>,
    /// The layout's addresses that the space of scratch holds.
    scratch: Range<u64>,
    pub map: ScratchMap,
    pages: Pieces,
    regions: Pieces,
    max_rows: usize,
    ctx: usize,
}

impl Addresses {
    pub fn new(program: &Program, layout: &Layout, stages: &[BoundStage], placement: &Placement) -> Self {
        let mut resident = BTreeMap::new();
        let mut staging = 0;
        for (_, tensor) in layout.tensors.iter().enumerate().filter(|(i, _)| !placement.host_tensors.contains(i)) {
            resident.insert(tensor.address as usize, staging..staging + tensor.bytes);
            staging += tensor.bytes.next_multiple_of(ALIGN);
        }
        let staged_for = |stage| {
            BTreeMap::from_iter(placement.staged(stage, layout).into_iter().map(|tensor| {
                let start = staging + tensor.offset;
                (tensor.range.start, start..start + tensor.range.len() as u64)
            }))
        };
        let pieces = |is_paged: bool, start: u64, piece_bytes: u64, count: usize, base: u64| {
            let states =
                layout.blocks.iter().flat_map(|block| &block.states).filter(|state| state.is_paged == is_paged);
            let ends = states.map(|state| (state.offset + state.bytes).next_multiple_of(ALIGN));
            // What follows a region's states is its snapshots.
            let mut edges = Vec::from_iter([0].into_iter().chain(ends).chain([piece_bytes]));
            edges.dedup();
            Pieces { start, count: count as u64, edges, base }
        };
        let pool = layout.pool;
        let map = layout.scratch(program);
        let scratch = layout.rotary.first().map_or(map.residual, |(_, address)| *address)..pool.address;
        let state_bytes = pool.bytes() + layout.region * layout.sequences as u64;
        Self {
            sizes: [staging + placement.staging, scratch.end - scratch.start, state_bytes],
            resident,
            staging,
            staged: stages.iter().map(staged_for).collect(),
            scratch,
            map,
            pages: pieces(true, pool.address, pool.page, pool.pages, 0),
            regions: pieces(false, layout.regions, layout.region, layout.sequences, pool.bytes()),
            max_rows: program.max_rows,
            ctx: layout.ctx,
        }
    }

    /// Where the tensor at this address of the layout is, unless it stays on the host.
    pub fn resident(&self, address: usize) -> Option<Extent> {
        Some(Extent { space: Space::Weights, bytes: self.resident.get(&address)?.clone() })
    }

    /// All that an operand of the stage number `stage` may touch, unless it is in a site's scratch or the table of rows.
    pub fn of_operand(&self, operand: &Operand, stage: usize) -> Option<Extent> {
        match operand.format {
            _ if operand.in_site => None,
            OperandFormat::Ids | OperandFormat::Positions => None,
            OperandFormat::Plain | OperandFormat::Taps | OperandFormat::Panels(_) => {
                match self.staged[stage].get(&operand.address) {
                    Some(bytes) => Some(Extent { space: Space::Weights, bytes: bytes.clone() }),
                    None => self.resident(operand.address),
                }
            }
            OperandFormat::State(_) => {
                let pieces = self.pieces_of(operand)?;
                let Range { start, end } = pieces.stripe_at(operand.address as u64);
                Some(Extent {
                    space: Space::State,
                    bytes: pieces.base + start * pieces.count..pieces.base + end * pieces.count,
                })
            }
            format => {
                let parts = format.reduction().map_or(1, |reduction| reduction.parts_below(self.ctx));
                Some(self.in_scratch(operand.address as u64, format.bytes(operand.shape, self.max_rows) * parts as u64))
            }
        }
    }

    /// If `operand` is state, the bytes from its place in one page or region to that in the next.
    pub fn piece_pitch(&self, operand: &Operand) -> Option<u64> {
        let stripe = self.pieces_of(operand)?.stripe_at(operand.address as u64);
        Some(stripe.end - stripe.start)
    }

    fn pieces_of(&self, operand: &Operand) -> Option<&Pieces> {
        Some(if operand.state?.is_paged { &self.pages } else { &self.regions })
    }

    /// The step's RoPE table, if it has one.
    pub fn rotary_table(&self, step: &BoundStep) -> Option<Extent> {
        Some(self.in_scratch(step.table as u64, (4 * step.task.op()?.rope()?.dims * self.ctx) as u64))
    }

    /// The scratch of all the sites.
    pub fn sites(&self) -> Extent {
        self.in_scratch(self.map.sites, self.map.logits - self.map.sites)
    }

    fn in_scratch(&self, address: u64, bytes: u64) -> Extent {
        let start = address - self.scratch.start;
        Extent { space: Space::Scratch, bytes: start..start + bytes }
    }

    /// Where the `bytes` at an address of the layout are, in order. They must lie within scratch, one page or one region.
    pub fn locate(&self, address: u64, bytes: u64) -> Result<Vec<Extent>, EngineError> {
        if address >= self.scratch.start && address.saturating_add(bytes) <= self.scratch.end {
            return Ok(vec![self.in_scratch(address, bytes)]);
        }
        self.pages.locate(address, bytes).or_else(|| self.regions.locate(address, bytes)).ok_or_else(|| {
            EngineError::Device(format!("{bytes} bytes at {address} are not within scratch, one page or one region"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_has_a_part_in_each_stripe() {
        // Three pieces of 192 bytes, whose stripes take 5000 to 5192 and 5192 to 5576.
        let pieces = Pieces { start: 1000, count: 3, edges: vec![0, 64, 192], base: 5000 };
        let locate =
            |address, bytes| Some(Vec::from_iter(pieces.locate(address, bytes)?.into_iter().map(|it| it.bytes)));
        assert_eq!(locate(1000 + 2 * 192 + 60, 12), Some(vec![5188..5192, 5448..5456]));
        assert_eq!([locate(1188, 8), locate(1576, 4), locate(996, 4)], [None, None, None]);
    }
}
