//! What one more row of draft tokens costs on this model and device, learnt from the times of passes.

/// Until passes have been timed, this many rows are taken to add as much time to a pass as reading the weights takes.
const ROWS_PER_WEIGHT_READ: f64 = 8.0;
/// The same for an MoE model, where each further row reads more experts.
const MOE_ROWS_PER_WEIGHT_READ: f64 = 3.0;
/// That guess counts as much as this many draft tokens that were timed.
const GUESS_TOKENS: f64 = 8.0;
/// The share of what is known that each pass keeps. A cost that stops all drafts fades too, so it is then timed again.
const RETAINED: f64 = 1.0 - 1.0 / 128.0;
/// How far the time of a pass with no drafts moves towards each new one.
const SMOOTHING: f64 = 0.25;
/// Loads are told apart by the power of two of the sequences that decode, up to this many.
const LOADS: usize = 8;

/// The draft tokens for each sequence that were timed under one load, and the time that they added, in plain passes.
#[derive(Clone, Copy, Debug, Default)]
struct Timed {
    tokens: f64,
    added: f64,
}

/// The time that a draft token for every decoding sequence adds to a pass, as a share of a *plain* pass, which has none.
#[derive(Clone, Debug)]
pub struct RowCost {
    rows_per_weight_read: f64,
    /// The sequences of the latest plain passes, and the seconds that one of those takes.
    plain: Option<(usize, f64)>,
    by_load: [Timed; LOADS],
}

impl RowCost {
    /// A guess, for a model that is dense or MoE.
    pub fn new(is_moe: bool) -> Self {
        let rows_per_weight_read = if is_moe { MOE_ROWS_PER_WEIGHT_READ } else { ROWS_PER_WEIGHT_READ };
        Self { rows_per_weight_read, plain: None, by_load: Default::default() }
    }

    /// The cost when so many sequences are `decoding`.
    pub fn share(&self, decoding: usize) -> f64 {
        let guess = decoding as f64 / (decoding as f64 + self.rows_per_weight_read);
        let Timed { tokens, added } = self.by_load[load(decoding)];
        (GUESS_TOKENS * guess + added.max(0.0)) / (GUESS_TOKENS + tokens)
    }

    /// Records the `seconds` of a pass that had no prefill, and `drafts` draft tokens in all.
    pub fn record(&mut self, decoding: usize, drafts: usize, seconds: f64) {
        let plain = self.plain.filter(|(sequences, _)| *sequences == decoding).map(|(_, seconds)| seconds);
        let timed = &mut self.by_load[load(decoding)];
        timed.tokens *= RETAINED;
        timed.added *= RETAINED;
        if drafts == 0 {
            // A pass that the system held up says little of the next ones.
            let smoothed = plain.map_or(seconds, |plain| plain + SMOOTHING * (seconds.min(2.0 * plain) - plain));
            self.plain = Some((decoding, smoothed)).filter(|_| smoothed > 0.0);
        } else if let Some(plain) = plain {
            let tokens = drafts as f64 / decoding as f64;
            timed.tokens += tokens;
            // A draft token's row cannot cost more than any other row.
            timed.added += (seconds / plain - 1.0).min(tokens);
        }
    }
}

fn load(decoding: usize) -> usize {
    (decoding.max(1).ilog2() as usize).min(LOADS - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Alternates plain passes of 20 ms with passes in which 4 tokens for each sequence add `share` of that each.
    fn timed(decoding: usize, share: f64) -> RowCost {
        let mut cost = RowCost::new(false);
        for _ in 0..200 {
            cost.record(decoding, 0, 0.02);
            cost.record(decoding, 4 * decoding, 0.02 * (1.0 + 4.0 * share));
        }
        cost
    }

    #[test]
    fn the_guess_gives_way_to_the_times_of_its_own_load() {
        for (decoding, share) in [(1, 0.02), (1, 0.6), (16, 0.1), (16, 0.95)] {
            let cost = timed(decoding, share);
            assert!((cost.share(decoding) - share).abs() < 0.02, "{cost:?}");
            assert_eq!(cost.share(4), 4.0 / 12.0);
        }
    }

    #[test]
    fn a_cost_fades_to_the_guess_when_nothing_is_drafted() {
        let mut cost = timed(1, 0.9);
        (0..1000).for_each(|_| cost.record(1, 0, 0.02));
        assert!((cost.share(1) - 1.0 / 9.0).abs() < 0.02, "{cost:?}");
    }

    #[test]
    fn a_stall_counts_as_rows_of_full_price_at_most() {
        let mut cost = RowCost::new(false);
        cost.record(1, 0, 0.02);
        cost.record(1, 2, 60.0);
        assert_eq!(cost.share(1), (8.0 / 9.0 + 2.0) / 10.0);
    }

    #[test]
    fn drafts_are_not_compared_with_the_plain_passes_of_other_sequences() {
        let mut cost = RowCost::new(true);
        cost.record(2, 0, 0.02);
        cost.record(3, 6, 0.5);
        assert_eq!(cost.share(3), 0.5);
    }
}
