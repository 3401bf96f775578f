//! Puts an embedding ahead of a family's layers, and a final norm and a head after them.

use laminar_formats::{FormatError, View};

use super::hyper_connection::Place;
use crate::reading::keys::{CONTEXT, Key};
use crate::reading::reader::Reader;
use crate::reading::scope::Scope;
use crate::reading::settings::MAX_SIZE;
use crate::{Adapters, Care, Head, Layer, ModelError, ModelSpec, Norm, WeightName};

/// Far more parameters than any model has; keeps every count of bytes within 64 bits.
const MAX_PARAMETERS: u128 = 1 << 48;

impl Scope<'_> {
    /// The norm ahead of a head. Hyper-connections with gates for each element come with a norm of their own.
    pub(super) fn final_norm(&self, module: Key) -> Option<Norm> {
        let has_norm = self.model.streams.is_none_or(|streams| streams.are_constrained);
        has_norm.then(|| self.norm("final_norm", module, self.model.width))
    }
}

impl Reader<'_> {
    /// The model whose layers `layer` describes, with an unscaled embedding and head. If the checkpoint is for
    /// embeddings or reranking, the head is for that.
    pub fn decoder(&self, layer: impl Fn(&Scope) -> Result<Layer, ModelError>) -> Result<ModelSpec, ModelError> {
        let layers = (0..self.layers).map(|index| layer(&Scope::of_layer(self, index))).collect::<Result<_, _>>()?;
        let mtp = self.reads_mtp.then(|| self.mtp(layer)).transpose()?;
        let scope = Scope::outside_layers(self);
        let hyper_connection = scope.hyper_connection(Place::Head)?;
        let final_norm = scope.final_norm(Key("norm", "output_norm"));
        let table = scope.tensor(Key("embed_tokens", "token_embd"), ".weight");
        let head = self.head_tensor();
        let shape = [self.vocab_size(&table, Key("vocab_size", "vocab_size"))?, self.width];
        let define = |name, tensor: &str, care| scope.define(name, View::whole(tensor, shape), shape, care);
        let is_tied = self.is_tied(&table, head)?;
        let embedding = if is_tied {
            let has_only_head = self.has(head) && !self.has(&table);
            define("embedding", if has_only_head { head } else { &table }, Care::Output)
        } else {
            define("embedding", &table, Care::Plain)
        };
        let positions = self.settings.size(CONTEXT)?;
        let output_rows = View::whole(if is_tied && self.has(&table) { &table } else { head }, shape);
        if let Some((head, pooling)) = self.pooled_head_of_decoder(output_rows)? {
            let pooling = Some(pooling);
            let spec = self.finish(embedding, layers, head, self.pipeline.max_tokens(positions))?;
            return Ok(ModelSpec { hyper_connection, final_norm, pooling, ..spec });
        }
        let output = if is_tied { embedding.clone() } else { define("output", head, Care::Output) };
        Ok(ModelSpec {
            hyper_connection,
            final_norm,
            mtp,
            ..self.finish(embedding, layers, Head::Logits(output), positions)?
        })
    }

    /// The model of these parts and no others, with all the weights that have been defined.
    pub fn finish(
        &self,
        embedding: WeightName,
        layers: Vec<Layer>,
        head: Head,
        max_positions: usize,
    ) -> Result<ModelSpec, ModelError> {
        let mut weights = self.weights.take();
        let sizes = weights.values().map(|weight| weight.rows as u128 * weight.cols as u128);
        if sizes.fold(0, u128::saturating_add) > MAX_PARAMETERS {
            return Err(ModelError::Unsupported { what: format!("a model of more than {MAX_PARAMETERS} parameters") });
        }
        let stored_as = self.find_scales(&mut weights)?;
        let mut spec = ModelSpec {
            family: self.family.into(),
            max_positions,
            native_positions: max_positions,
            long_rope: self.ropes.borrow().values().find_map(|read| read.long.clone()),
            embedding,
            embedding_scale: 1.0,
            encoder_input: None,
            layers,
            hyper_connection: None,
            final_norm: None,
            head,
            mtp: None,
            pooling: None,
            logit_scale: 1.0,
            logit_cap: None,
            weights,
            image_rows: None,
            adapters: Adapters::default(),
            stored_as,
            is_only_sized: false,
        };
        spec.count_yarn();
        Ok(spec)
    }

    /// The rows of the embedding `table`. A GGUF file need not have the `key` for this.
    pub fn vocab_size(&self, table: &str, key: Key) -> Result<usize, ModelError> {
        let vocab = match self.source.info(table) {
            Some(table) if self.settings.is_gguf() => table.shape.first().copied().unwrap_or(1),
            _ => self.settings.size(key)?,
        };
        if !(1..=MAX_SIZE).contains(&(vocab as u64)) {
            return Err(ModelError::Unsupported { what: format!("a vocabulary of {vocab} tokens") });
        }
        Ok(vocab)
    }

    /// Whether the embedding and the head are one matrix. As in transformers, a checkpoint that holds two different
    /// ones overrules a config that ties them.
    fn is_tied(&self, table: &str, head: &str) -> Result<bool, ModelError> {
        if self.settings.is_gguf() {
            return Ok(!self.has(head));
        }
        let config_ties = self.settings.flag(Key("tie_word_embeddings", ""))?;
        if !(config_ties && self.has(table) && self.has(head)) {
            return Ok(config_ties);
        }
        if self.source.info(table) != self.source.info(head) {
            return Ok(false);
        }
        let bytes = match self.source.bytes(head) {
            // With only the headers at hand, the config is believed.
            Err(FormatError::OnlyHeader { .. }) => return Ok(true),
            bytes => bytes?,
        };
        let are_equal = self.source.bytes(table)? == bytes;
        for name in [table, head] {
            self.source.release(name, 0..bytes.len());
        }
        Ok(are_equal)
    }
}
