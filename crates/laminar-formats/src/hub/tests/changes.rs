//! Files that change: on their way, on the hub, and in the cache.

use std::fs;
use std::net::TcpListener;

use super::mock::Hub;
use super::{MODEL, User};
use crate::Fetch;
use crate::checkpoint::folder::{ADAPTER, ADAPTER_WEIGHTS, CONFIG, WEIGHTS};

const TEMPLATE: &str = "chat_template.jinja";

impl Hub {
    pub(super) fn commit(&self, commit: &str, files: &[(&str, &str)]) {
        let mut state = self.state();
        state.commit = commit.into();
        state.files.extend(files.iter().map(|(name, content)| (name.to_string(), content.as_bytes().into())));
        state.requests.clear();
    }

    /// The names of the files whose content has been asked for.
    fn downloads(&self) -> Vec<String> {
        let state = self.state();
        let requests = state.requests.iter().filter(|it| it.method == "GET" && it.path.contains("/resolve/"));
        let mut names = Vec::from_iter(requests.map(|request| request.path.rsplit('/').next().unwrap().to_owned()));
        names.dedup();
        names
    }
}

impl User {
    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.get("owner/name", Fetch::Weights).unwrap().join(file)).unwrap()
    }

    fn gguf(&self, file: &str) -> String {
        fs::read_to_string(self.get(&format!("owner/name:{file}"), Fetch::Weights).unwrap()).unwrap()
    }
}

#[test]
fn a_small_file_is_kept_only_if_it_has_the_stated_hash() {
    // What `git hash-object`, `sha1sum` and `sha256sum` print for "{}". Mirrors state the last two.
    for etag in [
        "9e26dfeeb6e641a33dae4961196235bdb965b21b",
        "bf21a9e8fbc5a3846fb05b4fa0859e0917b2202f",
        "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
    ] {
        let hub = Hub::start(&[(CONFIG, "[]")]);
        let user = User::of(&hub);
        hub.state().etag = Some(etag.into());
        let refusal = user.get("owner/name", Fetch::Config).unwrap_err().to_string();
        assert!(refusal.contains("a damaged config.json"), "{refusal}");
        assert_eq!(fs::read_dir(user.path("blobs")).unwrap().count(), 0);
        hub.commit("c0ffee", &[(CONFIG, "{}")]);
        assert_eq!(fs::read(user.get("owner/name", Fetch::Config).unwrap().join(CONFIG)).unwrap(), b"{}");
    }
}

#[test]
fn a_mended_template_is_fetched_and_nothing_else() {
    let hub = Hub::start(&[MODEL, &[(TEMPLATE, "broken")]].concat());
    let mut user = User::of(&hub);
    assert_eq!(user.read(TEMPLATE), "broken");
    hub.commit("beef", &[(TEMPLATE, "mended"), ("README.md", "new")]);
    assert_eq!((user.read(TEMPLATE), hub.downloads()), ("mended".into(), vec![TEMPLATE.into()]));

    hub.state().files.remove(TEMPLATE);
    hub.commit("dead", &[]);
    assert!(!user.get("owner/name", Fetch::Weights).unwrap().join(TEMPLATE).exists());
    user.settings.offline = true;
    assert_eq!(user.get("owner/name", Fetch::Weights).unwrap(), user.path("snapshots/dead"));
}

#[test]
fn the_cache_serves_when_the_hub_refuses_is_down_or_is_silent() {
    let hub = Hub::start(MODEL);
    let mut user = User::of(&hub);
    user.weights();
    hub.commit("beef", &[(WEIGHTS, "new weights")]);
    for refusal in ["503 Unavailable", "403 Forbidden\r\nx-error-code: GatedRepo"] {
        hub.state().refusal = Some(refusal.into());
        assert_eq!(user.weights(), "0123456789");
    }
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    user.settings.endpoint = format!("http://{}", silent.local_addr().unwrap());
    assert_eq!([user.weights(), user.weights()], ["0123456789"; 2]);
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1, "it is awaited only once");
}

