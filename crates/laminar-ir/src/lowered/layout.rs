//! A device's memory, laid out to the byte before the first token.

use std::collections::HashMap;

use laminar_formats::{Format, WeightSource};
use laminar_model::{ModelSpec, Rope};
use serde::{Deserialize, Serialize};

use super::scratch_map::{Cursor, MAX_BYTES, SYSTEM_PAGE};
use crate::{
    ALIGN, Constant, Cut, EngineError, EngineNumerics, MemorySpace, OperandFormat, PAGE_TOKENS, Program, ScratchMap,
    Shape, StateKind,
};

/// The longest context and the most sequences that are laid out.
const MAX_POSITIONS: usize = 1 << 26;

/// A device's memory: weights, RoPE tables, scratch, the pool of the paged KV cache, then a region for each sequence's
/// other state. Addresses start at 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The formats of activations, caches and recurrent state.
    pub numerics: EngineNumerics,
    /// Each constant, in the order of [`Program::tensors`].
    pub tensors: Vec<Placed>,
    /// Each RoPE table and its address, in the order of [`Program::ropes`]. A position holds `dims / 2` cosines, then
    /// `dims / 2` sines, as f32.
    pub rotary: Vec<(Rope, u64)>,
    /// Positions that a sequence may reach.
    pub ctx: usize,
    /// The pages that hold the full-length KV caches of all the sequences.
    pub pool: Pool,
    /// The address of the first sequence's region.
    pub regions: u64,
    /// Bytes of one region: a sequence's sliding windows and recurrent state, and its share of the snapshots.
    pub region: u64,
    /// How many regions there are.
    pub sequences: usize,
    /// Each layer's place in a page or a region. A draft layer's is the last.
    pub blocks: Vec<BlockState>,
    /// The total, scratch included.
    pub bytes: u64,
}

/// The pages of the KV cache. Each holds 64 positions of every full-length cache of every layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pool {
    /// The address of the first page.
    pub address: u64,
    /// Bytes of one page. 0 if the model has no full-length cache.
    pub page: u64,
    /// How many pages there are.
    pub pages: usize,
}

impl Pool {
    /// The most pages that a pool may have.
    pub const MAX_PAGES: usize = 1 << 30;

    /// The positions that all the pages hold.
    pub fn tokens(&self) -> usize {
        self.pages * PAGE_TOKENS
    }

    /// Bytes of all the pages.
    pub fn bytes(&self) -> u64 {
        self.page.saturating_mul(self.pages as u64)
    }

    /// The address of the page numbered `page`.
    #[inline]
    pub fn address_of(&self, page: u32) -> u64 {
        self.address + u64::from(page) * self.page
    }
}

/// A constant in memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placed {
    /// Its name in the program.
    pub name: String,
    /// The format that it is held in.
    pub format: Format,
    /// Its shape, without padding.
    pub shape: Shape,
    /// Where it starts.
    pub address: u64,
    /// Its size, with padding.
    pub bytes: u64,
}

/// One layer's place in a page or in a sequence's region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BlockState {
    /// Its KV caches, or its convolutions' rings and its recurrent state, in the order that its program numbers them.
    pub states: Vec<PlacedState>,
}

/// One state tensor in a sequence's region, or its part of each page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlacedState {
    /// What it is.
    pub kind: StateKind,
    /// Whether it lies in the pool's pages.
    pub is_paged: bool,
    /// Where it starts, from the start of the page or the region.
    pub offset: u64,
    /// Its size there, with a recurrent state's log.
    pub bytes: u64,
}

impl Placed {
    /// `constant` at `address`, if its values come in `format`.
    pub(super) fn new(constant: &Constant, format: Format, address: u64) -> Self {
        let format = constant.held_as(format);
        Self { name: constant.name.clone(), format, shape: constant.shape, address, bytes: constant.bytes(format) }
    }
}

fn snapshot_bytes(blocks: &[BlockState]) -> u64 {
    let states = blocks.iter().flat_map(|block| &block.states);
    states.filter(|state| !state.is_paged).map(|state| state.bytes).fold(0, u64::saturating_add)
}

