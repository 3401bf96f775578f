//! The ways that published checkpoints name and arrange the same weights all give the golden logits.

use serde_json::json;

use crate::edited::Edited;
use crate::fixtures::{assert_close, golden};

/// Runs of each of `parts` in turn, `groups` times over.
fn interleave(parts: &[&[f32]], groups: usize) -> Vec<f32> {
    let runs = |group| parts.iter().flat_map(move |part| part.chunks(part.len() / groups).nth(group).unwrap());
    (0..groups).flat_map(runs).copied().collect()
}

#[test]
fn experts_fused_in_a_folder() {
    for (family, module, names) in [
        ("qwen3_5_moe", "mlp", ["gate_proj", "up_proj", "down_proj"]),
        ("deepseek_v3", "mlp", ["gate_proj", "up_proj", "down_proj"]),
        ("mixtral", "block_sparse_moe", ["w1", "w3", "w2"]),
    ] {
        let mut model = Edited::of(family);
        for router in model.named(&format!("{module}.gate.weight")) {
            let [count, width] = model.tensors[&router].0.shape[..].try_into().unwrap();
            let at = router.replace("gate.weight", "experts");
            let [gate, up, down]: [Vec<_>; 3] =
                names.map(|name| (0..count).flat_map(|i| model.take(&format!("{at}.{i}.{name}.weight")).1).collect());
            let inner = down.len() / count / width;
            model.put(&format!("{at}.gate_up_proj"), &[count, 2 * inner, width], &interleave(&[&gate, &up], count));
            model.put(&format!("{at}.down_proj"), &[count, width, inner], &down);
        }
        let mut model = model.renamed(|name| name.replace(module, "mlp"));
        assert_close(&model.logits(), &golden(family).logits, family);
    }
}

#[test]
fn experts_fused_in_a_gguf_file() {
    for family in ["qwen3_moe.gguf", "gpt_oss.gguf"] {
        let mut model = Edited::of(family);
        for name in model.named("ffn_gate_exps") {
            let (mut shape, gate) = model.take(&name);
            let (_, up) = model.take(&name.replace("gate", "up"));
            shape[1] *= 2;
            model.put(&name.replace("gate", "gate_up"), &shape, &interleave(&[&gate, &up], shape[0]));
        }
        model.is_golden();
    }
}

#[test]
fn experts_stored_singly_in_an_old_gguf_file() {
    let mut model = Edited::of("mixtral.gguf");
    for name in model.named("_exps") {
        let (shape, values) = model.take(&name);
        for (i, values) in values.chunks(shape[1] * shape[2]).enumerate() {
            model.put(&name.replace("_exps", &format!(".{i}")), &shape[1..], values);
        }
    }
    model.is_golden();
    model.tensors.remove("blk.1.ffn_gate.3.weight");
    model.refused(&["no tensor blk.1.ffn_gate.3.weight"]);
}

/// Gives each layer of `gguf` that has the first of `drop` the folder's tensor `module`, as `name`, in their place.
fn borrow(gguf: &mut Edited, folder: &Edited, module: &str, name: &str, drop: [&str; 2]) {
    for first in gguf.named(drop[0]) {
        let layer = first.split('.').nth(1).unwrap();
        drop.iter().for_each(|name| _ = gguf.take(&format!("blk.{layer}.{name}.weight")));
        let tensor = folder.tensors[&format!("model.layers.{layer}.{module}.weight")].clone();
        gguf.tensors.insert(format!("blk.{layer}.{name}.weight"), tensor);
    }
}

#[test]
fn an_old_gguf_file_with_one_up_projection_for_keys_and_values() {
    let mut gguf = Edited::of("deepseek_v2.gguf");
    let mut folder = Edited::of("deepseek_v2");
    borrow(&mut gguf, &folder, "self_attn.kv_b_proj", "attn_kv_b", ["attn_k_b", "attn_v_b"]);
    let config = folder.config();
    gguf.with(json!({
        "attention.key_length_mla": null, "attention.key_length": config["qk_head_dim"],
        "attention.value_length_mla": null, "attention.value_length": config["v_head_dim"],
        "attention.head_count_kv": config["num_attention_heads"],
    }))
    .is_golden();
}

#[test]
fn an_old_gguf_file_with_one_input_projection_for_a_deltanet() {
    let mut gguf = Edited::of("qwen3_next.gguf");
    borrow(&mut gguf, &Edited::of("qwen3_next"), "linear_attn.in_proj_qkvz", "ssm_in", ["attn_qkv", "attn_gate"]);
    gguf.with(json!({ "attention.recurrent_layers": null, "full_attention_interval": null })).is_golden();
}

