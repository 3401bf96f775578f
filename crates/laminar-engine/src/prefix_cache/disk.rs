//! Writes pages and snapshots to disk as they are computed, and brings them back into memory when a request needs them.

use std::ops::Range;
use std::sync::Arc;

use laminar_formats::{EntryKey, EntryKind};
use laminar_ir::{EngineError, PAGE_TOKENS};
use laminar_runtime::{CacheEdit, CachePart};

use super::cache::PrefixCache;
use super::keys::Disk;
use super::tokens::Prefix;

/// How often a request looks again after it has met a damaged entry.
const MAX_ATTEMPTS: usize = 4;
/// Each request of a conversation adds states and short pages. Only the first and this many of the latest count as in use.
const RECENT_POINTS: usize = 12;

/// What the disk can add to the prefix that memory has.
struct Extension {
    /// The pages of the tree that it follows.
    base: Vec<u32>,
    pages: Vec<EntryKey>,
    state: Option<EntryKey>,
}

/// The ends of the full pages within `positions`.
fn page_ends(positions: Range<usize>) -> impl Iterator<Item = usize> {
    (positions.start / PAGE_TOKENS..positions.end / PAGE_TOKENS).map(|page| (page + 1) * PAGE_TOKENS)
}

impl PrefixCache {
    /// Starts to keep prefixes on `disk`.
    pub fn keep_on(&mut self, disk: Disk) {
        self.disk = Some(disk);
    }

    /// Stores the pages of `sequence` that hold `positions`, unless they are stored already.
    pub(super) fn store_pages(&mut self, sequence: usize, positions: Range<usize>) -> Result<(), EngineError> {
        let Some(disk) = self.disk.as_ref().filter(|_| !positions.is_empty()) else { return Ok(()) };
        let Prefix { scope, tokens } = &self.sequences[sequence].prefix;
        let short_end = Some(positions.end).filter(|end| !end.is_multiple_of(PAGE_TOKENS));
        let (_, ranks) = self.backend.certified().place();
        let page_bytes = self.backend.layout().pool.page * ranks as u64;
        for key in disk.keys(EntryKind::Page, scope, tokens, page_ends(positions).chain(short_end)) {
            let index = (key.position - 1) / PAGE_TOKENS;
            // A prefix that outgrew the store would evict its own start, without which the rest is of no use.
            let has_room = (index as u64 + 1) * page_bytes <= disk.store.max_bytes() / 4 * 3;
            if has_room && !disk.store.contains(&key) {
                let page = self.backend.sequences().pages().table(sequence)[index];
                disk.store.write(key, self.backend.read_cache(CachePart::Page(page))?);
            }
        }
        Ok(())
    }

    /// Stores the state of `sequence`, which has no tentative row.
    pub(super) fn store_state(&mut self, sequence: usize) -> Result<(), EngineError> {
        let Some(disk) = self.disk.as_ref().filter(|_| self.backend.sequences().overwrites_state()) else {
            return Ok(());
        };
        let Prefix { scope, tokens } = &self.sequences[sequence].prefix;
        let position = tokens.len();
        let key = disk.keys(EntryKind::State, scope, tokens, [position])[0];
        if !disk.store.contains(&key) {
            disk.store.write(key, self.backend.read_cache(CachePart::State { sequence, position })?);
        }
        Ok(())
    }

    /// Marks the entries along the tokens of `sequence` as used.
    pub(super) fn touch_on_disk(&self, sequence: usize) {
        let Some(disk) = &self.disk else { return };
        let Prefix { scope, tokens } = &self.sequences[sequence].prefix;
        let pages = disk.stored(EntryKind::Page, scope, tokens).into_iter();
        let (mut used, short_pages): (Vec<_>, _) = pages.partition(|key| key.position.is_multiple_of(PAGE_TOKENS));
        for points in [short_pages, disk.stored(EntryKind::State, scope, tokens)] {
            used.extend(points.first().into_iter().chain(points.iter().rev().take(RECENT_POINTS)));
        }
        disk.store.touch(used);
    }

