//! What is checked before a model is asked for logits, and after it has given them.

use laminar_ir::{EngineError, Program};
use laminar_text::TextError;

use crate::Error;

/// Refuses a program whose head computes no logits.
pub(crate) fn check_has_logits(program: &Program) -> Result<(), Error> {
    if program.logits == 0 { Err(Error::HeadWithoutLogits) } else { Ok(()) }
}

/// Refuses a sequence that is empty or too long, before any work is spent on its start.
pub(crate) fn check_length(tokens: &[u32], ctx: usize) -> Result<(), Error> {
    match tokens.len() {
        0 => Err(Error::EmptyPrompt),
        needed if needed > ctx => Err(EngineError::PastContext { needed, ctx }.into()),
        _ => Ok(()),
    }
}

/// Refuses a token that a vocabulary of this size lacks.
pub(crate) fn check_vocabulary(tokens: &[u32], vocab: usize) -> Result<(), Error> {
    match tokens.iter().find(|token| **token as usize >= vocab) {
        Some(&token) => Err(EngineError::TokenPastVocabulary { token, vocab }.into()),
        None => Ok(()),
    }
}

/// Refuses the logits at `position` if one is NaN or infinite.
pub fn check_finite<T: Copy + Into<f64>>(logits: &[T], position: usize) -> Result<(), Error> {
    match (0..).zip(logits.iter().map(|&logit| logit.into())).find(|(_, logit)| !logit.is_finite()) {
        Some((token, value)) => Err(TextError::NonFinite { token, value: value as f32, position }.into()),
        None => Ok(()),
    }
}
