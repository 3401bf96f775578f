//! One answer, a pass at a time.

use std::fmt;
use std::time::Instant;

use laminar_check::{Backend, Row};
use laminar_text::{Sampler, TextStream, Tokenizer};

use crate::logits::check_length;
use crate::{Error, Prompt, Request, Statistics, Text};

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model gave one of its end tokens.
    EndToken,
    /// The answer reached the request's limit.
    Limit,
    /// The context has no room for another position.
    ContextFull,
}

/// An answer in the making: an iterator of pieces of text, which never split a character.
///
/// It computes only when asked for a piece, so dropping it stops the answer. It ends after an error.
#[must_use = "nothing is generated until it is iterated"]
pub struct Generation<'a> {
    backend: &'a mut dyn Backend,
    /// The front of `tokens` that the back end has run.
    cached: &'a mut Vec<u32>,
    tokenizer: &'a Tokenizer,
    sampler: Sampler,
    stream: TextStream,
    /// The prompt, then the answer.
    tokens: Vec<u32>,
    prompt_len: usize,
    limit: Option<usize>,
    rows: Vec<Row>,
    statistics: Statistics,
    finish: Option<Finish>,
    failed: bool,
}

impl<'a> Generation<'a> {
    pub(crate) fn new(
        backend: &'a mut dyn Backend,
        cached: &'a mut Vec<u32>,
        text: &'a Text,
        request: &Request,
    ) -> Result<Self, Error> {
        let (tokenizer, tokens) = (text.tokenizer(), text.encode(&request.prompt)?);
        check_length(&tokens, backend.layout())?;
        let sampling = request.sampling.clone().unwrap_or_else(|| text.sampling());
        let sampler = Sampler::new(sampling, &tokens, backend.program().logits)?;
        // Rings and recurrent state cannot go back, and the last token must run to give its logits.
        if !tokens[..tokens.len() - 1].starts_with(cached) {
            cached.clear();
        }
        Ok(Self {
            stream: match request.prompt {
                Prompt::Chat(_) => TextStream::new(),
                Prompt::Raw(_) => TextStream::after(tokenizer, &tokens),
            },
            prompt_len: tokens.len(),
            limit: request.limit,
            rows: Vec::with_capacity(backend.program().max_rows),
            statistics: Statistics { cached_tokens: cached.len(), ..Statistics::default() },
            finish: (request.limit == Some(0)).then_some(Finish::Limit),
            failed: false,
            backend,
            cached,
            tokenizer,
            sampler,
            tokens,
        })
    }

    /// Runs one pass and gives the text that it completes, which may be empty; `None` once the answer has ended.
    ///
    /// Use this in place of the iterator to be able to stop within a long prompt.
    pub fn step(&mut self) -> Option<Result<String, Error>> {
        if self.failed || self.finish.is_some() {
            return None;
        }
        let piece = self.pass().and_then(|token| token.map_or(Ok(String::new()), |token| self.accept(token)));
        self.failed = piece.is_err();
        Some(piece)
    }

    /// The ids of the answer so far, with its end token.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens[self.prompt_len..]
    }

    /// Why the answer ended; `None` while it goes on, or after an error.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// What the answer has cost so far.
    pub fn statistics(&self) -> Statistics {
        let generated_tokens = self.tokens().len();
        let passes = generated_tokens.saturating_sub(1);
        let bytes = self.backend.layout().decode_bytes(self.backend.program(), 1, self.prompt_len + passes / 2);
        Statistics { generated_tokens, generate_bytes: passes as f64 * bytes, ..self.statistics }
    }

    /// Runs as many of the waiting tokens as a pass holds. If that is all of them, picks the next.
    fn pass(&mut self) -> Result<Option<u32>, Error> {
        let (began, len) = (Instant::now(), self.tokens.len());
        let positions = self.cached.len()..len.min(self.cached.len() + self.backend.program().max_rows);
        self.rows.clear();
        self.rows.extend(positions.clone().map(|at| Row::new(0, at, self.tokens[at]).logits(at + 1 == len)));
        self.backend.pass(&self.rows)?;
        self.cached.extend(&self.tokens[positions.clone()]);
        let token = if positions.end == len {
            Some(self.sampler.pick(self.backend.logits(0).expect("the last row asked for logits"), len - 1)?)
        } else {
            None
        };
        if positions.start < self.prompt_len {
            self.statistics.prompt_tokens += positions.len();
            self.statistics.prompt_time += began.elapsed();
        } else {
            self.statistics.generate_time += began.elapsed();
        }
        Ok(token)
    }

    /// Adds `token` to the answer, and gives the text that it completes.
    fn accept(&mut self, token: u32) -> Result<String, Error> {
        self.sampler.accept(token);
        self.tokens.push(token);
        let mut piece = String::new();
        if self.tokenizer.end_tokens().contains(&token) {
            self.finish = Some(Finish::EndToken);
        } else {
            piece = self.stream.push(self.tokenizer, token)?;
            if self.limit == Some(self.tokens().len()) {
                self.finish = Some(Finish::Limit);
            } else if self.tokens.len() > self.backend.layout().ctx {
                self.finish = Some(Finish::ContextFull);
            }
        }
        if self.finish.is_some() {
            piece += &self.stream.finish(self.tokenizer);
        }
        Ok(piece)
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<String, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        std::iter::from_fn(|| self.step()).find(|piece| !piece.as_ref().is_ok_and(String::is_empty))
    }
}

impl fmt::Debug for Generation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Generation");
        fields.field("tokens", &self.tokens()).field("finish", &self.finish).finish_non_exhaustive()
    }
}
