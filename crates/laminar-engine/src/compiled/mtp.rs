//! Compiles a checkpoint's layer for multi-token prediction (MTP), as a draft model that reads the model's hidden states.

use laminar_ir::ports::HIDDEN_STATE;
use laminar_ir::{GraphError, Port};
use laminar_model::Purpose;

use super::Compiled;
use crate::{Error, Options};

impl Compiled {
    /// The program of its layer for multi-token prediction, if [`Options::mtp`] asks for that.
    pub fn mtp(&self) -> Option<&Self> {
        self.mtp.as_deref()
    }

    /// Adds that program if the options ask for it, and has the default context and pool leave it room.
    pub(super) fn with_mtp(self) -> Result<Self, Error> {
        if !self.options.mtp {
            return Ok(self);
        }
        Error::check_purpose(self.purpose(), Purpose::Generate)?;
        let spec = self.spec.as_ref().ok_or(Error::NoMtpInBundle)?;
        let spec = spec.read_mtp(self.checkpoint.metadata(), &self.checkpoint)?;
        let width = spec.streams() * spec.weights[&spec.embedding].cols;
        let is_hidden_state = |port: &Port| !port.is_input && port.name == HIDDEN_STATE && port.width == width;
        if !self.program.ports.iter().any(is_hidden_state) {
            let problem =
                format!("multi-token prediction needs the last layer to have `output {HIDDEN_STATE}[{width}]`");
            return Err(GraphError::new("the edited program", problem).into());
        }
        let Options { yarn, cache_tokens, max_rows, sequences, .. } = self.options;
        let ctx = Some(self.layout.ctx);
        let options = Options { ctx, yarn, cache_tokens, max_rows, sequences, ..self.options.for_companion() };
        let mtp = Self::of_spec(spec, self.checkpoint.clone(), None, &options)?;
        let whole = self.beside(&mtp);
        Ok(Self { mtp: Some(mtp.into()), ..whole })
    }
}
