//! The Responses and Messages APIs, and the routes for tokens. Each request is held to the chat completion that it
//! stands for: a tiny model's answer changes with any token of its prompt.

mod chats;
mod messages;
mod responses;
mod tokens;

use serde_json::{Value, json};

use crate::scratch::{Scratch, WEIGHTS, tensors};
use crate::served::{CHAT, Served, with};

const CONTEXT: usize = 2048;

/// Shows all that a chat holds, so that nothing can be lost unseen.
const TEMPLATE: &str = r#"
{%- for tool in tools or [] %}{{ tool.function | tojson }}{% endfor %}
{%- for message in messages %}<|im_start|>{{ message.role }} {{ message.tool_call_id }}
{{ message.reasoning_content }}|{{ message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{{ call.id }}{% endfor %}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant {{ enable_thinking }}{% endif %}"#;

fn serve(flags: &[&str]) -> (Served, Scratch) {
    let model = Scratch::of("llama");
    model.set("config.json", "max_position_embeddings", json!(CONTEXT));
    std::fs::write(model.file("chat_template.jinja"), TEMPLATE).unwrap();
    (Served::of(&model.path(), flags), model)
}

/// `request`, with sampling that every route spells alike.
fn seeded(request: Value) -> Value {
    with(&json!({ "model": "any", "seed": 7, "ignore_eos": true }), request)
}

/// The first 12 tokens of a chat completion's answer, and the length of its prompt.
fn chat_answer(server: &Served, request: Value) -> (Value, Value) {
    let reply = server.post(CHAT, &with(&seeded(request), json!({ "max_tokens": 12 }))).json();
    (reply["choices"][0]["message"]["content"].clone(), reply["usage"]["prompt_tokens"].clone())
}

fn function(name: &str, description: &str, parameters: &Value) -> Value {
    json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
}

fn call(id: &str, name: &str, arguments: Value) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments.to_string() } })
}

fn path_schema() -> Value {
    json!({ "type": "object", "properties": { "path": { "type": "string" } } })
}

#[test]
fn an_answer_that_fails_ends_its_stream_with_its_api_s_error() {
    let model = Scratch::of("llama");
    let mut weights = tensors("llama");
    weights.iter_mut().filter(|tensor| tensor.name.contains("lm_head")).for_each(|head| head.values.fill(f32::NAN));
    let server = Served::of(&model.write(WEIGHTS, "F32", &weights).path(), &[]);
    let last_event = |route, request: Value| {
        server.post(route, &request).refused(500, &["NaN"]);
        let stream = server.post(route, &with(&request, json!({ "stream": true }))).text;
        let (name, data) = stream.rsplit("event: ").next().unwrap().split_once("\ndata: ").unwrap();
        (name.to_owned(), serde_json::from_str::<Value>(data).unwrap())
    };
    let (name, event) = last_event("/v1/responses", json!({ "input": "Hi" }));
    assert_eq!((&*name, &event["response"]["error"]["code"]), ("response.failed", &json!("server_error")));
    let request = json!({ "max_tokens": 4, "messages": [{ "role": "user", "content": "Hi" }] });
    let (name, event) = last_event("/v1/messages", request);
    assert_eq!((&*name, &event["error"]["type"]), ("error", &json!("api_error")));
}
