//! `/tokenize` and `/detokenize`.

use serde_json::{Value, json};

use crate::command::laminar;
use crate::fixtures::path;
use crate::served::Served;

#[test]
fn the_routes_give_the_command_s_tokens_and_their_text_back() {
    let server = Served::start("llama", &[]);
    let command = |flags: &[&str]| laminar(&[&["tokenize", &path("llama")], flags].concat()).json();
    let text_of = |tokens: &Value| server.post("/detokenize", &json!({ "tokens": tokens })).json()["prompt"].take();

    let prompt = "<|im_start|>the café 🐈";
    let raw = server.post("/tokenize", &json!({ "model": "any", "prompt": prompt, "return_token_strs": true })).json();
    assert_eq!((&raw["tokens"], text_of(&raw["tokens"])), (&command(&["-p", prompt, "--raw"]), json!(prompt)));
    assert_eq!((&raw["token_strs"][0], &raw["max_model_len"]), (&json!("<|im_start|>"), &json!(512)));
    assert_eq!(raw["count"], raw["tokens"].as_array().unwrap().len());

    let chat = server.post("/tokenize", &json!({ "messages": [{ "role": "user", "content": "the cat" }] })).json();
    assert_eq!(chat["tokens"], command(&["-p", "the cat"]));
    assert_eq!(server.post("/tokenize", &json!({ "prompt": "" })).json()["count"], 0);

    server.post("/tokenize", &json!({ "prompt": "# ".repeat(500_000) })).refused(400, &["`prompt`", "in parts"]);
    server.post("/tokenize", &json!({})).refused(400, &["`prompt`"]);
    server.post("/detokenize", &json!({ "tokens": [320] })).refused(400, &["`tokens`", "320"]);
    server.post("/detokenize", &json!({ "tokens": [-1] })).refused(400, &["`tokens"]);
}
