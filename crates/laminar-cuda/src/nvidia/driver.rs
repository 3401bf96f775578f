//! A real GPU, through the CUDA driver. Every call made here is in the drivers for CUDA 12.0 and later.
//!
//! A 64-bit process has one address space for the host and the GPU, so pinned memory has the same address on both, and
//! the driver tells a copy's direction from its addresses.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, null_mut};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use laminar_runtime::{Collective, Link};

use super::cublas::{self, Cublas};
use super::nccl::Nccl;
use super::nvrtc::{self, Nvrtc};
use crate::gpu::{DeviceMemory, Gemm, Gpu, GpuError, GpuFacts, Graph, Kernel, Launch, Module, Place};

/// So few that a thread may have all 255 registers.
const THREADS: u32 = 256;

/// Calls the driver, and gives the function's name and the driver's own words in the error.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        sys::$name($($argument),*).result().map_err(|error| {
            let meaning = error.error_string().map_or("no description".into(), CStr::to_string_lossy);
            GpuError::Call { call: stringify!($name), cause: format!("{meaning} ({:?})", error.0) }
        })
    };
}

/// One stream on an NVIDIA GPU.
pub struct Cuda {
    facts: GpuFacts,
    capability: (u32, u32),
    device: sys::CUdevice,
    context: sys::CUcontext,
    stream: sys::CUstream,
    allocations: HashMap<u64, Place>,
    modules: Vec<sys::CUmodule>,
    /// Each with the bytes of its dynamic shared memory.
    kernels: Vec<(sys::CUfunction, u32)>,
    graphs: HashMap<usize, sys::CUgraphExec>,
    graphs_made: usize,
    cublas: Option<Cublas>,
}

// SAFETY: the handles belong to the context, not to a thread, and every method makes the context current first.
unsafe impl Send for Cuda {}

fn unknown(what: &str) -> GpuError {
    GpuError::Unusable(format!("the GPU has no such {what}"))
}

/// Starts the driver, and gives the major version of CUDA that it supports.
fn start_driver() -> Result<i32, GpuError> {
    let mut version = 0;
    // SAFETY: the library is NVIDIA's, and is called only if it is there. Every driver has these functions.
    unsafe {
        if !sys::is_culib_present() {
            return Err(GpuError::Unusable("no NVIDIA driver is installed".into()));
        }
        match sys::cuInit(0) {
            CUresult::CUDA_SUCCESS => {}
            CUresult::CUDA_ERROR_NO_DEVICE => {
                return Err(GpuError::Unusable(
                    "no NVIDIA GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES".into(),
                ));
            }
            error => {
                return Err(GpuError::Unusable(format!(
                    "the NVIDIA driver did not start ({error:?}); check nvidia-smi"
                )));
            }
        }
        call!(cuDriverGetVersion(&mut version))?;
    }
    match version / 1000 {
        major @ 12.. => Ok(major),
        major => {
            Err(GpuError::Unusable(format!("the NVIDIA driver is for CUDA {major}; update it to one for 12 or later")))
        }
    }
}

