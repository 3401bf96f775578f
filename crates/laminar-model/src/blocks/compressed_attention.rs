//! Reads DeepSeek-V4's attention, with its compressors and its indexer.

use laminar_formats::View;

use super::indexer::{INDEX_HEAD_DIM, INDEX_HEADS, INDEX_TOP};
use crate::reading::keys::{HEAD_DIM, HEADS, Key, WINDOW};
use crate::reading::scope::Scope;
use crate::{Care, CompressedAttention, Compressor, ModelError, Rope, SummaryIndexer};

/// How a layer summarises groups of positions.
#[derive(Clone, Copy)]
pub(crate) struct Compression {
    pub group: usize,
    /// Whether the summaries overlap, and an indexer picks among them.
    pub is_indexed: bool,
}

impl Scope<'_> {
    pub fn compressed_attention(
        &self,
        rope: Rope,
        compression: Option<Compression>,
    ) -> Result<CompressedAttention, ModelError> {
        let settings = &self.model.settings;
        let width = self.model.width;
        let heads = settings.size(HEADS)?;
        let head_dim = settings.size(HEAD_DIM)?;
        let q_rank = settings.size(Key("q_lora_rank", "attention.q_lora_rank"))?;
        let groups_key = Key("o_groups", "attention.output_group_count");
        let out_groups = settings.size(groups_key)?;
        if !(heads * head_dim).is_multiple_of(out_groups) {
            return Err(settings.bad(groups_key, format!("a divisor of {}", heads * head_dim)));
        }
        let out_rank = out_groups * settings.size(Key("o_lora_rank", "attention.output_lora_rank"))?;
        let linear = |name, module, shape, care| self.linear(name, module, shape, false, care);
        let indexer = |compression| {
            let heads = settings.size(INDEX_HEADS)?;
            let head_dim = settings.size(INDEX_HEAD_DIM)?;
            Ok::<_, ModelError>(SummaryIndexer {
                heads,
                top: settings.size(INDEX_TOP)?,
                q: linear(
                    "index_q",
                    Key("attn.indexer.wq_b", "indexer.attn_q_b"),
                    [heads * head_dim, q_rank],
                    Care::Sensitive,
                ),
                keys: self.compressor(
                    "index_k",
                    Key("attn.indexer.compressor.", "indexer_compressor_"),
                    head_dim,
                    compression,
                ),
                weights: linear(
                    "index_weights",
                    Key("attn.indexer.weights_proj", "indexer.proj"),
                    [heads, width],
                    Care::Keep,
                ),
            })
        };
        let compressor = |compression| {
            self.compressor("summary", Key("attn.compressor.", "attn_compressor_"), head_dim, compression)
        };
        let out_down = [out_rank, heads * head_dim / out_groups];
        Ok(CompressedAttention {
            heads,
            scale: (head_dim as f64).sqrt().recip(),
            window: settings.size(WINDOW)?,
            rope,
            q_down: (
                linear("q_down", Key("attn.wq_a", "attn_q_a"), [q_rank, width], Care::Plain),
                self.norm("q_norm", Key("attn.q_norm", "attn_q_a_norm"), q_rank),
            ),
            q: linear("q", Key("attn.wq_b", "attn_q_b"), [heads * head_dim, q_rank], Care::Plain),
            kv: (
                linear("kv", Key("attn.wkv", "attn_kv"), [head_dim, width], Care::Sensitive),
                self.norm("kv_norm", Key("attn.kv_norm", "attn_kv_a_norm"), head_dim),
            ),
            sinks: self.vector("sinks", Key("attn.attn_sink", "attn_sinks.weight"), heads, None),
            compressor: compression.map(compressor),
            indexer: compression.filter(|compression| compression.is_indexed).map(indexer).transpose()?,
            out_down: linear("out_down", Key("attn.wo_a", "attn_output_a"), out_down, Care::Plain).weight,
            out_groups,
            out: linear("out", Key("attn.wo_b", "attn_output_b"), [width, out_rank], Care::Plain),
        })
    }

    /// The one whose tensors start with `prefix`, and whose summaries are `head_dim` wide.
    fn compressor(&self, name: &str, prefix: Key, head_dim: usize, compression: Compression) -> Compressor {
        let settings = &self.model.settings;
        let Compression { group, is_indexed: overlap } = compression;
        let channels = if overlap { 2 * head_dim } else { head_dim };
        let spelt = |part: Key| format!("{}{}", settings.spell(prefix), settings.spell(part));
        let linear = |name: &str, part| {
            let module = spelt(part);
            self.linear(name, Key(&module, &module), [channels, self.model.width], false, Care::Sensitive)
        };
        let norm = spelt(Key("norm", "norm"));
        let bias = View::whole(self.tensor(prefix, settings.spell(Key("ape", "ape.weight"))), [group, channels]);
        Compressor {
            group,
            overlap,
            values: linear(name, Key("wkv", "kv")),
            gates: linear(&format!("{name}_gates"), Key("wgate", "gate")),
            bias: self.define(&format!("{name}_places"), bias, [group, channels], Care::Keep),
            norm: self.norm(&format!("{name}_norm"), Key(&norm, &norm), head_dim),
        }
    }
}
