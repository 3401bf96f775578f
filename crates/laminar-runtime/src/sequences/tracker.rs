//! Admits the rows of each pass, gives them their pages, and tracks where each copy of state can go back to.

use laminar_check::Certified;
use laminar_ir::{Cut, EngineError, MAX_TENTATIVE, Mask, PAGE_TOKENS, Pool};

use super::edit::{CacheEdit, CachePart, StateSlot};
use super::pages::Pages;
use super::regions::{Mark, Regions};
use crate::device::Device;
use crate::pass::{Pass, PassLimits, SequenceRows, bad_row};
use crate::row::Row;

/// How far each sequence has come. It admits only passes that keep to what a certificate assumes of their rows and of
/// their page tables.
///
/// A [`Runtime`](crate::Runtime) has one. A test of a device can use one to make passes without a runtime.
#[derive(Debug)]
pub struct SequenceTracker {
    /// The mark of each sequence's live state.
    live: Vec<Mark>,
    snapshots: Vec<Mark>,
    pages: Pages,
    pool: Pool,
    regions: Regions,
    limits: PassLimits,
    is_bidirectional: bool,
    /// The sequences of the last pass that was checked.
    last_pass: Vec<SequenceRows>,
    page_copies: Vec<(u32, u32)>,
}

impl SequenceTracker {
    /// Every sequence of the layout, empty.
    pub fn new(certified: &Certified) -> Self {
        let program = certified.program();
        let layout = certified.layout();
        let regions = Regions::of(program, layout);
        let snapshots = if regions.is_empty() { 0 } else { layout.sequences * program.snapshots };
        let mut reductions = program.all_kinds().flat_map(|kind| kind.program.reductions());
        let most_in_pass = program.max_rows.min(layout.sequences);
        Self {
            live: vec![Mark::default(); layout.sequences],
            snapshots: vec![Mark::default(); snapshots],
            pages: Pages::of(layout),
            pool: layout.pool,
            regions,
            limits: PassLimits::of(certified),
            is_bidirectional: reductions.any(|(_, reduction)| reduction.mask == Mask::Bidirectional),
            last_pass: Vec::with_capacity(most_in_pass),
            page_copies: Vec::with_capacity(most_in_pass),
        }
    }

    /// The page tables, and the counts of the pool.
    pub fn pages(&self) -> &Pages {
        &self.pages
    }

    /// Whether the model has state that later positions overwrite.
    pub fn overwrites_state(&self) -> bool {
        !self.regions.is_empty()
    }

    /// How many snapshots of that state there is room for.
    pub fn snapshot_slots(&self) -> usize {
        self.snapshots.len()
    }

    /// How many positions `sequence` has reached.
    pub fn reached(&self, sequence: usize) -> usize {
        self.live[sequence].reached
    }

    /// Whether a sequence can go on from `position` with the state in `slot`.
    ///
    /// A sliding window's ring can go back some way, and recurrent state only over tentative rows.
    pub fn can_resume(&self, slot: StateSlot, position: usize) -> bool {
        let holds = |mark: Mark| position <= mark.reached && self.regions.can_go_back(mark, position);
        self.mark(slot).is_some_and(|mark| position == 0 || self.regions.is_empty() || holds(mark))
    }

    fn mark(&self, slot: StateSlot) -> Option<Mark> {
        match slot {
            StateSlot::Live(sequence) => self.live.get(sequence).copied(),
            StateSlot::Snapshot(number) => self.snapshots.get(number).copied(),
        }
    }

    fn is_allowed(&self, edit: CacheEdit) -> bool {
        let pages = &self.pages;
        let exists = |sequence: usize| sequence < self.live.len();
        match edit {
            CacheEdit::Keep { page } => pages.owners(page) > 0,
            CacheEdit::Release { page } => pages.is_kept(page),
            CacheEdit::Detach { sequence } => exists(sequence),
            CacheEdit::Attach { sequence, index, page } => {
                exists(sequence) && pages.can_hold(sequence, index) && pages.is_kept(page)
            }
            CacheEdit::Allocate { sequence } => {
                exists(sequence) && pages.can_hold(sequence, pages.table(sequence).len()) && pages.free() > 0
            }
            CacheEdit::Resume { sequence, from, position } => {
                exists(sequence) && self.covers(sequence, position) && self.can_resume(from, position)
            }
            CacheEdit::Snapshot { sequence, slot } => exists(sequence) && slot < self.snapshots.len(),
        }
    }

    /// Whether the page table of `sequence` has the first `positions`.
    fn covers(&self, sequence: usize, positions: usize) -> bool {
        positions.div_ceil(PAGE_TOKENS) <= self.pages.table(sequence).len()
    }

