//! Writes the two programs of a vision tower.

use std::sync::Arc;

use laminar_model::{Places, ProjectorStep, TowerSpec};

use super::ports::{self, PATCH, PLACE};
use super::statements::{Author, Written};
use crate::{Cut, GraphError, OpKind, RESIDUAL, RecognizedProgram, Symbol, TOKENS, TensorKind};

/// The encoder of `tower`, and its projector.
pub fn author_tower(tower: &TowerSpec) -> Result<[RecognizedProgram; 2], GraphError> {
    let mut encoder = Author::new(&tower.weights, &tower.layers, None);
    let mut blocks = vec![encoder.block(Cut::Embedding, |author| author.patch_embedding(tower))?];
    for (index, layer) in tower.layers.iter().enumerate() {
        blocks.push(encoder.block(Cut::Layer(index), |author| {
            let x = author.residual(tower.width);
            author.layer(layer, x)?;
            let tap = tower.taps.iter().position(|(tapped, _)| *tapped == index);
            tap.map_or(Ok(()), |tap| author.output(&ports::features(1 + tap), x))
        })?);
    }
    blocks.push(encoder.block(Cut::Head, |author| {
        let x = author.residual(tower.width);
        let h = tower.final_norm.as_ref().map_or(Ok(x), |norm| author.layer_norm("h", x, norm))?;
        author.output(&ports::features(0), h)
    })?);
    let encoder = RecognizedProgram { interner: Arc::new(encoder.interner), blocks };

    let mut projector = Author::new(&tower.weights, &[], None);
    let mut width = 0;
    let embedding = projector.block(Cut::Embedding, |author| {
        for (tap, (_, steps)) in tower.taps.iter().enumerate() {
            author.projector(tower, 1 + tap, steps)?;
            author.rename_last(&ports::image(1 + tap), true);
        }
        let projected = author.projector(tower, 0, &tower.projector)?;
        width = author.width(projected);
        author.rename_last(RESIDUAL, false);
        Ok(())
    })?;
    let head = projector.block(Cut::Head, |author| {
        let x = author.residual(width);
        author.output(&ports::image(0), x)
    })?;
    Ok([encoder, RecognizedProgram { interner: Arc::new(projector.interner), blocks: vec![embedding, head] }])
}

impl Author<'_> {
    fn patch_embedding(&mut self, tower: &TowerSpec) -> Written<()> {
        let mut sum = match &tower.places {
            Places::Grid { table } => {
                let numbers = self.input(TOKENS, 1, TensorKind::Ids);
                self.through_matrix("placed", OpKind::Embed { part: None }, numbers, table)?
            }
            Places::Interpolated { columns, .. } | Places::ByAxis { columns, .. } => {
                let shares = self.input(PLACE, self.weights[columns].cols, TensorKind::Activation);
                self.through_matrix("placed", OpKind::Matmul { groups: 1 }, shares, columns)?
            }
        };
        for projection in &tower.patch_projections {
            let patch = self.input(PATCH, self.weights[&projection.weight].cols, TensorKind::Activation);
            let projected = match &tower.patch_norms {
                Some([before, after]) => {
                    let normed = self.layer_norm("normed", patch, before)?;
                    let projected = self.linear("projected", normed, projection)?;
                    self.layer_norm("projected", projected, after)?
                }
                None => self.linear("projected", patch, projection)?,
            };
            sum = self.op("sum", OpKind::Add {}, &[projected, sum])?;
        }
        self.rename_last(RESIDUAL, false);
        Ok(())
    }

    /// Takes the encoder's result of this `index` through `steps`.
    fn projector(&mut self, tower: &TowerSpec, index: usize, steps: &[ProjectorStep]) -> Written {
        let patches = if tower.averages { 1 } else { tower.processor.merge.pow(2) };
        let features = self.input(&ports::features(index), patches * tower.width, TensorKind::Activation);
        steps.iter().try_fold(features, |h, step| self.projector_step(h, step))
    }

    fn projector_step(&mut self, h: Symbol, step: &ProjectorStep) -> Written {
        match step {
            ProjectorStep::Scale(by) => self.scale("h", h, *by),
            ProjectorStep::Add(weight) => self.weighted("h", OpKind::Add {}, h, weight),
            ProjectorStep::Mul(weight) => self.weighted("h", OpKind::Mul {}, h, weight),
            ProjectorStep::Norm(norm) => self.norm("h", h, norm),
            ProjectorStep::PlainNorm(eps) => {
                let gains = self.ones(self.width(h))?;
                self.op("h", OpKind::Norm { eps: *eps }, &[h, gains])
            }
            ProjectorStep::LayerNorm(norm) => self.layer_norm("h", h, norm),
            ProjectorStep::Linear(linear) => self.linear("h", h, linear),
            ProjectorStep::GeluErf => self.op("h", OpKind::GeluErf {}, &[h]),
        }
    }
}
