//! Refuses what a checkpoint holds that would change the arithmetic, and that no family has read.

use std::collections::HashSet;

use laminar_formats::{FormatError, GgufMetadata};
use serde_json::Value;

use super::keys::{FULL, Key, LAYER_TYPES, ROPE_THETA, SLIDING, USE_WINDOW, WINDOW};
use super::reader::Reader;
use crate::{Body, ModelError, ModelSpec, ResidualBlock};

/// Settings of a config that must be absent, null or false, unless the family reads them.
const NOT_IMPLEMENTED: &[&str] = &[
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "use_bidirectional_attention",
    "rope_interleaved",
    "clip_qkv",
    "dual_chunk_attention_config",
    "per_layer_config",
    "attention_chunk_size",
    "kv_sharing_modes",
];

/// Settings that vLLM applies in some families and transformers in none, so that there is no agreed answer. They too
/// must be absent, null or false.
const ONLY_IN_VLLM: &[(&str, &[&str])] = &[
    ("llama_4_scaling", &["mistral", "deepseek_v2", "deepseek_v3"]),
    ("index_topk", &["deepseek_v2", "deepseek_v3"]),
    ("rswa_window", &["deepseek_v2", "deepseek_v3"]),
    ("layer_scale", &["qwen3_next", "qwen3_5", "qwen3_5_moe"]),
];

/// The files of weights that are read.
const WEIGHT_FILES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// GGUF keys that need no reading: the tensors' shapes confirm them, or they do not touch text's arithmetic.
const DESCRIPTIVE: &[&str] = &[
    "vocab_size",
    "feed_forward_length",
    "expert_feed_forward_length",
    "expert_shared_feed_forward_length",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
    "attention.layer_norm_epsilon",
    "attention.value_length_swa",
    "n_deepstack_layers",
    "rope.dimension_sections",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
    // Granite 4's files have these even with no state-space layer.
    "ssm.conv_kernel",
    "ssm.group_count",
    "ssm.inner_size",
    "ssm.state_size",
    "ssm.time_step_rank",
];

/// GGUF keys whose value 1 means what happens without them.
const NEUTRAL_AT_ONE: &[&str] = &[
    "rope.scaling.factor",
    "rope.scaling.attn_factor",
    "expert_gating_func",
    "expert_weights_scale",
    "expert_group_count",
    "expert_group_used_count",
];

/// The prefixes of tensors that plain text decoding does not use: towers for images and sound, and multi-token prediction.
const OTHER_PARTS: &[&str] = &[
    "visual.",
    "vision_tower.",
    "vision_model.",
    "connector.",
    "vision_embedder.",
    "embed_vision.",
    "audio_tower.",
    "embed_audio.",
    "multi_modal_projector.",
    "mm_projector.",
    "mtp.",
    "mtp_layers.",
];

/// The ends of the names of what a quantised matrix or an attention may have beside it, for engines that round activations or
/// the KV cache as it was calibrated. Laminar rounds them by their own values, or not at all.
const CALIBRATION: &[&str] = &[
    "input_scale",
    "input_scale_ub",
    "input_global_scale",
    "input_zero_point",
    "activation_scale",
    "output_scale",
    ".q_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
    ".prob_scale",
    ".k_zero_point",
    ".v_zero_point",
];

/// Tables that older checkpoints saved, and that transformers computes anew.
const BUFFERS: &[&str] = &["rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached"];

/// Refuses a GGUF file whose weights have a Hadamard transform folded in. llama.cpp applies the matching transform to
/// the activations of any architecture, so the key stands outside the architecture's prefix.
pub(crate) fn check_header(metadata: &GgufMetadata) -> Result<(), ModelError> {
    let key = "prism.hadamard.version";
    match metadata.get(key) {
        Some(_) => Err(ModelError::Unsupported { what: format!("the Hadamard rotation of weights that `{key}` sets") }),
        None => Ok(()),
    }
}

