//! Templates and tokenizer files that would take too much time, memory or stack.

use laminar_text::{Message, Tokenizer};
use serde_json::{Value, json};

use crate::dialects::template;
use crate::{assert_refused, byte_level, in_folder, sentence_piece};

#[track_caller]
fn stopped(source: &str, words: &str) {
    let source = format!("{{% set n = namespace(x='ab', l=[1]) %}}{{% set big = 'x' * 9999 %}}{source}");
    let outcome = template(&source).render(&[]).map(|text| format!("{} bytes from {source:.300}", text.len()));
    assert_refused(outcome, words);
}

fn repeated(body: &str) -> String {
    format!("{{% for a in range(9999) %}}{body}{{% endfor %}}")
}

#[test]
fn a_templates_memory_is_bounded() {
    for expression in [
        "big * 10 ** 12",
        "[1] * 10 ** 18",
        "big | replace('', big)",
        "big.replace('x', big)",
        "big | join(big)",
        "big.join(big)",
        "(big * 99) | list",
        "(big * 99).split('x')",
        "([big] * 9999) ~ ''",
        "([big] * 9999) | tojson",
        "([big] * 9999) | map('upper')",
        "('\\n' * 9999) | indent(big, blank=true)",
        "range(9999) | list | tojson(indent=big)",
        "range(9999) | list | tojson(separators=(big, big))",
        "'a\\nb' | indent(10 ** 12)",
        "[1] | tojson(indent=10 ** 12)",
        "('{0}' * 9999).format(big)",
        "('%s' * 9999) | format(*([big] * 9999))",
    ] {
        stopped(&format!("{{% set _ = {expression} %}}"), "bytes of memory");
    }
    for body in [
        "{% set n.x = n.x ~ n.x %}",
        "{% set n.x = n.x + n.x %}",
        "{% set n.l = n.l + n.l %}",
        "{% set n.x %}{{ n.x }}{{ n.x }}{% endset %}",
        "{% set kept = big ~ a %}{% macro f() %}{% endmacro %}",
        "{{ big }}",
    ] {
        stopped(&repeated(body), "bytes of memory");
    }
    stopped("{{ big * 200 }}", "wrote more than");
    stopped("{{ range(10 ** 18) | length }}", "more than 100000 numbers");
    stopped("{{ 9 ** 999999999 }}", "128 bits");
    stopped("{{ strftime_now(big) }}", "`strftime_now` cannot take");
    for padded in
        ["'a' | center(10 ** 12)", "'a'.ljust(10 ** 12)", "'%999999999999s' % 1", "'{:999999999999}'.format(1)"]
    {
        stopped(&format!("{{{{ {padded} }}}}"), "supported");
    }
}

#[test]
fn a_templates_time_is_bounded() {
    let shared = "{% for a in range(99) %}{% set n.l = [n.l, n.l] %}{% endfor %}";
    let names = Vec::from_iter((0..400).map(|index| format!("p{index}"))).join("=0, ");
    for source in [
        repeated(&repeated("")),
        repeated("{% set _ = 'y' in big %}"),
        format!("{shared}{{{{ n.l == n.l }}}}"),
        format!("{shared}{{{{ n.l }}}}"),
        "{{ (' ' * 2000000).title() | length }}".into(),
        "{{ range(9999) | unique | list | length }}".into(),
        "{% set n.t = () %}{% for a in range(99) %}{% set n.t = (n.t, n.t) %}{% endfor %}{{ {n.t: 1} }}".into(),
        format!("{{% macro f({names}=0) %}}{{% endmacro %}}{}", repeated(&format!("{{{{ f({names}=0) }}}}"))),
    ] {
        stopped(&source, "steps");
    }
    assert_eq!(template("{{ '' * 10 ** 18 }}{{ [] * 10 ** 18 }}").render(&[]).unwrap(), "[]");
}

