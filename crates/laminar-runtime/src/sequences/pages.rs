//! The paged KV cache's accounts: each sequence's page table, who holds each page, and which pages are free.
//!
//! All the memory is set aside at the start, so that a pass allocates nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use laminar_ir::{Layout, PAGE_TOKENS};

/// The page tables of all the sequences, and the counts of the pool's pages.
#[derive(Debug)]
pub struct Pages {
    /// Room for each sequence's longest table, one after another.
    tables: Vec<u32>,
    table_room: usize,
    table_lens: Vec<usize>,
    /// For each page, how many entries of tables name it.
    owners: Vec<u32>,
    /// For each page, whether prefix caching keeps it.
    is_kept: Vec<bool>,
    /// Pages from this one on have never been used.
    first_untouched: usize,
    /// The lowest is used first, which keeps committed memory small, and on a GPU prefers its own memory.
    freed: BinaryHeap<Reverse<u32>>,
    owned: usize,
}

impl Pages {
    pub(super) fn of(layout: &Layout) -> Self {
        Self::new(layout.pool.pages, layout.sequences, layout.pages_of_sequence())
    }

    /// A pool of free `pages`, for `sequences` that each hold at most `table_room`. A simulation makes its own.
    pub fn new(pages: usize, sequences: usize, table_room: usize) -> Self {
        Self {
            tables: vec![0; sequences * table_room],
            table_room,
            table_lens: vec![0; sequences],
            owners: vec![0; pages],
            is_kept: vec![false; pages],
            first_untouched: 0,
            freed: BinaryHeap::with_capacity(pages),
            owned: 0,
        }
    }

    /// How many pages the pool has.
    pub fn total(&self) -> usize {
        self.owners.len()
    }

    /// How many no sequence holds and nothing keeps.
    pub fn free(&self) -> usize {
        self.total() - self.first_untouched + self.freed.len()
    }

    /// How many any sequence holds.
    pub fn owned(&self) -> usize {
        self.owned
    }

    /// How many entries of page tables name `page`.
    pub fn owners(&self, page: u32) -> usize {
        self.owners.get(page as usize).map_or(0, |owners| *owners as usize)
    }

    /// The pages of `sequence`, in order of position.
    pub fn table(&self, sequence: usize) -> &[u32] {
        &self.tables[sequence * self.table_room..][..self.table_lens[sequence]]
    }

    /// The page that `sequence` must copy before it writes at `position`, because others hold or keep it too.
    pub fn shared_at(&self, sequence: usize, position: usize) -> Option<u32> {
        let page = *self.table(sequence).get(position / PAGE_TOKENS)?;
        let keeps_earlier_rows = !position.is_multiple_of(PAGE_TOKENS);
        (keeps_earlier_rows && !self.has_one_owner(page)).then_some(page)
    }

    /// Whether `position` is in a page that `sequence` holds alone, and so can write as it is.
    pub fn can_write(&self, sequence: usize, position: usize) -> bool {
        self.table(sequence).get(position / PAGE_TOKENS).is_some_and(|page| self.has_one_owner(*page))
    }

    /// How many free pages a pass over these `positions` of `sequence` needs.
    pub fn needed(&self, sequence: usize, positions: Range<usize>) -> usize {
        let staying = positions.start.div_ceil(PAGE_TOKENS);
        let added = positions.end.div_ceil(PAGE_TOKENS) - staying;
        let copied = usize::from(self.shared_at(sequence, positions.start).is_some());
        let freed = self.table(sequence).iter().skip(staying).filter(|page| self.has_one_owner(**page)).count();
        (added + copied).saturating_sub(freed)
    }

    pub(super) fn is_kept(&self, page: u32) -> bool {
        self.is_kept.get(page as usize) == Some(&true)
    }

    pub(super) fn has_one_owner(&self, page: u32) -> bool {
        self.owners(page) == 1 && !self.is_kept(page)
    }

    /// Whether the table of `sequence` can have an entry at `index`.
    pub(super) fn can_hold(&self, sequence: usize, index: usize) -> bool {
        index <= self.table_lens[sequence] && index < self.table_room
    }

    /// Starts or stops keeping `page`, which is in use.
    pub fn set_kept(&mut self, page: u32, is_kept: bool) {
        self.is_kept[page as usize] = is_kept;
        self.free_if_unused(page);
    }

    /// Leaves the first `len` pages in the table of `sequence`.
    pub fn truncate(&mut self, sequence: usize, len: usize) {
        while self.table_lens[sequence] > len {
            self.table_lens[sequence] -= 1;
            self.disown(self.tables[sequence * self.table_room + self.table_lens[sequence]]);
        }
    }

    /// Puts `page` at `index` of the table of `sequence`, which has room for that.
    pub fn set(&mut self, sequence: usize, index: usize, page: u32) {
        self.owners[page as usize] += 1;
        self.owned += usize::from(self.owners[page as usize] == 1);
        match self.table(sequence).get(index) {
            Some(&replaced) => self.disown(replaced),
            None => self.table_lens[sequence] += 1,
        }
        self.tables[sequence * self.table_room + index] = page;
    }

    /// The same with a free page, of which there must be one. Gives that page.
    pub(super) fn allocate(&mut self, sequence: usize, index: usize) -> u32 {
        let page = match self.freed.pop() {
            Some(Reverse(page)) => page,
            None => {
                self.first_untouched += 1;
                self.first_untouched as u32 - 1
            }
        };
        self.set(sequence, index, page);
        page
    }

    /// Gives `sequence` pages of its own for these `positions`, which are [`needed`](Self::needed) and free. If it shared the page
    /// that they start in, gives that page and the one that it must be copied to.
    pub fn cover(&mut self, sequence: usize, positions: Range<usize>) -> Option<(u32, u32)> {
        let shared = self.shared_at(sequence, positions.start);
        let copy = shared.map(|shared| (shared, self.allocate(sequence, positions.start / PAGE_TOKENS)));
        for index in self.table(sequence).len()..positions.end.div_ceil(PAGE_TOKENS) {
            self.allocate(sequence, index);
        }
        copy
    }

    fn disown(&mut self, page: u32) {
        self.owners[page as usize] -= 1;
        self.owned -= usize::from(self.owners[page as usize] == 0);
        self.free_if_unused(page);
    }

    fn free_if_unused(&mut self, page: u32) {
        if self.owners(page) == 0 && !self.is_kept(page) {
            self.freed.push(Reverse(page));
        }
    }
}
