mod changes;
mod mock;
mod names;
mod secrets;
mod stored;

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;

use self::mock::{Hub, blob_id};
use super::*;
use crate::checkpoint::folder::{CONFIG, INDEX, TOKENIZER, WEIGHTS};

const MODEL: &[(&str, &str)] = &[
    ("config.json", "{}"),
    ("tokenizer.json", "[1]"),
    ("model.safetensors", "0123456789"),
    ("pytorch_model.bin", "unwanted"),
];
const ROOT: &str = "models--owner--name";

struct User {
    settings: Settings,
    home: TempDir,
}

impl User {
    fn of(hub: &Hub) -> User {
        let home = tempfile::tempdir().unwrap();
        let endpoint = hub.endpoint.clone();
        let authorization = Some("Bearer secret".into());
        let cache = home.path().into();
        let first_retry_wait = Duration::ZERO;
        User { settings: Settings { endpoint, cache, authorization, first_retry_wait, ..Settings::default() }, home }
    }

    fn get(&self, model: &str, fetch: Fetch) -> Result<PathBuf, FormatError> {
        Wanted::new(&hub_name(model)?, fetch, &self.settings)?.locate(&mut |_| {})
    }

    fn headers(&self, model: &str, fetch: Fetch) -> Result<Option<Checkpoint>, FormatError> {
        Wanted::new(&hub_name(model)?, fetch, &self.settings)?.headers(&mut |_| {})
    }

    fn weights(&self) -> String {
        fs::read_to_string(self.get("owner/name", Fetch::Weights).unwrap().join(WEIGHTS)).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, model: &str, words: &str) {
        let message = self.get(model, Fetch::Weights).unwrap_err().to_string();
        assert!(message.contains(words), "{words:?} is not in: {message}");
    }

    fn path(&self, path: &str) -> PathBuf {
        self.home.path().join(ROOT).join(path)
    }

    fn snapshot(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("snapshots/c0ffee")).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

#[test]
fn only_what_is_asked_for_is_fetched_and_only_once() {
    let hub = Hub::start(MODEL);
    let user = User::of(&hub);
    let steps = [
        (Fetch::Config, &[CONFIG][..]),
        (Fetch::Text, &[CONFIG, TOKENIZER]),
        (Fetch::Weights, &[CONFIG, WEIGHTS, TOKENIZER]),
    ];
    for (fetch, files) in steps {
        assert_eq!(user.get("owner/name", fetch).unwrap(), user.path("snapshots/c0ffee"));
        assert_eq!(user.snapshot(), files);
        hub.state().requests.clear();
        user.get("owner/name", fetch).unwrap();
        assert_eq!(hub.state().requests.len(), 1, "only the listing");
    }
    assert_eq!(fs::read_to_string(user.path("refs/main")).unwrap(), "c0ffee");
    #[cfg(unix)]
    assert_eq!(
        fs::read_link(user.path("snapshots/c0ffee/model.safetensors")).unwrap(),
        Path::new("../../blobs").join(blob_id(WEIGHTS, b"0123456789"))
    );
}

#[test]
fn the_template_for_tools_is_fetched_with_the_text() {
    let name = "additional_chat_templates/tool_use.jinja";
    let user = User::of(&Hub::start(&[(CONFIG, "{}"), (name, "tools")]));
    assert_eq!(fs::read(user.get("owner/name", Fetch::Text).unwrap().join(name)).unwrap(), b"tools");
}

#[test]
fn shards_come_from_the_index() {
    let start = |index| Hub::start(&[(CONFIG, "{}"), (INDEX, index), ("1.safetensors", "1"), ("2.safetensors", "2")]);
    let user = User::of(&start(r#"{"weight_map": {"a": "1.safetensors"}}"#));
    user.get("owner/name", Fetch::Weights).unwrap();
    assert_eq!(user.snapshot(), ["1.safetensors", CONFIG, INDEX]);
    User::of(&start(r#"{"weight_map": {"a": "../1.safetensors"}}"#)).assert_refused("owner/name", "outside its folder");
}

#[test]
fn gguf_files_are_listed_and_fetched_by_name() {
    let user = User::of(&Hub::start(&[("a.gguf", "A"), ("sub/b c.gguf", "B")]));
    user.assert_refused("owner/name:z.gguf", "has no z.gguf");
    user.assert_refused("owner/name:Q9", "as in owner/name:a.gguf. It has a.gguf, sub/b c.gguf");
    let path = user.get("owner/name:sub/b c.gguf", Fetch::Weights).unwrap();
    assert_eq!(path, user.path("snapshots/c0ffee/sub/b c.gguf"));
    assert_eq!(fs::read(path).unwrap(), b"B");
}

#[test]
fn any_part_of_a_split_gguf_file_fetches_them_all() {
    let parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    let user = User::of(&Hub::start(&[(parts[0], "1"), (parts[1], "2"), ("n-00001-of-00002.gguf", "3")]));
    user.assert_refused("owner/name:n-00001-of-00002.gguf", "has no n-00002-of-00002.gguf");
    for _ in 0..2 {
        let path = user.get("owner/name:m-00002-of-00002.gguf", Fetch::Weights).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"2");
        assert_eq!(user.snapshot(), parts);
        fs::remove_file(path.with_file_name(parts[0])).unwrap();
    }
}

#[test]
fn an_interrupted_download_resumes() {
    for ignores_ranges in [false, true] {
        let hub = Hub::start(MODEL);
        let user = User::of(&hub);
        hub.state().cut_at = Some(4);
        hub.state().ignores_ranges = ignores_ranges;
        user.assert_refused("owner/name", "stopped at 4 of 10 bytes");
        assert!(!user.snapshot().contains(&WEIGHTS.into()));
        assert!(!user.path("blobs").join(blob_id(WEIGHTS, b"0123456789")).exists());

        hub.state().cut_at = None;
        let mut seen = Vec::new();
        let name = hub_name("owner/name").unwrap();
        let wanted = Wanted::new(&name, Fetch::Weights, &user.settings).unwrap();
        wanted.locate(&mut |progress| seen.push(progress)).unwrap();
        assert_eq!(seen[0].done, if ignores_ranges { 0 } else { 4 });
        assert_eq!(seen.last(), Some(&Progress { file: WEIGHTS.into(), done: 10, total: 10 }));
        assert_eq!((user.weights(), hub.store_starts()), ("0123456789".into(), vec![0, 4, 4]));
    }
}

#[test]
fn fetches_at_the_same_time_download_once() {
    let hub = Hub::start(MODEL);
    let user = User::of(&hub);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(user.weights(), "0123456789"));
        }
    });
    assert_eq!(hub.store_starts(), [0]);
}

