//! Draft tokens from a smaller model, which decodes greedily ahead of the target model.

use laminar_ir::EngineError;
use laminar_runtime::policy::DraftBudget;
use laminar_runtime::{Backend, Row};

use super::DraftRequest;
use crate::prefix_cache::PrefixCache;

pub(crate) struct DraftModel {
    pub(super) cache: PrefixCache,
    /// The time of its pass, as a fraction of the target model's.
    relative_time: f64,
}

/// A sequence, with the draft model's own tokens, and how many draft tokens it is to get.
struct Drafting<'a> {
    request: DraftRequest<'a>,
    count: usize,
}

impl Drafting<'_> {
    fn needs_more(&self) -> bool {
        self.request.speculation.drafts.len() < self.count
    }
}

impl DraftModel {
    pub fn new(cache: PrefixCache, target: &dyn Backend) -> Self {
        // Decode is bound by memory, so the bytes of a pass stand for its time.
        let pass_bytes = |model: &dyn Backend| model.layout().decode_bytes(model.program(), 1, 0);
        Self { relative_time: pass_bytes(&*cache.backend) / pass_bytes(target), cache }
    }

    /// Drafts as many tokens for each sequence as `budget` allows, all of them below `target_vocab`.
    pub(super) fn propose<'a>(
        &mut self,
        decoding: impl Iterator<Item = DraftRequest<'a>>,
        budget: DraftBudget,
        target_vocab: usize,
    ) -> Result<(), EngineError> {
        let mut sequences = Vec::new();
        let ctx = self.cache.backend.layout().ctx;
        for request in decoding {
            // Past the draft model's own context, a sequence goes on without drafts.
            let room = request.room.min((ctx + 2).saturating_sub(request.tokens.len()));
            let acceptance = request.speculation.acceptance;
            let count = budget.model_tokens(acceptance, self.relative_time, request.generated, room);
            if count > 0 {
                sequences.push(Drafting { request, count });
            }
        }
        // The sequences that the draft model lags least behind come first, so that most of them fit the first pass.
        sequences.sort_by_key(|Drafting { request, .. }| {
            request.tokens.len().saturating_sub(self.cache.len_of(request.sequence))
        });

        let vocab = target_vocab.min(self.cache.backend.program().vocab);
        let mut has_run = self.catch_up(&mut sequences)?;
        while has_run {
            // The last pass gave one row of logits for each sequence that needs more.
            let backend = &self.cache.backend;
            let mut rows = Vec::new();
            for (n, sequence) in sequences.iter_mut().filter(|sequence| sequence.needs_more()).enumerate() {
                let token = argmax(backend.logits(n).unwrap_or_default(), vocab);
                let request = &mut sequence.request;
                let position = request.tokens.len() + request.speculation.drafts.len();
                request.speculation.drafts.push(token);
                if sequence.needs_more() {
                    rows.push(Row::new(sequence.request.sequence, position, token).logits(true).tentative(true));
                }
            }
            has_run = self.try_pass(&rows)?;
        }
        Ok(())
    }

    /// Runs a pass, unless it has no rows or the draft model's pool has no room for them. Drafts are worth no preemption.
    fn try_pass(&mut self, rows: &[Row]) -> Result<bool, EngineError> {
        let positions = |rows: &[Row]| (rows[0].sequence, rows[0].position..rows[0].position + rows.len());
        let wanted = Vec::from_iter(rows.chunk_by(|a, b| a.sequence == b.sequence).map(positions));
        if rows.is_empty() || !self.cache.make_room(&wanted)? {
            return Ok(false);
        }
        self.cache.backend.pass(rows)?;
        Ok(true)
    }

    /// Tries one pass over the tokens that the draft model has not seen.
    ///
    /// A sequence whose tokens do not all fit gets no draft tokens this time.
    fn catch_up(&mut self, sequences: &mut [Drafting]) -> Result<bool, EngineError> {
        let max_rows = self.cache.backend.program().max_rows;
        let vocab = self.cache.backend.program().vocab;
        let mut rows = Vec::new();
        let mut ends = Vec::new();
        for Drafting { request, count } in sequences.iter_mut() {
            let tokens = request.tokens;
            if !request.speculation.has_started {
                request.speculation.has_started = true;
                self.cache.start(request.sequence, request.scope, tokens, tokens.len() - 1)?;
            }
            let start = self.cache.len_of(request.sequence);
            let end = tokens.len().min(start + max_rows - rows.len());
            if end < tokens.len() {
                *count = 0;
            }
            for (position, &token) in (start..).zip(&tokens[start..end]) {
                // Any token will do in place of one that only the target model has.
                let token = if (token as usize) < vocab { token } else { 0 };
                rows.push(Row::new(request.sequence, position, token).logits(*count > 0 && position + 1 == end));
            }
            ends.push(end);
        }
        if !self.try_pass(&rows)? {
            return Ok(false);
        }
        for (Drafting { request, .. }, end) in sequences.iter_mut().zip(ends) {
            self.cache.extend_to(request.sequence, &request.tokens[..end])?;
        }
        Ok(true)
    }
}

/// The first token below `vocab` that has the highest logit.
pub(super) fn argmax(logits: &[f32], vocab: usize) -> u32 {
    let mut best = 0;
    let mut highest = f32::MIN;
    for (token, &logit) in (0..).zip(logits).take(vocab) {
        if logit > highest {
            best = token;
            highest = logit;
        }
    }
    best
}
