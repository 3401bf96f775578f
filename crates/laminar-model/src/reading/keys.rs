//! The names of the settings and tensors that several files read.

/// The two spellings of a setting or a tensor: in a folder, then in a GGUF file. An empty one does not exist.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a>(pub &'a str, pub &'a str);

impl<'a> Key<'a> {
    pub const fn in_folder(self) -> &'a str {
        self.0
    }

    pub const fn in_gguf(self) -> &'a str {
        self.1
    }
}

pub(crate) const CONTEXT: Key = Key("max_position_embeddings", "context_length");
/// How many layers after the last are for multi-token prediction (MTP). GGUF files count them among their blocks.
pub(crate) const MTP_LAYERS: Key = Key("num_nextn_predict_layers", "nextn_predict_layers");

pub(crate) const LAYER_TYPES: Key = Key("layer_types", "");
/// Values in [`LAYER_TYPES`].
pub(crate) const FULL: &str = "full_attention";
pub(crate) const SLIDING: &str = "sliding_attention";
pub(crate) const LINEAR: &str = "linear_attention";
pub(crate) const INDEXED: &str = "indexed_attention";

pub(crate) const HEADS: Key = Key("num_attention_heads", "attention.head_count");
pub(crate) const KV_HEADS: Key = Key("num_key_value_heads", "attention.head_count_kv");
pub(crate) const HEAD_DIM: Key = Key("head_dim", "attention.key_length");
pub(crate) const ATTENTION_BIAS: Key = Key("attention_bias", "");
pub(crate) const WINDOW: Key = Key("sliding_window", "attention.sliding_window");
pub(crate) const USE_WINDOW: Key = Key("use_sliding_window", "");
pub(crate) const ROPE_THETA: Key = Key("rope_theta", "rope.freq_base");
pub(crate) const YARN_LOG_MULTIPLIER: Key = Key("", "rope.scaling.yarn_log_multiplier");

pub(crate) const ACTIVATION: Key = Key("hidden_act", "");
pub(crate) const MLP_BIAS: Key = Key("mlp_bias", "");
pub(crate) const INNER: Key = Key("intermediate_size", "feed_forward_length");
pub(crate) const EXPERT_INNER: Key = Key("moe_intermediate_size", "expert_feed_forward_length");
pub(crate) const ROUTED_SCALE: Key = Key("routed_scaling_factor", "expert_weights_scale");
/// How a GGUF file's router scores experts, and its two values.
pub(crate) const GATING_FUNCTION: Key = Key("", "expert_gating_func");
pub(crate) const SOFTMAX: usize = 1;
pub(crate) const SIGMOID: usize = 2;
pub(crate) const NORMALIZE_TOP_K: Key = Key("norm_topk_prob", "expert_weights_norm");

pub(crate) const MLX_QUANTISATION: &str = "quantization";
pub(crate) const QUANTISATION: &str = "quantization_config";
/// In a quantisation to FP8, this is `fp4` if the routed experts are in MXFP4.
pub(crate) const EXPERT_FORMAT: &str = "expert_dtype";
/// The settings that describe a quantisation. The first that is set decides.
pub(crate) const QUANTISATIONS: [&str; 3] = [MLX_QUANTISATION, "compression_config", QUANTISATION];

/// What a folder's names for the text model's tensors may start with. The model may be alone, nested in a multimodal
/// checkpoint in one of four ways, called a backbone, or saved with no head.
pub(crate) const TEXT_MODEL_PREFIXES: [&str; 7] = [
    "model.",
    "model.language_model.",
    "model.text_model.",
    "language_model.model.",
    "language_model.",
    "backbone.",
    "",
];

/// Attention's output projection.
pub(crate) const ATTENTION_OUT: Key = Key("self_attn.o_proj", "attn_output");
/// The norm that transformers calls `post_attention_layernorm`, in the families whose GGUF files keep that name.
pub(crate) const POST_ATTENTION_NORM: Key = Key("post_attention_layernorm", "post_attention_norm");
/// The usual norm ahead of a feed-forward.
pub(crate) const FEED_FORWARD_NORM: Key = Key("post_attention_layernorm", "ffn_norm");
/// The norm after a feed-forward, in the families that have one.
pub(crate) const POST_FEED_FORWARD_NORM: Key = Key("post_feedforward_layernorm", "post_ffw_norm");
