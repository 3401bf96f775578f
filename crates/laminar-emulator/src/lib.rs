//! A [`Gpu`] for tests, which compiles CUDA source with the host's `c++` and runs each of its threads as a fiber.
//!
//! Lanes, warps, blocks and a graph's launches run in awkward orders, so that a missing barrier or dependency gives a
//! wrong result. Divergent barriers and misaligned loads end a launch with an error, and an access past an allocation's
//! last 256 bytes ends the process. It says nothing about speed, or about a GPU's weaker memory ordering.
#![allow(unsafe_code)]

mod block;
mod compile;
mod error;
mod fibers;
mod memory;
mod order;
mod ptx;
mod tensor_cores;

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use laminar_cuda::{Command, Element, Gemm, Gpu, GpuError, GpuFacts, Graph, Kernel, Launch, Module, Place, Transfer};
use laminar_runtime::Link;

use block::{Grid, Multiprocessor};
use compile::Source;
use error::failure;
use fibers::Code;
use memory::Memory;
use order::Shuffler;

/// What an emulator has been asked to do.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Counts {
    /// Calls of [`Gpu::launch`], cooperative ones too. A graph's launches are not counted.
    pub launches: AtomicU64,
    /// The launches that were cooperative.
    pub cooperative_launches: AtomicU64,
    /// Graphs replayed.
    pub replays: AtomicU64,
    /// Bytes uploaded.
    pub bytes_uploaded: AtomicU64,
    /// Calls of [`Gpu::transfer`]. A graph's transfers are not counted.
    pub transfers: AtomicU64,
    /// Bytes that transfers have sent to other GPUs.
    pub bytes_sent: AtomicU64,
    /// Bytes ever allocated in [`Place::Host`].
    pub bytes_on_host: AtomicU64,
}

/// An emulated GPU. All work is done by the time that its call returns.
pub struct Emulator {
    facts: GpuFacts,
    memory: Memory,
    modules: Vec<&'static Source>,
    kernels: Vec<LoadedKernel>,
    graphs: Vec<Option<Vec<Command>>>,
    /// The other emulators that it has joined.
    link: Option<Link>,
    multiprocessors: Vec<Multiprocessor>,
    shuffler: Shuffler,
    counts: Arc<Counts>,
    sources: Arc<Mutex<Vec<String>>>,
    /// Text of a source, and what the compiler reads in its place.
    miscompilation: Option<(&'static str, &'static str)>,
    runs_ptx: bool,
}

struct LoadedKernel {
    name: String,
    source: &'static Source,
    code: Code,
    is_optimised: bool,
}

impl Emulator {
    /// No GPU has this compute capability, so for it NVRTC stops at the PTX of the oldest that is supported.
    pub const PTX_CAPABILITY: (u32, u32) = (8, 1);

    /// A GPU with `memory` bytes, whose blocks have `threads` threads.
    ///
    /// # Panics
    /// If `threads` is not a power of two from 64 to 256.
    pub fn new(multiprocessors: usize, threads: usize, memory: u64) -> Self {
        assert!(threads.is_power_of_two() && (64..=256).contains(&threads), "a block cannot have {threads} threads");
        Self {
            facts: GpuFacts {
                name: "emulator".into(),
                multiprocessors,
                threads,
                memory,
                cache_bytes: 1 << 20,
                has_gemm: true,
            },
            memory: Memory::default(),
            modules: Vec::new(),
            kernels: Vec::new(),
            graphs: Vec::new(),
            link: None,
            multiprocessors: Vec::new(),
            shuffler: Shuffler(0),
            counts: Arc::default(),
            sources: Arc::default(),
            miscompilation: None,
            runs_ptx: false,
        }
    }

    /// The same GPU without cuBLAS.
    pub fn without_gemm(mut self) -> Self {
        self.facts.has_gemm = false;
        self
    }

    /// The same GPU with a compiler that reads `wrong` wherever a source says `right`.
    pub fn miscompiling(self, right: &'static str, wrong: &'static str) -> Self {
        Self { miscompilation: Some((right, wrong)), ..self }
    }

    /// The same GPU, running the PTX that NVRTC makes of each source, inline assembly and all. That needs NVRTC, and is slower.
    pub fn running_ptx(self) -> Self {
        Self { runs_ptx: true, ..self }
    }

    /// Loads what NVRTC has made of a source.
    pub fn load_ptx(&mut self, ptx: &str) -> Result<Module, GpuError> {
        self.modules.push(Source::load(&ptx::translate(ptx)?, self.facts.threads, false)?);
        Ok(Module(self.modules.len() - 1))
    }

    /// The counters, which stay readable after a back end has taken the emulator.
    pub fn counts(&self) -> Arc<Counts> {
        self.counts.clone()
    }

    /// Every source that has been loaded, or will be.
    pub fn sources(&self) -> Arc<Mutex<Vec<String>>> {
        self.sources.clone()
    }

