//! A quick check that a GPU computes what the CPU does.

use laminar_ir::{EngineError, EngineNumerics};
use laminar_model::Quant;
use laminar_runtime::{Backend, Row};
use serde_json::{Value, json};

use super::accelerator::Accelerator;
use super::cpu;
use super::cuda::OpenGpu;
use crate::scoring::Prediction;
use crate::{Compiled, Error, Options};

/// Rows of the check's prompt: so many that products and attention take the ways of prefill.
const PROMPT_ROWS: usize = 40;

/// The GPU number `ordinal`, once it has given the CPU's answers on two tiny models. `None` if `options` ask for the CPU.
pub(crate) fn open_trusted(
    gpus: &OpenGpu,
    ordinal: usize,
    options: &Options,
) -> Result<Option<Box<dyn Accelerator>>, Error> {
    // Opened first, so that the driver stays loaded between the trials.
    let Some(gpu) = options.device.open_accelerator(gpus, ordinal, &options.gpu)? else { return Ok(None) };
    let tiny = Options::default().threads(1).ctx(PROMPT_ROWS + 1).max_rows(PROMPT_ROWS);
    // No block format fits rows of 272, so the last matrix stays in bf16.
    let dense = json!({ "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 256, "vocab_size": 64,
        "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 272 });
    let hybrid = json!({ "model_type": "qwen3_5_moe", "num_hidden_layers": 4, "hidden_size": 64, "vocab_size": 64,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "linear_num_key_heads": 1,
        "linear_num_value_heads": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 32, "num_experts": 4,
        "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32 });
    // Each limit is a few times the rounding error of its numerics. Unrelated logits score 1.4.
    run_trial(gpu.open_for_trial()?, dense, &tiny.clone().quant(Quant::Q4_K_M), 0.1)?;
    run_trial(gpu.open_for_trial()?, hybrid, &tiny.numerics(EngineNumerics::EXACT), 1e-3)?;
    Ok(Some(gpu))
}

/// Runs the model of `config` with random weights on `gpu` and on the CPU. Fails if the relative error of the GPU's
/// logits is past `limit`, or if the GPU picks the wrong token.
fn run_trial(gpu: Box<dyn Accelerator>, config: Value, options: &Options, limit: f32) -> Result<(), Error> {
    let name = gpu.name().to_owned();
    let wrong = |how: &str| Err(EngineError::Device(format!("{name} got a known answer wrong, {how}")).into());
    let compiled = Compiled::random(config, options)?;
    let for_cpu = compiled.certify()?;
    let for_gpu = compiled.certify_for(gpu.target(), 0)?;
    let weights = compiled.image(&for_cpu)?;
    let mut backend = gpu.load(for_gpu, weights.clone(), 1, None)?.backend;
    let found = answers(&mut backend)?;
    let expected = answers(&mut cpu::load(for_cpu, weights, options.isa, None)?)?;
    for (found, expected) in found.iter().zip(&expected) {
        let squares: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
        let error = (squares / expected.iter().map(|x| x * x).sum::<f32>()).sqrt();
        if error.is_nan() || error > limit {
            return wrong(&format!("by {error:.1e}"));
        }
    }
    if !picks_the_likeliest(&mut backend)? {
        return wrong("in picking the likeliest token");
    }
    Ok(())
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

/// Whether the token that the device picks for greedy sampling is the likeliest of the device's logits.
fn picks_the_likeliest(backend: &mut dyn Backend) -> Result<bool, Error> {
    let row = Row::new(0, 0, 1).logits(true);
    backend.pass(&[row])?;
    let likeliest = Prediction::of(backend.logits(0).expect("the row asked for logits"), 0)?.top;
    backend.pass(&[row.greedy(true)])?;
    Ok(backend.best(0) == Some(likeliest as u32))
}
