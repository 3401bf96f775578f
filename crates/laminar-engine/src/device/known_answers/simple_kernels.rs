//! The trial of a whole model under exact numerics: attention, a DeltaNet and experts, and then the picking of tokens.

use laminar_ir::EngineNumerics;
use laminar_runtime::{Backend, Row};
use serde_json::json;

use super::{relative_error, wrong_answer};
use crate::device::accelerator::Accelerator;
use crate::device::cpu;
use crate::{Compiled, Error, Options};

const PROMPT_ROWS: usize = 40;
/// Many times the rounding error of f32.
const MAX_ERROR: f32 = 1e-3;
const TOP_K: usize = 5;

/// Fails unless `gpu` gives the CPU's logits. Says whether any tokens that it picks are right too.
pub(super) fn check(gpu: &dyn Accelerator) -> Result<bool, Error> {
    let config = json!({ "model_type": "qwen3_5_moe", "num_hidden_layers": 4, "hidden_size": 64, "vocab_size": 64,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "linear_num_key_heads": 1,
        "linear_num_value_heads": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 32, "num_experts": 4,
        "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32 });
    let options =
        Options::default().threads(1).ctx(PROMPT_ROWS + 1).max_rows(PROMPT_ROWS).numerics(EngineNumerics::EXACT);
    let compiled = Compiled::random(config, &options)?;
    let for_cpu = compiled.certify()?;
    let for_gpu = compiled.certify_for(gpu.target(), 0)?;
    let weights = compiled.image(&for_cpu)?;
    let mut backend = gpu.open_for_trial()?.load(for_gpu, weights.clone().into(), 1, None, &|_| {})?.backend;
    let found = answers(&mut backend)?;
    let expected = answers(&mut cpu::load(for_cpu, weights, options.isa, None)?)?;
    for (found, expected) in found.iter().zip(&expected) {
        let error = relative_error(found, expected);
        if error > MAX_ERROR {
            return Err(wrong_answer(gpu.name(), &format!("by {error:.1e}")));
        }
    }
    if gpu.picks_tokens() { picks_the_likeliest(&mut backend) } else { Ok(true) }
}

/// The logits after the prefill of a prompt, and after one decode step.
fn answers(backend: &mut dyn Backend) -> Result<Vec<Vec<f32>>, Error> {
    let vocab = backend.program().vocab;
    let mut answers = Vec::new();
    for positions in [0..PROMPT_ROWS, PROMPT_ROWS..PROMPT_ROWS + 1] {
        let last = positions.end - 1;
        let row = |position: usize| Row::new(0, position, (7 * position % vocab) as u32).logits(position == last);
        backend.pass(&Vec::from_iter(positions.map(row)))?;
        answers.push(backend.logits(0).unwrap_or_default().to_vec());
    }
    Ok(answers)
}

/// Whether the token and the candidates that the device picks are the likeliest of the device's own logits.
fn picks_the_likeliest(backend: &mut dyn Backend) -> Result<bool, Error> {
    let row = Row::new(0, 0, 1).logits(true);
    backend.pass(&[row])?;
    let mut ranked = Vec::from_iter((0..).zip(backend.logits(0).expect("the row asked for logits").iter().copied()));
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    backend.pass(&[row.greedy(true)])?;
    let has_the_best = backend.best(0) == Some(ranked[0].0);
    backend.pass(&[row.candidates(TOP_K)])?;
    let candidates = Vec::from_iter(backend.candidates(0).unwrap_or_default().iter().map(|it| (it.token, it.logit)));
    Ok(has_the_best && ranked[..TOP_K].iter().all(|likely| candidates.contains(likely)))
}
