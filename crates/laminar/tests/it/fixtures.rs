//! The tiny checkpoints, their golden logits, and ways to compare logits.

use std::path::Path;

use laminar::{Compiled, EngineNumerics, Model, Options};
use serde::Deserialize;

/// A family listed here goes through every suite, on every back end. Add new ones at the end: the tests of what was
/// released take the first 14.
pub const FAMILIES: &[&str] = &[
    "llama",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "qwen3_next",
    "qwen3_5",
    "qwen3_5_moe",
    "gemma3",
    "granitemoe",
    "gpt_oss",
    "deepseek_v2",
    "deepseek_v3",
    "smollm3",
    "granite",
    "gemma4_edge",
    "gemma4_moe",
    "qwen3_vl",
    "qwen3_vl_moe",
    "mistral3",
    "ministral3",
    "mistral4",
    "phi3",
    "olmo3",
    "lfm2",
    "lfm2_moe",
    "glm4_moe",
    "glm4_moe_lite",
    "minimax_m2",
    "nemotron_h",
    "granitemoehybrid",
    "kimi_linear",
    "deepseek_v32",
    "glm_moe_dsa",
    "qwen4",
    "deepseek_v4",
];

/// The families for the suites that run on every back end: all, or those that `LAMINAR_FAMILIES` lists.
pub fn families() -> Vec<&'static str> {
    let Ok(listed) = std::env::var("LAMINAR_FAMILIES") else { return FAMILIES.into() };
    let find = |name| *FAMILIES.iter().find(|family| **family == name).expect("LAMINAR_FAMILIES lists families");
    listed.split(',').map(find).collect()
}

/// These have no GGUF twin. llama.cpp's converter drops Mistral's sliding window, lacks Qwen4, and quantises DeepSeek-V4.
const FOLDER_ONLY: &[&str] = &["mistral", "qwen4", "deepseek_v4"];

/// The variable that names another folder of fixtures.
const OVERRIDE: &str = "LAMINAR_FIXTURES";

/// How far `exact` numerics and the reference may be from the golden logits.
const TOLERANCE: f64 = 1e-3;

/// The path of a fixture.
pub fn path(name: &str) -> String {
    let checked_in = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
    let folder = std::env::var(OVERRIDE).unwrap_or(checked_in.into());
    Path::new(&folder).join(name).display().to_string()
}

/// A family's folder, and its GGUF twin if it has one.
pub fn checkpoints(family: &str) -> Vec<String> {
    let gguf = path(&format!("{family}.gguf"));
    // Other fixtures have twins only if they were written with llama.cpp's converter at hand.
    let has_twin =
        if std::env::var(OVERRIDE).is_ok() { Path::new(&gguf).exists() } else { !FOLDER_ONLY.contains(&family) };
    if has_twin { vec![path(family), gguf] } else { vec![path(family)] }
}

/// What transformers computes, in f64, at each position of `tokens`.
#[derive(Deserialize)]
pub struct Golden {
    pub tokens: Vec<u32>,
    pub logits: Vec<Vec<f64>>,
}

pub fn golden(family: &str) -> Golden {
    serde_json::from_slice(&std::fs::read(path(&format!("{family}.golden.json"))).unwrap()).unwrap()
}

pub fn exact() -> Options {
    Options::default().numerics(EngineNumerics::EXACT)
}

pub fn compile(model: &str, options: &Options) -> Compiled {
    Compiled::open(model, options, &mut |_| {}).unwrap_or_else(|error| panic!("{model}: {error}"))
}

pub fn load(model: &str, options: &Options) -> Model {
    Model::new(compile(model, &options.clone().device(laminar::Device::Cpu))).unwrap()
}

/// Tokens that look random, from a linear congruential generator.
pub fn tokens(seed: u64, len: usize, vocab: usize) -> Vec<u32> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(seed), next).skip(2).take(len).map(|state| (state >> 33) as u32 % vocab as u32).collect()
}

/// Asserts that every logit at every position is within the tolerance.
#[track_caller]
pub fn assert_close<T: Copy + Into<f64>>(found: &[Vec<T>], expected: &[Vec<f64>], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}: positions");
    for (position, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.len(), expected.len(), "{what}: logits at position {position}");
        for (token, (&found, expected)) in found.iter().zip(expected).enumerate() {
            let found = found.into();
            assert!(
                (found - expected).abs() <= TOLERANCE,
                "{what}: {found} for {expected} at {position}, token {token}"
            );
        }
    }
}

pub fn same_bits(a: &[f32], b: &[f32]) -> bool {
    a.iter().map(|x| x.to_bits()).eq(b.iter().map(|x| x.to_bits()))
}

/// The sizes of a published model, as a bare config.
pub fn shape(name: &str) -> String {
    format!("{}/../../tests/shapes/{name}.json", env!("CARGO_MANIFEST_DIR"))
}
