//! A job in a scheduler: its prefill and decode rows, and the sampling and detokenising of their logits.

use std::ops::Range;
use std::time::Duration;

use laminar_ir::PAGE_TOKENS;
use laminar_runtime::policy::Phase;
use laminar_runtime::{Candidate, Row};
use laminar_text::Tokenizer;

use super::{Finish, Statistics, Ticket, Update};
use crate::prefix_cache::{ReusePoint, Worth};
use crate::requests::MIN_GAP;
use crate::scoring::Prediction;
use crate::speculative::{DraftRequest, Speculation};
use crate::vision::{Embeddings, ImageEncoder};
use crate::{Error, Job};

/// What a pass gave for one row that asked for logits.
#[derive(Clone, Copy)]
pub(super) struct RowOutput<'a> {
    /// The likeliest token, if the device has picked it in place of returning the logits.
    pub best: Option<u32>,
    /// The same of the tokens that decide a draw.
    pub candidates: Option<&'a [Candidate]>,
    pub logits: &'a [f32],
}

/// A job that waits or runs. One that is preempted waits again, with its answer so far.
pub(super) struct Sequence {
    pub ticket: Ticket,
    pub job: Job,
    /// Which of the back end's sequences it is, while it runs.
    pub number: usize,
    /// How many of the job's tokens that sequence holds.
    pub computed: usize,
    /// How many more of them the current pass computes. Any draft tokens follow those.
    pub scheduled: usize,
    pub statistics: Statistics,
    /// Whether its client has stopped reading.
    pub is_stalled: bool,
    prompt_len: usize,
    /// How many of the prompt's tokens, after the first, have been scored.
    scored: usize,
    /// The positions that the sequence may reach.
    ctx: usize,
    speculation: Speculation,
    /// The embeddings of the views that have rows in the current pass, each with the view's index.
    embeddings: Vec<(usize, Embeddings)>,
}

impl Sequence {
    pub fn new(ticket: Ticket, job: Job, ctx: usize) -> Self {
        Self {
            ticket,
            prompt_len: job.tokens.len(),
            scored: job.unscored,
            job,
            number: 0,
            computed: 0,
            scheduled: 0,
            statistics: Statistics::default(),
            is_stalled: false,
            ctx,
            speculation: Speculation::default(),
            embeddings: Vec::new(),
        }
    }

    /// The keys of the tokens that may come from the prefix cache, because their logits are not needed.
    pub fn reusable(&self) -> &[u32] {
        let is_scoring = self.job.score_prompt && self.scored + 1 < self.prompt_len;
        &self.job.keys()[..if is_scoring { self.scored } else { self.job.tokens.len() - 1 }]
    }

    /// Starts to run as the sequence `number`, which already holds `cached` of its tokens.
    pub fn start(&mut self, number: usize, cached: usize) {
        self.number = number;
        self.computed = cached;
        self.statistics.cached_tokens += self.new_prompt_tokens(cached);
    }

    /// Readies it to wait again.
    pub fn preempt(&mut self) {
        self.scheduled = 0;
        self.speculation.restart();
        self.embeddings.clear();
        self.statistics.preemptions += 1;
    }

    /// How many of the first `positions` are the prompt's, and have not been counted as cached or as computed.
    fn new_prompt_tokens(&self, positions: usize) -> usize {
        positions.min(self.prompt_len).saturating_sub(self.statistics.cached_tokens + self.statistics.prompt_tokens)
    }

    /// Whether it has more to compute than one token of its answer: its prompt, or what was evicted while it waited.
    pub fn is_in_prefill(&self) -> bool {
        self.computed < self.prompt_len.max(self.job.tokens.len() - 1)
    }

    /// Whether the last pass has finished its prompt.
    pub fn is_at_prompt_end(&self) -> bool {
        self.computed == self.prompt_len
    }

    /// The sequence as the policy sees it. A chunk of prefill ends at the next point of reuse, or where a span starts.
    pub fn phase(&self) -> Phase {
        if !self.is_in_prefill() {
            return Phase::Decode;
        }
        let end = self.job.tokens.len();
        let next_point = self.job.reuse_points.iter().map(|point| point.position).find(|point| *point > self.computed);
        let chunk_end = match self.job.images.next_span(self.computed) {
            Some(span) if span.start <= self.computed => return Phase::Span { rows: span.end - self.computed },
            span => span.map_or(end, |span| span.start).min(next_point.unwrap_or(end)),
        };
        Phase::Prefill { remaining: end - self.computed, max_chunk: chunk_end - self.computed }
    }

