//! The whole lowered step: kinds, and each cut's binding to one.

use std::collections::BTreeSet;

use laminar_formats::Format;
use laminar_model::{Quant, Rope};
use serde::{Deserialize, Serialize};

use crate::{ActivationFormat, Constant, Cut, EngineError, Identity, MemorySpace, Port, SpatialProgram, TpManifest};

/// The rows of a full chunk of prefill.
pub const PREFILL_CHUNK: usize = 256;

/// One lowered and certified program that serves every layer of its kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerKind {
    /// Unique in the model: the mixer, then what sets it apart, as in `attention, window 512`.
    pub name: String,
    /// The layer it was lowered from, whose tensor names it uses.
    pub representative: usize,
    /// That layer's cut.
    pub identity: Identity,
    /// The stages.
    pub program: SpatialProgram,
    /// How tensor parallelism splits its weights. `None` if the model is whole.
    pub tp: Option<TpManifest>,
    /// Names of the state that outlives a step, allocated once for a sequence.
    pub carried: BTreeSet<String>,
}

/// What a program is lowered for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Target {
    /// A CPU, whose sites are this many threads.
    Cpu(usize),
    /// An NVIDIA GPU, with this many multiprocessors.
    Cuda(usize),
    /// A GPU under Metal, Vulkan or DirectX, whose sites are this many workgroups.
    Wgpu(usize),
}

impl Target {
    /// How many tiles a GPU's multiprocessor may run side by side, each as a site with scratch of its own.
    pub const SITES_OF_MULTIPROCESSOR: usize = 4;

    /// Each rank's share of it: a CPU's threads are shared out, and each rank has a GPU of its own.
    #[must_use]
    pub fn share(self, ranks: usize) -> Self {
        if let Self::Cpu(threads) = self { Self::Cpu((threads / ranks.max(1)).max(1)) } else { self }
    }

    /// How many sites run tiles at once.
    pub fn sites(self) -> usize {
        match self {
            Self::Cpu(sites) | Self::Wgpu(sites) => sites,
            Self::Cuda(multiprocessors) => multiprocessors.saturating_mul(Self::SITES_OF_MULTIPROCESSOR),
        }
    }

    /// The rows of a pass, where a CPU's would have `cpu_rows`. A GPU needs twice the chunk of prefill to fill it.
    pub fn pass_rows(self, cpu_rows: usize) -> usize {
        match self {
            Self::Cpu(_) => cpu_rows,
            Self::Cuda(_) | Self::Wgpu(_) => (cpu_rows + PREFILL_CHUNK).min(Program::MAX_ROWS),
        }
    }
}

/// How weights, and the activations that meet them, are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Packing {
    /// How a checkpoint of floats is quantised at load.
    pub quant: Option<Quant>,
    /// What quantised matrices are multiplied by.
    pub activations: ActivationFormat,
}

impl Packing {
    /// This packing.
    pub fn new(quant: Option<Quant>, activations: ActivationFormat) -> Self {
        Self { quant, activations }
    }

    /// Whether a matrix in `format` is multiplied by blocks and not by floats.
    pub fn takes_blocks(self, format: Format) -> bool {
        self.activations == ActivationFormat::Int8 && format.block_len() > 1 && !format.is_scaled_fp8()
    }

    /// Whether the inputs of the other matrices may be rounded to bf16.
    pub fn may_round(self) -> bool {
        self.activations != ActivationFormat::F32
    }
}

/// One cut: a kind's program, and a table of its own constants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// Which cut.
    pub cut: Cut,
    /// A layer's index into [`Program::kinds`]. Every other cut has a program of its own, in [`Program::ends`].
    pub kind: usize,
    /// For each of the program's constants, its index into [`Program::tensors`].
    pub constants: Vec<usize>,
}

