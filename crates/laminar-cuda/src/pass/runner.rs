//! Launches a pass's stages: as a CUDA graph, as one kernel, or one at a time.
//!
//! The launches are sound because the program is certified: its tiles touch only the layout, whose every address
//! `Memory` maps into an allocation. A `Pass` has been checked against what that assumes of the rows.
#![allow(unsafe_code)]

use std::ops::Range;

use laminar_check::Certified;
use laminar_ir::{ActivationFormat, BoundStage, Exchange, OperandFormat, PassSize, ScratchMap, bind};
use laminar_runtime::{Link, Pass, PassLimits};

use super::exchange::Exchanger;
use super::schedule;
use super::tensor_cores::TensorCores;
use crate::codegen::products::Products;
use crate::codegen::source::Source;
use crate::codegen::tables::{self, NOT_FINITE, RowRecord};
use crate::gpu::{Gpu, GpuError, Graph, Kernel, Launch, Place};
use crate::memory::{Memory, Placement};
use crate::settings::GpuSettings;

/// Shapes of pass whose graphs are kept.
const MAX_GRAPHS: usize = 64;
/// The words at the start of a pass's upload: the status, and one past the pass's highest position.
const STATUS_WORDS: usize = 2;

/// All that a pass's launches depend on.
#[derive(Clone, Copy, Default, PartialEq)]
struct PassShape {
    rows: usize,
    head_rows: usize,
    /// The most parts of any stage's reduction axis.
    parts: usize,
    /// Whether any row is content with the likeliest token.
    is_greedy: bool,
}

/// A part of a pass: stages that are replayed, or a stage at which the ranks meet.
#[derive(Clone, Copy)]
enum Piece {
    Graph(Graph),
    Exchange(usize),
}

pub(crate) struct Runner {
    /// Ahead of the GPU, so that it is dropped first.
    exchanger: Option<Exchanger>,
    /// For each stage, what it exchanges.
    exchanges: Vec<Option<Exchange>>,
    pub gpu: Box<dyn Gpu>,
    pub memory: Memory,
    pub stages: Vec<BoundStage>,
    scratch: ScratchMap,
    site_count: usize,
    logits_width: usize,

    tensor_cores: Option<TensorCores>,
    /// The fewest rows that the tensor cores are used for.
    tensor_rows: usize,
    products: Vec<Products>,
    stage_kernels: Vec<Kernel>,
    whole_pass: Kernel,
    argmax: Kernel,

    /// Where the stages' records start.
    records_address: u64,
    record_bytes: u64,
    /// Where the likeliest token of each row of the head goes. The pass's upload follows in the same allocation.
    best_address: u64,
    /// Where the pass's upload goes. Its first word is the status, which a kernel that fails sets.
    upload_address: u64,
    /// What a pass uploads: the status, each stage's sites, each stage's counter, the rows and the page tables.
    upload: Vec<u32>,
    /// The likeliest token of each row of the head, or `NOT_FINITE`, if the last pass was greedy.
    best: Vec<u32>,

    size: PassSize,
    shape: PassShape,
    /// The sites of each stage that the pass runs.
    assigned_sites: Vec<Range<usize>>,
    /// From the least recently used.
    graphs: Vec<(PassShape, Vec<Piece>)>,
}

