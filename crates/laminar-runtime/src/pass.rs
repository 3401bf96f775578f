//! A pass as a device sees it: rows that have been checked against all that a certificate assumes of them.

use std::ops::Range;

use laminar_check::Certified;
use laminar_ir::{Cut, EngineError, PAGE_TOKENS, PassSize};

use crate::row::Row;
use crate::sequences::Pages;

/// The rows of one sequence in a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SequenceRows {
    /// The sequence.
    pub sequence: usize,
    /// Where its rows are in the pass.
    pub rows: Range<usize>,
    /// Their positions.
    pub positions: Range<usize>,
    /// How many positions were committed before the pass. Recurrent state stands there.
    pub stored: usize,
    /// How many positions are committed after the pass.
    pub committed: usize,
}

/// The bounds that a program and its layout put on the rows of a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PassLimits {
    pub(crate) sequences: usize,
    pub(crate) ctx: usize,
    pub(crate) pages: usize,
    pub(crate) vocab: usize,
    pub(crate) max_rows: usize,
}

impl PassLimits {
    /// The limits of a certified program.
    pub fn of(certified: &Certified) -> Self {
        let program = certified.program();
        let layout = certified.layout();
        Self {
            sequences: layout.sequences,
            ctx: layout.ctx,
            pages: layout.pool.pages,
            vocab: program.vocab,
            max_rows: program.max_rows,
        }
    }

    /// The most entries in all the page tables of one pass.
    pub fn table_entries(self) -> usize {
        self.sequences.min(self.max_rows) * self.ctx.div_ceil(PAGE_TOKENS)
    }

    /// Refuses the `rows` of one sequence, from the row `first` of a pass on, unless they follow each other within these limits.
    pub(crate) fn check_rows(self, first: usize, rows: &[Row]) -> Result<(), EngineError> {
        let Self { ctx, vocab, .. } = self;
        let start = rows[0].position;
        let end = start + rows.len();
        if end > ctx {
            return Err(EngineError::PastContext { needed: end, ctx });
        }
        for (i, row) in rows.iter().enumerate() {
            let problem = if row.token as usize >= vocab {
                return Err(EngineError::TokenPastVocabulary { token: row.token, vocab });
            } else if row.position != start + i {
                format!("is at position {}, but follows a row at {}", row.position, start + i - 1)
            } else if row.ahead > 0 && rows.get(i + 1).is_none_or(|next| next.ahead != row.ahead - 1 || next.tentative)
            {
                format!("has {} rows of its span ahead, which do not follow it as committed rows", row.ahead)
            } else if i > 0 && rows[i - 1].tentative && !row.tentative {
                "is committed, but follows a tentative row".into()
            } else {
                continue;
            };
            return bad_row(first + i, problem);
        }
        Ok(())
    }
}

pub(crate) fn bad_row<T>(row: usize, problem: String) -> Result<T, EngineError> {
    Err(EngineError::BadRow { row, problem })
}

/// Rows that have been admitted. Only a [`SequenceTracker`](crate::SequenceTracker) makes one of these.
#[derive(Clone, Copy, Debug)]
pub struct Pass<'a> {
    pub(crate) rows: &'a [Row],
    pub(crate) sequences: &'a [SequenceRows],
    pub(crate) pages: &'a Pages,
    /// Pages to copy before the pass runs, from a shared one to the one that its sequence writes in its place.
    pub(crate) page_copies: &'a [(u32, u32)],
    pub(crate) cut: Cut,
    pub(crate) limits: PassLimits,
}

impl<'a> Pass<'a> {
    /// The rows, of which there is at least one.
    pub fn rows(&self) -> &'a [Row] {
        self.rows
    }

    /// The same rows by sequence, in order. No sequence comes twice.
    pub fn sequences(&self) -> &'a [SequenceRows] {
        self.sequences
    }

    /// The page table of one of its sequences, which covers every position up to the last of `rows`. A page that the
    /// pass writes is in no other entry of any table.
    pub fn page_table(&self, rows: &SequenceRows) -> &'a [u32] {
        self.pages.table(rows.sequence)
    }

    /// What decides how many tiles its stages have.
    pub fn size(&self) -> PassSize {
        let positions = self.sequences.iter().map(|rows| rows.positions.end).max().unwrap_or(0);
        PassSize { rows: self.rows.len(), head_rows: self.head_rows(), positions }
    }

    /// How many rows ask for logits, and so are the rows of the head.
    pub fn head_rows(&self) -> usize {
        self.rows.iter().filter(|row| row.logits).count()
    }

    /// What to run: a whole step, except in [`Runtime::run_cut`](crate::Runtime::run_cut).
    pub fn cut(&self) -> Cut {
        self.cut
    }

    /// Refuses a pass that was admitted under other `limits`. Code whose soundness rests on the rows calls this first.
    pub fn check_limits(&self, limits: PassLimits) -> Result<(), EngineError> {
        if self.limits == limits {
            return Ok(());
        }
        Err(EngineError::Setting {
            name: "what the pass was admitted for",
            found: format!("{:?}", self.limits),
            expected: format!("{limits:?}"),
        })
    }
}
