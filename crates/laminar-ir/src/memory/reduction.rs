//! The reduction axis of split-KV attention, by which one long sequence can use every site.
//!
//! Positions are cut into *segments* of a fixed length, which are dealt out in turn to a fixed number of *parts*. A tile
//! computes the softmax over one part, and a later step merges the parts. Neither number depends on the sites, the pass or
//! the context, so a row's bits do not either. Dealing in turn bounds the memory of the partial results at any context.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The floats that follow each head of a partial result: the maximum of its scores, and the sum of its weights.
pub const SOFTMAX_TOTALS: usize = 2;

/// Which positions a row sees, if not just those up to its own. Any later ones are in its own pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mask {
    /// Just those.
    Causal,
    /// The rest of its *span*: some neighbouring rows that the caller has joined, such as those of an image.
    Spans,
    /// The rest of its sequence.
    Bidirectional,
    /// Those in its list of at most so many picks. The reduction then cuts the places of that list, and not the positions.
    Picked(usize),
    /// A window of positions, and then summaries. The reduction cuts the places of that list.
    Compressed(Summaries),
}

/// What a row of compressed attention sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Summaries {
    /// It sees so many of the latest positions.
    pub window: usize,
    /// Each whole group of so many positions has a summary.
    pub group: usize,
    /// It sees at most so many of those.
    pub max_count: usize,
}

impl Summaries {
    /// How many positions and summaries the last row of a sequence this long sees.
    #[inline]
    pub fn places(self, length: usize) -> usize {
        self.window.min(length) + self.max_count.min(length / self.group)
    }
}

/// What the parts of a reduction give, and so how they are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Merging {
    /// Sums of values under a softmax.
    Softmax,
    /// Scores, of which the highest are kept. Each is of a group of so many positions.
    Highest(usize),
}

/// How an attention's sum over positions is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reduction {
    /// The positions in a segment: whole pages.
    pub segment: usize,
    /// Segment `s` belongs to part `s % parts`.
    pub parts: usize,
    /// The columns of one head of the result.
    pub head: usize,
    /// The attention's sliding window.
    pub window: Option<usize>,
    /// Which positions a row sees.
    pub mask: Mask,
    /// How its parts are merged.
    pub merging: Merging,
}

impl Reduction {
    /// The most parts that a kernel can merge.
    pub const MAX_PARTS: usize = 64;

    /// The positions that the row at `position` sees, if its span has so many rows `ahead` of it, and its sequence has `length`
    /// positions after the pass.
    #[inline]
    pub fn visible(self, position: usize, ahead: usize, length: usize) -> Range<usize> {
        let end = match self.mask {
            Mask::Causal => position + 1,
            Mask::Spans => position + 1 + ahead,
            Mask::Bidirectional => length,
            Mask::Picked(picks) => picks.min(position + 1),
            Mask::Compressed(summaries) => summaries.places(position + 1),
        };
        (position + 1).saturating_sub(self.window.unwrap_or(usize::MAX))..end
    }

    /// The parts that hold any of `positions`, in the order in which they are merged.
    #[inline]
    pub fn parts_of(self, positions: Range<usize>) -> impl Iterator<Item = usize> + Clone {
        let segments = self.segments(positions);
        let first = segments.start % self.parts;
        let unwrapped = first..first + segments.len().min(self.parts);
        unwrapped.map(move |part| if part < self.parts { part } else { part - self.parts })
    }

    /// Those of `positions` that belong to `part`, a segment at a time.
    #[inline]
    pub fn positions_in(self, part: usize, positions: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let Range { start, end } = positions;
        let segments = self.segments(positions).filter(move |segment| segment % self.parts == part);
        segments.map(move |segment| start.max(segment * self.segment)..end.min((segment + 1) * self.segment))
    }

    /// How many parts have any of the positions below `end`.
    #[inline]
    pub fn parts_below(self, end: usize) -> usize {
        let end = if let Mask::Compressed(summaries) = self.mask { summaries.places(end) } else { end };
        end.div_ceil(self.segment).min(self.parts)
    }

    #[inline]
    fn segments(self, positions: Range<usize>) -> Range<usize> {
        positions.start / self.segment..positions.end.div_ceil(self.segment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_row_hold_each_position_that_it_sees_once() {
        for window in [None, Some(1), Some(64), Some(100), Some(300)] {
            let reduction =
                Reduction { segment: 64, parts: 3, head: 8, window, mask: Mask::Causal, merging: Merging::Softmax };
            for position in 0..700 {
                let visible = reduction.visible(position, 0, 700);
                let mut covered = Vec::new();
                for part in reduction.parts_of(visible.clone()) {
                    assert!(part < reduction.parts_below(position + 1));
                    let before = covered.len();
                    covered.extend(reduction.positions_in(part, visible.clone()).flatten());
                    assert!(covered.len() > before, "part {part} is merged, and is empty");
                }
                covered.sort_unstable();
                assert!(covered.into_iter().eq(visible), "at {position}, with {window:?}");
            }
        }
    }
}
