//! Chooses the formats in which each matrix product takes its input.

use laminar_ir::{BLOCK, Class, Op, Program, Target, TensorGraph};

/// The formats in which the layers of a kind need a matrix product's input. It is never needed both as f32 and as bf16.
#[derive(Clone, Copy, Default)]
pub(crate) struct InputFormats {
    pub floats: bool,
    pub rounded: bool,
    pub blocks: bool,
}

impl InputFormats {
    /// Adds what the product `op` of `graph` needs in a layer whose matrix `takes_blocks`, or does not.
    pub fn add(&mut self, takes_blocks: bool, graph: &TensorGraph, op: &Op, program: &Program) {
        let is_for_gpu = !matches!(program.target, Target::Cpu(_));
        let depth = graph.footprint(op).dependences[0].operand;
        // Only a row's end is padded, so the inputs of several groups must each be whole blocks.
        let is_aligned = depth.is_multiple_of(BLOCK) || depth == graph.shapes(op)[0].cols;
        if takes_blocks {
            self.blocks = true;
        } else if is_for_gpu && program.packing.may_round() && is_aligned && !feeds_a_router(graph, op) {
            self.rounded = true;
        } else {
            self.floats = true;
        }
    }
}

/// Whether `product` gives a router its logits, perhaps by way of a bias. A near tie there decides between experts.
fn feeds_a_router(graph: &TensorGraph, product: &Op) -> bool {
    let class = |op: &Op| op.kind.operator().class();
    let producer = |op: &&Op| graph.ops.iter().find(|other| other.output.as_ref() == op.inputs.first());
    graph.ops.iter().filter(|op| class(op) == Class::Router).any(|router| {
        let mut chain = std::iter::successors(Some(router), producer);
        chain.find(|op| class(op) == Class::Product).is_some_and(|op| op.output == product.output)
    })
}
