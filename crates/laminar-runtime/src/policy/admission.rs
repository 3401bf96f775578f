//! Admission and preemption: which waiting request starts next, and which running one gives way when pages run out.
//!
//! Requests start in the order that they came, and the youngest is preempted first. The oldest therefore always advances,
//! as the pool holds at least one whole context. A request whose client has stopped reading is last in both respects.

use std::collections::VecDeque;

use laminar_ir::PAGE_TOKENS;

/// A request waits for another's prefill only if that saves it more rows than this.
const WORTH_WAITING_ROWS: usize = 16;

/// The longest prefix of a prompt that prefix caching can supply at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CachedPrefix {
    /// The prefix's length, which is 0 if nothing is cached.
    pub len: usize,
    /// The sequence whose sliding windows and recurrent state it would take up, and how many tokens that sequence holds.
    pub state_of: Option<(usize, usize)>,
}

/// What admission needs to know of a request in the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waiting {
    /// What the request could reuse if it started now.
    pub cached: CachedPrefix,
    /// The longest prefix of its prompt that a running sequence's prefill has yet to finish, or 0.
    pub pending_prefix: usize,
    /// The pages that it needs to reach decode, beyond those that it would share with running sequences.
    pub pages: usize,
    /// Whether its client has stopped reading.
    pub is_stalled: bool,
}

/// What to do with the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Start a request.
    Start {
        /// Its index in the queue.
        index: usize,
        /// The free sequence that it should get.
        sequence: usize,
    },
    /// The request whose turn it is lacks pages. They are worth taking from a sequence whose client has stalled.
    LacksPages,
    /// Start nothing now.
    Wait,
}

/// The pages to set aside for a sequence that has `tokens`: those, and a page's worth of decode.
pub fn pages_to_reserve(tokens: usize, ctx: usize) -> usize {
    (tokens + PAGE_TOKENS).min(ctx).div_ceil(PAGE_TOKENS)
}

/// The index of the running sequence to preempt. `is_stalled` has an entry for each, from the oldest request on.
pub fn preempted(is_stalled: &[bool]) -> Option<usize> {
    is_stalled.iter().rposition(|is_stalled| *is_stalled).or(is_stalled.len().checked_sub(1))
}

/// Tracks which sequences are free, and chooses the requests that get them.
#[derive(Clone, Debug)]
pub struct Admission {
    /// The free sequences, starting with the one that has been free longest.
    free: VecDeque<usize>,
    sequences: usize,
    near_sequences: usize,
    max_rows: usize,
}

impl Admission {
    /// Starts with every sequence free. `cached_lens` has the number of tokens that each held last, and the emptiest are
    /// used first.
    ///
    /// The regions of the first `near_sequences` lie beside the weights, and the others in slower memory. A pass holds
    /// `max_rows` rows.
    pub fn new(cached_lens: &[usize], near_sequences: usize, max_rows: usize) -> Self {
        let mut free: Vec<usize> = (0..cached_lens.len()).collect();
        free.sort_by_key(|sequence| cached_lens[*sequence]);
        Self { free: free.into(), sequences: cached_lens.len(), near_sequences, max_rows }
    }

    /// Whether another request could have a sequence, and a row in each pass.
    pub fn has_room(&self) -> bool {
        !self.free.is_empty() && self.sequences - self.free.len() < self.max_rows
    }

    /// Chooses the first request of `queue` that would gain little by waiting for a prefix. `spare_pages` are those that
    /// running sequences neither hold nor have had set aside.
    ///
    /// `queue` is read no further than that request, and not at all when there is no room. A request that lacks pages
    /// holds up those behind it, or short ones would starve it.
    pub fn choose(&self, queue: impl IntoIterator<Item = Waiting>, spare_pages: usize) -> Decision {
        if !self.has_room() {
            return Decision::Wait;
        }
        let mut chosen = None;
        for (index, request) in queue.into_iter().enumerate() {
            let gains_by_waiting = request.pending_prefix > request.cached.len + WORTH_WAITING_ROWS;
            if !gains_by_waiting && !request.is_stalled {
                chosen = Some((index, request));
                break;
            }
            if !gains_by_waiting {
                chosen = chosen.or(Some((index, request)));
            }
        }
        let is_idle = self.free.len() == self.sequences;
        match chosen {
            Some((index, request)) if is_idle || request.pages <= spare_pages => {
                Decision::Start { index, sequence: self.preferred_sequence(request.cached).unwrap_or(self.free[0]) }
            }
            Some((_, request)) if !request.is_stalled => Decision::LacksPages,
            _ => Decision::Wait,
        }
    }