    /// See [`Backend::edit_cache`](crate::Backend::edit_cache).
    pub(crate) fn edit(&mut self, device: &mut dyn Device, edit: CacheEdit) -> Result<(), EngineError> {
        if !self.is_allowed(edit) {
            return Err(refusal(edit));
        }
        match edit {
            CacheEdit::Keep { page } => self.pages.set_kept(page, true),
            CacheEdit::Release { page } => self.pages.set_kept(page, false),
            CacheEdit::Detach { sequence } => self.pages.truncate(sequence, 0),
            CacheEdit::Attach { sequence, index, page } => self.pages.set(sequence, index, page),
            CacheEdit::Allocate { sequence } => _ = self.pages.allocate(sequence, self.pages.table(sequence).len()),
            CacheEdit::Resume { sequence, from, position } => {
                let Mark { committed, high_water, .. } = self.mark(from).unwrap_or_default();
                // Empty until the copy is done, in case the device fails in it.
                self.live[sequence] = Mark::default();
                if position > 0 && from != StateSlot::Live(sequence) {
                    self.regions.copy(device, from, StateSlot::Live(sequence))?;
                }
                let committed = if self.regions.is_recurrent { committed.min(position) } else { position };
                self.live[sequence] = Mark { committed, reached: position, high_water };
            }
            CacheEdit::Snapshot { sequence, slot } => {
                self.snapshots[slot] = Mark::default();
                self.regions.copy(device, StateSlot::Live(sequence), StateSlot::Snapshot(slot))?;
                self.snapshots[slot] = self.live[sequence];
            }
        }
        Ok(())
    }

    /// The address and the size of each piece of `part`.
    fn pieces(&self, part: CachePart) -> Result<Vec<(u64, u64)>, EngineError> {
        match part {
            CachePart::Page(page) if self.pages.owners(page) > 0 || self.pages.is_kept(page) => {
                Ok(Vec::from_iter((self.pool.page > 0).then(|| (self.pool.address_of(page), self.pool.page))))
            }
            CachePart::State { sequence, position } if sequence < self.live.len() && position <= self.limits.ctx => {
                Ok(self.regions.tensors(StateSlot::Live(sequence)).collect())
            }
            _ => Err(refusal(part)),
        }
    }

    /// This rank's bytes of `part`.
    pub(crate) fn read(&self, device: &mut dyn Device, part: CachePart) -> Result<Vec<u8>, EngineError> {
        if let CachePart::State { sequence, position } = part
            && !self.live.get(sequence).is_some_and(|mark| mark.committed == position && mark.reached == position)
        {
            return Err(refusal(part));
        }
        let pieces = self.pieces(part)?;
        let mut bytes = vec![0; pieces.iter().map(|(_, len)| *len as usize).sum()];
        let mut rest = &mut bytes[..];
        for (address, len) in pieces {
            device.read(address, rest.split_off_mut(..len as usize).expect("there is room for every piece"))?;
        }
        Ok(bytes)
    }

    /// Sets `part` to the front of `bytes`.
    pub(crate) fn write(
        &mut self,
        device: &mut dyn Device,
        part: CachePart,
        mut bytes: &[u8],
    ) -> Result<(), EngineError> {
        let pieces = self.pieces(part)?;
        let is_short = (bytes.len() as u64) < pieces.iter().map(|(_, len)| len).sum();
        if is_short || matches!(part, CachePart::Page(page) if !self.pages.has_one_owner(page)) {
            return Err(refusal(part));
        }
        if let CachePart::State { sequence, .. } = part {
            self.live[sequence] = Mark::default();
        }
        for (address, len) in pieces {
            device.write(address, bytes.split_off(..len as usize).expect("the length was checked"))?;
        }
        if let CachePart::State { sequence, position } = part {
            self.live[sequence] = self.regions.mark_at(position);
        }
        Ok(())
    }

    /// Checks `rows`. Unless they are a draft step's, gives them their pages and records them as done. An error records nothing.
    pub fn admit<'a>(&'a mut self, rows: &'a [Row], cut: Cut) -> Result<Pass<'a>, EngineError> {
        EngineError::check_count("the number of rows in a pass", rows.len(), self.limits.max_rows)?;
        let is_draft = cut == Cut::DraftStep;
        self.last_pass.clear();
        self.page_copies.clear();
        for of_one_sequence in rows.chunk_by(|a, b| a.sequence == b.sequence) {
            let first = self.last_pass.last().map_or(0, |earlier| earlier.rows.end);
            let checked =
                if is_draft { self.check_draft(first, of_one_sequence)? } else { self.check(first, of_one_sequence)? };
            self.last_pass.push(checked);
        }
        if !is_draft {
            self.assign_pages()?;
            self.advance_marks();
        }
        let Self { last_pass, pages, page_copies, limits, .. } = self;
        Ok(Pass { rows, sequences: last_pass, pages, page_copies, cut, limits: *limits })
    }