impl Layout {
    /// Lays out `program` for `sequences` sequences of up to `ctx` positions, with a pool that holds them all whole. Reads
    /// formats, and no weight values.
    pub fn of(
        spec: &ModelSpec,
        numerics: EngineNumerics,
        program: &Program,
        source: &dyn WeightSource,
        sequences: usize,
        ctx: usize,
    ) -> Result<Self, EngineError> {
        let format = |name: &str| Ok(spec.format_of(name, source, program.packing.quant)?);
        Self::of_formats(numerics, program, &format, sequences, ctx)
    }

    /// The same, given a way to find each constant's format that can fail.
    #[doc(hidden)]
    pub fn of_formats(
        numerics: EngineNumerics,
        program: &Program,
        format: &dyn Fn(&str) -> Result<Format, EngineError>,
        sequences: usize,
        ctx: usize,
    ) -> Result<Self, EngineError> {
        let format = |name| Ok((name, format(name)?));
        let formats: HashMap<_, _> =
            program.tensors.iter().map(|constant| format(&*constant.name)).collect::<Result<_, EngineError>>()?;
        Self::with_formats(numerics, program, &|name| formats[name], sequences, ctx)
    }

    /// The same, given the format that each of the program's constants comes in.
    pub fn with_formats(
        numerics: EngineNumerics,
        program: &Program,
        format: &dyn Fn(&str) -> Format,
        sequences: usize,
        ctx: usize,
    ) -> Result<Self, EngineError> {
        let mut memory = Cursor::new(0);
        let place = |constant: &Constant| {
            let placed = Placed::new(constant, format(&constant.name), 0);
            Placed { address: memory.take(placed.bytes, ALIGN), ..placed }
        };
        Self::after_weights(program.tensors.iter().map(place).collect(), numerics, program, sequences, ctx, None)
    }

    /// This layout of `program` with another context, and a pool of at least `cache_tokens` positions. With `None`, the
    /// pool holds every sequence whole.
    pub fn resized(&self, program: &Program, ctx: usize, cache_tokens: Option<usize>) -> Result<Self, EngineError> {
        Self::after_weights(self.tensors.clone(), self.numerics, program, self.sequences, ctx, cache_tokens)
    }

    /// Lays out all that follows the weights, which have been placed in ascending order.
    pub(super) fn after_weights(
        tensors: Vec<Placed>,
        numerics: EngineNumerics,
        program: &Program,
        sequences: usize,
        ctx: usize,
        cache_tokens: Option<usize>,
    ) -> Result<Self, EngineError> {
        program.check_limits()?;
        EngineError::check_count("the context", ctx, program.position_limit.unwrap_or(MAX_POSITIONS))?;
        EngineError::check_count("the number of sequences", sequences, MAX_POSITIONS)?;
        if numerics.activations != program.packing.activations {
            let found = format!("{:?}", numerics.activations);
            let expected = format!("{:?}, which the program was lowered for", program.packing.activations);
            return Err(EngineError::Setting { name: "the format of activations", found, expected });
        }
        let (blocks, page, region) = lay_out_state(numerics, program, ctx);
        let pages_of_one = ctx.div_ceil(PAGE_TOKENS);
        let pages = match cache_tokens {
            // Empty pages take no memory, so there is no reason to run out of them.
            Some(tokens) if page > 0 => tokens.div_ceil(PAGE_TOKENS),
            _ => sequences.saturating_mul(pages_of_one).min(Pool::MAX_PAGES),
        };
        if pages < pages_of_one {
            return Err(EngineError::SmallPool { tokens: pages * PAGE_TOKENS, ctx });
        }
        let mut pool = Pool { address: 0, page, pages };

        let mut memory = Cursor::new(weight_bytes(&tensors));
        let place_table = |rope: &Rope| (rope.clone(), memory.take(4 * rope.dims as u64 * ctx as u64, SYSTEM_PAGE));
        let rotary = program.ropes.iter().map(place_table).collect();
        memory.take(ScratchMap::new(program, ctx, program.target.sites(), 0).end, SYSTEM_PAGE);
        pool.address = memory.take(pool.bytes(), SYSTEM_PAGE);
        let regions = memory.take(region.saturating_mul(sequences as u64), ALIGN);
        let bytes = memory.end();
        if bytes >= MAX_BYTES || pages > Pool::MAX_PAGES {
            return Err(EngineError::Memory { bytes, cause: "no machine has that much".into() });
        }
        Ok(Self { numerics, tensors, rotary, ctx, pool, regions, region, sequences, blocks, bytes })
    }

