//! The CUDA graphs of the most recent shapes of pass.

use std::ops::Range;

use crate::gpu::{Command, Gpu, GpuError, Graph};

const MAX_GRAPHS: usize = 64;

/// All that a pass's commands depend on.
#[derive(PartialEq)]
pub(super) struct Shape {
    /// The stage that it starts at.
    pub first: usize,
    /// Each stage's blocks, and how many rows it exchanges with other ranks.
    pub stages: Vec<(Range<usize>, usize)>,
}

/// From the least recently used.
#[derive(Default)]
pub(super) struct Graphs(Vec<(Shape, Graph)>);

impl Graphs {
    pub fn find(&mut self, shape: &Shape) -> Option<Graph> {
        let at = self.0.iter().position(|(known, _)| known == shape)?;
        self.0[at..].rotate_left(1);
        self.0.last().map(|(_, graph)| *graph)
    }

    /// Records the graph of `shape`. Each stage has its commands, which run in order, and the stages that it must follow.
    pub fn record(
        &mut self,
        gpu: &mut dyn Gpu,
        shape: Shape,
        stages: Vec<(Vec<Command>, Vec<usize>)>,
    ) -> Result<Graph, GpuError> {
        if self.0.len() == MAX_GRAPHS {
            gpu.free_graph(self.0.remove(0).1)?;
        }
        let mut nodes = Vec::new();
        let mut last_node_of: Vec<usize> = Vec::new();
        for (commands, earlier_stages) in stages {
            let mut follows = Vec::from_iter(earlier_stages.into_iter().map(|stage| last_node_of[stage]));
            for command in commands {
                nodes.push((command, follows));
                follows = vec![nodes.len() - 1];
            }
            last_node_of.push(nodes.len() - 1);
        }
        let graph = gpu.graph(&nodes)?;
        self.0.push((shape, graph));
        Ok(graph)
    }
}
