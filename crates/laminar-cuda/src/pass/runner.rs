//! Launches a pass's stages: as a CUDA graph, as one kernel, or one at a time.
//!
//! The launches are sound because the program is certified: its tiles touch only the layout, whose every address
//! `Memory` maps into an allocation. A `Pass` has been checked against what that assumes of the rows.
#![allow(unsafe_code)]

use std::ops::Range;

use laminar_check::Certified;
use laminar_cpu::Offloading;
use laminar_ir::{BoundStage, EngineError, Exchange, ScratchMap, Target, bind};
use laminar_runtime::{Candidate, Link, Pass, PassLimits};

use super::exchange::{self, Exchanger};
use super::graphs::{Graphs, Shape};
use super::picks::Picker;
use super::schedule::{self, Load};
use crate::codegen::method::Method;
use crate::codegen::source::{Source, WORKSPACE_BYTES};
use crate::codegen::tables::{self, RowRecord, Share};
use crate::gpu::{Command, Gpu, GpuError, Graph, Kernel, Launch, Place};
use crate::memory::Memory;
use crate::settings::Distrusted;

/// The words at the start of a pass's upload: the status, and padding that aligns what follows.
const STATUS_WORDS: usize = 4;

/// A program's kernels on a GPU, with room for their tables. All that is still to be allocated is the layout.
pub(crate) struct Kernels {
    pub stages: Vec<BoundStage>,
    methods: Vec<Method>,
    /// For each step of each stage, the number of its function.
    functions: Vec<Vec<usize>>,
    run_stages: Kernel,
    picker: Picker,
    exchanger: Option<Exchanger>,
    /// Where the stages' records start.
    records_address: u64,
    record_bytes: u64,
    /// Where a pass's upload goes. Its first word is the status, which a kernel that fails sets, and the picks lie before it.
    upload_address: u64,
}

impl Kernels {
    /// One rank of several needs a `link` to the others.
    pub fn new(
        gpu: &mut dyn Gpu,
        certified: &Certified,
        distrusted: Distrusted,
        link: Option<&Link>,
    ) -> Result<Self, GpuError> {
        // First, since the other ranks wait for this one to join.
        link.map(|link| exchange::join(gpu, link)).transpose()?;
        let program = certified.program();
        let layout = certified.layout();
        let stages = bind(program, layout);
        let methods = Method::of_stages(&stages, layout.numerics, distrusted);
        let Source { text, functions } = Source::of(&stages, &methods, layout.numerics)?;
        let module = gpu.load(&text)?;
        // The driver may load a kernel only when it is first asked for, so all are found here.
        let run_stages = gpu.kernel(module, "run_stages")?;
        gpu.set_shared_bytes(run_stages, WORKSPACE_BYTES)?;
        let picker = Picker::new(gpu, module, program, !distrusted.picks)?;
        let area = layout.scratch(program).exchange;
        let exchanger = link.map(|link| Exchanger::new(gpu, module, link.clone(), area, program.packing.may_round()));
        let exchanger = exchanger.transpose()?;

        let record_bytes = tables::stage_bytes(&stages) as u64;
        let records_address = gpu.allocate(record_bytes * stages.len() as u64, Place::Device)?;
        let table_bytes = PassLimits::of(certified).table_entries() * size_of::<u64>();
        let upload_bytes = 4 * first_row_word(stages.len()) + program.max_rows * size_of::<RowRecord>() + table_bytes;
        let pick_bytes = Picker::max_bytes(program) as u64;
        let upload_address = gpu.allocate(pick_bytes + upload_bytes as u64, Place::Device)? + pick_bytes;
        Ok(Self {
            stages,
            methods,
            functions,
            run_stages,
            picker,
            exchanger,
            records_address,
            record_bytes,
            upload_address,
        })
    }
}

pub(crate) struct Runner {
    pub gpu: Box<dyn Gpu>,
    pub memory: Memory,
    pub kernels: Kernels,
    /// For each stage, what it exchanges.
    exchanges: Vec<Option<Exchange>>,
    scratch: ScratchMap,
    blocks: usize,
    max_rows: usize,
    /// The most rows in a run of flash attention.
    run_rows: usize,