    /// Brings into memory the longest stored prefix of `tokens`, if it is longer than what memory has. Its pages go to the
    /// tree, and its state to `sequence`, which is not running.
    pub(super) fn load_from_disk(
        &mut self,
        sequence: usize,
        scope: &Arc<str>,
        tokens: &[u32],
        max_len: usize,
    ) -> Result<(), EngineError> {
        for _ in 0..MAX_ATTEMPTS {
            let Some(extension) = self.find_extension(scope, tokens, max_len) else { break };
            if self.load(sequence, scope, tokens, extension)? {
                break;
            }
        }
        Ok(())
    }

    fn find_extension(&self, scope: &Arc<str>, tokens: &[u32], max_len: usize) -> Option<Extension> {
        let disk = self.disk.as_ref()?;
        let mut in_tree = self.tree.find(scope, tokens);
        in_tree.pages.truncate(in_tree.len / PAGE_TOKENS);
        let base_len = in_tree.pages.len() * PAGE_TOKENS;

        let full_pages = disk.keys(EntryKind::Page, scope, tokens, page_ends(base_len..tokens.len()));
        let mut pages = Vec::from_iter(full_pages.into_iter().take_while(|key| disk.store.contains(key)));
        let full_len = base_len + pages.len() * PAGE_TOKENS;
        let short_ends = full_len.max(in_tree.len) + 1..(full_len + PAGE_TOKENS).min(tokens.len() + 1);
        let short_pages = disk.keys(EntryKind::Page, scope, tokens, short_ends);
        pages.extend(short_pages.into_iter().rfind(|key| disk.store.contains(key)));
        let paged_len = pages.last().map_or(in_tree.len, |last| last.position).min(max_len);

        let (_, with_state_in_memory) = self.latest_state(scope, &tokens[..paged_len]);
        let state = disk
            .stored(EntryKind::State, scope, &tokens[..paged_len])
            .pop()
            .filter(|key| key.position > with_state_in_memory);
        let len = state.map_or(with_state_in_memory, |key| key.position);
        pages.truncate(if len > in_tree.len { len.div_ceil(PAGE_TOKENS) - in_tree.pages.len() } else { 0 });
        (!pages.is_empty() || state.is_some()).then_some(Extension { base: in_tree.pages, pages, state })
    }

    /// Loads `extension` by way of the table of `sequence`. False if an entry was damaged or gone.
    fn load(
        &mut self,
        sequence: usize,
        scope: &Arc<str>,
        tokens: &[u32],
        extension: Extension,
    ) -> Result<bool, EngineError> {
        self.attach(sequence, &extension.base)?;
        for key in &extension.pages {
            let start = self.pages().table(sequence).len() * PAGE_TOKENS;
            if !self.make_room(&[(sequence, start..start + 1)])? {
                return Ok(true);
            }
            let Some(bytes) = self.read(key) else { return Ok(false) };
            self.backend.edit_cache(CacheEdit::Allocate { sequence })?;
            let page = self.pages().table(sequence)[start / PAGE_TOKENS];
            self.backend.write_cache(CachePart::Page(page), &bytes)?;
            self.share_page(sequence, scope, &tokens[..key.position])?;
        }
        if let Some(key) = &extension.state {
            let Some(bytes) = self.read(key) else { return Ok(false) };
            self.sequences[sequence].prefix = Prefix::default();
            self.backend.write_cache(CachePart::State { sequence, position: key.position }, &bytes)?;
            self.sequences[sequence].prefix = Prefix { scope: scope.clone(), tokens: tokens[..key.position].into() };
        }
        Ok(true)
    }

    fn read(&self, key: &EntryKey) -> Option<Vec<u8>> {
        self.disk.as_ref()?.store.read(key)
    }
}
