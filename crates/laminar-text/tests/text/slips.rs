//! Calls as models write them: one that a person would read without doubt is a call, with valid JSON as arguments.

use laminar_text::{Decoder, Message, ToolCall};
use serde_json::{Value, json};

use crate::decoder::{TOKENIZERS, read};
use crate::dialects::*;

/// The arguments of the one call in `text`, which has nothing else.
#[track_caller]
fn arguments(family: &Family, parameters: Value, text: &str) -> Value {
    let mut chat = plain_chat();
    chat.tools = vec![tool("f", parameters)];
    let answer = read(&family.prompt(&chat, ""), text);
    assert_eq!((answer.content.as_str(), answer.calls.len()), ("", 1), "{text}: {answer:?}");
    serde_json::from_str(&answer.calls[0].1).unwrap_or_else(|_| panic!("{text}: {answer:?}"))
}

#[test]
fn a_call_in_reasoning_counts_only_if_the_model_ends_without_closing_that() {
    for family in [HERMES, XML] {
        let prompt = family.prompt(&tool_chat(), THINKS);
        let text = format!("Let me look.\n{}", filled(family.one));
        assert_eq!(read(&prompt, &text), answer("Let me look.", "", &[("find", ARGUMENTS)]));
        assert_eq!(
            read(&prompt, &format!("{text} or not\n</think>No.")),
            answer(&format!("{text} or not"), "No.", &[])
        );
        let tokenizer = &TOKENIZERS[0];
        let cut = decode(tokenizer, Decoder::chat(tokenizer, &prompt, &[]), &tokenizer.encode(&text, false).unwrap());
        assert_eq!(cut, answer(&text, "", &[]));
    }
}

#[test]
fn json_arguments_are_mended() {
    for (written, expected) in [
        (r#""{\"a\": \"x\\n\\\"y\\\" \u00e9\", \"b\": [1]}""#, json!({"a": "x\n\"y\" é", "b": [1]})),
        (r#""{"a": 1}""#, json!({"a": 1})),
        (r#""{}""#, json!({})),
        (r#""""#, json!({})),
        ("null", json!({})),
        ("{\"a\": \"x\n\ty\"}", json!({"a": "x\n\ty"})),
        (r#"{"a": "\d+ it\'s C:\users \ud83e\udd99"}"#, json!({"a": "\\d+ it's C:\\users 🦙"})),
        (r#"{"a": "say "hi" now"}"#, json!({"a": "say \"hi\" now"})),
        (r#"{'a': 'x "y"', b: True, "c": None}"#, json!({"a": "x \"y\"", "b": true, "c": null})),
        (r#"{"a": [1, 2,], "b": "x" "c": 007,}"#, json!({"a": [1, 2], "b": "x", "c": "007"})),
        (r#"{"a": [{"b": 1}}"#, json!({"a": [{"b": 1}]})),
    ] {
        for call in [
            format!(r#"{{"name": "f", "arguments": {written}}}"#),
            format!(r#"{{"arguments": {written}, "name": "f"}}"#),
        ] {
            if call.starts_with(r#"{"name"#) || written.contains('{') {
                assert_eq!(arguments(&HERMES, json!({}), &format!("<tool_call>\n{call}\n</tool_call>")), expected);
            }
        }
    }
    let unclosed = "<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": [\"x\"\n</tool_call>";
    assert_eq!(arguments(&HERMES, json!({}), unclosed), json!({"a": ["x"]}));
}

#[test]
fn valid_arguments_pass_unchanged_and_any_others_end_valid() {
    let prompt = HERMES.prompt(&tool_chat(), "");
    let head = r#"<tool_call>{"name": "find", "arguments": "#;
    let valid = "{ \"a\" : [ -1.5e3 , true,null, [] ,{}] ,\n\"<`\":\"\\\"}\\\\\\/\\u00e9\\ud83e\\udd99 ' \" }";
    assert_eq!(read(&prompt, &format!("{head}{valid}}}")), answer("", "", &[("find", valid)]));

    let pieces = [
        "{", "}", "[", "]", ",", ":", "\"", "\"", "'", "\\", "\\u", "d83e", "dd99", " ", "\n", "1", "a", "é", "<", "-",
    ];
    let tokenizer = &TOKENIZERS[0];
    let mut state = 1_u64;
    let mut piece = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        pieces[(state >> 33) as usize % pieces.len()]
    };
    for round in 0..1500 {
        let text =
            String::from_iter([head, ["{", "\"{"][round % 2]].into_iter().chain((0..round % 23).map(|_| piece())));
        let ids = [tokenizer.encode(&text, false).unwrap(), vec![END]].concat();
        let (_, arguments) = &decode(tokenizer, Decoder::chat(tokenizer, &prompt, &[]), &ids).calls[0];
        assert!(serde_json::from_str::<Value>(arguments).is_ok_and(|json| json.is_object()), "{text:?}: {arguments}");
    }
}

#[test]
fn an_xml_value_ends_at_the_next_tag_of_its_call() {
    let parameters = json!({"properties": {"a": {"type": "string"}, "b": {"type": "array"}}});
    let both = json!({"a": "x", "b": ["p", "it's"]});
    for (text, expected) in [
        ("<parameter=a>\nx\n<parameter=b>\n['p', \"it's\"]\n</parameter>\n</function>\n</tool_call>", &both),
        ("<parameter=a>\nx\n</parameter>\n<parameter=b>\n['p', 'it\\'s',]\n</function>\n</tool_call>", &both),
        ("<parameter=b>['p', \"it's\"]<parameter=a>x</tool_call>", &both),
        ("<parameter=a>\nx", &json!({"a": "x"})),
        ("<parameter=b>\n[see above]\n</parameter>", &json!({"b": "[see above]"})),
        (
            "<parameter=a>\n['p']\n<parameter=a>\n<parameter=c></function> x\n</parameter>\n</function>",
            &json!({"a": "['p']\n<parameter=a>\n<parameter=c></function> x"}),
        ),
    ] {
        for opening in ["<tool_call>\n", ""] {
            assert_eq!(&arguments(&XML, parameters.clone(), &format!("{opening}<function=f>\n{text}")), expected);
        }
    }
}

#[test]
fn a_harmony_header_may_repeat_itself() {
    for header in [
        "<|channel|>commentary to=functions.f<|channel|>commentary",
        "<|channel|>analysis to=functions.f<|channel|>commentary <|constrain|>json",
        " to=functions.f<|channel|>commentary to=functions.f json",
        "<|channel|>commentary <|constrain|>json to=functions.f",
    ] {
        assert_eq!(arguments(&HARMONY, json!({}), &format!(r#"{header}<|message|>{{"a": 1}}"#)), json!({"a": 1}));
    }
}

#[test]
fn a_call_that_was_cut_short_can_be_sent_back() {
    for (sent, in_xml) in [(r#"{"code": "00"#, "code>00"), (r#""{\"code\": 1}""#, "code>1"), ("oops", "input>oops")] {
        let mut caller = Message::assistant("");
        caller.tool_calls = vec![ToolCall::new("1", "find", sent)];
        let mut chat = tool_chat();
        chat.messages.extend([caller, Message::user("Again")]);
        let prompts = FAMILIES.map(|family| family.prompt(&chat, "").text);
        assert!(prompts[1].ends_with(&format!("<parameter={in_xml}Again")), "{}", prompts[1]);
    }
}
