//! Programs with random weights, by which a device is checked or timed.

use std::time::Instant;

use laminar_check::{Certified, certify};
use laminar_compile::compile;
use laminar_formats::{Format, Storage};
use laminar_ir::{EngineError, EngineNumerics, Graphs, Layout, Packing, Target};
use laminar_runtime::{Backend, Row};
use serde_json::{Value, json};

const TIMED_PASSES: usize = 3;
/// Weights in a layer of the model that is timed.
pub(crate) const LAYER_WEIGHTS: u64 = 61_000_000;

/// The config of the model that is timed.
pub(crate) fn dense(layers: u64) -> Value {
    json!({ "model_type": "llama", "num_hidden_layers": layers.max(1), "hidden_size": 2048, "vocab_size": 256,
        "num_attention_heads": 16, "num_key_value_heads": 4, "intermediate_size": 8192 })
}

/// The program `text` for one sequence. `format` gives that of each constant, by its name.
pub(super) fn certify_text(
    text: &str,
    format: &dyn Fn(&str) -> Format,
    numerics: EngineNumerics,
    target: Target,
    max_rows: usize,
    ctx: usize,
) -> Result<Certified, crate::Error> {
    let graphs = Graphs::lift(&text.parse()?, &|_| Storage::Unplaced)?;
    let program =
        compile(&graphs, &|name| Ok(format(name)), target, Packing::new(None, numerics.activations), max_rows)?;
    let layout = Layout::with_formats(numerics, &program, format, 1, ctx)?;
    Ok(certify(&graphs, program, layout)?)
}

/// The seconds of the fastest of a few passes of so many `rows`. The first pays for warming up.
pub(super) fn pass_seconds(backend: &mut dyn Backend, rows: usize) -> Result<f64, EngineError> {
    let rows = Vec::from_iter((0..rows).map(|position| Row::new(0, position, 0).logits(true)));
    let mut fastest = f64::INFINITY;
    for _ in 0..TIMED_PASSES {
        let began = Instant::now();
        backend.pass(&rows)?;
        fastest = fastest.min(began.elapsed().as_secs_f64());
    }
    Ok(fastest)
}
