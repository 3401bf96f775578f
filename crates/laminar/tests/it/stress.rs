//! The server under load, and with clients that misbehave.

use std::io::{BufRead, BufReader, Read};
use std::thread;

use serde_json::{Value, json};

use crate::fixtures::tokens;
use crate::served::{CHAT, Served, TEXT, chat, joined, until, with};

/// An answer that goes on until its client leaves.
fn endless(stream: bool) -> Value {
    json!({ "prompt": "a", "max_tokens": 1_000_000, "ignore_eos": true, "stream": stream })
}

#[test]
fn a_full_queue_is_a_429_and_clients_that_leave_free_their_places() {
    let server = Served::start("llama", &["--sequences", "1", "--queue", "2", "--ctx", "1000000", "--ping", "10"]);
    for stream in [false, true] {
        let writing = server.open(TEXT, &endless(stream));
        server.reach(1, 0);
        let reading = server.open(TEXT, &with(&endless(stream), json!({ "prompt": tokens(1, 300_000, 300) })));
        server.reach(1, 1);
        let waiting = server.open(TEXT, &endless(stream));
        server.reach(1, 2);
        for reply in [(); 2].map(|()| server.post(TEXT, &endless(stream))) {
            reply.refused(429, &["queue"]);
            assert!(reply.headers.contains_key("retry-after"));
        }
        if stream {
            assert!(BufReader::new(&waiting).lines().any(|line| line.unwrap() == ": ping"));
        }
        for (client, running, queued) in [(waiting, 1, 1), (writing, 1, 0), (reading, 0, 0)] {
            drop(client);
            server.reach(running, queued);
        }
    }
    assert_eq!(server.metric("cancelled_total"), 6.0);
    server.post(CHAT, &chat(json!({ "n": 3 }))).json();
}

#[test]
fn a_client_that_reads_nothing_holds_up_no_one() {
    let server = Served::start("mistral", &["--sequences", "1", "--ctx", "20000"]);
    let alone = server.post(CHAT, &chat(json!({}))).json();
    // Over 10 MB, which is more than the sockets hold.
    let long = chat(json!({ "stream": true, "max_tokens": 8000, "logprobs": true, "top_logprobs": 20 }));
    let _asleep = server.open(CHAT, &long);
    until(|| server.metric("generated_tokens_total") > 12.0);
    assert_eq!(server.post(CHAT, &chat(json!({}))).json()["choices"], alone["choices"]);
}

#[cfg(unix)]
#[test]
fn sigterm_drains() {
    let mut server = Served::start("llama", &["--sequences", "1", "--ctx", "1000000"]);
    let first = server.open(TEXT, &endless(true));
    server.reach(1, 0);
    let mut queued = server.open(CHAT, &chat(json!({ "stream": true })));
    server.reach(1, 1);
    let pid = server.child.id().to_string();
    assert!(std::process::Command::new("sh").args(["-c", "kill -TERM $0", &pid]).status().unwrap().success());
    until(|| !server.is_listening());
    drop(first);
    let mut text = String::new();
    queued.read_to_string(&mut text).unwrap();
    assert!(text.contains(r#""finish_reason":"length""#) && text.contains("[DONE]"), "{text}");
    assert!(server.child.wait().unwrap().success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_soak_of_good_and_bad_requests_leaves_answers_and_memory_as_they_were() {
    let mut server = Served::start("qwen3_5", &["--sequences", "4", "--ctx", "128", "--draft", "ngram"]);
    let schema = json!({ "type": "json_schema", "json_schema": { "schema": { "type": "array", "items": { "type": "integer" } } } });
    let good =
        [json!({}), json!({ "n": 2, "logprobs": true }), json!({ "response_format": schema }), json!({ "stop": "e" })];
    let good = good.map(|more| chat(with(&json!({ "max_tokens": 4 }), more)));
    let expected = good.each_ref().map(|request| server.post(CHAT, request).json()["choices"].clone());
    let odd = [
        json!(null),
        json!(-1),
        json!(1e30),
        json!(""),
        json!("é\0"),
        json!([[]]),
        json!([null]),
        json!({ "type": 1 }),
        json!(true),
    ];
    let fields = "messages n stop seed top_k tools tool_choice logit_bias response_format stream_options reasoning_effort \
        temperature top_p min_p repeat_penalty top_logprobs chat_template_kwargs";
    let fields: Vec<_> = fields.split(' ').collect();
    let one = |i: usize| match (i % 8, i / 8) {
        (0, n) => assert_eq!(server.post(CHAT, &good[n % 4]).json()["choices"], expected[n % 4]),
        (1, _) => {
            let chunks = server.post(CHAT, &with(&good[0], json!({ "stream": true }))).chunks();
            assert_eq!(joined(&chunks, "/delta/content"), expected[0][0]["message"]["content"]);
        }
        (2, n) => drop(
            server.post(TEXT, &json!({ "prompt": tokens(n as u64 % 9, 1 + n % 100, 300), "max_tokens": 2 })).json(),
        ),
        (3, n) => drop(server.open(TEXT, &endless(n % 2 == 0))),
        (4, n) => server.send("POST", CHAT, &[], &good[2].to_string()[..n % 100]).refused(400, &["not JSON"]),
        (5, n) => server.post(TEXT, &json!({ "prompt": vec![7; 129 + n] })).refused(400, &["128"]),
        (_, n) => {
            let reply =
                server.post(CHAT, &with(&good[0], json!({ fields[(i + n) % fields.len()]: odd[n % odd.len()] })));
            assert!([200, 400].contains(&reply.status), "{}", reply.text);
        }
    };
    let resident = |requests: std::ops::Range<usize>| {
        let (one, requests) = (&one, &requests);
        thread::scope(|scope| {
            (0..6).for_each(|client| _ = scope.spawn(move || requests.clone().skip(client).step_by(6).for_each(one)))
        });
        server.reach(0, 0);
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        kilobytes.trim().trim_end_matches(" kB").parse::<usize>().unwrap()
    };
    // The first requests touch the regions and grow the heap. After them, 1 kB a request would show.
    let (warm, last) = (resident(0..1000), resident(1000..2000));
    assert!(last < warm + 1000, "{warm} kB, then {last} kB");
    assert_eq!(server.stop(), "", "prompts and panics would be logged here");
}