/// This test starts itself again, with a cache and a hub to use.
#[test]
fn processes_that_fetch_at_once_download_once() {
    if let (Ok(endpoint), Some(cache)) = (env::var("MOCK_HUB"), env::var_os("MOCK_CACHE")) {
        let settings = Settings { endpoint, cache: cache.into(), ..Settings::default() };
        let name = hub_name("owner/name").unwrap();
        let folder = Wanted::new(&name, Fetch::Weights, &settings).unwrap().locate(&mut |_| {}).unwrap();
        return assert_eq!(fs::read(folder.join(WEIGHTS)).unwrap(), b"0123456789");
    }
    let hub = Hub::start(MODEL);
    let user = User::of(&hub);
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg("processes_that_fetch_at_once").stdout(Stdio::null());
    command.env("MOCK_HUB", &hub.endpoint).env("MOCK_CACHE", user.home.path());
    // The hub answers nobody until all have started.
    let held = hub.state();
    let children = [(); 4].map(|()| command.spawn().unwrap());
    drop(held);
    assert_eq!(children.map(|mut child| child.wait().unwrap().success()), [true; 4]);
    assert_eq!(hub.store_starts(), [0]);
}

#[test]
fn a_download_is_kept_only_if_it_has_the_stated_sha256() {
    // The first example of FIPS 180-2.
    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let hub = Hub::start(&[("m.gguf", "xbc")]);
    let user = User::of(&hub);
    let model = "owner/name:m.gguf";
    hub.state().etag = Some(ABC.into());
    hub.state().cut_at = Some(1);
    user.assert_refused(model, "stopped at 1 of 3 bytes");

    // The wrong byte is now in the part that is already on disk.
    hub.state().cut_at = None;
    hub.state().files.insert("m.gguf".into(), "abc".into());
    user.assert_refused(model, "a damaged m.gguf, whose SHA-256");
    assert_eq!(fs::read_dir(user.path("blobs")).unwrap().count(), 0);
    assert_eq!(fs::read(user.get(model, Fetch::Weights).unwrap()).unwrap(), b"abc");
}

#[test]
fn a_cached_file_that_was_cut_is_fetched_again_once_it_is_deleted() {
    let user = User::of(&Hub::start(MODEL));
    let weights = user.get("owner/name", Fetch::Weights).unwrap().join(WEIGHTS);
    fs::write(&weights, "01234").unwrap();
    fs::remove_file(weights).unwrap();
    assert_eq!(user.weights(), "0123456789");
}

