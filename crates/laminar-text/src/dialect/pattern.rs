//! A small language for markup. Each character stands for itself, except these:
//!
//! | | Matches | Is written as |
//! |---|---|---|
//! | space, newline | any whitespace, or none | itself |
//! | `~` | the same | nothing |
//! | `@` | a tool's name | the name |
//! | `#` | a word, such as an id | |
//! | `%` | a parameter's name | the name |
//! | `(` `)` | what is inside, or nothing; they do not nest | nothing |

use crate::chat::is_name_char;

/// The most characters in a run of whitespace or a name. It bounds the text that is held back, and so the work.
const LONGEST: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Match<'t> {
    /// The text starts with `len` bytes of this markup, which give this name, if any.
    Whole {
        len: usize,
        name: &'t str,
    },
    /// More text will tell.
    Unsure,
    No,
}

/// Matches the start of `text`. If it is the `last` text, nothing is unsure.
pub(crate) fn find<'t>(pattern: &str, text: &'t str, last: bool) -> Match<'t> {
    walk(pattern, text, last, 0, "")
}

fn walk<'t>(pattern: &str, text: &'t str, last: bool, mut len: usize, mut name: &'t str) -> Match<'t> {
    let mut symbols = pattern.chars();
    while let Some(symbol) = symbols.next() {
        let rest = &text[len..];
        let (belongs, may_be_empty): (fn(char) -> bool, _) = match symbol {
            ' ' | '\n' | '~' => (char::is_whitespace, true),
            '@' | '#' => (is_name_char, false),
            '%' => (|c| c != '>' && c != '\n', false),
            ')' => continue,
            '(' => match walk(symbols.as_str(), text, last, len, name) {
                Match::No => {
                    symbols.find(|&symbol| symbol == ')');
                    continue;
                }
                found => return found,
            },
            _ if rest.starts_with(symbol) => {
                len += symbol.len_utf8();
                continue;
            }
            _ => return if rest.is_empty() && !last { Match::Unsure } else { Match::No },
        };
        let run: usize = rest.chars().take(LONGEST).take_while(|&c| belongs(c)).map(char::len_utf8).sum();
        if run == rest.len() && !last {
            return Match::Unsure;
        }
        if run == 0 && !may_be_empty {
            return Match::No;
        }
        if matches!(symbol, '@' | '%') {
            name = &rest[..run];
        }
        len += run;
    }
    Match::Whole { len, name }
}

/// The stretches of a pattern as they are written, each with whether it may be left out. `#` stays as it is.
pub(crate) fn stretches(pattern: &str, name: &str) -> impl Iterator<Item = (String, bool)> {
    let stretches = pattern.split(['(', ')']).enumerate();
    stretches.map(move |(index, stretch)| (stretch.replace('~', "").replace(['@', '%'], name), index % 2 == 1))
}

/// The usual way to write a pattern.
pub(crate) fn spell(pattern: &str, name: &str) -> String {
    stretches(pattern, name).filter(|(_, optional)| !optional).map(|(text, _)| text).collect()
}

/// A regular expression for a pattern, where `@` is one of `names`.
pub(crate) fn regex(pattern: &str, names: &[&str]) -> String {
    let symbols = pattern.chars().map(|symbol| match symbol {
        ' ' | '\n' | '~' => r"[ \t\r\n]*".into(),
        '@' => format!("({})", names.iter().map(|name| escape(name)).collect::<Vec<_>>().join("|")),
        '#' => "[A-Za-z0-9_]+".into(),
        '(' => "(".into(),
        ')' => ")?".into(),
        _ => escape(&symbol.to_string()),
    });
    symbols.collect()
}

/// A regular expression for exactly this text.
pub(crate) fn escape(text: &str) -> String {
    text.chars().map(|c| format!(r"\x{{{:x}}}", u32::from(c))).collect()
}
