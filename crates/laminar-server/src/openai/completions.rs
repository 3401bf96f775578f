//! `/v1/completions`.

use laminar_engine::{Prompt, Request, Text, TokenScore, Update};
use laminar_text::{Part, TextStream, Tokenizer};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::choice::Choice;
use super::parameters::{MAX_LOGPROBS, Parameters};
use super::prompt_logprobs::{PromptLogprobs, Scoring};
use crate::api::{ApiResult, Fields};

/// The API's default for `max_tokens` on this route.
const DEFAULT_MAX_TOKENS: usize = 16;
const MAX_PROMPTS: usize = 1024;
/// Each prompt gets a copy of the suffix.
const MAX_COPIED_SUFFIX_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a list of token ids, or a list of either")]
enum Prompts {
    Text(String),
    Tokens(Vec<u32>),
    Texts(Vec<String>),
    Lists(Vec<Vec<u32>>),
}

#[derive(Default, Serialize)]
struct Logprobs {
    tokens: Vec<String>,
    token_logprobs: Vec<Option<f64>>,
    top_logprobs: Vec<Option<Map<String, Value>>>,
    text_offset: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct TextOptions {
    echo: bool,
    scoring: Scoring,
}

pub(crate) struct TextChoice {
    text: String,
    logprobs: Option<Logprobs>,
    top_logprobs: usize,
    prompt_logprobs: Option<PromptLogprobs>,
    /// The character offsets of the echoed tokens that have no score yet.
    echoed: std::vec::IntoIter<usize>,
    /// The character offset of the answer's next token.
    offset: usize,
    /// Counts the answer's characters, with those that a stop string holds back.
    stream: TextStream,
    prints_special: bool,
}

/// A token's text. Part of a character is spelt in bytes, as the API does, so that different tokens stay apart.
fn spell(tokenizer: &Tokenizer, token: u32) -> String {
    String::from_utf8(tokenizer.token_bytes(token)).unwrap_or_else(|error| {
        error.as_bytes().iter().fold("bytes:".into(), |text, byte| format!("{text}\\x{byte:02x}"))
    })
}

/// A prompt as text, and for each of its `tokens` the index of the character in which it starts.
fn prompt_text(prompt: &Prompt, tokens: &[u32], tokenizer: &Tokenizer) -> (String, Vec<usize>) {
    if let Prompt::Raw(text) = prompt {
        // It has been encoded once already, so this cannot fail.
        return (text.clone(), tokenizer.offsets(text).unwrap_or_default());
    }
    let mut bytes = Vec::new();
    let mut starts = Vec::new();
    for token in tokens {
        starts.push(bytes.len());
        bytes.extend(tokenizer.token_bytes(*token));
    }
    let mut text = String::new();
    let mut characters = 0;
    // For each byte, the index of the character that it is part of.
    let mut character_at = Vec::new();
    let mut push = |character: char, width: usize| {
        text.push(character);
        character_at.extend(std::iter::repeat_n(characters, width));
        characters += 1;
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            push(character, character.len_utf8());
        }
        if !chunk.invalid().is_empty() {
            push(char::REPLACEMENT_CHARACTER, chunk.invalid().len());
        }
    }
    (text, starts.into_iter().map(|start| character_at.get(start).copied().unwrap_or(characters)).collect())
}

/// The prompts that ask for the text between each of `prompts` and `suffix`, or why there are none.
fn with_suffix(prompts: Vec<Prompt>, suffix: &str, echo: bool, text: &Text) -> Result<Vec<Prompt>, &'static str> {
    if !text.tokenizer().has_infill() {
        return Err("needs tokens for fill-in-the-middle, which this model's tokenizer lacks");
    }
    if echo {
        return Err("cannot be used together with `echo`");
    }
    if prompts.len() > 1 && prompts.len() * suffix.len() > MAX_COPIED_SUFFIX_BYTES {
        return Err("is too long to follow so many prompts; send them in several requests");
    }
    let infill = |prompt| match prompt {
        Prompt::Raw(prefix) => Ok(Prompt::Infill { prefix, suffix: suffix.into() }),
        _ => Err("needs a `prompt` that is text"),
    };
    prompts.into_iter().map(infill).collect()
}

impl TextChoice {
    /// Takes in the answer's next token, and gives the index of the character that it starts in.
    fn advance(&mut self, tokenizer: &Tokenizer, token: u32) -> usize {
        if tokenizer.end_tokens().contains(&token) {
            return self.offset;
        }
        if tokenizer.is_special(token) {
            let start = self.offset;
            self.offset += if self.prints_special { spell(tokenizer, token).chars().count() } else { 0 };
            return start;
        }
        // An unfinished character that this token does not continue is printed first, as U+FFFD.
        let starts_character = tokenizer.token_bytes(token).first().is_some_and(|byte| byte & 0xc0 != 0x80);
        let start = self.offset + usize::from(starts_character && self.stream.is_inside_character());
        self.offset += self.stream.push(tokenizer, token).unwrap_or_default().chars().count();
        start
    }

