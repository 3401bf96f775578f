//! Quantised safetensors have their true size in a plan, even those that cannot be run.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_near, assert_says, at_home, number};
use crate::command::{Outcome, laminar};
use crate::fixtures::shape;
use crate::scratch::{Scratch, WEIGHTS, tensors};

/// Llama 3.1 8B's weights in one layer's attention and feed-forward, and in its embedding or its head.
const ATTENTION: f64 = 2.0 * 4096.0 * 4096.0 + 2.0 * 1024.0 * 4096.0;
const FEED_FORWARD: f64 = 3.0 * 14336.0 * 4096.0;
const LAYER: f64 = ATTENTION + FEED_FORWARD;
const TABLE: f64 = 128_256.0 * 4096.0;

/// A folder with a published model's config and no weights.
struct Folder(TempDir);

impl Folder {
    fn of(model: &str, changes: Value) -> Self {
        let mut config: Value = serde_json::from_slice(&fs::read(shape(model)).unwrap()).unwrap();
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        Self(TempDir::new().unwrap()).with("config.json", config)
    }

    fn with(self, name: &str, content: Value) -> Self {
        fs::write(self.0.path().join(name), content.to_string()).unwrap();
        self
    }

    fn run(&self, words: &str) -> Outcome {
        at_home(self.0.path(), &[], words)
    }

    fn weight_bytes(&self) -> f64 {
        number(&self.run("plan . --card b200 --json").json(), "/memory/weights")
    }
}

fn llama(quantisation: Value) -> Folder {
    Folder::of("Llama-3.1-8B", json!({ "quantization_config": quantisation }))
}

/// Llama's bytes with this mean number of `bits` for a weight of a layer, and bf16 at both ends.
fn with_layers_of(bits: f64) -> f64 {
    32.0 * LAYER * bits / 8.0 + 2.0 * 2.0 * TABLE
}

fn compressed(format: &str, weights: Value, ignore: Value) -> Value {
    let groups = json!({ "any": { "targets": ["Linear"], "weights": weights } });
    json!({ "quant_method": "compressed-tensors", "format": format, "config_groups": groups, "ignore": ignore })
}

#[test]
fn each_tool_s_config_gives_its_size() {
    let four_bits = json!({ "num_bits": 4, "type": "int", "group_size": 128, "symmetric": true });
    let head = json!(["lm_head"]);
    for (config, bits) in [
        (json!({ "quant_method": "awq", "bits": 4, "group_size": 128 }), 4.0 + 20.0 / 128.0),
        (json!({ "quant_method": "gptq", "bits": 8, "group_size": 32 }), 8.0 + 24.0 / 32.0),
        (json!({ "quant_method": "auto-round", "bits": 2, "group_size": 64, "data_type": "int" }), 2.0 + 18.0 / 64.0),
        (json!({ "quant_method": "bitsandbytes", "load_in_4bit": true }), 4.5),
        // QLoRA's paper gives 0.127 bits for the twice quantised scales.
        (json!({ "quant_method": "bitsandbytes", "load_in_4bit": true, "bnb_4bit_use_double_quant": true }), 4.127),
        (json!({ "quant_method": "bitsandbytes", "load_in_8bit": true }), 8.006),
        (compressed("pack-quantized", four_bits, head.clone()), 4.125),
        (compressed("int-quantized", json!({ "num_bits": 8, "type": "int" }), head.clone()), 8.003),
        (compressed("nvfp4-pack-quantized", json!({ "num_bits": 4, "type": "float" }), head), 4.5),
        (json!({ "quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"] }), 4.5),
        (json!({ "quant_method": "modelopt", "quant_algo": "FP8" }), 8.0),
    ] {
        let folder = llama(config.clone());
        assert_near(folder.weight_bytes(), with_layers_of(bits), 5e-4);
        match config["quant_method"].as_str().unwrap() {
            method @ ("bitsandbytes" | "auto-round") => folder.run("inspect .").refused(&[method, "not supported"]),
            _ => {
                let tensors = folder.run("inspect . --json").json()["layout"]["tensors"].take();
                let loaded: f64 = tensors.as_array().unwrap().iter().map(|tensor| number(tensor, "/bytes")).sum();
                assert!(loaded <= 1.05 * with_layers_of(bits), "{config} takes {loaded} bytes");
            }
        }
    }
    let mlx = Folder::of("Llama-3.1-8B", json!({ "quantization": { "bits": 4, "group_size": 64 } }));
    assert_near(mlx.weight_bytes(), (32.0 * LAYER + 2.0 * TABLE) * 4.5 / 8.0, 5e-4);
    let wide = Folder::of("Llama-3.1-8B", json!({ "torch_dtype": "float32" }));
    assert_near(wide.weight_bytes(), 2.0 * with_layers_of(16.0), 5e-4);
    llama(json!({ "quant_method": "aqlm" })).run("plan . --card b200").refused(&["aqlm", "not supported"]);
}

