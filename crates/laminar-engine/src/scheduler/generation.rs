//! One answer as an iterator, over a scheduler with one job.

use laminar_text::Part;

use super::{Finish, Scheduler, Statistics};
use crate::{Error, Model, Request, TokenScore};

/// An answer in the making: an iterator of pieces of its content, which never split a character.
///
/// It computes only when asked for a piece, so dropping it stops the answer. It ends after an error.
#[derive(Debug)]
#[must_use = "nothing is generated until it is iterated"]
pub struct Generation<'a> {
    scheduler: Scheduler<'a>,
    prompt_len: usize,
    tokens: Vec<u32>,
    scores: Vec<TokenScore>,
    statistics: Statistics,
    finish: Option<Finish>,
}

impl Model {
    /// Starts an answer. What its prompt shares with cached prompts and answers is not computed again.
    pub fn generate(&mut self, request: &Request) -> Result<Generation<'_>, Error> {
        let job = self.intake()?.prepare(request, 1)?.remove(0);
        let prompt_len = job.prompt().len();
        let mut scheduler = self.scheduler()?;
        scheduler.submit(job);
        let statistics = Statistics::default();
        Ok(Generation { scheduler, prompt_len, tokens: Vec::new(), scores: Vec::new(), statistics, finish: None })
    }
}

impl Generation<'_> {
    /// Runs one pass and gives the parts that it completes, which may be none; `None` once the answer has ended.
    ///
    /// Use this in place of the iterator to get reasoning and tool calls, or to be able to stop within a long prompt.
    pub fn step(&mut self) -> Option<Result<Vec<Part>, Error>> {
        let update = self.scheduler.step().pop()?;
        self.tokens.extend(update.tokens);
        self.scores.extend(update.prompt_scores.into_iter().chain(update.scores));
        self.statistics = update.statistics;
        match update.end {
            Some(Err(error)) => return Some(Err(error)),
            Some(Ok(finish)) => self.finish = Some(finish),
            None => {}
        }
        Some(Ok(update.parts))
    }

    /// How many tokens the prompt has. [`statistics`](Self::statistics) say how many of them are done.
    pub fn prompt_len(&self) -> usize {
        self.prompt_len
    }

    /// The ids of the answer so far, with its end token.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The scores that the request asks for: the prompt's, then the answer's so far.
    pub fn scores(&self) -> &[TokenScore] {
        &self.scores
    }

    /// Why the answer ended; `None` while it goes on, or after an error.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// What the answer has cost so far.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    /// The memory bandwidth of decode, from the layout's count of bytes at the mean position, once a pass has run.
    pub fn bytes_per_s(&self) -> Option<f64> {
        let model = self.scheduler.model();
        let Statistics { generate_passes, generate_time, .. } = self.statistics;
        let mean_position = self.prompt_len + self.tokens.len() / 2;
        let bytes = model.layout().decode_bytes(model.program(), 1, mean_position);
        (generate_passes > 0).then(|| generate_passes as f64 * bytes / generate_time.as_secs_f64())
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<String, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut piece = String::new();
        while piece.is_empty() {
            let parts = match self.step()? {
                Ok(parts) => parts,
                Err(error) => return Some(Err(error)),
            };
            for part in parts {
                if let Part::Content(text) = part {
                    piece += &text;
                }
            }
        }
        Some(Ok(piece))
    }
}
