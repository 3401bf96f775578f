//! What people type in their first minutes, coming from other tools.

use std::fs;

use laminar::{Card, Corpus, Text};
use serde_json::{Value, json};

use crate::command::{Outcome, command, laminar, laminar_with_input};
use crate::fixtures::{path, shape};

fn read_json(file: impl AsRef<std::path::Path>) -> Value {
    serde_json::from_str(&fs::read_to_string(file).unwrap()).unwrap()
}

#[test]
fn laminar_alone_ends_with_what_to_try() {
    let said = laminar(&[]).stderr;
    assert!(said.lines().rev().take(5).any(|line| line.starts_with("  laminar run ")), "{said}");
}

#[test]
fn a_config_is_read_under_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let parameters = |file: &str| laminar(&["inspect", file, "--json"]).json()["parameters"].take();
    let text = fs::read_to_string(shape("Llama-3.2-1B")).unwrap();
    for name in ["CONFIG.JSON", "config.json.txt", "config"] {
        let file = folder.path().join(name);
        fs::write(&file, format!("\u{feff}\r\n{text}")).unwrap();
        assert_eq!(parameters(file.to_str().unwrap()), 1_235_814_400, "{name}");
    }
}

#[test]
fn other_tools_spellings_mean_the_same() {
    let model = path("llama");
    let run = |flags: &str| laminar(&[&["run", &model], &Vec::from_iter(flags.split(' '))[..]].concat()).ok().stdout;
    let ours =
        laminar(&["run", &model, "-p", "Why so?", "--temp", "2", "--seed", "3", "-n", "9", "--repeat-penalty", "2"]);
    assert_eq!(run("Why so? --temperature 2 -s 3 --n-predict 9 -c 128 -t 1 --repetition-penalty 2"), ours.ok().stdout);
    assert_eq!(laminar(&["run", &model, "a", "-p", "b"]).code, Some(2));

    let ctx = |flag, count| {
        laminar(&["inspect", &shape("Llama-3.2-1B"), flag, count, "--json"]).json()["layout"]["ctx"].take()
    };
    assert_eq!([ctx("--ctx", "32k"), ctx("-c", "2K"), ctx("--max-model-len", "1m")], [32768, 2048, 1 << 20]);
    let plan = laminar(&["plan", &model, "--card", "h100", "--ctx", "8k", "--price", "H100=2", "--json"]).json();
    assert_eq!((&plan["cost"]["card"], &plan["serving"]["ctx"]), (&json!("h100-sxm"), &json!(8192)));
}

#[test]
fn a_card_is_found_by_its_usual_names_and_never_as_another() {
    for (given, name) in
        [("A100", "a100-80gb-sxm"), ("4090", "rtx-4090"), ("NVIDIA GeForce RTX 5070 Ti", "rtx-5070-ti")]
    {
        assert_eq!(Card::find(given).unwrap().name, name);
    }
    assert!(["rtx-4060", "h100-pcie", "m1", "a100-40gb", "rtx", ""].iter().all(|name| Card::find(name).is_err()));
}

#[test]
fn a_long_text_in_pieces_has_the_tokens_of_the_whole() {
    let words = ["the", " sky", "  is", "\n\n", "blue's", " 1234", "漢字", ".", " é", "\t", "<|im_end|>", " ", "and"];
    let text =
        String::from_iter(crate::fixtures::tokens(7, 40_000, words.len()).iter().map(|word| words[*word as usize]));
    for model in ["llama", "gemma3.gguf", "mistral", "pooled/xlm_roberta", "pooled/bert"] {
        let opened = Text::open(&path(model), &mut |_| {}).unwrap();
        let tokenizer = opened.tokenizer();
        let whole = tokenizer.encode_plain(&text, true).unwrap();
        assert!(tokenizer.encode_long(&text, usize::MAX).unwrap() == whole, "{model}");
        assert!(tokenizer.encode_long(&text, 100).unwrap().len() < whole.len() / 2, "{model}");
        assert!(Corpus::first(tokenizer, &text, 64, 3).unwrap() == Corpus::new(tokenizer, &text, 64).unwrap().limit(3));
    }
}

#[test]
fn chat_takes_commands_and_several_lines_and_goes_on_from_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, notes] =
        ["a chat.json", "b.json", "notes.txt"].map(|name| folder.path().join(name).display().to_string());
    let chat = |input: String| laminar_with_input(&["chat", &path("llama"), "-n", "5"], &input);
    let whole =
        chat(format!("/help\n\"\"\"One\n\n/bye\n\"\"\"\n/save {first}\n/no_think\n/save '{second}'\n/exit\nUnread\n"))
            .ok();
    assert!(whole.stderr.contains("/load FILE"));
    let saved = read_json(&second);
    let contents =
        Vec::from_iter(saved["messages"].as_array().unwrap().iter().map(|it| it["content"].as_str().unwrap()));
    assert_eq!((contents.len(), contents[0], contents[2]), (4, "One\n\n/bye", "/no_think"));
    assert_eq!(chat(format!("/load {first}\n/no_think\n")).ok().stdout, format!("{}\n", contents[3]));

    let frozen = path("conversation-v1.json");
    chat(format!("/load {frozen}\n/save {first}\n")).ok();
    assert_eq!(read_json(&first), read_json(&frozen));

    fs::write(&notes, "mine").unwrap();
    for (line, cause) in [("/save", "no saved conversation"), ("/load", "not JSON")] {
        let refused = chat(format!("{line} {notes}\n"));
        assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{refused:?}");
    }
    assert_eq!(fs::read_to_string(notes).unwrap(), "mine");
}

#[test]
fn doctor_says_what_it_finds_and_the_remedy_for_the_rest() {
    let home = tempfile::tempdir().unwrap();
    let mut doctor = command(&["doctor"]);
    doctor.env("XDG_CONFIG_HOME", home.path()).env("HF_HUB_CACHE", home.path()).env("HF_HUB_OFFLINE", "1");
    let said = Outcome::from(doctor.output().unwrap()).ok().stdout;
    let cache = format!("0 in {}", home.path().display());
    for words in [
        laminar_engine::Isa::best().short_name(),
        "Memory",
        "CUDA",
        "wgpu",
        &cache,
        "HF_HUB_OFFLINE",
        "laminar calibrate",
    ] {
        assert!(said.contains(words), "{words} is not in {said}");
    }
}
