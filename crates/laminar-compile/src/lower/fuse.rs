//! Fuses neighbouring nodes into stages, and chooses how each stage is cut into tiles.

use laminar_ir::{Dependence, OperandFormat, PANEL, Span, Target, Tiling, Usage};

use super::nodes::Node;
use super::tile_sizes::{Bulk, max_fused_width, tile_rows};

/// Nodes that one tile runs in turn, while their values are still in its site's caches.
pub(super) struct Group<'g> {
    pub nodes: Vec<Node<'g>>,
    /// Columns in a tile. `None` for cheap ops, which take whole rows.
    tile_width: Option<usize>,
}

/// Groups `nodes` in order: each joins the group before it if it can.
pub(super) fn fuse(nodes: Vec<Node>, target: Target) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for node in nodes {
        if let Some(group) = groups.last_mut()
            && group.make_room_for(&node, target)
        {
            group.nodes.push(node);
        } else {
            groups.push(Group { tile_width: node.tile_width, nodes: vec![node] });
        }
    }
    groups
}

/// Whether `node` can be cut into tiles of `tile_width` columns, with every operand's span affine in the column tile.
fn fits(node: &Node, tile_width: usize) -> bool {
    let is_affine = |Dependence { result, .. }: &Dependence| {
        *result >= node.footprint.width || tile_width.is_multiple_of(*result) || result.is_multiple_of(tile_width)
    };
    tile_width.is_multiple_of(node.footprint.grain) && node.footprint.dependences.iter().all(is_affine)
}

impl<'g> Group<'g> {
    /// Whether `node` can join. If it can, the group's tiles are widened as far as that takes.
    fn make_room_for(&mut self, node: &Node<'g>, target: Target) -> bool {
        let first = &self.nodes[0];
        // Every part of a reduction would run whatever was fused with it.
        let is_alone = |node: &Node| node.footprint.tiling == Tiling::Alone || node.parts().is_some();
        if node.by_expert != first.by_expert || is_alone(node) || is_alone(first) || self.clashes(node) {
            return false;
        }
        let Some(tile_width) = self.tile_width else { return node.tile_width.is_none() };
        let width = first.footprint.width;
        if node.footprint.width != width || (node.tile_width.is_some() && !self.takes_second_product(node)) {
            return false;
        }
        if tile_width >= width {
            return true;
        }
        let widest = max_fused_width(target, self.bulk());
        let wider = (2..=widest / tile_width).map(|count| count * tile_width).filter(|wider| *wider < width);
        let suits_all = |candidate: &usize| self.nodes.iter().chain([node]).all(|node| fits(node, *candidate));
        let Some(chosen) = [tile_width].into_iter().chain(wider).find(suits_all) else { return false };
        self.tile_width = Some(chosen);
        true
    }

    /// A second matrix product joins only a first whose tiles are still single panels, as the up projection joins the gate.
    fn takes_second_product(&self, node: &Node) -> bool {
        self.tile_width == Some(PANEL)
            && self.nodes[0].uses(Usage::is_multiplied)
            && node.uses(Usage::is_multiplied)
            && !self.nodes.iter().any(|member| member.uses(Usage::writes))
    }

    /// Whether `node` and the group share a value, one of them writing it, beyond what one tile holds.
    fn clashes(&self, node: &Node<'g>) -> bool {
        let reads_past_tile = |reader: &Node<'g>, writer: &Node<'g>| {
            reader.reads().any(|(read, dependence)| {
                let within_columns = self.tile_width.is_none() || dependence == Dependence::SAME_COLUMN;
                let within_rows = reader.tile_width.is_none() && !matches!(read.format, OperandFormat::State(_));
                writer.writes().any(|written| written == read) && !(within_columns && within_rows)
            })
        };
        self.nodes.iter().any(|member| reads_past_tile(node, member) || reads_past_tile(member, node))
    }

    pub fn column_tiles(&self) -> usize {
        self.tile_width.map_or(1, |tile_width| self.nodes[0].footprint.width.div_ceil(tile_width))
    }

    /// Rows in a tile, unless experts give the row tiles.
    pub fn tile_rows(&self, max_rows: usize, target: Target) -> usize {
        if self.nodes[0].by_expert || self.nodes.iter().any(|node| node.footprint.needs_all_rows) {
            return max_rows;
        }
        tile_rows(target, self.bulk()).map_or(max_rows, |rows| rows.min(max_rows))
    }

    fn bulk(&self) -> Bulk {
        if self.nodes.iter().any(|node| node.uses(Usage::is_multiplied)) {
            Bulk::Products
        } else if self.nodes[0].parts().is_some() {
            Bulk::Attention
        } else {
            Bulk::CheapOps
        }
    }

    /// The columns that each column tile touches of a value that `node` has this `dependence` on.
    pub fn span(&self, node: &Node, dependence: Dependence) -> Span {
        let width = node.footprint.width;
        let end = width / dependence.result * dependence.operand;
        match self.tile_width {
            Some(tile_width) if tile_width < width && dependence.result < width => {
                let len = tile_width.div_ceil(dependence.result) * dependence.operand;
                Span { share: dependence.result.div_ceil(tile_width), step: len, len, end }
            }
            _ => Span { share: 1, step: 0, len: end, end },
        }
    }
}
