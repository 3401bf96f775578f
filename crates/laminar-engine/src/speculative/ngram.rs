//! N-gram (prompt lookup) drafts: the tokens that followed the last place where the text ended as it ends here.

use laminar_runtime::policy::update_rate;

/// Matches are told apart up to this length.
const MAX_MATCH_LEN: usize = 16;
/// The tokens that a search passes over at once.
const STRETCH: usize = 32;

/// The best match for the end of one sequence, kept up to date as the sequence grows.
#[derive(Debug)]
pub(super) struct NgramLookup {
    /// How many of the sequence's tokens have been seen.
    seen: usize,
    /// The index of the token that followed the match.
    match_end: usize,
    /// The match's length, or 0 if there is none.
    match_len: usize,
    /// The chance that a match goes on, for lengths from 1, 2, 4, 8 and 16. These learn from every token, drafted or
    /// not, so a pause in drafting costs nothing and ends when the text starts to repeat.
    rates: [f64; 5],
}

impl Default for NgramLookup {
    fn default() -> Self {
        Self { seen: 0, match_end: 0, match_len: 0, rates: [0.1, 0.3, 0.6, 0.8, 0.9] }
    }
}

/// The index in `rates` of a match of this length.
fn bucket(match_len: usize) -> usize {
    match_len.min(MAX_MATCH_LEN).ilog2() as usize
}

impl NgramLookup {
    /// Extends the match over the new `tokens`, or searches for another if they break it.
    pub fn catch_up(&mut self, tokens: &[u32]) {
        for token in &tokens[self.seen..] {
            if self.match_len == 0 {
                break;
            }
            let goes_on = tokens[self.match_end] == *token;
            update_rate(&mut self.rates[bucket(self.match_len)], goes_on);
            self.match_end += 1;
            self.match_len = if goes_on { self.match_len + 1 } else { 0 };
        }
        self.seen = tokens.len();
        if self.match_len == 0 {
            self.search(tokens);
        }
    }

    /// Finds the longest earlier match for the end of `tokens`, and the latest of equals.
    fn search(&mut self, tokens: &[u32]) {
        let Some((last, earlier)) = tokens.split_last() else { return };
        // This runs for most tokens of every answer, so stretches without the last token are passed over with vectors.
        let stretches = earlier.chunks(STRETCH).enumerate().rev().filter(|(_, stretch)| stretch.contains(last));
        for end in stretches.flat_map(|(n, stretch)| (n * STRETCH + 1..=n * STRETCH + stretch.len()).rev()) {
            let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
            let len = pairs.take(MAX_MATCH_LEN).take_while(|(a, b)| a == b).count();
            if len > self.match_len {
                self.match_end = end;
                self.match_len = len;
            }
            if len == MAX_MATCH_LEN {
                break;
            }
        }
    }

    /// The chance that each token of the continuation is accepted if those before it were. Empty if there is no match.
    pub fn acceptance_rates(&self) -> impl Iterator<Item = f64> {
        (self.match_len..).take_while(|len| *len > 0).map(|len| self.rates[bucket(len)])
    }

    /// The tokens that followed the match. They repeat once they reach the end of the text.
    pub fn continuation<'a>(&self, tokens: &'a [u32]) -> impl Iterator<Item = u32> + use<'a> {
        tokens[self.match_end..].iter().copied().cycle()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_is_found_wherever_it_lies() {
        for start in 0..3 * STRETCH {
            let mut tokens = Vec::from_iter(100..100 + 4 * STRETCH as u32);
            tokens[start..start + 3].copy_from_slice(&[1, 2, 3]);
            tokens.extend([2, 9, 1, 2]);
            let mut lookup = NgramLookup::default();
            lookup.catch_up(&tokens);
            assert_eq!((lookup.match_len, lookup.continuation(&tokens).next()), (2, Some(3)), "at {start}");
        }
    }
}