    /// A free sequence in fast memory if there is one, and at equal speed the one that already has the prefix's state.
    fn preferred_sequence(&self, cached: CachedPrefix) -> Option<usize> {
        // If the prefix is less than half of what a sequence holds, the rest is another conversation, which may come back.
        let can_continue = |&(sequence, held): &(usize, usize)| 2 * cached.len >= held && self.free.contains(&sequence);
        let in_place = cached.state_of.filter(can_continue).map(|(sequence, _)| sequence);
        let is_near = |sequence: &usize| *sequence < self.near_sequences;
        in_place.filter(is_near).or_else(|| self.free.iter().copied().find(is_near)).or(in_place)
    }

    /// Records that a request has started as `sequence`.
    pub fn occupy(&mut self, sequence: usize) {
        self.free.retain(|free| *free != sequence);
    }

    /// Records that the request in `sequence` has ended, or has been preempted.
    pub fn release(&mut self, sequence: usize) {
        debug_assert!(sequence < self.sequences && !self.free.contains(&sequence), "sequence {sequence} is not in use");
        self.free.push_back(sequence);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hit(sequence: usize, len: usize, held: usize) -> Waiting {
        Waiting { cached: CachedPrefix { len, state_of: Some((sequence, held)) }, ..Waiting::default() }
    }

    fn sequence_for(admission: &Admission, request: Waiting) -> usize {
        let Decision::Start { sequence, .. } = admission.choose([request], 0) else { panic!("it does not start") };
        sequence
    }

    #[test]
    fn a_new_prompt_takes_the_emptiest_sequence_and_later_the_longest_free() {
        let mut admission = Admission::new(&[30, 0, 10], 3, 256);
        for expected in [1, 2, 0] {
            assert_eq!(sequence_for(&admission, Waiting::default()), expected);
            admission.occupy(expected);
        }
        assert_eq!(admission.choose([Waiting::default()], 0), Decision::Wait);
        admission.release(2);
        admission.release(1);
        assert_eq!(sequence_for(&admission, Waiting::default()), 2);
    }

    #[test]
    fn state_is_continued_in_place_only_if_the_prefix_is_half_of_a_free_sequence() {
        let mut admission = Admission::new(&[0, 100], 2, 256);
        assert_eq!(sequence_for(&admission, hit(1, 50, 100)), 1);
        assert_eq!(sequence_for(&admission, hit(1, 49, 100)), 0);
        admission.occupy(1);
        assert_eq!(sequence_for(&admission, hit(1, 100, 100)), 0);
    }

    #[test]
    fn fast_memory_is_worth_a_copy() {
        let mut admission = Admission::new(&[200, 0, 100], 1, 256);
        assert_eq!(sequence_for(&admission, Waiting::default()), 0);
        assert_eq!(sequence_for(&admission, hit(2, 100, 100)), 0);
        admission.occupy(0);
        assert_eq!(sequence_for(&admission, Waiting::default()), 1);
        assert_eq!(sequence_for(&admission, hit(2, 100, 100)), 2);
    }

    #[test]
    fn a_request_lets_others_pass_if_waiting_saves_more_than_16_rows() {
        let admission = Admission::new(&[0, 0], 2, 256);
        let pending = |pending_prefix| Waiting { pending_prefix, ..hit(0, 10, 10) };
        assert_eq!(admission.choose([pending(27)], 0), Decision::Wait);
        let decision = admission.choose([pending(27), pending(26), pending(0)], 0);
        assert_eq!(decision, Decision::Start { index: 1, sequence: 0 });
    }

    #[test]
    fn no_more_sequences_run_than_a_pass_has_rows() {
        let mut admission = Admission::new(&[0; 4], 4, 2);
        admission.occupy(0);
        assert!(admission.has_room());
        admission.occupy(1);
        assert_eq!(admission.choose(std::iter::repeat_with(|| panic!("the queue was read")), 9), Decision::Wait);
    }

    #[test]
    fn a_request_that_lacks_pages_is_passed_only_if_its_client_has_stalled() {
        let mut admission = Admission::new(&[0; 2], 2, 256);
        let needing = |pages| Waiting { pages, ..Waiting::default() };
        let stalled = |pages| Waiting { is_stalled: true, ..needing(pages) };
        assert_eq!(admission.choose([needing(9)], 0), Decision::Start { index: 0, sequence: 0 }, "nothing else runs");
        admission.occupy(0);
        assert_eq!(admission.choose([needing(5), needing(1)], 4), Decision::LacksPages);
        assert_eq!(admission.choose([stalled(1), needing(4)], 4), Decision::Start { index: 1, sequence: 1 });
        assert_eq!(admission.choose([stalled(4), stalled(1)], 4), Decision::Start { index: 0, sequence: 1 });
        assert_eq!(admission.choose([stalled(5)], 4), Decision::Wait);
    }

    #[test]
    fn a_stalled_sequence_is_preempted_first_and_then_the_youngest() {
        assert_eq!(preempted(&[true, true, false]), Some(1));
        assert_eq!(preempted(&[false, false, false]), Some(2));
        assert_eq!(preempted(&[]), None);
    }
}
