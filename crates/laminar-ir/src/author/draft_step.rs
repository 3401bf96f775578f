//! Writes the draft step of multi-token prediction (MTP). It reads the model's own embedding and output matrices.

use laminar_model::{Head, ModelSpec, Mtp, MtpMerge};

use super::ports::{DRAFT_INPUT, DRAFT_STATE};
use super::statements::{Author, Written};
use crate::{GraphError, LOGITS, OpKind, RESIDUAL, TensorKind};

impl Author<'_> {
    pub(super) fn draft_layer(&mut self, spec: &ModelSpec, mtp: &Mtp) -> Written<()> {
        let streams = spec.streams();
        let row = self.embed_tokens(spec)?;
        let state = self.input(DRAFT_INPUT, streams * self.width(row), TensorKind::Activation);
        let row = self.norm("row", row, &mtp.embedding_norm)?;
        let state = self.norm("state", state, &mtp.hidden_norm)?;
        match &mtp.merge {
            MtpMerge::Joint(merge) => {
                let both = self.op("both", OpKind::Concat { heads: 1 }, &[row, state])?;
                self.linear("row", both, merge)?;
            }
            MtpMerge::ByStream { embedding, hidden } => {
                let row = self.linear("row", row, embedding)?;
                let both = [self.spread(row, streams)?, self.project_each_stream(state, hidden)?];
                self.op("row", OpKind::Add {}, &both)?;
            }
        }
        let x = self.rename_last(RESIDUAL, false);
        self.layer(&mtp.layer, x)
    }

    pub(super) fn draft_head(&mut self, spec: &ModelSpec, mtp: &Mtp, width: usize) -> Written<()> {
        let Head::Logits(output) = &spec.head else {
            return Err(GraphError::new(self.cut, "the model's own head gives no logits"));
        };
        let x = self.residual(width);
        let h = self.head_input(x, mtp.hyper_connection.as_ref(), mtp.final_norm.as_ref())?;
        self.output(DRAFT_STATE, if spec.streams() == 1 { h } else { x })?;
        self.logits("scores", spec, h, output)?;
        self.rename_last(LOGITS, false);
        Ok(())
    }
}
