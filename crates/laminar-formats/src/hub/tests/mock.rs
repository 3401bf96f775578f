//! A hub on loopback with one repository, `owner/name`. Like the real one, it sends large files to another server.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub commit: String,
    /// Replaces every file's own hash.
    pub etag: Option<String>,
    /// The status line and headers that answer every request for a file.
    pub refusal: Option<String>,
    /// The same for the next requests of any kind, each of which takes one.
    pub busy: Vec<&'static str>,
    /// The branch that has the commit, as an address spells it, if that is not `main`.
    pub branch: Option<&'static str>,
    /// The store hangs up on reaching this offset in a file.
    pub cut_at: Option<usize>,
    pub ignores_ranges: bool,
    pub requests: Vec<Request>,
    store: String,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at_store: bool,
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    pub start: usize,
    pub last: Option<usize>,
}

pub struct Hub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

/// Small files are in git itself, and large ones in its store.
fn is_small(name: &str) -> bool {
    name.ends_with(".json") || name.ends_with(".jinja")
}

pub fn blob_id(name: &str, content: &[u8]) -> String {
    let hash = if is_small(name) {
        digest(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", content.len()).as_bytes(), content].concat())
    } else {
        digest(&SHA256, content)
    };
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Hub {
    pub fn start(files: &[(&str, &str)]) -> Hub {
        let files = files.iter().map(|(name, content)| (name.to_string(), content.as_bytes().into())).collect();
        let state = Arc::new(Mutex::new(State { files, commit: "c0ffee".into(), ..State::default() }));
        let [endpoint, store] = [false, true].map(|at_store| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let state = state.clone();
            let address = format!("http://{}", listener.local_addr().unwrap());
            thread::spawn(move || listener.incoming().for_each(|stream| serve(stream.unwrap(), at_store, &state)));
            address
        });
        state.lock().unwrap().store = store;
        Hub { endpoint, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The offset of each request to the store.
    pub fn store_starts(&self) -> Vec<usize> {
        self.state().requests.iter().filter(|request| request.at_store).map(|request| request.start).collect()
    }
}

fn serve(mut stream: TcpStream, at_store: bool, state: &Mutex<State>) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |prefix| lines.iter().find_map(|line| line.strip_prefix(prefix));
    let words: Vec<_> = lines[0].split(' ').collect();
    let (start, last) = header("range: bytes=").unwrap_or("0-").split_once('-').unwrap();
    let request = Request {
        at_store,
        method: words[0].into(),
        path: words[1].replace("%20", " "),
        authorization: header("authorization: ").map(Into::into),
        start: start.parse().unwrap(),
        last: last.parse().ok(),
    };
    let mut state = state.lock().unwrap();
    state.requests.push(request.clone());
    let (head, body, missing) = state.answer(&request);
    let head = format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
    let sent = if request.method == "HEAD" { 0 } else { body.len().saturating_sub(missing) };
    // A client may hang up once it has the headers, and Wine does not then end the write.
    stream.set_write_timeout(Some(std::time::Duration::from_secs(5))).unwrap();
    let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
}

impl State {
    /// The status line and headers, the body, and how many bytes to leave off its end.
    fn answer(&mut self, request: &Request) -> (String, Vec<u8>, usize) {
        let path = request.path.as_str();
        let empty = |head: String| (head, Vec::new(), 0);
        if let Some(head) = self.busy.pop() {
            return empty(head.into());
        }
        if path.contains("/owner/renamed/") {
            return empty(format!("307 Moved\r\nlocation: {}", path.replace("/renamed/", "/name/")));
        }
        if let Some(revision) = path.strip_prefix("/api/models/owner/name/revision/") {
            if revision != self.branch.unwrap_or("main") && revision != self.commit {
                return empty("404 Not Found\r\nx-error-code: RevisionNotFound".into());
            }
            let siblings: Vec<_> = self.files.keys().map(|name| json!({"rfilename": name})).collect();
            return ("200 OK".into(), json!({"sha": self.commit, "siblings": siblings}).to_string().into(), 0);
        }
        let Some(name) = path.strip_prefix(&format!("/owner/name/resolve/{}/", self.commit)) else {
            return empty("401 Unauthorized".into());
        };
        if let Some(refusal) = &self.refusal {
            return empty(refusal.clone());
        }
        let content = &self.files[name];
        let start = if self.ignores_ranges { 0 } else { request.start };
        let id = self.etag.clone().unwrap_or_else(|| blob_id(name, content));
        let size = content.len();
        if is_small(name) {
            return (format!("200 OK\r\netag: W/\"{id}\""), content.clone(), 0);
        }
        if !request.at_store {
            let url = format!("{}{}", self.store, path.replace(' ', "%20"));
            return empty(format!("302 Found\r\nlocation: {url}\r\nx-linked-etag: \"{id}\"\r\nx-linked-size: {size}"));
        }
        let end = request.last.filter(|_| !self.ignores_ranges).map_or(size, |last| last + 1);
        let head = if end - start == size {
            "200 OK".into()
        } else {
            format!("206 Partial Content\r\ncontent-range: bytes {start}-{}/{size}", end - 1)
        };
        (head, content[start..end].into(), self.cut_at.map_or(0, |cut| end.saturating_sub(cut)))
    }
}
