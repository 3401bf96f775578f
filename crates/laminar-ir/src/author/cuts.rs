//! Writes the embedding, each layer's residual blocks, and the head.

use std::sync::Arc;

use laminar_model::{Body, Layer, ModelSpec, ResidualBlock};

use super::statements::{Author, Written};
use crate::{Cut, GraphError, LOGITS, OpKind, RESIDUAL, RecognizedProgram, Symbol, TOKENS, TensorKind};

/// The names of a mixer's output and of a feed-forward's.
pub(super) const MIXED: &str = "mixed";
pub(super) const FED: &str = "fed";
/// The name of the port that keeps the token's embedding, in a model whose layers read it.
pub(super) const EMBEDDED: &str = "embedded";

/// The program of the model that `spec` describes.
pub fn author(spec: &ModelSpec) -> Result<RecognizedProgram, GraphError> {
    let mut author = Author::new(spec);
    let mut blocks = vec![author.block(Cut::Embedding, Author::embedding)?];
    for (i, layer) in spec.layers.iter().enumerate() {
        blocks.push(author.block(Cut::Layer(i), |author| author.layer(layer))?);
    }
    blocks.push(author.block(Cut::Head, Author::head)?);
    Ok(RecognizedProgram { interner: Arc::new(author.interner), blocks })
}

impl Author<'_> {
    fn residual(&mut self) -> Symbol {
        self.input(RESIDUAL, self.spec.weights[&self.spec.embedding].cols, TensorKind::Activation)
    }

    fn embedding(&mut self) -> Written<()> {
        let spec = self.spec;
        let tokens = self.input(TOKENS, 1, TensorKind::Ids);
        let row = self.through_matrix("row", OpKind::Embed { part: None }, tokens, &spec.embedding)?;
        self.scale("row", row, spec.embedding_scale)?;
        let x = self.rename_last(RESIDUAL, false);
        if spec.layers.iter().flat_map(Layer::bodies).any(|body| matches!(body, Body::LayerEmbedding(_))) {
            self.op(EMBEDDED, OpKind::Scale { by: 1.0 }, &[x])?;
            self.rename_last(EMBEDDED, true);
        }
        Ok(())
    }

    fn head(&mut self) -> Written<()> {
        let spec = self.spec;
        let x = self.residual();
        let h = self.norm("h", x, &spec.final_norm)?;
        let scores = self.through_matrix("scores", OpKind::Matmul { groups: 1 }, h, &spec.output)?;
        let scores = self.scale("scores", scores, spec.logit_scale / spec.logit_cap.unwrap_or(1.0))?;
        if let Some(cap) = spec.logit_cap {
            let capped = self.op("scores", OpKind::Tanh {}, &[scores])?;
            self.scale("scores", capped, cap)?;
        }
        self.rename_last(LOGITS, false);
        Ok(())
    }

    fn layer(&mut self, layer: &Layer) -> Written<()> {
        let x = self.residual();
        for block in &layer.blocks {
            let output = self.residual_block(x, block)?;
            self.op("", OpKind::AddTo {}, &[x, output])?;
        }
        if let Some(scale) = &layer.scale {
            self.weighted("", OpKind::MulBy {}, x, scale)?;
        }
        Ok(())
    }

    /// What `block` adds to the residual stream `x`.
    fn residual_block(&mut self, x: Symbol, block: &ResidualBlock) -> Written {
        let h = self.maybe_norm("h", x, block.pre_norm.as_ref())?;
        let (name, y) = match &block.body {
            Body::Attention(mixer) => (MIXED, self.attention(h, mixer)?),
            Body::LatentAttention(mixer) => (MIXED, self.latent_attention(h, mixer)?),
            Body::DeltaNet(mixer) => (MIXED, self.gated_delta(h, mixer)?),
            Body::ShortConv(mixer) => (MIXED, self.short_conv(h, mixer)?),
            Body::Dense(mlp) => (FED, self.gated_mlp(FED, h, mlp, None)?),
            Body::Experts(experts) => (FED, self.experts(x, h, experts)?),
            Body::LayerEmbedding(embedding) => (FED, self.layer_embedding(h, embedding)?),
            Body::Sum(blocks) => {
                let outputs = [self.residual_block(h, &blocks[0])?, self.residual_block(h, &blocks[1])?];
                (FED, self.op(FED, OpKind::Add {}, &outputs)?)
            }
        };
        let y = self.maybe_norm(name, y, block.post_norm.as_ref())?;
        self.scale(name, y, block.scale)
    }
}
