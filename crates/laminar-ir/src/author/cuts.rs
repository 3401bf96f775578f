//! Writes the embedding, each layer's residual blocks, and the head.

use std::sync::Arc;

use laminar_model::{Body, EncoderInput, Head, HyperConnection, Layer, ModelSpec, Norm, ResidualBlock, Segments};

use super::ports::{self, HIDDEN_STATE, IS_IMAGE, SEGMENT, TO_POOL};
use super::statements::{Author, Written};
use crate::{Cut, GraphError, LOGITS, OpKind, POSITIONS, RESIDUAL, RecognizedProgram, Symbol, TOKENS, TensorKind};

/// The names of a mixer's output and of a feed-forward's.
pub(super) const MIXED: &str = "mixed";
pub(super) const FED: &str = "fed";
/// The name of the port that keeps the token's embedding, in a model whose layers read it.
pub(super) const EMBEDDED: &str = "embedded";

/// The program of the model that `spec` describes.
pub fn author(spec: &ModelSpec) -> Result<RecognizedProgram, GraphError> {
    let streams = spec.streams();
    let width = streams * spec.weights[&spec.embedding].cols;
    let taps = spec.image_rows.map_or(0, |rows| rows.taps);
    let mut author = Author::new(&spec.weights, &spec.layers, Some(&spec.adapters));
    let mut blocks = vec![author.block(Cut::Embedding, |author| author.embedding(spec))?];
    for (i, layer) in spec.layers.iter().enumerate() {
        blocks.push(author.block(Cut::Layer(i), |author| {
            let x = author.residual(width);
            author.layer(layer, x)?;
            if i < taps {
                let tap = author.input(&ports::image(1 + i), width, TensorKind::Activation);
                author.op("", OpKind::AddTo {}, &[x, tap])?;
            }
            // The head would give it only for the rows that ask for logits.
            if spec.mtp.is_some() && i + 1 == spec.layers.len() {
                let state = author.maybe_norm("state", x, spec.final_norm.as_ref().filter(|_| streams == 1))?;
                author.output(HIDDEN_STATE, state)?;
            }
            Ok(())
        })?);
    }
    blocks.push(author.block(Cut::Head, |author| author.head(spec, width))?);
    if let Some(mtp) = &spec.mtp {
        // Adapters are of the model alone. Without them, drafts can only be accepted less often.
        author.adapters = None;
        blocks.push(author.block(Cut::DraftLayer, |author| author.draft_layer(spec, mtp))?);
        blocks.push(author.block(Cut::DraftHead, |author| author.draft_head(spec, mtp, width))?);
    }
    Ok(RecognizedProgram { interner: Arc::new(author.interner), blocks })
}

