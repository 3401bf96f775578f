//! A real GPU, through the CUDA driver.
//!
//! A 64-bit process has one address space for the host and the GPU, so pinned memory has the same address on both, and
//! the driver tells a copy's direction from its addresses.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CString, c_void};
use std::ptr::{self, null_mut};

use cudarc::driver::sys::{self, CUresult};
use laminar_runtime::Link;

use super::api::{DriverApi, call_driver};
use super::cublas::Cublas;
use super::nccl::Nccl;
use super::nvrtc::{self, Nvrtc};
use super::start::{Driver, Found, THREADS};
use crate::gpu::{Command, Gemm, Gpu, GpuError, GpuFacts, Graph, Kernel, Launch, Module, Place, Transfer};

/// Bytes of the pinned buffer that uploads and downloads go through.
const PINNED_BYTES: usize = 32 << 20;
/// An upload goes in pieces of this size, so that the host fills one while the GPU reads the one before.
const PIECE_BYTES: usize = 2 << 20;

/// One stream on an NVIDIA GPU.
pub struct Cuda {
    pub(super) api: &'static DriverApi,
    facts: GpuFacts,
    capability: (u32, u32),
    device: sys::CUdevice,
    context: sys::CUcontext,
    pub(super) stream: sys::CUstream,
    /// By their addresses.
    allocations: BTreeMap<u64, Place>,
    pinned_address: u64,
    /// How much of the pinned buffer has been handed out since the stream was last idle.
    pinned_in_use: usize,
    modules: Vec<sys::CUmodule>,
    /// Each with the bytes of its dynamic shared memory.
    kernels: Vec<(sys::CUfunction, u32)>,
    graphs: HashMap<usize, sys::CUgraphExec>,
    graphs_made: usize,
    cublas: Option<Cublas>,
    nccl: Option<Nccl>,
}

// SAFETY: the handles belong to the context, not to a thread, and every method makes the context current first.
unsafe impl Send for Cuda {}

pub(super) fn unknown(what: &str) -> GpuError {
    GpuError::Unusable(format!("the GPU has no such {what}"))
}

