//! Plans of the paged KV cache's pool, against arithmetic by hand.

use laminar::{Compiled, Options, Target};
use serde_json::{Value, json};

use super::{assert_says, number};
use crate::command::{Outcome, laminar};
use crate::fixtures::shape;

/// Llama 3.1 8B has 32 layers of keys and values, with 8 heads of 128 halves.
const TOKEN_BYTES: f64 = (32 * 2 * 8 * 128 * 2) as f64;

fn plan(flags: &str) -> Outcome {
    let model = shape("Llama-3.1-8B");
    laminar(&[&["plan", &model, "--card", "h100-sxm"], &Vec::from_iter(flags.split(' '))[..]].concat())
}

fn json(flags: &str) -> Value {
    plan(&format!("{flags} --json")).json()
}

#[test]
fn a_pool_is_priced_in_place_of_a_context_for_each_sequence() {
    assert_eq!(json("--batch 100 --ctx 32768")["fits"], false);
    let flags = "--batch 100 --ctx 32768 --cache-tokens 400000";
    let pooled = json(&format!("{flags} --position 3000"));
    assert_eq!(pooled["fits"], true);
    assert_eq!(number(&pooled, "/memory/pool"), 400_000.0 * TOKEN_BYTES);
    // 6,250 pages, of which a sequence takes 47, or 512 at the full context.
    let pool = json!({ "tokens": 400_000, "bytes": 400_000.0 * TOKEN_BYTES, "length": 3000.0, "sequences": 132, "sequences_at_ctx": 12 });
    assert_eq!(pooled["pool"], pool);

    let options = Options::default().sequences(100).ctx(32768).cache_tokens(400_000);
    let compiled = Compiled::open_headers(&shape("Llama-3.1-8B"), &options, &mut |_| {}).unwrap();
    assert_eq!(
        number(&pooled, "/cost/held_bytes"),
        compiled.certify_for(Target::Cuda(132), 0).unwrap().layout().bytes as f64
    );
    // Three in four take 16 pages, and the others 470.
    assert_eq!(json(&format!("{flags} --position 1000:3,30000:1"))["pool"]["sequences"], 48);
    assert_eq!(json(&format!("{flags} --prompt 1000 --output 280"))["pool"]["sequences"], 6250 / 20);
}

#[test]
fn a_pool_that_is_too_small_is_named() {
    let report = plan("--batch 16 --cache-tokens 8192 --position 1000").ok().stdout;
    assert_says(&report, &["Does not fit", "8192 positions hold 8 sequences of 1000, or 2 of 4096", "--cache-tokens"]);
    plan("--ctx 8192 --cache-tokens 4096").refused(&["--cache-tokens", "--ctx"]);
    assert_says(&plan("--cache-tokens 1000000").ok().stdout, &["Does not fit", "fit with --cache-tokens"]);
    let largest = number(&json("--cache-tokens 1000000"), "/room/cache_tokens");
    assert_eq!(
        [largest, largest + 64.0].map(|tokens| json(&format!("--cache-tokens {tokens}"))["fits"] == true),
        [true, false]
    );
}
