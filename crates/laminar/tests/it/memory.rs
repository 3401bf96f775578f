//! What the layout sets aside for a sequence.

use laminar::Options;
use serde_json::json;

use crate::fixtures::{compile, path};
use crate::scratch::Scratch;

fn region(model: &str, ctx: usize) -> u64 {
    compile(model, &Options::default().ctx(ctx)).layout.region
}

#[test]
fn a_window_s_memory_follows_the_window_and_not_the_context() {
    assert_eq!(region(&path("mistral"), 1 << 12), region(&path("mistral"), 1 << 20));

    let copy = Scratch::of("mistral");
    let with_window = |window| region(&copy.set("config.json", "sliding_window", window).path(), 1 << 16);
    let (narrow, wide, none) = (with_window(json!(1024)), with_window(json!(2048)), with_window(json!(null)));
    assert_eq!(wide - narrow, 1024 * (none >> 16));
}

#[test]
fn the_default_context_is_4096_or_the_model_s_maximum() {
    let copy = Scratch::of("llama");
    for (trained, ctx) in [(512, 512), (131_072, 4096)] {
        copy.set("config.json", "max_position_embeddings", json!(trained));
        assert_eq!(compile(&copy.path(), &Options::default()).layout.ctx, ctx);
    }
}
