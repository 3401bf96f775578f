//! Bad input gets exit 1 and one message that names the cause; bad usage gets exit 2.

use std::fs;

use serde_json::json;

use crate::command::{Outcome, laminar, laminar_with_input};
use crate::fixtures::{golden, path};
use crate::scratch::{Scratch, WEIGHTS, tensors};

fn run(model: &str) -> Outcome {
    laminar(&["run", model, "-p", "the cat", "-n", "2"])
}

/// Runs `logits` on the engine, then on the reference.
fn logits(model: &str, args: &[&str]) -> [Outcome; 2] {
    [&[][..], &["--reference"]].map(|mode| laminar(&[&["logits", model], args, mode].concat()))
}

#[test]
fn a_missing_file() {
    run(&path("absent.gguf")).refused(&["absent.gguf", "does not exist"]);
    for file in ["config.json", WEIGHTS] {
        run(&Scratch::of("llama").remove(file).path()).refused(&[file]);
    }
    run(&Scratch::of("llama").shard(&tensors("llama")).remove("1.safetensors").path()).refused(&["1.safetensors"]);
}

#[test]
fn a_truncated_file() {
    let copy = Scratch::of("llama");
    let gguf = copy.file("llama.gguf").display().to_string();
    for (whole, name, model) in [("llama/model.safetensors", WEIGHTS, copy.path()), ("llama.gguf", "llama.gguf", gguf)]
    {
        let bytes = fs::read(path(whole)).unwrap();
        for len in [bytes.len() - 1, bytes.len() / 2, 100] {
            fs::write(copy.file(name), &bytes[..len]).unwrap();
            run(&model).refused(&[name, "truncated"]);
        }
    }
}

#[test]
fn an_unknown_architecture() {
    let copy = Scratch::of("llama");
    let model = copy.set("config.json", "model_type", json!("abacus")).path();
    run(&model).refused(&["abacus", "not supported", "qwen3"]);
    laminar(&["inspect", &model]).refused(&["abacus"]);
}

#[test]
fn a_plan_refuses_the_tokenizer_that_a_run_would() {
    let copy = Scratch::of("llama");
    let mut bytes = fs::read(path("llama.gguf")).unwrap();
    let kind = bytes.windows(4).position(|word| word == b"gpt2").unwrap();
    bytes[kind..][..4].copy_from_slice(b"rwkv");
    fs::write(copy.file("llama.gguf"), bytes).unwrap();
    let model = copy.file("llama.gguf").display().to_string();
    run(&model).refused(&["rwkv"]);
    laminar(&["plan", &model, "--card", "h200"]).refused(&["rwkv"]);
}

#[test]
fn a_config_of_absurd_sizes_and_no_weights() {
    for key in ["num_hidden_layers", "num_local_experts", "vocab_size", "hidden_size", "max_position_embeddings"] {
        let copy = Scratch::of("mixtral");
        let model = copy.remove(WEIGHTS).set("config.json", key, json!(1_000_000_000)).path();
        laminar(&["inspect", &model]).refused(&[key, "1000000000"]);
        laminar(&["plan", &model, "--card", "h200"]).refused(&[key, "1000000000"]);
    }
}

#[test]
fn a_wrong_tensor_shape() {
    const NAME: &str = "model.layers.1.mlp.down_proj.weight";
    let mut tensors = tensors("llama");
    tensors.iter_mut().find(|tensor| tensor.name == NAME).unwrap().shape.reverse();
    run(&Scratch::of("llama").write(WEIGHTS, "BF16", &tensors).path()).refused(&[NAME, "shape"]);
}

#[test]
fn a_token_past_the_vocabulary() {
    let vocab = golden("llama").logits[0].len().to_string();
    for outcome in logits(&path("llama"), &["--tokens", &format!("1,{vocab}")]) {
        outcome.refused(&[&vocab, "vocabulary"]);
    }
}

#[test]
fn a_prompt_past_the_context() {
    let model = path("llama");
    laminar(&["run", &model, "--raw", "-p", &"<|im_end|>".repeat(17), "--ctx", "16"]).refused(&["17", "16", "--ctx"]);
    laminar_with_input(&["chat", &model, "--ctx", "4"], "the cat\n").refused(&["context of 4"]);
    laminar(&["bench", &model, "--depth", "9", "--ctx", "100"]).refused(&["521", "100"]);
    for outcome in logits(&model, &["--tokens", "1,2,3", "--ctx", "2"]) {
        outcome.refused(&["3 positions", "context of 2"]);
    }
}

#[test]
fn logits_that_are_not_finite() {
    for (name, nan) in [("0.mlp.up_proj", f32::NAN), ("0.self_attn.k_proj", -f32::NAN), ("model.norm", f32::NAN)] {
        let copy = Scratch::of("llama");
        let mut tensors = tensors("llama");
        tensors.iter_mut().find(|tensor| tensor.name.contains(name)).unwrap().values[5] = nan;
        let model = copy.write(WEIGHTS, "BF16", &tensors).path();
        run(&model).refused(&["NaN"]);
        laminar(&["bench", &model, "--prompt", "2"]).refused(&["NaN"]);
        for outcome in logits(&model, &["--tokens", "1,2"]) {
            outcome.refused(&["NaN", "position 0"]);
        }
        // Rounding to integers must not turn the NaN into a number.
        for [flag, format] in [["--quant", "q8_0"], ["--quant", "q4_0"], ["--kv", "int8"]] {
            laminar(&["logits", &model, "--tokens", "1,2", flag, format]).refused(&["NaN"]);
        }
    }
}

#[test]
fn a_chat_with_no_template() {
    let copy = Scratch::of("llama");
    let model = copy.remove("chat_template.jinja").path();
    run(&model).refused(&["no chat template", "--raw"]);
    laminar(&["chat", &model]).refused(&["no chat template"]);
    laminar(&["run", &model, "--raw", "-p", "the cat", "-n", "2"]).ok();
}

#[test]
fn a_setting_out_of_range() {
    let model = path("llama");
    let huge = usize::MAX.to_string();
    let run = |flag, value| laminar(&["run", &model, "-p", "a", flag, value]);
    run("--temp", "-1").refused(&["temperature"]);
    run("--top-p", "1.5").refused(&["top_p"]);
    run("--ctx", &huge).refused(&["context"]);
    run("--threads", &huge).refused(&["threads"]);
    run("--sequences", &huge).refused(&["sequences"]);
    laminar(&["bench", &model, "--depth", &huge]).refused(&["context"]);
    laminar(&["bench", &model, "--batch", &huge]).refused(&["sequences"]);
}

#[test]
fn bad_usage() {
    let model = path("llama");
    for line in [
        "run",
        "walk",
        "run -p a --quant q3",
        "run -p a --threads 0",
        "logits --tokens 1,x",
        "logits --tokens 1 --chunk 0",
        "logits --tokens 1 --reference --quant q8_0",
    ] {
        let outcome = laminar(&line.split(' ').chain([model.as_str()]).collect::<Vec<_>>());
        assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(2), ""), "{line}");
    }
}
