//! Limits what one answer's masks cost on average. They are made between passes, so every other answer waits for them.

use std::time::Duration;

/// An answer earns this much work with each token, and can save up that much. Work is the lexer's steps and the parser's
/// items, which do not depend on how busy the machine is.
const WORK_PER_TOKEN: u64 = 60_000;
const MAX_SAVED_WORK: u64 = 3_000_000;

/// The same for time. An ambiguous grammar gets slower with each token in ways that no count shows, and only this stops it.
/// It is several times what the work allowed can take, and `llguidance` is far slower where it is not optimised.
const TIME_PER_TOKEN: Duration = Duration::from_millis(if cfg!(debug_assertions) { 800 } else { 40 });
const MAX_SAVED_TIME: Duration = TIME_PER_TOKEN.saturating_mul(25);
/// A mask is charged no more than this, so that one pause of the process ends no answer.
const MAX_CHARGED_TIME: Duration = TIME_PER_TOKEN.saturating_mul(10);

/// What an answer has saved.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    work: u64,
    time: Duration,
}

impl Allowance {
    pub const FULL: Self = Self { work: MAX_SAVED_WORK, time: MAX_SAVED_TIME };

    /// What is left after one more token, whose mask took this `work` and `time`, if that was enough.
    pub fn after(self, work: u64, time: Duration) -> Option<Self> {
        Some(Self {
            work: (self.work + WORK_PER_TOKEN).checked_sub(work)?.min(MAX_SAVED_WORK),
            time: (self.time + TIME_PER_TOKEN).checked_sub(time.min(MAX_CHARGED_TIME))?.min(MAX_SAVED_TIME),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a thousand masks of this cost are allowed.
    fn allowed(work: u64, time: Duration) -> usize {
        std::iter::successors(Allowance::FULL.after(work, time), |left| left.after(work, time)).take(1000).count()
    }

    #[test]
    fn costly_masks_are_allowed_only_for_a_while() {
        assert_eq!(allowed(60_000, Duration::from_millis(40)), 1000);
        assert_eq!(allowed(160_000, Duration::ZERO), 30);
        assert_eq!(allowed(0, Duration::from_secs(3600)), 2);
    }
}
