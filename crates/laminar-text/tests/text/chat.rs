//! Conversations are reshaped to suit what a template can take.

use laminar_text::{Chat, ChatEnding, ChatTemplate, Message, ToolCall, ToolChoice};
use serde_json::{Value, json};

use crate::dialects::{HERMES, TOOLS_IN_SYSTEM, plain_chat, template, tool, tool_chat};
use crate::{assert_refused, gguf_with};

const TURN: &str = "({{ m.role }}:{{ m.content }})";
const CALLS: &str = "{% for c in m.tool_calls %}<{{ c.id }} {{ c.function.arguments | tojson }}>{% endfor %}";

/// Renders each message `m` by `body`, and refuses one that meets `refused`.
fn render(refused: &str, body: &str, messages: &[Message]) -> String {
    let check = format!("{{% if {refused} %}}{{{{ raise_exception('No') }}}}{{% endif %}}");
    let source = format!("{{% for m in messages %}}{check}{body}{{% endfor %}}");
    template(&source).prompt(&Chat::new(messages.into())).unwrap().text
}

/// Messages with these roles, whose texts count from 0.
fn turns(roles: &str) -> Vec<Message> {
    roles.split(' ').zip(0..).map(|(role, n)| Message::new(role, n.to_string())).collect()
}

/// A question, two calls and their results in the other order.
fn exchange() -> Vec<Message> {
    let mut messages = turns("user assistant tool tool");
    messages[1].tool_calls = vec![ToolCall::new("x", "find", r#"{"z":1,"a":2}"#), ToolCall::new("y", "ping", "")];
    messages[2].tool_call_id = Some("y".into());
    messages[3].tool_call_id = Some("x".into());
    messages
}

#[test]
fn instructions_go_where_the_template_takes_them() {
    let messages = turns("system developer user system");
    let only_first = "m.role == 'system' and not loop.first";
    assert_eq!(render("false", TURN, &messages), "(system:0)(system:1)(user:2)(system:3)");
    assert_eq!(render("m.role == 'developer' and false", TURN, &messages), "(system:0)(developer:1)(user:2)(system:3)");
    assert_eq!(render(only_first, TURN, &messages), "(system:0\n\n1\n\n3)(user:2)");
    assert_eq!(render("m.role == 'system'", TURN, &messages), "(user:0\n\n1\n\n3\n\n2)");
    assert_eq!(render("false", "{{ m.content if m.role == 'user' }}", &messages), "0\n\n1\n\n3\n\n2");
    assert_eq!(render("m.role == 'system'", TURN, &messages[..1]), "(user:0)");
}

#[test]
fn turns_alternate_where_they_must() {
    let messages = turns("assistant user user assistant assistant");
    let out_of_turn = "(m.role == 'user') != (loop.index0 % 2 == 0)";
    assert_eq!(render(out_of_turn, TURN, &messages), "(user:)(assistant:0)(user:1\n\n2)(assistant:3\n\n4)");
    assert_eq!(render("false", TURN, &messages[1..3]), "(user:1)(user:2)");
}

#[test]
fn a_template_that_demands_reasoning_still_takes_repeated_roles() {
    let lacks_reasoning = "m.role == 'assistant' and m.reasoning_content is undefined";
    assert_eq!(render(lacks_reasoning, TURN, &turns("user user")), "(user:0)(user:1)");
}

#[test]
fn calls_and_results_take_the_shape_that_the_template_expects() {
    let body = format!("({{{{ m.content }}}}{{{{ m.name }}}}{{{{ m.tool_call_id }}}}{CALLS})");
    let render = |refused, body: &str| render(refused, body, &exchange());
    assert_eq!(render("false", &body), r#"(0)(1<x {"z": 1, "a": 2}><y {}>)(2pingy)(3findx)"#);
    assert_eq!(render("false", &body.replace(" | tojson", "")), r#"(0)(1<x {"z":1,"a":2}><y {}>)(2pingy)(3findx)"#);
    assert_eq!(
        render("m.tool_calls and m.tool_calls[1]", &body),
        r#"(0)(1<x {"z": 1, "a": 2}>)(3findx)(<y {}>)(2pingy)"#
    );
    assert_eq!(
        render("m.tool_calls and m.tool_calls[0].id | length != 9", &body),
        r#"(0)(1<c00000000 {"z": 1, "a": 2}><c00000001 {}>)(2pingc00000001)(3findc00000000)"#
    );
    let either = format!("({{{{ m.content if not m.tool_calls }}}}{CALLS})");
    assert_eq!(render("false", &either), r#"(0)(1)(<x {"z": 1, "a": 2}><y {}>)(2)(3)"#);
}

#[test]
fn calls_that_the_template_does_not_write_are_written_for_it() {
    let mut chat = tool_chat();
    chat.messages = exchange();
    let source = format!("{{{{ tools }}}} Write <|tool_call|> and JSON.{{% for m in messages %}}{TURN}{{% endfor %}}");
    let calls = r#"<|tool_call|>[{"name": "find", "arguments": {"z":1,"a":2}}, {"name": "ping", "arguments": {}}]"#;
    let text = template(&source).prompt(&chat).unwrap().text;
    assert!(text.ends_with(&format!("(assistant:1\n\n{calls})(tool:2)(tool:3)")), "{text}");
    assert!(render("m.role == 'tool'", TURN, &exchange()).ends_with("(user:<tool_response>\n3\n</tool_response>)"));
}

#[test]
fn tools_that_the_template_does_not_list_are_listed_for_it() {
    let call =
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>NAME<｜tool▁sep｜>ARGUMENTS<｜tool▁call▁end｜><｜tool▁calls▁end｜>";
    let written = call.replace("NAME", "{{ c.function.name }}").replace("ARGUMENTS", "{{ c.function.arguments }}");
    let source =
        format!("{{% for m in messages %}}{TURN}{{% for c in m.tool_calls %}}{written}{{% endfor %}}{{% endfor %}}");
    let text = template(&source).prompt(&tool_chat()).unwrap().text;
    assert!(
        text.starts_with("(system:You can call") && text.contains(r#""name":"find""#) && text.contains(call),
        "{text}"
    );
}

#[test]
fn reasoning_variables_and_tokens_reach_the_template() {
    let mut chat = Chat::new(turns("user assistant"));
    chat.messages[1].reasoning = Some("r".into());
    chat.variables.insert("effort".into(), "low".into());
    let source = "{{ eos_token }} {{ effort }} {{ messages[1].reasoning_content }} {{ messages[1].thinking }} \
                  {{ messages | join(attribute='content') }}";
    let own = ChatTemplate::with_source(&gguf_with(json!({"tokenizer.chat_template": null})), source.into()).unwrap();
    assert_eq!(own.prompt(&chat).unwrap().text, "<|im_end|> low r r 01");
    chat.variables.insert("tools".into(), Value::Null);
    assert_refused(own.prompt(&chat), "`tools` cannot be replaced");
}

#[test]
fn tools_are_shown_unless_the_choice_is_none() {
    let mut chat = tool_chat();
    let prompt = HERMES.prompt(&chat, "");
    assert!(prompt.text.contains("{'name': 'ping'}") && !prompt.constrains());
    assert_refused(template("{{ messages }}").prompt(&chat), "does not show the model its `tools`");
    assert_refused(template("{{ tools }}").prompt(&chat), "unknown format");
    chat.tool_choice = ToolChoice::None;
    assert!(template("{{ tools }}{{ messages }}").prompt(&chat).unwrap().text.starts_with("None["));
}

#[test]
fn malformed_tools_are_refused() {
    let f = tool("f", Value::Null);
    for (tools, choice, words) in [
        (vec![f.clone(), json!(7)], ToolChoice::Auto, "`tools[1]`, `type`"),
        (vec![tool("a b", Value::Null)], ToolChoice::None, "`function.name`"),
        (vec![tool("f", json!({"type": "array"}))], ToolChoice::Auto, "`function.parameters`"),
        (vec![f.clone(), f.clone()], ToolChoice::Auto, "two named `f`"),
        (vec![f], ToolChoice::Named("g".into()), "names `g`"),
        (vec![], ToolChoice::Required, "no `tools`"),
    ] {
        let mut chat = plain_chat();
        chat.tools = tools;
        chat.tool_choice = choice;
        assert_refused(template("").prompt(&chat), words);
    }
}

#[test]
fn a_call_alone_has_the_content_that_the_template_writes_it_beside() {
    let mut messages = exchange();
    messages[1].content.clear();
    for empty in ["== ''", "is undefined", "is none"] {
        let body = format!("{{% if m.content {empty} %}}{CALLS}{{% else %}}{{{{ m.content }}}}{{% endif %}}");
        assert_eq!(render("false", &body, &messages), r#"0<x {"z": 1, "a": 2}><y {}>23"#);
    }
}

#[test]
fn a_prompt_may_end_after_the_last_message_or_inside_it() {
    let mut chat = Chat::new(vec![Message::user("Hi"), Message::assistant("Once <upon> ")]);
    let mut write = |filter: &str, ending| {
        chat.ending = ending;
        let turns = format!("{{% for m in messages %}}({{{{ m.content{filter} }}}}){{% endfor %}}");
        template(&(turns + "{{ '(' if add_generation_prompt }}")).prompt(&chat).unwrap().text
    };
    assert_eq!(write("", ChatEnding::NewTurn), "(Hi)(Once <upon> )(");
    assert_eq!(write("", ChatEnding::AfterLastMessage), "(Hi)(Once <upon> )");
    assert_eq!(write("", ChatEnding::InLastMessage), "(Hi)(Once <upon> ");
    assert_eq!(write(" | trim", ChatEnding::InLastMessage), "(Hi)(Once <upon>");
}

#[test]
fn an_effort_becomes_the_nearest_that_the_template_knows() {
    let levels = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
    let refuses = "{% if reasoning_effort | default('low') not in ['low', 'medium', 'xhigh'] %}\
                   {{ raise_exception('Unknown effort') }}{% endif %}{{ reasoning_effort }}";
    let ignores = "{{ reasoning_effort if reasoning_effort in ['low', 'high'] else '-' }}";
    for (source, expected) in [
        (refuses, "low low low medium xhigh xhigh xhigh"),
        (ignores, "- low low - high high high"),
        ("{# <|channel|>analysis<|message|> #}{{ reasoning_effort }}", "low low low medium high high high"),
        ("{{ reasoning_effort }}", &levels.join(" ")),
    ] {
        let template = template(&format!("{source}{{% for m in messages %}}{{{{ m.content }}}}{{% endfor %}}"));
        let written = levels.map(|level| {
            let mut chat = plain_chat();
            chat.variables.insert("reasoning_effort".into(), level.into());
            template.prompt(&chat).unwrap().text.replace("Hi", "")
        });
        assert_eq!(written.join(" "), expected);
    }
}

#[test]
fn tools_go_in_the_system_message_of_a_template_that_reads_them_there() {
    let mut chat = plain_chat();
    let text = |chat: &Chat| template(TOOLS_IN_SYSTEM).prompt(chat).unwrap().text;
    assert_eq!(text(&chat), "user: Hi;");
    chat.tools = vec![tool("ping", Value::Null)];
    let list = r#"<|tool|>[{"name":"ping"}]<|/tool|>"#;
    assert_eq!(text(&chat), format!("system: You can call these tools.{list};user: Hi;"));

    let mut answer = Message::assistant("");
    answer.tool_calls = vec![ToolCall::new("1", "ping", "{}")];
    chat.messages = vec![Message::system("Be brief."), Message::user("Hi"), answer, Message::new("tool", "pong")];
    let call = r#"<|tool_call|>[{"name": "ping", "arguments": {}}]<|/tool_call|>"#;
    assert_eq!(text(&chat), format!("system: Be brief.{list};user: Hi;assistant: {call};tool: pong;"));
}
