//! Speculative decoding: how many draft tokens are likely to pay for their rows.
//!
//! Times here are multiples of the time of a pass with no draft tokens.

use laminar_ir::MAX_TENTATIVE;

use super::{Batch, RowCost};

/// How far an estimated acceptance rate moves towards each new outcome.
const SMOOTHING: f64 = 0.125;
/// A draft model's acceptance rate is taken to be this until outcomes are known.
const INITIAL_RATE: f64 = 0.7;
/// A draft model that does not pay still drafts this many tokens now and then, to learn whether that has changed.
const PROBE_TOKENS: usize = 2;
/// The most generated tokens between two such probes.
const MAX_PROBE_INTERVAL: usize = 64;

/// Moves `rate`, an exponential moving average of acceptances, towards one more outcome.
pub fn update_rate(rate: &mut f64, is_accepted: bool) {
    *rate += SMOOTHING * (f64::from(is_accepted) - *rate);
}

/// How well a draft model has done on one sequence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Acceptance {
    rate: f64,
    /// The number of generated tokens at which a probe is due.
    next_probe: usize,
}

impl Default for Acceptance {
    fn default() -> Self {
        Self { rate: INITIAL_RATE, next_probe: 0 }
    }
}

impl Acceptance {
    /// Records the outcome of a draft token. The sequence has `generated` tokens, counting the one that checked it.
    pub fn record(&mut self, is_accepted: bool, generated: usize) {
        update_rate(&mut self.rate, is_accepted);
        self.next_probe = generated + generated.min(MAX_PROBE_INTERVAL);
    }
}

/// The rows that one pass has for draft tokens, and what they cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DraftBudget {
    /// Each decoding sequence's equal share of the spare rows.
    rows_each: usize,
    /// The time of one row for every decoding sequence: each decides as if all the others drafted as much as it does.
    row_time: f64,
}

impl DraftBudget {
    /// The budget that `batch` leaves.
    pub fn new(batch: &Batch, cost: &RowCost) -> Self {
        Self {
            rows_each: batch.spare_rows.checked_div(batch.decoding).unwrap_or(0),
            row_time: cost.share(batch.decoding),
        }
    }

    /// How many tokens to draft by n-gram lookup, for a sequence that may gain `room` more tokens.
    ///
    /// `rates` has the chance that each draft token is accepted if those before it were.
    pub fn lookup_tokens(&self, rates: impl Iterator<Item = f64>, room: usize) -> usize {
        self.paying_tokens(rates, self.row_time).min(self.max_tokens(room))
    }

    /// How many tokens a draft model should draft, for a sequence that has `generated` tokens and may gain `room` more.
    ///
    /// `relative_time` is the time of the draft model's pass, as a fraction of the target model's.
    pub fn model_tokens(&self, acceptance: Acceptance, relative_time: f64, generated: usize, room: usize) -> usize {
        let token_time = self.row_time + relative_time;
        let paying = self.paying_tokens(std::iter::repeat(acceptance.rate), token_time);
        let is_probe_due = paying == 0 && generated >= acceptance.next_probe;
        let wanted = if is_probe_due { PROBE_TOKENS } else { paying };
        wanted.min(self.max_tokens(room))
    }

    /// A pass yields one token more than the draft tokens that it accepts, so that token needs room too.
    fn max_tokens(&self, room: usize) -> usize {
        self.rows_each.min(room.saturating_sub(1))
    }

    /// Adds draft tokens, of `token_time` each, for as long as they raise the expected tokens per unit of time.
    fn paying_tokens(&self, rates: impl Iterator<Item = f64>, token_time: f64) -> usize {
        let mut count = 0;
        let mut all_accepted = 1.0;
        let mut expected_tokens = 1.0;
        let mut time = 1.0;
        for rate in rates.take(MAX_TENTATIVE) {
            all_accepted *= rate;
            let pays = all_accepted / token_time > expected_tokens / time;
            if !pays {
                break;
            }
            count += 1;
            expected_tokens += all_accepted;
            time += token_time;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat;

    use super::*;
    use crate::policy::Phase;

    fn budget(decoding: usize, max_rows: usize, is_moe: bool) -> DraftBudget {
        DraftBudget::new(&Batch::plan(&vec![Phase::Decode; decoding], max_rows), &RowCost::new(is_moe))
    }

    #[test]
    fn dearer_rows_mean_fewer_draft_tokens() {
        // With 0, 1, 2 and 3 draft tokens at a rate of a half, a pass yields 1, 1.5, 1.75 and 1.875 tokens.
        // Dense, in 9, 10, 11 and 12 eighths: 0.89, 1.20, 1.27, 1.25 tokens per unit of time.
        assert_eq!(budget(1, 256, false).lookup_tokens(repeat(0.5), 100), 2);
        // MoE, in 4, 5 and 6 thirds: 0.75, 0.90, 0.875.
        assert_eq!(budget(1, 256, true).lookup_tokens(repeat(0.5), 100), 1);
        // 16 dense sequences, in 3 and 5 units: 0.33, 0.30.
        assert_eq!(budget(16, 256, false).lookup_tokens(repeat(0.5), 100), 0);
    }

    #[test]
    fn rows_that_were_timed_as_dear_stop_the_drafts() {
        let mut cost = RowCost::new(false);
        cost.record(1, 0, 1.0);
        (0..20).for_each(|_| cost.record(1, 4, 1.0 + 4.0 * 0.8));
        let budget = DraftBudget::new(&Batch::plan(&[Phase::Decode], 256), &cost);
        assert_eq!([0.5, 1.0].map(|rate| budget.lookup_tokens(repeat(rate), 100)), [0, 16]);
    }

    #[test]
    fn certain_draft_tokens_stop_at_each_limit() {
        assert_eq!(budget(1, 256, false).lookup_tokens(repeat(1.0), 100), 16);
        assert_eq!(budget(1, 256, false).lookup_tokens(repeat(1.0), 4), 3);
        assert_eq!(budget(1, 256, false).lookup_tokens([1.0; 5].into_iter(), 100), 5);
        // Three sequences share 8 spare rows.
        assert_eq!(budget(3, 11, false).lookup_tokens(repeat(1.0), 100), 2);
    }

    #[test]
    fn a_draft_model_s_passes_count_as_time() {
        // In reads of the weights, a token costs 1/8 + 0.1 * 9/8 = 0.2375. At a rate of 0.7, 2, 3 and 4 of them yield 2.19, 2.533 and 2.773
        // tokens in 1.6, 1.8375 and 2.075 units: 1.369, 1.379, 1.336.
        assert_eq!(budget(1, 256, false).model_tokens(Acceptance::default(), 0.1, 1, 100), 3);
    }

    #[test]
    fn a_draft_model_that_does_not_pay_is_probed_ever_more_seldom() {
        // It is as slow as the target model, so it never pays.
        let tokens = |acceptance, generated| budget(1, 256, false).model_tokens(acceptance, 1.0, generated, 1000);
        let mut acceptance = Acceptance::default();
        assert_eq!(tokens(acceptance, 1), 2);
        acceptance.record(false, 10);
        assert_eq!([tokens(acceptance, 19), tokens(acceptance, 20)], [0, 2]);
        acceptance.record(false, 100);
        assert_eq!([tokens(acceptance, 163), tokens(acceptance, 164)], [0, 2]);
    }

    #[test]
    fn a_rate_moves_an_eighth_of_the_way() {
        let mut rate = 0.5;
        update_rate(&mut rate, true);
        assert_eq!(rate, 0.5625);
        update_rate(&mut rate, false);
        assert_eq!(rate, 0.4921875);
    }
}
