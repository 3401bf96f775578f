//! Reads Gemma 4's per-layer embeddings.

use laminar_formats::{View, ViewStep};

use crate::reading::keys::Key;
use crate::reading::scope::{Scope, rows_of_each};
use crate::{Body, Care, Gating, LayerEmbedding, Linear, ModelError, ResidualBlock};

impl Scope<'_> {
    /// The block that adds the layer's own embedding of the token, which is `inner` wide.
    ///
    /// A checkpoint has one table and one projection for all the layers. Each layer takes a view of its part, so that layers
    /// differ only in their weights, and are of one kind.
    pub fn layer_embedding(&self, inner: usize, gating: Gating) -> Result<ResidualBlock, ModelError> {
        let model = self.model;
        let outside = Scope::outside_layers(model);
        let table = outside.tensor(Key("embed_tokens_per_layer", "per_layer_token_embd"), ".weight");
        let vocab = model.vocab_size(&table, Key("vocab_size_per_layer_input", "vocab_size"))?;
        let rows = View::whole(table, [vocab, model.layers * inner]).then(ViewStep::SplitRows { parts: model.layers });
        let own_rows = rows.then(rows_of_each(vocab, model.layers, self.index, 1));

        let projection = outside.tensor(Key("per_layer_model_projection", "per_layer_model_proj"), ".weight");
        let own_outputs = rows_of_each(1, inner, self.index * inner, inner);
        let projection = View::whole(projection, [model.layers * inner, model.width]).then(own_outputs);
        let linear = |name, module, shape| self.linear(name, module, shape, false, Care::Plain);
        let embedding = LayerEmbedding {
            table: self.define("table", own_rows, [vocab, inner], Care::Plain),
            projection: Linear {
                weight: self.define("projection", projection, [inner, model.width], Care::Plain),
                bias: None,
            },
            norm: outside.norm("projection_norm", Key("per_layer_projection_norm", "per_layer_proj_norm"), inner),
            gate: linear("table_gate", Key("per_layer_input_gate", "inp_gate"), [inner, model.width]),
            gating,
            out: linear("table_out", Key("per_layer_projection", "proj"), [model.width, inner]),
        };
        let post_norm = self.norm("table_post_norm", Key("post_per_layer_input_norm", "post_norm"), model.width);
        Ok(ResidualBlock { post_norm: Some(post_norm), ..ResidualBlock::of(Body::LayerEmbedding(embedding)) })
    }
}