impl Author<'_> {
    pub(super) fn residual(&mut self, width: usize) -> Symbol {
        self.input(RESIDUAL, width, TensorKind::Activation)
    }

    /// Gives a copy of `x` as the output `name`.
    pub(super) fn output(&mut self, name: &str, x: Symbol) -> Written<()> {
        self.op(name, OpKind::Scale { by: 1.0 }, &[x])?;
        self.rename_last(name, true);
        Ok(())
    }

    /// The embedding of each row's token.
    pub(super) fn embed_tokens(&mut self, spec: &ModelSpec) -> Written {
        let tokens = self.input(TOKENS, 1, TensorKind::Ids);
        let row = self.through_matrix("row", OpKind::Embed { part: None }, tokens, &spec.embedding)?;
        self.scale("row", row, spec.embedding_scale)
    }

    fn embedding(&mut self, spec: &ModelSpec) -> Written<()> {
        let row = self.embed_tokens(spec)?;
        if let Some(input) = &spec.encoder_input {
            self.encoder_input(row, input)?;
        }
        if spec.image_rows.is_some() {
            self.image_in_place_of(row)?;
        }
        let streams = spec.streams();
        if streams > 1 {
            self.spread(row, streams)?;
        }
        let x = self.rename_last(RESIDUAL, false);
        if spec.layers.iter().flat_map(Layer::bodies).any(|body| matches!(body, Body::LayerEmbedding(_))) {
            self.output(EMBEDDED, x)?;
        }
        Ok(())
    }

    /// The tower's embedding in a row of an image, and the token's `row` in any other.
    fn image_in_place_of(&mut self, row: Symbol) -> Written {
        let is_image = self.input(IS_IMAGE, 1, TensorKind::Activation);
        let negated = self.scale("negated", is_image, -1.0)?;
        let is_text = self.op("is_text", OpKind::Shift { by: 1.0 }, &[negated])?;
        let text = self.op("row", OpKind::Mul {}, &[row, is_text])?;
        let image = self.input(&ports::image(0), self.width(row), TensorKind::Activation);
        self.op("row", OpKind::Add {}, &[text, image])
    }

    fn encoder_input(&mut self, row: Symbol, input: &EncoderInput) -> Written {
        let positions = self.input(POSITIONS, 1, TensorKind::Ids);
        let place = self.through_matrix("place", OpKind::Embed { part: None }, positions, &input.positions)?;
        let segment = match &input.segments {
            Segments::One(only) => self.weight(only),
            Segments::Two(columns) => {
                let choice = self.input(SEGMENT, 2, TensorKind::Activation);
                self.through_matrix("side", OpKind::Matmul { groups: 1 }, choice, columns)?
            }
        };
        let sum = self.op("row", OpKind::Add {}, &[row, segment])?;
        let sum = self.op("row", OpKind::Add {}, &[sum, place])?;
        self.layer_norm("row", sum, &input.norm)
    }

    /// What a head multiplies: the residual streams `x` as one, after the final `norm`.
    pub(super) fn head_input(
        &mut self,
        x: Symbol,
        connection: Option<&HyperConnection>,
        norm: Option<&Norm>,
    ) -> Written {
        let gathered = match connection {
            Some(connection) => self.gather_streams(x, connection)?.0,
            None => x,
        };
        self.maybe_norm("h", gathered, norm)
    }

    fn head(&mut self, spec: &ModelSpec, width: usize) -> Written<()> {
        let x = self.residual(width);
        let h = self.head_input(x, spec.hyper_connection.as_ref(), spec.final_norm.as_ref())?;
        match &spec.head {
            Head::Logits(output) => {
                self.logits("scores", spec, h, output)?;
                self.rename_last(LOGITS, false);
                return Ok(());
            }
            Head::State(layers) if layers.is_empty() => self.op("state", OpKind::Scale { by: 1.0 }, &[h])?,
            Head::State(layers) => layers.iter().try_fold(h, |x, dense| {
                let y = self.linear("dense", x, &dense.linear)?;
                if dense.has_tanh { self.op("dense", OpKind::Tanh {}, &[y]) } else { Ok(y) }
            })?,
            Head::LogOdds { yes, no: None } => self.logits("yes", spec, h, yes)?,
            Head::LogOdds { yes, no: Some(no) } => {
                let yes = self.logits("yes", spec, h, yes)?;
                let no = self.logits("no", spec, h, no)?;
                let against = self.scale("against", no, -1.0)?;
                self.op("odds", OpKind::Add {}, &[yes, against])?
            }
        };
        self.rename_last(TO_POOL, true);
        Ok(())
    }

    pub(super) fn logits(&mut self, name: &str, spec: &ModelSpec, h: Symbol, output: &str) -> Written {
        let scores = self.through_matrix(name, OpKind::Matmul { groups: 1 }, h, output)?;
        let scores = self.scale(name, scores, spec.logit_scale / spec.logit_cap.unwrap_or(1.0))?;
        let Some(cap) = spec.logit_cap else { return Ok(scores) };
        let capped = self.op(name, OpKind::Tanh {}, &[scores])?;
        self.scale(name, capped, cap)
    }

    /// Writes `layer`, which updates the residual stream `x`.
    pub(super) fn layer(&mut self, layer: &Layer, x: Symbol) -> Written<()> {
        for block in &layer.blocks {
            let output = self.residual_block(x, block)?;
            if let Some(norm) = &block.stream_norm {
                let sum = self.op("sum", OpKind::Add {}, &[x, output])?;
                let normed = self.layer_norm("normed", sum, norm)?;
                self.op("", OpKind::Assign {}, &[x, normed])?;
            } else {
                self.op("", OpKind::AddTo {}, &[x, output])?;
            }
        }
        if let Some(scale) = &layer.scale {
            self.weighted("", OpKind::MulBy {}, x, scale)?;
        }
        Ok(())
    }

    /// What `block` adds to the residual stream `x`.
    fn residual_block(&mut self, x: Symbol, block: &ResidualBlock) -> Written {
        let (x, stream_weights) = match &block.hyper_connection {
            Some(connection) => self.gather_streams(x, connection)?,
            None => (x, None),
        };
        let h = self.maybe_norm("h", x, block.pre_norm.as_ref())?;
        let h = block.pre_layer_norm.as_ref().map_or(Ok(h), |norm| self.layer_norm("h", h, norm))?;
        let (name, y) = match &block.body {
            Body::Attention(mixer) => (MIXED, self.attention(h, mixer)?),
            Body::LatentAttention(mixer) => (MIXED, self.latent_attention(h, mixer)?),
            Body::CompressedAttention(mixer) => (MIXED, self.compressed_attention(h, mixer)?),
            Body::DeltaNet(mixer) => (MIXED, self.gated_delta(h, mixer)?),
            Body::Mamba(mixer) => (MIXED, self.mamba(h, mixer)?),
            Body::ShortConv(mixer) => (MIXED, self.short_conv(h, mixer)?),
            Body::Dense(mlp) => (FED, self.gated_mlp(FED, h, mlp, None)?),
            Body::Ungated(mlp) => (FED, self.mlp(FED, h, mlp, None)?),
            Body::Experts(experts) => (FED, self.experts(x, h, experts)?),
            Body::LayerEmbedding(embedding) => (FED, self.layer_embedding(h, embedding)?),
            Body::Sum(blocks) => {
                let outputs = [self.residual_block(h, &blocks[0])?, self.residual_block(h, &blocks[1])?];
                (FED, self.op(FED, OpKind::Add {}, &outputs)?)
            }
        };
        let y = self.maybe_norm(name, y, block.post_norm.as_ref())?;
        let y = self.scale(name, y, block.scale)?;
        stream_weights.map_or(Ok(y), |weights| self.op(name, OpKind::Mix { streams: 1 }, &[y, weights]))
    }
}
