//! The settings that the environment gives Hugging Face's clients.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use super::proxy::Proxies;
use crate::{FormatError, read_text};

#[derive(Default)]
pub(super) struct Settings {
    /// The hub's address, with no user or password in it, since messages show it, and no slash at the end.
    pub endpoint: String,
    pub cache: PathBuf,
    /// The header that tells the hub who is asking.
    pub authorization: Option<String>,
    pub offline: bool,
    pub proxies: Proxies,
    /// How long a busy hub is given before the next try. It doubles up to eight times this.
    pub first_retry_wait: Duration,
}

impl Settings {
    pub fn from_env() -> Result<Settings, FormatError> {
        Settings::from_variables(|name| env::var(name).ok(), env::home_dir().unwrap_or_default())
    }

    /// The names, their order and their defaults are those of Python's `huggingface_hub`.
    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
        user_home: PathBuf,
    ) -> Result<Settings, FormatError> {
        let text = |name: &str| variable(name).filter(|value| !value.is_empty());
        let path = |name| {
            let path = PathBuf::from(text(name)?);
            Some(path.strip_prefix("~").map(|rest| user_home.join(rest)).unwrap_or(path))
        };
        let is_true = |value: String| matches!(value.to_uppercase().as_str(), "1" | "ON" | "YES" | "TRUE");
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let bearer = || {
            // Laminar takes no token but those that `huggingface_hub` calls implicit.
            if text("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_true) {
                return None;
            }
            let saved = || read_text(path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok();
            let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(saved)?;
            let token = token.trim();
            if token.is_empty() { None } else { Some(format!("Bearer {token}")) }
        };
        let (endpoint, login) = split_login(text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co"))?;
        Ok(Settings {
            first_retry_wait: Duration::from_secs(1),
            endpoint,
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home.join("hub")),
            authorization: login.or_else(bearer),
            offline: text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")).is_some_and(is_true),
            proxies: Proxies::from_variables(text),
        })
    }
}

/// An endpoint without its `user:password@`, and that login as the header of HTTP's basic authentication.
fn split_login(endpoint: &str) -> Result<(String, Option<String>), FormatError> {
    let endpoint = endpoint.trim().trim_end_matches('/');
    let Some((front, host)) = endpoint.rsplit_once('@') else { return Ok((endpoint.into(), None)) };
    // Where the login ends is in doubt, and a wrong guess would send or show part of it.
    let (scheme, login) =
        front.split_once("://").filter(|(_, login)| !login.contains(['/', '?', '#'])).ok_or_else(|| {
            let problem = "it must read https://user:password@host, with any / ? # in the password as %2F %3F %23";
            FormatError::BadVariable { name: "HF_ENDPOINT".into(), problem }
        })?;
    let login = if login.contains(':') { login.into() } else { format!("{login}:") };
    let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
    Ok((format!("{scheme}://{host}"), Some(format!("Basic {encoded}"))))
}