    fn advance_marks(&mut self) {
        for SequenceRows { sequence, positions, committed, .. } in &self.last_pass {
            let live = &mut self.live[*sequence];
            let reached = positions.end;
            let high_water = if positions.start == 0 { reached } else { reached.max(live.high_water) };
            *live = Mark { committed: *committed, reached, high_water };
        }
    }

    /// Has each table of the pass end with its rows, in pages that the sequence alone holds.
    fn assign_pages(&mut self) -> Result<(), EngineError> {
        let pages = &mut self.pages;
        let needed = self.last_pass.iter().map(|rows| pages.needed(rows.sequence, rows.positions.clone())).sum();
        if needed > pages.free() {
            return Err(EngineError::OutOfPages { needed, free: pages.free() });
        }
        for rows in &self.last_pass {
            pages.truncate(rows.sequence, rows.positions.start.div_ceil(PAGE_TOKENS));
        }
        for rows in &self.last_pass {
            self.page_copies.extend(pages.cover(rows.sequence, rows.positions.clone()));
        }
        Ok(())
    }

    /// Empties the sequences of the pass that was just admitted, since the device has left their state half written.
    pub(crate) fn discard_last_pass(&mut self) {
        for rows in &self.last_pass {
            self.live[rows.sequence] = Mark::default();
            self.pages.truncate(rows.sequence, 0);
        }
    }

    /// Refuses a sequence that the layout lacks, or that has rows in `last_pass` already. Its `first` row follows those.
    fn check_sequence(&self, first: usize, sequence: usize) -> Result<(), EngineError> {
        if sequence >= self.live.len() {
            return Err(EngineError::NoSuchSequence { row: first, sequence, sequences: self.limits.sequences });
        }
        if self.last_pass.iter().any(|earlier| earlier.sequence == sequence) {
            return bad_row(first, format!("is apart from the other rows of sequence {sequence}"));
        }
        Ok(())
    }

    /// Checks the `rows` of one sequence, which start at the row `first` of the pass.
    fn check(&self, first: usize, rows: &[Row]) -> Result<SequenceRows, EngineError> {
        let Row { sequence, position: start, .. } = rows[0];
        self.check_sequence(first, sequence)?;
        let live = self.live[sequence];
        let bad_start = |why: &str| bad_row(first, format!("is at position {start}, but {why}"));
        if start != 0 && self.is_bidirectional {
            return bad_start("bidirectional attention needs a whole sequence in a pass");
        }
        if start != 0 && !(live.committed..=live.reached).contains(&start) {
            return bad_start(&format!("its sequence goes on from {} to {}", live.committed, live.reached));
        }
        if !self.covers(sequence, start) {
            return bad_start("its sequence has given up its pages");
        }
        self.limits.check_rows(first, rows)?;
        let end = start + rows.len();
        let committed_rows = rows.iter().take_while(|row| !row.tentative).count();
        let stored = if start == 0 { 0 } else { live.committed };
        let committed = if committed_rows > 0 { start + committed_rows } else { stored };
        if end - committed > MAX_TENTATIVE {
            let problem = format!("leaves more than {MAX_TENTATIVE} rows of its sequence tentative");
            return bad_row(first + rows.len() - 1, problem);
        }
        Ok(SequenceRows { sequence, rows: first..first + rows.len(), positions: start..end, stored, committed })
    }

    /// The same for the draft step, which has no recurrent state, and writes beside the step in the pages that are there.
    fn check_draft(&self, first: usize, rows: &[Row]) -> Result<SequenceRows, EngineError> {
        let Row { sequence, position: start, .. } = rows[0];
        self.check_sequence(first, sequence)?;
        if let Some(at) = rows.iter().position(|row| !self.pages.can_write(sequence, row.position)) {
            return bad_row(first + at, "is in no page that its sequence holds alone".into());
        }
        self.limits.check_rows(first, rows)?;
        let end = start + rows.len();
        Ok(SequenceRows {
            sequence,
            rows: first..first + rows.len(),
            positions: start..end,
            stored: start,
            committed: end,
        })
    }
}

fn refusal(request: impl std::fmt::Debug) -> EngineError {
    let expected = "one that suits the sequences and their pages".into();
    EngineError::Setting { name: "a request of the KV cache", found: format!("{request:?}"), expected }
}
