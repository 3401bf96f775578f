//! Hashes a graph, so that layers with the same graph can share one lowered program.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use super::TensorGraph;
use crate::{Cut, Identity, POSITIONS};

impl Identity {
    /// The identity of `graph`, which is the cut `cut`.
    pub fn of(cut: Cut, graph: &TensorGraph) -> Self {
        Self { cut, hash: blake3::hash(graph.canonical_text().as_bytes()).to_hex().to_string() }
    }
}

impl TensorGraph {
    /// The tensors that ops use, in order of first use. Graphs of one identity correspond name for name in this order.
    pub fn names_in_order(&self) -> Vec<&str> {
        let mut seen = HashSet::new();
        let used = self.ops.iter().flat_map(|op| op.inputs.iter().chain(&op.output));
        used.map(String::as_str).filter(|name| seen.insert(*name)).collect()
    }

    /// The graph with a number in place of each name.
    fn canonical_text(&self) -> String {
        let names = self.names_in_order();
        let mut text = String::new();
        for name in &names {
            let tensor = &self.tensors[*name];
            // Every cut means the same memory by these names, so they must be told apart.
            let is_global = tensor.is_port(name) || tensor.is_shared_cache(name) || *name == POSITIONS;
            let global_name = if is_global { name } else { "" };
            _ = writeln!(text, "{:?} {}{global_name}", tensor.role, tensor.shape);
        }
        let number: HashMap<_, _> = names.into_iter().zip(0..).collect();
        for op in &self.ops {
            let numbers: Vec<u32> = op.inputs.iter().chain(&op.output).map(|name| number[name.as_str()]).collect();
            _ = writeln!(text, "{} {numbers:?}", serde_json::json!(op.kind));
        }
        text
    }
}
