//! Text to ids, where some of the text only spells a marker and must not become one.
//!
//! A marker is an added token that gives a prompt its structure. The `tokenizers` crate reads either all added tokens
//! or no special ones, so its steps are run here one by one.

use std::collections::BTreeSet;
use std::ops::Range;

use tokenizers::{Model, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};

/// Unassigned characters, which no normalizer changes.
const UNASSIGNED: Range<char> = '\u{40000}'..'\u{e0000}';

/// Says which of the added tokens in a text must be encoded as ordinary text.
pub(crate) struct Quoting<'a> {
    /// Whether the token with this id is a marker.
    pub is_marker: &'a dyn Fn(u32) -> bool,
    /// Whether a marker at these bytes is ordinary text.
    pub is_quoted: &'a dyn Fn(Range<usize>) -> bool,
}

/// The ids of `text`.
pub(super) fn ids(encoder: &tokenizers::Tokenizer, text: &str, quoting: &Quoting) -> tokenizers::Result<Vec<u32>> {
    let mut pieces = split_at_added_tokens(encoder, text, quoting)?;
    if let Some(pre_tokenizer) = encoder.get_pre_tokenizer() {
        pre_tokenizer.pre_tokenize(&mut pieces)?;
    }
    let mut ids = Vec::new();
    for (word, _, added) in pieces.get_splits(OffsetReferential::Original, OffsetType::Byte) {
        if let Some(added) = added {
            ids.extend(added.iter().map(|token| token.id));
            continue;
        }
        for token in encoder.get_model().tokenize(word)? {
            // Some vocabularies can also reach a marker by merging, or by looking up a whole word.
            // The unknown token stands for other text than its own, and so is not one that was reached that way.
            let is_spelt = || {
                let spelt = word.get(token.offsets.0..token.offsets.1);
                spelt == encoder.id_to_token(token.id).as_deref()
            };
            if (quoting.is_marker)(token.id) && is_spelt() {
                for character in token.value.split_inclusive(|_| true) {
                    ids.extend(encoder.get_model().tokenize(character)?.iter().map(|token| token.id));
                }
            } else {
                ids.push(token.id);
            }
        }
    }
    Ok(ids)
}

/// The normalised stretches of `text` between its added tokens.
///
/// A quoted token is hidden by a wedge, a character that the text lacks, which is taken out again once the added tokens
/// are found. Hiding one token can uncover another that overlapped it, so the search repeats.
fn split_at_added_tokens(
    encoder: &tokenizers::Tokenizer,
    text: &str,
    quoting: &Quoting,
) -> tokenizers::Result<PreTokenizedString> {
    let split = |text: &str| encoder.get_added_vocabulary().extract_and_normalize(encoder.get_normalizer(), text);
    let mut pieces = split(text);
    let mut places = BTreeSet::from_iter(places_for_wedges(text, &pieces, &[], quoting));
    if places.is_empty() {
        return Ok(pieces);
    }
    let present = BTreeSet::from_iter(text.chars().filter(|c| UNASSIGNED.contains(c)));
    let wedge = UNASSIGNED.into_iter().find(|c| !present.contains(c)).ok_or("it holds every unassigned character")?;
    loop {
        let mut wedged = String::new();
        let mut wedges = Vec::new();
        let mut done = 0;
        for &place in &places {
            wedged += &text[done..place];
            wedges.push(wedged.len());
            wedged.push(wedge);
            done = place;
        }
        wedged += &text[done..];
        pieces = split(&wedged);
        let known = places.len();
        places.extend(places_for_wedges(text, &pieces, &wedges, quoting));
        if places.len() == known {
            break;
        }
    }
    pieces.normalize(|stretch| {
        stretch.filter(|c| c != wedge);
        Ok(())
    })?;
    Ok(pieces)
}

/// A place in `text` inside each quoted token of `pieces`, which were split from it with wedges at these offsets.
fn places_for_wedges(text: &str, pieces: &PreTokenizedString, wedges: &[usize], quoting: &Quoting) -> Vec<usize> {
    let unwedged = |offset: usize| offset - UNASSIGNED.start.len_utf8() * wedges.partition_point(|at| *at < offset);
    let mut places = Vec::new();
    for (_, (start, end), added) in pieces.get_splits(OffsetReferential::Original, OffsetType::Byte) {
        let Some([token]) = added.as_deref() else { continue };
        let start = unwedged(start);
        let end = unwedged(end);
        // A token may have taken in the whitespace around it.
        let first = end - text.get(start..end).unwrap_or_default().trim_start().len();
        let place = text.ceil_char_boundary(first + 1);
        if place < end && (quoting.is_marker)(token.id) && (quoting.is_quoted)(start..end) {
            places.push(place);
        }
    }
    places
}
