//! Constrained decoding: what a grammar allows and refuses.

use std::sync::LazyLock;

use laminar_text::{
    Bounds, ChatPrompt, Constraint, Decoder, Grammars, Sampler, Sampling, TextError, Tokenizer, ToolChoice,
};
use serde_json::{Value, json};

use crate::assert_refused;
use crate::dialects::*;

/// More than any of the vocabularies has tokens.
pub const LOGITS: usize = 384;

pub static MODELS: LazyLock<[(Grammars, Tokenizer); 4]> =
    LazyLock::new(|| tokenizers().map(|tokenizer| (Grammars::new(&tokenizer, LOGITS).unwrap(), tokenizer)));

pub fn greedy(grammar: Constraint) -> Sampler {
    Sampler::new(Sampling::greedy(), &[], LOGITS).unwrap().with_grammar(grammar)
}

pub fn compiled(
    grammars: &Grammars,
    prompt: Option<&ChatPrompt>,
    schema: Option<&Value>,
) -> Result<Constraint, TextError> {
    grammars.compile(prompt, schema, None, &Bounds::NONE)
}

/// Whether a model that wants to write `text` and end may do so.
pub fn lets_through(constraint: Constraint, tokenizer: &Tokenizer, text: &str) -> bool {
    let mut sampler = greedy(constraint);
    tokenizer.encode(&filled(text), false).unwrap().into_iter().chain([END]).all(|id| {
        let mut logits = [0.0; LOGITS];
        logits[id as usize] = 1.0;
        let picked = sampler.pick(&logits, 0).unwrap();
        sampler.accept(picked);
        picked == id
    })
}

/// The same, in each vocabulary.
fn each_allows(prompt: Option<&ChatPrompt>, schema: Option<&Value>, text: &str) -> [bool; 4] {
    MODELS
        .each_ref()
        .map(|(grammars, tokenizer)| lets_through(compiled(grammars, prompt, schema).unwrap(), tokenizer, text))
}

#[track_caller]
pub fn allows(prompt: Option<&ChatPrompt>, schema: Option<&Value>, text: &str) -> bool {
    let allowed = each_allows(prompt, schema, text);
    assert_eq!(allowed, [allowed[0]; 4], "for {text:?}");
    allowed[0]
}

fn one_field() -> Value {
    let properties = json!({"a": {"type": "boolean"}});
    json!({"type": "object", "properties": properties, "required": ["a"], "additionalProperties": false})
}

