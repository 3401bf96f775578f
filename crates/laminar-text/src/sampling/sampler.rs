//! One sequence's sampling state.

use std::cell::RefCell;

use super::rules::History;
use super::settings::Sampling;
use super::weights;
use crate::{Constraint, TextError};

/// What a pick works in.
#[derive(Default)]
struct Room {
    /// The logits after penalties, and then the weights.
    row: Vec<f32>,
    /// The token of each of those, once top-k has dropped some.
    tokens: Vec<u32>,
    spare: Vec<f32>,
}

/// The highest `top_k` for which a device's candidates are asked for.
const MAX_TOP_K: usize = 128;
/// Up to this temperature, logits that are a thousandth apart have different weights.
const MAX_TEMPERATURE: f32 = 10.0;

thread_local! {
    /// The samplers of a batch share one, which then stays in the processor's cache from each pick to the next.
    static ROOM: RefCell<Room> = RefCell::default();
}

/// Picks the tokens of one sequence.
#[derive(Debug)]
pub struct Sampler {
    sampling: Sampling,
    choice: u64,
    grammar: Option<Constraint>,
    vocab: usize,
    /// Tokens in the prompt and the answer so far.
    length: usize,
    /// Kept only if there are rules.
    history: Option<History>,
    /// How each token has been used, by id. Empty without penalties.
    uses: Vec<Option<Uses>>,
    /// The ids that have an entry in `uses`.
    seen: Vec<u32>,
    /// Whether the logits are used as they are.
    is_unadjusted: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Uses {
    in_answer: u32,
    last_position: usize,
}

impl Sampler {
    /// A sampler for the answer to `prompt`, from a model that gives `vocab` logits a position.
    pub fn new(sampling: Sampling, prompt: &[u32], vocab: usize) -> Result<Self, TextError> {
        sampling.validate(vocab)?;
        let penalises =
            sampling.repeat_penalty != 1.0 || sampling.presence_penalty != 0.0 || sampling.frequency_penalty != 0.0;
        let has_rules = !sampling.rules.is_empty();
        let biases = has_rules || !sampling.logit_bias.is_empty();
        let penalised = if penalises { vocab } else { 0 };
        let mut sampler = Self {
            sampling,
            choice: 0,
            grammar: None,
            vocab,
            length: 0,
            history: if has_rules { Some(History { prompt_len: prompt.len(), ..History::default() }) } else { None },
            uses: vec![None; penalised],
            seen: Vec::with_capacity(penalised),
            is_unadjusted: !(biases || penalises),
        };
        for &token in prompt {
            if token as usize >= vocab {
                return Err(TextError::TokenPastVocabulary { token, vocab });
            }
            sampler.count(token, 0);
        }
        Ok(sampler)
    }

    /// Sets which of several answers to one prompt this is. Each has its own draws from the same seed.
    #[must_use]
    pub fn with_choice(self, choice: usize) -> Self {
        Self { choice: choice as u64, ..self }
    }

    /// Names the tokens that end an answer, which a checkpoint may ban until the answer is long enough.
    #[must_use]
    pub fn with_end_tokens(mut self, end_tokens: &[u32]) -> Self {
        if let Some(history) = &mut self.history {
            history.end_tokens = end_tokens.into();
        }
        self
    }

    /// Picks only tokens that `grammar` allows. The others are taken out before the filters.
    #[must_use]
    pub fn with_grammar(self, grammar: Constraint) -> Self {
        Self { grammar: Some(grammar), is_unadjusted: false, ..self }
    }

    /// Whether the pick is always the argmax of the logits as they are: the lowest id of the highest logit.
    pub fn is_greedy(&self) -> bool {
        self.is_unadjusted && self.sampling.temperature == 0.0
    }

    /// How many of the likeliest tokens decide the pick, if it is a draw among a few. Otherwise 0.
    pub fn deciding_tokens(&self) -> usize {
        let Sampling { temperature, top_k, .. } = self.sampling;
        let is_draw = temperature > 0.0 && temperature <= MAX_TEMPERATURE;
        if self.is_unadjusted && is_draw && top_k <= MAX_TOP_K && top_k < self.vocab { top_k } else { 0 }
    }

    /// What [`pick`](Self::pick) would give, from some tokens and their finite logits, in the order of their ids. They must
    /// include the [deciding ones](Self::deciding_tokens), and any others within a thousandth of those.
    pub fn pick_among(&self, candidates: impl Iterator<Item = (u32, f32)>, position: usize) -> u32 {
        let (ids, logits): (Vec<u32>, Vec<f32>) = candidates.unzip();
        ROOM.with_borrow_mut(|room| {
            room.row.clone_from(&logits);
            ids[self.draw(room, position) as usize]
        })
    }

