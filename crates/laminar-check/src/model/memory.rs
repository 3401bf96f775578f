//! The parts of a layout are aligned, apart, and as large as the longest context and the fullest pass need.

use laminar_formats::Format;
use laminar_ir::{ALIGN, Layout, MAX_TENTATIVE, OpKind, OperandFormat, PAGE_TOKENS, Program, StateKind};

use crate::fault::{Checked, require};
use crate::space::inside;

/// The longest context, and the most sequences.
const MAX_COUNT: usize = 1 << 26;
/// The most pages, so that a page table can name each in 32 bits.
const MAX_PAGES: usize = 1 << 30;

/// Walks up through memory, where each thing must start at or after the end of the last.
struct Walk {
    reached: u64,
    end: u64,
}

impl Walk {
    fn past(&mut self, what: &str, address: u64, bytes: u64) -> Checked {
        require!(address >= self.reached, NoRace, [what], "it starts at {address}, inside what lies before it");
        require!(
            inside(address, bytes, self.end),
            Bounds,
            [what],
            "{bytes} bytes at {address} are not aligned within {}",
            self.end
        );
        self.reached = address + bytes;
        Ok(())
    }
}

/// The bindings have been checked.
pub(crate) fn check(program: &Program, layout: &Layout) -> Checked {
    let is_in_range = [layout.ctx, layout.sequences].iter().all(|count| (1..=MAX_COUNT).contains(count));
    require!(is_in_range, Bounds, [], "the context or the sequences are out of range");
    require!(
        layout.numerics.activations == program.packing.activations,
        RightData,
        [],
        "the layout has other numerics"
    );

    let mut memory = Walk { reached: 0, end: layout.bytes };
    check_weights(program, layout, &mut memory)?;
    for (rope, address) in &layout.rotary {
        memory.past("a RoPE table", *address, (rope.dims as u64).saturating_mul(4 * layout.ctx as u64))?;
    }
    check_scratch(program, layout, &mut memory)?;
    require!(layout.pool.page.is_multiple_of(ALIGN), Bounds, [], "pages are not aligned");
    require!(layout.pool.pages <= MAX_PAGES, Bounds, [], "the pool has too many pages");
    require!(layout.pool.tokens() >= layout.ctx, Bounds, [], "the pool cannot hold one sequence");
    memory.past("the pool", layout.pool.address, layout.pool.bytes())?;
    require!(layout.region.is_multiple_of(ALIGN), Bounds, [], "regions are not aligned");
    memory.past("the regions", layout.regions, layout.region.saturating_mul(layout.sequences as u64))?;
    check_state(program, layout)
}

fn check_weights(program: &Program, layout: &Layout, memory: &mut Walk) -> Checked {
    let mut used = vec![false; program.tensors.len()];
    program.cuts.iter().flat_map(|binding| &binding.constants).for_each(|index| used[*index] = true);
    for ((constant, placed), is_used) in program.tensors.iter().zip(&layout.tensors).zip(used) {
        let name = &constant.name;
        let is_placed = *name == placed.name && constant.shape == placed.shape;
        require!(is_used && is_placed, RightData, [name], "it is unused, or not what is placed");

        let format = placed.format;
        let may_be_packed = format == Format::F32 || matches!(constant.format, OperandFormat::Panels(_));
        let has_whole_blocks = constant.shape.cols.is_multiple_of(format.block_len());
        require!(may_be_packed && has_whole_blocks, RightData, [name], "it cannot be held as {format}");
        let needed = constant.bytes(format);
        require!(placed.bytes == needed, Bounds, [name], "it has {} bytes, not {needed}", placed.bytes);
        memory.past(name, placed.address, placed.bytes)?;
    }
    Ok(())
}