#[test]
fn gemma3_nested_in_a_multimodal_checkpoint() {
    for (text, others) in [("language_model.model.", ""), ("model.language_model.", "model.")] {
        let mut model = Edited::of("gemma3").renamed(|name| name.replacen("model.", text, 1)).with(json!({
            // Published configs leave out whatever has its default.
            "hidden_activation": null, "rms_norm_eps": null, "layer_types": null, "tie_word_embeddings": null,
            "rope_parameters": null, "rope_scaling": { "rope_type": "linear", "factor": 8.0 },
        }));
        *model.config() = json!({ "model_type": "gemma3", "text_config": model.config(), "vision_config": {} });
        model.put(&format!("{others}vision_tower.vision_model.post_layernorm.weight"), &[1], &[0.0]);
        model.put(&format!("{others}multi_modal_projector.mm_soft_emb_norm.weight"), &[1], &[0.0]);
        assert_close(&model.logits(), &golden("gemma3").logits, text);
    }
}

#[test]
fn layers_that_predict_further_tokens_are_skipped() {
    let with = |fixture, tensor, settings| {
        let mut model = Edited::of(fixture).with(settings);
        model.put(tensor, &[1], &[0.0]);
        model
    };
    with("qwen3_next", "mtp.fc.weight", json!({})).is_golden();
    with("qwen3_5.gguf", "blk.4.nextn.enorm.weight", json!({ "block_count": 5, "nextn_predict_layers": 1 }))
        .is_golden();
    let extra = "model.layers.3.enorm.weight";
    with("deepseek_v3", extra, json!({ "num_nextn_predict_layers": 1 })).is_golden();
    with("deepseek_v3", extra, json!({ "num_mtp_layers": 1, "num_nextn_predict_layers": 0 })).is_golden();
    with("deepseek_v3", extra, json!({})).refused(&[extra]);
}

#[test]
fn only_buffers_may_go_unread() {
    let with = |fixture, tensor| {
        let mut model = Edited::of(fixture);
        model.put(tensor, &[1], &[0.0]);
        model
    };
    for buffer in ["model.layers.0.self_attn.rotary_emb.inv_freq", "model.rotary_emb.cos_cached"] {
        with("llama", buffer).is_golden();
    }
    for (fixture, tensor) in [
        ("llama", "model.layers.0.self_attn.q_proj.bias"),
        ("llama", "model.layers.9.input_layernorm.weight"),
        ("qwen2", "lm_head.bias"),
        ("qwen2.gguf", "output.bias"),
        ("llama.gguf", "rope_factors_long.weight"),
    ] {
        with(fixture, tensor).refused(&[tensor, "does not use"]);
    }
}

#[test]
fn a_body_saved_with_no_prefix() {
    Edited::of("qwen2").renamed(|name| name.replacen("model.", "", 1)).is_golden();
}

#[test]
fn a_deltanet_converted_for_mlx_is_refused() {
    let mut model = Edited::of("qwen3_5");
    for name in model.named("conv1d") {
        model.tensors.get_mut(&name).unwrap().0.shape.swap(1, 2);
    }
    model.refused(&["MLX", "conv1d"]);
}

#[test]
fn q_k_and_v_fused_in_a_gguf_file() {
    let fused = |family| {
        let mut model = Edited::of(family);
        for name in model.named("attn_q.") {
            let parts = ["attn_q.", "attn_k.", "attn_v."].map(|part| model.take(&name.replace("attn_q.", part)));
            let mut shape = parts[0].0.clone();
            shape[0] = parts.iter().map(|part| part.0[0]).sum();
            model.put(&name.replace("attn_q.", "attn_qkv."), &shape, &parts.map(|part| part.1).concat());
        }
        model
    };
    ["llama.gguf", "qwen2.gguf", "gpt_oss.gguf"].into_iter().for_each(|family| fused(family).is_golden());
    fused("qwen3_5.gguf").refused(&["attn_qkv", "--fuse-qkv"]);
}

#[test]
fn a_head_of_its_own_overrules_a_tied_config() {
    Edited::of("llama").with(json!({ "tie_word_embeddings": true })).is_golden();

    let mut model = Edited::of("qwen2");
    let table = "model.embed_tokens.weight";
    let tied = model.read().unwrap().weights.len();
    model.tensors.insert("lm_head.weight".into(), model.tensors[table].clone());
    assert_eq!(model.read().unwrap().weights.len(), tied);
    model.tensors.remove(table);
    model.is_golden();
}