#[test]
fn no_listed_path_is_written_outside_the_cache() {
    for outside in ["../../../../out", "a/../../../../../out", r"..\..\out"] {
        let index = serde_json::json!({ "weight_map": { "a": outside } }).to_string();
        let hub = Hub::start(&[(CONFIG, "{}"), (INDEX, &index), (outside, "x")]);
        User::of(&hub).assert_refused("owner/name", "outside its folder");
        assert!(hub.state().requests.iter().all(|request| !request.path.ends_with("out")));
    }
}

#[test]
fn the_token_follows_redirects_only_within_the_hub() {
    let hub = Hub::start(MODEL);
    User::of(&hub).get("owner/renamed", Fetch::Weights).unwrap();
    assert_eq!(hub.store_starts(), [0]);
    for request in &hub.state().requests {
        assert_eq!(request.authorization.as_deref(), (!request.at_store).then_some("Bearer secret"));
    }
}

#[test]
fn refusals_say_which_they_are() {
    let hub = Hub::start(MODEL);
    let user = User::of(&hub);
    user.assert_refused("owner/nmae", "check the spelling");
    for (refusal, words) in [
        ("403 Forbidden\r\nx-error-code: GatedRepo", "owner/name is gated"),
        ("401 No\r\nx-error-message: Invalid credentials in Authorization header", "does not accept the access token"),
        ("403 Forbidden", "403 Forbidden; check the spelling"),
        ("429 No\r\nx-error-message: slow down", "429 Too Many Requests (slow down)"),
    ] {
        hub.state().refusal = Some(refusal.into());
        user.assert_refused("owner/name", words);
    }
    User::of(&Hub::start(&[(CONFIG, "{}"), ("pytorch_model.bin", "")])).assert_refused("owner/name", "pickle");
}

#[test]
fn a_busy_hub_is_asked_again_five_times() {
    for status in ["429 Too Many Requests\r\nretry-after: 0", "503 Service Unavailable"] {
        let hub = Hub::start(MODEL);
        hub.state().busy = vec![status; 6];
        User::of(&hub).assert_refused("owner/name", &status[..3]);
        hub.state().busy = vec![status; 5];
        assert_eq!(User::of(&hub).weights(), "0123456789");
    }
}

#[test]
fn the_headers_of_safetensors_are_read_without_their_weights() {
    use crate::WeightSource;
    let header = r#"{"w":{"dtype":"U8","shape":[33554432],"data_offsets":[0,33554432]}}"#;
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; 32 << 20]].concat();
    let hub = Hub::start(MODEL);
    hub.state().files.insert(WEIGHTS.into(), file);
    let user = User::of(&hub);
    let checkpoint = user.headers("owner/name", Fetch::Weights).unwrap().unwrap();
    assert_eq!(checkpoint.info("w").unwrap().shape, [32 << 20]);
    assert_eq!(user.snapshot(), [CONFIG, TOKENIZER]);
    let requests = hub.state().requests.clone();
    let sent = requests.iter().filter(|request| request.at_store).map(|it| it.last.unwrap() + 1 - it.start);
    assert!(sent.sum::<usize>() <= 2 << 20);
}

#[test]
fn hashes_from_the_server_cannot_be_paths() {
    let hub = Hub::start(MODEL);
    let user = User::of(&hub);
    hub.state().etag = Some("../blob".into());
    user.assert_refused("owner/name", "in place of a hash");
    hub.state().commit = "../commit".into();
    user.assert_refused("owner/name", "\"../commit\" in place of a hash");
    assert_eq!(fs::read_dir(&user.home).unwrap().count(), 0);
}

#[test]
fn a_cache_that_python_filled_works_without_the_hub() {
    let hub = Hub::start(MODEL);
    let mut user = User::of(&hub);
    user.settings.offline = true;
    user.assert_refused("owner/name", "HF_HUB_OFFLINE");
    for (file, content) in MODEL {
        cache::create(&user.path("snapshots/0ld").join(file), |path| fs::write(path, content)).unwrap();
    }
    cache::create(&user.path("refs/main"), |path| fs::write(path, "0ld")).unwrap();
    assert_eq!(user.weights(), "0123456789");
    assert!(hub.state().requests.is_empty());

    // Its list of the commit's files says that there is no tokenizer to wait for.
    fs::remove_file(user.path("snapshots/0ld").join(TOKENIZER)).unwrap();
    user.assert_refused("owner/name", "HF_HUB_OFFLINE");
    let tree = r#"{"format_version": 1, "files": {"config.json": {}, "model.safetensors": {}}}"#;
    cache::create(&user.path("trees/0ld.json"), |path| fs::write(path, tree)).unwrap();
    assert_eq!(user.weights(), "0123456789");
}

