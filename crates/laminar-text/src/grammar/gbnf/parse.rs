//! Parses GBNF.

use std::collections::BTreeMap;

use crate::dialect::pattern::escape;

const MAX_NESTING: usize = 24;
const MAX_REPEATS: u32 = 1_000_000;

pub(super) enum Node {
    /// One character, as a regular expression.
    Character(String),
    Rule(String),
    Sequence(Vec<Node>),
    Choice(Vec<Node>),
    Repeat {
        node: Box<Node>,
        min: u32,
        max: Option<u32>,
    },
}

/// The rules of a grammar by name, or what is wrong with it.
pub(super) fn rules(source: &str) -> Result<BTreeMap<String, Node>, String> {
    let mut parser = Parser { rest: source };
    let mut rules = BTreeMap::new();
    while !parser.skip_space().is_empty() {
        let (name, body) = parser.rule().map_err(|problem| {
            let line = source[..source.len() - parser.rest.len()].matches('\n').count() + 1;
            format!("in line {line}, {problem}")
        })?;
        rules.insert(name.into(), body);
    }
    Ok(rules)
}

type Parsed<T> = Result<T, &'static str>;

#[derive(Clone, Copy)]
struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// Skips whitespace and comments, and gives what is left.
    fn skip_space(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n').trim_start();
        }
        self.rest
    }

    /// Takes `text`, if it is next.
    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn eat_after_space(&mut self, text: &str) -> bool {
        self.skip_space();
        self.eat(text)
    }

    fn word(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let text = self.skip_space();
        self.rest = text.trim_start_matches(belongs);
        &text[..text.len() - self.rest.len()]
    }

    fn name(&mut self) -> &'a str {
        self.word(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    }

    /// Takes the name of a rule and its `::=`, if they are next.
    fn head(&mut self) -> Option<&'a str> {
        let name = self.name();
        (!name.is_empty() && self.eat_after_space("::=")).then_some(name)
    }

    fn rule(&mut self) -> Parsed<(&'a str, Node)> {
        let name = self.head().ok_or("a rule must start with a name and `::=`")?;
        Ok((name, self.choice(0)?))
    }

    fn choice(&mut self, depth: usize) -> Parsed<Node> {
        let mut branches = vec![self.sequence(depth)?];
        while self.eat_after_space("|") {
            branches.push(self.sequence(depth)?);
        }
        Ok(Node::Choice(branches))
    }

    fn sequence(&mut self, depth: usize) -> Parsed<Node> {
        let mut items = Vec::new();
        while self.skip_space().starts_with(|c| c != '|' && c != ')') && { *self }.head().is_none() {
            let mut node = self.item(depth)?;
            let mut nesting = depth;
            while let Some((min, max)) = self.repetition()? {
                nesting = deeper(nesting)?;
                node = Node::Repeat { node: Box::new(node), min, max };
            }
            items.push(node);
        }
        Ok(Node::Sequence(items))
    }

    fn item(&mut self, depth: usize) -> Parsed<Node> {
        if self.eat("\"") {
            let mut characters = Vec::new();
            while !self.eat("\"") {
                characters.push(Node::Character(self.character()?));
            }
            Ok(Node::Sequence(characters))
        } else if self.eat("[") {
            self.class()
        } else if self.eat("(") {
            let inner = self.choice(deeper(depth)?)?;
            if self.eat_after_space(")") { Ok(inner) } else { Err("a `(` is not closed") }
        } else if self.eat(".") {
            Ok(Node::Character("(?s:.)".into()))
        } else if self.rest.starts_with(['<', '!']) {
            Err("tokens such as `<think>` are not supported")
        } else {
            match self.name() {
                "" => Err("a name, a string, a class or a `(` is expected"),
                name => Ok(Node::Rule(name.into())),
            }
        }
    }

    fn class(&mut self) -> Parsed<Node> {
        let negation = if self.eat("^") { "^" } else { "" };
        let mut members = String::new();
        while !self.eat("]") {
            members += &self.character()?;
            if !self.rest.starts_with("-]") && self.eat("-") {
                members += &format!("-{}", self.character()?);
            }
        }
        if members.is_empty() { Err("a class is empty") } else { Ok(Node::Character(format!("[{negation}{members}]"))) }
    }

    /// One character of a string or a class, escaped for a regular expression.
    fn character(&mut self) -> Parsed<String> {
        let c = match self.next()? {
            '\\' => match self.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'x' => self.hexadecimal(2)?,
                'u' => self.hexadecimal(4)?,
                'U' => self.hexadecimal(8)?,
                c if c.is_ascii_punctuation() => c,
                _ => return Err("an escape is not known"),
            },
            c => c,
        };
        Ok(escape(&c.to_string()))
    }

    fn next(&mut self) -> Parsed<char> {
        let c = self.rest.chars().next().ok_or("a string or a class is not closed")?;
        self.rest = &self.rest[c.len_utf8()..];
        Ok(c)
    }

    fn hexadecimal(&mut self, digits: usize) -> Parsed<char> {
        let code = self.rest.get(..digits).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let c = code.and_then(char::from_u32).ok_or("an escape names no character")?;
        self.rest = &self.rest[digits..];
        Ok(c)
    }

    /// The least and the most repeats, if an operator is next.
    fn repetition(&mut self) -> Parsed<Option<(u32, Option<u32>)>> {
        const MALFORMED: &str = "a repetition must be `{n}`, `{n,}` or `{n,m}`, with n at most m";
        for (operator, range) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat_after_space(operator) {
                return Ok(Some(range));
            }
        }
        if !self.eat("{") {
            return Ok(None);
        }
        let min = self.word(|c| c.is_ascii_digit()).parse().map_err(|_| MALFORMED)?;
        let max = match self.eat_after_space(",").then(|| self.word(|c| c.is_ascii_digit())) {
            None => Some(min),
            Some("") => None,
            Some(digits) => Some(digits.parse().ok().filter(|max| *max >= min).ok_or(MALFORMED)?),
        };
        if max.unwrap_or(min) > MAX_REPEATS {
            return Err("a repetition is past the limit of 1,000,000");
        }
        if self.eat_after_space("}") { Ok(Some((min, max))) } else { Err(MALFORMED) }
    }
}

fn deeper(depth: usize) -> Parsed<usize> {
    if depth < MAX_NESTING { Ok(depth + 1) } else { Err("groups are nested too deeply") }
}
