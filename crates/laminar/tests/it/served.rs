//! Runs `laminar serve` on loopback, and talks to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

use crate::command::command;
use crate::fixtures::path;

pub const CHAT: &str = "/v1/chat/completions";
pub const TEXT: &str = "/v1/completions";
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Served {
    pub child: Child,
    /// The lines that it writes before it listens.
    pub opening: Vec<String>,
    /// The lines that it writes once it listens.
    log: Mutex<Receiver<String>>,
    address: String,
    agent: Agent,
}

/// A client that reads all that it is sent, and hangs up when it is dropped.
pub struct Follower(TcpStream);

impl Drop for Follower {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Both);
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Served {
    pub fn start(family: &str, flags: &[&str]) -> Self {
        Self::of(&path(family), &[&["--name", family], flags].concat())
    }

    pub fn of(model: &str, flags: &[&str]) -> Self {
        let mut child = command(&["serve", model, "--port", "0", "--threads", "1"]);
        // With a heap for each thread, glibc's memory would grow whenever a thread first met a large request.
        child.env("MALLOC_ARENA_MAX", "1");
        // Each thread's cache of freed blocks would take thousands of requests to fill, and look like a leak until then.
        child.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
        child.args(flags);
        Self::spawn(child)
    }

    pub fn spawn(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap());
        let mut opening = Vec::new();
        let address = loop {
            let line = log.by_ref().lines().next().expect("the server did not start").unwrap();
            match line.strip_prefix("listening on http://").and_then(|url| url.strip_suffix("/v1")) {
                Some(address) => break address.to_owned(),
                None => opening.push(line),
            }
        };
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || log.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let config = Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
        Self { child, opening, log: lines.into(), address, agent: config.build().into() }
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (head, mut body) = self.agent.run(request.body(body).unwrap()).unwrap().into_parts();
        Reply { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap() }
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.send("POST", path, &[], &body.to_string())
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// Sends a request and reads nothing. Dropping the stream hangs up.
    pub fn open(&self, path: &str, body: &Value) -> TcpStream {
        let mut stream = self.connect();
        let body = body.to_string();
        let head = format!("POST {path} HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n", body.len());
        stream.write_all((head + &body).as_bytes()).unwrap();
        stream
    }

    /// Sends a request, and reads its reply for as long as the result is kept.
    pub fn follow(&self, path: &str, body: &Value) -> Follower {
        let stream = self.open(path, body);
        let mut reader = stream.try_clone().unwrap();
        thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
        Follower(stream)
    }

    pub fn is_listening(&self) -> bool {
        TcpStream::connect(&self.address).is_ok()
    }

    pub fn metric(&self, name: &str) -> f64 {
        let text = self.send("GET", "/metrics", &[], "").text;
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("laminar_{name} ")));
        value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
    }

    /// Waits until this many answers run and this many wait.
    #[track_caller]
    pub fn reach(&self, running: usize, waiting: usize) {
        until(|| [self.metric("running_sequences"), self.metric("queue_depth")] == [running as f64, waiting as f64]);
    }

    /// Waits for the next line of the log.
    pub fn logged(&self) -> String {
        self.log.lock().unwrap().recv_timeout(PATIENCE).unwrap()
    }

    /// Stops the server, and gives the rest of its log.
    pub fn stop(&mut self) -> String {
        self.child.kill().unwrap();
        self.log.lock().unwrap().iter().map(|line| line + "\n").collect()
    }

    /// Sends SIGTERM.
    #[cfg(unix)]
    pub fn terminate(&self) {
        let pid = self.child.id().to_string();
        assert!(Command::new("sh").args(["-c", "kill -TERM $0", &pid]).status().unwrap().success());
    }

    /// A size in the process's status, such as `VmHWM:`.
    #[cfg(target_os = "linux")]
    pub fn kilobytes(&self, key: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().trim_end_matches(" kB").parse().unwrap()
    }

    /// The status of each of its threads, one after another.
    #[cfg(target_os = "linux")]
    pub fn threads(&self) -> String {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("status")).ok()).collect()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    /// The chunks of a stream that has ended as it should.
    #[track_caller]
    pub fn chunks(&self) -> Vec<Value> {
        let data: Vec<_> = self.text.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
        assert_eq!((self.status, data.last()), (200, Some(&"[DONE]")), "{}", self.text);
        data[..data.len() - 1].iter().map(|data| serde_json::from_str(data).unwrap()).collect()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, words: &[&str]) {
        let error = &serde_json::from_str::<Value>(&self.text).unwrap_or_else(|_| panic!("{}", self.text))["error"];
        assert!(self.status == status && error["type"].is_string(), "{} {}", self.status, self.text);
        assert!(words.iter().all(|word| error["message"].as_str().unwrap().contains(word)), "{words:?}: {error}");
    }
}

/// `base`, with the fields of `more` added or replaced.
pub fn with(base: &Value, more: Value) -> Value {
    let mut all = base.clone();
    all.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    all
}

/// A short seeded chat.
pub fn chat(more: Value) -> Value {
    let messages = json!([{ "role": "user", "content": "the cat sat on the mat" }]);
    with(&json!({ "model": "any", "messages": messages, "max_tokens": 12, "seed": 7, "ignore_eos": true }), more)
}

/// An answer that goes on until its client leaves.
pub fn endless(stream: bool) -> Value {
    json!({ "prompt": "a", "max_tokens": 1_000_000, "ignore_eos": true, "stream": stream })
}

/// The text at `pointer` in each chunk's choice, joined.
pub fn joined(chunks: &[Value], pointer: &str) -> String {
    chunks.iter().filter_map(|chunk| chunk["choices"][0].pointer(pointer)?.as_str()).collect()
}