/// The whole lowered step: the embedding, each layer bound to its kind, and the head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Program {
    /// What it is lowered for.
    pub target: Target,
    /// How weights and activations are held.
    pub packing: Packing,
    /// The most rows that a pass may hold.
    pub max_rows: usize,
    /// The snapshots of sliding windows and recurrent state that each region has room for. All sequences share them.
    pub snapshots: usize,
    /// The width of the residual stream.
    pub width: usize,
    /// How many token ids it takes. A program that reads no tokens takes only 0.
    pub vocab: usize,
    /// How many positions its learned position embeddings have, if it has any.
    pub position_limit: Option<usize>,
    /// How many logits a row has: 0 if the head gives only other outputs.
    pub logits: usize,
    /// Its other inputs and outputs.
    pub ports: Vec<Port>,
    /// The embedding's program, then the head's, and then those of any draft step.
    pub ends: Vec<LayerKind>,
    /// The kinds of layer, in order of first use.
    pub kinds: Vec<LayerKind>,
    /// The embedding, the layers and the head, in the order that they run, and then the cuts of any draft step.
    pub cuts: Vec<Binding>,
    /// Every constant.
    pub tensors: Vec<Constant>,
    /// Every RoPE table.
    pub ropes: Vec<Rope>,
}

impl Program {
    /// The most rows that a pass of a language model is given.
    pub const MAX_ROWS: usize = 1 << 13;
    /// The most rows that any pass may hold. A vision tower takes all the patches of an image in one.
    pub const ROW_LIMIT: usize = u16::MAX as usize;

    /// The rows of a pass in which all but one of `sequences` decode, and a prompt advances by a full chunk of prefill.
    pub fn rows_for(sequences: usize) -> usize {
        sequences.saturating_sub(1).saturating_add(PREFILL_CHUNK).min(Self::MAX_ROWS)
    }

    /// A program with no cuts yet, for passes to fill.
    pub fn new(target: Target, packing: Packing, max_rows: usize) -> Self {
        Self {
            target,
            packing,
            max_rows,
            snapshots: 0,
            width: 0,
            vocab: 0,
            position_limit: None,
            logits: 0,
            ports: Vec::new(),
            ends: Vec::new(),
            kinds: Vec::new(),
            cuts: Vec::new(),
            tensors: Vec::new(),
            ropes: Vec::new(),
        }
    }

    /// The [`ends`](Self::ends), and then each kind of layer.
    pub fn all_kinds(&self) -> impl Iterator<Item = &LayerKind> {
        self.ends.iter().chain(&self.kinds)
    }

    /// Refuses a number of rows or of sites so far above any use that the sizes of scratch could overflow.
    pub fn check_limits(&self) -> Result<(), EngineError> {
        EngineError::check_count("the number of rows in a pass", self.max_rows, Self::ROW_LIMIT)?;
        EngineError::check_count("one more than the number of snapshots", self.snapshots.saturating_add(1), 65)?;
        EngineError::check_count("the number of threads", self.target.sites(), 1 << 10)
    }

    /// The same, with room for this many snapshots.
    #[must_use]
    pub fn with_snapshots(self, snapshots: usize) -> Self {
        Self { snapshots, ..self }
    }

    /// How many layers the step has.
    pub fn layers(&self) -> usize {
        self.cuts.iter().filter(|binding| matches!(binding.cut, Cut::Layer(_))).count()
    }

    /// Whether it has a draft step, for multi-token prediction.
    pub fn has_draft_step(&self) -> bool {
        self.cuts.last().is_some_and(|binding| binding.cut == Cut::DraftHead)
    }

    /// The inputs of `step`, each with its index in [`ports`](Self::ports).
    #[doc(hidden)]
    pub fn inputs_of(&self, step: Cut) -> impl Iterator<Item = (usize, &Port)> {
        self.ports.iter().enumerate().filter(move |(_, port)| port.is_input && port.step == step)
    }

    /// The kind that `binding` runs.
    pub fn kind_of(&self, binding: &Binding) -> &LayerKind {
        match binding.cut {
            Cut::Layer(_) => &self.kinds[binding.kind],
            _ => &self.ends[binding.kind],
        }
    }

    /// The layer that fills the shared KV cache `name`, and the entry of its state that holds it.
    pub fn shared_cache(&self, name: &str) -> Option<(usize, usize)> {
        self.cuts.iter().find_map(|binding| {
            let Cut::Layer(layer) = binding.cut else { return None };
            let buffer = self.kinds.get(binding.kind)?.program.buffers.iter().find(|buffer| buffer.tensor == name)?;
            if let MemorySpace::State(slot) = buffer.space { Some((layer, slot)) } else { None }
        })
    }

    /// The layers of the kind at index `kind`.
    pub fn layers_of(&self, kind: usize) -> Vec<usize> {
        let layer = |binding: &Binding| if let Cut::Layer(i) = binding.cut { Some(i) } else { None };
        self.cuts.iter().filter(|binding| binding.kind == kind).filter_map(layer).collect()
    }
}
