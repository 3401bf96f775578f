//! Reads JSON as models write it, one character at a time, and writes valid JSON.
//!
//! Valid JSON passes unchanged. What has been written is always the start of a valid document, so it can be streamed
//! and closed at any point. The slips that are mended are raw control characters, stray quotes and unknown escapes in
//! strings; Python's quotes and words; bare keys; and commas, colons and brackets that are missing or spare.

use std::mem::take;

use serde::de::IgnoredAny;
use serde_json::Value;

/// Mends one object or array.
#[derive(Debug)]
pub(crate) struct Mender {
    /// The closing bracket of each open container.
    open: Vec<char>,
    expected: Expected,
    token: Token,
    /// Whitespace and a comma, which wait until it is known that another item follows.
    gap: String,
    /// Whether a bare word has been taken for a string, which a reader might doubt.
    has_guessed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Expected {
    /// The first item of a container.
    First,
    /// A comma and another item.
    Next,
    Colon,
    /// The value after a colon.
    Value,
}

#[derive(Debug, Default)]
enum Token {
    #[default]
    None,
    /// Inside a string, perhaps partway through an escape.
    Text { quote: char, escape: String },
    /// After a quote that ends the string, unless more of its text follows.
    Quote { quote: char, space: String },
    /// A number or a word without quotes.
    Word(String),
}

impl Mender {
    /// Starts after the `opening` bracket, which the caller writes.
    pub fn new(opening: char) -> Self {
        let open = vec![if opening == '[' { ']' } else { '}' }];
        Self { open, expected: Expected::First, token: Token::None, gap: String::new(), has_guessed: false }
    }

    pub fn is_closed(&self) -> bool {
        self.open.is_empty()
    }

    pub fn is_in_string(&self) -> bool {
        matches!(self.token, Token::Text { .. })
    }

    /// Whether a quote has come that may or may not have ended a string.
    pub fn is_after_quote(&self) -> bool {
        matches!(self.token, Token::Quote { .. })
    }

    /// Reads `c`, and appends to `out` what is then certain.
    pub fn push(&mut self, c: char, out: &mut String) {
        match take(&mut self.token) {
            Token::None => self.between_tokens(c, out),
            Token::Text { quote, escape } => self.in_string(quote, escape, c, out),
            Token::Quote { quote, mut space } if is_space(c) => {
                space.push(c);
                self.token = Token::Quote { quote, space };
            }
            Token::Quote { quote, space } => {
                let starts_another = c == quote && !space.is_empty();
                if matches!(c, ',' | ':' | '}' | ']') || starts_another {
                    out.push('"');
                    self.gap = space;
                } else {
                    [quote].into_iter().chain(space.chars()).for_each(|c| write_escaped(c, out));
                    self.token = Token::Text { quote, escape: String::new() };
                }
                self.push(c, out);
            }
            Token::Word(word) => {
                if matches!(c, ',' | '}' | ']' | '"' | '\n') || c == ':' && self.expected == Expected::Colon {
                    self.write_word(&word, out);
                    self.between_tokens(c, out);
                } else {
                    self.token = Token::Word(word + c.encode_utf8(&mut [0; 4]));
                }
            }
        }
    }

    /// Ends the document where it stands, as valid JSON.
    pub fn close(&mut self, out: &mut String) {
        match take(&mut self.token) {
            Token::None => {}
            Token::Text { .. } | Token::Quote { .. } => out.push('"'),
            Token::Word(word) => self.write_word(&word, out),
        }
        self.gap.clear();
        while !self.is_closed() {
            self.close_container(out);
        }
    }

    /// Writes what was held back, and leaves the document open.
    pub fn cut(&mut self, out: &mut String) {
        match take(&mut self.token) {
            Token::None => *out += &take(&mut self.gap),
            Token::Text { escape: held, .. } | Token::Word(held) => *out += &held,
            Token::Quote { .. } => out.push('"'),
        }
    }

