//! N-gram (prompt lookup) drafts: the tokens that followed the last place where the text ended as it ends here.

use laminar_runtime::policy::update_rate;

/// Matches are told apart up to this length.
const MAX_MATCH_LEN: usize = 16;
/// The tokens that a search passes over at once.
const STRETCH: usize = 32;
/// A match of this length is taken to be a copy, which is likely to go on after an edit breaks it.
const COPY_LEN: usize = 8;
/// The most tokens that such an edit may add, and the most that it may remove.
const MAX_EDIT: usize = 8;
/// The index in [`NgramLookup::rates`] of a copy that has just resumed.
const RESUMED: usize = 5;

/// Where the text parted from what it was copying.
#[derive(Clone, Copy, Debug)]
struct Edit {
    /// The index of the first token that differs, in the original and in the copy.
    original: usize,
    copy: usize,
    /// How many tokens had matched.
    match_len: usize,
}

/// The best match for the end of one sequence, kept up to date as the sequence grows.
#[derive(Debug)]
pub(super) struct NgramLookup {
    /// How many of the sequence's tokens have been seen.
    seen: usize,
    /// The index of the token that followed the match.
    match_end: usize,
    /// The match's length, or 0 if there is none.
    match_len: usize,
    /// The edit that broke the last copy, until the copy resumes.
    edit: Option<Edit>,
    /// Whether the last token resumed it.
    has_resumed: bool,
    /// The chance that a match goes on, for lengths from 1, 2, 4, 8 and 16, and then for a resumed copy. These learn from
    /// every token, drafted or not, so a pause in drafting costs nothing and ends when the text starts to repeat.
    rates: [f64; 6],
}

impl Default for NgramLookup {
    fn default() -> Self {
        Self {
            seen: 0,
            match_end: 0,
            match_len: 0,
            edit: None,
            has_resumed: false,
            rates: [0.1, 0.3, 0.6, 0.8, 0.9, 0.7],
        }
    }
}

/// The index in `rates` of a match of this length.
fn bucket(match_len: usize) -> usize {
    match_len.min(MAX_MATCH_LEN).ilog2() as usize
}

impl NgramLookup {
    /// Extends the match over the new `tokens`, or searches for another if they break it.
    pub fn catch_up(&mut self, tokens: &[u32]) {
        for (index, token) in tokens.iter().enumerate().skip(self.seen) {
            if self.match_len == 0 {
                break;
            }
            let goes_on = tokens[self.match_end] == *token;
            update_rate(&mut self.rates[self.next_rate()], goes_on);
            if !goes_on && self.match_len >= COPY_LEN {
                self.edit = Some(Edit { original: self.match_end, copy: index, match_len: self.match_len });
            }
            self.has_resumed = false;
            self.match_end += 1;
            self.match_len = if goes_on { self.match_len + 1 } else { 0 };
        }
        self.seen = tokens.len();
        if self.match_len == 0 {
            self.resume(tokens);
        }
        if self.match_len == 0 {
            self.search(tokens);
        }
    }

    /// The index in `rates` of the chance that the match goes on for one more token.
    fn next_rate(&self) -> usize {
        if self.has_resumed { RESUMED } else { bucket(self.match_len) }
    }

    /// Takes up the copy that a recent edit broke, if the last of `tokens` comes soon after the edit in the original.
    fn resume(&mut self, tokens: &[u32]) {
        let Some((last, earlier)) = tokens.split_last() else { return };
        let Some(edit) = self.edit.filter(|edit| tokens.len() - edit.copy <= MAX_EDIT) else { return };
        if let Some(removed) = earlier[edit.original..].iter().take(MAX_EDIT).position(|token| token == last) {
            self.match_end = edit.original + removed + 1;
            self.match_len = edit.match_len;
            self.has_resumed = true;
            self.edit = None;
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
        let later = (self.match_len + 1..).map(bucket);
        let indices = (self.match_len > 0).then(|| [self.next_rate()].into_iter().chain(later));
        indices.into_iter().flatten().map(|index| self.rates[index])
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

    #[test]
    fn a_copy_resumes_after_tokens_are_added_removed_or_replaced() {
        // The token 120 comes again later, which is where a search would go.
        let original = Vec::from_iter((100..130).chain([120, 7]));
        for (kept, added) in [(100..120, &[1, 2][..]), (100..117, &[]), (100..119, &[1])] {
            let mut tokens = original.clone();
            let mut lookup = NgramLookup::default();
            for token in kept.clone().chain(added.iter().copied()).chain([120]) {
                tokens.push(token);
                lookup.catch_up(&tokens);
            }
            assert_eq!(Vec::from_iter(lookup.continuation(&tokens).take(2)), [121, 122], "{kept:?}, {added:?}");
            assert!(lookup.acceptance_rates().take(4).all(|rate| rate > 0.5));
        }
    }
}