    /// Gets the embeddings of the views that its scheduled rows reach, and lets go of those that it has passed.
    pub fn hold_embeddings(&mut self, encoder: &mut ImageEncoder) -> Result<(), Error> {
        let views = &self.job.images.views;
        self.embeddings.retain(|(index, _)| views[*index].positions.end > self.computed);
        let rows = self.computed..self.computed + self.scheduled;
        for (index, view) in views.iter().enumerate() {
            let has_rows = view.positions.start.max(rows.start) < view.positions.end.min(rows.end);
            if has_rows && self.embeddings.iter().all(|(held, _)| *held != index) {
                let (embeddings, is_new) = encoder.embeddings(&self.job.scope, view)?;
                self.statistics.encoded_views += usize::from(is_new);
                self.embeddings.push((index, embeddings));
            }
        }
        Ok(())
    }

    /// If the current pass has an image's row at `position`, its view's embeddings and which row of them it is.
    pub fn image_row(&self, position: usize) -> Option<(&Embeddings, usize)> {
        let (index, view) = self.job.images.at(position)?;
        let (_, embeddings) = self.embeddings.iter().find(|(held, _)| *held == index)?;
        Some((embeddings, position - view.positions.start))
    }

    /// The worth of the point of reuse at which it stands, if it stands at one.
    pub fn reached_point(&self) -> Option<Worth> {
        self.job.reuse_points.iter().find(|point| point.position == self.computed).map(|point| point.worth)
    }

    /// Has its prefill keep the first `len` tokens, which another request shares, unless a point just before will do.
    pub fn share_at(&mut self, len: usize) {
        if len <= self.computed || len >= self.prompt_len {
            return;
        }
        let points = &mut self.job.reuse_points;
        let index = points.partition_point(|point| point.position <= len);
        match points[..index].last_mut().filter(|it| it.position > self.computed && it.position + MIN_GAP >= len) {
            Some(near) => near.worth = near.worth.max(Worth::Shared),
            None => points.insert(index, ReusePoint { position: len, worth: Worth::Shared }),
        }
    }

    /// The positions of its rows in the current pass.
    pub fn positions(&self) -> Range<usize> {
        self.computed..self.computed + self.scheduled + self.speculation.drafts.len()
    }

    /// Drops the draft tokens that would need another page.
    pub fn keep_drafts_within_page(&mut self) {
        let end = self.computed + self.scheduled;
        self.speculation.drafts.truncate(end.next_multiple_of(PAGE_TOKENS) - end);
    }

