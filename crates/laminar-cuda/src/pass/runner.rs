//! Launches a pass's stages: as a CUDA graph, as one kernel, or one at a time.
//!
//! The launches are sound because the program is certified: its tiles touch only the layout, whose every address
//! `Memory` maps into an allocation. A `Pass` has been checked against what that assumes of the rows.
#![allow(unsafe_code)]

use std::ops::Range;

use laminar_check::Certified;
use laminar_ir::{BoundStage, Exchange, OperandFormat, ScratchMap, Target, bind};
use laminar_runtime::{Link, Pass, PassLimits};

use super::exchange::Exchanger;
use super::schedule::{self, Load};
use crate::codegen::method::Method;
use crate::codegen::source::{Source, WORKSPACE_BYTES};
use crate::codegen::tables::{self, NOT_FINITE, RowRecord, Share};
use crate::gpu::{Gpu, GpuError, Graph, Kernel, Launch, Place};
use crate::memory::{Memory, Placement};
use crate::settings::GpuSettings;

/// Shapes of pass whose graphs are kept.
const MAX_GRAPHS: usize = 64;
/// The words at the start of a pass's upload: the status, and padding that aligns what follows.
const STATUS_WORDS: usize = 4;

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
    methods: Vec<Method>,
    scratch: ScratchMap,
    blocks: usize,
    max_rows: usize,
    /// The most rows in a run of flash attention.
    run_rows: usize,
    logits_width: usize,

    run_stages: Kernel,
    argmax: Kernel,

    /// Where the stages' records start.
    records_address: u64,
    record_bytes: u64,
    /// Where the likeliest token of each row of the head goes. The pass's upload follows in the same allocation.
    best_address: u64,
    /// Where the pass's upload goes. Its first word is the status, which a kernel that fails sets.
    upload_address: u64,
    /// What a pass uploads: the status, each stage's share, each stage's counter, the rows and the page tables.
    upload: Vec<u32>,
    /// The likeliest token of each row of the head, or `NOT_FINITE`, if the last pass was greedy.
    best: Vec<u32>,

    /// The share of each stage that the pass runs.
    shares: Vec<Share>,
    /// The rows of the head whose likeliest tokens are to be picked: all of them, or none.
    greedy_rows: usize,
    /// By the blocks of each stage, which are all that a pass's launches depend on. From the least recently used.
    graphs: Vec<(Vec<Range<usize>>, Vec<Piece>)>,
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
        let methods = Method::of_stages(&stages, layout.numerics);
        let source = Source::of(&stages, &methods, layout.numerics)?;
        let module = gpu.load(&source.text)?;
        // Before free memory is read, since the driver may load a kernel only when it is first asked for.
        let run_stages = gpu.kernel(module, "run_stages")?;
        let argmax = gpu.kernel(module, "argmax")?;
        gpu.set_shared_bytes(run_stages, WORKSPACE_BYTES)?;
        gpu.set_shared_bytes(argmax, WORKSPACE_BYTES)?;

        let record_bytes = tables::stage_bytes(&stages) as u64;
        let records_address = gpu.allocate(record_bytes * stages.len() as u64, Place::Device)?;
        let best_bytes = 4 * program.max_rows.next_multiple_of(4);
        let table_bytes = PassLimits::of(certified).table_entries() * size_of::<u64>();
        let upload_bytes = 4 * first_row_word(stages.len()) + program.max_rows * size_of::<RowRecord>() + table_bytes;
        let best_address = gpu.allocate((best_bytes + upload_bytes) as u64, Place::Device)?;

        let capacity = settings.capacity(gpu.free_bytes()?);
        let memory = Memory::new(&mut *gpu, &stages, layout, Placement::of(&stages, layout, capacity)?, weights)?;
        // SAFETY: there is a record's room for each stage.
        unsafe { gpu.upload(records_address, &tables::stages(&stages, &source.functions, &methods, &memory)?) }?;
        let scratch = layout.scratch(program);
        let attentions = stages.iter().filter(|stage| stage.reduction.is_some());
        Ok(Self {
            exchanger: link.map(|link| Exchanger::new(&mut *gpu, module, link, scratch.exchange)).transpose()?,
            exchanges: stages.iter().map(BoundStage::exchange).collect(),
            scratch,
            blocks: gpu.facts().multiprocessors,
            max_rows: program.max_rows,
            run_rows: attentions.map(|stage| stage.tile_rows).min().unwrap_or(program.max_rows),
            logits_width: program.logits,
            methods,
            run_stages,
            argmax,
            records_address,
            record_bytes,
            best_address,
            upload_address: best_address + best_bytes as u64,
            upload: Vec::with_capacity(upload_bytes / 4),
            best: Vec::new(),
            shares: Vec::with_capacity(stages.len()),
            greedy_rows: 0,
            graphs: Vec::new(),
            gpu,
            memory,
            stages,
        })
    }

    /// Uploads the tables of a pass, which must have been admitted for this program.
    pub fn begin(&mut self, pass: &Pass) -> Result<(), GpuError> {
        let size = pass.size();
        let is_greedy = self.logits_width > 0 && pass.rows().iter().any(|row| row.logits && row.greedy);
        self.greedy_rows = if is_greedy { size.head_rows } else { 0 };
        let runs = tables::run_starts(pass, self.run_rows).count();
        let load = Load { size, runs, max_rows: self.max_rows, blocks: self.blocks };
        self.shares.clear();
        self.shares.extend(schedule::shares(&self.stages, &self.methods, load));

        self.upload.clear();
        self.upload.extend([0; STATUS_WORDS]);
        self.upload.extend(self.shares.iter().flat_map(|share| bytemuck::cast::<_, [u32; 4]>(*share)));
        self.upload.resize(first_counter_word(self.stages.len()), 0);
        self.upload.extend(self.shares.iter().map(|share| u32::from(share.blocks)));
        self.upload.resize(first_row_word(self.stages.len()), 0);
        tables::append_rows(pass, self.run_rows, &self.memory, self.upload_address, &mut self.upload);
        // SAFETY: `new` made room for the most rows and the longest tables.
        unsafe { self.gpu.upload(self.upload_address, bytemuck::cast_slice(&self.upload)) }
    }

    /// How many stages the pass runs.
    pub fn stage_count(&self) -> usize {
        self.shares.len()
    }

    /// The address of a word of the pass's upload.
    fn uploaded(&self, word: usize) -> u64 {
        self.upload_address + 4 * word as u64
    }

    /// A launch of `blocks` that runs `stages`, with the address of their counters or 0. `launch.cu` has its `Args`.
    fn launch(&self, stages: Range<usize>, blocks: usize, counters: u64) -> Launch {
        let args = [
            self.records_address + stages.start as u64 * self.record_bytes,
            self.uploaded(STATUS_WORDS) + (stages.start * size_of::<Share>()) as u64,
            self.uploaded(first_row_word(self.stages.len())),
            self.memory.scratch(self.scratch.sites as usize),
            self.scratch.site * Target::SITES_OF_MULTIPROCESSOR as u64,
            stages.len() as u64,
            counters,
            self.upload_address,
        ];
        Launch { kernel: self.run_stages, blocks, args }
    }

    fn launch_of(&self, stage: usize) -> Launch {
        self.launch(stage..stage + 1, self.shares[stage].blocks.into(), 0)
    }

    pub fn run_stage(&mut self, index: usize) -> Result<(), GpuError> {
        if let (Some(exchanger), Some(exchange)) = (&self.exchanger, &self.exchanges[index]) {
            return exchanger.run(&mut *self.gpu, &self.memory, exchange, self.shares[index].rows.into());
        }
        // SAFETY: see the top of this file.
        unsafe { self.gpu.launch(self.launch_of(index), false) }
    }

    pub fn run_graph(&mut self) -> Result<(), GpuError> {
        let assigned = Vec::from_iter(self.shares.iter().map(Share::block_range));
        let pieces = match self.graphs.iter().position(|(known, _)| *known == assigned) {
            Some(known) => self.graphs.remove(known).1,
            None => self.record_graphs(&assigned)?,
        };
        let outcome = pieces.iter().try_for_each(|piece| match *piece {
            // SAFETY: see the top of this file.
            Piece::Graph(graph) => unsafe { self.gpu.replay(graph) },
            Piece::Exchange(stage) => self.run_stage(stage),
        });
        self.graphs.push((assigned, pieces));
        outcome
    }

    /// Records the pieces of a pass whose stages have the `assigned` blocks: a graph of all the stages between two exchanges.
    fn record_graphs(&mut self, assigned: &[Range<usize>]) -> Result<Vec<Piece>, GpuError> {
        if self.graphs.len() == MAX_GRAPHS {
            for piece in self.graphs.remove(0).1 {
                if let Piece::Graph(graph) = piece {
                    self.gpu.free_graph(graph)?;
                }
            }
        }
        let predecessors = schedule::predecessors(&self.stages, assigned, self.blocks);
        let mut pieces = Vec::new();
        let mut first = 0;
        for neighbours in self.exchanges[..self.stage_count()].chunk_by(|a, b| a.is_none() && b.is_none()) {
            if neighbours[0].is_some() {
                pieces.push(Piece::Exchange(first));
            } else {
                // Earlier pieces are done before this one starts.
                let in_piece = |stage: usize| predecessors[stage].iter().filter_map(|other| other.checked_sub(first));
                let launch = |stage: usize| (self.launch_of(stage), in_piece(stage).collect());
                let launches = Vec::from_iter((first..first + neighbours.len()).map(launch));
                pieces.push(Piece::Graph(self.gpu.graph(&launches)?));
            }
            first += neighbours.len();
        }
        Ok(pieces)
    }

    pub fn run_as_one_kernel(&mut self) -> Result<(), GpuError> {
        let counters = self.uploaded(first_counter_word(self.stages.len()));
        // SAFETY: see the top of this file.
        unsafe { self.gpu.launch(self.launch(0..self.stage_count(), self.blocks, counters), true) }
    }

    /// Picks the likeliest token of each row of the head if any row is greedy, and waits for the pass.
    pub fn finish(&mut self) -> Result<(), GpuError> {
        if self.greedy_rows > 0 {
            let logits = self.memory.scratch(self.scratch.logits as usize);
            let stride = OperandFormat::Floats.stride(self.logits_width) as u64;
            let args = [logits, self.best_address, stride, self.logits_width as u64, 0, 0, 0, 0];
            // SAFETY: the logits and the likeliest tokens both have room for the most rows.
            unsafe { self.gpu.launch(Launch { kernel: self.argmax, blocks: self.greedy_rows, args }, false) }?;
        }
        // One download brings the likeliest tokens and the status.
        self.best.resize((self.upload_address - self.best_address) as usize / 4 + 1, 0);
        // SAFETY: the status follows the likeliest tokens, in the same allocation.
        unsafe { self.gpu.download(self.best_address, bytemuck::cast_slice_mut(&mut self.best)) }?;
        let status = self.best.pop();
        self.best.truncate(self.greedy_rows);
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

/// The word of a pass's upload at which the counters of its `stages` start.
fn first_counter_word(stages: usize) -> usize {
    STATUS_WORDS + stages * size_of::<Share>() / 4
}

/// The word at which its rows start.
fn first_row_word(stages: usize) -> usize {
    (first_counter_word(stages) + stages).next_multiple_of(2)
}