    /// The state of `cut`, which has none unless it is a layer.
    #[doc(hidden)]
    pub fn states_of(&self, cut: Cut) -> &[PlacedState] {
        let block = match cut {
            Cut::Layer(layer) => self.blocks.get(layer),
            Cut::DraftLayer => self.blocks.last(),
            _ => None,
        };
        block.map_or(&[], |block| &block.states)
    }

    /// The state that a buffer of `cut` in this `space` is, if it is any.
    #[doc(hidden)]
    pub fn state_in(&self, cut: Cut, space: MemorySpace) -> Option<&PlacedState> {
        match space {
            MemorySpace::State(slot) => self.states_of(cut).get(slot),
            MemorySpace::Borrowed { layer, slot } => self.states_of(Cut::Layer(layer)).get(slot),
            _ => None,
        }
    }

    /// Bytes of each of the snapshots that end a region.
    pub fn snapshot_bytes(&self) -> u64 {
        snapshot_bytes(&self.blocks)
    }

    /// The pages that a sequence holds at the end of the context.
    pub fn pages_of_sequence(&self) -> usize {
        self.ctx.div_ceil(PAGE_TOKENS)
    }

    /// The format that each matrix is held in, by its name. Anything else is f32.
    pub fn formats(&self) -> impl Fn(&str) -> Format {
        let matrices = self.tensors.iter().filter(|tensor| tensor.format != Format::F32);
        let formats: HashMap<_, _> = matrices.map(|tensor| (&*tensor.name, tensor.format)).collect();
        move |name| formats.get(name).copied().unwrap_or(Format::F32)
    }

    /// Bytes of the weights, which start at address 0.
    pub fn weight_bytes(&self) -> u64 {
        weight_bytes(&self.tensors)
    }

    /// Where the parts of `program`'s scratch are. It ends where the pool starts.
    pub fn scratch(&self, program: &Program) -> ScratchMap {
        let bytes = ScratchMap::new(program, self.ctx, program.target.sites(), 0).end;
        ScratchMap::new(program, self.ctx, program.target.sites(), self.pool.address.saturating_sub(bytes))
    }

    /// Bytes of the scratch, if the program ran on so many `sites`.
    #[doc(hidden)]
    pub fn scratch_bytes_on(&self, program: &Program, sites: usize) -> u64 {
        ScratchMap::new(program, self.ctx, sites, 0).end
    }

    /// The address of the first row of the port at `index` in [`Program::ports`].
    pub fn port(&self, program: &Program, index: usize) -> u64 {
        self.scratch(program).port(program, index)
    }
}

fn weight_bytes(tensors: &[Placed]) -> u64 {
    tensors.last().map_or(0, |last| last.address.saturating_add(last.bytes))
}

/// Each layer's place, the size of a page, and the size of a region with its snapshots.
fn lay_out_state(numerics: EngineNumerics, program: &Program, ctx: usize) -> (Vec<BlockState>, u64, u64) {
    let mut page = Cursor::new(0);
    let mut region = Cursor::new(0);
    let mut blocks = Vec::new();
    for binding in program.cuts.iter().filter(|binding| binding.cut.is_layer()) {
        let mut states = Vec::new();
        for buffer in &program.kind_of(binding).program.buffers {
            if let (OperandFormat::State(kind), MemorySpace::State(_)) = (buffer.format, buffer.space) {
                let shape = kind.shape(numerics, ctx, program.max_rows);
                let bytes = shape.bytes();
                let space = if shape.is_paged { &mut page } else { &mut region };
                states.push(PlacedState { kind, is_paged: shape.is_paged, offset: space.take(bytes, ALIGN), bytes });
            }
        }
        blocks.push(BlockState { states });
    }
    region.take(snapshot_bytes(&blocks).saturating_mul(program.snapshots as u64), ALIGN);
    (blocks, page.take(0, ALIGN), region.take(0, ALIGN))
}
