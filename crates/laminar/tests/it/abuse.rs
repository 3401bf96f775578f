//! One client against the others: none can take the server's sequences, queue, memory or connections for itself.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::fixtures::tokens;
use crate::served::{CHAT, Served, TEXT, chat, endless, joined, until, with};

/// Every event repeats the model's name, so with this one a stream soon fills its connection's buffers.
fn wordy(family: &str, flags: &[&str]) -> Served {
    Served::of(&crate::fixtures::path(family), &[&["--name", &"long".repeat(2000)], flags].concat())
}

fn answer(server: &Served) -> Value {
    server.post(CHAT, &chat(json!({}))).json()["choices"].take()
}

/// Whether the server has closed `stream`, or does so while this waits.
fn is_closed(mut stream: TcpStream) -> bool {
    stream
        .read_to_end(&mut Vec::new())
        .map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |_| true)
}

#[test]
fn a_hundred_prompts_take_turns_and_each_gets_the_answer_that_it_would_alone() {
    let server = Served::start("llama", &["--sequences", "4", "--queue", "2"]);
    let prompts = Vec::from_iter((0..100).map(|seed| tokens(seed, 3, 300)));
    let ask = |prompt: Value| {
        server.post(TEXT, &json!({ "prompt": prompt, "n": 2, "seed": 1, "max_tokens": 2, "ignore_eos": true })).json()
    };
    let all = ask(json!(prompts));
    assert_eq!((&all["usage"]["prompt_tokens"], &all["usage"]["completion_tokens"]), (&json!(300), &json!(400)));
    for index in [0, 1, 2, 57, 99] {
        let alone = ask(json!(prompts[index]));
        for choice in 0..2 {
            assert_eq!(all["choices"][2 * index + choice]["text"], alone["choices"][choice]["text"]);
        }
    }
    // A fault in the last prompt is found before the first runs.
    let generated = server.metric("generated_tokens_total");
    let faulty = [&prompts[..], &[vec![320]]].concat();
    server.post(TEXT, &json!({ "prompt": faulty, "stream": true })).refused(400, &["320"]);
    assert_eq!(server.metric("generated_tokens_total"), generated);
    let schema = json!({ "description": "x".repeat(60_000) });
    server.post(TEXT, &json!({ "prompt": prompts, "json_schema": schema })).refused(400, &["several requests"]);
}

#[test]
fn requests_of_many_answers_leave_others_a_sequence_and_a_place_in_the_queue() {
    let server = Served::start("llama", &["--ctx", "100000", "--sequences", "16"]);
    let alone = answer(&server);
    let greedy = with(&endless(false), json!({ "prompt": ["a", "b", "c", "d", "e"], "n": 16 }));
    let mut clients = Vec::new();
    for (running, waiting) in [(8, 72), (12, 148), (14, 226)] {
        clients.push(server.open(TEXT, &greedy));
        server.reach(running, waiting);
    }
    server.post(TEXT, &greedy).refused(429, &["queue"]);
    assert_eq!(answer(&server), alone);
    drop(clients);
    server.reach(0, 0);
    assert_eq!(server.metric("cancelled_total"), 240.0);
}

#[test]
fn an_unread_stream_pauses_gives_way_and_goes_on_unchanged_when_it_is_read() {
    let server = wordy("qwen3_5", &["--sequences", "1", "--queue", "0", "--ctx", "1024"]);
    let alone = answer(&server);
    let request = json!({ "prompt": "a", "max_tokens": 800, "seed": 1, "ignore_eos": true, "logprobs": 0 });
    let whole = server.post(TEXT, &request).json();
    let unread = server.open(TEXT, &with(&request, json!({ "stream": true })));
    until(|| server.metric("paused_answers") == 1.0);
    let generated = server.metric("generated_tokens_total");
    assert_eq!(answer(&server), alone);
    assert_eq!(server.metric("generated_tokens_total"), generated + 12.0);

    let lines = BufReader::new(unread).lines().map(Result::unwrap).take_while(|line| line != "data: [DONE]");
    let chunks: Vec<Value> =
        lines.filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap())).collect();
    assert_eq!(joined(&chunks, "/text"), whole["choices"][0]["text"]);
}

