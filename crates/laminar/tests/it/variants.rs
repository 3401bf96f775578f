//! Checkpoints that differ from a family's fixture in how they are saved, or in a choice that is made as they load.

use serde_json::json;

use crate::edited::Edited;
use crate::fixtures::{assert_close, checkpoints, compile, exact, golden, load, path};

#[test]
fn the_dense_models_of_hybrid_families() {
    for family in ["granite4", "nemotron_h_dense"] {
        let golden = golden(family);
        for model in checkpoints(family) {
            assert_close(&load(&model, &exact()).logits(&golden.tokens, 16).unwrap(), &golden.logits, &model);
        }
    }
}

#[test]
fn the_hybrids_configs_in_their_other_spellings() {
    let older = json!({
        "layers_block_type": null, "hybrid_override_pattern": "ME*M", "n_groups": null, "mamba_n_groups": 4,
        "time_step_limit": [0.0, "Infinity"], "rms_norm_eps": 0.5,
    });
    Edited::of("nemotron_h").with(older).renamed(|name| name.replace("backbone.", "model.")).is_golden();
    let as_transformers_saves = json!({
        "linear_attn_config": null, "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_head_dim": 32, "linear_num_heads": 4, "num_experts": null, "num_local_experts": 8,
        "num_experts_per_token": null, "num_experts_per_tok": 2,
    });
    Edited::of("kimi_linear")
        .with(as_transformers_saves)
        .renamed(|name| name.replace(".mlp.", ".block_sparse_moe."))
        .is_golden();
    for picks in [json!({ "index_topk_pattern": "FFS" }), json!({ "index_topk_freq": 4 })] {
        Edited::of("glm_moe_dsa").with(json!({ "indexer_types": null })).with(picks).is_golden();
    }
    let mut qwen4 = Edited::of("qwen4").renamed(|name| name.replacen("model.", "model.language_model.", 1));
    *qwen4.config() = json!({ "model_type": "qwen4", "text_config": qwen4.config().take(), "vision_config": {} });
    qwen4.is_golden();
}

#[test]
fn deepseek_v4_as_published_keeps_its_fp8_and_fp4() {
    let golden = golden("deepseek_v4");
    let model = path("deepseek_v4_packed");
    for (model, chips) in [(model.clone(), 1), (format!("{model}.gguf"), 1), (format!("{model}.gguf"), 4)] {
        // The context has more segments than the summaries of its groups have.
        let options = exact().ctx(5000).chips(chips);
        assert_close(&load(&model, &options).logits(&golden.tokens, 16).unwrap(), &golden.logits, &model);
    }
    let layout = compile(&model, &exact()).layout;
    let format = |name: &str| layout.tensors.iter().find(|placed| placed.name == name).unwrap().format;
    assert_eq!(format("layer1.experts_up"), laminar_formats::Format::Mxfp4);
    assert!(format("layer1.shared_up").is_scaled_fp8());
}

#[test]
fn what_the_hybrids_lack_is_refused_by_name() {
    for (family, change) in [
        ("nemotron_h", json!({ "mlp_hidden_act": "gelu" })),
        ("nemotron_h", json!({ "time_step_limit": [1.0, 0.5] })),
        ("nemotron_h_dense", json!({ "hybrid_override_pattern": "M-?-" })),
        ("granitemoehybrid", json!({ "mamba_n_heads": 7 })),
        ("kimi_linear", json!({ "mla_use_nope": false })),
        ("deepseek_v32", json!({ "indexer_rope_interleave": true })),
        ("glm_moe_dsa", json!({ "indexer_types": ["full", "half", "full"] })),
        ("qwen4", json!({ "indexer_budget": 15 })),
        ("deepseek_v4", json!({ "scoring_func": "softmax" })),
        ("deepseek_v4", json!({ "o_groups": 3 })),
        ("deepseek_v4", json!({ "mlp_layer_types": ["moe", "dense", "moe"] })),
    ] {
        Edited::of(family).with(change.clone()).refused(&[change.as_object().unwrap().keys().next().unwrap()]);
    }
    Edited::of("glm_moe_dsa").with(json!({ "indexer_types": ["shared", "full", "full"] })).refused(&["no indexer"]);
}

#[test]
fn kimi_k2_is_deepseek_v3_under_other_names() {
    let mut kimi = Edited::of("deepseek_v3").with(json!({ "model_type": "kimi_k2" }));
    kimi.is_golden();
    let text_config = kimi.config().take();
    *kimi.config() = json!({ "model_type": "kimi_k25", "text_config": text_config });
    kimi.renamed(|name| format!("language_model.{name}")).is_golden();
}

