//! What clients read in the server's replies: the words of its errors, and usage.

use serde_json::json;

use crate::served::{CHAT, Served, TEXT, chat};

#[test]
fn errors_are_in_plain_words() {
    let server = Served::start("llama", &["--ctx", "64"]);
    for (more, words) in [
        (json!({ "temperature": "hot, expected f32" }), r#"has "hot, expected f32" where it needs a number"#),
        (json!({ "n": -1 }), "`n` has -1 where it needs a whole number, 0 or more"),
        (json!({ "n": 1.5 }), "`n` has 1.5 where it needs a whole number"),
        (json!({ "max_tokens": 1.5 }), "a whole number"),
        (json!({ "max_tokens": "9" }), "a whole number"),
        (json!({ "stream": 1 }), "`stream` has 1 where it needs true or false"),
        (json!({ "messages": {} }), "`messages` has an object where it needs a list"),
        (json!({ "logit_bias": [[1, 2]] }), "`logit_bias` has a list where it needs an object"),
        (json!({ "logit_bias": { "1": null } }), "`logit_bias` has null where it needs a number"),
        (json!({ "messages": [{ "role": true }] }), "`messages[0].role` has true where it needs a string"),
        (json!({ "stop": 5 }), "`stop` must be a string or a list of strings"),
    ] {
        server.post(CHAT, &chat(more)).refused(400, &[words]);
    }
    assert_eq!(server.post(CHAT, &chat(json!({ "max_tokens": 3.0 }))).json()["usage"]["completion_tokens"], 3);

    for (body, words) in [
        (r#"{"prompt": "a""#, "it ends too soon, at line 1, column 14"),
        ("{'prompt': 1}", "double quotes"),
        (r#"{"prompt": "a",}"#, "a comma has nothing after it"),
        ("{\"prompt\": \"a\nb\"}", "a line break"),
        (r#"{"prompt": "\ud83d"}"#, "half of a character"),
        (r#"{"n": 1e999}"#, "a number is too large"),
        (r#"{"stream": True}"#, "a character is out of place, at line 1, column 12"),
        (&"[".repeat(200), "nested too deeply"),
    ] {
        server.send("POST", TEXT, &[], body).refused(400, &["`body` is not JSON", words]);
    }

    // LiteLLM raises its `ContextWindowExceededError` on the first of these.
    let words = ["This model's maximum context length is 64", "65", "--ctx"];
    server.post(TEXT, &json!({ "prompt": vec![5; 65] })).refused(400, &words);
    server
        .send("GET", "/v2/chat", &[], "")
        .refused(404, &["/v2/chat", CHAT, TEXT, "/v1/models", "/metrics", "/health"]);
}

#[test]
fn continuous_usage_is_in_every_chunk_and_counts_the_tokens_so_far() {
    let server = Served::start("llama", &[]);
    let options = json!({ "include_usage": true, "continuous_usage_stats": true });
    // With logprobs, each token has a chunk.
    let request = json!({
        "prompt": [5, 6, 7], "max_tokens": 4, "ignore_eos": true, "logprobs": 0, "stream": true, "stream_options": options,
    });
    let chunks = server.post(TEXT, &request).chunks();
    let counts = |key| Vec::from_iter(chunks.iter().map(|chunk| chunk["usage"][key].as_u64().unwrap()));
    assert_eq!([counts("completion_tokens"), counts("total_tokens")], [[1, 2, 3, 4, 4], [4, 5, 6, 7, 7]]);

    let chunks = server.post(CHAT, &chat(json!({ "stream": true, "stream_options": options }))).chunks();
    assert!(chunks.iter().all(|chunk| chunk["usage"]["prompt_tokens"].is_u64()), "{chunks:?}");
    assert_eq!(chunks[0]["usage"]["completion_tokens"], 0);
}

#[test]
fn a_key_may_come_in_either_header() {
    let server = Served::start("llama", &["--api-key", "sesame"]);
    let status =
        |key| server.send("GET", "/v1/models", &[("authorization", "Bearer none"), ("x-api-key", key)], "").status;
    assert_eq!([status("sesame"), status("sesam")], [200, 401]);
}
