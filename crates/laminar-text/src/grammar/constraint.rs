//! A compiled grammar as it follows one answer, masking the logits token by token.

use std::fmt;
use std::mem::take;
use std::time::{Duration, Instant};

use llguidance::Matcher;
use llguidance::toktrie::SimpleVob;

use super::allowance::Allowance;
use super::cause::{TOO_COMPLEX, failure, in_plain_words};
use crate::TextError;

/// The tokens that one answer may go on with. Give it to [`Sampler::with_grammar`](crate::Sampler::with_grammar).
///
/// A clone is independent of the original.
pub struct Constraint {
    matcher: Matcher,
    /// The tokens allowed next, once they are known.
    mask: Option<SimpleVob>,
    allowance: Allowance,
    /// How long the matcher took over the last token.
    accept_time: Duration,
}

impl Constraint {
    /// Makes the first mask, or says why it cannot.
    pub(super) fn start(matcher: Matcher) -> Result<Self, String> {
        let mut constraint = Self { matcher, mask: None, allowance: Allowance::FULL, accept_time: Duration::ZERO };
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
            let began = Instant::now();
            // The matcher keeps an error, and gives it for the next mask.
            let _ = self.matcher.consume_token(token);
            self.accept_time = began.elapsed();
        }
    }

    fn next_mask(&mut self) -> Result<SimpleVob, String> {
        let began = Instant::now();
        let mask = self.matcher.compute_mask_or_eos().map_err(in_plain_words)?;
        let work = self.matcher.last_step_stats().map_or(0, |step| step.lexer_cost + step.all_items as u64);
        let time = take(&mut self.accept_time) + began.elapsed();
        self.allowance = self.allowance.after(work, time).ok_or(TOO_COMPLEX)?;
        Ok(mask)
    }
}

impl Clone for Constraint {
    fn clone(&self) -> Self {
        Self { matcher: self.matcher.deep_clone(), mask: self.mask.clone(), ..*self }
    }
}

impl fmt::Debug for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Constraint").finish_non_exhaustive()
    }
}
