//! Refuses what a checkpoint holds that would change the arithmetic, and that no family has read.

use std::collections::HashSet;

use serde_json::Value;

use crate::reader::{DRAFT_LAYERS, Reader};
use crate::settings::Key;
use crate::{ModelError, ModelSpec};

/// Settings of a config that must be absent, null or false.
const NOT_IMPLEMENTED: &[&str] = &[
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "use_bidirectional_attention",
    "rope_interleaved",
    "clip_qkv",
    "dual_chunk_attention_config",
    "per_layer_config",
];

/// GGUF keys that need no reading: the tensors' shapes confirm them, or they do not touch text's arithmetic.
const DESCRIPTIVE: &[&str] = &[
    "vocab_size",
    "feed_forward_length",
    "expert_feed_forward_length",
    "expert_shared_feed_forward_length",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
    "rope.dimension_sections",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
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

/// The tensors of parts that text does not go through.
const OTHER_PARTS: &[&str] = &["visual.", "vision_tower.", "multi_modal_projector.", "mtp."];

impl Reader<'_> {
    /// A config carries much that is not arithmetic, so only known settings are refused. A GGUF file's keys under its
    /// architecture are all meant for inference, so any that was not read is refused, unless it is switched off.
    pub fn check_settings(&self) -> Result<(), ModelError> {
        let settings = &self.settings;
        settings.only(Key("is_causal", "attention.causal"), true)?;
        NOT_IMPLEMENTED.iter().try_for_each(|name| settings.only(Key(name, ""), false))?;
        let harmless = |name: &str, value: &Value| {
            let neutral = if NEUTRAL_AT_ONE.contains(&name) { 1.0 } else { 0.0 };
            DESCRIPTIVE.contains(&name) || *value == false || *value == 0.0 || *value == neutral
        };
        let unread = settings.unasked().find(|(name, value)| settings.is_gguf() && !harmless(name, value));
        unread.map_or(Ok(()), |(name, _)| Err(settings.unsupported(Key("", name))))
    }

    /// Refuses a checkpoint that lacks a tensor of `spec`, or holds one that changes the model and is not read.
    pub fn check_tensors(&self, spec: &ModelSpec) -> Result<(), ModelError> {
        let names = self.source.names();
        if names.is_empty() {
            return Ok(());
        }
        let mut read = HashSet::from(["rope_freqs.weight", self.head_tensor()]);
        for weight in spec.weights.values() {
            weight.view.format(self.source)?;
            read.extend(weight.view.reads());
        }
        let drafts = self.layers..self.layers + self.settings.maybe_count(DRAFT_LAYERS)?.unwrap_or(0);
        let prefix = self.layer_prefix();
        let layer = |name: &str| name.strip_prefix(&prefix)?.split('.').next()?.parse().ok();
        // Activations are not rounded to FP8 here, so the scales for doing that go with the matrix's own.
        let scales_inputs = |name: &str| {
            let module = name.strip_suffix("input_scale").or(name.strip_suffix("activation_scale"));
            let is_read = |module, end| read.contains(format!("{module}weight_scale{end}").as_str());
            module.is_some_and(|module| is_read(module, "") || is_read(module, "_inv"))
        };
        let skipped = |name: &str| {
            OTHER_PARTS.iter().any(|part| name.strip_prefix("model.").unwrap_or(name).starts_with(part))
                || layer(name).is_some_and(|layer| drafts.contains(&layer))
                || name.ends_with("rotary_emb.inv_freq")
                || scales_inputs(name)
        };
        match names.into_iter().find(|name| !read.contains(name) && !skipped(name)) {
            Some(name) => Err(ModelError::UnreadTensor { name: name.into(), family: self.family.into() }),
            None => Ok(()),
        }
    }
}
