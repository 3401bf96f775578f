//! The streaming parser of tool calls and reasoning. It takes the markup out of an answer's text.
//!
//! Each step takes one character or one piece of markup, and waits while it cannot tell which is next. So the outcome
//! does not depend on how the text arrives.

use std::mem::take;
use std::sync::Arc;

use super::json::JsonArguments;
use super::keywords::KeywordArguments;
use super::lookahead::{Wait, ending, starts};
use super::output::Output;
use super::xml::{Reading, XmlArguments};
use crate::ChatPrompt;
use crate::chat::Tool;
use crate::dialect::{Arguments, CallFormat, Dialect, HERMES, LATE_NAME};

#[derive(Debug)]
pub(super) struct Parser {
    dialect: Dialect,
    format: &'static CallFormat,
    tools: Arc<[Tool]>,
    /// The patterns that start an answer's first call.
    first_heads: Vec<(String, Arguments)>,
    /// The patterns that start each call after the first.
    later_heads: Vec<(String, Arguments)>,
    state: State,
    /// Bytes of the answer's text that have been taken.
    offset: usize,
    /// Text that may be the start of markup.
    unread: String,
    /// Whitespace that is held back, and dropped if markup follows it.
    space: String,
    has_content: bool,
    /// Whether only whitespace has come since the latest markup.
    after_markup: bool,
    is_constrained: bool,
    /// A call that has no name yet.
    nameless: Option<Nameless>,
    /// The reasoning since a call began in it. It is a call only if the model ends its answer without closing the reasoning.
    tentative: String,
}

#[derive(Debug)]
struct Nameless {
    /// As the model wrote it, in case it is no call.
    text: String,
    arguments: String,
}

#[derive(Debug)]
enum State {
    Content,
    Reasoning,
    Json(JsonArguments),
    /// After arguments that stand in a string, where its closing quote is due.
    ClosingQuote,
    /// After the arguments of a nameless call.
    LateName,
    Xml {
        tool: usize,
        arguments: XmlArguments,
    },
    Keywords(KeywordArguments),
    /// After a call's arguments.
    Tail,
    /// After a call, where another may start.
    Between,
}

impl Parser {
    pub fn new(prompt: &ChatPrompt) -> Self {
        let dialect = prompt.dialect;
        let heads = |before: Option<&str>| {
            let Some(before) = before else { return Vec::new() };
            let heads = dialect.calls.iter().flat_map(|format| format.heads);
            let heads = heads.flat_map(|&(head, arguments)| match arguments {
                // The object may stand in a string.
                Arguments::Json | Arguments::JsonThenName => {
                    ["{", "\"{"].map(|opening| (format!("{before}{head}{opening}"), arguments)).to_vec()
                }
                // Whitespace after a head need not delay the call.
                _ => vec![(format!("{before}{}", head.trim_end()), arguments)],
            });
            heads.collect::<Vec<_>>()
        };
        let format = dialect.calls.unwrap_or(&HERMES);
        // A grammar reads a misspelt call as content, and so does not hold it to its schema.
        let misspelt = format.misspelt.filter(|_| !prompt.constrains());
        Self {
            dialect,
            format,
            tools: prompt.tools.clone(),
            first_heads: [heads(Some(format.open)), heads(misspelt)].concat(),
            later_heads: heads(format.between),
            state: if dialect.opened { State::Reasoning } else { State::Content },
            offset: 0,
            unread: String::new(),
            space: String::new(),
            has_content: false,
            after_markup: dialect.opened,
            is_constrained: prompt.constrains(),
            nameless: None,
            tentative: String::new(),
        }
    }

    /// Reads more of the answer. With `at_end` no more will come, so nothing is held back.
    pub fn read(&mut self, text: &str, at_end: bool, output: &mut Output) {
        let unread = take(&mut self.unread) + text;
        let mut rest = unread.as_str();
        while let Some(next) = rest.chars().next()
            && let Ok(len) = self.step(rest, next, at_end, output)
        {
            rest = &rest[len..];
            self.offset += len;
        }
        self.unread = rest.into();
    }

    pub fn is_reasoning(&self) -> bool {
        matches!(self.state, State::Reasoning)
    }

