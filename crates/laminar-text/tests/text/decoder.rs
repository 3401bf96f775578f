//! Answers are sorted into content, reasoning and tool calls, up to a stop string.

use std::sync::LazyLock;

use laminar_text::{ChatPrompt, Decoder, Part, Tokenizer, ToolChoice};
use serde_json::json;

use crate::dialects::*;

pub static TOKENIZERS: LazyLock<[Tokenizer; 4]> = LazyLock::new(tokenizers);

/// The answer in `text`, which must be the same in every vocabulary.
#[track_caller]
fn read_until(prompt: &ChatPrompt, text: &str, stop: &[&str]) -> Answer {
    let stop = Vec::from_iter(stop.iter().map(|&stop| stop.into()));
    let [first, others @ ..] = TOKENIZERS.each_ref().map(|tokenizer| {
        let ids = [tokenizer.encode(text, false).unwrap(), vec![END]].concat();
        decode(tokenizer, Decoder::chat(tokenizer, prompt, &stop), &ids)
    });
    for other in others {
        assert_eq!(first, other, "from {text:?}");
    }
    first
}

#[track_caller]
pub fn read(prompt: &ChatPrompt, text: &str) -> Answer {
    read_until(prompt, &filled(text), &[])
}

#[test]
fn the_start_of_a_stop_string_is_held_back() {
    let tokenizer = &TOKENIZERS[3];
    let ids = tokenizer.encode("aENDb", false).unwrap();
    assert_eq!(ids.len(), 3);
    for (ids, stopped, last) in [(&ids[..], true, vec![]), (&ids[..2], false, vec![Part::Content("EN".into())])] {
        let mut decoder = Decoder::raw(tokenizer, &[], &["END".into()]);
        let mut parts = Vec::new();
        ids.iter().for_each(|&id| decoder.push(tokenizer, id, &mut parts));
        assert_eq!((parts.split_off(0), decoder.stopped()), (vec![Part::Content("a".into())], stopped));
        decoder.finish(&mut parts);
        assert_eq!(parts, last);
    }
}

#[test]
fn stop_strings_overlap_and_apply_to_content_only() {
    let prompt = HERMES.prompt(&tool_chat(), MAY_THINK);
    assert_eq!(read_until(&prompt, "éaaabc", &["", "aab", "b", "abd"]).content, "éa");
    let text = filled(&format!("<think>7</think>x{}\ny7z", HERMES.one));
    assert_eq!(read_until(&prompt, &text, &["7", "xy"]), answer("7", "x\ny", &[("find", ARGUMENTS)]));
    assert_eq!(read_until(&prompt, &text, &["x"]), answer("7", "", &[]));
}

#[test]
fn every_format_is_read() {
    let calls = [("find", ARGUMENTS), ("ping", "{}")];
    for family in FAMILIES {
        let prompt = family.prompt(&tool_chat(), "");
        assert_eq!(read(&prompt, family.one), answer("", "", &calls[..1]));
        if !family.two.is_empty() {
            assert_eq!(read(&prompt, &format!("Wait.\n{}\n", family.two)), answer("", "Wait.", &calls));
        }
    }
}

