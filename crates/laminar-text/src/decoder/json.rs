//! Reads a call's JSON arguments, whether they are an object or a string that holds one.

use std::mem::take;

use crate::dialect::json::Mender;

/// Arguments whose `{` has been read.
#[derive(Debug)]
pub(super) struct JsonArguments {
    pub mender: Mender,
    /// Whether the object stands in a string, so that its text is escaped once more.
    pub is_quoted: bool,
    after_backslash: bool,
}

impl JsonArguments {
    pub fn new(is_quoted: bool) -> Self {
        Self { mender: Mender::new('{'), is_quoted, after_backslash: false }
    }

    /// Reads `c`, or closes the arguments and gives false if it starts the markup after them.
    pub fn push(&mut self, c: char, out: &mut String) -> bool {
        if take(&mut self.after_backslash) {
            match c {
                '"' | '\\' | '/' => self.mender.push(c, out),
                'n' => self.mender.push('\n', out),
                'r' => self.mender.push('\r', out),
                't' => self.mender.push('\t', out),
                _ => ['\\', c].into_iter().for_each(|c| self.mender.push(c, out)),
            }
        } else if self.is_quoted && c == '\\' {
            self.after_backslash = true;
        } else if matches!(c, '<' | '`') && !self.mender.is_in_string() {
            self.mender.close(out);
            return false;
        } else {
            self.mender.push(c, out);
        }
        true
    }
}