impl Cuda {
    /// Opens a GPU, counting from 0 among those that are visible. An error says what is lacking.
    pub fn open(ordinal: usize) -> Result<Self, GpuError> {
        let driver = Driver::get()?;
        let api = &driver.api;
        let Found { device, capability, facts } = driver.find(ordinal)?;
        Nvrtc::get()?;

        let mut context = null_mut();
        // SAFETY: the device exists. `drop` releases the context.
        unsafe { call_driver!(api, cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        let mut cuda = Self {
            api,
            facts,
            capability,
            device,
            context,
            stream: null_mut(),
            allocations: BTreeMap::new(),
            pinned_address: 0,
            pinned_in_use: 0,
            modules: Vec::new(),
            kernels: Vec::new(),
            graphs: HashMap::new(),
            graphs_made: 0,
            cublas: None,
            nccl: None,
        };
        cuda.enter()?;
        // SAFETY: the context is current.
        unsafe {
            call_driver!(api, cuStreamCreate(&mut cuda.stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
        }?;
        cuda.pinned_address = cuda.allocate(PINNED_BYTES as u64, Place::Host)?;
        Ok(cuda)
    }

    /// Makes the context current, since this value may have moved to another thread.
    fn enter(&self) -> Result<(), GpuError> {
        // SAFETY: the context is retained.
        unsafe { call_driver!(self.api, cuCtxSetCurrent(self.context)) }
    }

    /// A launch's function, its count of blocks, and the bytes of their dynamic shared memory.
    pub(super) fn resolve(&self, launch: &Launch) -> Result<(sys::CUfunction, u32, u32), GpuError> {
        let blocks = u32::try_from(launch.blocks).map_err(|_| unknown("size of grid"))?;
        let (function, shared) = *self.kernels.get(launch.kernel.0).ok_or_else(|| unknown("kernel"))?;
        Ok((function, blocks, shared))
    }

    /// Whether `address` is in pinned host memory.
    fn is_on_host(&self, address: u64) -> bool {
        self.allocations.range(..=address).next_back().is_some_and(|(_, place)| *place == Place::Host)
    }

    /// The address of so many `bytes` of the pinned buffer, which no copy is using.
    fn take_pinned(&mut self, bytes: usize) -> Result<u64, GpuError> {
        if self.pinned_in_use + bytes > PINNED_BYTES {
            self.wait()?;
        }
        let address = self.pinned_address + self.pinned_in_use as u64;
        self.pinned_in_use += bytes.next_multiple_of(256);
        Ok(address)
    }

    /// Frees an allocation of the current context, which nothing uses any more.
    unsafe fn release(&self, address: u64, place: Place) -> Result<(), GpuError> {
        // SAFETY: the caller's promise.
        unsafe {
            match place {
                Place::Device => call_driver!(self.api, cuMemFree_v2(address)),
                Place::Host => call_driver!(self.api, cuMemFreeHost(address as _)),
            }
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
        unsafe { call_driver!(self.api, cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free as u64)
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
                    call_driver!(self.api, cuMemAlloc_v2(&mut address, bytes))?;
                    self.allocations.insert(address, place);
                    call_driver!(self.api, cuMemsetD8Async(address, 0, bytes, self.stream))?;
                }
                Place::Host => {
                    call_driver!(self.api, cuMemHostAlloc(&mut pinned, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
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
        unsafe { self.release(address, place) }
    }

    fn load(&mut self, source: &str) -> Result<Module, GpuError> {
        let cache = nvrtc::cache_directory();
        let image = nvrtc::compile_cached(cache.as_deref(), source, self.capability, self.facts.threads)?;
        self.enter()?;
        let mut module = null_mut();
        // SAFETY: the image is a whole cubin, or PTX that ends in a NUL.
        unsafe { call_driver!(self.api, cuModuleLoadData(&mut module, image.as_ptr().cast())) }?;
        self.modules.push(module);
        Ok(Module(self.modules.len() - 1))
    }

    fn kernel(&mut self, module: Module, name: &str) -> Result<Kernel, GpuError> {
        self.enter()?;
        let module = *self.modules.get(module.0).ok_or_else(|| unknown("module"))?;
        let name = CString::new(name).map_err(|_| unknown("kernel"))?;
        let mut function = null_mut();
        // SAFETY: the module is loaded.
        unsafe { call_driver!(self.api, cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
        self.kernels.push((function, 0));
        Ok(Kernel(self.kernels.len() - 1))
    }

    fn set_shared_bytes(&mut self, kernel: Kernel, bytes: usize) -> Result<(), GpuError> {
        self.enter()?;
        let (function, shared) = self.kernels.get_mut(kernel.0).ok_or_else(|| unknown("kernel"))?;
        // A launch may have only 48 KiB, until this is raised.
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function's module is loaded.
        unsafe { call_driver!(self.api, cuFuncSetAttribute(*function, limit, bytes as i32)) }?;
        *shared = bytes as u32;
        Ok(())
    }

    fn graph(&mut self, commands: &[(Command, Vec<usize>)]) -> Result<Graph, GpuError> {
        self.enter()?;
        let ready = self.instantiate(commands)?;
        self.graphs_made += 1;
        self.graphs.insert(self.graphs_made, ready);
        Ok(Graph(self.graphs_made))
    }

    fn free_graph(&mut self, graph: Graph) -> Result<(), GpuError> {
        self.wait()?;
        let graph = self.graphs.remove(&graph.0).ok_or_else(|| unknown("graph"))?;
        // SAFETY: it was live, and all work is done.
        unsafe { call_driver!(self.api, cuGraphExecDestroy(graph)) }
    }

    fn wait(&mut self) -> Result<(), GpuError> {
        self.enter()?;
        // SAFETY: the stream is live.
        unsafe {
            // A transfer whose link is lost never ends, and only NCCL can tell.
            while let Some(nccl) = &self.nccl
                && (self.api.cuStreamQuery)(self.stream) == CUresult::CUDA_ERROR_NOT_READY
            {
                nccl.check_links()?;
                std::thread::yield_now();
            }
            call_driver!(self.api, cuStreamSynchronize(self.stream))?;
        }
        self.pinned_in_use = 0;
        Ok(())
    }

    unsafe fn upload(&mut self, to: u64, bytes: &[u8]) -> Result<(), GpuError> {
        // SAFETY: the caller's promise. The host writes pinned memory only where no work can be using it.
        unsafe {
            if self.is_on_host(to) {
                return self.wait().map(|()| ptr::copy(bytes.as_ptr(), to as *mut u8, bytes.len()));
            }
            for (to, piece) in (to..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES)) {
                let pinned = self.take_pinned(piece.len())?;
                ptr::copy(piece.as_ptr(), pinned as *mut u8, piece.len());
                self.copy(pinned, to, piece.len() as u64)?;
            }
        }
        Ok(())
    }

    unsafe fn download(&mut self, from: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        for (mut from, piece) in (from..).step_by(PINNED_BYTES).zip(bytes.chunks_mut(PINNED_BYTES)) {
            // SAFETY: the caller's promise. The host reads pinned memory only once all work is done.
            unsafe {
                if !self.is_on_host(from) {
                    let pinned = self.take_pinned(piece.len())?;
                    self.copy(from, pinned, piece.len() as u64)?;
                    from = pinned;
                }
                self.wait()?;
                ptr::copy(from as *const u8, piece.as_mut_ptr(), piece.len());
            }
        }
        Ok(())
    }

    unsafe fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<(), GpuError> {
        if bytes == 0 {
            return Ok(());
        }
        self.enter()?;
        // SAFETY: the caller's promise.
        unsafe { call_driver!(self.api, cuMemcpyAsync(to, from, bytes as usize, self.stream)) }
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
                call_driver!(
                    self.api,
                    cuLaunchCooperativeKernel(function, blocks, 1, 1, THREADS, 1, 1, shared, stream, arguments)
                )
            } else {
                call_driver!(
                    self.api,
                    cuLaunchKernel(function, blocks, 1, 1, THREADS, 1, 1, shared, stream, arguments, null_mut())
                )
            }
        }
    }

    unsafe fn replay(&mut self, graph: Graph) -> Result<(), GpuError> {
        self.enter()?;
        let graph = *self.graphs.get(&graph.0).ok_or_else(|| unknown("graph"))?;
        // SAFETY: the caller's promise.
        unsafe { call_driver!(self.api, cuGraphLaunch(graph, self.stream)) }
    }

    fn join(&mut self, host: &Link) -> Result<(), GpuError> {
        self.enter()?;
        // SAFETY: the context is current, and `drop` ends the communicator before the stream.
        self.nccl = Some(unsafe { Nccl::join(host, self.stream) }?);
        Ok(())
    }

    unsafe fn transfer(&mut self, transfer: Transfer) -> Result<(), GpuError> {
        self.enter()?;
        // SAFETY: the caller's promise.
        unsafe { self.nccl.as_ref().ok_or_else(|| unknown("link to other GPUs"))?.transfer(transfer) }
    }

    unsafe fn gemm(&mut self, gemm: Gemm) -> Result<(), GpuError> {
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
        let _ = self.enter();
        self.cublas = None;
        // SAFETY: the driver frees a graph once it has ended, and frees the rest after a wait. No handle is used again.
        unsafe {
            // Ending the communicator stops any transfer that a lost link has left waiting. NCCL first waits for the graphs that
            // hold its transfers to be destroyed.
            self.graphs.values().for_each(|&graph| _ = (self.api.cuGraphExecDestroy)(graph));
            self.nccl = None;
            let _ = self.wait();
            self.modules.iter().for_each(|&module| _ = (self.api.cuModuleUnload)(module));
            self.allocations.iter().for_each(|(&address, &place)| _ = self.release(address, place));
            if !self.stream.is_null() {
                let _ = (self.api.cuStreamDestroy_v2)(self.stream);
            }
            let _ = (self.api.cuDevicePrimaryCtxRelease_v2)(self.device);
        }
    }
}
