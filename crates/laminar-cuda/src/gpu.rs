//! All that Laminar asks of a GPU.
#![allow(unsafe_code)]

use laminar_ir::{EngineError, SetupProblem};
use laminar_runtime::{Collective, Link};

/// Why a GPU cannot be used, or has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum GpuError {
    #[error("{library} is not installed; {remedy}")]
    Missing { library: &'static str, remedy: &'static str },
    #[error("{0}")]
    Unusable(String),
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

/// Launches that can be replayed with one call.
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

/// Bytes of a GPU's memory.
#[derive(Debug)]
pub struct DeviceMemory(u64, usize);

impl DeviceMemory {
    /// So many `bytes` from `address`.
    ///
    /// # Safety
    /// They must lie in one allocation of the GPU that they are used on, for as long as this lives.
    pub unsafe fn new(address: u64, bytes: usize) -> Self {
        Self(address, bytes)
    }

    /// The address of the bytes, and their number.
    pub fn extent(&self) -> (u64, usize) {
        (self.0, self.1)
    }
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

    /// Records launches, each with the earlier ones that it must follow. Others may run at the same time.
    fn graph(&mut self, launches: &[(Launch, Vec<usize>)]) -> Result<Graph, GpuError>;

    /// Waits for all work, and frees a graph.
    fn free_graph(&mut self, graph: Graph) -> Result<(), GpuError>;

    /// Waits for all work.
    fn wait(&mut self) -> Result<(), GpuError>;

    /// Copies `bytes` to an address.
    unsafe fn upload(&mut self, to: u64, bytes: &[u8]) -> Result<(), GpuError>;

    /// Waits for all work, and fills `bytes` from an address.
    unsafe fn download(&mut self, from: u64, bytes: &mut [u8]) -> Result<(), GpuError>;

    /// Copies between two ranges that are apart, in either place.
    unsafe fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<(), GpuError>;

    /// Launches a kernel. The blocks of a `cooperative` launch all run at once, and may wait for each other.
    unsafe fn launch(&mut self, launch: Launch, cooperative: bool) -> Result<(), GpuError>;

    /// Runs a graph's launches.
    unsafe fn replay(&mut self, graph: Graph) -> Result<(), GpuError>;

    /// Joins the GPUs that `host` reaches, which all call this. The result must be dropped before this value.
    unsafe fn join(&mut self, host: &Link) -> Result<Box<dyn Collective<DeviceMemory>>, GpuError>;

    /// Multiplies with cuBLAS.
    unsafe fn gemm(&mut self, gemm: Gemm) -> Result<(), GpuError>;
}
