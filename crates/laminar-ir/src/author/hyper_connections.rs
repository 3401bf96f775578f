//! Writes the ways into and out of several residual streams.

use laminar_model::{ConstrainedGates, ElementGates, HyperConnection, Linear, StreamGates};

use super::statements::{Author, Written};
use crate::{OpKind, Shape, Symbol};

impl Author<'_> {
    /// So many `streams`, each of which is `x`.
    pub(super) fn spread(&mut self, x: Symbol, streams: usize) -> Written {
        let ones = self.ones(streams)?;
        self.op("streams", OpKind::Mix { streams: 1 }, &[x, ones])
    }

    /// What a block reads of the streams `x`, and the weight that its output has in each.
    pub(super) fn gather_streams(
        &mut self,
        x: Symbol,
        connection: &HyperConnection,
    ) -> Written<(Symbol, Option<Symbol>)> {
        match &connection.gates {
            StreamGates::ByElement(gates) => self.gather_by_element(x, connection.streams, gates),
            StreamGates::Constrained(gates) => self.gather_constrained(x, connection.streams, gates),
        }
    }

    /// Each of the streams `x` through one `linear`.
    pub(super) fn project_each_stream(&mut self, x: Symbol, linear: &Linear) -> Written {
        let width = self.weights[&linear.weight].cols;
        let project = |author: &mut Self, start| {
            let stream = author.op("stream", OpKind::Slice { start, width }, &[x])?;
            author.linear("stream", stream, linear)
        };
        let mut all = project(self, 0)?;
        for start in (width..self.width(x)).step_by(width) {
            let next = project(self, start)?;
            all = self.op("streams", OpKind::Concat { heads: 1 }, &[all, next])?;
        }
        Ok(all)
    }

    /// For a block, this also mixes `x` in place.
    fn gather_constrained(
        &mut self,
        x: Symbol,
        streams: usize,
        gates: &ConstrainedGates,
    ) -> Written<(Symbol, Option<Symbol>)> {
        let ConstrainedGates { rounds, eps, .. } = *gates;
        let normed = self.op("streams", OpKind::Norm { eps: gates.norm_eps }, &[x])?;
        let all = self.linear("gates", normed, &gates.projection)?;
        let logits = |author: &mut Self, name, set: usize| {
            let width = author.weights[&gates.biases[set]].cols;
            let own = author.op(name, OpKind::Slice { start: set * streams, width }, &[all])?;
            let scaled = author.weighted(name, OpKind::Mul {}, own, &gates.scales[set])?;
            author.weighted(name, OpKind::Add {}, scaled, &gates.biases[set])
        };
        let admit = logits(self, "admit", 0)?;
        let admit = self.op("admit", OpKind::Sigmoid {}, &[admit])?;
        let admit = self.op("admit", OpKind::Shift { by: eps }, &[admit])?;
        let h = self.op("h", OpKind::Mix { streams }, &[x, admit])?;
        if gates.scales.len() == 1 {
            return Ok((h, None));
        }
        let inject = logits(self, "inject", 1)?;
        let halves = self.op("inject", OpKind::Sigmoid {}, &[inject])?;
        let inject = self.scale("inject", halves, 2.0)?;
        let carry = logits(self, "carry", 2)?;
        let carry = self.op("carry", OpKind::Sinkhorn { streams, rounds, eps }, &[carry])?;
        let carried = self.op("carried", OpKind::Mix { streams }, &[x, carry])?;
        self.op("", OpKind::Assign {}, &[x, carried])?;
        Ok((h, Some(inject)))
    }

    fn gather_by_element(
        &mut self,
        x: Symbol,
        streams: usize,
        gates: &ElementGates,
    ) -> Written<(Symbol, Option<Symbol>)> {
        let share = (streams as f64).recip();
        let normed = self.norm_in_groups("streams", x, &gates.norm, streams)?;
        let low = self.linear("low", normed, &gates.down)?;
        let low = self.scale("low", low, share)?;
        let low = self.op("low", OpKind::Silu {}, &[low])?;
        let mut weights = None;
        if let Some(inject) = &gates.inject {
            let logits = self.linear("inject", normed, inject)?;
            let logits = self.scale("inject", logits, share)?;
            let halves = self.op("inject", OpKind::Sigmoid {}, &[logits])?;
            weights = Some(self.scale("inject", halves, 2.0)?);
        }
        let open = self.activated("admit", low, &gates.up, OpKind::Sigmoid {})?;
        let gated = self.op("streams", OpKind::Mul {}, &[normed, open])?;
        let mean = self.filled("mean", Shape { rows: 1, cols: streams }, share as f32)?;
        Ok((self.op("h", OpKind::Mix { streams }, &[gated, mean])?, weights))
    }
}