impl Cuda {
    /// Opens a GPU, counting from 0 among those that are visible. An error says what is lacking.
    pub fn open(ordinal: usize) -> Result<Self, GpuError> {
        let driver = start_driver()?;
        let mut count = 0;
        let mut device = 0;
        let mut memory = 0;
        let mut name = [0u8; 256];
        // SAFETY: the driver has started, and writes only to these locals.
        unsafe {
            call!(cuDeviceGetCount(&mut count))?;
            if ordinal >= count as usize {
                return Err(GpuError::Unusable(format!("there is no GPU {ordinal}; choose a number below {count}")));
            }
            call!(cuDeviceGet(&mut device, ordinal as i32))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: as above.
            unsafe { call!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as u32)
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if major < 8 {
            let remedy = "use a GPU with 8.0 or later, or the CPU";
            return Err(GpuError::Unusable(format!("{name} has compute capability {major}.{minor}; {remedy}")));
        }
        // A driver loads machine code from any release of its own major version, or of an earlier one.
        let (compiler, _) = Nvrtc::get()?.version;
        if compiler > driver {
            let remedy = format!("update the driver, or use NVRTC {driver}");
            return Err(GpuError::Unusable(format!(
                "NVRTC {compiler} is too new for a CUDA {driver} driver; {remedy}"
            )));
        }
        let facts = GpuFacts {
            name,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            threads: THREADS as usize,
            memory: memory as u64,
            has_gemm: cublas::is_usable(driver),
        };

        let mut context = null_mut();
        // SAFETY: the device exists. `drop` releases the context.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        let mut cuda = Self {
            facts,
            capability: (major, minor),
            device,
            context,
            stream: null_mut(),
            allocations: HashMap::new(),
            modules: Vec::new(),
            kernels: Vec::new(),
            graphs: HashMap::new(),
            graphs_made: 0,
            cublas: None,
        };
        cuda.enter()?;
        // SAFETY: the context is current.
        unsafe { call!(cuStreamCreate(&mut cuda.stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(cuda)
    }

    /// Makes the context current, since this value may have moved to another thread.
    fn enter(&self) -> Result<(), GpuError> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }

    /// A launch's function, its count of blocks, and the bytes of their dynamic shared memory.
    fn resolve(&self, launch: &Launch) -> Result<(sys::CUfunction, u32, u32), GpuError> {
        let blocks = u32::try_from(launch.blocks).map_err(|_| unknown("size of grid"))?;
        let (function, shared) = *self.kernels.get(launch.kernel.0).ok_or_else(|| unknown("kernel"))?;
        Ok((function, blocks, shared))
    }

    /// Fills `graph`, which must be live and empty, and makes it ready to run.
    unsafe fn record(
        &self,
        graph: sys::CUgraph,
        launches: &[(Launch, Vec<usize>)],
    ) -> Result<sys::CUgraphExec, GpuError> {
        let mut nodes: Vec<sys::CUgraphNode> = Vec::new();
        for (launch, follows) in launches {
            let earlier: Option<Vec<_>> = follows.iter().map(|&index| nodes.get(index).copied()).collect();
            let mut earlier = earlier.ok_or_else(|| unknown("earlier launch"))?;
            // The driver refuses a dependency that is given twice.
            earlier.sort_unstable();
            earlier.dedup();
            let (func, blocks, shared) = self.resolve(launch)?;
            let mut arguments = [launch.args.as_ptr() as *mut c_void];
            let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
                func,
                gridDimX: blocks,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: THREADS,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: shared,
                kernelParams: arguments.as_mut_ptr(),
                extra: null_mut(),
                // These two are read only when there is no `func`.
                kern: null_mut(),
                ctx: null_mut(),
            };
            let mut node = null_mut();
            let first = if earlier.is_empty() { ptr::null() } else { earlier.as_ptr() };
            // SAFETY: the driver copies the kernel's one argument during the call.
            unsafe { call!(cuGraphAddKernelNode_v2(&mut node, graph, first, earlier.len(), &parameters)) }?;
            nodes.push(node);
        }
        let mut ready = null_mut();
        // SAFETY: the graph is live.
        unsafe { call!(cuGraphInstantiateWithFlags(&mut ready, graph, 0)) }.map(|()| ready)
    }

    /// Copies to or from borrowed memory, which the driver may go on using until the stream has drained. Both ends must
    /// have room for `bytes`.
    unsafe fn transfer(&mut self, from: u64, to: u64, bytes: usize) -> Result<(), GpuError> {
        // The other end may be pinned memory that a kernel still uses, and the host may make that copy itself.
        self.wait()?;
        // SAFETY: the caller's promise.
        unsafe { self.copy(from, to, bytes as u64) }?;
        self.wait()
    }
}

/// Frees an allocation of the current context, which nothing uses any more.
unsafe fn release(address: u64, place: Place) -> Result<(), GpuError> {
    // SAFETY: the caller's promise.
    unsafe {
        match place {
            Place::Device => call!(cuMemFree_v2(address)),
            Place::Host => call!(cuMemFreeHost(address as _)),
        }
    }
}

impl Gpu for Cuda {
    fn facts(&self) -> &GpuFacts {
        &self.facts
    }

    fn free_bytes(&mut self) -> Result<u64, GpuError> {
        self.enter()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the driver writes only to these locals.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free as u64)
    }

