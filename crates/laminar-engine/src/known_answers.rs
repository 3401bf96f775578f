//! A quick check that a GPU computes what the CPU does.

use laminar_check::{Backend, Row};
use laminar_cpu::{CpuBackend, Isa};
use laminar_cuda::Gpu;
use laminar_ir::{EngineError, EngineNumerics};
use laminar_model::Quant;
use serde_json::json;

use crate::device::OpenGpu;
use crate::{Compiled, Error, Options};

/// The GPU of this number, once it has given the CPU's answers on two tiny models with these settings.
pub(crate) fn trusted(open: &OpenGpu, ordinal: usize, options: &Options) -> Result<Box<dyn Gpu>, Error> {
    // Opened first, so that the driver stays loaded.
    let gpu = open(ordinal).map_err(EngineError::from)?;
    let mut own = Options::default().threads(1).ctx(ROWS + 1).max_rows(ROWS);
    own.gpu.launch = options.gpu.launch;
    own.gpu.tensor_rows = if options.gpu.tensor_rows <= options.max_rows { ROWS } else { usize::MAX };
    let dense = json!({ "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 256, "vocab_size": 64,
        "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 256 });
    let hybrid = json!({ "model_type": "qwen3_5_moe", "num_hidden_layers": 4, "hidden_size": 64, "vocab_size": 64,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "linear_num_key_heads": 1,
        "linear_num_value_heads": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 32, "num_experts": 4,
        "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32 });
    // Each limit is some times the rounding of its numerics. Unrelated logits score 1.4.
    let trials = [(dense, own.clone().quant(Quant::Q4_K_M), 0.1), (hybrid, own.numerics(EngineNumerics::EXACT), 1e-3)];
    for (config, options, limit) in trials {
        let compiled = Compiled::random(config, &options)?;
        let certified = compiled.certify()?;
        let image = compiled.image(&certified)?;
        let found = answers(&mut compiled.on_gpu(open(ordinal).map_err(EngineError::from)?, image.clone(), None)?.0)?;
        let expected = answers(&mut CpuBackend::new(certified, image, Isa::best())?)?;
        for (found, expected) in found.iter().zip(&expected) {
            let wrong: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
            let error = (wrong / expected.iter().map(|x| x * x).sum::<f32>()).sqrt();
            if error.is_nan() || error > limit {
                let name = &gpu.facts().name;
                return Err(EngineError::Device(format!("{name} got a known answer wrong, by {error:.1e}")).into());
            }
        }
    }
    Ok(gpu)
}

/// Rows of the check's prompt.
const ROWS: usize = 8;

/// The logits after a prompt, and after one more token.
fn answers(backend: &mut dyn Backend) -> Result<Vec<Vec<f32>>, Error> {
    let passes = [0..ROWS, ROWS..ROWS + 1].map(|positions| {
        let row = |at: usize| Row::new(0, at, 7 * at as u32).logits(at + 1 == positions.end);
        backend.pass(&positions.clone().map(row).collect::<Vec<_>>())?;
        Ok(backend.logits(0).unwrap_or_default().to_vec())
    });
    passes.into_iter().collect()
}
