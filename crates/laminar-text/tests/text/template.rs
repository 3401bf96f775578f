//! Where chat templates are found, and what they are given.

use laminar_formats::Metadata;
use laminar_text::{ChatTemplate, Message, TextError, Tokenizer, ToolCall};
use serde_json::{Value, json};

use crate::dialects::{plain_chat, tool_chat};
use crate::{assert_refused, fixture, gguf_with, in_folder, sentence_piece};

fn render_folder(files: &[(&str, Value)]) -> Result<String, TextError> {
    in_folder(files, ChatTemplate::of).unwrap().unwrap().render(&[Message::user("a")])
}

fn render(source: &str) -> Result<String, TextError> {
    render_folder(&[("chat_template.jinja", json!(source))])
}

#[test]
fn a_folder_and_its_gguf_render_a_chat() {
    let chat = [Message::system("s"), Message::user("<é>"), Message::assistant("a")];
    for name in ["llama", "llama.gguf"] {
        assert_eq!(
            ChatTemplate::of(&fixture(name)).unwrap().unwrap().render(&chat).unwrap(),
            "<|im_start|>system\ns<|im_end|>\n<|im_start|>user\n<é><|im_end|>\n<|im_start|>assistant\na<|im_end|>\n\
             <|im_start|>assistant\n"
        );
    }
}

#[test]
fn the_template_is_found_wherever_it_is_kept() {
    let named = json!([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "named"}]);
    let files = [
        ("chat_template.jinja", json!("jinja")),
        ("chat_template.json", json!({"chat_template": "json"})),
        ("tokenizer_config.json", json!({"chat_template": named})),
    ];
    assert_eq!([0, 1, 2].map(|first| render_folder(&files[first..]).unwrap()), ["jinja", "json", "named"]);
    assert!(in_folder(&[], ChatTemplate::of).unwrap().is_none());
    assert!(ChatTemplate::of(&gguf_with(json!({"tokenizer.chat_template": null}))).unwrap().is_none());
}

