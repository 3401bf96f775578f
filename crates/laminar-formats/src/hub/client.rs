//! Requests to the hub about one repository.

use std::fmt::Display;
use std::io::Read;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, ResponseExt};

use super::name::Name;
use super::settings::Settings;
use crate::FormatError;

const MAX_REDIRECTS: usize = 10;
/// How long a listing is awaited when the cache could serve, and when it could not.
const BRIEF: Duration = Duration::from_secs(3);
const PATIENT: Duration = Duration::from_secs(60);

/// The statuses that ask for another try, and how many more there are. `huggingface_hub` has the same.
const PASSING: [u16; 6] = [408, 429, 500, 502, 503, 504];
const RETRIES: u32 = 5;
/// The longest that the hub may ask us to wait. Its limits on requests count over five minutes.
const MAX_ASKED_WAIT: Duration = Duration::from_secs(300);

/// The files of a revision.
#[derive(Clone)]
pub(super) struct Listing {
    pub commit: String,
    pub files: Vec<String>,
}

/// A file's content, as the cache names it.
pub(super) struct Blob {
    /// Its etag. On the hub that is its SHA-256 if it is large, and otherwise its git SHA-1.
    pub id: String,
    pub size: u64,
}

pub(super) struct Client<'a> {
    agent: Agent,
    settings: &'a Settings,
    repo: &'a str,
    revision: &'a str,
    /// One look at a model asks for this only once.
    listing: OnceLock<Listing>,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings, name: &'a Name) -> Client<'a> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            // Each request chooses its proxy, but only those that choose the agent's share connections.
            .proxy(settings.endpoint.parse().ok().and_then(|hub| settings.proxies.of(&hub).ok().flatten()))
            .user_agent(concat!("laminar/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(20)))
            .timeout_per_read(Some(Duration::from_secs(120)));
        Client {
            agent: config.build().into(),
            settings,
            repo: &name.repo,
            revision: name.revision(),
            listing: OnceLock::new(),
        }
    }

    /// The listing, if the hub gives it promptly. This is for a model that is cached, which must not wait long.
    pub fn list_briefly(&self) -> Option<Listing> {
        /// The hub that last kept us waiting, and when. One command looks a model up several times.
        static SILENT: Mutex<Option<(String, Instant)>> = Mutex::new(None);
        let silent = || SILENT.lock().unwrap_or_else(PoisonError::into_inner);
        let endpoint = &self.settings.endpoint;
        if self.settings.offline || silent().as_ref().is_some_and(|(hub, at)| hub == endpoint && at.elapsed() < PATIENT)
        {
            return None;
        }
        let began = Instant::now();
        let listing = self.list_within(BRIEF).ok();
        if listing.is_none() && began.elapsed() >= BRIEF {
            *silent() = Some((endpoint.clone(), Instant::now()));
        }
        listing
    }

    pub fn list(&self) -> Result<Listing, FormatError> {
        self.list_within(PATIENT)
    }

    fn list_within(&self, patience: Duration) -> Result<Listing, FormatError> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        if let Some(listing) = self.listing.get() {
            return Ok(listing.clone());
        }
        let path = format!("/api/models/{}/revision/{}", self.repo, escaped(self.revision).replace('/', "%2F"));
        let mut response = self.send(Method::GET, &path, None, Some(patience))?;
        let body = response.body_mut().read_to_vec().map_err(|error| self.unreachable(error))?;
        let info: Info = serde_json::from_slice(&body)
            .map_err(|error| self.bad_reply(format!("a list of files that is not valid ({error})")))?;
        let files = info.siblings.into_iter().map(|sibling| sibling.rfilename).collect();
        let listing = Listing { commit: self.hash(&info.sha)?, files };
        Ok(self.listing.get_or_init(|| listing).clone())
    }

    pub fn describe(&self, commit: &str, file: &str) -> Result<Blob, FormatError> {
        let response = self.send(Method::HEAD, &self.file_path(commit, file), None, None)?;
        let either = |first, second| header(&response, first).or_else(|| header(&response, second));
        let size = either("x-linked-size", "content-length").and_then(|size| size.parse().ok());
        match (either("x-linked-etag", "etag"), size) {
            (Some(etag), Some(size)) => {
                let id = self.hash(etag.trim_start_matches("W/").trim_matches('"'))?;
                // A store's own etag may look like a hash of the file, but is none.
                let is_from_store = origin(&response.get_uri().to_string()) != origin(&self.settings.endpoint)
                    && header(&response, "x-linked-etag").is_none()
                    && header(&response, "x-repo-commit").is_none();
                Ok(Blob { id: if is_from_store { format!("{id}-etag") } else { id }, size })
            }
            _ => Err(self.bad_reply(format!("no hash or no size for {file}"))),
        }
    }

    /// Asks for a file's bytes from `start`, to `end` or to the last. Gives the offset that they come from, since a
    /// server may ignore that.
    pub fn read(
        &self,
        commit: &str,
        file: &str,
        start: u64,
        end: Option<u64>,
    ) -> Result<(u64, impl Read + use<>), FormatError> {
        let last = end.map(|end| end.saturating_sub(1).to_string()).unwrap_or_default();
        let range = if start > 0 || end.is_some() { Some(format!("bytes={start}-{last}")) } else { None };
        let response = self.send(Method::GET, &self.file_path(commit, file), range, None)?;
        let start = match header(&response, "content-range") {
            _ if response.status() == 200 => 0,
            Some(range) if range.starts_with(&format!("bytes {start}-")) => start,
            _ => return Err(self.bad_reply(format!("the wrong part of {file}"))),
        };
        Ok((start, response.into_body().into_reader()))
    }

    pub fn unreachable(&self, cause: impl Display) -> FormatError {
        let repo = self.repo.into();
        let endpoint = self.settings.endpoint.clone();
        FormatError::Unreachable { repo, endpoint, cause: cause.to_string() }
    }

    pub fn bad_reply(&self, reply: String) -> FormatError {
        FormatError::BadReply { repo: self.repo.into(), endpoint: self.settings.endpoint.clone(), reply }
    }

    /// Hashes become file names, so nothing else may pass for one.
    fn hash(&self, text: &str) -> Result<String, FormatError> {
        if is_hash(text) { Ok(text.into()) } else { Err(self.bad_reply(format!("{text:?} in place of a hash"))) }
    }

    fn file_path(&self, commit: &str, file: &str) -> String {
        format!("/{}/resolve/{commit}/{}", self.repo, escaped(file))
    }

    /// Redirects are followed here, so that the token or login goes only to the hub's scheme, host and port.
    fn send(
        &self,
        method: Method,
        path: &str,
        range: Option<String>,
        limit: Option<Duration>,
    ) -> Result<Response<Body>, FormatError> {
        let mut url = format!("{}{path}", self.settings.endpoint);
        for _ in 0..=MAX_REDIRECTS {
            let at_hub = origin(&url) == origin(&self.settings.endpoint);
            let mut request = Request::builder().method(&method).uri(&url);
            if at_hub && let Some(authorization) = &self.settings.authorization {
                request = request.header("authorization", authorization);
            }
            if let Some(range) = &range {
                request = request.header("range", range);
            }
            let response = self.run(&request.body(()).map_err(|error| self.unreachable(error))?, limit)?;
            let status = response.status();
            // The hub describes a large file in the redirect itself; the store behind it uses other hashes.
            let described = method == Method::HEAD && header(&response, "x-linked-size").is_some();
            url = match header(&response, "location").filter(|_| status.is_redirection()) {
                Some(_) if described => return Ok(response),
                Some(path) if path.starts_with('/') => format!("{}{path}", origin(&url)),
                Some(url) => url.into(),
                None if status.is_success() => return Ok(response),
                None if at_hub => return Err(self.refusal(&response)),
                None => return Err(self.bad_reply(format!("a link that gave {status}"))),
            };
        }
        Err(self.bad_reply("too many redirects".into()))
    }

    /// Sends `request` again while the server says that it is busy, unless the cache could serve meanwhile.
    fn run(&self, request: &Request<()>, limit: Option<Duration>) -> Result<Response<Body>, FormatError> {
        let mut retries = 0;
        loop {
            let proxy = self.settings.proxies.of(request.uri())?;
            let configured = self.agent.configure_request(request.clone()).proxy(proxy).timeout_global(limit).build();
            let response = self.agent.run(configured).map_err(|error| self.unreachable(error))?;
            if !PASSING.contains(&response.status().as_u16()) || retries == RETRIES || limit == Some(BRIEF) {
                return Ok(response);
            }
            let backoff = self.settings.first_retry_wait * (1 << retries.min(3));
            std::thread::sleep(asked_wait(&response).map_or(backoff, |asked| asked.min(MAX_ASKED_WAIT)));
            retries += 1;
        }
    }

    fn refusal(&self, response: &Response<Body>) -> FormatError {
        let repo = self.repo.into();
        let endpoint = self.settings.endpoint.clone();
        let message = header(response, "x-error-message");
        match (response.status().as_u16(), header(response, "x-error-code")) {
            (_, Some("RevisionNotFound")) => FormatError::NoSuchRevision { repo, revision: self.revision.into() },
            (_, Some("GatedRepo")) => FormatError::Gated { repo, endpoint },
            (401, _) if message.is_some_and(|message| message.starts_with("Invalid credentials")) => {
                FormatError::BadToken { endpoint }
            }
            // To hide which private repositories exist, the hub answers 401 for any that it does not show.
            (401 | 404, None) | (_, Some("RepoNotFound")) => FormatError::NoSuchRepo { repo, endpoint },
            (403, None) => self.bad_reply("403 Forbidden; check the spelling, and that HF_TOKEN may read it".into()),
            _ => self.bad_reply(format!("{} ({})", response.status(), message.unwrap_or("no reason given"))),
        }
    }
}

/// How long a busy server asks us to wait: in `Retry-After`, or as the `t` of the hub's `RateLimit`.
fn asked_wait(response: &Response<Body>) -> Option<Duration> {
    let limit = header(response, "ratelimit").filter(|_| response.status() == 429);
    let until_reset = || limit?.split(';').find_map(|field| field.trim().strip_prefix("t="));
    header(response, "retry-after").or_else(until_reset)?.parse().ok().map(Duration::from_secs)
}

fn escaped(path: &str) -> String {
    const UNUSUAL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(path, UNUSUAL).to_string()
}

pub(super) fn is_hash(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The URL up to its path.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(path, _)| &url[..path])
}