    fn between_tokens(&mut self, c: char, out: &mut String) {
        let wants_key = self.open.last() == Some(&'}') && matches!(self.expected, Expected::First | Expected::Next);
        match c {
            _ if is_space(c) => self.gap.push(c),
            ',' if self.expected == Expected::Value => {
                self.start_item(out);
                *out += "null";
                self.gap.push(c);
            }
            ',' if self.expected == Expected::Next && !self.gap.contains(',') => self.gap.push(c),
            ':' if self.expected == Expected::Colon => {
                *out += &take(&mut self.gap);
                out.push(c);
                self.expected = Expected::Value;
            }
            '}' | ']' if self.open.contains(&c) => {
                *out += &take(&mut self.gap).replace(',', "");
                while self.close_container(out) != c {}
            }
            '{' | '[' if !wants_key => {
                self.start_item(out);
                out.push(c);
                self.open.push(if c == '{' { '}' } else { ']' });
                self.expected = Expected::First;
            }
            ',' | ':' | '{' | '[' | '}' | ']' => {}
            _ => {
                self.start_item(out);
                if wants_key {
                    self.expected = Expected::Colon;
                }
                if matches!(c, '"' | '\'') {
                    out.push('"');
                    self.token = Token::Text { quote: c, escape: String::new() };
                } else {
                    self.token = Token::Word(c.into());
                }
            }
        }
    }

    /// Writes what goes before a key or a value.
    fn start_item(&mut self, out: &mut String) {
        match self.expected {
            Expected::Next if !self.gap.contains(',') => out.push(','),
            Expected::Colon => out.push(':'),
            _ => {}
        }
        *out += &take(&mut self.gap);
        self.expected = Expected::Next;
    }

    fn close_container(&mut self, out: &mut String) -> char {
        match self.expected {
            Expected::Colon => *out += ": null",
            Expected::Value => *out += "null",
            Expected::First | Expected::Next => {}
        }
        self.expected = Expected::Next;
        let bracket = self.open.pop().unwrap_or_default();
        out.push(bracket);
        bracket
    }

    fn in_string(&mut self, quote: char, mut escape: String, c: char, out: &mut String) {
        // A character past U+FFFF is written as two escapes, neither of which is valid alone.
        let continues_escape = match escape.len() {
            0 | 6 => c == '\\',
            1 => "\"\\/bfnrtu".contains(c),
            7 => c == 'u',
            _ => c.is_ascii_hexdigit(),
        };
        if continues_escape {
            escape.push(c);
            if serde_json::from_str::<String>(&format!("\"{escape}\"")).is_ok() {
                *out += &take(&mut escape);
            }
        } else if escape == "\\" && c == '\'' {
            escape.clear();
            out.push(c);
        } else if !escape.is_empty() {
            // What is no escape is text. A backslash after half of a pair starts an escape of its own.
            let next = if escape.len() == 7 { escape.split_off(6) } else { String::new() };
            escape.chars().for_each(|c| write_escaped(c, out));
            return self.in_string(quote, next, c, out);
        } else if c == quote {
            self.token = Token::Quote { quote, space: String::new() };
            return;
        } else {
            write_escaped(c, out);
        }
        if escape.len() == 12 {
            take(&mut escape).chars().for_each(|c| write_escaped(c, out));
        }
        self.token = Token::Text { quote, escape };
    }

    fn write_word(&mut self, spaced: &str, out: &mut String) {
        let word = spaced.trim_end_matches(is_space);
        self.gap = spaced[word.len()..].into();
        let json = from_python(word);
        if self.expected != Expected::Colon && serde_json::from_str::<IgnoredAny>(json).is_ok() {
            *out += json;
        } else {
            self.has_guessed = true;
            *out += &Value::from(word).to_string();
        }
    }
}

fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '\r')
}

/// Appends `c` as it stands inside a JSON string.
pub(crate) fn write_escaped(c: char, out: &mut String) {
    if c >= ' ' && c != '"' && c != '\\' {
        return out.push(c);
    }
    let quoted = Value::from(c.to_string()).to_string();
    *out += &quoted[1..quoted.len() - 1];
}

/// JSON's word for one of Python's, with which templates write earlier calls. Any other text stays.
pub(crate) fn from_python(word: &str) -> &str {
    match word {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        other => other,
    }
}

/// The valid JSON for the object or array that starts `text`, and whether that is all of `text` beyond doubt.
pub(crate) fn mend(text: &str) -> Option<(String, bool)> {
    let mut characters = text.trim().chars();
    let opening = characters.next().filter(|c| matches!(c, '{' | '['))?;
    let mut mender = Mender::new(opening);
    let mut json = String::from(opening);
    while !mender.is_closed()
        && let Some(c) = characters.next()
    {
        mender.push(c, &mut json);
    }
    let is_certain = mender.is_closed() && !mender.has_guessed && characters.next().is_none();
    mender.close(&mut json);
    Some((json, is_certain))
}
