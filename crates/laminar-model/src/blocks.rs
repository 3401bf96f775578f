//! The blocks that most families share, under their usual names.

use crate::reader::Scope;
use crate::settings::Key;
use crate::{Attention, Care, FeedForward, Gated, Gating, Layer, Mixer, ModelError, Pairing};

pub(crate) const FULL: &str = "full_attention";
pub(crate) const SLIDING: &str = "sliding_attention";
pub(crate) const WINDOW: Key = Key("sliding_window", "attention.sliding_window");

/// What sets one family's attention apart.
#[derive(Clone, Copy, Default)]
pub(crate) struct AttentionStyle {
    pub qkv_bias: bool,
    pub out_bias: bool,
    pub qk_norms: bool,
    /// Whether conversion to GGUF reorders the rows of q and k, so that neighbours turn together.
    pub permuted_in_gguf: bool,
    pub window: Option<usize>,
}

impl Scope<'_> {
    /// A layer with a norm ahead of each block.
    pub fn layer(&self, mixer: Mixer, feed_forward: FeedForward) -> Layer {
        let width = self.model.width;
        Layer {
            mixer_norm: self.norm("mixer_norm", Key("input_layernorm", "attn_norm"), width),
            mixer,
            mixer_post_norm: None,
            feed_forward_norm: self.norm("ffn_norm", Key("post_attention_layernorm", "ffn_norm"), width),
            feed_forward,
            feed_forward_post_norm: None,
            residual_scale: 1.0,
        }
    }

    pub fn attention(&self, style: AttentionStyle) -> Result<Attention, ModelError> {
        let (settings, width) = (&self.model.settings, self.model.width);
        let heads = settings.size(Key("num_attention_heads", "attention.head_count"))?;
        let kv_key = Key("num_key_value_heads", "attention.head_count_kv");
        let kv_heads = settings.maybe_size(kv_key)?.unwrap_or(heads);
        if !heads.is_multiple_of(kv_heads) {
            return Err(settings.bad(kv_key, format!("a divisor of the {heads} query heads")));
        }
        let head = settings.maybe_size(Key("head_dim", "attention.key_length"))?.unwrap_or(width / heads);
        let project =
            |name, key, heads: usize| self.linear(name, key, [heads * head, width], style.qkv_bias, Care::Plain);
        let out_key = Key("self_attn.o_proj", "attn_output");
        Ok(Attention {
            heads,
            kv_heads,
            q: project("q", Key("self_attn.q_proj", "attn_q"), heads),
            k: project("k", Key("self_attn.k_proj", "attn_k"), kv_heads),
            v: project("v", Key("self_attn.v_proj", "attn_v"), kv_heads),
            out: self.linear("out", out_key, [width, heads * head], style.out_bias, Care::Plain),
            qk_norms: style.qk_norms.then(|| {
                let q = self.norm("q_norm", Key("self_attn.q_norm", "attn_q_norm"), head);
                (q, self.norm("k_norm", Key("self_attn.k_norm", "attn_k_norm"), head))
            }),
            rope: self.model.rope(head, if style.window.is_some() { SLIDING } else { FULL })?,
            pairing: if style.permuted_in_gguf && settings.is_gguf() { Pairing::Neighbours } else { Pairing::Halves },
            scale: (head as f64).sqrt().recip(),
            window: style.window,
            sinks: None,
            gate: None,
        })
    }

    /// The dense feed-forward.
    pub fn dense(&self, biased: bool) -> Result<FeedForward, ModelError> {
        let (settings, width) = (&self.model.settings, self.model.width);
        let inner = settings.size(Key("intermediate_size", "feed_forward_length"))?;
        let gating = match settings.maybe_text(Key("hidden_act", ""))? {
            None | Some("silu" | "swish") => Gating::Silu,
            Some("gelu_pytorch_tanh" | "gelu_new") => Gating::Gelu,
            Some(other) => return Err(ModelError::Unsupported { what: format!("the activation `{other}`") }),
        };
        Ok(FeedForward::Dense(Gated {
            gate: self.linear("gate", Key("mlp.gate_proj", "ffn_gate"), [inner, width], biased, Care::Plain),
            up: self.linear("up", Key("mlp.up_proj", "ffn_up"), [inner, width], biased, Care::Plain),
            down: self.linear("down", Key("mlp.down_proj", "ffn_down"), [width, inner], biased, Care::Plain),
            gating,
        }))
    }
}
