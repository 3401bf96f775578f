//! The layer of an encoder: bidirectional attention and a plain MLP, each followed by a LayerNorm of the residual stream.

use crate::reading::keys::{ACTIVATION, HEADS, INNER, Key};
use crate::reading::scope::Scope;
use crate::{
    Activation, Attention, Body, Care, KvProjections, KvSource, Layer, Mlp, ModelError, Pairing, ResidualBlock,
};

impl Scope<'_> {
    pub fn encoder_layer(&self) -> Result<Layer, ModelError> {
        let block = |body, name, norm| ResidualBlock {
            stream_norm: Some(self.layer_norm(name, norm)),
            ..ResidualBlock::of(body)
        };
        Ok(Layer::of([
            block(self.bidirectional_attention()?, "mixer_norm", Key("attention.output.LayerNorm", "attn_output_norm")),
            block(self.plain_mlp()?, "ffn_norm", Key("output.LayerNorm", "layer_output_norm")),
        ]))
    }

    fn bidirectional_attention(&self) -> Result<Body, ModelError> {
        let width = self.model.width;
        let heads = self.model.settings.size(HEADS)?;
        if !width.is_multiple_of(heads) {
            return Err(self.model.settings.bad(HEADS, format!("a divisor of the width, {width}")));
        }
        let project = |name, module, care| self.linear(name, module, [width, width], true, care);
        let k = project("k", Key("attention.self.key", "attn_k"), Care::Plain);
        let v = project("v", Key("attention.self.value", "attn_v"), self.sensitive());
        Ok(Body::Attention(Attention {
            heads,
            kv_heads: heads,
            q: project("q", Key("attention.self.query", "attn_q"), Care::Plain),
            q_norm: None,
            kv: KvSource::Own(KvProjections { k, k_norm: None, v: Some(v), v_norm_eps: None }),
            out: project("out", Key("attention.output.dense", "attn_output"), Care::Plain),
            rope: None,
            pairing: Pairing::Halves,
            temperature: None,
            scale: ((width / heads) as f64).sqrt().recip(),
            window: None,
            bidirectional: true,
            sinks: None,
            gate: None,
        }))
    }

    fn plain_mlp(&self) -> Result<Body, ModelError> {
        let settings = &self.model.settings;
        let activation = match settings.maybe_text(ACTIVATION)? {
            None | Some("gelu") => Activation::GeluErf,
            Some("gelu_new" | "gelu_fast" | "gelu_pytorch_tanh") => Activation::GeluTanh,
            Some("relu") => Activation::Relu,
            Some(_) => return Err(settings.unsupported(ACTIVATION)),
        };
        let width = self.model.width;
        let inner = settings.size(INNER)?;
        Ok(Body::Ungated(Mlp {
            up: self.linear("up", Key("intermediate.dense", "ffn_up"), [inner, width], true, Care::Plain),
            activation,
            down: self.linear("down", Key("output.dense", "ffn_down"), [width, inner], true, self.sensitive()),
        }))
    }
}
