//! A whole sequence's logits, from any back end.

use laminar_check::{Backend, Row};
use laminar_ir::{EngineError, Layout};
use laminar_text::TextError;

use crate::Error;

/// The logits at every position of `tokens`, run as sequence 0 in passes of `chunk` rows.
pub fn logits(backend: &mut dyn Backend, tokens: &[u32], chunk: usize) -> Result<Vec<Vec<f32>>, Error> {
    check_length(tokens, backend.layout())?;
    let rows: Vec<_> = tokens.iter().enumerate().map(|(at, &token)| Row::new(0, at, token).logits(true)).collect();
    let chunk = chunk.min(rows.len());
    EngineError::check_count("the number of rows in a pass", chunk, backend.program().max_rows)?;
    let mut all = Vec::with_capacity(rows.len());
    for rows in rows.chunks(chunk) {
        backend.pass(rows)?;
        for (n, row) in rows.iter().enumerate() {
            let logits = backend.logits(n).expect("every row asked for logits");
            check_finite(logits, row.position)?;
            all.push(logits.to_vec());
        }
    }
    Ok(all)
}

/// Refuses the logits at `position` if one is NaN or infinite.
pub fn check_finite<T: Copy + Into<f64>>(logits: &[T], position: usize) -> Result<(), Error> {
    match (0..).zip(logits.iter().map(|&logit| logit.into())).find(|(_, logit)| !logit.is_finite()) {
        Some((token, value)) => Err(TextError::NonFinite { token, value: value as f32, position }.into()),
        None => Ok(()),
    }
}

/// Refuses a sequence that is empty or too long, before any work is spent on its start.
pub(crate) fn check_length(tokens: &[u32], layout: &Layout) -> Result<(), Error> {
    match tokens.len() {
        0 => Err(Error::EmptyPrompt),
        needed if needed > layout.ctx => Err(EngineError::PastContext { needed, ctx: layout.ctx }.into()),
        _ => Ok(()),
    }
}
