//! Reads the indexers of sparse attention.

use super::mla::LATENT_EPS;
use crate::reading::keys::Key;
use crate::reading::scope::Scope;
use crate::{Care, Indexer, IndexerNorms, LayerNorm, ModelError, Pairing, Picks};

pub(super) const INDEX_HEADS: Key = Key("index_n_heads", "attention.indexer.head_count");
pub(super) const INDEX_HEAD_DIM: Key = Key("index_head_dim", "attention.indexer.key_length");
pub(super) const INDEX_TOP: Key = Key("index_topk", "attention.indexer.top_k");

const Q: Key = Key("self_attn.indexer.wq_b", "indexer.attn_q_b");
const K: Key = Key("self_attn.indexer.wk", "indexer.attn_k");
const K_NORM: Key = Key("self_attn.indexer.k_norm", "indexer.k_norm");
const WEIGHTS: Key = Key("self_attn.indexer.weights_proj", "indexer.proj");

impl Scope<'_> {
    /// DeepSeek's lightning indexer. If the `source` is an earlier layer, its picks are taken.
    pub fn lightning_indexer(&self, source: usize, pairing: Pairing) -> Result<Picks, ModelError> {
        if source < self.index {
            [Q, K, K_NORM, WEIGHTS].into_iter().for_each(|module| self.skip(module));
            return Ok(Picks::Layer(source));
        }
        let settings = &self.model.settings;
        let width = self.model.width;
        let heads = settings.size(INDEX_HEADS)?;
        let head_dim = settings.size(INDEX_HEAD_DIM)?;
        let q_rank = settings.size(Key("q_lora_rank", "attention.q_lora_rank"))?;
        Ok(Picks::Own(Box::new(Indexer {
            heads,
            top: settings.size(INDEX_TOP)?,
            group: 1,
            q: self.linear("index_q", Q, [heads * head_dim, q_rank], false, Care::Sensitive),
            k: self.linear("index_k", K, [head_dim, width], false, Care::Sensitive),
            norms: IndexerNorms::Keys(LayerNorm {
                eps: LATENT_EPS,
                ..self.layer_norm_of("index_norm", K_NORM, head_dim)
            }),
            pairing,
            weights: Some(self.linear("index_weights", WEIGHTS, [heads, width], false, Care::Keep)),
        })))
    }

    /// Qwen4's indexer, which picks groups of positions.
    pub fn group_indexer(&self) -> Result<Picks, ModelError> {
        let settings = &self.model.settings;
        settings.only(Key("indexer_kv_heads", ""), 1)?;
        let heads = settings.size(Key("indexer_n_heads", ""))?;
        let head_dim = settings.size(Key("indexer_head_dim", ""))?;
        let group = settings.size(Key("indexer_compress_ratio", ""))?;
        let budget_key = Key("indexer_budget", "");
        let budget = settings.size(budget_key)?;
        if !budget.is_multiple_of(group) {
            return Err(settings.bad(budget_key, format!("whole groups of {group} positions")));
        }
        let parts = [("index_q", heads * head_dim, Care::Sensitive), ("index_k", head_dim, Care::Sensitive)];
        let [q, k] = self.split(Key("self_attn.indexer.index_qk_proj", ""), 1, self.model.width, false, parts);
        let norms = IndexerNorms::Both([
            self.norm("index_q_norm", Key("self_attn.indexer.q_layernorm", ""), head_dim),
            self.norm("index_k_norm", Key("self_attn.indexer.k_layernorm", ""), head_dim),
        ]);
        let indexer =
            Indexer { heads, top: budget / group, group, q, k, norms, pairing: Pairing::Halves, weights: None };
        Ok(Picks::Own(Box::new(indexer)))
    }
}