#[test]
fn mimo_is_qwen2_with_a_draft_head() {
    let mut mimo = Edited::of("qwen2").with(json!({ "model_type": "mimo", "num_nextn_predict_layers": 1 }));
    mimo.put("model.mtp_layers.0.final_layernorm.weight", &[2], &[1.0; 2]);
    mimo.is_golden();
}

/// The fixture has its experts as they are published, and transformers saves them the other way round.
#[test]
fn qwen3_vls_experts_may_lie_either_way() {
    let mut model = Edited::of("qwen3_vl_moe");
    for name in model.named(".experts.") {
        let (shape, values) = model.take(&name);
        let [count, cols, rows] = shape[..].try_into().unwrap();
        let value = |at: usize| values[(at / (rows * cols) * cols + at % cols) * rows + at / cols % rows];
        model.put(&name, &[count, rows, cols], &Vec::from_iter((0..values.len()).map(value)));
    }
    model.is_golden();
}

/// The fixture was trained on 16 positions, and its golden logits are those of a longer prompt.
#[test]
fn the_context_chooses_longropes_factors_for_every_position() {
    let golden = golden("phi3_long");
    for model in checkpoints("phi3_long") {
        assert_eq!(compile(&model, &exact()).layout.ctx, 16);
        let logits = |ctx: usize, len: usize| load(&model, &exact().ctx(ctx)).logits(&golden.tokens[..len], 7).unwrap();
        assert_close(&logits(64, golden.tokens.len()), &golden.logits, &model);
        assert_close(&logits(17, 16), &golden.logits[..16], &model);
        let short = logits(16, 16);
        assert!(short[15].iter().zip(&golden.logits[15]).any(|(short, long)| (f64::from(*short) - long).abs() > 0.01));
    }
}

#[test]
fn a_bundle_keeps_the_factors_that_it_was_compiled_with() {
    let folder = tempfile::tempdir().unwrap();
    let bundle = folder.path().join("bundle").display().to_string();
    let golden = golden("phi3_long");
    crate::command::laminar(&["compile", &path("phi3_long"), "--numerics", "exact", "--ctx", "64", "-o", &bundle]).ok();
    let logits = load(&bundle, &exact().ctx(16)).logits(&golden.tokens[..16], 7).unwrap();
    assert_close(&logits, &golden.logits[..16], "a bundle");
}

fn yarn_magnitude(model: Edited) -> f64 {
    let text = laminar_ir::author(&model.read().unwrap()).unwrap().to_string();
    text.split_once("magnitude=").unwrap().1.split(')').next().unwrap().parse().unwrap()
}

/// YaRN's own magnitude for a factor of 4 is `1 + 0.1 ln 4`, and DeepSeek-R1-0528-Qwen3-8B gives the reciprocal of that.
#[test]
fn yarns_attn_factor_multiplies_the_magnitude_and_attention_factor_replaces_it() {
    let own = 1.138_629_436_111_989;
    let with = |key: &str, value: f64| {
        let rope = json!({ "rope_type": "yarn", "rope_theta": 1e6, "factor": 4, key: value });
        yarn_magnitude(Edited::of("qwen3").with(json!({ "rope_parameters": rope })))
    };
    let in_gguf = |value: f64| {
        let changes = json!({ "rope.scaling.factor": 4.0, "rope.scaling.yarn_attn_factor": value });
        yarn_magnitude(Edited::of("gpt_oss.gguf").with(changes))
    };
    for (found, expected) in [
        (with("attn_factor", 0.878_248_856_286_942), 1.0),
        (with("attn_factor", 2.0), 2.0 * own),
        (with("attention_factor", 0.9), 0.9),
        (in_gguf(0.878_248_856_286_942), 1.0),
        (in_gguf(1.25), 1.25),
    ] {
        // A GGUF file holds its factor as an f32.
        assert!((found - expected).abs() < f64::from(f32::EPSILON), "{found} for {expected}");
    }
}

#[test]
fn ollamas_own_files_are_named_and_no_rope_base_is_assumed() {
    Edited::of("gemma3.gguf").with(json!({ "rope.freq_base": null })).refused(&["Ollama", "rope.freq_base"]);
    Edited::of("qwen3_5.gguf").with(json!({ "ssm.v_head_reordered": true })).refused(&["Ollama"]);
    let mut with_tower = Edited::of("gemma3.gguf");
    with_tower.put("v.patch_embedding.weight", &[1], &[0.0]);
    with_tower.refused(&["Ollama", "v.patch_embedding"]);
    Edited::of("qwen3.gguf").with(json!({ "rope.freq_base": null })).refused(&["rope.freq_base"]);
}
