//! Prefixes on disk: they outlast a restart, change no answer, and go only to the same model and the same client.

use std::fs;
use std::path::{Path, PathBuf};

use laminar::{CacheFormat, Options, Quant, Request, TokenScore};
use serde_json::json;

use crate::command::{laminar, laminar_with_input};
use crate::fixtures::{compile, load, path, tokens};
use crate::scheduler::endless;
use crate::scratch::{Scratch, tensors};
use crate::served::{Served, TEXT, until};

fn request(prompt: Vec<u32>) -> Request {
    let mut request = endless(prompt).limit(4);
    request.logprobs = Some(1);
    request
}

/// The answer of a model that has just been loaded, and how many tokens were cached.
fn after_restart(model: &str, options: &Options, request: &Request) -> (Vec<TokenScore>, usize) {
    let mut model = load(model, options);
    let mut generation = model.generate(request).unwrap();
    generation.by_ref().for_each(|piece| drop(piece.unwrap()));
    (generation.scores().into(), generation.statistics().cached_tokens)
}

/// The files of the entries, by position.
fn entries(folder: &Path) -> Vec<(usize, PathBuf)> {
    let files = fs::read_dir(folder.join("prefixes")).unwrap().map(|file| file.unwrap().path());
    let position = |file: &Path| file.file_name()?.to_str()?.split_once('-')?.0.parse().ok();
    let mut entries = Vec::from_iter(files.filter_map(|file| Some((position(&file)?, file))));
    entries.sort();
    entries
}

#[test]
fn every_kind_of_state_comes_back_with_the_same_bits() {
    let cases = [("llama", 1), ("gemma3", 1), ("mistral", 1), ("deepseek_v3", 1), ("qwen3_5", 1), ("qwen3_5", 3)];
    for (family, ranks) in cases {
        let folder = tempfile::tempdir().unwrap();
        let model = &path(family);
        let plain = Options::default().ctx(1024).chips(ranks);
        let options = plain.clone().cache_dir(folder.path());
        let first = request(tokens(1, 700, 300));
        let (cold, cached) = after_restart(model, &options, &first);
        assert_eq!(cached, 0);
        // The pool, the sequences and the threads change no bit.
        let other_sizes = options.clone().sequences(2).max_rows(256).threads(3).cache_tokens(1100);
        assert_eq!(after_restart(model, &other_sizes, &first), (cold, 699), "{family}");

        let edited = request([tokens(1, 660, 300), vec![7; 30]].concat());
        let (warm, cached) = after_restart(model, &options, &edited);
        assert!(cached >= 636, "{family}: {cached}");
        assert_eq!(warm, after_restart(model, &plain, &edited).0, "{family}");
    }
}

#[test]
fn whatever_could_change_the_bits_or_is_another_client_s_finds_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let copy = Scratch::of("llama");
    let mut weights = tensors("llama");
    let model = &copy.write("model.safetensors", "F32", &weights).path();
    let options = Options::default().cache_dir(folder.path());
    let request = request(tokens(1, 100, 300));
    after_restart(model, &options, &request);
    assert_eq!(after_restart(model, &options, &request).1, 99);

    let mut int8 = options.clone();
    int8.numerics.cache = CacheFormat::Int8;
    let text = compile(model, &options).text.to_string();
    let edited = options.clone().program(text.replacen(
        "add_to(x,",
        "const nothing[1] = [0.0]\nadd_to(x, nothing)\nadd_to(x,",
        1,
    ));
    for other in [int8, edited, options.clone().quant(Quant::Q8_0), options.clone().chips(2)] {
        assert_eq!(after_restart(model, &other, &request).1, 0, "{other:?}");
    }
    let mut of_another = request.clone();
    of_another.cache_scope = "another".into();
    assert_eq!(after_restart(model, &options, &of_another).1, 0);
    // One value of a token that is in no prompt here.
    weights.iter_mut().find(|tensor| tensor.name.contains("embed_tokens")).unwrap().values[319 * 64] += 1.0;
    copy.write("model.safetensors", "F32", &weights);
    assert_eq!(after_restart(model, &options, &request).1, 0);
}

