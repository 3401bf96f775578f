//! Real templates, against what transformers made of them. `scripts/compare_templates.py` writes the cases.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::ChatTemplate;
use super::renderer::Renderer;
use crate::{Chat, Message, TextError, ToolCall};

#[derive(Deserialize)]
struct Template {
    name: String,
    source: String,
    tokens: BTreeMap<String, String>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    tools: Vec<Value>,
    variables: Map<String, Value>,
    /// Words that show which parts of the conversation reached a prompt.
    marks: Vec<String>,
    /// The conversation with arguments as text, and then in each other spelling.
    spellings: Vec<Spelling>,
}

#[derive(Deserialize)]
struct Spelling {
    messages: Vec<Value>,
    /// What transformers wrote, unless it raised.
    text: Option<String>,
}

#[test]
#[ignore = "run by scripts/compare_templates.py, which sets LAMINAR_TEMPLATE_CASES"]
fn prompts_are_those_of_transformers() {
    let path = std::env::var("LAMINAR_TEMPLATE_CASES").expect("LAMINAR_TEMPLATE_CASES names a file");
    let templates: Vec<Template> = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let mut totals = BTreeMap::<_, usize>::new();
    for Template { name, source, tokens, cases } in templates {
        let template = ChatTemplate::new(Renderer { source, tokens });
        let mut notes = BTreeMap::<_, Vec<_>>::new();
        for case in &cases {
            let renderings = case.spellings.iter().map(|spelling| rendering(&template, case, spelling));
            for verdict in renderings.chain([prompt(&template, case)]) {
                *totals.entry(verdict).or_default() += 1;
                if verdict.contains("DIFFERENT") || verdict.starts_with("prompts") && verdict != "prompts equal" {
                    notes.entry(verdict).or_default().push(&*case.name);
                }
            }
        }
        notes.iter().for_each(|(verdict, cases)| println!("{name}: {verdict}: {}", cases.join(", ")));
    }
    totals.iter().for_each(|(verdict, count)| println!("{count} {verdict}"));
    assert!(!totals.is_empty() && totals.keys().all(|verdict| !verdict.contains("DIFFERENT")));
}

/// The template alone, on the very messages that transformers had.
fn rendering(template: &ChatTemplate, case: &Case, spelling: &Spelling) -> &'static str {
    match (
        template.renderer.render(spelling.messages.clone(), &case.tools, &case.variables, &crate::Bounds::NONE),
        &spelling.text,
    ) {
        (Ok(text), Some(expected)) if text == *expected => "renderings equal",
        (Err(_), None) => "renderings that both refuse",
        (Ok(_), None) => "renderings that only transformers refuses",
        (ours, Some(expected)) => show(ours, expected, "renderings DIFFERENT"),
    }
}

/// What a client's request becomes.
fn prompt(template: &ChatTemplate, case: &Case) -> &'static str {
    let mut chat = Chat::new(case.spellings[0].messages.iter().map(message).collect());
    chat.tools = case.tools.clone();
    chat.variables = case.variables.clone();
    let theirs = Vec::from_iter(case.spellings.iter().filter_map(|spelling| spelling.text.as_deref()));
    let drops = |ours: &str, theirs: &str| {
        case.marks.iter().any(|mark| ours.matches(mark).count() > theirs.matches(mark).count())
    };
    match template.prompt(&chat).map(|prompt| prompt.text) {
        Ok(text) if theirs.contains(&&*text) => "prompts equal",
        Ok(_) if theirs.is_empty() => "prompts adapted, where transformers raises",
        Ok(text) if theirs.iter().all(|theirs| drops(&text, theirs)) => {
            "prompts adapted, where transformers drops text"
        }
        Err(TextError::NoTools(_)) => "prompts refused for their format of calls",
        Err(_) if theirs.is_empty() => "prompts that both refuse",
        ours => show(ours, theirs[theirs.len() - 1], "prompts DIFFERENT"),
    }
}

fn show(ours: Result<String, TextError>, theirs: &str, verdict: &'static str) -> &'static str {
    let ours = ours.unwrap_or_else(|error| error.to_string());
    let same = ours.chars().zip(theirs.chars()).take_while(|(a, b)| a == b).count();
    let near = |text: &str| String::from_iter(text.chars().skip(same.saturating_sub(30)).take(180));
    println!("  Laminar:      {:?}\n  transformers: {:?}", near(&ours), near(theirs));
    verdict
}

fn message(json: &Value) -> Message {
    let text = |json: &Value| json.as_str().map(str::to_owned);
    let required = |json: &Value| text(json).unwrap();
    let call = |call: &Value| {
        ToolCall::new(
            required(&call["id"]),
            required(&call["function"]["name"]),
            required(&call["function"]["arguments"]),
        )
    };
    Message {
        reasoning: text(&json["reasoning_content"]),
        tool_calls: json["tool_calls"].as_array().into_iter().flatten().map(call).collect(),
        tool_call_id: text(&json["tool_call_id"]),
        name: text(&json["name"]),
        ..Message::new(required(&json["role"]), required(&json["content"]))
    }
}
