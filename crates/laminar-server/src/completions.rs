//! `/v1/completions`.

use laminar_engine::{Job, Prompt, Request, Text, TokenScore, Update};
use laminar_text::{Part, Tokenizer};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::fields::{Fields, Taken};
use crate::order::{MOST_LOGPROBS, Order};
use crate::reply::Choice;

/// The API's default for `max_tokens` on this route.
const LIMIT: usize = 16;
const MOST_PROMPTS: usize = 1024;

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

pub(crate) struct TextChoice {
    text: String,
    logprobs: Option<Logprobs>,
    /// The offsets of the echoed tokens that have no score yet, and of the answer's next token.
    echoed: std::vec::IntoIter<usize>,
    offset: usize,
}

/// A token's text. Part of a character is spelt in bytes, as the API does, so that different tokens stay apart.
fn spell(tokenizer: &Tokenizer, token: u32) -> String {
    String::from_utf8(tokenizer.token_bytes(token)).unwrap_or_else(|error| {
        error.as_bytes().iter().fold("bytes:".into(), |text, byte| format!("{text}\\x{byte:02x}"))
    })
}

/// The characters that start in `bytes`.
fn characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| *byte & 0xc0 != 0x80).count()
}

impl TextChoice {
    fn note(&mut self, tokenizer: &Tokenizer, token: u32, score: Option<&TokenScore>, offset: usize) {
        let Some(logprobs) = &mut self.logprobs else { return };
        let top = |score: &TokenScore| {
            let mut top = Map::new();
            for (token, logprob) in score.top.iter().chain([&(score.token, score.logprob)]) {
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
    const PROMPT: &str = "prompt";
    const ID: &str = "cmpl-";
    const OBJECTS: [&str; 2] = ["text_completion"; 2];
    /// Whether to echo the prompt.
    type Style = bool;

    fn read(mut fields: Fields, text: &Text) -> Taken<(Order, bool)> {
        let prompts = match fields.require("prompt")? {
            Prompts::Text(text) => vec![Prompt::Raw(text)],
            Prompts::Tokens(tokens) => vec![Prompt::Tokens(tokens)],
            Prompts::Texts(texts) => texts.into_iter().map(Prompt::Raw).collect(),
            Prompts::Lists(lists) => lists.into_iter().map(Prompt::Tokens).collect(),
        };
        if prompts.len() > MOST_PROMPTS {
            return Err(fields.invalid("prompt", format_args!("has more than {MOST_PROMPTS} prompts")));
        }
        let (echo, logprobs) = (fields.flag("echo")?, fields.count("logprobs", 0..=MOST_LOGPROBS)?);
        fields.only("suffix", "")?;
        let edit = |request: &mut Request| {
            request.limit = request.limit.or(Some(LIMIT));
            (request.logprobs, request.score_prompt) = (logprobs, echo && logprobs.is_some());
        };
        Ok((Order::read(fields, prompts, text, edit)?, echo))
    }

    fn new(echo: bool, request: &Request, job: &Job, tokenizer: &Tokenizer) -> Self {
        let spelt: Vec<_> = job.prompt().iter().map(|token| tokenizer.token_bytes(*token)).collect();
        let text = match &request.prompt {
            Prompt::Raw(text) => text.clone(),
            _ => String::from_utf8_lossy(&spelt.concat()).into_owned(),
        };
        // Counted back from the end, since a BOS or a space that the tokenizer puts first is not in the text.
        let offset = text.chars().count();
        let back = spelt.iter().rev().scan(offset, |at, bytes| {
            *at = at.saturating_sub(characters(bytes));
            Some(*at)
        });
        let mut echoed = Vec::from_iter(back.filter(|_| request.score_prompt));
        echoed.reverse();
        let (text, logprobs) = (if echo { text } else { String::new() }, request.logprobs.map(|_| Logprobs::default()));
        let mut choice = Self { text, logprobs, echoed: echoed.into_iter(), offset };
        if let Some(first) = choice.echoed.next() {
            choice.note(tokenizer, job.prompt()[0], None, first);
        }
        choice
    }

    fn add(&mut self, update: &Update, tokenizer: &Tokenizer) {
        for score in &update.prompt_scores {
            let offset = self.echoed.next().unwrap_or_default();
            self.note(tokenizer, score.token, Some(score), offset);
        }
        for score in &update.scores {
            self.note(tokenizer, score.token, Some(score), self.offset);
            let is_printed = !tokenizer.is_special(score.token);
            self.offset += if is_printed { characters(&tokenizer.token_bytes(score.token)) } else { 0 };
        }
        self.text.extend(
            update.parts.iter().filter_map(|part| if let Part::Content(text) = part { Some(&**text) } else { None }),
        );
    }

    fn has_news(&self) -> bool {
        !self.text.is_empty() || self.logprobs.as_ref().is_some_and(|logprobs| !logprobs.tokens.is_empty())
    }

    fn take(&mut self, _streamed: bool) -> Value {
        json!({ "text": std::mem::take(&mut self.text), "logprobs": self.logprobs.as_mut().map(std::mem::take) })
    }

    fn whole_reason(&self) -> &'static str {
        "stop"
    }
}