#[test]
fn variations_on_a_format_are_read() {
    let find = answer("", "", &[("find", ARGUMENTS)]);
    for (family, text) in [
        (&HERMES, "<tool_call>{\n  \"name\" : \"find\",\n  \"arguments\":ARGS\n}"),
        (&HERMES, r#"<tool_call>{"arguments": ARGS, "name": "find"}</tool_call>"#),
        (&HERMES, r#"<tool_call>{"name": "find", "arguments": ARGS</tool_call>"#),
        (&FAMILIES[5], r#"[TOOL_CALLS] [{"name": "find", "arguments": ARGS, "id": "a1b2c3d4e"}]"#),
        (&FAMILIES[4], r#"<tool_call>[{"arguments": ARGS, "name": "find"}]"#),
        (&LLAMA, r#"<|python_tag|>{"type": "function", "name": "find", "parameters": ARGS}"#),
        (&HARMONY, " to=functions.find<|channel|>commentary json<|message|>ARGS"),
    ] {
        assert_eq!(read(&family.prompt(&tool_chat(), ""), text), find);
    }
    let bare = read(&HERMES.prompt(&tool_chat(), ""), r#"<tool_call>{"name": "ping"}</tool_call>"#);
    assert_eq!(bare, answer("", "", &[("ping", "{}")]));
}

#[test]
fn arguments_are_sent_as_they_come_and_not_closed_when_truncated() {
    let tokenizer = &TOKENIZERS[0];
    for family in FAMILIES {
        let text = filled(family.one);
        let prompt = family.prompt(&tool_chat(), "");
        let text = &text[..text.find("007").unwrap() + 2];
        let mut decoder = Decoder::chat(tokenizer, &prompt, &[]);
        let mut parts = Vec::new();
        tokenizer.encode(text, false).unwrap().into_iter().for_each(|id| decoder.push(tokenizer, id, &mut parts));
        assert_eq!(parts.last(), Some(&Part::Arguments { index: 0, text: "0".into() }));
        let cut = decode(tokenizer, Decoder::chat(tokenizer, &prompt, &[]), &tokenizer.encode(text, false).unwrap());
        assert_eq!(cut, answer("", "", &[("find", r#"{"code": "00"#)]));
        // An answer that the model ends itself finishes as a call.
        assert_eq!(read_until(&prompt, text, &[]), answer("", "", &[("find", r#"{"code": "00"}"#)]));
    }
}

#[test]
fn markup_that_is_no_call_is_content() {
    let prompt = HERMES.prompt(&tool_chat(), "");
    for text in [
        " Use <tool_call> tags. \n",
        r#"a <tool_call>{"name": "other", "arguments": {}}</tool_call>"#,
        r#"a <tool_call>{"arguments": {"a": 1}, "name": "other"}</tool_call>"#,
        r#"a <tool_call>{"arguments": {"a": "#,
        r#"<tool_call>{"name": "fi"#,
    ] {
        assert_eq!(read(&prompt, text), answer("", text, &[]));
    }
    let text = format!("Like {}", filled(LLAMA.one));
    assert_eq!(read(&LLAMA.prompt(&tool_chat(), ""), &text).content, text);

    let mut chat = tool_chat();
    chat.tool_choice = ToolChoice::None;
    assert_eq!(read(&LLAMA.prompt(&chat, ""), LLAMA.one).content, filled(LLAMA.one));
}

#[test]
fn reasoning_is_kept_apart() {
    let read = |end, text| read(&XML.prompt(&tool_chat(), end), text);
    assert_eq!(read(MAY_THINK, "\n<think>\na\n b\n</think>\n\nc <think>\n"), answer("a\n b", "c <think>\n", &[]));
    assert_eq!(read("{# [THINK] #}", "[THINK]a[/THINK]b"), answer("a", "b", &[]));
    assert_eq!(read("<response></response>", "<think>a</think><response>b</response>"), answer("a", "b", &[]));
    assert_eq!(read(THINKS, "a</thi"), answer("a</thi", "", &[]));
    assert_eq!(read(DOES_NOT_THINK, XML.one), answer("", "", &[("find", ARGUMENTS)]));
    let text = format!("<tool_call>?\n</think>\n\n{}", XML.one);
    assert_eq!(read(THINKS, &text), answer("<tool_call>?", "", &[("find", ARGUMENTS)]));
}

#[test]
fn harmony_channels_are_sorted() {
    let thought = "<|channel|>analysis<|message|>a<|end|><|start|>assistant";
    let text = format!("{thought}<|channel|>final<|message|>b");
    assert_eq!(read(&HARMONY.prompt(&plain_chat(), ""), &text), answer("a", "b", &[]));
    let text = format!("{thought}<|channel|>commentary<|message|>b<|end|><|start|>assistant{}", HARMONY.one);
    assert_eq!(read(&HARMONY.prompt(&tool_chat(), ""), &text), answer("a", "b", &[("find", ARGUMENTS)]));
}

#[test]
fn xml_values_take_the_types_of_the_schema() {
    let nullable = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
    for (schema, text, expected) in [
        (json!({"type": "string"}), " \"a\\\n</parameter> b\n", r#"" \"a\\\n</parameter> b\n""#),
        (json!({"type": "string"}), "", r#""""#),
        (nullable.clone(), "7", r#""7""#),
        (nullable, "None", "null"),
        (json!({"type": "boolean"}), "True", "true"),
        (json!({"type": "integer"}), "seven", r#""seven""#),
        (json!({"enum": ["1", "2"]}), "1", r#""1""#),
        (json!({"$ref": "#/$defs/word"}), "1", r#""1""#),
        (json!({"$ref": "#/properties/a"}), "[1, {}]", "[1, {}]"),
    ] {
        let mut chat = plain_chat();
        chat.tools = vec![tool("f", json!({"properties": {"a": schema}, "$defs": {"word": {"type": "string"}}}))];
        let text = format!("<tool_call>\n<function=f>\n<parameter=a>\n{text}\n</parameter>\n</function>\n</tool_call>");
        assert_eq!(read(&XML.prompt(&chat, ""), &text), answer("", "", &[("f", &format!(r#"{{"a": {expected}}}"#))]));
    }
}

#[test]
fn without_markup_content_is_the_text() {
    let tokenizer = &TOKENIZERS[2];
    let ids = tokenizer.encode(" a <think><tool_call>é \n", false).unwrap();
    let decoder = Decoder::chat(tokenizer, &HERMES.prompt(&plain_chat(), ""), &[]);
    assert_eq!(decode(tokenizer, decoder, &ids), answer("", " a é \n", &[]));
}

#[test]
fn damaged_answers_are_read_alike_however_they_are_tokenized() {
    let mut state = 1_u64;
    let mut below = |n: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % n
    };
    for family in FAMILIES {
        let prompt = family.prompt(&tool_chat(), MAY_THINK);
        let whole = Vec::from_iter(filled(&format!("<think>é</think> {}{}", family.one, family.two)).chars());
        for _ in 0..60 {
            let slices = (0..4).flat_map(|_| whole.iter().skip(below(whole.len()) * below(2)).take(below(120)));
            let text: String = slices.collect();
            // Random ids break characters too, and go past the vocabulary.
            let ids = Vec::from_iter((0..40).map(|_| below(360) as u32));
            decode(&TOKENIZERS[2], Decoder::chat(&TOKENIZERS[2], &prompt, &["a".into()]), &ids);
            let [plain, added, _, straddling] = TOKENIZERS.each_ref().map(|tokenizer| {
                let decoder = Decoder::chat(tokenizer, &prompt, &["7}".into()]);
                decode(tokenizer, decoder, &tokenizer.encode(&text, false).unwrap())
            });
            assert_eq!([&added, &straddling], [&plain, &plain], "from {text:?}");
        }
    }
}