    /// What a pass uploads: the status, each stage's share, each stage's counter, the rows and the page tables.
    upload: Vec<u32>,
    /// The first stage of the pass's step, and the share of each stage that the pass runs.
    first: usize,
    shares: Vec<Share>,
    graphs: Graphs,
}

impl Runner {
    pub fn new(
        mut gpu: Box<dyn Gpu>,
        certified: &Certified,
        kernels: Kernels,
        memory: Memory,
    ) -> Result<Self, GpuError> {
        let program = certified.program();
        let Kernels { stages, functions, methods, records_address, .. } = &kernels;
        let records = tables::stages(stages, functions, methods, &memory, gpu.facts().cache_bytes)?;
        // SAFETY: there is a record's room for each stage.
        unsafe { gpu.upload(*records_address, &records) }?;
        Ok(Self {
            exchanges: stages.iter().map(BoundStage::exchange).collect(),
            scratch: certified.layout().scratch(program),
            blocks: program.target.sites() / Target::SITES_OF_MULTIPROCESSOR,
            max_rows: program.max_rows,
            run_rows: schedule::run_rows(stages),
            upload: Vec::new(),
            first: 0,
            shares: Vec::new(),
            graphs: Graphs::default(),
            gpu,
            memory,
            kernels,
        })
    }

    /// Uploads the tables of a pass, which must have been admitted for this program.
    pub fn begin(&mut self, pass: &Pass) -> Result<(), GpuError> {
        let Kernels { stages, methods, upload_address, .. } = &self.kernels;
        let runs = tables::run_starts(pass, self.run_rows).count();
        let sequences = pass.sequences().len();
        let load = Load { size: pass.size(), runs, sequences, max_rows: self.max_rows, blocks: self.blocks };
        let step = pass.cut().range_in(stages, |stage| stage.cut);
        self.first = step.start;
        self.shares.clear();
        self.shares.extend(schedule::shares(stages, methods, step, load));

        self.upload.clear();
        self.upload.extend([0; STATUS_WORDS]);
        self.upload.extend(self.shares.iter().flat_map(|share| bytemuck::cast::<_, [u32; 4]>(*share)));
        self.upload.resize(first_counter_word(stages.len()), 0);
        self.upload.extend(self.shares.iter().map(|share| u32::from(share.blocks)));
        self.upload.resize(first_row_word(stages.len()), 0);
        tables::append_rows(pass, self.run_rows, &self.memory, *upload_address, &mut self.upload);
        // SAFETY: there is room for the most rows and the longest tables.
        unsafe { self.gpu.upload(*upload_address, bytemuck::cast_slice(&self.upload)) }
    }

    /// The stages that the pass runs.
    pub fn running(&self) -> Range<usize> {
        self.first..self.first + self.shares.len()
    }

    /// The address of a word of the pass's upload.
    fn uploaded(&self, word: usize) -> u64 {
        self.kernels.upload_address + 4 * word as u64
    }

    fn row_table(&self) -> u64 {
        self.uploaded(first_row_word(self.kernels.stages.len()))
    }

    /// A launch of `blocks` that runs `stages`, with the address of their counters or 0. `launch.cu` has its `Args`.
    fn launch(&self, stages: Range<usize>, blocks: usize, counters: u64) -> Launch {
        let args = [
            self.kernels.records_address + stages.start as u64 * self.kernels.record_bytes,
            self.uploaded(STATUS_WORDS) + ((stages.start - self.first) * size_of::<Share>()) as u64,
            self.row_table(),
            self.memory.scratch(self.scratch.sites as usize),
            self.scratch.site * Target::SITES_OF_MULTIPROCESSOR as u64,
            stages.len() as u64,
            counters,
            self.uploaded(0),
        ];
        Launch { kernel: self.kernels.run_stages, blocks, args }
    }

    /// What runs the stage number `index`, in order.
    fn commands(&self, index: usize) -> Vec<Command> {
        let share = self.shares[index - self.first];
        match (&self.kernels.exchanger, &self.exchanges[index]) {
            (Some(exchanger), Some(exchange)) => exchanger.commands(&self.memory, exchange, share.rows.into()),
            _ => vec![Command::Launch(self.launch(index..index + 1, share.blocks.into(), 0))],
        }
    }

