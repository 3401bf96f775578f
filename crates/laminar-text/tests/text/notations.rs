//! Grammars that a request gives itself, and schemas as clients write them.

use laminar_text::{Bounds, ChatPrompt, Grammar, ToolChoice};
use serde_json::json;

use crate::assert_refused;
use crate::dialects::*;
use crate::grammar::{MODELS, allows, compiled, lets_through};

#[track_caller]
fn check(prompt: Option<&ChatPrompt>, grammar: Grammar, members: &[&str], others: &[&str]) {
    for (grammars, tokenizer) in [&MODELS[2], &MODELS[3]] {
        let constraint = grammars.compile(prompt, None, Some(&grammar), &Bounds::NONE).unwrap();
        for text in members.iter().chain(others) {
            assert_eq!(
                lets_through(constraint.clone(), tokenizer, text),
                members.contains(text),
                "{text:?} in {grammar:?}"
            );
        }
    }
}

#[test]
fn gbnf_allows_exactly_its_texts() {
    let gbnf = |source: &str| Grammar::Gbnf(source.into());
    let list = "# A list\nroot ::= item{2,3} end?  # or so\nitem ::= (\n \"- \" [^\\n\\]a-c]+ \"\\x0A\"\n)\nend ::= \"\\u00e9/\" . | ";
    check(None, gbnf(list), &["- x\n- é\n", "- x\n- y\n- z\né/\n"], &["- x\n", "- x\n- b\n", "- x\n- ]\n", ""]);
    check(None, gbnf(r#"root ::= [+-]* "ab"{2}"#), &["abab", "-+abab"], &["ab", "abb", ",abab"]);
    check(None, gbnf(r#"root ::= "a"*"#), &["", "aa"], &["b"]);
    // A greedy lexer would take the last `s` as part of the word, and `ab` where `a` and `bc` are meant.
    let plurals = r#"root ::= word "s" | "(" root{1,} ")" | "a" "Bc" | "aB" "d"
                     word ::= [a-z]+"#;
    check(None, gbnf(plurals), &["cats", "((ss)cats)", "aBc", "aBd"], &["cat", "s", "(cats", "()"]);
    check(None, gbnf(r#"root ::= root "+" [0-9] | "é" | "#), &["é+1+2", "", "+1"], &["é+"]);
}

#[test]
fn lark_regular_expressions_and_choices_follow_any_reasoning() {
    let choice = Grammar::Choice(["yes", "yes, a/b.", ""].map(String::from).into());
    check(None, choice, &["yes", "yes, a/b.", ""], &["ye", "yes, a/bc"]);
    check(None, Grammar::Regex(r"^\d{2}/x|y$".into()), &["12/x", "y"], &["1/x", "12/xy"]);
    let lark = Grammar::Lark("start: \"(\" start \")\" | NUMBER\nNUMBER: /[0-9]+/".into());
    let prompt = HERMES.prompt(&plain_chat(), MAY_THINK);
    check(Some(&prompt), lark, &["((12))", "<think>a</think>\n\n(1)"], &["(1", "<think>a</think>b"]);
}

#[test]
fn a_faulty_grammar_is_refused_in_plain_words() {
    let gbnf = |source: &str| Grammar::Gbnf(source.into());
    for (grammar, words) in [
        (gbnf("a ::= \"x\""), "`root` is not defined"),
        (gbnf("root ::= a\na ::= \"x"), "line 2, a string or a class is not closed"),
        (gbnf("root ::= \"x\"{3,2}"), "repetition"),
        (gbnf("root ::= \"x\")"), "must start with a name"),
        (gbnf(&format!("root ::= {}", "(".repeat(9000))), "nested too deeply"),
        (gbnf("root ::= root"), "no text can go on"),
        (Grammar::Regex("(?=a)".into()), "looks ahead"),
        (Grammar::Choice(Vec::new()), "empty"),
        (Grammar::Lark(r#"start: %json {"multipleOf": 1e9}"#.into()), "`multipleOf`"),
    ] {
        assert_refused(MODELS[0].0.compile(None, None, Some(&grammar), &Bounds::NONE), words);
    }
}

#[test]
fn a_keyword_that_forbids_nothing_is_no_obstacle() {
    let values = json!({"type": "array", "uniqueItems": false});
    let record = json!({"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": values});
    assert!(allows(None, Some(&record), r#"{"a": [1, 1]}"#) && !allows(None, Some(&record), r#"{"a": 1}"#));
    assert_refused(compiled(&MODELS[0].0, None, Some(&json!({"propertyNames": {"maxLength": 1}}))), "propertyNames");
}

#[test]
fn a_forced_call_that_is_not_strict_follows_what_can_be_enforced() {
    let properties = json!({
        "code": {"type": "string", "format": "path", "pattern": "^(?!x)"},
        "count": {"oneOf": [{"type": "integer"}, {"const": 7}], "not": {"const": 0}},
        "tags": {"type": "array", "uniqueItems": true},
    });
    let mut chat = plain_chat();
    chat.tools = vec![tool("find", json!({"properties": properties, "required": ["count"], "minProperties": 3}))];
    chat.tool_choice = ToolChoice::Required;
    let xml = XML.one.replace("007", "\"007\"");
    for (family, call) in [(HERMES, filled(HERMES.one)), (XML, xml)] {
        let prompt = family.prompt(&chat, "");
        assert!(allows(Some(&prompt), None, &call));
        assert!(!allows(Some(&prompt), None, &call.replace(" 7", " 7.5").replace("\n7", "\n7.5")));
    }
    chat.tools[0]["function"]["strict"] = true.into();
    assert_refused(compiled(&MODELS[0].0, Some(&HERMES.prompt(&chat, "")), None), "cannot be enforced");
}