    /// The token to follow `logits`. Asking again gives the same token until one is [accepted](Self::accept).
    ///
    /// The random draw is a pure function of the seed, the choice and `position`, so it does not depend on
    /// batching or on speculative decoding. A NaN or infinite logit is an error.
    pub fn pick(&mut self, logits: &[f32], position: usize) -> Result<u32, TextError> {
        if logits.len() != self.vocab || logits.is_empty() {
            return Err(TextError::LogitCount { logits: logits.len(), vocab: self.vocab });
        }
        if let Some(token) = weights::first_non_finite(logits) {
            return Err(TextError::NonFinite { token: token as u32, value: logits[token], position });
        }
        if self.is_greedy() {
            return Ok(weights::argmax(logits) as u32);
        }
        ROOM.with_borrow_mut(|room| self.pick_adjusted(logits, position, room))
    }

    fn pick_adjusted(&mut self, logits: &[f32], position: usize, room: &mut Room) -> Result<u32, TextError> {
        let row = &mut room.row;
        row.resize(logits.len(), 0.0);
        self.adjust(logits, true, row)?;
        // A grammar can leave only tokens that the rules ban. The request then outranks the checkpoint.
        if self.history.is_some() && weights::first(row, f32::is_finite).is_none() {
            self.adjust(logits, false, row)?;
        }
        Ok(if self.sampling.temperature == 0.0 { weights::argmax(row) as u32 } else { self.draw(room, position) })
    }

    /// Filters the logits in the `room`, and gives the index of the one that is drawn.
    fn draw(&self, Room { row, tokens, spare }: &mut Room, position: usize) -> u32 {
        let Sampling { temperature, top_k, top_p, min_p, seed, filters_first, .. } = self.sampling;
        weights::from_logits(row, if filters_first { 1.0 } else { temperature });
        // What top-k keeps moves to the front, so that the sums below are the same bits whatever it dropped.
        let has_top_k = (1..self.vocab).contains(&top_k);
        if has_top_k {
            weights::keep(weights::top_k_threshold(row, top_k, spare), row, tokens);
        }
        let mut threshold = weights::top_p_threshold(row, top_p, spare).max(min_p);
        if filters_first {
            weights::temper(row, threshold, temperature);
            threshold = 0.0;
        }
        let drawn = weights::draw(row, threshold, uniform(seed, self.choice, position as u64));
        if has_top_k { tokens[drawn] } else { drawn as u32 }
    }

    /// Fills `row` with `logits` after the biases, the penalties, the grammar and perhaps the rules.
    fn adjust(&mut self, logits: &[f32], follows_rules: bool, row: &mut [f32]) -> Result<(), TextError> {
        row.copy_from_slice(logits);
        for &(token, bias) in &self.sampling.logit_bias {
            row[token as usize] += bias;
        }
        if follows_rules && let Some(history) = &self.history {
            self.sampling.rules.bias(history, row);
        }
        self.penalise(row);
        if follows_rules && let Some(history) = &self.history {
            self.sampling.rules.ban(history, row);
        }
        if let Some(grammar) = &mut self.grammar {
            grammar.mask(row)?;
        }
        Ok(())
    }

    /// Records that `token` joined the answer, which advances the penalties and the grammar. If the grammar fails on
    /// it, the next [`pick`](Self::pick) gives the error.
    pub fn accept(&mut self, token: u32) {
        self.count(token, 1);
        if let Some(grammar) = &mut self.grammar {
            grammar.accept(token);
        }
    }

    /// Appends `token` to the text. `in_answer` is 0 for a token of the prompt, and 1 for a generated one.
    fn count(&mut self, token: u32, in_answer: u32) {
        if let Some(uses) = self.uses.get_mut(token as usize) {
            if uses.is_none() {
                self.seen.push(token);
            }
            *uses =
                Some(Uses { in_answer: uses.unwrap_or_default().in_answer + in_answer, last_position: self.length });
        }
        if let Some(history) = &mut self.history {
            history.tokens.push(token);
        }
        self.length += 1;
    }

    fn penalise(&self, row: &mut [f32]) {
        let Sampling { repeat_penalty, repeat_window, presence_penalty, frequency_penalty, .. } = self.sampling;
        let window_start = repeat_window.map_or(0, |window| self.length.saturating_sub(window));
        for &token in &self.seen {
            let Uses { in_answer, last_position } = self.uses[token as usize].unwrap_or_default();
            let mut logit = row[token as usize];
            if last_position >= window_start {
                logit = if logit > 0.0 { logit / repeat_penalty } else { logit * repeat_penalty };
            }
            if in_answer > 0 {
                logit -= presence_penalty + frequency_penalty * in_answer as f32;
            }
            // An extreme penalty can overflow.
            row[token as usize] = logit.clamp(f32::MIN, f32::MAX);
        }
    }
}

/// A number in [0, 1), from one SplitMix64 step for each input.
fn uniform(seed: u64, choice: u64, position: u64) -> f64 {
    let bits = [seed, choice, position].into_iter().fold(0, |state: u64, input| {
        let z = (state ^ input).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    });
    (bits >> 11) as f64 / (1u64 << 53) as f64
}
