//! What the layout sets aside for a sequence, and the context that a model gets.

use laminar::Options;
use serde_json::json;

use crate::command::laminar;
use crate::fixtures::{compile, load, path, tokens};
use crate::scratch::Scratch;
use crate::served::{Served, TEXT};

/// The bytes of one sequence's pages and region.
fn sequence_bytes(model: &str, ctx: usize) -> u64 {
    let layout = compile(model, &Options::default().ctx(ctx)).layout;
    layout.pool.bytes() + layout.region
}

#[test]
fn a_window_s_memory_follows_the_window_and_not_the_context() {
    assert_eq!(sequence_bytes(&path("mistral"), 1 << 12), sequence_bytes(&path("mistral"), 1 << 20));

    let copy = Scratch::of("mistral");
    let with_window = |window| sequence_bytes(&copy.set("config.json", "sliding_window", window).path(), 1 << 16);
    let narrow = with_window(json!(1024));
    let wide = with_window(json!(2048));
    let none = with_window(json!(null));
    assert_eq!(wide - narrow, 1024 * (none >> 16));
}

/// The first line that `run` prints on standard error.
fn first_line(model: &str, flags: &[&str]) -> String {
    laminar(&[&["run", model, "-p", "a", "-n", "1"], flags].concat()).ok().stderr.lines().next().unwrap().into()
}

#[test]
fn the_default_context_is_the_model_s_own_or_what_fits_and_the_first_line_says_which() {
    let copy = Scratch::of("llama");
    let model = &copy.set("config.json", "max_position_embeddings", json!(131_072)).path();
    assert_eq!(first_line(model, &[]), "context: 131072 positions (the model's own context)");
    assert_eq!(first_line(model, &["--draft", &path("qwen2")]), "context: 131072 positions (the model's own context)");
    let in_pool = first_line(model, &["--cache-tokens", "5000"]);
    assert_eq!(in_pool, "context: 5000 positions (all of --cache-tokens, of the model's 131072)");
    laminar(&["run", model, "-p", "a", "--ctx", "999", "--cache-tokens", "500"]).refused(&["999", "--cache-tokens"]);
    assert_eq!(laminar(&["plan", model, "--card", "h200", "--json"]).json()["serving"]["ctx"], 4096);

    // A bundle keeps a context that was chosen, even the one that it would have been laid out with anyway.
    let bundle = &copy.file("bundle").display().to_string();
    for (flags, ctx) in [(&[][..], 131_072), (&["--ctx", "4096"], 4096)] {
        laminar(&[&["compile", model, "-o", bundle], flags].concat()).ok();
        assert_eq!(load(bundle, &Options::default()).layout().ctx, ctx, "{flags:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_coding_agent_s_first_request_is_served_with_default_flags_in_memory_that_follows_its_use() {
    let copy = Scratch::of("llama");
    let server = Served::of(&copy.set("config.json", "max_position_embeddings", json!(1 << 20)).path(), &[]);
    let reply = server.post(TEXT, &json!({ "model": "any", "prompt": tokens(1, 7831, 300), "max_tokens": 1 })).json();
    assert_eq!(reply["usage"]["prompt_tokens"], 7831);
    // A position takes 512 bytes, so even one context is 512 MiB.
    assert!(server.metric("free_pages") > 16_000.0);
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    assert!(peak.unwrap().parse::<u64>().unwrap() < 128 << 10, "{peak:?} kB");
}

#[test]
fn the_yarn_flag_gives_what_qwen_s_cards_have_the_config_say() {
    let logits =
        |model: &str, flags: &[&str]| laminar(&[&["logits", model, "--tokens", "5,9,200,7"], flags].concat()).json();
    let copy = Scratch::of("qwen3");
    let model = &copy.set("config.json", "max_position_embeddings", json!(40_960)).path();
    let extended = logits(model, &["--yarn", "4"]);
    assert_ne!(extended, logits(model, &[]));
    assert_eq!(first_line(model, &["--yarn", "4"]), "context: 131072 positions (the model's own context)");
    laminar(&["inspect", model, "--yarn", "0.5"]).refused(&["YaRN by 0.5"]);

    let yarn =
        json!({ "rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768, "rope_theta": 1e6 });
    copy.set("config.json", "rope_parameters", yarn);
    assert_eq!(extended, logits(model, &[]));
    assert_eq!(first_line(model, &[]), "context: 131072 positions (the model's own context)");
    laminar(&["inspect", model, "--yarn", "2"]).refused(&["YaRN", "has already"]);
}

#[test]
fn commands_refuse_a_layout_that_is_larger_than_the_machine() {
    let copy = Scratch::of("llama");
    let model = copy.set("config.json", "max_position_embeddings", json!(1 << 14)).path();
    let text = format!("{model}/text");
    std::fs::write(&text, "a ".repeat(1 << 15)).unwrap();
    for args in [&["bench", &model][..], &["logits", &model, "--tokens", "1"], &["perplexity", &model, &text]] {
        laminar(&[args, &["--ctx", "16384", "--cache-tokens", "16000000000"]].concat())
            .refused(&["does not fit in memory"]);
    }
}
