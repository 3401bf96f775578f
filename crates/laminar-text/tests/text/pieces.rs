//! SentencePiece vocabularies in GGUF.

use laminar_text::{TextError, Tokenizer};
use serde_json::{Value, json};

use crate::{assert_refused, gguf_with};

/// Text, score and type. The scores of `ab` and `bc` are against the order of their ids.
const PIECES: &[(&str, f32, u8)] = &[
    ("<unk>", 0.0, 2),
    ("<s>", 0.0, 3),
    ("</s>", 0.0, 3),
    ("<0xC3>", 0.0, 6),
    ("<0xA9>", 0.0, 6),
    ("▁▁", -1e9, 1),
    ("▁▁▁", -1e9, 1),
    ("ab", -2.0, 1),
    ("bc", -1.0, 1),
    ("▁a", -3.0, 1),
    ("▁abc", -4.0, 1),
    ("▁", -5.0, 1),
    ("a", -6.0, 1),
    ("b", -7.0, 1),
    ("c", -8.0, 1),
    ("<b>", 0.0, 4),
    ("c  ", -1000.0, 4),
    ("cc", 0.0, 5),
];

/// The tokenizer of `PIECES`, with these keys of `tokenizer.ggml` changed.
fn load(changes: Value) -> Result<Tokenizer, TextError> {
    let (tokens, scores, types): (Vec<_>, Vec<_>, Vec<_>) = PIECES.iter().copied().collect();
    let base = json!({
        "model": "llama", "pre": "default", "tokens": tokens, "scores": scores, "token_type": types, "merges": null,
        "bos_token_id": 1, "eos_token_id": 2, "add_bos_token": null,
    });
    let keys = base.as_object().unwrap().iter().chain(changes.as_object().unwrap());
    Tokenizer::of(&gguf_with(keys.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value.clone())).collect()))
}

/// The pieces of `text`, with bars between them.
fn cut(changes: Value, text: &str) -> String {
    let ids = load(changes).unwrap().encode(text, true).unwrap();
    ids.iter().map(|&id| PIECES[id as usize].0).collect::<Vec<_>>().join("|")
}

#[test]
fn the_pair_with_the_best_score_joins_first() {
    assert_eq!(cut(json!({}), "abc"), "<s>|▁abc");
    assert_eq!(cut(json!({}), "cabc ab"), "<s>|▁|c|a|bc|▁|ab");
}

#[test]
fn runs_of_spaces_fill_from_the_left() {
    assert_eq!(cut(json!({}), "b       b"), "<s>|▁|b|▁▁▁|▁▁▁|▁|b");
    assert_eq!(cut(json!({}), "b     a"), "<s>|▁|b|▁▁▁|▁|▁a");
}

#[test]
fn equal_scores_follow_the_ids_with_spaces_last() {
    assert_eq!(cut(json!({"scores": vec![-1000.0; PIECES.len()]}), "abc  a"), "<s>|▁|ab|c  |▁a");
    assert_eq!(cut(json!({"scores": vec![-1000.0; PIECES.len()]}), "b  a"), "<s>|▁|b|▁|▁a");
}

#[test]
fn the_space_and_the_bos_follow_their_keys() {
    assert_eq!(cut(json!({}), ""), "<s>");
    assert_eq!(cut(json!({}), " a</s>a"), "<s>|▁|▁a|</s>|▁a");
    assert_eq!(cut(json!({"add_space_prefix": false}), "a</s>a"), "<s>|a|</s>|a");
    assert_eq!(cut(json!({"add_bos_token": false, "add_eos_token": true}), "a"), "▁a|</s>");
}

#[test]
fn user_defined_tokens_match_whole_and_unused_ones_never() {
    assert_eq!(cut(json!({"add_space_prefix": false}), "a<b>bc  cc"), "<s>|a|<b>|b|c  |c|c");
}

#[test]
fn a_character_without_a_piece_is_spelt_in_bytes_or_named() {
    assert_eq!(cut(json!({}), "aé"), "<s>|▁a|<0xC3>|<0xA9>");
    assert_refused(load(json!({})).unwrap().encode("aè", true), "'è'");
}

#[test]
fn a_text_comes_back_with_its_own_spaces() {
    for (prefix, text) in [(true, "abc é"), (true, "  a "), (false, " a<b>c  é")] {
        let tokenizer = load(json!({"add_space_prefix": prefix})).unwrap();
        assert_eq!(tokenizer.decode(&tokenizer.encode(text, true).unwrap()).unwrap(), text);
    }
}

#[test]
fn missing_or_short_scores_are_refused() {
    assert_refused(load(json!({"scores": null})), "no `tokenizer.ggml.scores`");
    assert_refused(load(json!({"scores": [0.0]})), "tokenizer.ggml.scores");
}

#[test]
fn an_absurdly_long_piece_is_refused() {
    let long = "a".repeat(1 << 20);
    let tokens = Vec::from_iter(PIECES.iter().map(|&(text, ..)| if text == "ab" { &long } else { text }));
    assert_refused(load(json!({"tokens": tokens})), "token 7 is longer than 256 bytes");
}