#[test]
fn a_damaged_entry_is_passed_over_and_stored_again() {
    let harms: [fn(&mut Vec<u8>); 4] =
        [|file| file[100] ^= 1, |file| file.truncate(500), Vec::clear, |file| file[9] = 2];
    for family in ["llama", "qwen3_5"] {
        let folder = tempfile::tempdir().unwrap();
        let options = Options::default().cache_dir(folder.path());
        let request = request(tokens(1, 300, 300));
        let (cold, _) = after_restart(&path(family), &options, &request);
        for (harm, position) in harms.into_iter().zip([256, 192, 64, 256]) {
            let (_, file) = entries(folder.path()).into_iter().find(|entry| entry.0 == position).unwrap();
            let mut bytes = fs::read(&file).unwrap();
            harm(&mut bytes);
            fs::write(&file, bytes).unwrap();
            let (warm, cached) = after_restart(&path(family), &options, &request);
            assert!(warm == cold && cached < position, "{family}: {cached} cached, with damage at {position}");
            assert_eq!(after_restart(&path(family), &options, &request), (warm, 299), "{family}");
        }
    }
}

#[test]
fn the_folder_keeps_to_its_limit_and_to_what_was_used_last() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    let mut options = Options::default().cache_dir(folder.path());
    // A page is 32 KiB, so this holds 19 entries. A request has 5.
    options.cache_dir_bytes = 640 << 10;
    let cached = |seed| after_restart(&path("llama"), &options, &request(tokens(seed, 200, 300))).1;
    for seed in 1..8 {
        assert_eq!(cached(seed), 0);
        assert_eq!(cached(1), 199, "it is used again and again");
        let bytes: u64 = entries(folder.path()).iter().map(|(_, file)| file.metadata().unwrap().len()).sum();
        assert!(bytes <= options.cache_dir_bytes, "{bytes}");
    }
    assert_eq!([cached(7), cached(2)], [199, 0]);
    assert_eq!(fs::read(folder.path().join("notes.txt")).unwrap(), b"mine");
}

#[test]
fn a_server_that_is_killed_keeps_each_client_s_prefixes_whatever_the_order_of_the_keys() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("new/cache");
    let keys = folder.path().join("keys");
    let start = |key_lines: &str| {
        fs::write(&keys, key_lines).unwrap();
        Served::start("llama", &["--cache-dir", cache.to_str().unwrap(), "--api-key-file", keys.to_str().unwrap()])
    };
    let ask = |server: &Served, key: &str| {
        let body = json!({ "model": "any", "prompt": tokens(1, 256, 300), "max_tokens": 3, "temperature": 0 });
        let reply = server.send("POST", TEXT, &[("authorization", &format!("Bearer {key}"))], &body.to_string()).json();
        (
            reply["choices"][0]["text"].clone(),
            reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap(),
        )
    };
    let mut server = start("one\ntwo\n");
    let (text, _) = ask(&server, "one");
    until(|| entries(&cache).len() >= 4);
    server.stop();
    // What a writer leaves if it is killed within an entry.
    let draft = cache.join("prefixes/.draft-abcdef");
    fs::write(&draft, "LAMINARKV").unwrap();

    let server = start("two\none\n");
    assert_eq!([ask(&server, "two"), ask(&server, "one")], [(text.clone(), 0), (text, 255)]);
    assert!(!draft.exists());
    #[cfg(unix)]
    for path in entries(&cache).into_iter().map(|(_, file)| file).chain([cache.join("prefixes"), cache.clone()]) {
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_chat_goes_on_from_disk_and_a_folder_that_cannot_be_used_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let chat = || {
        let args = ["chat", &path("qwen3_5"), "-n", "3", "--temp", "0", "--cache-dir", folder.path().to_str().unwrap()];
        laminar_with_input(&args, "the cat sat on the mat\n").ok()
    };
    let [cold, warm] = [chat(), chat()];
    assert!(
        cold.stdout == warm.stdout && !cold.stderr.contains("cached") && warm.stderr.contains("cached"),
        "{warm:?}"
    );
    laminar(&["chat", &path("llama"), "--cache-dir", &path("llama.gguf")]).refused(&["llama.gguf", "prefixes"]);
}
