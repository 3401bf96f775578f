//! Turns requests into jobs. All that can be slow or refused happens here, on any thread, and not between passes.

use std::sync::{Arc, OnceLock};

use laminar_ir::{Layout, Program};
use laminar_text::{Bounds, ChatPrompt, Constraint, Decoder, Grammars, Sampler, Sampling, TextError};

use super::reuse_points::reuse_points;
use super::{Job, Prompt, ReasoningBudget, Request, Text};
use crate::Error;
use crate::scoring::{check_length, check_vocabulary};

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
        self.prepare_until(request, choices, &|| false)
    }

    /// Like [`prepare`](Self::prepare), but fails with [`Error::GaveUp`] soon after `give_up` turns true.
    pub fn prepare_until(
        &self,
        request: &Request,
        choices: usize,
        give_up: &(dyn Fn() -> bool + Sync),
    ) -> Result<Vec<Job>, Error> {
        self.jobs(request, choices, &Bounds::new(self.ctx, give_up)).map_err(|error| match error {
            Error::Text(TextError::GaveUp) => Error::GaveUp,
            error => error,
        })
    }

    fn jobs(&self, request: &Request, choices: usize, bounds: &Bounds) -> Result<Vec<Job>, Error> {
        let tokenizer = self.text.tokenizer();
        let (tokens, chat) = self.text.render(&request.prompt, bounds)?;
        check_length(&tokens, self.ctx)?;
        check_vocabulary(&tokens, self.vocab)?;
        let constraint = self.constraint(request, chat.as_ref(), bounds)?;
        let sampling = self.sampling(request)?;
        let limit = match request.limit {
            Some(limit) => Some(limit),
            None => self.default_limit(tokens.len())?,
        };
        let stop = [&request.stop[..], &self.text.generation_config().stop].concat();
        let mut stop_tokens = request.stop_tokens.clone();
        if matches!(request.prompt, Prompt::Infill { .. }) && !request.ignore_end {
            stop_tokens.extend(tokenizer.infill_end_tokens());
        }
        let end_tokens = [tokenizer.end_tokens(), &stop_tokens].concat();
        let scope = Arc::from(request.cache_scope.as_str());
        let reuse_points = reuse_points(tokenizer, &tokens, &request.prompt);
        let job = |choice| {
            bounds.check()?;
            let sampler = Sampler::new(sampling.clone(), &tokens, self.logits)?;
            let mut sampler = sampler.with_choice(choice).with_end_tokens(&end_tokens);
            if let Some(constraint) = &constraint {
                sampler = sampler.with_grammar(constraint.clone());
            }
            let decoder = match &chat {
                Some(chat) => Decoder::chat(tokenizer, chat, &stop),
                None => Decoder::raw(tokenizer, &tokens, &stop),
            };
            let decoder = decoder
                .with_stop_tokens(&stop_tokens)
                .with_min_tokens(request.min_tokens)
                .with_special_tokens(request.print_special_tokens);
            let reasoning = match request.reasoning_budget {
                Some(budget) => ReasoningBudget::new(budget, &decoder, tokenizer)?,
                None => None,
            };
            Ok(Job {
                tokens: tokens.clone(),
                sampler,
                decoder,
                limit,
                reasoning,
                logprobs: request.logprobs,
                score_prompt: request.score_prompt,
                ignore_end: request.ignore_end,
                scope: Arc::clone(&scope),
                reuse_points: reuse_points.clone(),
            })
        };
        (0..choices).map(job).collect()
    }

    /// What holds the answer to its schema, its grammar or its tools, if anything must.
    fn constraint(
        &self,
        request: &Request,
        chat: Option<&ChatPrompt>,
        bounds: &Bounds,
    ) -> Result<Option<Constraint>, Error> {
        if request.schema.is_none() && request.grammar.is_none() && !chat.is_some_and(ChatPrompt::constrains) {
            return Ok(None);
        }
        Ok(Some(self.grammars()?.compile(chat, request.schema.as_ref(), request.grammar.as_ref(), bounds)?))
    }

    fn sampling(&self, request: &Request) -> Result<Sampling, Error> {
        let mut sampling = match &request.sampling {
            Some(chosen) => chosen.clone(),
            None => {
                self.text.generation_config().check_supported()?;
                self.text.sampling()
            }
        };
        if request.min_tokens > 0 {
            sampling.set_min_tokens(request.min_tokens);
        }
        Ok(sampling)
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
