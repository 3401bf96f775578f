//! All that Laminar asks of a GPU.
#![allow(unsafe_code)]

use laminar_ir::{EngineError, SetupProblem};
use laminar_runtime::Link;

/// Why a GPU cannot be used, or has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum GpuError {
    #[error("{library} is not installed; {remedy}")]
    Missing { library: &'static str, remedy: &'static str },
    #[error("{0}")]
    Unusable(String),
    #[error("there is no GPU {ordinal}; choose a number below {count}")]
    NoSuchGpu { ordinal: usize, count: usize },
    #[error("{call} failed: {cause}")]
    Call { call: &'static str, cause: String },
    #[error("the kernels did not compile: {0}")]
    Compile(String),
    #[error(
        "it has {free} bytes free, and needs {needed} even with every layer and sequence in host memory; \
         use a smaller format, or the CPU"
    )]
    TooLarge { free: u64, needed: u64 },
    #[error("the single kernel failed: a block gave up waiting for another")]
    Stalled,
}

impl From<GpuError> for EngineError {
    fn from(error: GpuError) -> Self {
        let cause = error.to_string();
        match error {
            GpuError::TooLarge { .. } => Self::DeviceSetup { problem: SetupProblem::TooLarge, cause },
            GpuError::Stalled => Self::DeviceSetup { problem: SetupProblem::SingleKernelStalled, cause },
            _ => Self::Device(cause),
        }
    }
}

/// What kernels and schedules are fitted to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuFacts {
    /// The GPU's name.
    pub name: String,
    /// Its multiprocessors: a cooperative launch may have this many blocks.
    pub multiprocessors: usize,
    /// Threads in every block: a power of two from 64 to 256. Sources see it as the macro `THREADS`.
    pub threads: usize,
    /// Bytes of its memory.
    pub memory: u64,
    /// Bytes of its L2 cache.
    pub cache_bytes: usize,
    /// Whether [`Gpu::gemm`] works.
    pub has_gemm: bool,
}

/// Where memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the GPU.
    Device,
    /// Pinned on the host, where kernels reach it over the link.
    Host,
}

/// A compiled source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module(pub usize);

/// A function `extern "C" __global__ void name(Args)`, where `Args` is a struct of eight 64-bit words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(pub usize);

/// Commands that can be replayed with one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Graph(pub usize);

/// One launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// What runs.
    pub kernel: Kernel,
    /// Blocks in the grid, along x. At least one.
    pub blocks: usize,
    /// The kernel's argument.
    pub args: [u64; 8],
}

/// The format of a product's operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// f32, multiplied as f32.
    F32,
    /// bf16, on the tensor cores.
    Bf16,
}

/// `c[i][j] = Σ a[i][l] * b[j][l]`, summed and stored as f32. All three are row-major, and `a` and `b` are dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gemm {
    /// The format of `a` and `b`.
    pub element: Element,
    /// The rows of `a`, the rows of `b`, and the columns of both.
    pub shape: (usize, usize, usize),
    /// The addresses of `a`, `b` and `c`.
    pub addresses: [u64; 3],
    /// Elements from one row of `c` to the next.
    pub stride: usize,
}

/// What all the GPUs that have [joined](Gpu::join) do together. An address has a part of `bytes` for each rank, in rank order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant documents its fields")]
pub enum Transfer {
    /// Each rank sends its own one of the `parts` to all, and gets the others.
    AllGather { parts: u64, bytes: usize },
    /// Each rank sends part `n` of `from` to rank `n`, and gets that rank's in part `n` of `to`.
    AllToAll { from: u64, to: u64, bytes: usize },
}

/// A node of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant is named for what it holds")]
pub enum Command {
    Launch(Launch),
    Transfer(Transfer),
}

/// One stream on one GPU. Work runs in the order that it is given, and all that was made is freed on drop.
///
/// The unsafe methods take raw addresses. Their callers must see that every byte touched, by a kernel too, lies in one
/// of this value's allocations. A launch may fail later, in the next call that waits.
#[allow(clippy::missing_safety_doc, reason = "one contract holds for all, and is stated above")]
pub trait Gpu: Send {
    /// What the GPU is.
    fn facts(&self) -> &GpuFacts;

    /// Bytes that can still be allocated on the GPU.
    fn free_bytes(&mut self) -> Result<u64, GpuError>;

    /// The address of `bytes` zeroed bytes, at least one, aligned to 256.
    fn allocate(&mut self, bytes: u64, place: Place) -> Result<u64, GpuError>;

    /// Waits for all work, and frees an allocation.
    fn free(&mut self, address: u64) -> Result<(), GpuError>;

    /// Compiles CUDA C++ that includes no file, or finds it compiled in the cache.
    fn load(&mut self, source: &str) -> Result<Module, GpuError>;

    /// Finds a kernel.
    fn kernel(&mut self, module: Module, name: &str) -> Result<Kernel, GpuError>;

    /// Gives each block of `kernel` so many bytes of dynamic shared memory. Until then it has none.
    fn set_shared_bytes(&mut self, kernel: Kernel, bytes: usize) -> Result<(), GpuError>;

    /// Records commands, each with the earlier ones that it must follow. Others may run at the same time.
    fn graph(&mut self, commands: &[(Command, Vec<usize>)]) -> Result<Graph, GpuError>;

    /// Waits for all work, and frees a graph.
    fn free_graph(&mut self, graph: Graph) -> Result<(), GpuError>;

    /// Waits for all work. A link to another GPU that is lost meanwhile is an error.
    fn wait(&mut self) -> Result<(), GpuError>;

    /// Copies `bytes` to an address.
    unsafe fn upload(&mut self, to: u64, bytes: &[u8]) -> Result<(), GpuError>;

    /// Waits for all work, and fills `bytes` from an address.
    unsafe fn download(&mut self, from: u64, bytes: &mut [u8]) -> Result<(), GpuError>;

    /// Copies between two ranges that are apart, in either place.
    unsafe fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<(), GpuError>;

    /// Launches a kernel. The blocks of a `cooperative` launch all run at once, and may wait for each other.
    unsafe fn launch(&mut self, launch: Launch, cooperative: bool) -> Result<(), GpuError>;

    /// Runs a graph's commands.
    unsafe fn replay(&mut self, graph: Graph) -> Result<(), GpuError>;

    /// Joins the GPUs that `host` reaches, which all call this.
    fn join(&mut self, host: &Link) -> Result<(), GpuError>;

    /// Starts a transfer. Every GPU that has joined must start the same ones, in the same order.
    unsafe fn transfer(&mut self, transfer: Transfer) -> Result<(), GpuError>;

    /// Multiplies with cuBLAS.
    unsafe fn gemm(&mut self, gemm: Gemm) -> Result<(), GpuError>;
}
