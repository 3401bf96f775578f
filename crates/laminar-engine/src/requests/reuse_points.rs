//! Where in a prompt a later request is likely to go on from. Models that overwrite their state take snapshots there.

use laminar_text::Tokenizer;

use super::Prompt;
use crate::prefix_cache::{ReusePoint, Worth};

/// A special token ends a message if this many ordinary ones come before it. Fewer are a role's name.
const MIN_MESSAGE_TOKENS: usize = 3;
/// A point this close before another saves too few rows to be worth a snapshot.
pub(crate) const MIN_GAP: usize = 16;
/// How far before a prompt's end a short question is taken to start, and a long one.
const SHORT_QUESTION: usize = 64;
const LONG_QUESTION: usize = 512;

/// The points of `prompt`, whose ids are `tokens`, in order.
pub(super) fn reuse_points(tokenizer: &Tokenizer, tokens: &[u32], prompt: &Prompt) -> Vec<ReusePoint> {
    // The last token's logits are always needed, so no request can go on from after it.
    let last = tokens.len() - 1;
    let mut ends = message_ends(tokenizer, tokens);
    let is_chat = matches!(prompt, Prompt::Chat(_));
    if !is_chat || ends.last().is_none_or(|end| end + MIN_GAP < tokens.len()) {
        ends.push(last);
    }
    ends.dedup();
    let ends_with_user = match prompt {
        Prompt::Chat(chat) => chat.messages.last().is_some_and(|message| message.role == "user"),
        _ => false,
    };
    let last_worth = if ends_with_user { Worth::UserTurn } else { Worth::LastMessage };
    let mut points = Vec::new();
    let mut add = |position: Option<usize>, worth: Worth, gap: usize| {
        let is_new = |position: &usize| points.iter().all(|it: &ReusePoint| it.position.abs_diff(*position) >= gap);
        if let Some(position) = position.filter(|position| *position >= gap).filter(is_new) {
            points.push(ReusePoint { position, worth });
        }
    };
    add(ends.last().copied(), last_worth, 1);
    add(ends.first().copied(), Worth::FirstMessage, 1);
    add(ends.iter().rev().nth(1).copied(), Worth::BeforeLastMessage, 1);
    add(tokens.len().checked_sub(LONG_QUESTION), Worth::BeforeQuestion, MIN_GAP);
    // Distances from the end double, so a change anywhere costs at most twice the rows that follow it.
    let distances = std::iter::successors(Some(2 * LONG_QUESTION), |distance| Some(2 * distance));
    for distance in [SHORT_QUESTION].into_iter().chain(distances).take_while(|distance| *distance < tokens.len()) {
        add(Some(tokens.len() - distance), Worth::Interval, MIN_GAP);
    }
    points.sort_by_key(|point| point.position);
    points
}

/// Where the messages end, as special tokens show.
fn message_ends(tokenizer: &Tokenizer, tokens: &[u32]) -> Vec<usize> {
    let mut ends = Vec::new();
    let mut ordinary_tokens = 0;
    for (position, token) in tokens.iter().enumerate() {
        if !tokenizer.is_special(*token) {
            ordinary_tokens += 1;
            continue;
        }
        if ordinary_tokens >= MIN_MESSAGE_TOKENS {
            // A token that ends a turn belongs to its message, with any newline up to the marker that opens the next.
            let mut following = tokens[position + 1..].iter().take(MIN_MESSAGE_TOKENS);
            let to_next = following.position(|token| tokenizer.is_special(*token));
            let closing = to_next.filter(|_| tokenizer.end_tokens().contains(token)).map_or(0, |gap| 1 + gap);
            ends.push(position + closing);
        }
        ordinary_tokens = 0;
    }
    ends
}
