//! The model that `--kl` compares with. It has none of what is under test: no edit, no quantising at load, no rounding
//! of activations or the KV cache, no tensor parallel and no GPU.

use crate::{Compiled, Device, EngineError, EngineNumerics, Error, ModelSpec, Options};

use crate::cli::terminal::download_bar;

/// Compiles the checkpoint or bundle `name` as it is stored. Of the options under test it takes only the sizes.
pub fn open(name: &str, tested: &Options) -> Result<Compiled, Error> {
    let plain = Options::of(name)?.numerics(EngineNumerics::EXACT).device(Device::Cpu).sequences(1);
    Compiled::open(name, &plain.ctx(tested.ctx).threads(tested.threads), &mut download_bar())
}

/// The model `name` as its files store it. Refuses if the files already hold the change under test, since the
/// comparison would then hide that change.
pub fn as_stored(name: &str, model: &Compiled, tested: &Options) -> Result<Compiled, Error> {
    let refuse = |found: String, remedy: &str| {
        let expected = format!("the model before that; give {remedy} to --baseline");
        Err(EngineError::Setting { name: "the baseline of --kl", found, expected }.into())
    };
    if let Some(change) = change_in_bundle(model) {
        return refuse(format!("this bundle, which {change}"), "the checkpoint that it was compiled from");
    }
    let baseline = open(name, tested)?;
    let is_same_computation = model.layout.numerics == baseline.layout.numerics
        && model.layout.tensors == baseline.layout.tensors
        && model.text.to_string() == baseline.text.to_string()
        && model.chips.is_empty()
        && matches!(tested.device, Device::Auto | Device::Cpu);
    // For floats a divergence of zero is the truth. For these weights it would say that quantising them cost nothing.
    if is_same_computation && is_stored_quantised(&baseline) {
        let found = "the very computation under test, on weights that were quantised".into();
        return refuse(found, "the floats that they were made from");
    }
    Ok(baseline)
}

/// Whether a model's files hold blocks, or FP8 with scales, which is unpacked to floats as it loads.
fn is_stored_quantised(model: &Compiled) -> bool {
    let mut weights = model.spec.iter().flat_map(|spec| spec.weights.values());
    weights.any(|weight| weight.view.scales.is_some()) || model.layout.tensors.iter().any(|it| !it.format.is_float())
}

/// What was fixed in a bundle when it was compiled, and so cannot be taken out of it for a baseline.
fn change_in_bundle(model: &Compiled) -> Option<&'static str> {
    if model.spec.is_some() {
        return None;
    }
    if model.program.packing.quant.is_some() {
        return Some("was quantised by --quant");
    }
    if !model.chips.is_empty() {
        return Some("was split by --tp");
    }
    // A folder's bundle keeps its config, from which the model's program can be authored again. A GGUF file's does not.
    let spec = ModelSpec::read(model.checkpoint.metadata(), &model.checkpoint).ok();
    let authored = spec.and_then(|spec| laminar_ir::author(&spec).ok());
    let is_unedited = authored.is_some_and(|program| program.to_string() == model.text.to_string());
    if is_unedited { None } else { Some("may have been edited by --program") }
}