    /// Gives out the content that was held back in case markup followed.
    pub fn release_content(&mut self, output: &mut Output) {
        if matches!(self.state, State::Content) && (self.has_content || !self.unread.is_empty()) {
            let unread = take(&mut self.unread);
            self.offset += unread.len();
            self.content(&unread, self.offset, output);
        }
    }

    /// Gives out what is still held. If a limit `is_cut`ting the answer short, arguments stay unclosed, or they would pass
    /// for whole ones.
    pub fn end(&mut self, is_cut: bool, output: &mut Output) {
        if !self.tentative.is_empty() && !is_cut {
            let calls = take(&mut self.tentative);
            self.offset -= calls.len();
            self.enter(State::Content, 0);
            self.read(&calls, true, output);
        }
        self.release_tentative(output);
        let space = take(&mut self.space);
        if let Some(nameless) = self.nameless.take() {
            return output.content(&(space + &nameless.text), self.offset);
        }
        let mut rest = String::new();
        match &mut self.state {
            State::Content if !self.after_markup => output.content(&space, self.offset),
            State::Json(JsonArguments { mender, .. }) | State::Keywords(KeywordArguments { mender, .. }) => {
                if is_cut {
                    mender.cut(&mut rest)
                } else {
                    mender.close(&mut rest)
                }
            }
            State::Xml { arguments, .. } if is_cut => arguments.cut(&mut rest),
            State::Xml { arguments, .. } => arguments.close(&mut rest),
            _ => {}
        }
        output.arguments(&rest);
    }

    /// Takes some of `text`, whose first character is `c`, or changes state. Gives the length taken.
    fn step(&mut self, text: &str, c: char, at_end: bool, output: &mut Output) -> Result<usize, Wait> {
        let next = &text[..c.len_utf8()];
        let mut json = String::new();
        match &mut self.state {
            State::Content | State::Reasoning if c.is_whitespace() && self.tentative.is_empty() => self.space += next,
            State::Content => match self.markup(text, at_end, output)? {
                Some(len) => return Ok(len),
                None => self.content(next, self.offset + next.len(), output),
            },
            State::Reasoning => {
                if let Some(thinking) = self.dialect.thinking
                    && let Some((len, _)) = starts(thinking.close, text, at_end)?
                {
                    self.release_tentative(output);
                    return Ok(self.enter(State::Content, len));
                }
                if !self.tentative.is_empty() || self.starts_call(text, at_end)? {
                    self.tentative += next;
                } else {
                    self.reasoning(next, output);
                }
            }
            State::Json(arguments) => {
                let taken = if arguments.push(c, &mut json) { next } else { "" };
                if arguments.mender.is_closed() {
                    self.state = if arguments.is_quoted { State::ClosingQuote } else { self.after_arguments() };
                }
                match &mut self.nameless {
                    Some(nameless) => {
                        nameless.text += taken;
                        nameless.arguments += &json;
                    }
                    None => output.arguments(&json),
                }
                return Ok(taken.len());
            }
            State::ClosingQuote => {
                let taken = if c == '"' { next } else { "" };
                self.nameless.iter_mut().for_each(|nameless| nameless.text += taken);
                self.state = self.after_arguments();
                return Ok(taken.len());
            }
            State::LateName => {
                let found = starts(LATE_NAME, text, at_end)?.filter(|(_, name)| self.tool(name).is_some());
                match (self.nameless.take(), found) {
                    (Some(nameless), Some((len, name))) => {
                        output.call(name);
                        output.arguments(&nameless.arguments);
                        return Ok(self.enter(State::Between, len));
                    }
                    (Some(nameless), None) => self.content(&nameless.text, self.offset, output),
                    (None, _) => {}
                }
                self.state = State::Content;
                return Ok(0);
            }
            State::Xml { tool, arguments } => {
                let schema = &self.tools[*tool].parameters;
                let reading = Reading { schema, is_constrained: self.is_constrained, at_end };
                let len = arguments.step(text, c, reading, &mut json)?;
                output.arguments(&json);
                return Ok(if arguments.is_closed { self.enter(State::Tail, len) } else { len });
            }
            State::Keywords(arguments) => {
                let len = arguments.step(text, c, at_end, &mut json)?;
                output.arguments(&json);
                return Ok(if arguments.mender.is_closed() { self.enter(State::Tail, len) } else { len });
            }
            State::Tail => {
                let len = ending(self.format.tails, text, at_end)?;
                return Ok(self.enter(State::Between, len.unwrap_or(0)));
            }
            State::Between => {
                if let Some(len) = self.call(true, text, at_end, output)? {
                    return Ok(len);
                }
                let len = ending(&[self.format.close], text, at_end)?;
                return Ok(self.enter(State::Content, len.unwrap_or(0)));
            }
        }
        Ok(next.len())
    }

