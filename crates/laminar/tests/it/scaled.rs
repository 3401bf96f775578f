//! FP8 and MXFP4 safetensors give the logits of twins that hold the same values as floats.

use laminar::Format;
use laminar_formats::{Scales, View};
use serde_json::{Value, json};

use crate::edited::Edited;
use crate::fixtures::{assert_close, same_bits, tokens};

/// Bytes of E4M3 and what they mean: zero, the subnormals' ends, the least normal, and ordinary values.
const E4M3: [(u8, f32); 8] = [
    (0x00, 0.0),
    (0x01, 0.001_953_125),
    (0x87, -0.013_671_875),
    (0x08, 0.015_625),
    (0x38, 1.0),
    (0xbc, -1.5),
    (0x4f, 7.5),
    (0xd1, -9.0),
];

const E2M1: [f32; 16] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];

/// A model whose projections are FP8, with a scale for each `block` of rows and columns, and its twin.
fn fp8(family: &'static str, config: Value, suffix: &str, [down, across]: [usize; 2]) -> [Edited; 2] {
    let [mut packed, mut twin] =
        [Edited::of(family).with(json!({ "quantization_config": config })), Edited::of(family)];
    for (seed, name) in twin.named("_proj").iter().enumerate() {
        let [rows, cols] = twin.tensors[name].0.shape[..].try_into().unwrap();
        let grid = [rows.div_ceil(down), cols.div_ceil(across)];
        let scales: Vec<_> = (0..grid[0] * grid[1]).map(|i| 0.01 + 0.003 * ((i + seed) % 7) as f32).collect();
        let codes: Vec<_> = tokens(seed as u64, rows * cols, 8).iter().map(|i| E4M3[*i as usize]).collect();
        let value = |i: usize| codes[i].1 * scales[i / cols / down * grid[1] + i % cols / across];
        twin.put(name, &[rows, cols], &(0..rows * cols).map(value).collect::<Vec<_>>());
        packed.put_bytes(name, Format::F8_E4M3, &[rows, cols], codes.iter().map(|code| code.0).collect());
        packed.put(&format!("{name}{suffix}"), if scales.len() == 1 { &[] } else { &grid }, &scales);
    }
    [packed, twin]
}

#[test]
fn fp8_with_scales_for_tensors_rows_and_blocks() {
    let blocks =
        |block: [usize; 2]| (json!({ "quant_method": "fp8", "weight_block_size": block }), "_scale_inv", block);
    for (config, suffix, block) in [
        (json!({ "quant_method": "fp8" }), "_scale", [usize::MAX; 2]),
        (json!({ "quant_method": "compressed-tensors", "format": "float-quantized" }), "_scale", [1, usize::MAX]),
        blocks([128, 128]),
        blocks([20, 24]),
    ] {
        let [mut packed, mut twin] = fp8("deepseek_v3", config, suffix, block);
        assert!(same_bits(&packed.logits().concat(), &twin.logits().concat()), "blocks of {block:?}");
        packed.bare().read().unwrap();
    }
}

#[test]
fn mxfp8_keeps_its_scales_as_exponents() {
    let config = json!({ "quant_method": "mxfp8" });
    let [mut packed, mut twin] =
        [Edited::of("llama").with(json!({ "quantization_config": config })), Edited::of("llama")];
    for (seed, name) in twin.named("_proj").iter().enumerate() {
        let [rows, cols] = twin.tensors[name].0.shape[..].try_into().unwrap();
        let halvings = |block: usize| 4 + (block + seed) % 5;
        let codes: Vec<_> = tokens(seed as u64, rows * cols, 8).iter().map(|i| E4M3[*i as usize]).collect();
        let value = |i: usize| codes[i].1 / (1 << halvings(i / 32)) as f32;
        twin.put(name, &[rows, cols], &(0..rows * cols).map(value).collect::<Vec<_>>());
        packed.put_bytes(name, Format::F8_E4M3, &[rows, cols], codes.iter().map(|code| code.0).collect());
        let exponents = (0..rows * cols / 32).map(|block| (127 - halvings(block)) as u8);
        packed.put_bytes(&format!("{name}_scale"), Format::U8, &[rows, cols / 32], exponents.collect());
    }
    assert!(same_bits(&packed.logits().concat(), &twin.logits().concat()));
    assert_eq!(packed.read().unwrap().weights["layer0.up"].view.format(&packed).unwrap(), Format::Mxfp8);
}