#[test]
fn paths_never_go_to_the_hub() {
    let hub = Hub::start(MODEL);
    let user = User::of(&hub);
    for path in ["./a", "../a", "~/a", "/a/b", "a/b/c", "a", "", "a/b.gguf", "src/b", "a/b:../c.gguf", r"C:\a"] {
        user.assert_refused(path, &format!("{path} does not exist"));
    }
    assert!(hub.state().requests.is_empty());
    assert_eq!(locate("src", Fetch::Weights, &mut |_| {}).unwrap(), Path::new("src"));
}

#[test]
fn settings_follow_pythons_rules() {
    let home = tempfile::tempdir().unwrap();
    cache::create(&home.path().join("hf/token"), |path| fs::write(path, "saved\n")).unwrap();
    let with = |variables: &[(&str, &str)]| {
        let variable = |wanted: &str| variables.iter().find(|(name, _)| *name == wanted).map(|(_, v)| v.to_string());
        let settings = Settings::from_variables(variable, home.path().into()).unwrap();
        (settings.cache, settings.authorization, settings.offline, settings.endpoint)
    };
    let hub = String::from("https://huggingface.co");
    let plain = with(&[("HF_HUB_OFFLINE", "0")]);
    assert_eq!(plain, (home.path().join(".cache/huggingface/hub"), None, false, hub.clone()));
    let moved = with(&[("HF_HOME", "~/hf"), ("HF_HUB_OFFLINE", "yes")]);
    assert_eq!(moved, (home.path().join("hf/hub"), Some("Bearer saved".into()), true, hub));
    let set = with(&[("HF_HOME", "~/hf"), ("HF_HUB_CACHE", "/c"), ("HF_TOKEN", "t"), ("HF_ENDPOINT", "http://h/")]);
    assert_eq!(set, ("/c".into(), Some("Bearer t".into()), false, "http://h".into()));
    assert_eq!(with(&[("HF_HOME", "~/hf"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).1, None);
}

#[test]
fn a_gguf_header_is_read_by_ranges_and_leaves_nothing_in_the_cache() {
    use crate::WeightSource;
    // A header of 3 MB, which takes a second request, then 32 MB of weights and one small tensor.
    let text = |text: &str| [&(text.len() as u64).to_le_bytes()[..], text.as_bytes()].concat();
    let vector = |name, len: u64, at: u64| {
        [&text(name)[..], &1u32.to_le_bytes(), &len.to_le_bytes(), &0u32.to_le_bytes(), &at.to_le_bytes()].concat()
    };
    let counts = [&b"GGUF"[..], &3u32.to_le_bytes(), &2u64.to_le_bytes(), &1u64.to_le_bytes()].concat();
    let key = [text("long"), 8u32.to_le_bytes().into(), text(&"x".repeat(3 << 20))].concat();
    let mut file = [counts, key, vector("big", 8 << 20, 0), vector("rope_freqs.weight", 1, 32 << 20)].concat();
    file.resize(file.len().next_multiple_of(32) + (32 << 20), 0);
    file.extend(2.5f32.to_le_bytes());
    let hub = Hub::start(&[]);
    hub.state().files.insert("m.gguf".into(), file);

    let user = User::of(&hub);
    let header = || user.headers("owner/name:m.gguf", Fetch::Config);
    let checkpoint = header().unwrap().unwrap();
    assert_eq!(checkpoint.info("big").unwrap().shape, [8 << 20]);
    assert_eq!(checkpoint.bytes("rope_freqs.weight").unwrap(), 2.5f32.to_le_bytes());
    assert!(checkpoint.bytes("big").unwrap_err().to_string().contains("only the header"));
    let requests = hub.state().requests.clone();
    let sent = requests.iter().filter(|request| request.at_store).map(|it| it.last.unwrap() + 1 - it.start);
    assert_eq!(sent.sum::<usize>(), (8 << 20) + 4);
    assert!(!user.path("").exists());

    hub.state().ignores_ranges = true;
    assert!(header().unwrap_err().to_string().contains("download the file"));
    user.get("owner/name:m.gguf", Fetch::Weights).unwrap();
    assert!(header().unwrap().is_none(), "the cached file is used");
}
