//! Reads a mixture of experts (MoE), in each of the ways that checkpoints store one.

use laminar_formats::{View, ViewStep};

use crate::reading::keys::{ACTIVATION, GATING_FUNCTION, Key, SIGMOID};
use crate::reading::scope::{Scope, rows_of_each};
use crate::reading::settings::Settings;
use crate::{Care, Experts, FeedForward, GatedMlp, Gating, Linear, ModelError, Routing, Score, WeightName};

/// An expert's projections. Every array of three in this file is in this order.
const PROJECTIONS: [&str; 3] = ["gate", "up", "down"];

/// The modules that may hold a folder's router.
const ROUTERS: [&str; 5] =
    ["mlp.gate", "mlp.router", "block_sparse_moe.gate", "block_sparse_moe.router.layer", "block_sparse_moe.router"];

/// The projections of expert number `#`, in checkpoints that store each expert separately.
const SEPARATE: [[&str; 3]; 3] = [
    ["mlp.experts.#.gate_proj", "mlp.experts.#.up_proj", "mlp.experts.#.down_proj"],
    ["block_sparse_moe.experts.#.w1", "block_sparse_moe.experts.#.w3", "block_sparse_moe.experts.#.w2"],
    ["ffn_gate.#", "ffn_up.#", "ffn_down.#"],
];

/// Two tensors for all experts. The first holds each expert's gate rows and then its up rows; the second is down.
const FUSED: [[&str; 2]; 4] = [
    ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
    ["block_sparse_moe.experts.gate_up_proj", "block_sparse_moe.experts.down_proj"],
    ["block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"],
    ["ffn_gate_up_exps.weight", "ffn_down_exps.weight"],
];

impl Settings {
    /// The key for the number of experts. transformers takes other families' names for it as well as the `usual` one.
    pub fn experts_key(&self, usual: &'static str) -> Key<'static> {
        let given = |name: &&str| *name != usual && self.get(Key(name, "")).is_some();
        Key(["num_experts", "num_local_experts"].into_iter().find(given).unwrap_or(usual), "expert_count")
    }

    /// The usual routing: the top k of a softmax.
    pub fn routing(&self, normalize: bool) -> Result<Routing, ModelError> {
        Ok(Routing::softmax(self.size(Key("num_experts_per_tok", "expert_used_count"))?, normalize))
    }

    /// The top k of sigmoid scores.
    pub fn sigmoid_routing(&self, normalize: bool) -> Result<Routing, ModelError> {
        self.only(Key("scoring_func", ""), "sigmoid")?;
        self.only(GATING_FUNCTION, SIGMOID)?;
        Ok(Routing { score: Score::Sigmoid, ..self.routing(normalize)? })
    }
}

impl Scope<'_> {
    /// `count` experts, `inner` wide, with their router and nothing else.
    pub fn experts(&self, count: usize, inner: usize, routing: Routing) -> Result<Experts, ModelError> {
        let routed = self.routed_experts(count, inner, self.gating(ACTIVATION)?);
        Ok(self.with_router(count, routing, routed, false))
    }

    /// Gives `count` experts a router.
    pub fn with_router(&self, count: usize, routing: Routing, routed: FeedForward, biased: bool) -> Experts {
        let module = ROUTERS.into_iter().find(|name| self.holds(Key(name, name), ".weight")).unwrap_or(ROUTERS[0]);
        let router = self.linear("router", Key(module, "ffn_gate_inp"), [count, self.model.width], biased, Care::Keep);
        Experts {
            router,
            router_norm: None,
            router_scale: 1.0,
            correction: None,
            experts_of_token: None,
            routing,
            routed,
            latent: None,
            factors: None,
            shared: None,
            shared_gate: None,
        }
    }

    /// What is added to the scores of `count` experts to choose among them. A folder holds it as `tensor`.
    pub fn correction(&self, tensor: &str, count: usize) -> Option<WeightName> {
        Some(self.vector("correction", Key(tensor, "exp_probs_b.bias"), count, None))
    }

    /// A stack of `count` experts, however the checkpoint keeps it.
    pub fn routed_experts(&self, count: usize, inner: usize, gating: Gating) -> FeedForward {
        self.stacked_experts(count, inner, self.expert_matrices(count, inner), self.expert_biases(count, inner), gating)
    }

    /// The shapes of one expert's projections.
    fn expert_shapes(&self, inner: usize) -> [[usize; 2]; 3] {
        let width = self.model.width;
        [[inner, width], [inner, width], [width, inner]]
    }

