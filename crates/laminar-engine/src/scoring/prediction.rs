//! Log-softmax: the logprobs that one position's logits give.

use super::check_finite;
use crate::Error;

/// One position's distribution over the next token.
pub(crate) struct Prediction<'a> {
    logits: &'a [f32],
    /// The likeliest token.
    pub top: usize,
    /// The log of the softmax's denominator. Subtracting it from a logit gives a log probability.
    log_sum_exp: f64,
}

impl<'a> Prediction<'a> {
    pub fn of(logits: &'a [f32], position: usize) -> Result<Self, Error> {
        check_finite(logits, position)?;
        let top = (1..logits.len()).fold(0, |top, token| if logits[token] > logits[top] { token } else { top });
        let peak = f64::from(logits[top]);
        let sum: f64 = logits.iter().map(|&logit| (f64::from(logit) - peak).exp()).sum();
        Ok(Self { logits, top, log_sum_exp: peak + sum.ln() })
    }

    pub fn log_probabilities(&self) -> impl Iterator<Item = f64> {
        self.logits.iter().map(|&logit| f64::from(logit) - self.log_sum_exp)
    }

    /// The negative log likelihood of `token`.
    pub fn loss(&self, token: u32) -> Result<f64, Error> {
        let logit = self.logits.get(token as usize).ok_or(Error::NoLogit { token, logits: self.logits.len() })?;
        Ok(self.log_sum_exp - f64::from(*logit))
    }

    /// The score of `token`, with the `count` likeliest tokens.
    pub fn score(&self, token: u32, count: usize) -> Result<TokenScore, Error> {
        let logprob = -self.loss(token)?;
        // Of tokens that tie, the lowest id comes first, as it does among the likeliest.
        let is_ahead = |&(id, other): &(u32, f64)| other > logprob || (other == logprob && id < token);
        let rank = 1 + (0..).zip(self.log_probabilities()).filter(is_ahead).count();
        Ok(TokenScore { token, logprob, rank, top: self.likeliest(count) })
    }

    /// The `count` likeliest tokens with their logprobs, in falling order.
    fn likeliest(&self, count: usize) -> Vec<(u32, f64)> {
        let mut top: Vec<(u32, f64)> = Vec::new();
        if count == 0 {
            return top;
        }
        for (id, logprob) in (0..).zip(self.log_probabilities()) {
            if top.len() < count || logprob > top[count - 1].1 {
                top.insert(top.partition_point(|(_, other)| *other >= logprob), (id, logprob));
                top.truncate(count);
            }
        }
        top
    }
}

/// How likely the model found a token, before any sampling setting or grammar.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TokenScore {
    /// The token.
    pub token: u32,
    /// The natural logarithm of its probability.
    pub logprob: f64,
    /// Its place among all tokens, where the likeliest has 1.
    pub rank: usize,
    /// The likeliest tokens at its position with their logprobs, in falling order.
    pub top: Vec<(u32, f64)>,
}
