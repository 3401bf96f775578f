//! Tool call formats and reasoning tags: the markup in which models write their answers. The decoder, the grammar and
//! the template all read it here.
//!
//! Every piece of markup is a [`pattern`]. Of several, the first is the one that the models were trained on and that a
//! grammar forces; the others are variations that the decoder accepts too.

mod formats;
pub(crate) mod json;
pub(crate) mod keywords;
pub(crate) mod pattern;
pub(crate) mod xml;

pub(crate) use formats::{FORMATS, HERMES};
use keywords::Keywords;
use xml::Tags;

/// The markup that one answer may have.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dialect {
    pub thinking: Option<&'static Thinking>,
    /// Whether the prompt has opened the reasoning.
    pub opened: bool,
    pub calls: Option<&'static CallFormat>,
}

/// Reasoning stands between `open` and `close`, before any content.
#[derive(Debug)]
pub(crate) struct Thinking {
    pub open: &'static str,
    pub close: &'static str,
    /// In harmony an answer is a series of messages, and this starts each but the first. It is empty elsewhere.
    pub next: &'static str,
    /// The tags around content. The first is the one that starts content.
    pub content: &'static [&'static str],
}

pub(crate) static THINKING: [Thinking; 4] = [
    Thinking {
        open: "<|channel|>analysis<|message|>",
        close: "<|end|>",
        next: "<|start|>assistant",
        content: &["<|channel|>final<|message|>", "<|channel|>#~⟨<|constrain|>⟩~⟨#⟩<|message|>"],
    },
    Thinking { open: "<think>", close: "</think>", next: "", content: &[] },
    Thinking { open: "[THINK]", close: "[/THINK]", next: "", content: &[] },
    Thinking { open: "<|channel>thought", close: "<channel|>", next: "", content: &[] },
];

/// Granite 3.3 also wraps its content, when its prompt asks for [`WRAPPED_CUE`].
pub(crate) static WRAPPED: Thinking =
    Thinking { open: "<think>", close: "</think>", next: "", content: &["<response>", "</response>"] };
pub(crate) const WRAPPED_CUE: &str = "<response></response>";

/// Calls are written as `open head arguments tail`, then `between head arguments tail` for each other, then `close`.
#[derive(Debug)]
pub(crate) struct CallFormat {
    pub name: &'static str,
    pub open: &'static str,
    /// What the models are known to write in place of `open`.
    pub misspelt: Option<&'static str>,
    /// The patterns that start one call, each with the form of the arguments after it.
    pub heads: &'static [(&'static str, Arguments)],
    pub tails: &'static [&'static str],
    /// `None` if the models make one call in an answer.
    pub between: Option<&'static str>,
    pub close: &'static str,
    /// Whether calls are read only before any content, because no marker tells a call from content.
    pub only_before_content: bool,
    /// The words by which a template that lists tools, but writes no calls, is known to be for this format.
    pub cue: Option<&'static str>,
    /// The pattern of a call's id, if the models read the tool's name from it.
    pub id: Option<&'static str>,
}

/// What follows a head.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arguments {
    Json,
    /// A JSON object, and then [`LATE_NAME`].
    JsonThenName,
    Xml(&'static Tags),
    /// The head ends with their opening bracket.
    Keywords(&'static Keywords),
    /// Nothing, not even a tail.
    Absent,
}

/// The end of a call whose name comes after its arguments.
pub(crate) const LATE_NAME: &str = r#"~, "name"~: "@"~}"#;

impl CallFormat {
    /// The one marker that tells content from the calls after it, if there is such a marker.
    pub fn trigger(&self) -> Option<&'static str> {
        self.open.split(['~', '\n', '⟨']).next().filter(|trigger| !trigger.is_empty() && !self.only_before_content)
    }

    /// The head that the models were trained on, and the form of the arguments after it.
    pub fn usual_head(&self) -> (&'static str, Arguments) {
        self.heads[0]
    }

    /// Arguments, given as JSON, as they follow the usual head.
    pub fn write_arguments(&self, json: &str) -> String {
        match self.usual_head() {
            (_, Arguments::Keywords(keywords)) => keywords.write(json),
            _ => json.into(),
        }
    }

    /// Calls, given as names and written arguments, as the model would write them.
    pub fn write<'a>(&self, calls: impl Iterator<Item = (&'a str, &'a str)>) -> String {
        let (head, _) = self.usual_head();
        let spell = |markup| pattern::spell(markup, "");
        let calls = calls.enumerate().map(|(number, (name, arguments))| {
            pattern::spell_numbered(head, name, number) + arguments + &spell(self.tails[0])
        });
        spell(self.open) + &calls.collect::<Vec<_>>().join(&spell(self.between.unwrap_or("\n"))) + &spell(self.close)
    }
}

/// What goes around a tool's result, in Hermes' templates and in Laminar's stand-in for them.
pub(crate) const RESULT: [&str; 2] = ["<tool_response>", "</tool_response>"];

/// Whether a token's text is part of the markup of any dialect's answers.
pub(crate) fn is_in_answers(token: &str) -> bool {
    THINKING.iter().any(|thinking| Dialect { thinking: Some(thinking), ..Dialect::default() }.uses(token))
        || FORMATS.iter().any(|format| Dialect { calls: Some(format), ..Dialect::default() }.uses(token))
}

/// Whether a token's text is a whole tag of any dialect's answers or results.
pub(crate) fn is_marker(token: &str) -> bool {
    token.starts_with(['<', '[']) && token.ends_with(['>', ']']) && (is_in_answers(token) || RESULT.contains(&token))
}

impl Dialect {
    /// Whether a special token's text is part of this markup.
    pub fn uses(&self, token: &str) -> bool {
        let thinking = self.thinking.iter().flat_map(|thinking| {
            [thinking.open, thinking.close, thinking.next].into_iter().chain(thinking.content.iter().copied())
        });
        let calls = self.calls.iter().flat_map(|format| {
            let within = match format.usual_head() {
                (_, Arguments::Xml(tags)) => vec![tags.open, tags.close],
                (_, Arguments::Keywords(keywords)) => Vec::from_iter(keywords.quote),
                _ => Vec::new(),
            };
            let heads = format.heads.iter().map(|(head, _)| *head);
            heads.chain([format.open, format.close]).chain(format.misspelt).chain(within)
        });
        thinking.chain(calls).any(|markup| markup.contains(token))
    }
}
