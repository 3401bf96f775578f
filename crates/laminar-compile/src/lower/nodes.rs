//! Turns a graph's ops into nodes over values in memory, and adds the nodes that change a value's format: they
//! quantise or round the activations that matrices read, merge the partial results of split-KV attention and of products that
//! are cut by depth, and sort a router's choices by expert.

use laminar_ir::{
    BLOCK, Dependence, Footprint, HEAD_PAD, Mask, Merging, OpKind, OperandFormat, PANEL, POSITIONS, Reduction,
    StateUse, Target, Task, TensorGraph, TensorKind, Tiling, Usage,
};

use super::inputs::InputFormats;
use super::tile_sizes::{COMBINED_COLUMNS, depth_parts, segment, tile_heads};

/// The parts of an attention that sees far. They give a model with two KV heads 64 tiles, and each costs a pass's worth of partial results.
const PARTS: usize = 32;

/// A tensor in one format. Each gets a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Held<'g> {
    pub tensor: &'g str,
    pub format: OperandFormat,
}

/// An op, or a change of format, with what it takes to place it in a stage.
pub(super) struct Node<'g> {
    pub task: Task,
    pub operands: Vec<Held<'g>>,
    /// The first operand as blocks, if it is needed in both formats.
    pub blocks: Option<Held<'g>>,
    pub result: Option<Held<'g>>,
    /// The op's, with a grain that also suits how its operands are packed.
    pub footprint: Footprint,
    /// The tile width that it would choose, if it is dear enough to be worth cutting by columns.
    pub tile_width: Option<usize>,
    /// Whether its rows are the slots of a routing.
    pub by_expert: bool,
}

impl<'g> Node<'g> {
    /// Whether the usage of one of its operands passes `test`.
    pub fn uses(&self, test: impl Fn(Usage) -> bool) -> bool {
        self.task.op().is_some_and(|kind| kind.operand_where(test).is_some())
    }

    /// How many parts it writes its result in, if that is still to be merged.
    pub fn parts(&self) -> Option<usize> {
        self.result?.format.parts()
    }

    pub fn updated(&self) -> Option<Held<'g>> {
        self.task.op()?.updates().map(|i| self.operands[i])
    }

    /// Its operands, and then its `blocks`.
    pub fn reads(&self) -> impl Iterator<Item = (Held<'g>, Dependence)> {
        let dependences = &self.footprint.dependences;
        let operands = self.operands.iter().copied().zip(dependences.iter().copied());
        operands.chain(self.blocks.map(|blocks| (blocks, dependences[0])))
    }

    pub fn writes(&self) -> impl Iterator<Item = Held<'g>> {
        self.result.into_iter().chain(self.updated())
    }
}

/// The nodes of `graph`, in order. `input_formats` has an entry for each op.
pub(super) fn nodes<'g>(graph: &'g TensorGraph, input_formats: &[InputFormats], target: Target) -> Vec<Node<'g>> {
    let updated_in_place = graph.writes_in_place();
    let mut nodes: Vec<Node> = Vec::new();
    for (index, formats) in input_formats.iter().enumerate() {
        if graph.is_view(&graph.ops[index]) {
            continue;
        }
        let mut node = op_node(graph, index, target);
        let op = &graph.ops[index];
        let floats = node.operands[0];
        let mut convert = |task, format| {
            let conversion = conversion(graph, task, floats, Held { format, ..floats }, BLOCK);
            add_once(&mut nodes, conversion, updated_in_place.contains(floats.tensor))
        };
        if formats.rounded {
            node.operands[0] = convert(Task::Round, OperandFormat::Bf16);
        }
        if formats.blocks {
            let blocks = convert(Task::Quantise, OperandFormat::Blocks);
            if formats.floats || formats.rounded {
                node.blocks = Some(blocks);
            } else {
                node.operands[0] = blocks;
            }
        }
        let parts = graph.dense_depth(op).map_or(1, |depth| depth_parts(target, depth, node.footprint.width));
        match op.kind.operator().state(&graph.shapes(op)) {
            StateUse::ReadsCache { window, mask, merging, .. } => {
                nodes.extend(split_over_positions(graph, node, window, mask, merging, target));
            }
            _ if parts > 1 => add_split_by_depth(&mut nodes, graph, node, parts),
            _ if node.result.is_some_and(|result| result.format == OperandFormat::Routing) => {
                nodes.extend(choose_then_sort(graph, node));
            }
            StateUse::Stateless | StateUse::Owns(_) | StateUse::AppendsToCache => nodes.push(node),
        }
    }
    nodes
}

