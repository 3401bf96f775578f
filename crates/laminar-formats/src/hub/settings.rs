//! The settings that the environment gives Hugging Face's clients.

use std::env;
use std::path::PathBuf;

use crate::read_text;

pub(super) struct Settings {
    /// The hub's address, with no slash at the end.
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    pub proxy: Option<ureq::Proxy>,
}

impl Settings {
    pub fn from_env() -> Settings {
        let settings = Settings::from_variables(|name| env::var(name).ok(), env::home_dir().unwrap_or_default());
        Settings { proxy: ureq::Proxy::try_from_env(), ..settings }
    }

    /// The names, their order and their defaults are those of Python's `huggingface_hub`.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>, user_home: PathBuf) -> Settings {
        let text = |name| variable(name).filter(|value| !value.is_empty());
        let path = |name| {
            let path = PathBuf::from(text(name)?);
            Some(path.strip_prefix("~").map(|rest| user_home.join(rest)).unwrap_or(path))
        };
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let saved_token = || read_text(path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok();
        let is_true = |value: String| matches!(value.to_uppercase().as_str(), "1" | "ON" | "YES" | "TRUE");
        Settings {
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home.join("hub")),
            token: text("HF_TOKEN").or_else(saved_token).map(|token| token.trim().to_owned()).filter(|t| !t.is_empty()),
            offline: text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")).is_some_and(is_true),
            proxy: None,
        }
    }
}
