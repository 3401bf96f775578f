//! Refuses a text that is far past the context, without tokenizing it whole, which takes some 300 times its size.

use super::Tokenizer;
use crate::{Bounds, TextError};

/// Texts are counted in pieces of this size.
const PIECE_BYTES: usize = 16 << 10;
/// A text with no more bytes than this for each position costs no more than an ordinary one that fills the context.
const ORDINARY_BYTES_PER_TOKEN: usize = 4;

impl Tokenizer {
    /// Fails if `texts` together have far more tokens than the context of `bounds`. Those that pass may still not fit.
    pub fn check_length(&self, texts: &[&str], bounds: &Bounds) -> Result<(), TextError> {
        let bytes: usize = texts.iter().map(|text| text.len()).sum();
        if bytes <= bounds.ctx.saturating_mul(ORDINARY_BYTES_PER_TOKEN).max(PIECE_BYTES) {
            return bounds.check();
        }
        // Each cut may add a few tokens, so the count is trusted only with a margin.
        let far = bounds.ctx + bounds.ctx / 8 + 256;
        let mut tokens = 0;
        for mut rest in texts.iter().copied() {
            while !rest.is_empty() {
                bounds.check()?;
                let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                tokens += self.encode(piece, false)?.len();
                if tokens > far {
                    return Err(TextError::FarPastContext { ctx: bounds.ctx });
                }
                rest = after;
            }
        }
        bounds.check()
    }
}
