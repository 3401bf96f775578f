//! Writes the bodies that transform each position alone.

use laminar_model::{Activation, Experts, FeedForward, GatedMlp, Gating, LayerEmbedding, Linear, Mlp};

use super::cuts::{EMBEDDED, FED};
use super::statements::{Author, Written};
use crate::{OpKind, Symbol, TOKENS, TensorKind};

impl Author<'_> {
    /// A projection. With `picks`, its weights are a stack of experts, and each row goes through those picked for it.
    fn project(&mut self, result: &str, mut x: Symbol, linear: &Linear, picks: Option<Symbol>) -> Written {
        let Some(picks) = picks else { return self.linear(result, x, linear) };
        let matrix = &self.weights[&linear.weight];
        if let Some(order) = &matrix.order {
            let order = self.weight(order);
            x = self.op("grouped", OpKind::ReorderExperts {}, &[x, picks, order])?;
        }
        let mut operands = vec![x, picks, self.weight(&linear.weight)];
        operands.extend(linear.bias.as_ref().map(|bias| self.weight(bias)));
        let y = self.op(result, OpKind::Experts {}, &operands)?;
        self.maybe_scale_experts(result, y, picks, matrix.factor.as_deref())
    }

    fn maybe_scale_experts(&mut self, result: &str, y: Symbol, picks: Symbol, factors: Option<&str>) -> Written {
        let Some(factors) = factors else { return Ok(y) };
        let factors = self.weight(factors);
        self.op(result, OpKind::ScaleExperts {}, &[y, picks, factors])
    }

    /// The two factors that `gating` makes of a `gate` and of what it lets through.
    fn gated(&mut self, gating: Gating, gate: Symbol, mut up: Symbol) -> Written<[Symbol; 2]> {
        let gate = match gating {
            Gating::Silu => self.op("gate", OpKind::Silu {}, &[gate])?,
            Gating::BoundedSilu(limit) => {
                up = self.op("up", OpKind::Clamp { min: Some(-limit), max: Some(limit) }, &[up])?;
                let gate = self.op("gate", OpKind::Clamp { min: None, max: Some(limit) }, &[gate])?;
                self.op("gate", OpKind::Silu {}, &[gate])?
            }
            Gating::Gelu => self.op("gate", OpKind::Gelu {}, &[gate])?,
            Gating::Clamped { alpha, limit } => {
                up = self.op("up", OpKind::Clamp { min: Some(-limit), max: Some(limit) }, &[up])?;
                up = self.op("up", OpKind::Shift { by: 1.0 }, &[up])?;
                let gate = self.op("gate", OpKind::Clamp { min: None, max: Some(limit) }, &[gate])?;
                let steep = self.scale("gate", gate, alpha)?;
                let open = self.op("gate", OpKind::Sigmoid {}, &[steep])?;
                self.op("gate", OpKind::Mul {}, &[gate, open])?
            }
        };
        Ok([gate, up])
    }

    /// A plain MLP, or with `picks` a stack of them.
    pub(super) fn mlp(&mut self, result: &str, h: Symbol, mlp: &Mlp, picks: Option<Symbol>) -> Written {
        let activation = match mlp.activation {
            Activation::GeluErf => OpKind::GeluErf {},
            Activation::GeluTanh => OpKind::Gelu {},
            Activation::Relu | Activation::ReluSquared => OpKind::Relu {},
        };
        let up = self.project("inner", h, &mlp.up, picks)?;
        let mut inner = self.op("inner", activation, &[up])?;
        if mlp.activation == Activation::ReluSquared {
            inner = self.op("inner", OpKind::Mul {}, &[inner, inner])?;
        }
        self.project(result, inner, &mlp.down, picks)
    }

    fn expert(&mut self, result: &str, h: Symbol, expert: &FeedForward, picks: Option<Symbol>) -> Written {
        match expert {
            FeedForward::Gated(mlp) => self.gated_mlp(result, h, mlp, picks),
            FeedForward::Plain(mlp) => self.mlp(result, h, mlp, picks),
        }
    }

    /// A gated MLP, or with `picks` a stack of them.
    pub(super) fn gated_mlp(&mut self, result: &str, h: Symbol, mlp: &GatedMlp, picks: Option<Symbol>) -> Written {
        let gate = self.project("gate", h, &mlp.gate, picks)?;
        let up = self.project("up", h, &mlp.up, picks)?;
        let factors = self.gated(mlp.gating, gate, up)?;
        let inner = self.op("inner", OpKind::Mul {}, &factors)?;
        self.project(result, inner, &mlp.down, picks)
    }

    /// `h` is the block's input `x` after the block's norm.
    pub(super) fn experts(&mut self, x: Symbol, h: Symbol, experts: &Experts) -> Written {
        let routed_by = experts.router_norm.as_ref().map_or(Ok(h), |norm| self.norm("routed_by", x, norm))?;
        let logits = self.linear("router", routed_by, &experts.router)?;
        let mut operands = vec![self.scale("router", logits, experts.router_scale)?];
        operands.extend(experts.correction.as_ref().map(|correction| self.weight(correction)));
        if let Some(table) = &experts.experts_of_token {
            let tokens = self.input(TOKENS, 1, TensorKind::Ids);
            operands.push(self.weighted("listed", OpKind::Embed { part: None }, tokens, table)?);
        }
        let picks = self.op("picks", OpKind::Route(experts.routing), &operands)?;
        let open =
            experts.shared_gate.as_ref().map(|gate| self.activated("open", h, gate, OpKind::Sigmoid {})).transpose()?;
        let mut shared = experts.shared.as_ref().map(|shared| self.expert("shared", h, shared, None)).transpose()?;
        if let Some((y, open)) = shared.zip(open) {
            shared = Some(self.op("shared", OpKind::Mul {}, &[y, open])?);
        }
        let input = experts.latent.as_ref().map_or(Ok(h), |[to_latent, _]| self.linear("latent", h, to_latent))?;
        let chosen = self.expert("chosen", input, &experts.routed, Some(picks))?;
        let chosen = self.maybe_scale_experts("chosen", chosen, picks, experts.factors.as_deref())?;
        let fed = self.op(FED, OpKind::Combine {}, &[chosen, picks])?;
        let fed = experts.latent.as_ref().map_or(Ok(fed), |[_, from_latent]| self.linear(FED, fed, from_latent))?;
        shared.map_or(Ok(fed), |shared| self.op(FED, OpKind::Add {}, &[fed, shared]))
    }

    pub(super) fn layer_embedding(&mut self, h: Symbol, embedding: &LayerEmbedding) -> Written {
        let tokens = self.input(TOKENS, 1, TensorKind::Ids);
        let embedded = self.input(EMBEDDED, self.width(h), TensorKind::Activation);
        let row = self.through_matrix("row", OpKind::Embed { part: None }, tokens, &embedding.table)?;
        let row = self.scale("row", row, (self.width(row) as f64).sqrt())?;
        let projected = self.linear("projected", embedded, &embedding.projection)?;
        let projected = self.scale("projected", projected, (self.width(h) as f64).sqrt().recip())?;
        let gate = self.linear("gate", h, &embedding.gate)?;
        let projected = self.norm("projected", projected, &embedding.norm)?;
        let sum = self.op("own", OpKind::Add {}, &[projected, row])?;
        let own = self.scale("own", sum, std::f64::consts::FRAC_1_SQRT_2)?;
        let [gate, own] = self.gated(embedding.gating, gate, own)?;
        // With the normed factor first, tensor parallelism leaves this narrow block whole.
        let inner = self.op("inner", OpKind::Mul {}, &[own, gate])?;
        self.linear(FED, inner, &embedding.out)
    }
}