fn check_scratch(program: &Program, layout: &Layout, memory: &mut Walk) -> Checked {
    let scratch = layout.scratch(program);
    let rows_bytes = |cols: usize| (program.max_rows * OperandFormat::Floats.stride(cols)) as u64;
    let kinds = || program.all_kinds().map(|kind| &kind.program);
    memory.past("the residual", scratch.residual, rows_bytes(program.width))?;
    memory.past("shared scratch", scratch.shared, kinds().map(|kind| kind.scratch).max().unwrap_or(0))?;

    let site_fits = scratch.site.is_multiple_of(ALIGN) && kinds().all(|kind| kind.site_scratch <= scratch.site);
    require!(site_fits, Bounds, [], "a site's scratch is too small");
    memory.past("the sites' scratch", scratch.sites, scratch.site.saturating_mul(program.target.sites() as u64))?;
    memory.past("the logits", scratch.logits, rows_bytes(program.logits))?;
    for (index, port) in program.ports.iter().enumerate() {
        memory.past(&port.name, scratch.port(program, index), rows_bytes(port.width))?;
    }
    // Collectives use the same bytes one after another, and so do attentions.
    for (kind, step) in kinds().flat_map(|kind| kind.steps().map(move |step| (kind, step))) {
        let Some(collective) = step.task.op().and_then(OpKind::collective) else { continue };
        let floats = collective.exchanged_floats(kind.buffers[step.operands[0].buffer].shape.cols) as u64;
        let mut exchange = Walk { reached: memory.reached, end: scratch.partials };
        exchange.past("the exchange", scratch.exchange, 4 * floats * program.max_rows as u64)?;
    }
    let mut partial_bytes = 0;
    for (buffer, reduction) in kinds().flat_map(|kind| kind.reductions()) {
        // Compressed attention cuts a list, which may be shorter or longer than the context.
        let most_seen = reduction.visible(layout.ctx.saturating_sub(1), 0, layout.ctx).end;
        let parts = most_seen.div_ceil(reduction.segment).min(reduction.parts);
        partial_bytes = partial_bytes.max((parts * program.max_rows * buffer.format.stride(buffer.shape.cols)) as u64);
    }
    memory.past("the partial results", scratch.partials, partial_bytes)
}

/// Every layer's paged KV caches lie apart in a page, and its other state in a sequence's region, ahead of the snapshots.
fn check_state(program: &Program, layout: &Layout) -> Checked {
    let snapshots = layout.snapshot_bytes().saturating_mul(program.snapshots as u64);
    let mut region = Walk { reached: 0, end: layout.region.saturating_sub(snapshots) };
    let mut page = Walk { reached: 0, end: layout.pool.page };
    for (layer, block) in layout.blocks.iter().enumerate() {
        for state in &block.states {
            let shape = state.kind.shape(layout.numerics, layout.ctx, program.max_rows);
            // A slot is written again only when no row of the pass, and no row after rejected draft tokens, can read it.
            let is_long_enough = match state.kind {
                StateKind::Cache { .. } if shape.is_paged => shape.slots == PAGE_TOKENS,
                StateKind::Cache { window, .. } => {
                    let live = window.unwrap_or(usize::MAX).saturating_add(program.max_rows.max(MAX_TENTATIVE) - 1);
                    shape.slots >= live.min(layout.ctx) && shape.slots.is_multiple_of(PAGE_TOKENS)
                }
                StateKind::GroupCache { group, .. } => shape.is_paged && shape.slots * group >= PAGE_TOKENS,
                StateKind::Ring { taps, .. } => shape.slots >= taps - 1 + MAX_TENTATIVE,
                _ => true,
            };
            let fits = is_long_enough && state.bytes >= shape.bytes();
            require!(fits, Bounds, [], "layer {layer} has too little room for {:?}", state.kind);
            require!(
                state.is_paged == shape.is_paged,
                Bounds,
                [],
                "layer {layer} has {:?} in the wrong place",
                state.kind
            );
            let space = if state.is_paged { &mut page } else { &mut region };
            space.past("a layer's state", state.offset, state.bytes)?;
        }
    }
    Ok(())
}
