//! A compiled grammar as it follows one answer, masking the logits token by token.

use std::fmt;

use llguidance::Matcher;
use llguidance::toktrie::SimpleVob;

use super::cause::{TOO_COMPLEX, failure, in_plain_words};
use crate::TextError;

/// Masks are made between passes, so every other answer waits for them. `llguidance` limits the work of one mask, and
/// these limit the average: an answer earns this much work with each token, and can save up that much. Work is counted in
/// the lexer's steps and the parser's items, and not in time, so that a busy machine changes no answer.
const WORK_PER_TOKEN: u64 = 30_000;
const MAX_SAVED_WORK: u64 = 3_000_000;

/// The tokens that one answer may go on with. Give it to [`Sampler::with_grammar`](crate::Sampler::with_grammar).
///
/// A clone is independent of the original.
pub struct Constraint {
    matcher: Matcher,
    /// The tokens allowed next, once they are known.
    mask: Option<SimpleVob>,
    saved_work: u64,
}

impl Constraint {
    /// Makes the first mask, or says why it cannot.
    pub(super) fn start(matcher: Matcher) -> Result<Self, String> {
        let mut constraint = Self { matcher, mask: None, saved_work: MAX_SAVED_WORK };
        constraint.mask = Some(constraint.next_mask()?);
        Ok(constraint)
    }

    /// Sets the logit of each token that may not come next to minus infinity. At least one is left.
    pub(crate) fn mask(&mut self, logits: &mut [f32]) -> Result<(), TextError> {
        let mask = match self.mask.take() {
            Some(mask) => mask,
            None => self.next_mask().map_err(failure)?,
        };
        let mut allows_any = false;
        for (id, logit) in logits.iter_mut().enumerate() {
            if id < mask.len() && mask.is_allowed(id as u32) {
                allows_any = true;
            } else {
                *logit = f32::NEG_INFINITY;
            }
        }
        self.mask = Some(mask);
        if allows_any { Ok(()) } else { Err(failure("the vocabulary has no token that it allows")) }
    }

    pub(crate) fn accept(&mut self, token: u32) {
        // A grammar that is complete goes on allowing the end tokens.
        if !self.matcher.is_stopped() {
            self.mask = None;
            // The matcher keeps an error, and gives it for the next mask.
            let _ = self.matcher.consume_token(token);
        }
    }

    fn next_mask(&mut self) -> Result<SimpleVob, String> {
        let mask = self.matcher.compute_mask_or_eos().map_err(in_plain_words)?;
        let work = self.matcher.last_step_stats().map_or(0, |step| step.lexer_cost + step.all_items as u64);
        let saved = (self.saved_work + WORK_PER_TOKEN).checked_sub(work).ok_or(TOO_COMPLEX)?;
        self.saved_work = saved.min(MAX_SAVED_WORK);
        Ok(mask)
    }
}

impl Clone for Constraint {
    fn clone(&self) -> Self {
        Self { matcher: self.matcher.deep_clone(), mask: self.mask.clone(), saved_work: self.saved_work }
    }
}

impl fmt::Debug for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Constraint").finish_non_exhaustive()
    }
}