/// Adds a `conversion` of floats, unless the value that they now have is converted already, and gives its result.
fn add_once<'g>(nodes: &mut Vec<Node<'g>>, conversion: Node<'g>, changes_in_place: bool) -> Held<'g> {
    let floats = conversion.operands[0];
    let converted = conversion.result.expect("a conversion has a result");
    let last_writer = |held| nodes.iter().rposition(|node| node.writes().any(|written| written == held));
    let producer = last_writer(floats);
    if last_writer(converted) <= producer {
        // Straight after its producer, so that the two fuse. An input, or what changes in place, waits for its first use.
        let at = producer.filter(|_| !changes_in_place).map_or(nodes.len(), |producer| producer + 1);
        nodes.insert(at, conversion);
    }
    converted
}

/// Adds `product` as one that writes partial sums for so many `parts` of its depth, and the node that adds those.
fn add_split_by_depth<'g>(nodes: &mut Vec<Node<'g>>, graph: &TensorGraph, mut product: Node<'g>, parts: usize) {
    let whole = product.result.expect("a product has a result");
    let sums = Held { format: OperandFormat::PartialSums(parts), ..whole };
    product.result = Some(sums);
    let mut add = conversion(graph, Task::AddParts, sums, whole, 1);

    // Products of one value, such as q, k and v, go side by side. Otherwise each would reuse the memory of the sums before
    // it, and so wait until those were added. Their additions then stay apart, where a lone one fuses with the next norm.
    let changes_input = |node: &Node| node.writes().any(|held| held.tensor == product.operands[0].tensor);
    let is_sibling = |node: &Node| {
        node.parts().is_some()
            && node.uses(Usage::is_multiplied)
            && node.operands[0].tensor == product.operands[0].tensor
    };
    let mut at = nodes.len();
    if let Some(sibling) = nodes.iter().rposition(is_sibling)
        && !nodes[sibling..].iter().any(changes_input)
    {
        at = sibling + 1;
        let its_sums = nodes[sibling].result;
        let its_add = nodes.iter_mut().filter(|node| node.operands.first().copied() == its_sums);
        its_add.chain([&mut add]).for_each(|add| add.tile_width = Some(COMBINED_COLUMNS));
    }
    nodes.insert(at, product);
    nodes.push(add);
}

/// Has `attention`, or an indexer, write partial results, and adds the node that merges them into its result.
fn split_over_positions<'g>(
    graph: &TensorGraph,
    mut attention: Node<'g>,
    window: Option<usize>,
    mask: Mask,
    merging: Merging,
    target: Target,
) -> [Node<'g>; 2] {
    let segment = segment(target);
    let parts = match (mask, window) {
        // Every position is a row of the pass, so the rows alone give tiles enough.
        (Mask::Bidirectional, _) => 1,
        (Mask::Picked(picks), _) => picks.div_ceil(segment).min(PARTS),
        (Mask::Compressed(summaries), _) => summaries.places(usize::MAX).div_ceil(segment).min(PARTS),
        // A window's ends may each lie inside a segment.
        (_, Some(window)) => (window.div_ceil(segment) + 1).min(PARTS),
        (_, None) => PARTS,
    };
    let head = attention.footprint.grain;
    let whole = attention.result.expect("an attention has a result");
    let reduction = Reduction { segment, parts, head, window, mask, merging };
    let partials = Held { format: OperandFormat::Partials(reduction), ..whole };
    attention.result = Some(partials);
    let merge = Node { tile_width: attention.tile_width, ..conversion(graph, Task::Merge, partials, whole, head) };
    [attention, merge]
}

/// Has `route` write each row's choices, which any site can do for any row, and adds the node that sorts them all.
fn choose_then_sort<'g>(graph: &TensorGraph, mut route: Node<'g>) -> [Node<'g>; 2] {
    let routing = route.result.expect("a router has a result");
    let shape = graph.tensors[routing.tensor].shape;
    let choices = Held { format: OperandFormat::Choices(shape.rows), ..routing };
    route.result = Some(choices);
    let mut sort = conversion(graph, Task::Sort, choices, routing, shape.cols);
    sort.footprint.tiling = Tiling::Alone;
    sort.footprint.needs_all_rows = true;
    [route, sort]
}