#[test]
fn a_stream_that_stays_unread_is_closed_and_a_silent_one_is_not() {
    let server = wordy("llama", &["--ctx", "100000", "--send-timeout", "1"]);
    let mut idle = server.connect();
    let unread = server.open(TEXT, &endless(true));
    until(|| server.metric("cancelled_total") == 1.0);
    assert!(is_closed(unread));
    idle.write_all(b"GET /health HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
    assert_eq!(BufReader::new(idle).lines().next().unwrap().unwrap(), "HTTP/1.1 200 OK");
}

#[test]
fn at_the_cap_idle_connections_make_room_and_busy_ones_leave_health_answering() {
    let server = Served::start("llama", &["--ctx", "100000", "--max-connections", "2"]);
    let [silent, mut slow] = [(); 2].map(|()| server.connect());
    slow.write_all(b"POST /v1/completions HTTP/1.1\r\nhost: test\r\ncontent-length: 99\r\n\r\n{").unwrap();
    let busy = [(); 2].map(|()| {
        let stream = server.open(TEXT, &with(&endless(true), json!({ "prompt": tokens(1, 90_000, 300) })));
        assert_eq!(BufReader::new(&stream).lines().next().unwrap().unwrap(), "HTTP/1.1 200 OK");
        stream
    });
    assert!(is_closed(silent) && is_closed(slow));
    assert_eq!(server.send("GET", "/health", &[], "").status, 200);
    server.post(CHAT, &chat(json!({}))).refused(429, &["connections"]);
    drop(busy);
    until(|| server.post(CHAT, &chat(json!({}))).status == 200);
}

/// A schema whose compiling, if it were allowed, would take hours.
fn costly_schema() -> Value {
    let patterns = Value::from_iter((0..1500).map(|i| (format!("^a{i}.*b$"), json!({ "type": "null" }))));
    let schema = json!({ "type": "object", "patternProperties": patterns });
    chat(json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": schema } } }))
}

#[cfg(unix)]
#[test]
fn costly_schemas_hold_up_no_plain_request_and_no_shutdown() {
    let mut server = Served::start("llama", &["--prepare-timeout", "2"]);
    let alone = answer(&server);
    server.post(CHAT, &costly_schema()).refused(400, &["schema"]);
    let clients = [(); 8].map(|()| server.open(CHAT, &costly_schema()));
    assert_eq!(answer(&server), alone);
    drop(clients);
    server.terminate();
    until(|| server.child.try_wait().unwrap().is_some());
    assert!(server.child.wait().unwrap().success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_whole_reply_takes_at_most_three_times_its_size() {
    let server = Served::start("llama", &["--ctx", "2048", "--sequences", "2"]);
    let request = chat(json!({ "max_tokens": 1500, "n": 2, "logprobs": true, "top_logprobs": 20 }));
    // This touches the pages of the KV cache that the next request will use.
    server.post(CHAT, &with(&request, json!({ "logprobs": false, "top_logprobs": 0 }))).json();
    let before = server.kilobytes("VmHWM:");
    let reply = server.post(CHAT, &request);
    let grown = server.kilobytes("VmHWM:") - before;
    assert!(reply.status == 200 && grown * 1024 < 3 * reply.text.len(), "{grown} kB for {} bytes", reply.text.len());
}

#[cfg(target_os = "linux")]
#[test]
fn a_prompt_of_2_mb_is_refused_in_little_memory_as_text_or_as_tiny_values() {
    let server = Served::start("llama", &["--ctx", "512"]);
    let before = server.kilobytes("VmHWM:");
    for item in ["7,", "[7],", r#"{"":7},"#] {
        let body = format!(r#"{{"prompt":[{}7]}}"#, item.repeat(2_000_000 / item.len()));
        server.send("POST", TEXT, &[], &body).refused(400, &["JSON values"]);
    }
    let words = ["This model's maximum context length is 512", "--ctx"];
    server.post(TEXT, &json!({ "prompt": "a cat ".repeat(333_333) })).refused(400, &words);
    assert!(server.kilobytes("VmHWM:") < before + 20_000);
}
