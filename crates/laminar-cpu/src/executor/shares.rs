//! Deals out the tiles of each stage, by work stealing.
//!
//! A site has a *share* of neighbouring tiles, so that it streams neighbouring weights. When that is done it takes from
//! the next share that is still open. It finds that in a mask, so the search costs no more with many sites than with two.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The words in a mask of shares. Sites past 64 for each word have no share, and only steal.
const MASK_WORDS: usize = 14;

/// Keeps a counter off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct CachePadded<T>(pub T);

/// How far the sites have come through the stages.
pub(super) struct Shares {
    pub sites: usize,
    stages: Vec<Deal>,
    progress: Vec<CachePadded<Progress>>,
    /// For each share: a stage in the high half, and how many tiles of the share are taken in the low half.
    taken: Vec<CachePadded<AtomicU64>>,
}

/// A stage's tiles, in so many shares. None is empty.
#[derive(Clone, Copy, Default)]
struct Deal {
    tiles: usize,
    shares: usize,
}

#[derive(Default)]
#[repr(C)]
struct Progress {
    unfinished: AtomicUsize,
    /// A bit for each share that may have tiles left to take.
    open: [AtomicU64; MASK_WORDS],
}

/// The tiles that one site gets of one stage. Asking for the next says that the one before has been run.
pub(super) struct Taker<'a> {
    all: &'a Shares,
    stage: usize,
    /// The share that it takes from, and that share's tiles while it may have any left.
    share: usize,
    tiles: Range<usize>,
    /// Tiles that it has given and has not yet counted as finished.
    given: usize,
}

/// Piece `index` of `0..count` in so many even `pieces`.
fn piece(count: usize, index: usize, pieces: usize) -> Range<usize> {
    (count * index).div_ceil(pieces)..(count * (index + 1)).div_ceil(pieces)
}

impl Shares {
    pub fn new(stages: usize, sites: usize) -> Self {
        Self {
            sites,
            stages: vec![Deal::default(); stages],
            progress: (0..stages).map(|_| CachePadded::default()).collect(),
            taken: (0..sites).map(|_| CachePadded::default()).collect(),
        }
    }

    /// Gives `stage` so many `tiles`, none of them taken.
    pub fn deal(&mut self, stage: usize, tiles: usize) {
        let shares = tiles.min(self.sites).min(64 * MASK_WORDS);
        self.stages[stage] = Deal { tiles, shares };
        let progress = &mut self.progress[stage].0;
        *progress.unfinished.get_mut() = tiles;
        for (first, word) in (0..shares).step_by(64).zip(&mut progress.open) {
            *word.get_mut() = u64::MAX >> (64 - (shares - first).min(64));
        }
    }

    /// Lets the sites start again from an earlier stage.
    pub fn rewind(&mut self) {
        self.taken.fill_with(CachePadded::default);
    }

    /// Whether every tile of `stage` has been run. All that they wrote is then seen.
    #[inline]
    pub fn is_done(&self, stage: usize) -> bool {
        self.progress[stage].0.unfinished.load(Acquire) == 0
    }

    /// The first tile of `site`'s own share, if it has one.
    pub fn first_tile(&self, stage: usize, site: usize) -> Option<usize> {
        self.tiles_for(stage, site).tiles.next()
    }

    /// A site must take each stage's tiles to their end, and the stages in order.
    #[inline]
    pub fn tiles_for(&self, stage: usize, site: usize) -> Taker<'_> {
        let Deal { tiles, shares } = self.stages[stage];
        // Where shares are fewer than sites, their owners are spread evenly among those.
        let own = piece(shares, site, self.sites);
        let tiles = if own.is_empty() { 0..0 } else { piece(tiles, own.start, shares) };
        Taker { all: self, stage, share: own.start, tiles, given: 0 }
    }

    /// The next of the `count` tiles in a `share` of `stage`. A counter moves on to a later stage only once every share
    /// of this one is taken.
    fn take(&self, share: usize, stage: usize, count: usize) -> Option<usize> {
        let start = (stage as u64) << 32;
        let next = |taken: u64| Some(taken.max(start) + 1).filter(|next| next - start <= count as u64);
        self.taken[share].0.fetch_update(Relaxed, Relaxed, next).ok().map(|taken| (taken.max(start) - start) as usize)
    }
}

