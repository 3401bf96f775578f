//! Checkpoints that differ from a family's fixture in how they are saved, or in a choice that is made as they load.

use serde_json::json;

use crate::edited::Edited;
use crate::fixtures::{assert_close, checkpoints, compile, exact, golden, load, path};

#[test]
fn granite_4_without_mamba_layers_is_dense_granite() {
    let golden = golden("granite4");
    for model in checkpoints("granite4") {
        assert_close(&load(&model, &exact()).logits(&golden.tokens, 16).unwrap(), &golden.logits, &model);
    }
    let granite = Edited::of("granite4");
    granite.clone().with(json!({ "layer_types": ["attention", "mamba"] })).refused(&["Mamba"]);
    granite.with(json!({ "position_embedding_type": null })).refused(&["position_embedding_type"]);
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
