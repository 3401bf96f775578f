//! The interface of a back end, and what it checks of each pass's table of rows.

use std::ops::Range;
use std::time::Instant;

use laminar_ir::{EngineError, Layout, MOST_TENTATIVE, Program, Work};

use crate::Certified;

/// One position of one sequence, in a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// Which region holds the sequence.
    pub sequence: usize,
    /// The position. A row at 0 starts its sequence anew.
    pub position: usize,
    /// The token there.
    pub token: u32,
    /// Whether the pass gives this row's logits.
    pub logits: bool,
    /// Whether the row is a draft. A later pass takes drafts back by starting at or before them, and commits them with
    /// a row after them that is no draft.
    pub tentative: bool,
}

impl Row {
    /// A committed row that needs no logits.
    pub fn new(sequence: usize, position: usize, token: u32) -> Self {
        Self { sequence, position, token, logits: false, tentative: false }
    }

    /// This row, giving logits or not.
    pub fn logits(self, logits: bool) -> Self {
        Self { logits, ..self }
    }

    /// This row, as a draft or not.
    pub fn tentative(self, tentative: bool) -> Self {
        Self { tentative, ..self }
    }
}

/// Runs a certified program over its memory.
pub trait Backend: Send {
    /// What it runs. Only the checker makes one of these.
    fn certified(&self) -> &Certified;

    /// The lowered step.
    fn program(&self) -> &Program {
        self.certified().program()
    }

    /// Its memory.
    fn layout(&self) -> &Layout {
        self.certified().layout()
    }

    /// Runs one pass. A sequence's rows are neighbours, at consecutive positions that go on from where it stands.
    /// A pass that is refused changes nothing.
    fn pass(&mut self, rows: &[Row]) -> Result<(), EngineError>;

    /// The logits of the `n`th row of the last pass that asked for them.
    fn logits(&self, n: usize) -> Option<&[f32]>;

    /// Starts or stops recording what each site does. Passes then allocate, and read the clock three times a stage.
    fn record(&mut self, on: bool);

    /// What has been recorded since the last call.
    fn take_activity(&mut self) -> Vec<Activity>;
}

/// What one site did in one stage.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Activity {
    /// The site.
    pub site: usize,
    /// The stage, counted through all the cuts in order.
    pub stage: usize,
    /// When the site came to it.
    pub arrived: Instant,
    /// When its waits were over.
    pub began: Instant,
    /// When no tile was left to take.
    pub ended: Instant,
    /// How many tiles it ran.
    pub tiles: usize,
    /// What they moved and computed, as the executor counts it.
    pub work: Work,
}

impl Activity {
    /// The activity of `site` in `stage`, which ends now.
    pub fn until_now(site: usize, stage: usize, arrived: Instant, began: Instant, tiles: usize, work: Work) -> Self {
        Self { site, stage, arrived, began, ended: Instant::now(), tiles, work }
    }
}

/// The rows of one sequence in a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// The sequence.
    pub sequence: usize,
    /// Where its rows are in the pass.
    pub rows: Range<usize>,
    /// Their positions.
    pub positions: Range<usize>,
    /// How many positions were committed before the pass. Recurrent state stands there.
    pub stored: usize,
    /// How many are committed after it.
    pub committed: usize,
}

/// How far each sequence has come. It admits only passes that keep to what a certificate assumes of its rows.
#[derive(Debug)]
pub struct Progress {
    /// Each sequence's tentative positions: from the number committed to the number reached.
    open: Vec<Range<usize>>,
    ctx: usize,
    vocab: usize,
    max_rows: usize,
}

impl Progress {
    /// Every sequence of `layout`, empty.
    pub fn new(program: &Program, layout: &Layout) -> Self {
        Self { open: vec![0..0; layout.sequences], ctx: layout.ctx, vocab: program.vocab, max_rows: program.max_rows }
    }

    /// Checks `rows`, splits them into `runs`, and records them as done. An error records nothing.
    pub fn admit(&mut self, rows: &[Row], runs: &mut Vec<Run>) -> Result<(), EngineError> {
        EngineError::check_count("the number of rows in a pass", rows.len(), self.max_rows)?;
        runs.clear();
        for run in rows.chunk_by(|a, b| a.sequence == b.sequence) {
            let run = self.check(run, runs)?;
            runs.push(run);
        }
        for run in runs {
            self.open[run.sequence] = run.committed..run.positions.end;
        }
        Ok(())
    }

    fn check(&self, rows: &[Row], before: &[Run]) -> Result<Run, EngineError> {
        let (first, Row { sequence, position: start, .. }) = (before.last().map_or(0, |run| run.rows.end), rows[0]);
        let bad = |i: usize, problem: String| Err(EngineError::BadRow { row: first + i, problem });
        let Some(open) = self.open.get(sequence) else {
            return bad(0, format!("names sequence {sequence}, but there are {}; raise --sequences", self.open.len()));
        };
        if before.iter().any(|run| run.sequence == sequence) {
            return bad(0, format!("is apart from the other rows of sequence {sequence}"));
        }
        if start != 0 && !(open.start..=open.end).contains(&start) {
            return bad(
                0,
                format!("is at position {start}, but its sequence goes on from {} to {}", open.start, open.end),
            );
        }
        let end = start + rows.len();
        if end > self.ctx {
            return Err(EngineError::PastContext { needed: end, ctx: self.ctx });
        }
        let firm = rows.iter().take_while(|row| !row.tentative).count();
        for (i, row) in rows.iter().enumerate() {
            if row.token as usize >= self.vocab {
                return Err(EngineError::TokenPastVocabulary { token: row.token, vocab: self.vocab });
            }
            if row.position != start + i {
                return bad(i, format!("is at position {}, but follows a row at {}", row.position, start + i - 1));
            }
            if i >= firm && !row.tentative {
                return bad(i, "is committed, but follows a tentative row".into());
            }
        }
        let stored = if start == 0 { 0 } else { open.start };
        let committed = if firm > 0 { start + firm } else { stored };
        if end - committed > MOST_TENTATIVE {
            return bad(rows.len() - 1, format!("leaves more than {MOST_TENTATIVE} rows of its sequence tentative"));
        }
        Ok(Run { sequence, rows: first..first + rows.len(), positions: start..end, stored, committed })
    }
}