#[test]
fn a_templates_depth_is_bounded() {
    stopped("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion");
    stopped("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "recursion");
    stopped(&repeated("{% set n.l = [n.l] %}"), "levels deep");
    stopped("{% set n.own = [n] %}", "a namespace inside a namespace");
    stopped("{% set n.own = [n] | select %}", "a namespace inside a namespace");
    stopped("{% set n.own = [n].count %}", "a namespace inside a namespace");
    stopped(&repeated("{% set n.l = [n.l].count %}"), "levels deep");
    stopped("{{ 'a' | map(*(['map'] * 9999)) | list }}", "`map` of `map`");
    for link in ["+ 1", "| abs", ".a", "[0]", " if 1 else 1"] {
        stopped(&format!("{{{{ 1{} }}}}", link.repeat(9999)), "tokens in one tag");
    }
    for opening in ["not ", "-", "+", "(", "["] {
        stopped(&format!("{{{{ {}1 }}}}", opening.repeat(1990)), "recursion");
    }
    for opening in ["a[", "a(", "a | a(", "a is a("] {
        stopped(&format!("{{{{ {}1 }}}}", opening.repeat(490)), "recursion");
    }
    stopped(&format!("{{% for {} %}}", "(".repeat(1990)), "syntax error");
    stopped(&"{% if 1 %}".repeat(9999), "recursion");
    let branches = format!("{{% if 0 %}}{}{{% else %}}a{{% endif %}}", "{% elif 0 %}".repeat(9999));
    assert_eq!(template(&branches).render(&[]).unwrap(), "a");
    assert_eq!(template(&format!("{{{{ {}2 }}}}", "1 if 0 else ".repeat(499))).render(&[]).unwrap(), "2");
    stopped(&"x".repeat(300_000), "longer than");
    stopped(&format!("{{{{ {} }}}}", "x".repeat(300)), "a name of more than");
}

#[test]
fn a_template_reads_no_files() {
    for tag in ["include 'config.json'", "import 'a' as a", "from 'a' import a", "extends 'a'"] {
        stopped(&format!("{{% {tag} %}}"), "is not supported");
    }
}

#[test]
fn a_long_chat_is_within_the_limits() {
    let source = "{% set n = namespace(text='') %}\
                  {% for m in messages %}{% set n.text = n.text + m.content %}{% endfor %}{{ n.text }}";
    let messages = vec![Message::user("x".repeat(1000)); 1000];
    assert_eq!(template(source).render(&messages).unwrap().len(), 1_000_000);
}

#[test]
fn tokenizer_files_with_absurd_parts_are_refused() {
    let replace = |pattern, content| json!({"type": "Replace", "pattern": pattern, "content": content});
    let bytes = byte_level()["pre_tokenizer"].clone();
    let split =
        json!({"type": "Split", "pattern": {"Regex": "a".repeat(9999)}, "behavior": "Isolated", "invert": false});
    let many = vec![replace(json!({"String": "a"}), "b"); 99];
    let frame = "/post_processor/processors/0/special_tokens/<s>/ids";
    for (pointer, value, words) in [
        ("/model/vocab/b", json!(u32::MAX), "the id 4294967295"),
        ("/model/vocab/b", json!(1u64 << 40), "malformed"),
        ("/added_tokens/0/id", json!(u32::MAX), "the id 4294967295"),
        (frame, json!([u32::MAX]), "post-processor"),
        (frame, json!(vec![1; 99]), "post-processor"),
        ("/normalizer", replace(json!({"String": "a"}), "aa"), "one character"),
        ("/normalizer", replace(json!({"Regex": ""}), "a"), "one character"),
        ("/normalizer", json!({"type": "Precompiled", "precompiled_charsmap": "!"}), "damaged map of characters"),
        ("/normalizer/normalizers", Value::from(many), "more than 16 steps"),
        ("/pre_tokenizer", json!({"type": "FixedLength", "length": 0}), "`FixedLength` is not supported"),
        ("/pre_tokenizer", json!({"type": "Sequence", "pretokenizers": [bytes, bytes]}), "twice"),
        ("/pre_tokenizer", split, "4096 bytes"),
    ] {
        let mut file = sentence_piece();
        file["pre_tokenizer"] = Value::Null;
        *file.pointer_mut(pointer).unwrap() = value;
        assert_refused(in_folder(&[("tokenizer.json", file)], Tokenizer::of), words);
    }
}