impl Runner {
    pub fn new(
        mut gpu: Box<dyn Gpu>,
        certified: &Certified,
        weights: &[u8],
        settings: &GpuSettings,
        link: Option<&Link>,
    ) -> Result<Self, GpuError> {
        // First, since the other ranks wait for this one to join.
        // SAFETY: here and in `Runner`, the result is dropped before the GPU.
        let link = link.map(|link| unsafe { gpu.join(link) }).transpose()?;
        let program = certified.program();
        let layout = certified.layout();
        let stages = bind(program, layout);
        let source = Source::of(&stages, layout.numerics)?;
        let module = gpu.load(&source.text)?;
        let stage_kernels =
            source.functions.iter().map(|n| gpu.kernel(module, &format!("stage_{n}"))).collect::<Result<_, _>>()?;

        let products = Products::of_stages(&stages);
        let is_fast = layout.numerics.activations != ActivationFormat::F32;
        let tensor_cores = if is_fast && gpu.facts().has_gemm && settings.tensor_rows <= program.max_rows {
            Some(TensorCores::new(&mut *gpu, module, &source.formats, &stages, &products, program.max_rows)?)
        } else {
            None
        };
        let record_bytes = tables::stage_bytes(&stages) as u64;
        let records_address = gpu.allocate(record_bytes * stages.len() as u64, Place::Device)?;
        let best_bytes = 4 * program.max_rows.next_multiple_of(2);
        let table_bytes = PassLimits::of(certified).table_entries() * size_of::<u64>();
        let upload_bytes = 4 * first_row_word(stages.len()) + program.max_rows * size_of::<RowRecord>() + table_bytes;
        let best_address = gpu.allocate((best_bytes + upload_bytes) as u64, Place::Device)?;

        let capacity = settings.capacity(gpu.free_bytes()?);
        let memory = Memory::new(&mut *gpu, &stages, layout, Placement::of(&stages, layout, capacity)?, weights)?;
        // SAFETY: there is a record's room for each stage.
        unsafe { gpu.upload(records_address, &tables::stages(&stages, &source.functions, &products, &memory)?) }?;
        let scratch = layout.scratch(program);
        Ok(Self {
            exchanger: link.map(|link| Exchanger::new(&mut *gpu, module, link, scratch.exchange)).transpose()?,
            exchanges: stages.iter().map(BoundStage::exchange).collect(),
            scratch,
            site_count: program.target.sites(),
            logits_width: program.logits,
            tensor_cores,
            tensor_rows: settings.tensor_rows,
            products,
            stage_kernels,
            whole_pass: gpu.kernel(module, "whole_pass")?,
            argmax: gpu.kernel(module, "argmax")?,
            records_address,
            record_bytes,
            best_address,
            upload_address: best_address + best_bytes as u64,
            upload: Vec::with_capacity(upload_bytes / 4),
            best: Vec::new(),
            size: PassSize::default(),
            shape: PassShape::default(),
            assigned_sites: Vec::with_capacity(stages.len()),
            graphs: Vec::new(),
            gpu,
            memory,
            stages,
        })
    }

    /// Uploads the tables of a pass, which must have been admitted for this program.
    pub fn begin(&mut self, pass: &Pass) -> Result<(), GpuError> {
        self.size = pass.size();
        let PassSize { rows, head_rows, positions } = self.size;
        let parts = self.stages.iter().map(|stage| stage.parts(self.size)).max().unwrap_or(1);
        let is_greedy = self.logits_width > 0 && pass.rows().iter().any(|row| row.logits && row.greedy);
        self.shape = PassShape { rows, head_rows, parts, is_greedy };
        self.assigned_sites.clear();
        // Only the head's stages, which come last, can have no tile.
        let assigned = schedule::assign_sites(&self.stages, self.site_count, self.size);
        self.assigned_sites.extend(assigned.take_while(|sites| !sites.is_empty()));

        self.upload.clear();
        self.upload.extend([0, positions as u32]);
        self.upload.extend(self.assigned_sites.iter().flat_map(|sites| [sites.start as u32, sites.len() as u32]));
        self.upload.extend(self.assigned_sites.iter().map(|sites| sites.len() as u32));
        self.upload.resize(first_row_word(self.stages.len()), 0);
        tables::append_rows(pass, &self.memory, self.upload_address, &mut self.upload);
        // SAFETY: `new` made room for the most rows and the longest tables.
        unsafe { self.gpu.upload(self.upload_address, bytemuck::cast_slice(&self.upload)) }
    }

    /// How many stages the pass runs.
    pub fn stage_count(&self) -> usize {
        self.assigned_sites.len()
    }

    /// Whether any pass can use the tensor cores.
    pub fn has_tensor_cores(&self) -> bool {
        self.tensor_cores.is_some()
    }

    /// Whether this pass does.
    pub fn uses_tensor_cores(&self) -> bool {
        self.has_tensor_cores() && self.shape.rows >= self.tensor_rows
    }

    /// The kernels' `Args`, from the stage `first_stage` on. `tile.cu` says what `count` and `more` are.
    fn args(&self, first_stage: usize, count: usize, more: u64) -> [u64; 8] {
        let record = self.records_address + first_stage as u64 * self.record_bytes;
        let rows = self.upload_address + 4 * first_row_word(self.stages.len()) as u64;
        let sites = self.memory.scratch(self.scratch.sites as usize);
        let row_counts = (self.shape.head_rows as u64) << 32 | self.shape.rows as u64;
        [record, rows, sites, self.scratch.site, row_counts, count as u64, more, self.upload_address]
    }

    /// `products` is the address of the stage's products from cuBLAS, or 0.
    fn launch_of(&self, stage: usize, products: u64) -> Launch {
        let sites = &self.assigned_sites[stage];
        Launch { kernel: self.stage_kernels[stage], blocks: sites.len(), args: self.args(stage, sites.start, products) }
    }

