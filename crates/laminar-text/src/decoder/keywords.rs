//! Reads a call's list of keywords, and writes it as the fields of a JSON object whose `{` has been written.

use super::lookahead::{Wait, starts};
use crate::dialect::json::{Mender, write_escaped};
use crate::dialect::keywords::Keywords;

/// Turns the list's punctuation into JSON's, and leaves bare keys and Python's values to the mender.
#[derive(Debug)]
pub(super) struct KeywordArguments {
    keywords: &'static Keywords,
    pub mender: Mender,
    /// Whether a string without escapes is open.
    in_raw_string: bool,
    open_tuples: usize,
}

impl KeywordArguments {
    pub fn new(keywords: &'static Keywords) -> Self {
        Self { keywords, mender: Mender::new('{'), in_raw_string: false, open_tuples: 0 }
    }

    /// Takes a quote or the character `next` from the start of `text`, and gives the length taken. Markup after the
    /// list closes it, and is not taken.
    pub fn step(&mut self, text: &str, next: char, at_end: bool, out: &mut String) -> Result<usize, Wait> {
        let in_string = self.mender.is_in_string();
        if let Some(quote) = self.keywords.quote.filter(|_| self.in_raw_string || !in_string)
            && let Some((len, _)) = starts(quote, text, at_end)?
        {
            self.in_raw_string = !self.in_raw_string;
            self.mender.push('"', out);
            return Ok(len);
        }
        let mut json = String::new();
        match next {
            _ if self.in_raw_string => write_escaped(next, &mut json),
            _ if in_string => json.push(next),
            '<' => {
                self.mender.close(out);
                return Ok(0);
            }
            ',' => json += if self.keywords.comma.ends_with(' ') { "," } else { ", " },
            '(' if !self.mender.is_after_quote() => {
                self.open_tuples += 1;
                json.push('[');
            }
            ')' if self.open_tuples > 0 => {
                self.open_tuples -= 1;
                json.push(']');
            }
            _ if next == self.keywords.assign => json += ": ",
            _ if next == self.keywords.close => json.push('}'),
            _ => json.push(next),
        }
        json.chars().for_each(|c| self.mender.push(c, out));
        Ok(next.len_utf8())
    }
}