#[test]
fn modules_that_a_config_leaves_out_stay_as_floats() {
    let with_float_attention = |bits: f64| with_layers_of((16.0 * ATTENTION + bits * FEED_FORWARD) / LAYER);
    let with_one_float_layer = |bits: f64| with_layers_of((16.0 + 31.0 * bits) / 32.0);
    let awq =
        |skipped| json!({ "quant_method": "awq", "bits": 4, "group_size": 20, "modules_to_not_convert": skipped });
    let fp4 = |ignore| compressed("nvfp4-pack-quantized", json!({ "num_bits": 4 }), ignore);
    for (config, bytes) in [
        (awq(json!(["self_attn", "mlp.gate"])), with_float_attention(5.0)),
        (awq(json!(["model.layers.1."])), with_one_float_layer(5.0)),
        (fp4(json!(["re:(?!.*mlp)"])), with_float_attention(4.5)),
        (fp4(json!([])), with_layers_of(4.5) - TABLE * 11.5 / 8.0),
        (json!({ "quant_algo": "NVFP4", "exclude_modules": ["*.self_attn*"] }), with_float_attention(4.5)),
        (json!({ "quant_method": "fp8", "ignored_layers": ["model.layers.3"] }), with_one_float_layer(8.0)),
        (
            json!({ "quant_method": "gptq", "bits": 4, "group_size": 20, "dynamic": { r"-:.*\.7\..*": {} } }),
            with_one_float_layer(5.0),
        ),
    ] {
        assert_near(llama(config).weight_bytes(), bytes, 5e-4);
    }
}

#[test]
fn experts_are_found_under_the_names_that_they_are_stored_by() {
    // Qwen3-30B-A3B has 128 experts of three matrices, 768 by 2048, in each layer.
    let experts = 128.0 * 3.0 * 768.0 * 2048.0;
    let plain = Folder::of("Qwen3-30B-A3B", json!({})).weight_bytes();
    let named = |part| (format!("model.layers.5.mlp.experts.0.{part}_proj"), json!({ "quant_algo": "NVFP4" }));
    let layers = Value::from_iter(["gate", "up", "down"].map(named));
    let config = json!({ "quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers });
    let mixed = Folder::of("Qwen3-30B-A3B", json!({ "quantization_config": config }));
    // Each matrix also has one f32 factor.
    assert_near(plain - mixed.weight_bytes(), experts * 11.5 / 8.0 - 128.0 * 3.0 * 4.0, 1e-9);
}

#[test]
fn a_quantisation_declared_beside_the_config_counts() {
    let modelopt = |algorithm| json!({ "quantization": { "quant_algo": algorithm, "exclude_modules": ["lm_head"] } });
    for (name, content, bits) in [
        ("hf_quant_config.json", modelopt(json!("NVFP4")), 4.5),
        ("hf_quant_config.json", modelopt(json!("FP8")), 8.0),
        ("hf_quant_config.json", modelopt(Value::Null), 16.0),
        ("quantize_config.json", json!({ "bits": 4, "group_size": 128 }), 4.156),
        ("quant_config.json", json!({ "w_bit": 4, "q_group_size": 128, "zero_point": true }), 4.156),
    ] {
        let folder = Folder::of("Llama-3.1-8B", json!({})).with(name, content);
        assert_near(folder.weight_bytes(), with_layers_of(bits), 5e-4);
        folder.run("inspect .").ok();
    }
}

#[test]
fn a_quantisation_that_is_only_sized_is_read_and_split_at_that_size() {
    let folder = llama(json!({ "quant_method": "awq", "bits": 4, "group_size": 20 }));
    let plan = |flags| folder.run(&format!("plan . --card h200 {flags}"));
    let read = 32.0 * LAYER * 5.0 / 8.0 + 2.0 * TABLE;
    assert_near(number(&plan("--json").json(), "/cost/weight_bytes"), read, 5e-4);
    assert_near(number(&plan("--tp 4 --json").json(), "/cost/weight_bytes"), read / 4.0, 2e-3);
    assert_near(number(&plan("--quant bf16 --json").json(), "/memory/weights"), with_layers_of(16.0), 5e-4);
    assert_says(&plan("").ok().stdout, &["weights as stored (AWQ)"]);

    let cpu = folder.run("cards m4-max").ok().stdout.replace("\n\nmemory_gib", "\nthreads = 4\nmemory_gib");
    fs::write(folder.0.path().join("cpu.toml"), cpu).unwrap();
    folder.run("plan . --card cpu.toml").refused(&["cannot run AWQ", "--quant"]);
}

#[test]
fn a_folder_with_packed_tensors_is_planned_and_one_of_floats_runs_despite_a_stale_file() {
    let model = Scratch::of("llama");
    fs::write(model.file("hf_quant_config.json"), r#"{"quantization": {"quant_algo": "NVFP4"}}"#).unwrap();
    laminar(&["logits", &model.path(), "--tokens", "1"]).ok();

    let mut packed = tensors("llama");
    packed.iter_mut().for_each(|tensor| tensor.name = tensor.name.replace("_proj.weight", "_proj.qweight"));
    model.write(WEIGHTS, "BF16", &packed);
    model.set("config.json", "quantization_config", json!({ "quant_method": "awq", "bits": 4, "version": "gemv" }));
    laminar(&["logits", &model.path(), "--tokens", "1"]).refused(&["awq", "not supported"]);
    assert_eq!(laminar(&["plan", &model.path(), "--card", "h200", "--json"]).json()["stored_as"], "AWQ");
}