    /// What a drafter needs in order to propose the sequence's next tokens.
    pub fn draft_request(&mut self) -> DraftRequest<'_> {
        DraftRequest {
            sequence: self.number,
            generated: self.statistics.generated_tokens,
            room: self.room(),
            tokens: self.job.tokens.get(..=self.computed).unwrap_or(&self.job.tokens),
            computed: self.computed,
            scope: &self.job.scope,
            speculation: &mut self.speculation,
        }
    }

    /// How many more tokens the answer may gain. The last is never fed to the model, so it needs no position.
    fn room(&self) -> usize {
        let within_limit = self.job.limit.map_or(usize::MAX, |limit| limit - self.statistics.generated_tokens);
        within_limit.min(self.ctx + 1 - self.job.tokens.len())
    }

    /// The sequence's rows in the current pass.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let job = &self.job;
        let only_samples = job.logprobs.is_none() && !job.score_prompt;
        let is_greedy = only_samples && job.sampler.is_greedy();
        let candidates = if only_samples { job.sampler.deciding_tokens() } else { 0 };
        let tokens = job.tokens[self.computed..][..self.scheduled].iter().chain(&self.speculation.drafts);
        let first_with_logits = self.reusable().len();
        (self.computed..).zip(tokens).map(move |(position, token)| {
            let needs_logits = position >= first_with_logits;
            let is_draft = position >= job.tokens.len();
            let row = Row::new(self.number, position, *token).greedy(is_greedy).candidates(candidates);
            row.logits(needs_logits).tentative(is_draft)
        })
    }

    /// Takes in the `outputs` of those of its rows that asked for logits, from a pass that took `time`.
    pub fn advance(&mut self, outputs: &[RowOutput], time: Duration, tokenizer: &Tokenizer) -> Update {
        let end = self.computed + self.scheduled;
        if self.is_in_prefill() {
            let new_prompt_tokens = self.new_prompt_tokens(end);
            let has_new_answer_token = end > self.prompt_len && end == self.job.tokens.len();
            self.statistics.prompt_tokens += new_prompt_tokens;
            self.statistics.recomputed_tokens += self.scheduled - new_prompt_tokens - usize::from(has_new_answer_token);
        }
        if self.statistics.generated_tokens == 0 {
            self.statistics.prompt_time += time;
        } else {
            self.statistics.generate_passes += 1;
            self.statistics.generate_time += time;
        }
        self.statistics.drafted_tokens += self.speculation.drafts.len();

        let mut update = Update::empty(self.ticket, self.statistics);
        update.end = self.sample(outputs, tokenizer, &mut update).transpose();
        if let Some(end) = &mut update.end {
            self.job.decoder.finish(&mut update.parts);
            // Text that was held back can complete a stop string.
            if end.is_ok() && self.job.decoder.stopped() {
                *end = Ok(Finish::Stop);
            }
        }
        update.content_tokens = self.job.decoder.take_content_tokens();
        update.statistics = self.statistics;
        update
    }

    /// Scores the prompt's tokens and samples new ones, up to the first draft token that is rejected.
    fn sample(
        &mut self,
        outputs: &[RowOutput],
        tokenizer: &Tokenizer,
        update: &mut Update,
    ) -> Result<Option<Finish>, Error> {
        let mut drafts = std::mem::take(&mut self.speculation.drafts).into_iter();
        self.computed += self.scheduled;
        // The rows that ask for logits are the sequence's last.
        let first_position = self.computed + drafts.len() - outputs.len();
        let Job { logprobs, logprobs_mode: mode, .. } = self.job;
        for (position, output) in (first_position..).zip(outputs) {
            let score =
                |token| Prediction::of(output.logits, position)?.in_mode(mode).score(token, logprobs.unwrap_or(0));
            if position + 1 < self.prompt_len {
                update.prompt_scores.push(score(self.job.tokens[position + 1])?);
                self.scored += 1;
                continue;
            }
            if self.room() == 0 {
                return Ok(Some(Finish::Limit));
            }
            let forced = self.job.reasoning.as_mut().and_then(|budget| budget.next_token(&self.job.decoder));
            let token = match (forced.or(output.best), output.candidates) {
                (Some(token), _) => token,
                (None, Some(candidates)) => {
                    self.job.sampler.pick_among(candidates.iter().map(|it| (it.token, it.logit)), position)
                }
                (None, None) => self.job.sampler.pick(output.logits, position)?,
            };
            match logprobs {
                Some(count) if mode.is_processed() => {
                    let processed = self.job.sampler.processed(output.logits)?;
                    update.scores.push(Prediction::of_processed(&processed).in_mode(mode).score(token, count)?);
                }
                Some(_) => update.scores.push(score(token)?),
                None => {}
            }
            self.append(token, tokenizer, update);

            let is_accepted = drafts.next().is_some_and(|draft| self.verify_draft(draft, token));
            let finish = self.finish_after(token, tokenizer);
            if finish.is_some() || !is_accepted {
                return Ok(finish);
            }
            // The draft token's row has computed this token's position already.
            self.computed += 1;
        }
        Ok(None)
    }

    fn append(&mut self, token: u32, tokenizer: &Tokenizer, update: &mut Update) {
        update.tokens.push(token);
        self.job.sampler.accept(token);
        self.job.push(token);
        self.job.decoder.push(tokenizer, token, &mut update.parts);
        self.statistics.generated_tokens += 1;
    }

    /// A draft token is accepted only if it is the token that was sampled, so drafts never change an answer.
    fn verify_draft(&mut self, draft: u32, sampled: u32) -> bool {
        let is_accepted = draft == sampled;
        self.speculation.acceptance.record(is_accepted, self.statistics.generated_tokens);
        self.statistics.accepted_tokens += usize::from(is_accepted);
        is_accepted
    }

    /// Why the answer ends with `token`, if it does.
    fn finish_after(&self, token: u32, tokenizer: &Tokenizer) -> Option<Finish> {
        if self.job.decoder.stopped() {
            Some(Finish::Stop)
        } else if !self.job.ignore_end && tokenizer.end_tokens().contains(&token) {
            Some(Finish::EndToken)
        } else if self.job.limit == Some(self.statistics.generated_tokens) {
            Some(Finish::Limit)
        } else if self.job.tokens.len() > self.ctx {
            Some(Finish::ContextFull)
        } else {
            None
        }
    }
}