/// A node that gives a tensor another format. It is tiled as any elementwise op is, but by `grain` columns.
fn conversion<'g>(graph: &TensorGraph, task: Task, from: Held<'g>, to: Held<'g>, grain: usize) -> Node<'g> {
    let tensor = &graph.tensors[from.tensor];
    let mut footprint = OpKind::Relu {}.operator().footprint(&[tensor.shape], tensor.shape.cols);
    footprint.grain = grain;
    Node {
        task,
        operands: vec![from],
        blocks: None,
        result: Some(to),
        footprint,
        tile_width: None,
        by_expert: tensor.kind == TensorKind::ExpertActivation,
    }
}

fn op_node(graph: &TensorGraph, index: usize, target: Target) -> Node<'_> {
    let op = &graph.ops[index];
    let mut footprint = graph.footprint(op);
    let mut operands = Vec::new();
    for (name, usage) in op.operands() {
        let operand = held(graph, name, usage, footprint.tiling);
        footprint.grain = packed_grain(operand.format, usage, footprint.width).unwrap_or(footprint.grain);
        operands.push(operand);
    }
    let by_expert = graph.tensors[op.written()].kind == TensorKind::ExpertActivation;
    let combines_experts = !by_expert && operands.iter().any(|operand| operand.format == OperandFormat::Routing);
    Node {
        task: Task::Op(index, op.kind.clone()),
        operands,
        blocks: None,
        result: op.output.as_ref().map(|name| held(graph, name, Usage::Read, footprint.tiling)),
        tile_width: if combines_experts { Some(COMBINED_COLUMNS) } else { tile_width(&footprint, target) },
        footprint,
        by_expert,
    }
}

/// The tensor `name` in the format that an op with this `tiling` takes it in.
fn held<'g>(graph: &'g TensorGraph, name: &'g str, usage: Usage, tiling: Tiling) -> Held<'g> {
    let tensor = graph.viewed(name);
    let format = match graph.tensors[tensor].kind {
        TensorKind::Ids if tensor == POSITIONS => OperandFormat::Positions,
        TensorKind::Ids => OperandFormat::Ids,
        TensorKind::Routing => OperandFormat::Routing,
        TensorKind::State => OperandFormat::State(graph.state_kind(tensor).expect("lifting checked every state")),
        TensorKind::Constant if usage.is_packed() => {
            OperandFormat::Panels(if let Tiling::Panels { matrices } = tiling { matrices } else { 1 })
        }
        TensorKind::Constant if usage == Usage::Taps => OperandFormat::Taps,
        TensorKind::Constant => OperandFormat::Plain,
        _ => OperandFormat::Floats,
    };
    Held { tensor, format }
}

/// The columns that an operand's packing keeps together, in a result `width` wide: a panel of weights, or a chunk of a
/// KV cache's head.
fn packed_grain(format: OperandFormat, usage: Usage, width: usize) -> Option<usize> {
    // Where matrices or heads lie side by side and end in a short panel or chunk, only their own edges are evenly spaced.
    let within = |chunk: usize, whole: usize| if whole.is_multiple_of(chunk) { chunk } else { whole };
    match (format, usage) {
        (OperandFormat::Panels(groups), Usage::Matrix) if groups > 1 => Some(within(PANEL, width / groups)),
        (OperandFormat::Panels(_), Usage::Matrix | Usage::ExpertMatrix) => Some(PANEL),
        (OperandFormat::State(kind), Usage::WritePosition) => {
            kind.cache_row().map(|(width, _)| within(HEAD_PAD, width))
        }
        _ => None,
    }
}

fn tile_width(footprint: &Footprint, target: Target) -> Option<usize> {
    match footprint.tiling {
        Tiling::Any | Tiling::Alone => None,
        Tiling::Panels { .. } => Some(footprint.grain),
        Tiling::Heads { group } => Some(tile_heads(target, footprint.width / footprint.grain, group) * footprint.grain),
    }
}
