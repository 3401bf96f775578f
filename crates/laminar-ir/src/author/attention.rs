//! Writes softmax attention, plain and latent.

use laminar_model::{
    Attention, Body, KvProjections, KvSource, LatentAttention, Layer, Norm, Pairing, Rope, Temperature, Turn,
};

use super::cuts::MIXED;
use super::ports::ANGLES;
use super::statements::{Author, Written};
use crate::text::Sharing;
use crate::{Cut, OpKind, Symbol, TensorKind};

impl Author<'_> {
    /// RoPE on each of so many `heads`, if there is any, by the angles of `lag` positions earlier.
    pub(super) fn rope(
        &mut self,
        result: &str,
        x: Symbol,
        heads: usize,
        rope: Option<&Rope>,
        pairing: Pairing,
        lag: usize,
    ) -> Written {
        let Some(rope) = rope else { return Ok(x) };
        let head = self.width(x) / heads;
        let scaling = rope.scaling.clone();
        self.op(
            result,
            OpKind::Rope { head, dims: rope.dims, pairing, theta: rope.theta, scaling, lag, offset: 0, inverse: false },
            &[x],
        )
    }

    fn maybe_temper(&mut self, q: Symbol, temperature: Option<Temperature>) -> Written {
        temperature.map_or(Ok(q), |temperature| self.op("q", OpKind::Temper(temperature), &[q]))
    }

    /// Stores `x` in a new KV cache. One that later layers read has its layer's number in its name.
    pub(super) fn cache(&mut self, name: &str, x: Symbol) -> Written {
        let reads = |layer, body: &Body| matches!(body, Body::Attention(Attention { kv: KvSource::Layer(source), .. }) if *source == layer);
        let cache = match self.cut {
            Cut::Layer(layer) if self.layers[layer..].iter().flat_map(Layer::bodies).any(|body| reads(layer, body)) => {
                self.state(&shared_name(layer, name), 1, self.width(x), Sharing::Output)
            }
            _ => self.state(name, 1, self.width(x), Sharing::Local),
        };
        self.op("", OpKind::Append {}, &[cache, x])
    }

    /// Queries or keys, after their norm and their RoPE.
    fn positioned(&mut self, name: &str, x: Symbol, norm: Option<&Norm>, heads: usize, mixer: &Attention) -> Written {
        let x = self.maybe_norm(name, x, norm)?;
        let x = self.rope(name, x, heads, mixer.rope.as_ref(), mixer.pairing, 0)?;
        let Some(Turn { head, dims, sets, .. }) = mixer.turn else { return Ok(x) };
        let angles = self.input(ANGLES, sets * dims, TensorKind::Activation);
        self.op(name, OpKind::Turn { head, dims, pairing: mixer.pairing }, &[x, angles])
    }

    /// The caches of keys and of values, with this pass's rows appended.
    fn own_caches(&mut self, h: Symbol, mixer: &Attention, kv: &KvProjections) -> Written<[Symbol; 2]> {
        let projected = self.linear("k", h, &kv.k)?;
        let k = self.positioned("k", projected, kv.k_norm.as_ref(), mixer.kv_heads, mixer)?;
        let keys = self.cache("keys", k)?;
        let mut v = kv.v.as_ref().map_or(Ok(projected), |v| self.linear("v", h, v))?;
        if let Some(eps) = kv.v_norm_eps {
            let gains = self.ones(self.width(v) / mixer.kv_heads)?;
            v = self.op("v", OpKind::Norm { eps }, &[v, gains])?;
        }
        Ok([keys, self.cache("values", v)?])
    }

    pub(super) fn attention(&mut self, h: Symbol, mixer: &Attention) -> Written {
        let Attention { heads, kv_heads, scale, window, bidirectional, spans, .. } = *mixer;
        let q = self.linear("q", h, &mixer.q)?;
        let q = self.positioned("q", q, mixer.q_norm.as_ref(), heads, mixer)?;
        let q = self.maybe_temper(q, mixer.temperature)?;
        let [keys, values] = match &mixer.kv {
            KvSource::Own(kv) => self.own_caches(h, mixer, kv)?,
            KvSource::Layer(layer) => {
                let width = self.width(q) / heads * kv_heads;
                ["keys", "values"].map(|name| self.state(&shared_name(*layer, name), 1, width, Sharing::Input))
            }
        };
        let mut operands = vec![q, keys, values];
        let gate = mixer.gate.as_ref().map(|gate| self.activated("open", h, gate, OpKind::Sigmoid {})).transpose()?;
        operands.extend(mixer.sinks.as_ref().map(|sinks| self.weight(sinks)));
        let mut attention = OpKind::Attention { heads, kv_heads, scale, window, bidirectional, spans };
        if let Some(picks) = &mixer.picks {
            operands.push(self.picks(picks, h, h, mixer.rope.as_ref())?);
            attention = OpKind::SparseAttention { heads, kv_heads, scale };
        }
        let y = self.op("heads", attention, &operands)?;
        let y = gate.map_or(Ok(y), |gate| self.op("heads", OpKind::Mul {}, &[y, gate]))?;
        self.linear(MIXED, y, &mixer.out)
    }

    /// MLA in its absorbed form: queries move into the latent's space, and values out of it after the sum.
    pub(super) fn latent_attention(&mut self, h: Symbol, mixer: &LatentAttention) -> Written {
        let LatentAttention { heads, scale, .. } = *mixer;
        let latent = self.linear("latent", h, &mixer.latent)?;
        let k = self.linear("k", h, &mixer.k_rotary)?;
        let k = self.rope("k", k, 1, mixer.rope.as_ref(), mixer.pairing, 0)?;
        let mut source = h;
        if let Some((down, norm)) = &mixer.q_down {
            source = self.linear("q_latent", h, down)?;
            source = self.norm("q_latent", source, norm)?;
        }
        let plain = self.linear("q_plain", source, &mixer.q_plain)?;
        let rotary = self.linear("q_rotary", source, &mixer.q_rotary)?;
        let rotary = self.rope("q_rotary", rotary, heads, mixer.rope.as_ref(), mixer.pairing, 0)?;
        let latent = self.norm("latent", latent, &mixer.latent_norm)?;
        let k = self.op("k", OpKind::Concat { heads: 1 }, &[latent, k])?;
        let keys = self.cache("latents", k)?;
        let absorbed = self.through_matrix("q", OpKind::Matmul { groups: heads }, plain, &mixer.k_up)?;
        let q = self.op("q", OpKind::Concat { heads }, &[absorbed, rotary])?;
        let q = self.maybe_temper(q, mixer.temperature)?;
        let values = self.op("values", OpKind::Slice { start: 0, width: self.width(latent) }, &[keys])?;
        let mut operands = vec![q, keys, values];
        let mut attention =
            OpKind::Attention { heads, kv_heads: 1, scale, window: None, bidirectional: false, spans: false };
        if let Some(picks) = &mixer.picks {
            operands.push(self.picks(picks, h, source, mixer.rope.as_ref())?);
            attention = OpKind::SparseAttention { heads, kv_heads: 1, scale };
        }
        let y = self.op("heads", attention, &operands)?;
        let y = self.through_matrix("heads", OpKind::Matmul { groups: heads }, y, &mixer.v_up)?;
        self.linear(MIXED, y, &mixer.out)
    }
}

/// What all layers call the KV cache or the picks `name` of `layer`.
pub(super) fn shared_name(layer: usize, name: &str) -> String {
    format!("layer{layer}.{name}")
}
