//! The server under load, and with clients that misbehave.

use std::io::{BufRead, BufReader, Read};
use std::thread;

use serde_json::json;

use crate::fixtures::tokens;
use crate::scratch::{Scratch, tensors};
use crate::served::{CHAT, Served, TEXT, chat, endless, joined, until, with};

#[test]
fn a_full_queue_is_a_429_and_clients_that_leave_free_their_places() {
    let server = Served::start("llama", &["--sequences", "1", "--queue", "2", "--ctx", "1000000", "--ping", "10"]);
    for stream in [false, true] {
        let writing = server.follow(TEXT, &endless(stream));
        server.reach(1, 0);
        let reading = server.follow(TEXT, &with(&endless(stream), json!({ "prompt": tokens(1, 300_000, 300) })));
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
        drop(waiting);
        server.reach(1, 1);
        for (client, running) in [(writing, 1), (reading, 0)] {
            drop(client);
            server.reach(running, 0);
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
    let first = server.follow(TEXT, &endless(true));
    server.reach(1, 0);
    let mut queued = server.open(CHAT, &chat(json!({ "stream": true })));
    server.reach(1, 1);
    server.terminate();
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
    let mut server =
        Served::start("qwen3_5", &["--sequences", "4", "--ctx", "128", "--draft", "ngram", "--log", "off"]);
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
        let one = &one;
        let requests = &requests;
        thread::scope(|scope| {
            (0..6).for_each(|client| _ = scope.spawn(move || requests.clone().skip(client).step_by(6).for_each(one)))
        });
        server.reach(0, 0);
        // Timing decides how many threads prepare requests, and each holds its stack until it has idled for ten seconds.
        until(|| !server.threads().contains("Name:\ttokio"));
        server.kilobytes("RssAnon:")
    };
    // The first requests touch the regions and grow the heap. After them, 1 kB a request would show.
    let warm = resident(0..1000);
    let last = resident(1000..2000);
    assert!(last < warm + 1000, "{warm} kB, then {last} kB");
    assert_eq!(server.stop(), "", "a panic would be written here");
}

#[test]
fn eight_greedy_answers_at_once_are_the_one_given_alone() {
    let server = Served::start("qwen3_next", &["--sequences", "8"]);
    let request = chat(json!({ "temperature": 0, "max_tokens": 60, "logprobs": true }));
    let ask = || server.post(CHAT, &request).json()["choices"].clone();
    let alone = ask();
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(|| assert_eq!(ask(), alone))));
}

#[test]
fn a_failure_after_a_stream_has_begun_is_an_error_event() {
    let copy = Scratch::of("llama");
    let mut tensors = tensors("llama");
    tensors.iter_mut().find(|tensor| tensor.name.contains("embed_tokens")).unwrap().values[299 * 64] = f32::NAN;
    let flags = ["--sequences", "1", "--ctx", "1000000"];
    let server = Served::of(&copy.write("model.safetensors", "F32", &tensors).path(), &flags);
    let first = server.follow(TEXT, &with(&endless(true), json!({ "logit_bias": { "299": -100 } })));
    server.reach(1, 0);
    let chunks = thread::scope(|scope| {
        let queued = scope.spawn(|| server.post(TEXT, &json!({ "prompt": [5, 299], "stream": true })).chunks());
        server.reach(1, 1);
        drop(first);
        queued.join().unwrap()
    });
    assert!(chunks.last().unwrap()["error"]["message"].as_str().unwrap().contains("NaN"), "{chunks:?}");
    server.post(TEXT, &json!({ "prompt": [5, 299] })).refused(500, &["NaN"]);
    server.post(TEXT, &json!({ "prompt": [5, 6], "max_tokens": 1 })).json();
}

#[cfg(target_os = "linux")]
#[test]
fn the_logprobs_of_the_longest_prompt_take_the_memory_of_one_pass() {
    const VOCAB: usize = 8192;
    let copy = Scratch::of("llama");
    let mut tensors = tensors("llama");
    for table in tensors.iter_mut().filter(|tensor| tensor.shape[0] == 320) {
        table.shape[0] = VOCAB;
        table.values = table.values.iter().copied().cycle().take(VOCAB * 64).collect();
    }
    copy.set("config.json", "vocab_size", json!(VOCAB)).write("model.safetensors", "F32", &tensors);
    let server = Served::of(&copy.path(), &["--sequences", "1", "--ctx", "1536"]);
    let [short, longest] = [300, 1536].map(|len| {
        let request = json!({ "prompt": tokens(1, len, 300), "echo": true, "logprobs": 1, "max_tokens": 0 });
        let reply = server.post(TEXT, &request).json();
        assert_eq!(reply["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap().len(), len);
        server.kilobytes("VmHWM:")
    });
    // The logits of the added rows would be 39,552 kB.
    assert!(longest < short + 10_000, "{short} kB, then {longest} kB");
}

#[cfg(target_os = "linux")]
#[test]
fn every_thread_of_an_idle_server_goes_to_sleep() {
    let model = crate::fixtures::path("llama");
    let server = Served::spawn(crate::command::command(&["serve", &model, "--port", "0", "--threads", "2"]));
    server.post(CHAT, &chat(json!({}))).json();
    // Each thread's state, and how often it has been switched out. One that spins or polls changes that.
    let threads = || {
        let all = server.threads();
        Vec::from_iter(
            all.lines().filter(|line| line.starts_with("State:") || line.contains("ctxt")).map(str::to_owned),
        )
    };
    until(|| {
        let before = threads();
        thread::sleep(std::time::Duration::from_millis(500));
        before == threads() && !before.iter().any(|line| line.contains("running"))
    });
}