    pub fn run_stage(&mut self, index: usize) -> Result<(), GpuError> {
        // SAFETY: see the top of this file.
        self.commands(index).into_iter().try_for_each(|command| unsafe {
            match command {
                Command::Launch(launch) => self.gpu.launch(launch, false),
                Command::Transfer(transfer) => self.gpu.transfer(transfer),
            }
        })
    }

    pub fn run_graph(&mut self) -> Result<(), GpuError> {
        let graph = self.graph()?;
        // SAFETY: see the top of this file.
        unsafe { self.gpu.replay(graph) }
    }

    /// The graph of the pass, which is recorded unless a recent pass had its shape.
    fn graph(&mut self) -> Result<Graph, GpuError> {
        let exchanged_rows =
            |share: &Share, exchange: &Option<_>| if exchange.is_some() { share.rows.into() } else { 0 };
        let of_stage = |(share, exchange)| (Share::block_range(share), exchanged_rows(share, exchange));
        let exchanges = &self.exchanges[self.running()];
        let shape = Shape { first: self.first, stages: self.shares.iter().zip(exchanges).map(of_stage).collect() };
        if let Some(graph) = self.graphs.find(&shape) {
            return Ok(graph);
        }
        let assigned = Vec::from_iter(self.shares.iter().map(Share::block_range));
        let mut predecessors = schedule::predecessors(&self.kernels.stages, self.first, &assigned, self.blocks);
        // Exchanges share their area, and every rank must make them in one order.
        let exchanging = Vec::from_iter((0..exchanges.len()).filter(|index| exchanges[*index].is_some()));
        for pair in exchanging.windows(2) {
            predecessors[pair[1]].push(pair[0]);
        }
        let stages = self.running().map(|index| self.commands(index)).zip(predecessors).collect();
        self.graphs.record(&mut *self.gpu, shape, stages)
    }

    /// Waits until every rank has the graph of the pass, or has no need of one. The driver may wait for other GPUs while it
    /// records a graph, so none of them may be waiting in a transfer by then.
    pub fn meet_ranks(&mut self, needs_graph: bool) -> Result<(), GpuError> {
        let is_rank = self.kernels.exchanger.is_some();
        let outcome = if is_rank && needs_graph { self.graph().map(drop) } else { Ok(()) };
        self.kernels.exchanger.as_ref().map_or(Ok(()), |exchanger| exchanger.agree(outcome))
    }

    pub fn run_as_one_kernel(&mut self) -> Result<(), GpuError> {
        let counters = self.uploaded(first_counter_word(self.kernels.stages.len()));
        // SAFETY: see the top of this file.
        unsafe { self.gpu.launch(self.launch(self.running(), self.blocks, counters), true) }
    }

    /// Picks the tokens that the rows of `pass` ask for, and waits for it.
    pub fn finish(&mut self, pass: &Pass) -> Result<(), GpuError> {
        let addresses = [self.memory.scratch(self.scratch.logits as usize), self.row_table(), self.uploaded(0)];
        // SAFETY: these are the pass's, and `Kernels::new` made room for the picks before the status.
        let status = unsafe { self.kernels.picker.finish(&mut *self.gpu, pass, addresses) }?;
        if status == 0 { Ok(()) } else { Err(GpuError::Stalled) }
    }

    pub fn best(&self, n: usize) -> Option<u32> {
        self.kernels.picker.best(n)
    }

    pub fn candidates(&self, n: usize) -> Option<&[Candidate]> {
        self.kernels.picker.candidates(n)
    }
}

impl Offloading for Runner {
    fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), EngineError> {
        let from = self.memory.locate(address, bytes.len() as u64)?;
        // SAFETY: the range has been checked to lie in one allocation.
        Ok(unsafe { self.gpu.download(from, bytes) }?)
    }

    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<(), EngineError> {
        let to = self.memory.locate(address, bytes.len() as u64)?;
        // SAFETY: as above.
        Ok(unsafe { self.gpu.upload(to, bytes) }?)
    }

    fn stage_weights(&mut self, offset: u64, bytes: &[u8]) -> Result<(), EngineError> {
        let to = self.memory.in_staging(offset, bytes.len() as u64);
        // SAFETY: as above.
        Ok(unsafe { self.gpu.upload(to, bytes) }?)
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
