//! Checkpoints that AutoAWQ, AutoGPTQ and compressed-tensors wrote give the logits of the weights that those decode.

use laminar::{Format, Options};
use serde_json::json;

use crate::backends::{Device, for_each_model};
use crate::edited::Edited;
use crate::fixtures::{assert_close, compile, exact, golden, load, path, same_bits};
use crate::rounding::{F16, INT8, assert_explained};

/// The fixtures of `scripts/make_quantised.py`, each with the blocks that hold its matrices.
const PACKAGINGS: [(&str, Format); 12] = [
    ("quantised/awq", Format::Int4_128),
    ("quantised/gptq", Format::Int4_32),
    ("quantised/gptq_act_order", Format::Int4_32),
    ("quantised/gptq_2_bits", Format::Int2_128),
    ("quantised/gptq_3_bits", Format::Int3_128),
    ("quantised/gptq_8_bits", Format::Int8_64),
    ("quantised/int4", Format::Int4_32S),
    ("quantised/int4_zeros", Format::Int4_64),
    ("quantised/int8", Format::Int8_128),
    ("quantised/fp8_rows", Format::Fp8_128),
    ("quantised/fp8_blocks", Format::Fp8_32),
    ("quantised/nvfp4", Format::Nvfp4),
];

#[test]
fn every_packaging_matches_its_library_and_is_invariant() {
    for_each_model(PACKAGINGS, |(name, format)| {
        let model = path(name);
        let golden = golden(name);
        let compiled = compile(&model, &exact());
        let matrix = compiled.layout.tensors.iter().find(|tensor| tensor.name == "layer0.up").unwrap();
        assert_eq!(matrix.format, format, "{name}");
        assert_close(&compiled.reference_logits(&golden.tokens).unwrap(), &golden.logits, name);
        for device in Device::all() {
            assert_close(&device.logits(&model, &exact(), &golden.tokens), &golden.logits, name);
            let fast = device.logits(&model, &Options::default(), &golden.tokens);
            assert_explained(&compiled, 1.0, &[F16, INT8], &fast, &golden.logits, name);
            let mut backend = device.load(&model, &Options::default().threads(3));
            for chunk in [1, 7] {
                let found = laminar_engine::logits(&mut *backend, &golden.tokens, chunk).unwrap();
                assert!(same_bits(&found.concat(), &fast.concat()), "{name}: {chunk} rows a pass");
            }
        }
    });
}

#[test]
fn every_packaging_runs_tensor_parallel() {
    for_each_model(PACKAGINGS, |(name, _)| {
        let golden = golden(name);
        let found = load(&path(name), &exact().threads(2).chips(2)).logits(&golden.tokens, 16).unwrap();
        assert_close(&found, &golden.logits, name);
    });
}

/// ModelOpt names the values as floats would be named, and saves a multiplier where compressed-tensors saves a divisor.
#[test]
fn modelopts_nvfp4_is_the_same_under_other_names() {
    let config = json!({ "quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16 });
    let model = Edited::of("quantised/nvfp4").with(json!({ "quantization_config": config }));
    let mut model = model.renamed(|name| name.replace("weight_packed", "weight"));
    for name in model.named("weight_global_scale") {
        let (_, divisor) = model.take(&name);
        model.put(&name.replace("global_scale", "scale_2"), &[], &[divisor[0].recip()]);
        model.put(&name.replace("weight_global_scale", "input_scale"), &[], &[0.5]);
    }
    for scale in ["k_proj.k_scale", "v_proj.v_scale"] {
        model.put(&format!("model.layers.0.self_attn.{scale}"), &[], &[0.5]);
    }
    model.is_golden();
}

#[test]
fn shuffled_groups_that_the_config_denies_are_never_misread() {
    let mut model = Edited::of("quantised/gptq_act_order");
    model.config()["quantization_config"]["desc_act"] = false.into();
    let spec = model.read().unwrap();
    let error = spec.weights["layer0.up"].view.open(&model).map(drop).unwrap_err().to_string();
    assert!(error.contains("g_idx") && error.contains("desc_act"), "{error}");
}