    /// Runs a launch to its end. Its kernel must keep to the allocations.
    unsafe fn run(&mut self, launch: Launch, cooperative: bool) -> Result<(), GpuError> {
        let Launch { kernel, blocks, args } = launch;
        let kernel = self.kernels.get_mut(kernel.0).ok_or_else(|| failure("launch", "no such kernel"))?;
        let LoadedKernel { name, source, code, is_optimised } = kernel;
        if !*is_optimised && source.is_hot() {
            *code = source.kernel(name)?;
            *is_optimised = true;
        }
        let max_blocks = if cooperative { self.facts.multiprocessors } else { i32::MAX as usize };
        if !(1..=max_blocks).contains(&blocks) {
            return Err(failure("launch", format!("{name} has {blocks} blocks, and may have from 1 to {max_blocks}")));
        }
        // Only the blocks of a cooperative launch run at the same time.
        let resident_blocks = if cooperative { blocks } else { 1 };
        while self.multiprocessors.len() < resident_blocks {
            self.multiprocessors.push(Multiprocessor::new(self.facts.threads, self.multiprocessors.len() as u64)?);
        }
        let grid = &Grid { code: *code, args, blocks, fault: Default::default(), at_work: Default::default() };
        let mut order: Vec<_> = (0..blocks).collect();
        self.shuffler.shuffle(&mut order);
        if cooperative {
            std::thread::scope(|scope| {
                for (multiprocessor, block) in self.multiprocessors.iter_mut().zip(order) {
                    // SAFETY: the caller's promise.
                    scope.spawn(move || unsafe { multiprocessor.run(grid, block) });
                }
            });
        } else {
            for block in order {
                // SAFETY: the caller's promise.
                unsafe { self.multiprocessors[0].run(grid, block) };
            }
        }
        source.count_stops(self.multiprocessors.iter_mut().map(Multiprocessor::take_stops).sum());
        grid.fault.get().map_or(Ok(()), |fault| Err(failure("launch", format!("{name}: {fault}"))))
    }

    /// Makes a transfer. An emulated GPU's memory is the host's, so the host's link can gather it.
    fn exchange(&self, transfer: Transfer) -> Result<(), GpuError> {
        let link = self.link.as_ref().ok_or_else(|| failure("transfer", "it has joined no other GPUs"))?;
        let (rank, ranks) = link.place();
        let (Transfer::AllGather { parts: to, bytes } | Transfer::AllToAll { to, bytes, .. }) = transfer;
        let parts_at = |address| {
            let start = self.memory.range("transfer", address, (ranks * bytes) as u64)?;
            // SAFETY: the range is allocated, no kernel is running, and only one such slice lives at a time.
            Ok::<_, GpuError>(unsafe { std::slice::from_raw_parts_mut(start, ranks * bytes) })
        };
        let gather = |all: &mut [u8]| link.all_gather(all).map_err(|error| failure("transfer", error));
        self.counts.bytes_sent.fetch_add(((ranks - 1) * bytes) as u64, Relaxed);
        let Transfer::AllToAll { from, .. } = transfer else { return gather(parts_at(to)?) };
        let mut all = parts_at(from)?.repeat(ranks);
        gather(&mut all)?;
        let received = all.chunks(bytes).skip(rank).step_by(ranks);
        parts_at(to)?.chunks_mut(bytes).zip(received).for_each(|(to, part)| to.copy_from_slice(part));
        Ok(())
    }

    /// Reads an operand of a product.
    fn operand(&self, address: u64, count: usize, element: Element) -> Result<Vec<f32>, GpuError> {
        let size = if element == Element::F32 { 4 } else { 2 };
        let start = self.memory.range("gemm", address, (count * size) as u64)?;
        if !address.is_multiple_of(size as u64) {
            return Err(failure("gemm", "an operand is misaligned"));
        }
        // SAFETY: the range is allocated and aligned.
        let read = |at| unsafe {
            match element {
                Element::F32 => *start.cast::<f32>().add(at),
                Element::Bf16 => f32::from_bits(u32::from(*start.cast::<u16>().add(at)) << 16),
            }
        };
        Ok((0..count).map(read).collect())
    }
}

impl Gpu for Emulator {
    fn facts(&self) -> &GpuFacts {
        &self.facts
    }

    fn free_bytes(&mut self) -> Result<u64, GpuError> {
        Ok(self.facts.memory - self.memory.bytes_on_gpu())
    }

    fn allocate(&mut self, bytes: u64, place: Place) -> Result<u64, GpuError> {
        if bytes == 0 {
            return Err(failure("allocate", "no bytes were asked for"));
        }
        match place {
            Place::Device if bytes > self.free_bytes()? => return Err(failure("allocate", "out of memory")),
            Place::Device => {}
            Place::Host => _ = self.counts.bytes_on_host.fetch_add(bytes, Relaxed),
        }
        self.memory.allocate(bytes, place)
    }

    fn free(&mut self, address: u64) -> Result<(), GpuError> {
        self.memory.free(address)
    }

