//! The crate's public behaviour, on the fixtures and on checkpoints made here.

mod bounds;
mod chat;
mod decoder;
mod dialects;
mod families;
mod generation;
mod grammar;
mod jinja;
mod keywords;
mod markers;
mod notations;
mod pieces;
mod python_jinja;
mod sampling;
mod slips;
mod stream;
mod template;
mod tokenizer;
mod untrusted;
mod vocabularies;

use std::fs;
use std::path::{Path, PathBuf};

use laminar_formats::{Checkpoint, GgufValue, Metadata, read_json};
use serde_json::{Value, json};
use tempfile::TempDir;

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

fn fixture(name: &str) -> Metadata {
    Checkpoint::open_headers(fixture_path(name)).unwrap().metadata().clone()
}

/// The fixtures' `tokenizer.json`: 320 tokens, starting `<|endoftext|>`, `<|im_start|>`, `<|im_end|>`, `!`.
fn byte_level() -> Value {
    read_json(fixture_path("llama/tokenizer.json")).unwrap()
}

/// A `tokenizer.json` in the style of Llama 2's. Ids 7 to 9 are the bytes of `€`.
fn sentence_piece() -> Value {
    let tokens = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", "b", "<0xE2>", "<0x82>", "<0xAC>"];
    let vocab: Value = tokens.into_iter().zip(0..).collect();
    json!({
        "added_tokens": [{"id": 1, "content": "<s>", "special": true}, {"id": 2, "content": "</s>", "special": true}],
        "normalizer": {"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
        "post_processor": {"type": "Sequence", "processors": [{"type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {"<s>": {"ids": [1]}}}]},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
        "model": {"type": "BPE", "vocab": vocab, "merges": ["▁ a"], "byte_fallback": true, "unk_token": "<unk>"},
    })
}

/// Calls `read` on a folder of these files. A JSON string is written as plain text.
fn in_folder<T>(files: &[(&str, Value)], read: impl Fn(&Metadata) -> T) -> T {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), content.as_str().map_or(content.to_string(), str::to_owned)).unwrap();
    }
    let config = files.iter().find(|(name, _)| *name == "config.json").map_or(json!({}), |(_, json)| json.clone());
    read(&Metadata::Folder { path: folder.path().into(), config })
}

/// The metadata of a fixture's GGUF file, with these keys changed. Null removes a key.
fn gguf_with(changes: Value) -> Metadata {
    fn convert(json: &Value) -> GgufValue {
        match json {
            Value::Bool(flag) => GgufValue::Bool(*flag),
            Value::String(text) => GgufValue::String(text.clone()),
            Value::Array(items) => GgufValue::Array(items.iter().map(convert).collect()),
            number => number.as_i64().map_or(GgufValue::Float(number.as_f64().unwrap()), GgufValue::Signed),
        }
    }
    let Metadata::Gguf(base) = fixture("llama.gguf") else { panic!("the fixture is a GGUF file") };
    let kept = base.iter().filter(|(key, _)| changes.get(key).is_none()).map(|(key, value)| (key, value.clone()));
    let new = changes.as_object().unwrap().iter().filter(|(_, value)| !value.is_null());
    Metadata::Gguf(kept.chain(new.map(|(key, value)| (key.as_str(), convert(value)))).collect())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, laminar_text::TextError>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}
