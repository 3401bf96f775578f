//! Turns requests into jobs. All that can be slow or refused happens here, on any thread, and not between passes.

use std::sync::{Arc, OnceLock};

use laminar_ir::{EngineError, Layout, Program};
use laminar_text::{Decoder, Grammars, Sampler, TextError};

use super::reuse_points::reuse_points;
use super::{Job, Request, Text};
use crate::Error;
use crate::scoring::check_length;

/// Prepares requests for one model.
#[derive(Debug)]
pub struct Intake {
    text: Text,
    ctx: usize,
    vocab: usize,
    logits: usize,
    /// Built when a request first needs a grammar.
    grammars: OnceLock<Result<Grammars, Arc<TextError>>>,
}

impl Intake {
    pub(crate) fn new(text: Text, program: &Program, layout: &Layout) -> Self {
        Self { text, ctx: layout.ctx, vocab: program.vocab, logits: program.logits, grammars: OnceLock::new() }
    }

    /// The model's tokenizer, chat template and recommended sampling.
    pub fn text(&self) -> &Text {
        &self.text
    }

    /// The jobs of `choices` answers to `request`, whose random draws are independent.
    pub fn prepare(&self, request: &Request, choices: usize) -> Result<Vec<Job>, Error> {
        let tokenizer = self.text.tokenizer();
        let (tokens, chat) = self.text.render(&request.prompt)?;
        check_length(&tokens, self.ctx)?;
        if let Some(&token) = tokens.iter().find(|token| **token as usize >= self.vocab) {
            return Err(EngineError::TokenPastVocabulary { token, vocab: self.vocab }.into());
        }
        let mut grammar = None;
        if request.schema.is_some() || chat.as_ref().is_some_and(|chat| chat.constrains()) {
            grammar = Some(self.grammars()?.compile(chat.as_ref(), request.schema.as_ref())?);
        }
        let config = self.text.generation_config();
        let sampling = match &request.sampling {
            Some(chosen) => chosen,
            None => {
                config.check_supported()?;
                &config.sampling
            }
        };
        let limit = match request.limit {
            Some(limit) => Some(limit),
            None => self.default_limit(tokens.len())?,
        };
        let stop = [&request.stop[..], &config.stop].concat();
        let scope = Arc::from(request.cache_scope.as_str());
        let reuse_points = reuse_points(tokenizer, &tokens, &request.prompt);
        let job = |choice| {
            let sampler = Sampler::new(sampling.clone(), &tokens, self.logits)?;
            let mut sampler = sampler.with_choice(choice).with_end_tokens(tokenizer.end_tokens());
            if let Some(grammar) = &grammar {
                sampler = sampler.with_grammar(grammar.clone());
            }
            let decoder = match &chat {
                Some(chat) => Decoder::chat(tokenizer, chat, &stop),
                None => Decoder::raw(tokenizer, &tokens, &stop),
            };
            Ok(Job {
                tokens: tokens.clone(),
                sampler,
                decoder,
                limit,
                logprobs: request.logprobs,
                score_prompt: request.score_prompt,
                ignore_end: request.ignore_end,
                scope: Arc::clone(&scope),
                reuse_points: reuse_points.clone(),
            })
        };
        (0..choices).map(job).collect()
    }

    fn grammars(&self) -> Result<&Grammars, Error> {
        let built = self.grammars.get_or_init(|| Grammars::new(self.text.tokenizer(), self.logits).map_err(Arc::new));
        built.as_ref().map_err(|error| Error::NoText(error.clone()))
    }

    /// The checkpoint's limit on the answer to a prompt of this many tokens.
    fn default_limit(&self, tokens: usize) -> Result<Option<usize>, Error> {
        let config = self.text.generation_config();
        match (config.max_new_tokens, config.max_length) {
            (None, Some(max_length)) if tokens >= max_length => Err(Error::PastMaxLength { tokens, max_length }),
            (None, Some(max_length)) => Ok(Some(max_length - tokens)),
            (limit, _) => Ok(limit),
        }
    }
}