#[test]
fn fp8_in_a_stack_of_matrices() {
    let mut source = Edited::of("llama").bare();
    let inf = f32::INFINITY;
    source.put("each", &[2], &[1.0, 2.0]);
    source.put("all", &[], &[2.0]);
    for (format, bytes, scales, expected) in [
        (Format::F8_E4M3, [0x7e, 0xfe, 0x38, 0x40], "each", [448.0, -448.0, 2.0, 4.0]),
        (Format::F8_E5M2, [0x7b, 0xfc, 0x3c, 0x3d], "all", [114_688.0, -inf, 2.0, 2.5]),
    ] {
        source.put_bytes("stack", format, &[2, 1, 2], bytes.into());
        let scales = Some(Scales::Fp8 { tensors: vec![scales.into()], block: None });
        assert_eq!(View { scales, ..View::whole("stack", [2, 1, 2]) }.open(&source).unwrap().to_f32(), expected);
    }
}

#[test]
fn scales_that_are_missing_unused_or_misshapen_are_refused() {
    let [packed, twin] = fp8("qwen3", json!({ "quant_method": "fp8" }), "_scale", [usize::MAX; 2]);
    let scale = "model.layers.1.mlp.up_proj.weight_scale";
    let with = |model: &Edited, name: &str, len| {
        let mut model = model.clone();
        model.put(name, &[len], &vec![0.01; len]);
        model
    };
    with(&twin, scale, 1).refused(&[scale, "does not use"]);
    with(&packed, scale, 3).refused(&[scale, "shape"]);
    with(&packed, &format!("{scale}_inv"), 1).refused(&[scale, "does not use"]);
    with(&packed, "model.layers.1.mlp.up_proj.input_scale", 1).read().unwrap();
    let mut packed = packed;
    packed.tensors.remove(scale);
    packed.refused(&[scale, "no scales"]);
}

#[test]
fn integers_that_the_config_does_not_declare_are_named() {
    let model = Edited::of("quantised/gptq").with(json!({ "quantization_config": null }));
    model.refused(&["qweight", "declares no quantisation"]);
}

#[test]
fn mxfp4_experts_stay_four_bit() {
    let mut twin = Edited::of("gpt_oss");
    let mut packed = twin.clone().with(json!({ "quantization_config": { "quant_method": "mxfp4" } }));
    packed.clone().bare().read().unwrap();
    for (seed, name) in twin.named("experts").iter().filter(|name| name.ends_with("_proj")).enumerate() {
        // Floats are stored transposed, and blocks are not.
        let [count, cols, rows] = packed.take(name).0[..].try_into().unwrap();
        let codes = tokens(seed as u64, count * rows * cols, 16);
        let exponents: Vec<_> = (0..codes.len() / 32).map(|i| 121 + (i % 3) as u8).collect();
        let value = |at: usize| {
            let i = (at / (rows * cols) * rows + at % rows) * cols + at / rows % cols;
            E2M1[codes[i] as usize] * 2f32.powi(i32::from(exponents[i / 32]) - 127)
        };
        twin.put(name, &[count, cols, rows], &(0..codes.len()).map(value).collect::<Vec<_>>());
        let bytes = codes.chunks(2).map(|pair| (pair[0] | pair[1] << 4) as u8).collect();
        packed.put_bytes(&format!("{name}_blocks"), Format::U8, &[count, rows, cols / 32, 16], bytes);
        packed.put_bytes(&format!("{name}_scales"), Format::U8, &[count, rows, cols / 32], exponents);
    }
    assert_eq!(packed.read().unwrap().format_of("layer0.experts_up", &packed, None).unwrap(), Format::Mxfp4);
    assert_close(&packed.logits(), &twin.reference(), "MXFP4");

    let scales = "model.layers.1.mlp.experts.down_proj_scales";
    packed.tensors.remove(scales);
    packed.refused(&["no tensor", scales]);
}
