//! Draft tokens by multi-token prediction (MTP), from the draft step of the model's own program.
//!
//! The draft step's row at position `p` reads token `p + 1` and the hidden state that chose it, and guesses token `p + 2`. Its KV cache
//! lies in the sequence's own pages. So it follows each pass at once, before those pages are shared, and prefix caching covers it.

use laminar_ir::ports::{DRAFT_INPUT, DRAFT_STATE, HIDDEN_STATE};
use laminar_ir::{Cut, EngineError, EvenPass};
use laminar_runtime::policy::DraftBudget;
use laminar_runtime::{Backend, Row};

use super::DraftRequest;
use super::draft_model::argmax;

pub(crate) struct Mtp {
    /// The time of a pass of the draft step, as a fraction of the step's.
    relative_time: f64,
    /// The rows of the next such pass, and the hidden state that each reads.
    rows: Vec<Row>,
    states: Vec<f32>,
}

/// A draft token, and the hidden state that chose it.
pub(super) struct Guess {
    token: u32,
    state: Vec<f32>,
}

impl Guess {
    /// That of the `n`th row that asked for logits in the last pass of the draft step.
    fn of_row(backend: &dyn Backend, n: usize) -> Self {
        let token =
            backend.best(n).unwrap_or_else(|| argmax(backend.logits(n).unwrap_or_default(), backend.program().vocab));
        // A GPU picks among all the logits, and an edited head may have more of those than there are tokens.
        let token = if (token as usize) < backend.program().vocab { token } else { 0 };
        Self { token, state: backend.output(DRAFT_STATE, n).unwrap_or_default().into() }
    }
}

impl Mtp {
    pub fn new(backend: &dyn Backend) -> Self {
        // Decode is bound by memory, so the bytes of a pass stand for its time.
        let bytes_of = |step| backend.layout().bytes_moved(backend.program(), step, EvenPass::new(1, 0, 1, 1));
        Self { relative_time: bytes_of(Cut::DraftStep) / bytes_of(Cut::Step), rows: Vec::new(), states: Vec::new() }
    }

    /// Runs the draft step over those `rows` of the last pass that were not rejected. `advanced` has their sequences, in order, each
    /// with whether it decodes next. Such a one gets its first guess.
    pub(super) fn follow<'a>(
        &mut self,
        advanced: impl Iterator<Item = (DraftRequest<'a>, bool)>,
        rows: &[Row],
        backend: &mut dyn Backend,
    ) -> Result<(), EngineError> {
        let mut guessing = Vec::new();
        let mut first = 0;
        for ((request, decodes), rows) in advanced.zip(rows.chunk_by(|a, b| a.sequence == b.sequence)) {
            let wants_guess = decodes && !request.speculation.is_idle;
            for (n, row) in (first..).zip(rows).take_while(|(_, row)| row.position < request.computed) {
                // Any token will do after the last of a prompt that is only scored, or in place of an image's.
                let next =
                    request.tokens.get(row.position + 1).filter(|token| (**token as usize) < backend.program().vocab);
                let draft_row = Row::new(row.sequence, row.position, *next.unwrap_or(&row.token));
                let state = backend.output(HIDDEN_STATE, n).unwrap_or_default();
                self.push(draft_row.logits(wants_guess && row.position + 1 == request.computed), state);
            }
            first += rows.len();
            request.speculation.guess = None;
            guessing.extend(wants_guess.then_some(request.speculation));
        }
        self.run(backend)?;
        for (n, speculation) in guessing.into_iter().enumerate() {
            speculation.guess = Some(Guess::of_row(backend, n));
        }
        Ok(())
    }

    /// Drafts as many tokens for each sequence as `budget` allows. Each after the first takes a pass of the draft step.
    pub(super) fn propose<'a>(
        &mut self,
        decoding: impl Iterator<Item = DraftRequest<'a>>,
        budget: DraftBudget,
        backend: &mut dyn Backend,
    ) -> Result<(), EngineError> {
        let mut drafting = Vec::new();
        for request in decoding {
            let count = budget.model_tokens(
                request.speculation.acceptance,
                self.relative_time,
                request.generated,
                request.room,
            );
            request.speculation.is_idle = count == 0;
            if count > 0 {
                drafting.push((request, count));
            }
        }
        while !drafting.is_empty() {
            drafting.retain_mut(|(request, count)| {
                let Some(Guess { token, state }) = request.speculation.guess.take() else { return false };
                let drafts = &mut request.speculation.drafts;
                let position = request.computed + drafts.len();
                drafts.push(token);
                // The draft step takes no page, so a draft ends with the sequence's last.
                let goes_on =
                    drafts.len() < *count && backend.sequences().pages().can_write(request.sequence, position);
                if goes_on {
                    self.push(Row::new(request.sequence, position, token).logits(true), &state);
                }
                goes_on
            });
            self.run(backend)?;
            for (n, (request, _)) in drafting.iter_mut().enumerate() {
                request.speculation.guess = Some(Guess::of_row(backend, n));
            }
        }
        Ok(())
    }

    fn push(&mut self, row: Row, state: &[f32]) {
        self.rows.push(row.greedy(true).input(self.rows.len()));
        self.states.extend(state);
    }

    /// Runs the rows that have been pushed, if there are any.
    fn run(&mut self, backend: &mut dyn Backend) -> Result<(), EngineError> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let outcome = backend.pass_of(Cut::DraftStep, &self.rows, Some(&[(DRAFT_INPUT, &self.states)]));
        self.rows.clear();
        self.states.clear();
        outcome
    }
}
