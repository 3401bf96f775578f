//! What all the tiles of a pass share: the memory, the table of rows, and the page tables.

use std::ops::Range;
use std::sync::Arc;

use laminar_check::Certified;
use laminar_ir::{EngineError, PassSize};
use laminar_runtime::{Pass, PassLimits, Row, SequenceRows};

use super::arena::{Arena, Extent};
use crate::weights::Image;

/// One pass over a certified program's memory. Its rows always keep to what the certificate assumes.
pub(crate) struct LoadedPass {
    pub(super) arena: Arc<Arena>,
    weights: Image,
    /// The pages of the KV cache.
    pool: Array,
    /// A region of state for each sequence.
    regions: Array,
    /// Scratch for each site.
    sites: Array,
    limits: PassLimits,
    pub(super) rows: Vec<Row>,
    sequences: Vec<SequenceRows>,
    /// The indices of the rows that need logits.
    pub(super) wanted: Vec<u32>,
    pub(super) size: PassSize,
    /// Whether it runs a whole step, and not one cut whose whole result the caller reads.
    pub(super) is_whole_step: bool,
    /// The page tables of the pass's sequences, one after another.
    pages: Vec<u32>,
    /// For each row, where its sequence's table is in `pages`.
    table_of_row: Vec<Range<usize>>,
}

/// Equal pieces of the arena, one after another.
struct Array {
    address: usize,
    /// Bytes of one piece.
    bytes: usize,
    count: usize,
}

impl Array {
    #[inline(always)]
    fn get<'a>(&self, arena: &'a Arena, index: usize) -> Extent<'a> {
        assert!(index < self.count);
        arena.at(self.address + index * self.bytes, self.bytes)
    }
}

impl LoadedPass {
    /// A pass with no rows.
    pub fn new(certified: &Certified, arena: Arc<Arena>, weights: Image) -> Self {
        let program = certified.program();
        let layout = certified.layout();
        let scratch = layout.scratch(program);
        let pool = layout.pool;
        Self {
            arena,
            weights,
            pool: Array { address: pool.address as usize, bytes: pool.page as usize, count: pool.pages },
            regions: Array { address: layout.regions as usize, bytes: layout.region as usize, count: layout.sequences },
            sites: Array {
                address: scratch.sites as usize,
                bytes: scratch.site as usize,
                count: program.target.sites(),
            },
            limits: PassLimits::of(certified),
            rows: Vec::with_capacity(program.max_rows),
            sequences: Vec::with_capacity(program.max_rows),
            wanted: Vec::with_capacity(program.max_rows),
            size: PassSize::default(),
            is_whole_step: false,
            pages: Vec::with_capacity(PassLimits::of(certified).table_entries()),
            table_of_row: Vec::with_capacity(program.max_rows),
        }
    }

    /// Takes the rows of `pass`, unless they were admitted under another program's limits. There are then no rows.
    pub fn load(&mut self, pass: &Pass) -> Result<(), EngineError> {
        self.rows.clear();
        self.sequences.clear();
        self.wanted.clear();
        self.pages.clear();
        self.table_of_row.clear();
        self.size = PassSize::default();
        pass.check_limits(self.limits)?;
        self.rows.extend(pass.rows());
        self.sequences.extend_from_slice(pass.sequences());
        self.wanted.extend((0..).zip(pass.rows()).filter(|(_, row)| row.logits).map(|(index, _)| index));
        for rows in pass.sequences() {
            let start = self.pages.len();
            self.pages.extend(pass.page_table(rows));
            self.table_of_row.resize(rows.rows.end, start..self.pages.len());
        }
        self.size = pass.size();
        self.is_whole_step = pass.cut().is_step();
        Ok(())
    }

    /// The rows of each sequence in the pass.
    pub fn sequences(&self) -> &[SequenceRows] {
        &self.sequences
    }

    /// How many sites the program has.
    pub fn sites(&self) -> usize {
        self.sites.count
    }

    /// The packed weights.
    #[inline(always)]
    pub fn weights(&self) -> &[u8] {
        self.weights.bytes()
    }

    /// The page table of the sequence that has this `row` of the pass.
    #[inline(always)]
    pub(super) fn page_table(&self, row: usize) -> &[u32] {
        &self.pages[self.table_of_row[row].clone()]
    }

    #[inline(always)]
    pub(super) fn page(&self, page: u32) -> Extent<'_> {
        self.pool.get(&self.arena, page as usize)
    }

    #[inline(always)]
    pub(super) fn region(&self, sequence: usize) -> Extent<'_> {
        self.regions.get(&self.arena, sequence)
    }

    #[inline(always)]
    pub(super) fn site_scratch(&self, site: usize) -> Extent<'_> {
        self.sites.get(&self.arena, site)
    }
}