impl Progress {
    /// The first open share from `from` on, going round the `shares`.
    fn next_open(&self, from: usize, shares: usize) -> Option<usize> {
        let words = shares.div_ceil(64);
        let lowest = |word: usize, allowed: u64| {
            let open = self.open[word].load(Acquire) & allowed;
            (open != 0).then(|| 64 * word + open.trailing_zeros() as usize)
        };
        let own = if from < shares { lowest(from / 64, u64::MAX << (from % 64)) } else { None };
        own.or_else(|| (from / 64 + 1..words).chain(0..words).find_map(|word| lowest(word, u64::MAX)))
    }
}

impl Iterator for Taker<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let progress = &self.all.progress[self.stage].0;
        loop {
            if !self.tiles.is_empty() {
                let Range { start, end } = self.tiles;
                let tile = self.all.take(self.share, self.stage, end - start).map(|nth| start + nth);
                if tile.is_none_or(|tile| tile + 1 == end) {
                    progress.open[self.share / 64].fetch_and(!(1 << (self.share % 64)), Release);
                    self.tiles = 0..0;
                }
                if tile.is_some() {
                    self.given += 1;
                    return tile;
                }
            }
            if self.given > 0 {
                progress.unfinished.fetch_sub(std::mem::take(&mut self.given), Release);
            }
            let Deal { tiles, shares } = self.all.stages[self.stage];
            self.share = progress.next_open(self.share, shares)?;
            self.tiles = piece(tiles, self.share, shares);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNTS: [usize; 9] = [0, 1, 3, 63, 64, 65, 129, 1000, 5000];

    fn dealt(sites: usize) -> Shares {
        let mut shares = Shares::new(COUNTS.len(), sites);
        COUNTS.into_iter().enumerate().for_each(|(stage, tiles)| shares.deal(stage, tiles));
        shares
    }

    #[test]
    fn any_one_site_gets_every_tile_if_the_others_never_come() {
        for (sites, site) in [(1, 0), (2, 1), (64, 63), (65, 64), (130, 70), (1024, 1023)] {
            let shares = dealt(sites);
            for (stage, count) in COUNTS.into_iter().enumerate() {
                assert_eq!(shares.is_done(stage), count == 0);
                let mut tiles = Vec::from_iter(shares.tiles_for(stage, site));
                tiles.sort_unstable();
                assert_eq!(tiles, Vec::from_iter(0..count), "site {site} of {sites}");
                assert!(shares.is_done(stage));
            }
            // A site that wakes late finds nothing.
            assert!((0..COUNTS.len()).all(|stage| shares.tiles_for(stage, 0).next().is_none()));
        }
    }

    #[test]
    fn sites_of_one_speed_each_run_their_own_neighbouring_tiles() {
        let mut shares = Shares::new(1, 70);
        shares.deal(0, 210);
        let mut takers = Vec::from_iter((0..70).map(|site| shares.tiles_for(0, site)));
        for turn in 0..3 {
            assert!(takers.iter_mut().enumerate().all(|(site, taker)| taker.next() == Some(3 * site + turn)));
        }
        // No share is open, so an idle site looks at none, though the last tiles still run.
        assert_eq!((shares.progress[0].0.next_open(0, 70), shares.is_done(0)), (None, false));
        assert!(takers.iter_mut().all(|taker| taker.next().is_none()) && shares.is_done(0));
    }

    #[test]
    fn a_slow_site_keeps_only_the_tile_that_it_holds() {
        let mut shares = Shares::new(1, 2);
        shares.deal(0, 10);
        let mut slow = shares.tiles_for(0, 0);
        assert_eq!(slow.next(), Some(0));
        assert_eq!(Vec::from_iter(shares.tiles_for(0, 1)), [5, 6, 7, 8, 9, 1, 2, 3, 4]);
        assert!(!shares.is_done(0));
        assert!(slow.next().is_none() && shares.is_done(0));
    }

    #[test]
    fn racing_threads_take_each_tile_once() {
        for _ in 0..20 {
            let shares = dealt(67);
            let taken = COUNTS.map(|count| Vec::from_iter((0..count).map(|_| AtomicUsize::new(0))));
            std::thread::scope(|scope| {
                for site in [0, 1, 33, 66] {
                    let (shares, taken) = (&shares, &taken);
                    scope.spawn(move || {
                        for (stage, taken) in taken.iter().enumerate() {
                            shares.tiles_for(stage, site).for_each(|tile| _ = taken[tile].fetch_add(1, Relaxed));
                        }
                    });
                }
            });
            assert!(taken.iter().flatten().all(|times| times.load(Relaxed) == 1));
            assert!((0..COUNTS.len()).all(|stage| shares.is_done(stage)));
        }
    }
}
