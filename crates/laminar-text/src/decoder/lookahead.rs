//! Looks for markup at the start of a text of which more may come.

use crate::dialect::pattern::{Match, find};

/// More text is needed.
pub(super) struct Wait;

/// The length and the name of the markup that starts `text`, if it does.
pub(super) fn starts<'t>(pattern: &str, text: &'t str, at_end: bool) -> Result<Option<(usize, &'t str)>, Wait> {
    match find(pattern, text, at_end) {
        Match::Whole { len, name } => Ok(Some((len, name))),
        Match::Unsure => Err(Wait),
        Match::No => Ok(None),
    }
}

/// The length of the first of these closing patterns that starts `text`. A pattern also counts if the answer ends
/// partway through it.
pub(super) fn ending(patterns: &[&str], text: &str, at_end: bool) -> Result<Option<usize>, Wait> {
    for pattern in patterns {
        if let Some((len, _)) = starts(pattern, text, at_end)? {
            return Ok(Some(len));
        }
        if find(pattern, text, false) == Match::Unsure {
            return Ok(Some(text.len()));
        }
    }
    Ok(None)
}