#[test]
fn a_schema_is_enforced_with_bounded_whitespace() {
    let allows = |text: &str| allows(None, Some(&one_field()), text);
    assert!(allows(r#"{"a":true}"#) && allows("{\n    \"a\": false\n}"));
    for text in
        ["", "{}", r#"{"a": 1}"#, r#"{"a": true"#, r#"{"a": true} x"#, "{\n\n\n\"a\": true}", "{\"a\":true}\n\n\n"]
    {
        assert!(!allows(text), "{text:?}");
    }
}

#[test]
fn reasoning_is_free_and_the_content_follows_the_schema() {
    let harmony = "<|channel|>analysis<|message|>{a<|end|><|start|>assistant<|channel|>final<|message|>";
    for (family, end, before, allowed) in [
        (&HERMES, MAY_THINK, "<think>\n{a\n</think>\n\n", true),
        (&HERMES, MAY_THINK, "", true),
        (&HERMES, THINKS, "{a</think>", true),
        (&HERMES, THINKS, "", false),
        (&HERMES, THINKS, "a</think>b</think>", false),
        (&HERMES, DOES_NOT_THINK, "", true),
        (&HERMES, DOES_NOT_THINK, "<think>a</think>", false),
        (&HARMONY, "", harmony, true),
        (&HARMONY, "", "", false),
    ] {
        let prompt = family.prompt(&plain_chat(), end);
        assert_eq!(
            allows(Some(&prompt), Some(&one_field()), &format!(r#"{before}{{"a": true}}"#)),
            allowed,
            "{before}"
        );
        assert!(!allows(Some(&prompt), Some(&one_field()), &format!("{before}yes")));
    }
}

#[test]
fn the_tool_choice_is_enforced_in_every_format() {
    for family in FAMILIES {
        let header = if family.call == HARMONY.call { "<|channel|>final<|message|>" } else { "" };
        let prose = format!("{header}No {{call}} <here>.");
        let json = format!(r#"{header}{{"a": true}}"#);
        let wrong = filled(family.one).replace("007", "0O").replace('7', "7.5").replace("0O", "007");
        let two = if family.two.is_empty() { family.one.repeat(2) } else { family.two.into() };
        let several = !family.two.is_empty();
        // Which of one call, two calls, wrong arguments, prose and JSON are allowed.
        for (choice, strict, parallel, schema, expected) in [
            (ToolChoice::Required, false, true, None, [true, several, false, false, false]),
            (ToolChoice::Named("find".into()), false, true, None, [true, false, false, false, false]),
            (ToolChoice::Named("ping".into()), false, true, None, [false; 5]),
            (ToolChoice::Auto, true, true, None, [true, several, false, true, true]),
            (ToolChoice::Auto, false, false, None, [true, false, true, true, true]),
            (ToolChoice::Auto, false, true, Some(one_field()), [true, several, true, false, true]),
        ] {
            let mut chat = tool_chat();
            chat.tool_choice = choice;
            chat.parallel_calls = parallel;
            chat.tools[0]["function"]["strict"] = strict.into();
            let prompt = family.prompt(&chat, "");
            assert_eq!(prompt.constrains(), schema.is_none());
            let allowed =
                [family.one, &two, &wrong, &prose, &json].map(|text| allows(Some(&prompt), schema.as_ref(), text));
            assert_eq!(allowed, expected, "{} with {:?}, strict {strict}", family.one, chat.tool_choice);
        }
    }
}

#[test]
fn a_strict_call_may_follow_reasoning_and_content() {
    let mut chat = tool_chat();
    chat.tools[0]["function"]["strict"] = true.into();
    let prompt = HERMES.prompt(&chat, MAY_THINK);
    let allows = |text: &str| allows(Some(&prompt), None, text);
    // Reasoning is any text, but has no special tokens.
    assert_eq!(each_allows(Some(&prompt), None, "<think>A <tool_call>?</think>b"), [true, true, false, true]);
    assert!(allows(&format!("<think>a</think>\n\nWait.\n{}", HERMES.one)));
    assert!(allows("<think>a</think>\n\nb") && !allows("<think>a") && !allows("a<tool_call>b"));
}

#[test]
fn a_llama_call_and_json_content_may_start_alike() {
    let mut chat = plain_chat();
    chat.tools = vec![tool("f", json!({"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"const": 1}}}))];
    chat.tools[0]["function"]["strict"] = true.into();
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}, "additionalProperties": false});
    let allows = |text| allows(Some(&LLAMA.prompt(&chat, "")), Some(&schema), text);
    assert!(
        allows(r#"{"name": "fa"}"#) && allows(r#"{"name": "f"}"#) && allows(r#"{"name": "f", "parameters": {"a": 1}}"#)
    );
    assert!(!allows(r#"{"name": "f", "parameters": {"a": 2}}"#));
}

#[test]
fn a_random_model_is_held_to_valid_calls() {
    let properties = json!({"a": {"enum": ["1", "x y"]}, "b": {"$ref": "#/$defs/b"}, "c": {"type": "boolean"}});
    let definitions = json!({"b": {"type": "string", "pattern": "^[0-9]{2}$"}});
    let schema =
        json!({"properties": properties, "required": ["a", "b"], "additionalProperties": false, "$defs": definitions});
    let mut chat = plain_chat();
    chat.tools = vec![tool("f", schema)];
    chat.tool_choice = ToolChoice::Named("f".into());
    for (family, seed) in FAMILIES.iter().zip(0..) {
        // A random model would never stop reasoning, so the prompt ends by closing it.
        let prompt = family.prompt(&chat, "<|end|>");
        for (grammars, tokenizer) in MODELS.iter() {
            let mut sampling = Sampling::greedy();
            sampling.temperature = 1.0;
            sampling.top_k = 5;
            sampling.top_p = 0.9;
            sampling.seed = seed;
            let grammar = compiled(grammars, Some(&prompt), None).unwrap();
            let mut sampler = Sampler::new(sampling, &[], LOGITS).unwrap().with_grammar(grammar);
            let mut ids = Vec::new();
            while ids.last().is_none_or(|id| !tokenizer.end_tokens().contains(id)) {
                let id = sampler.pick(&[0.0; LOGITS], ids.len()).unwrap();
                assert!(ids.len() < 600 && sampler.pick(&[0.0; LOGITS], ids.len()).unwrap() == id);
                sampler.accept(id);
                ids.push(id);
            }
            let answer = decode(tokenizer, Decoder::chat(tokenizer, &prompt, &[]), &ids);
            assert_eq!((answer.content.as_str(), answer.calls.len()), ("", 1));
            let arguments: Value = serde_json::from_str(&answer.calls[0].1).unwrap();
            assert!(arguments["a"] == "1" || arguments["a"] == "x y", "{arguments}");
            assert!(arguments["b"].as_str().unwrap().parse::<u8>().unwrap() < 100);
        }
    }
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    let compile = |schema| compiled(&MODELS[0].0, None, Some(&schema));
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("other.json"), "{}").unwrap();
    assert_refused(compile(json!({"$ref": format!("file://{}/other.json", folder.path().display())})), "other.json");
    assert_refused(compile(json!({"uniqueItems": true, "x-guidance": {"lenient": true}})), "uniqueItems");
    assert_refused(compile(json!({"oneOf": [{"type": "integer"}, {"type": "number"}]})), "oneOf");
    assert_refused(compile(json!({"type": "string", "format": "colour"})), "colour");
    assert_refused(compile(json!({"type": "integer", "minimum": 2, "maximum": 1})), "minimum");
    assert_refused(compile(json!({"type": "integer", "maximum": 1e18, "multipleOf": 1e9})), "`multipleOf`");
    assert_refused(compile(json!([])), "must be a JSON object");

    let mut chat = plain_chat();
    chat.tools = vec![tool("f", json!({"minProperties": 1}))];
    chat.tools[0]["function"]["strict"] = true.into();
    chat.tool_choice = ToolChoice::Required;
    assert_refused(compiled(&MODELS[0].0, Some(&XML.prompt(&chat, "")), None), "minProperties");
}

#[test]
fn a_large_schema_is_compiled_or_refused() {
    let chain = |links: usize| {
        let link = |n: usize| json!({"$ref": format!("#/$defs/{n}")});
        let mut definitions: Value = (0..links).map(|n| (n.to_string(), link(n + 1))).collect();
        definitions[links.to_string()] = json!({"type": "null"});
        compiled(&MODELS[0].0, None, Some(&json!({"$ref": "#/$defs/0", "$defs": definitions})))
    };
    chain(3_000).unwrap();
    assert_refused(chain(10_000), "more than 20000 values");

    let wide = |n: usize| json!({"properties": Value::from_iter((0..n).map(|n| (n.to_string(), json!({"const": 1}))))});
    compiled(&MODELS[0].0, None, Some(&wide(400))).unwrap();
    assert_refused(compiled(&MODELS[0].0, None, Some(&wide(401))), "more than 400 properties");
}

#[test]
fn clones_are_independent_and_a_failure_comes_from_the_next_pick() {
    let (grammars, tokenizer) = &MODELS[0];
    let grammar = compiled(grammars, None, Some(&json!({"const": 1}))).unwrap();
    let mut failed = greedy(grammar.clone());
    let mut sampler = greedy(grammar);
    failed.accept(tokenizer.encode("2", false).unwrap()[0]);
    assert_refused(failed.pick(&[0.0; LOGITS], 1), "grammar");
    let ids = [0, 1, 2].map(|position| {
        let id = sampler.pick(&[0.0; LOGITS], position).unwrap();
        sampler.accept(id);
        id
    });
    assert_eq!(ids, [tokenizer.encode("1", false).unwrap()[0], 0, 0]);
}

#[test]
fn what_a_schema_forbids_is_not_let_through() {
    let string = |keyword: &str, value: &str| json!({"type": "string", keyword: value});
    for (schema, valid, invalid) in [
        (string("pattern", r#"^[^"]*$"#), r#""a\\""#, r#""a\"""#),
        (string("pattern", r"^[^-\\]*$"), r#""a\"""#, r#""a\\""#),
        (json!({"type": "number", "exclusiveMinimum": 0, "maximum": 0.25}), "0.001", "0"),
        (string("format", "date"), r#""2000-02-29""#, r#""1900-02-29""#),
        (string("format", "date-time"), r#""2024-02-29T10:00:59Z""#, r#""2023-02-29T10:00:59Z""#),
        (string("format", "time"), r#""10:00:59Z""#, r#""10:00:60Z""#),
    ] {
        assert_eq!([valid, invalid].map(|text| allows(None, Some(&schema), text)), [true, false], "{schema}");
    }
    assert_refused(compiled(&MODELS[0].0, None, Some(&json!({"minProperties": 2}))), "`minProperties`");
}
