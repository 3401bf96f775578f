//! What speculative decoding keeps for each sequence, and what a drafter is told of it.

use std::sync::Arc;

use laminar_runtime::policy::Acceptance;

use super::mtp::Guess;
use super::ngram::NgramLookup;

/// One sequence's draft tokens, and what has been learnt from earlier ones.
#[derive(Default)]
pub(crate) struct Speculation {
    /// The draft tokens that the current pass verifies.
    pub drafts: Vec<u32>,
    pub acceptance: Acceptance,
    pub(super) lookup: NgramLookup,
    /// The first draft token by multi-token prediction, if the draft step has given one since the last pass.
    pub(super) guess: Option<Guess>,
    /// Whether the budget allowed it no draft token last time, so that a guess would likely be wasted.
    pub(super) is_idle: bool,
    /// Whether the draft model has started on this sequence.
    pub(super) has_started: bool,
}

impl Speculation {
    /// Records that the sequence has been preempted, in the draft model too.
    pub fn restart(&mut self) {
        self.drafts.clear();
        self.guess = None;
        self.has_started = false;
    }
}

/// A sequence that could use draft tokens.
pub(crate) struct DraftRequest<'a> {
    /// Its number in the back end. A draft model uses its own sequence of that number.
    pub sequence: usize,
    /// The tokens that it has computed, and the next. Only a sequence that has ended may lack that.
    pub tokens: &'a [u32],
    /// How many it has computed.
    pub computed: usize,
    /// Its scope in the prefix cache.
    pub scope: &'a Arc<str>,
    /// How many tokens the answer has.
    pub generated: usize,
    /// How many more it may gain.
    pub room: usize,
    /// Where the draft tokens go.
    pub speculation: &'a mut Speculation,
}