impl Reader<'_> {
    /// A config carries much that is not arithmetic, so only known settings are refused. A GGUF file's keys under its
    /// architecture are all meant for inference, so any that was not read is refused, unless it is switched off.
    pub fn check_settings(&self, spec: &ModelSpec) -> Result<(), ModelError> {
        let settings = &self.settings;
        settings.only(Key("is_causal", "attention.causal"), spec.encoder_input.is_none())?;
        for key in NOT_IMPLEMENTED.iter().map(|name| Key(name, "")).filter(|key| !settings.is_read(*key)) {
            settings.only(key, false)?;
        }
        self.check_vllm_settings()?;
        self.check_files()?;
        self.check_windows(spec)?;
        let theta = settings.maybe_float(Key("", ROPE_THETA.in_gguf()))?.unwrap_or(0.0);
        let is_harmless = |name: &str, value: &Value| {
            let neutral = match name {
                "rope.freq_base_swa" => theta,
                _ if NEUTRAL_AT_ONE.contains(&name) => 1.0,
                _ => 0.0,
            };
            let is_of_absent_rope = self.rope_style.is_absent && name.starts_with("rope.");
            DESCRIPTIVE.contains(&name) || is_of_absent_rope || *value == false || *value == 0.0 || *value == neutral
        };
        let refused = settings.unread().find(|(name, value)| settings.is_gguf() && !is_harmless(name, value));
        match refused {
            Some((name, _)) => Err(settings.unsupported(Key("", name))),
            None => Ok(()),
        }
    }

    /// Refuses what changes the answer in vLLM alone.
    fn check_vllm_settings(&self) -> Result<(), ModelError> {
        let settings = &self.settings;
        for (name, _) in ONLY_IN_VLLM.iter().filter(|(_, families)| families.contains(&self.family)) {
            settings.only(Key(name, ""), false)?;
        }
        if ["llama", "mistral"].contains(&self.family) {
            settings.only(Key("logit_scale", ""), 1)?;
        }
        // vLLM chooses the model by its class, whatever `model_type` is.
        let key = Key("architectures", "");
        let mut classes = settings.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        if classes.any(|class| class.contains("Bidirectional")) { Err(settings.unsupported(key)) } else { Ok(()) }
    }

    /// Refuses a config that sends transformers to other weights, or to another config.
    fn check_files(&self) -> Result<(), ModelError> {
        let settings = &self.settings;
        let weights = Key("transformers_weights", "");
        if settings.maybe_text(weights)?.is_some_and(|file| !WEIGHT_FILES.contains(&file)) {
            return Err(settings.unsupported(weights));
        }
        settings.only(Key("configuration_files", ""), Value::Array(Vec::new()))
    }

    /// Refuses a sliding window or layer types that the family does not read. In transformers the masks ignore them and
    /// the KV cache obeys them, so there is no agreed answer.
    fn check_windows(&self, spec: &ModelSpec) -> Result<(), ModelError> {
        let settings = &self.settings;
        let unread = |key: Key| settings.unread().find(|(name, _)| *name == key.in_folder()).map(|(_, value)| value);
        let is_short = |window: &Value| window.as_u64().is_some_and(|window| window < spec.max_positions as u64);
        if unread(WINDOW).is_some_and(is_short) && settings.maybe_flag(USE_WINDOW)? != Some(false) {
            return Err(settings.unsupported(WINDOW));
        }
        if unread(LAYER_TYPES).is_some() {
            let has_window =
                |block: &ResidualBlock| matches!(&block.body, Body::Attention(attention) if attention.window.is_some());
            for (index, layer) in spec.layers.iter().enumerate() {
                let layer_type = if layer.blocks.iter().any(has_window) { SLIDING } else { FULL };
                settings.layer_type(index, &[layer_type])?;
            }
        }
        Ok(())
    }

    /// Refuses a checkpoint that lacks a tensor of `spec`, or holds one that changes the model and is not read.
    pub fn check_tensors(&self, spec: &ModelSpec) -> Result<(), ModelError> {
        let names = self.source.names();
        if names.is_empty() {
            return Ok(());
        }
        let mut read = HashSet::from(["rope_freqs.weight", self.head_tensor()]);
        for weight in spec.weights.values() {
            let format = weight.view.format(self.source)?;
            if !format.is_supported() {
                return Err(FormatError::UnsupportedFormat { name: weight.view.tensors[0].clone(), format }.into());
            }
            read.extend(weight.view.reads());
        }
        let mtp_layers = self.layers..self.layers + self.mtp_layers()?.unwrap_or(0);
        let prefix = self.layer_prefix();
        let layer_of = |name: &str| name.strip_prefix(&prefix)?.split('.').next()?.parse().ok();
        let skipped = self.skipped.borrow();
        let is_in_skipped = |name: &str| {
            skipped.contains(name) || name.rsplit_once('.').is_some_and(|(module, _)| skipped.contains(module))
        };
        let is_quantised = self.settings.quantisation().is_some()
            || spec.weights.values().any(|weight| weight.view.scales.is_some() || weight.factor.is_some());
        let is_skipped = |name: &str| {
            OTHER_PARTS.iter().any(|part| name.strip_prefix("model.").unwrap_or(name).starts_with(part))
                || layer_of(name).is_some_and(|layer| mtp_layers.contains(&layer))
                || BUFFERS.iter().any(|buffer| name.ends_with(buffer))
                || is_in_skipped(name)
                || (is_quantised && CALIBRATION.iter().any(|end| name.ends_with(end)))
        };
        match names.into_iter().find(|name| !read.contains(name) && !is_skipped(name)) {
            Some(name) => Err(ModelError::UnreadTensor { name: name.into(), family: self.family.into() }),
            None => Ok(()),
        }
    }
}
