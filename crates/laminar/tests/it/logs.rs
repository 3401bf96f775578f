//! What the server tells its operator: a line for each request, and the metrics of latency.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::command::command;
use crate::fixtures::path;
use crate::served::{CHAT, Served, TEXT, chat, endless};

/// A chat with no field that is ignored, whose words must never be logged.
fn secret(more: Value) -> Value {
    let mut request = chat(more);
    request["model"].take();
    request["messages"][0]["content"] = "the secret is sesame".into();
    request
}

#[test]
fn each_request_has_one_line_of_json_with_its_counts_and_none_of_its_text() {
    let server = Served::start("llama", &["--log", "json", "--ctx", "100000"]);
    let next = || {
        let line = server.logged();
        assert!(!line.contains("sesame"), "{line}");
        serde_json::from_str::<Value>(&line).unwrap()
    };
    for is_repeated in [false, true] {
        let usage = server.post(CHAT, &secret(json!({ "n": 2 }))).json()["usage"].take();
        let line = next();
        assert_eq!((&line["route"], &line["status"], &line["error"]), (&json!(CHAT), &json!(200), &Value::Null));
        assert_eq!((&line["prompt_tokens"], &line["generated_tokens"]), (&usage["prompt_tokens"], &json!(24)));
        assert_eq!(line["cached_tokens"], usage["prompt_tokens_details"]["cached_tokens"]);
        assert_eq!(line["cached_tokens"] != 0, is_repeated);
        let [first, total, speed] =
            ["first_token_ms", "total_ms", "tokens_per_s"].map(|key| line[key].as_f64().unwrap());
        assert!(first <= total && speed > 0.0, "{line}");
    }
    // Four answers of twelve tokens have eleven gaps each.
    let counts = ["queue_time_seconds_count", "time_between_tokens_seconds_count"].map(|name| server.metric(name));
    assert_eq!(counts, [4.0, 44.0]);

    server.post(CHAT, &secret(json!({ "temperature": "sesame" }))).refused(400, &["sesame"]);
    let line = next();
    assert_eq!((&line["status"], &line["error"]), (&json!(400), &json!("invalid_type")));
    server.send("GET", "/v1/models/sesame?key=sesame", &[], "").json();
    assert_eq!(next()["route"], "/v1/models/{*name}");

    for (stream, status) in [(false, 499), (true, 200)] {
        let generated = server.metric("generated_tokens_total");
        let client = server.follow(TEXT, &endless(stream));
        crate::served::until(|| server.metric("generated_tokens_total") > generated + 20.0);
        drop(client);
        let line = next();
        assert_eq!((&line["status"], &line["error"]), (&json!(status), &json!("cancelled")));
        server.reach(0, 0);
    }
}

#[test]
fn the_log_is_text_by_default_and_names_an_ignored_field_once() {
    let server = Served::start("llama", &[]);
    let lines = [2, 1].map(|count| {
        server.post(CHAT, &secret(json!({ "service_tier": "sesame", "stream": true }))).chunks();
        Vec::from_iter((0..count).map(|_| server.logged()))
    });
    let [hint, first, second] = &lines.concat()[..] else { panic!() };
    assert!(hint.contains("service_tier") && hint.contains("no effect") && !hint.contains("sesame"), "{hint}");
    for line in [first, second] {
        assert!(line.contains(r#"route="/v1/chat/completions" status=200"#), "{line}");
        assert!(line.contains("generated_tokens=12") && !line.contains("sesame"), "{line}");
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_request() {
    let mut child = command(&["serve", &path("llama"), "--port", "0"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address = log.find_map(|line| Some(line.strip_prefix("listening on http://")?.replace("/v1", ""))).unwrap();
    // Their lines are several times what a pipe holds.
    let is_served = (0..1500).all(|_| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        stream.write_all(b"GET /v1/models HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_end(&mut Vec::new()).is_ok_and(|bytes| bytes > 0)
    });
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(is_served);
}
