//! The sizes of a pooled model's passes and of its cache, which holds nothing from one pass to the next.

use laminar_compile::bundle::About;
use laminar_ir::{PAGE_TOKENS, Program};

use crate::Options;

/// The rows that short texts fill a pass with.
pub(super) const SHARED_ROWS: usize = 512;
/// The most texts in a pass, unless more sequences are asked for.
const SHARED_TEXTS: usize = 32;

impl Options {
    /// These options, with room for many texts in a pass if `about` is a pooled model.
    pub(crate) fn for_pooling(&self, about: &About, is_bidirectional: bool) -> Self {
        if about.pooling.is_none() {
            return self.clone();
        }
        let ctx = self.ctx.or(about.ctx).unwrap_or(about.intended_ctx().min(Program::MAX_ROWS));
        let sequences = self.sequences.max(SHARED_TEXTS);
        let rows = if self.has_default_rows() { SHARED_ROWS } else { self.max_rows };
        // Each text may end in a page that it barely uses.
        let cache_tokens = ctx.max(SHARED_ROWS).saturating_add(sequences.saturating_mul(PAGE_TOKENS));
        Self {
            ctx: Some(ctx),
            sequences,
            may_drop_sequences: false,
            max_rows: if is_bidirectional { rows.max(ctx).min(Program::MAX_ROWS) } else { rows },
            cache_tokens: Some(cache_tokens),
            cache_dir: None,
            snapshots: 0,
            ..self.clone()
        }
    }
}