#[test]
fn an_update_that_breaks_off_is_an_error_and_leaves_the_old_model() {
    let hub = Hub::start(MODEL);
    let mut user = User::of(&hub);
    user.weights();
    hub.commit("beef", &[(WEIGHTS, "new weights")]);
    // As commands do, to size the model first. It moves the main branch on.
    user.get("owner/name", Fetch::Config).unwrap();
    hub.state().cut_at = Some(4);
    user.assert_refused("owner/name", "stopped at 4 of 11 bytes");
    user.settings.offline = true;
    assert_eq!(user.weights(), "0123456789");

    user.settings.offline = false;
    hub.state().cut_at = None;
    assert_eq!(user.weights(), "new weights");
}

#[test]
fn a_gguf_file_still_runs_offline_after_another_is_fetched_from_a_later_commit() {
    let hub = Hub::start(&[("a.gguf", "A"), ("b.gguf", "B")]);
    let mut user = User::of(&hub);
    user.gguf("a.gguf");
    hub.commit("beef", &[("README.md", "new")]);
    user.gguf("b.gguf");
    user.settings.offline = true;
    assert_eq!([user.gguf("a.gguf"), user.gguf("b.gguf")], ["A", "B"]);

    // As Python leaves a cache.
    fs::remove_dir_all(user.path(".was_main")).unwrap();
    assert_eq!(user.gguf("a.gguf"), "A");
    fs::write(user.path("refs/experiment"), "c0ffee").unwrap();
    user.assert_refused("owner/name:a.gguf", "not fully cached");
}

#[test]
fn only_the_header_of_a_changed_gguf_file_is_fetched_to_look_at_it() {
    let empty = |padding: &str| format!("GGUF\x03\0\0\0{}{padding}", "\0".repeat(24));
    let hub = Hub::start(&[("m.gguf", &empty(""))]);
    let user = User::of(&hub);
    let header = || user.headers("owner/name:m.gguf", Fetch::Config).unwrap();
    user.gguf("m.gguf");
    hub.commit("beef", &[("README.md", "new")]);
    assert!(header().is_none());
    hub.commit("dead", &[("m.gguf", &empty("more"))]);
    assert!(header().is_some());
}

#[cfg(unix)]
#[test]
fn a_cached_file_that_is_damaged_or_edited_is_refused_and_left_alone() {
    let hub = Hub::start(MODEL);
    let mut user = User::of(&hub);
    for (file, content, changed) in [(WEIGHTS, "0123456789", "0123400000"), (CONFIG, "{}", r#"{"mine": 1}"#)] {
        let path = user.get("owner/name", Fetch::Weights).unwrap().join(file);
        fs::write(&path, changed).unwrap();
        for offline in [true, false] {
            user.settings.offline = offline;
            user.assert_refused("owner/name", &format!("the cached {file} is damaged or has been edited"));
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), changed);
        fs::remove_file(user.path("blobs").join(super::mock::blob_id(file, content.as_bytes()))).unwrap();
        assert_eq!(user.read(file), content);
    }
}

#[test]
fn an_adapter_comes_with_the_weights_beside_it_or_alone() {
    let adapter = [(ADAPTER, "{}"), (ADAPTER_WEIGHTS, "low rank")];
    let hub = Hub::start(MODEL);
    let user = User::of(&hub);
    assert!(!user.get("owner/name", Fetch::Weights).unwrap().join(ADAPTER).exists());
    hub.commit("c0ffee", &adapter);
    assert!(user.get("owner/name", Fetch::Weights).unwrap().join(ADAPTER_WEIGHTS).exists());

    let hub = Hub::start(&adapter);
    let user = User::of(&hub);
    user.assert_refused("owner/name", "holds a LoRA or other adapter");
    assert!(user.get("owner/name", Fetch::Adapter).unwrap().join(ADAPTER_WEIGHTS).exists());
}
