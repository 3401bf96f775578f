//! Preparing a request is bounded: what would take long is refused at once, and a caller may give up.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use laminar_text::{Bounds, Chat, Message, TextError};
use serde_json::{Value, json};

use crate::assert_refused;
use crate::decoder::TOKENIZERS;
use crate::dialects::*;
use crate::grammar::{MODELS, allows, compiled};

fn patterns(count: usize) -> Value {
    json!({"type": "object", "patternProperties": Value::from_iter((0..count).map(|n| (format!("^k{n}$"), json!({}))))})
}

fn wide() -> Value {
    json!({"properties": Value::from_iter((0..400).map(|n| (n.to_string(), json!({"const": n}))))})
}

#[test]
fn a_schema_that_would_take_long_is_refused_in_plain_words() {
    let steps =
        |steps: &[u32]| json!({"allOf": Value::from_iter(steps.iter().map(|step| json!({"multipleOf": step})))});
    let field = |step: u32| json!({"properties": {"a": {"$ref": format!("#/$defs/{step}")}}});
    let nested_steps = json!({"allOf": [field(9973), field(9967)], "$defs": {"9973": {"multipleOf": 9973}, "9967": {"multipleOf": 9967}}});
    // Each level holds two copies of the one below.
    let level = |n: usize| {
        let below = json!({"type": "object", "$ref": format!("#/$defs/{}", n + 1)});
        (n.to_string(), if n < 40 { json!({"properties": {"a": below, "b": below}}) } else { json!({}) })
    };
    let doubling = json!({"$ref": "#/$defs/0", "$defs": Value::from_iter((0..=40).map(level))});
    let either = json!({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]});
    for (schema, words) in [
        (patterns(1500), "too many `patternProperties`"),
        (json!({"allOf": [patterns(20), {"type": "object"}, {"type": "object"}]}), "too many `patternProperties`"),
        (steps(&[997, 991, 983]), "`multipleOf`"),
        (steps(&[65536, 131072]), "`multipleOf`"),
        (nested_steps, "`multipleOf`"),
        (json!({"multipleOf": 0.123456789}), "`multipleOf`"),
        (json!({"minProperties": 1, "properties": wide()["properties"]}), "too complex"),
        (doubling, "multiplied out"),
        (json!({"allOf": vec![either; 30]}), "multiplied out"),
        (json!({"$ref": "#"}), "leads only to itself"),
        (json!({"properties": {"a": {"allOf": [{"$ref": "#/properties/a"}]}}}), "leads only to itself"),
        (json!({"anyOf": [{"$ref": "#"}]}), "no text can go on"),
    ] {
        assert_refused(compiled(&MODELS[0].0, None, Some(&schema)), words);
    }
    compiled(&MODELS[0].0, None, Some(&patterns(8))).unwrap();
    assert!(allows(None, Some(&steps(&[4, 6])), "12") && !allows(None, Some(&steps(&[4, 6])), "8"));
    assert!(allows(None, Some(&json!({"type": "array", "items": {"$ref": "#"}})), "[[], [[] ] ]"));
}

#[test]
fn a_text_far_past_the_context_is_refused_after_its_start() {
    let tokenizer = &TOKENIZERS[0];
    let asked = AtomicUsize::new(0);
    let never = || asked.fetch_add(1, Relaxed) == usize::MAX;
    let bounds = Bounds::new(512, &never);
    let template = template("{% for m in messages %}{{ m.content }}{% endfor %}");
    let chat = Chat::new(vec![Message::user("the cat ".repeat(250_000))]);
    assert_refused(template.encode_within(&chat, tokenizer, &bounds), "context of 512");
    // The caller is asked once for each piece that is tokenized.
    assert_eq!(asked.load(Relaxed), 1);
    let chat = Chat::new(vec![Message::assistant("the cat ".repeat(2_500) + "</think>")]);
    assert_refused(template.encode_within(&chat, tokenizer, &bounds), "context of 512");

    // A text of long tokens may fit, although it has many bytes for each position.
    let text = "<|im_start|>".repeat(2_000);
    tokenizer.check_length(&[&text], &Bounds::new(2_000, &never)).unwrap();
}

#[test]
fn rendering_and_compiling_end_when_the_caller_gives_up() {
    // It waits only for the first time that it is asked, which is before the work starts.
    let asked = AtomicUsize::new(0);
    let give_up = || asked.fetch_add(1, Relaxed) > 0;
    let bounds = Bounds::new(512, &give_up);
    let slow = "{% if messages[0].content == 'Hi' %}{% for a in range(99999) %}{% for b in range(99999) %}\
                {% endfor %}{% endfor %}{% endif %}{% for m in messages %}{{ m.content }}{% endfor %}";
    assert!(matches!(template(slow).encode_within(&plain_chat(), &TOKENIZERS[0], &bounds), Err(TextError::GaveUp)));

    asked.store(0, Relaxed);
    assert!(matches!(MODELS[0].0.compile(None, Some(&wide()), None, &bounds), Err(TextError::GaveUp)));
    assert!(allows(None, Some(&json!({"const": 1})), "1"));
}
