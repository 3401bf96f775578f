//! Puts the errors of `llguidance` in words that a client can act on.

use std::fmt::Display;

use crate::TextError;

pub(super) const TOO_COMPLEX: &str = "it is too complex";
const DEAD_END: &str =
    "it reaches a point from which no text can go on, as a rule or a `$ref` that is only itself does";

/// Words in a message of `llguidance`, and what the message then means.
const MEANINGS: [(&str, &str); 14] = [
    ("NoExtension", DEAD_END),
    ("TooComplex", TOO_COMPLEX),
    ("lexer error: ", TOO_COMPLEX),
    ("Too many items", TOO_COMPLEX),
    ("Current row has", TOO_COMPLEX),
    ("too many expressions", TOO_COMPLEX),
    ("too many states", TOO_COMPLEX),
    ("Unable to determine if regex", TOO_COMPLEX),
    ("fuel", TOO_COMPLEX),
    ("too big (limit", TOO_COMPLEX),
    ("stack level exceeded", TOO_COMPLEX),
    ("panic", TOO_COMPLEX),
    ("oneOf constraints are not", "the branches of a `oneOf` may overlap, so write it as `anyOf`"),
    ("look-around", "a pattern looks ahead or behind, which is not supported"),
];

pub(super) fn failure(cause: impl Display) -> TextError {
    TextError::Grammar(cause.to_string())
}

/// An error's message, without the lines that quote the generated grammar.
pub(super) fn in_plain_words(error: impl Display) -> String {
    let message = error.to_string();
    let quotes = |line: &str| line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|');
    let lines = message
        .lines()
        .take_while(|line| !quotes(line) && !line.starts_with("<non-verbose") && !line.starts_with("<backtrace"));
    let message = lines.map(str::trim).collect::<Vec<_>>().join(" ");
    if let Some((_, meaning)) = MEANINGS.iter().find(|(words, _)| message.contains(words)) {
        return (*meaning).into();
    }
    let located = message.strip_prefix("at ").and_then(|rest| rest.split_once("): "));
    let cause = located.map_or(message.as_str(), |(_, cause)| cause).trim();
    let cause = cause.strip_prefix("failed to compile JSON schema: ").unwrap_or(cause);
    cause.replace("Unimplemented keys:", "these keywords are not supported:").chars().take(500).collect()
}