    /// Changes state after `len` bytes of markup.
    fn enter(&mut self, state: State, len: usize) -> usize {
        self.state = state;
        self.space.clear();
        self.after_markup = true;
        len
    }

    fn after_arguments(&self) -> State {
        if self.nameless.is_some() { State::LateName } else { State::Tail }
    }

    /// Gives out `text` as reasoning, with the whitespace before it.
    fn reasoning(&mut self, text: &str, output: &mut Output) {
        let space = take(&mut self.space);
        output.reasoning(if take(&mut self.after_markup) { "" } else { &space });
        output.reasoning(text);
    }

    /// Gives out as reasoning what might have been a call.
    fn release_tentative(&mut self, output: &mut Output) {
        let tentative = take(&mut self.tentative);
        if !tentative.is_empty() {
            self.reasoning(tentative.trim_end(), output);
        }
    }

    /// Whether `text` starts with a call that a marker sets apart from prose.
    fn starts_call(&self, text: &str, at_end: bool) -> Result<bool, Wait> {
        for (head, arguments) in self.first_heads.iter().filter(|_| !self.format.only_before_content) {
            if let Some((_, name)) = starts(head, text, at_end)?
                && (*arguments == Arguments::JsonThenName || self.tool(name).is_some())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives out `text`, which ends at the offset `end`, with the whitespace before it.
    fn content(&mut self, text: &str, end: usize, output: &mut Output) {
        let space = take(&mut self.space);
        if self.has_content || !self.after_markup {
            output.content(&space, end - text.len());
        }
        output.content(text, end);
        self.has_content = true;
        self.after_markup = false;
    }

    fn tool(&self, name: &str) -> Option<usize> {
        self.tools.iter().position(|tool| tool.name == name)
    }

    /// Takes the markup that starts `text` amid content, if any does.
    fn markup(&mut self, text: &str, at_end: bool, output: &mut Output) -> Result<Option<usize>, Wait> {
        if let Some(thinking) = self.dialect.thinking {
            let has_messages = !thinking.next.is_empty();
            if (has_messages || !self.has_content)
                && let Some((len, _)) = starts(thinking.open, text, at_end)?
            {
                return Ok(Some(self.enter(State::Reasoning, len)));
            }
            let separators = [&thinking.next, &thinking.close].into_iter().filter(|_| has_messages);
            for frame in thinking.content.iter().chain(separators) {
                if let Some((len, _)) = starts(frame, text, at_end)? {
                    return Ok(Some(self.enter(State::Content, len)));
                }
            }
        }
        if self.format.only_before_content && self.has_content {
            Ok(None)
        } else {
            self.call(false, text, at_end, output)
        }
    }

    /// Takes the head of a call, if one starts `text` and names a tool of the chat.
    fn call(&mut self, later: bool, text: &str, at_end: bool, output: &mut Output) -> Result<Option<usize>, Wait> {
        for (head, arguments) in if later { &self.later_heads } else { &self.first_heads } {
            let Some((len, name)) = starts(head, text, at_end)? else { continue };
            let json = || State::Json(JsonArguments::new(head.ends_with("\"{")));
            let (state, opening) = match (arguments, self.tool(name)) {
                (Arguments::JsonThenName, _) => {
                    self.nameless = Some(Nameless { text: text[..len].into(), arguments: "{".into() });
                    self.state = json();
                    return Ok(Some(len));
                }
                (_, None) => continue,
                (Arguments::Json, _) => (json(), "{"),
                (Arguments::Xml(tags), Some(tool)) => (State::Xml { tool, arguments: XmlArguments::new(tags) }, "{"),
                (Arguments::Keywords(keywords), _) => (State::Keywords(KeywordArguments::new(keywords)), "{"),
                (Arguments::Absent, _) => (State::Between, "{}"),
            };
            output.call(name);
            output.arguments(opening);
            return Ok(Some(self.enter(state, len)));
        }
        Ok(None)
    }
}
