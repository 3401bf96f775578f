//! Reads the gated DeltaNet, and the layers of models that mix it with gated attention.

use laminar_formats::ViewStep;

use super::attention::{AttentionStyle, QkNorms};
use crate::reading::keys::{ACTIVATION, ATTENTION_BIAS, FULL, Key, LINEAR, POST_ATTENTION_NORM};
use crate::reading::scope::Scope;
use crate::{Attention, Body, Care, GatedDelta, Gating, HeadOrder, Layer, Linear, ModelError, Norm, OutputGate};

const FUSED_QKVZ: Key = Key("linear_attn.in_proj_qkvz", "ssm_in");
pub(crate) const OUTPUT_GATE: Key = Key("output_gate_type", "");
const CONVOLUTION: Key = Key("linear_attn.conv1d", "ssm_conv1d");

/// How a checkpoint keeps a DeltaNet's input projections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inputs {
    /// q, k, v and the gate in one tensor, and beta and the step in another, both grouped by key head. Newer GGUF
    /// files store q, k, v and the gate as `Apart` does.
    Interleaved,
    /// All of q, then k, then v in one tensor, and one each for the others. GGUF files tile the value heads.
    Apart,
}

impl Scope<'_> {
    /// A layer whose mixer is a DeltaNet or gated attention, as the settings say.
    pub fn hybrid_layer(&self, inputs: Inputs, feed_forward: Body) -> Result<Layer, ModelError> {
        let mixer = if self.is_deltanet(&[FULL, LINEAR])? {
            if self.gating(OUTPUT_GATE)? != Gating::Silu {
                return Err(self.model.settings.unsupported(OUTPUT_GATE));
            }
            Body::DeltaNet(self.gated_delta(inputs)?)
        } else {
            Body::Attention(self.gated_attention()?)
        };
        Ok(Layer::of([self.mixer_block(mixer), self.feed_forward_block(POST_ATTENTION_NORM, feed_forward)]))
    }

    /// Whether the layer's mixer is a DeltaNet, in a family that has these `layer_types`. A layer for multi-token prediction attends.
    pub fn is_deltanet(&self, layer_types: &[&str]) -> Result<bool, ModelError> {
        if self.is_mtp {
            return Ok(false);
        }
        let settings = &self.model.settings;
        let interval = settings.maybe_size(Key("full_attention_interval", "full_attention_interval"))?.unwrap_or(4);
        let listed = settings.layer_flag(Key("", "attention.recurrent_layers"), self.index)?;
        let named = settings.layer_type(self.index, layer_types)?.map(|name| name == LINEAR);
        Ok(listed.or(named).unwrap_or(!(self.index + 1).is_multiple_of(interval)))
    }

    pub fn gated_attention(&self) -> Result<Attention, ModelError> {
        let settings = &self.model.settings;
        settings.only(Key("attn_output_gate", ""), true)?;
        let plain = AttentionStyle::with_biases(settings.flag(ATTENTION_BIAS)?);
        self.attention(AttentionStyle { qk_norms: QkNorms::EachHead, gated: true, ..plain })
    }

    /// Gives back the `module` of a convolution, unless the checkpoint was converted for MLX. That changes other weights too, such as
    /// norms' gains, and only the order of this tensor's axes shows it.
    pub fn convolution<'k>(&self, module: Key<'k>) -> Result<Key<'k>, ModelError> {
        let name = self.tensor(module, ".weight");
        if self.model.source.info(&name).is_some_and(|info| matches!(info.shape[..], [(2..), (2..), 1])) {
            let what = format!("a checkpoint converted for MLX, as the shape of `{name}` shows,");
            return Err(ModelError::Unsupported { what });
        }
        Ok(module)
    }

    pub fn gated_delta(&self, inputs: Inputs) -> Result<GatedDelta, ModelError> {
        let settings = &self.model.settings;
        let width = self.model.width;
        // The convolutions share the feed-forward's activation.
        if self.gating(ACTIVATION)? != Gating::Silu {
            return Err(settings.unsupported(ACTIVATION));
        }
        let key_heads = settings.size(Key("linear_num_key_heads", "ssm.group_count"))?;
        let key_dim = settings.size(Key("linear_key_head_dim", "ssm.state_size"))?;
        let taps = settings.size(Key("linear_conv_kernel_dim", "ssm.conv_kernel"))?;
        let heads_key = Key("linear_num_value_heads", "ssm.time_step_rank");
        let value_key = Key("linear_value_head_dim", "ssm.inner_size");
        let heads = settings.size(heads_key)?;
        if !heads.is_multiple_of(key_heads) {
            return Err(settings.bad(heads_key, format!("a multiple of the {key_heads} key heads")));
        }
        // A config gives the width of one value head, and a GGUF file the width of all.
        let values = settings.size(value_key)? * if settings.is_gguf() { 1 } else { heads };
        if !values.is_multiple_of(heads) {
            return Err(settings.bad(value_key, format!("a multiple of the {heads} value heads")));
        }
        let keys = key_heads * key_dim;
        let plain = Care::Plain;
        let keep = Care::Keep;

        let is_fused = inputs == Inputs::Interleaved && (!settings.is_gguf() || self.holds(FUSED_QKVZ, ".weight"));
        let [q, k, v, gate] = if is_fused {
            let rows = values / key_heads;
            let parts = [
                ("q", key_dim, plain),
                ("k", key_dim, plain),
                ("v", rows, self.sensitive()),
                ("out_gate", rows, plain),
            ];
            self.split(FUSED_QKVZ, key_heads, width, false, parts)
        } else {
            let parts = [("q", keys, plain), ("k", keys, plain), ("v", values, self.sensitive())];
            let [q, k, v] = self.split(Key("linear_attn.in_proj_qkv", "attn_qkv"), 1, width, false, parts);
            [q, k, v, self.linear("out_gate", Key("linear_attn.in_proj_z", "attn_gate"), [values, width], false, plain)]
        };
        let [beta, step] = if inputs == Inputs::Interleaved {
            let parts = ["beta", "step"].map(|name| (name, heads / key_heads, keep));
            self.split(Key("linear_attn.in_proj_ba", "ssm_ba"), key_heads, width, false, parts)
        } else {
            [("beta", Key("linear_attn.in_proj_b", "ssm_beta")), ("step", Key("linear_attn.in_proj_a", "ssm_alpha"))]
                .map(|(name, module)| self.linear(name, module, [heads, width], false, keep))
        };
        let parts = [("q_taps", keys, keep), ("k_taps", keys, keep), ("v_taps", values, keep)];
        let convolutions = self.split(self.convolution(CONVOLUTION)?, 1, taps, false, parts);
        if step.bias.is_some() || convolutions[0].bias.is_some() {
            return Err(ModelError::Unsupported { what: "a bias on `ssm_conv1d`, `ssm_ba` or `ssm_alpha`".into() });
        }
        let [q_taps, k_taps, v_taps] = convolutions.map(|convolution| convolution.weight);
        let step_bias = self.vector("step_bias", Key("linear_attn.dt_bias", "ssm_dt.bias"), heads, None);
        let from_log = if settings.is_gguf() { None } else { Some(ViewStep::NegatedExp) };
        // Unlike the model's other norms, this one holds its gains as they are.
        let gains = self.vector("heads_norm", Key("linear_attn.norm.weight", "ssm_norm.weight"), values / heads, None);
        Ok(GatedDelta {
            key_heads,
            order: if inputs == Inputs::Apart && settings.is_gguf() { HeadOrder::Tiled } else { HeadOrder::Grouped },
            qkv: [(q, q_taps), (k, k_taps), (v, v_taps)],
            beta,
            step: Linear { bias: Some(step_bias), ..step },
            rate: self.vector("rate", Key("linear_attn.A_log", "ssm_a"), heads, from_log),
            norm: Norm { weight: gains, eps: self.model.eps },
            gate,
            gate_activation: OutputGate::Silu,
            step_and_gate_down: None,
            out: self.linear("out", Key("linear_attn.out_proj", "ssm_out"), [width, values], false, plain),
        })
    }
}