    fn load(&mut self, source: &str) -> Result<Module, GpuError> {
        self.sources.lock().expect("no reader of the sources has panicked").push(source.into());
        let source = self.miscompilation.map_or(source.into(), |(right, wrong)| source.replace(right, wrong));
        if self.runs_ptx {
            let ptx = laminar_cuda::compile(&source, Self::PTX_CAPABILITY, self.facts.threads)?;
            return self.load_ptx(&String::from_utf8_lossy(&ptx));
        }
        self.modules.push(Source::load(&source, self.facts.threads, true)?);
        Ok(Module(self.modules.len() - 1))
    }

    fn kernel(&mut self, module: Module, name: &str) -> Result<Kernel, GpuError> {
        let source = *self.modules.get(module.0).ok_or_else(|| failure("kernel", "no such module"))?;
        let is_optimised = source.is_hot();
        self.kernels.push(LoadedKernel { name: name.into(), source, code: source.kernel(name)?, is_optimised });
        Ok(Kernel(self.kernels.len() - 1))
    }

    /// Emulated kernels declare all their shared memory in their source.
    fn set_shared_bytes(&mut self, _: Kernel, _: usize) -> Result<(), GpuError> {
        Ok(())
    }

    fn graph(&mut self, commands: &[(Command, Vec<usize>)]) -> Result<Graph, GpuError> {
        let follows: Vec<_> = commands.iter().map(|(_, earlier)| &earlier[..]).collect();
        let order = order::latest_first(&follows).ok_or_else(|| failure("graph", "a launch follows a later one"))?;
        self.graphs.push(Some(order.into_iter().map(|node| commands[node].0).collect()));
        Ok(Graph(self.graphs.len() - 1))
    }

    fn free_graph(&mut self, graph: Graph) -> Result<(), GpuError> {
        self.graphs
            .get_mut(graph.0)
            .and_then(Option::take)
            .map(drop)
            .ok_or_else(|| failure("free_graph", "no such graph"))
    }

    fn wait(&mut self) -> Result<(), GpuError> {
        Ok(())
    }

    unsafe fn upload(&mut self, to: u64, bytes: &[u8]) -> Result<(), GpuError> {
        let to = self.memory.range("upload", to, bytes.len() as u64)?;
        self.counts.bytes_uploaded.fetch_add(bytes.len() as u64, Relaxed);
        // SAFETY: the range is allocated.
        unsafe { ptr::copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    unsafe fn download(&mut self, from: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        let from = self.memory.range("download", from, bytes.len() as u64)?;
        // SAFETY: the range is allocated.
        unsafe { ptr::copy(from, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<(), GpuError> {
        if from.abs_diff(to) < bytes {
            return Err(failure("copy", "the ranges overlap"));
        }
        let from = self.memory.range("copy", from, bytes)?;
        let to = self.memory.range("copy", to, bytes)?;
        // SAFETY: both ranges are allocated.
        unsafe { ptr::copy(from, to, bytes as usize) };
        Ok(())
    }

    unsafe fn launch(&mut self, launch: Launch, cooperative: bool) -> Result<(), GpuError> {
        self.counts.launches.fetch_add(1, Relaxed);
        self.counts.cooperative_launches.fetch_add(cooperative.into(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.run(launch, cooperative) }
    }

    unsafe fn replay(&mut self, graph: Graph) -> Result<(), GpuError> {
        let commands = self.graphs.get(graph.0).cloned().flatten().ok_or_else(|| failure("replay", "no such graph"))?;
        self.counts.replays.fetch_add(1, Relaxed);
        commands.into_iter().try_for_each(|command| match command {
            // SAFETY: the caller's promise.
            Command::Launch(launch) => unsafe { self.run(launch, false) },
            Command::Transfer(transfer) => self.exchange(transfer),
        })
    }

    fn join(&mut self, host: &Link) -> Result<(), GpuError> {
        self.link = Some(host.clone());
        Ok(())
    }

    unsafe fn transfer(&mut self, transfer: Transfer) -> Result<(), GpuError> {
        self.counts.transfers.fetch_add(1, Relaxed);
        self.exchange(transfer)
    }

    unsafe fn gemm(&mut self, gemm: Gemm) -> Result<(), GpuError> {
        let Gemm { element, shape: (rows, columns, depth), addresses: [a, b, c], stride } = gemm;
        if !self.facts.has_gemm {
            return Err(failure("gemm", "this GPU has no cuBLAS"));
        }
        if rows * columns * depth == 0 || stride < columns || !c.is_multiple_of(4) {
            return Err(failure("gemm", format!("{gemm:?} is not valid")));
        }
        let a = self.operand(a, rows * depth, element)?;
        let b = self.operand(b, columns * depth, element)?;
        let c = self.memory.range("gemm", c, 4 * ((rows - 1) * stride + columns) as u64)?.cast::<f32>();
        for (i, a) in a.chunks(depth).enumerate() {
            for (j, b) in b.chunks(depth).enumerate() {
                // SAFETY: the range is allocated and aligned.
                unsafe { *c.add(i * stride + j) = a.iter().zip(b).map(|(a, b)| a * b).sum() };
            }
        }
        Ok(())
    }
}