    pub fn run_stage(&mut self, index: usize) -> Result<(), GpuError> {
        let stage = &self.stages[index];
        let rows = stage.rows(self.size);
        if let (Some(exchanger), Some(exchange)) = (&self.exchanger, &self.exchanges[index]) {
            return exchanger.run(&mut *self.gpu, &self.memory, exchange, rows);
        }
        let products = match &self.tensor_cores {
            Some(cores) if rows >= self.tensor_rows => {
                cores.multiply(&mut *self.gpu, &self.memory, index, stage, &self.products[index], rows)?
            }
            _ => 0,
        };
        // SAFETY: see the top of this file.
        unsafe { self.gpu.launch(self.launch_of(index, products), false) }
    }

    pub fn run_graph(&mut self) -> Result<(), GpuError> {
        let pieces = match self.graphs.iter().position(|(shape, _)| *shape == self.shape) {
            Some(known) => self.graphs.remove(known).1,
            None => self.record_graphs()?,
        };
        let outcome = pieces.iter().try_for_each(|piece| match *piece {
            // SAFETY: see the top of this file.
            Piece::Graph(graph) => unsafe { self.gpu.replay(graph) },
            Piece::Exchange(stage) => self.run_stage(stage),
        });
        self.graphs.push((self.shape, pieces));
        outcome
    }

    /// Records the pieces of a pass of the present shape: a graph of all the stages between two exchanges.
    fn record_graphs(&mut self) -> Result<Vec<Piece>, GpuError> {
        if self.graphs.len() == MAX_GRAPHS {
            for piece in self.graphs.remove(0).1 {
                if let Piece::Graph(graph) = piece {
                    self.gpu.free_graph(graph)?;
                }
            }
        }
        let predecessors = schedule::predecessors(&self.stages, &self.assigned_sites, self.site_count);
        let mut pieces = Vec::new();
        let mut first = 0;
        for neighbours in self.exchanges[..self.stage_count()].chunk_by(|a, b| a.is_none() && b.is_none()) {
            if neighbours[0].is_some() {
                pieces.push(Piece::Exchange(first));
            } else {
                // Earlier pieces are done before this one starts.
                let in_piece = |stage: usize| predecessors[stage].iter().filter_map(|other| other.checked_sub(first));
                let launch = |stage: usize| (self.launch_of(stage, 0), in_piece(stage).collect());
                let launches = Vec::from_iter((first..first + neighbours.len()).map(launch));
                pieces.push(Piece::Graph(self.gpu.graph(&launches)?));
            }
            first += neighbours.len();
        }
        Ok(pieces)
    }

    pub fn run_as_one_kernel(&mut self) -> Result<(), GpuError> {
        let args = self.args(0, self.stage_count(), self.upload_address + 4 * STATUS_WORDS as u64);
        // SAFETY: see the top of this file.
        unsafe { self.gpu.launch(Launch { kernel: self.whole_pass, blocks: self.site_count, args }, true) }
    }

    /// Picks the likeliest token of each row of the head if any row is greedy, and waits for the pass.
    pub fn finish(&mut self) -> Result<(), GpuError> {
        if self.shape.is_greedy {
            let logits = self.memory.scratch(self.scratch.logits as usize);
            let stride = OperandFormat::Floats.stride(self.logits_width) as u64;
            let args = [logits, self.best_address, stride, self.logits_width as u64, 0, 0, 0, 0];
            // SAFETY: the logits and the likeliest tokens both have room for the most rows.
            unsafe { self.gpu.launch(Launch { kernel: self.argmax, blocks: self.shape.head_rows, args }, false) }?;
        }
        // One download brings the likeliest tokens and the status.
        self.best.resize((self.upload_address - self.best_address) as usize / 4 + 1, 0);
        // SAFETY: the status follows the likeliest tokens, in the same allocation.
        unsafe { self.gpu.download(self.best_address, bytemuck::cast_slice_mut(&mut self.best)) }?;
        let status = self.best.pop();
        self.best.truncate(if self.shape.is_greedy { self.shape.head_rows } else { 0 });
        if status == Some(0) {
            return Ok(());
        }
        Err(GpuError::Stalled)
    }

    /// The likeliest token of row `n` of the head, if the last pass was greedy and the row's logits are finite.
    pub fn best(&self, n: usize) -> Option<u32> {
        self.best.get(n).copied().filter(|token| *token != NOT_FINITE)
    }
}

/// The word of a pass's upload at which its rows start.
fn first_row_word(stages: usize) -> usize {
    (STATUS_WORDS + 3 * stages).next_multiple_of(2)
}