    fn expert_matrices(&self, count: usize, inner: usize) -> [View; 3] {
        let shapes = self.expert_shapes(inner);
        let tensor = |name: &str| self.tensor(Key(name, name), "");
        for patterns in SEPARATE {
            if let Some(gate) = self.separate_experts(patterns[0], count, shapes[0]) {
                // Where a projection is missing, the error names its first tensor.
                let first =
                    |n: usize| View::whole(tensor(&format!("{}.weight", patterns[n].replace('#', "0"))), shapes[n]);
                let [up, down] =
                    [1, 2].map(|n| self.separate_experts(patterns[n], count, shapes[n]).unwrap_or_else(|| first(n)));
                return [gate, up, down];
            }
        }
        let stack = |name: &str, [rows, cols]: [usize; 2]| View::whole(tensor(name), [count, rows, cols]);
        let fused = FUSED.into_iter().find(|[gate_up, _]| self.model.has(&tensor(gate_up)));
        if fused.is_none() && self.model.settings.is_gguf() {
            return [0, 1, 2].map(|n| stack(&format!("ffn_{}_exps.weight", PROJECTIONS[n]), shapes[n]));
        }
        let [gate_up, down] = fused.unwrap_or(FUSED[0]);
        let width = self.model.width;
        // Qwen3-VL keeps each matrix transposed. One of the two may be square, but never both.
        let ends_with = |name, sides: [usize; 2]| {
            sides[0] != sides[1]
                && self.model.source.info(&tensor(name)).is_some_and(|info| info.shape.ends_with(&sides))
        };
        let is_transposed = ends_with(gate_up, [width, 2 * inner]) || ends_with(down, [inner, width]);
        let upright = |name, [rows, cols]: [usize; 2]| {
            if is_transposed {
                stack(name, [cols, rows]).then(ViewStep::Transpose { rows: cols })
            } else {
                stack(name, [rows, cols])
            }
        };
        let half = |start| upright(gate_up, [2 * inner, width]).then(rows_of_each(count, 2 * inner, start, inner));
        [half(0), half(inner), upright(down, shapes[2])]
    }

    /// The biases that the checkpoint holds for a stack of experts, under their names in GGUF files.
    fn expert_biases(&self, count: usize, inner: usize) -> [Option<View>; 3] {
        let shapes = self.expert_shapes(inner);
        let tensor = |name: &str| self.tensor(Key(name, name), "");
        let gate_up = tensor("ffn_gate_up_exps.bias");
        [0, 1, 2].map(|n| {
            let separate = tensor(&format!("ffn_{}_exps.bias", PROJECTIONS[n]));
            if PROJECTIONS[n] != "down" && self.model.has(&gate_up) {
                let half = rows_of_each(count, 2 * inner, n * inner, inner);
                Some(View::whole(&gate_up, [count, 2 * inner, 1]).then(half))
            } else if self.model.has(&separate) {
                Some(View::whole(separate, [count, shapes[n][0]]))
            } else {
                None
            }
        })
    }

    /// The experts whose gate, up and down projections are `views`, with `biases`.
    pub fn stacked_experts(
        &self,
        count: usize,
        inner: usize,
        views: [View; 3],
        biases: [Option<View>; 3],
        gating: Gating,
    ) -> FeedForward {
        let shapes = self.expert_shapes(inner);
        let [gate, up, down] =
            [0, 1, 2].map(|n| self.expert_stack(PROJECTIONS[n], count, shapes[n], views[n].clone(), biases[n].clone()));
        FeedForward::Gated(GatedMlp { gate, up, down, gating })
    }

    /// One `projection` of `count` experts, each of this shape.
    pub fn expert_stack(
        &self,
        projection: &str,
        count: usize,
        [rows, cols]: [usize; 2],
        view: View,
        bias: Option<View>,
    ) -> Linear {
        let care = if projection == "down" { self.sensitive() } else { Care::Plain };
        let name = format!("experts_{projection}");
        let weight = self.define(&name, view, [count * rows, cols], care);
        self.model.weights.borrow_mut().entry(weight.clone()).and_modify(|weight| weight.experts = Some(count));
        Linear { weight, bias: bias.map(|view| self.define(&format!("{name}_bias"), view, [count, rows], Care::Keep)) }
    }

    /// The matrices of `count` experts, if the checkpoint holds each by itself, under `pattern` with its number for the `#`.
    pub fn separate_experts(&self, pattern: &str, count: usize, shape: [usize; 2]) -> Option<View> {
        let name = |i: usize| pattern.replace('#', &i.to_string());
        let tensor = |i: usize| self.tensor(Key(&name(i), &name(i)), ".weight");
        // The settings may claim millions of experts. Naming the first missing one is enough to cause the error.
        let held = (0..count).take_while(|i| self.model.has(&tensor(*i))).count();
        (held > 0).then(|| View::stack((0..count.min(held + 1)).map(tensor).collect(), shape))
    }

    /// The expert in `module` that every row goes through.
    pub fn shared_expert(&self, module: &str, inner: usize, biased: bool) -> Result<FeedForward, ModelError> {
        Ok(FeedForward::Gated(self.gated_mlp(
            "shared_",
            Key(module, "_shexp"),
            inner,
            self.gating(ACTIVATION)?,
            biased,
        )))
    }
}