    fn allocate(&mut self, bytes: u64, place: Place) -> Result<u64, GpuError> {
        self.enter()?;
        let bytes = bytes.max(1) as usize;
        let mut address = 0;
        let mut pinned = null_mut();
        // SAFETY: just the new bytes are zeroed.
        unsafe {
            match place {
                Place::Device => {
                    call!(cuMemAlloc_v2(&mut address, bytes))?;
                    self.allocations.insert(address, place);
                    call!(cuMemsetD8Async(address, 0, bytes, self.stream))?;
                }
                Place::Host => {
                    call!(cuMemHostAlloc(&mut pinned, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
                    address = pinned as u64;
                    self.allocations.insert(address, place);
                    pinned.cast::<u8>().write_bytes(0, bytes);
                }
            }
        }
        Ok(address)
    }

    fn free(&mut self, address: u64) -> Result<(), GpuError> {
        self.wait()?;
        let place = self.allocations.remove(&address).ok_or_else(|| unknown("allocation"))?;
        // SAFETY: it was live, and all work is done.
        unsafe { release(address, place) }
    }

    fn load(&mut self, source: &str) -> Result<Module, GpuError> {
        let cache = nvrtc::cache_directory();
        let image = nvrtc::compile_cached(cache.as_deref(), source, self.capability, self.facts.threads)?;
        self.enter()?;
        let mut module = null_mut();
        // SAFETY: the image is a whole cubin, or PTX that ends in a NUL.
        unsafe { call!(cuModuleLoadData(&mut module, image.as_ptr().cast())) }?;
        self.modules.push(module);
        Ok(Module(self.modules.len() - 1))
    }

    fn kernel(&mut self, module: Module, name: &str) -> Result<Kernel, GpuError> {
        self.enter()?;
        let module = *self.modules.get(module.0).ok_or_else(|| unknown("module"))?;
        let name = CString::new(name).map_err(|_| unknown("kernel"))?;
        let mut function = null_mut();
        // SAFETY: the module is loaded.
        unsafe { call!(cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
        self.kernels.push((function, 0));
        Ok(Kernel(self.kernels.len() - 1))
    }

    fn set_shared_bytes(&mut self, kernel: Kernel, bytes: usize) -> Result<(), GpuError> {
        self.enter()?;
        let (function, shared) = self.kernels.get_mut(kernel.0).ok_or_else(|| unknown("kernel"))?;
        // A launch may have only 48 KiB, until this is raised.
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function's module is loaded.
        unsafe { call!(cuFuncSetAttribute(*function, limit, bytes as i32)) }?;
        *shared = bytes as u32;
        Ok(())
    }

    fn graph(&mut self, launches: &[(Launch, Vec<usize>)]) -> Result<Graph, GpuError> {
        self.enter()?;
        let mut graph = null_mut();
        // SAFETY: a graph that is ready to run does not need the one that it was made from.
        let ready = unsafe {
            call!(cuGraphCreate(&mut graph, 0))?;
            let ready = self.record(graph, launches);
            let _ = sys::cuGraphDestroy(graph);
            ready?
        };
        self.graphs_made += 1;
        self.graphs.insert(self.graphs_made, ready);
        Ok(Graph(self.graphs_made))
    }

    fn free_graph(&mut self, graph: Graph) -> Result<(), GpuError> {
        self.wait()?;
        let graph = self.graphs.remove(&graph.0).ok_or_else(|| unknown("graph"))?;
        // SAFETY: it was live, and all work is done.
        unsafe { call!(cuGraphExecDestroy(graph)) }
    }

    fn wait(&mut self) -> Result<(), GpuError> {
        self.enter()?;
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.stream)) }
    }

    unsafe fn upload(&mut self, to: u64, bytes: &[u8]) -> Result<(), GpuError> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(bytes.as_ptr() as u64, to, bytes.len()) }
    }

    unsafe fn download(&mut self, from: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(from, bytes.as_mut_ptr() as u64, bytes.len()) }
    }

    unsafe fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<(), GpuError> {
        if bytes == 0 {
            return Ok(());
        }
        self.enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyAsync(to, from, bytes as usize, self.stream)) }
    }

    unsafe fn launch(&mut self, launch: Launch, cooperative: bool) -> Result<(), GpuError> {
        self.enter()?;
        let (function, blocks, shared) = self.resolve(&launch)?;
        let mut arguments = [launch.args.as_ptr() as *mut c_void];
        let stream = self.stream;
        let arguments = arguments.as_mut_ptr();
        // SAFETY: the caller's promise. The driver copies the kernel's one argument during the call.
        unsafe {
            if cooperative {
                call!(cuLaunchCooperativeKernel(function, blocks, 1, 1, THREADS, 1, 1, shared, stream, arguments))
            } else {
                call!(cuLaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, shared, stream, arguments, null_mut()))
            }
        }
    }

    unsafe fn replay(&mut self, graph: Graph) -> Result<(), GpuError> {
        self.enter()?;
        let graph = *self.graphs.get(&graph.0).ok_or_else(|| unknown("graph"))?;
        // SAFETY: the caller's promise.
        unsafe { call!(cuGraphLaunch(graph, self.stream)) }
    }

    unsafe fn join(&mut self, host: &Link) -> Result<Box<dyn Collective<DeviceMemory>>, GpuError> {
        self.enter()?;
        // SAFETY: the context is current, and the caller drops the result before it and the stream.
        Ok(Box::new(unsafe { Nccl::join(host, self.stream) }?))
    }

    unsafe fn gemm(&mut self, gemm: Gemm) -> Result<(), GpuError> {
        if !self.facts.has_gemm {
            return Err(GpuError::Missing { library: "cuBLAS", remedy: "install the one for the driver's CUDA" });
        }
        self.enter()?;
        // SAFETY: the caller's promise. The context is current, and `drop` ends the handle before the stream.
        unsafe {
            match &mut self.cublas {
                Some(cublas) => cublas,
                empty => empty.insert(Cublas::new(self.stream)?),
            }
            .gemm(gemm)
        }
    }
}

impl Drop for Cuda {
    /// Frees everything, since another user of the context may keep it alive. Errors have nowhere to go.
    fn drop(&mut self) {
        let _ = self.wait();
        self.cublas = None;
        // SAFETY: all work is done or has failed, and no handle is used again.
        unsafe {
            self.graphs.values().for_each(|&graph| _ = sys::cuGraphExecDestroy(graph));
            self.modules.iter().for_each(|&module| _ = sys::cuModuleUnload(module));
            self.allocations.iter().for_each(|(&address, &place)| _ = release(address, place));
            if !self.stream.is_null() {
                let _ = sys::cuStreamDestroy_v2(self.stream);
            }
            let _ = sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
