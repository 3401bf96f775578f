//! Writes DeepSeek-V4's attention, with its compressors and its indexer.

use laminar_model::{CompressedAttention, Compressor, Pairing, Rope};

use super::cuts::MIXED;
use super::statements::{Author, Written};
use crate::text::Sharing;
use crate::{OpKind, Symbol};

impl Author<'_> {
    pub(super) fn compressed_attention(&mut self, h: Symbol, mixer: &CompressedAttention) -> Written {
        let CompressedAttention { heads, scale, window, ref rope, .. } = *mixer;
        let (kv, kv_norm) = &mixer.kv;
        let k = self.linear("k", h, kv)?;
        let k = self.norm("k", k, kv_norm)?;
        let head = self.width(k);
        let k = self.op("k", rope_at_end(rope, head, 0, false), &[k])?;
        let recent = self.cache("recent", k)?;

        let (q_down, q_norm) = &mixer.q_down;
        let latent = self.linear("q_latent", h, q_down)?;
        let latent = self.norm("q_latent", latent, q_norm)?;
        let q = self.linear("q", latent, &mixer.q)?;
        let ones = self.ones(head)?;
        let q = self.op("q", OpKind::Norm { eps: q_norm.eps }, &[q, ones])?;
        let q = self.op("q", rope_at_end(rope, head, 0, false), &[q])?;

        let sinks = self.weight(&mixer.sinks);
        let y = if let Some(compressor) = &mixer.compressor {
            let group = compressor.group;
            let mut operands = vec![q, recent, self.summaries("summary", h, compressor, rope)?, sinks];
            if let Some(indexer) = &mixer.indexer {
                let keys = self.summaries("index_k", h, &indexer.keys, rope)?;
                let q = self.linear("index_q", latent, &indexer.q)?;
                let q = self.op("index_q", rope_at_end(rope, self.width(keys), 0, false), &[q])?;
                let weights = self.linear("index_weights", h, &indexer.weights)?;
                let select = OpKind::Select { heads: indexer.heads, top: indexer.top, group };
                operands.push(self.op("seen", select, &[q, keys, weights])?);
            }
            self.op("heads", OpKind::CompressedAttention { heads, scale, window, group }, &operands)?
        } else {
            let window = Some(window);
            let attention = OpKind::Attention { heads, kv_heads: 1, scale, window, bidirectional: false, spans: false };
            self.op("heads", attention, &[q, recent, recent, sinks])?
        };
        // The values were rotated with the keys. Turning back by the row's own position leaves only their distance from it.
        let y = self.op("heads", rope_at_end(rope, head, 0, true), &[y])?;
        let y = self.through_matrix("groups", OpKind::Matmul { groups: mixer.out_groups }, y, &mixer.out_down)?;
        self.linear(MIXED, y, &mixer.out)
    }

    /// A new cache of summaries, with those that this pass completes appended.
    fn summaries(&mut self, name: &str, h: Symbol, compressor: &Compressor, rope: &Rope) -> Written {
        let Compressor { group, overlap, .. } = *compressor;
        let values = self.linear(name, h, &compressor.values)?;
        let gates = self.linear(&format!("{name}_gates"), h, &compressor.gates)?;
        let bias = self.weight(&compressor.bias);
        let taps = if overlap { 2 * group } else { group };
        let ring = self.state(&format!("{name}_ring"), taps, 2 * self.width(values), Sharing::Local);
        let summary = self.op(name, OpKind::Compress { overlap }, &[values, gates, bias, ring])?;
        let summary = self.norm(name, summary, &compressor.norm)?;
        // A summary is complete at its group's last position, and has the angles of the first.
        let summary = self.op(name, rope_at_end(rope, self.width(summary), group - 1, false), &[summary])?;
        self.cache(&format!("{name}_cache"), summary)
    }
}

/// RoPE on the last elements of each `head`.
fn rope_at_end(rope: &Rope, head: usize, lag: usize, inverse: bool) -> OpKind {
    let Rope { dims, theta, scaling, .. } = rope.clone();
    let offset = head.saturating_sub(dims);
    OpKind::Rope { head, dims, pairing: Pairing::Neighbours, theta, scaling, lag, offset, inverse }
}