    /// Adds a token to `logprobs`. The first token of a prompt has no score.
    fn record(&mut self, tokenizer: &Tokenizer, token: u32, score: Option<&TokenScore>, offset: usize) {
        let Some(logprobs) = &mut self.logprobs else { return };
        let top = |score: &TokenScore| {
            let mut top = Map::new();
            for (token, logprob) in score.top.iter().take(self.top_logprobs).chain([&(score.token, score.logprob)]) {
                top.entry(spell(tokenizer, *token)).or_insert((*logprob).into());
            }
            top
        };
        logprobs.tokens.push(spell(tokenizer, token));
        logprobs.token_logprobs.push(score.map(|score| score.logprob));
        logprobs.top_logprobs.push(score.map(top));
        logprobs.text_offset.push(offset);
    }
}

impl Choice for TextChoice {
    const PROMPT_FIELD: &str = "prompt";
    const ID_PREFIX: &str = "cmpl-";
    const REPLY_OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";
    const HAS_ONE_PROMPT: bool = false;

    type Options = TextOptions;

    fn parse(mut fields: Fields, text: &Text) -> ApiResult<(Parameters, TextOptions)> {
        let mut prompts = match fields.require("prompt")? {
            Prompts::Text(text) => vec![Prompt::Raw(text)],
            Prompts::Tokens(tokens) => vec![Prompt::Tokens(tokens)],
            Prompts::Texts(texts) => texts.into_iter().map(Prompt::Raw).collect(),
            Prompts::Lists(lists) => lists.into_iter().map(Prompt::Tokens).collect(),
        };
        if prompts.len() > MAX_PROMPTS {
            return Err(fields.invalid("prompt", format_args!("has more than {MAX_PROMPTS} prompts")));
        }
        let echo = fields.flag("echo")?;
        let logprobs = fields.count("logprobs", 0..=MAX_LOGPROBS)?;
        if let Some(suffix) = fields.take::<String>("suffix")?.filter(|suffix| !suffix.is_empty()) {
            prompts = with_suffix(prompts, &suffix, echo, text).map_err(|problem| fields.invalid("suffix", problem))?;
        }
        fields.only("add_special_tokens", true)?;
        let limit = text.generation_config().max_new_tokens.unwrap_or(usize::MAX).min(DEFAULT_MAX_TOKENS);
        let scoring = Scoring::take(&mut fields, logprobs)?;
        let edit = |request: &mut Request| {
            scoring.apply(request);
            request.score_prompt |= echo && logprobs.is_some();
        };
        Ok((Parameters::parse(fields, prompts, text, Some(limit), edit)?, TextOptions { echo, scoring }))
    }

    fn new(
        TextOptions { echo, scoring }: TextOptions,
        request: &Request,
        tokens: &[u32],
        tokenizer: &Tokenizer,
    ) -> Self {
        let needs_prompt = echo || scoring.answer.is_some();
        let (prompt, offsets) =
            if needs_prompt { prompt_text(&request.prompt, tokens, tokenizer) } else { Default::default() };
        let mut choice = Self {
            offset: prompt.chars().count(),
            text: if echo { prompt } else { String::new() },
            logprobs: scoring.answer.map(|_| Logprobs::default()),
            top_logprobs: scoring.answer.unwrap_or(0),
            prompt_logprobs: scoring.prompt.map(PromptLogprobs::new),
            echoed: if echo && scoring.answer.is_some() { offsets } else { Vec::new() }.into_iter(),
            stream: TextStream::after(tokenizer, tokens),
            prints_special: request.print_special_tokens,
        };
        if let Some(first) = choice.echoed.next() {
            choice.record(tokenizer, tokens[0], None, first);
        }
        choice
    }

    fn opening() -> Option<Value> {
        None
    }

    fn add(&mut self, update: &Update, tokenizer: &Tokenizer) {
        self.prompt_logprobs.iter_mut().for_each(|scores| scores.add(update, tokenizer));
        for score in &update.prompt_scores {
            let Some(offset) = self.echoed.next() else { break };
            self.record(tokenizer, score.token, Some(score), offset);
        }
        for score in &update.scores {
            let offset = self.advance(tokenizer, score.token);
            self.record(tokenizer, score.token, Some(score), offset);
        }
        for part in &update.parts {
            if let Part::Content(text) = part {
                self.text += text;
            }
        }
    }

    fn has_unsent(&self) -> bool {
        !self.text.is_empty() || self.logprobs.as_ref().is_some_and(|logprobs| !logprobs.tokens.is_empty())
    }

    fn take(&mut self, _streamed: bool, _is_last: bool) -> Value {
        json!({ "text": std::mem::take(&mut self.text), "logprobs": self.take_logprobs() })
    }

    fn take_logprobs(&mut self) -> Value {
        json!(self.logprobs.as_mut().map(std::mem::take))
    }

    fn take_prompt_logprobs(&mut self) -> Option<PromptLogprobs> {
        self.prompt_logprobs.take()
    }

    fn stop_reason(&self) -> &'static str {
        "stop"
    }
}