#[test]
fn deepseek_s_folders_have_a_template_though_they_ship_none() {
    let template = |model_type: &str| {
        let files = [("tokenizer_config.json", json!({"bos_token": "B"}))];
        let of_family = |metadata: &Metadata| {
            let Metadata::Folder { path, .. } = metadata else { unreachable!() };
            ChatTemplate::of(&Metadata::Folder { path: path.clone(), config: json!({"model_type": model_type}) })
        };
        in_folder(&files, of_family).unwrap().unwrap()
    };
    let end = "<｜end▁of▁sentence｜>";
    let call = "<｜DSML｜invoke name=\"find\">\n<｜DSML｜parameter name=\"code\" string=\"true\">007</｜DSML｜parameter>\n\
                <｜DSML｜parameter name=\"count\" string=\"false\">7</｜DSML｜parameter>\n</｜DSML｜invoke>\n";
    for (family, block, result) in [
        ("deepseek_v32", "function_calls", "\n\n<function_results>\n<result>r</result>\n</function_results>\n\n"),
        ("deepseek_v4", "tool_calls", "<｜User｜><tool_result>r</tool_result><｜Assistant｜>"),
    ] {
        let turns = [Message::system("s"), Message::user("u"), Message::assistant("a"), Message::user("v")];
        let expected = format!("Bs<｜User｜>u<｜Assistant｜></think>a{end}<｜User｜>v<｜Assistant｜></think>");
        assert_eq!(template(family).render(&turns).unwrap(), expected);

        let mut chat = tool_chat();
        let mut answer = Message::assistant("");
        answer.reasoning = Some("t".into());
        answer.tool_calls = vec![ToolCall::new("1", "find", r#"{"code":"007","count":7}"#)];
        let mut from_tool = Message::new("tool", "r");
        from_tool.tool_call_id = Some("1".into());
        chat.messages = vec![Message::user("u"), answer, from_tool];
        chat.variables.insert("enable_thinking".into(), true.into());
        let text = template(family).prompt(&chat).unwrap().text;
        let calls = format!("<｜DSML｜{block}>\n{call}</｜DSML｜{block}>");
        let expected = format!("<｜User｜>u<｜Assistant｜><think>t</think>\n\n{calls}{end}{result}<think>");
        assert!(text.starts_with("B## Tools") && text.ends_with(&expected), "{text}");
    }
}

#[test]
fn special_tokens_reach_the_template() {
    let source = "{{ bos_token }} {{ eos_token }} {{ unk_token }}.";
    let settings = json!({"chat_template": source, "bos_token": {"content": "B"}, "unk_token": null});
    let files = [("tokenizer_config.json", settings), ("special_tokens_map.json", json!({"eos_token": "E"}))];
    assert_eq!(render_folder(&files).unwrap(), "B E .");
    let template = ChatTemplate::of(&gguf_with(json!({"tokenizer.chat_template": source}))).unwrap().unwrap();
    assert_eq!(template.render(&[]).unwrap(), "<|endoftext|> <|im_end|> .");
}

#[test]
fn a_chat_and_a_raw_prompt_each_get_one_bos() {
    let settings = json!({"chat_template": "{{ bos_token }}{{ messages[0].content }}", "bos_token": "<s>"});
    let files = [("tokenizer.json", sentence_piece()), ("tokenizer_config.json", settings)];
    let tokenizer = in_folder(&files, Tokenizer::of).unwrap();
    assert_eq!(tokenizer.encode(&render_folder(&files).unwrap(), false).unwrap(), [1, 5]);
    assert_eq!(tokenizer.encode("a", true).unwrap(), [1, 5]);
}

/// The expected texts are those of transformers.
#[test]
fn the_dialect_is_that_of_transformers() {
    for (source, expected) in [
        ("  {% if true %}\r\n a\r\n  {% endif %}\nb\n", " a\nb"),
        (
            "{% for n in range(5) %}{% if n == 1 %}{% continue %}\
             {% elif n == 3 %}{% break %}{% endif %}{{ n }}{% endfor %}",
            "02",
        ),
        ("a {%- generation %}\n{% set x = 1 %}b {% endgeneration -%} {{ x }}generation", "ab generation"),
        ("{{ ' a,b '.strip().split(',')[-1].upper() }} {{ messages[0].get('name', 'none') }}", "B none"),
        ("{{ none }} {{ true }} {{ 1.0 }} {{ 'x' ~ false }}", "None True 1.0 xFalse"),
        ("{{ tools is none }} {{ tools is iterable }} {{ 'a' is iterable }}", "True False True"),
        (
            r#"{{ ["a", none, true, {"it's": 1e-5}] }} {{ ["\n"] | string }}"#,
            r#"['a', None, True, {"it's": 1e-05}] ['\n']"#,
        ),
    ] {
        assert_eq!(render(source).unwrap(), expected, "from {source}");
    }
}

/// The expected texts are those of Python's `json.dumps`.
#[test]
fn tojson_is_pythons() {
    for (expression, expected) in [
        ("tool | tojson", r#"{"z": "x < 3 & it's é", "a": [1, null, true, [], {}]}"#),
        (
            "tool | tojson(sort_keys=true, ensure_ascii=true)",
            r#"{"a": [1, null, true, [], {}], "z": "x < 3 & it's \u00e9"}"#,
        ),
        (
            "tool | tojson(indent=1)",
            "{\n \"z\": \"x < 3 & it's é\",\n \"a\": [\n  1,\n  null,\n  true,\n  [],\n  {}\n ]\n}",
        ),
        ("tool.a | tojson(separators=(',', ':'))", "[1,null,true,[],{}]"),
        ("'🦙' | tojson(true)", r#""\ud83e\udd99""#),
        ("'\\n\\t\\u0001\\\\/' | tojson", r#""\n\t\u0001\\/""#),
        (
            "[1.0, 0.0001, 0.00001, 1e15, 1e16, 2.5e100, {1: 2}] | tojson",
            r#"[1.0, 0.0001, 1e-05, 1000000000000000.0, 1e+16, 2.5e+100, {"1": 2}]"#,
        ),
    ] {
        let tool = r#"{% set tool = {"z": "x < 3 & it's é", "a": [1, none, true, [], {}]} %}"#;
        assert_eq!(render(&format!("{tool}{{{{ {expression} }}}}")).unwrap(), expected);
    }
}

#[test]
fn strftime_now_gives_the_date() {
    let year: u32 = render("{{ strftime_now('%d %b %Y') }}").unwrap()[7..].parse().unwrap();
    assert!((2025..3000).contains(&year));
}

#[test]
fn faults_are_reported_when_rendering() {
    assert_refused(render("ok\n{% if %}"), "at line 2, it has a syntax error: expected an expression, but found `%}`");
    assert_refused(render("{% if 1 %}\n\n{{ a.b }}{% endif %}"), "at line 3, an undefined value has no `b`");
    assert_refused(render("{{ raise_exception('Roles must alternate.') }}"), "conversation: Roles must alternate;");
    assert_refused(render("{{ missing | tojson }}"), "tojson cannot write");
}

#[test]
fn a_chat_with_tools_takes_the_template_that_is_named_for_them() {
    let source = r#"{{ tools[0].function.name }}{{ tools }} <tool_call> JSON {{ messages[0].content }}"#;
    let plain = "plain {{ messages }}";
    let named = json!([{"name": "tool_use", "template": source}, {"name": "default", "template": plain}]);
    let files = [("chat_template.jinja", json!(plain)), ("additional_chat_templates/tool_use.jinja", json!(source))];
    let keys = json!({"tokenizer.chat_template": plain, "tokenizer.chat_template.tool_use": source});
    for template in [
        in_folder(&[("tokenizer_config.json", json!({"chat_template": named}))], ChatTemplate::of),
        in_folder(&files, ChatTemplate::of),
        ChatTemplate::of(&gguf_with(keys)),
    ] {
        let template = template.unwrap().unwrap();
        assert!(template.prompt(&plain_chat()).unwrap().text.starts_with("plain"));
        assert!(template.prompt(&tool_chat()).unwrap().text.starts_with("find[{"));
    }
}

#[test]
fn files_may_have_any_line_endings_and_a_byte_order_mark() {
    for end in ["\n", "\r\n", "\r"] {
        let saved = |text: &str| json!(format!("\u{feff}{}", text.replace('\n', end)));
        let source = "{% for m in messages %}\n  {{ m.content + '\n' }}\n{% endfor %}\n{{ bos_token }}\n";
        let files = [
            ("chat_template.jinja", saved(source)),
            ("tokenizer_config.json", saved(&format!("{:#}", json!({"bos_token": "<s>"})))),
            ("tokenizer.json", saved(&format!("{:#}", sentence_piece()))),
        ];
        assert_eq!(render_folder(&files).unwrap(), "  a\n\n<s>");
        assert_eq!(in_folder(&files, Tokenizer::of).unwrap().encode("a", true).unwrap(), [1, 5]);
    }
}

#[test]
fn a_tool_reaches_the_prompt_as_it_was_sent() {
    let mut chat = laminar_text::Chat::new(vec![Message::user("in")]);
    let source = "{{ tools[0].function | tojson }} <tool_call> {{ messages[0].content }} JSON";
    let function = json!({"name": "f", "description": "x < 3 & it's é", "parameters": {"z": 1.0, "a": 1}});
    chat.tools = vec![json!({"type": "function", "function": function})];
    assert_eq!(
        crate::dialects::template(source).prompt(&chat).unwrap().text,
        r#"{"name": "f", "description": "x < 3 & it's é", "parameters": {"z": 1.0, "a": 1}} <tool_call> in JSON"#
    );
}
