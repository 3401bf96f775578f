//! The functions of NVIDIA's libraries that are called. `cudarc` gives their types, but its loader takes the first name that
//! opens, usable or not.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;

use cudarc::cublas::sys as blas;
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUcontext, CUdevice, CUdevice_attribute, CUfunction, CUfunction_attribute, CUgraph,
    CUgraphExec, CUgraphNode, CUmodule, CUresult, CUstream, CUstreamCaptureMode,
};
use cudarc::nccl::sys::{self as nccl, ncclComm_t, ncclDataType_t, ncclResult_t, ncclUniqueId};
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use libloading::Library;

use crate::gpu::GpuError;

/// Declares a library's functions, each of which gives a `$status`.
macro_rules! functions {
    ($(#[$doc:meta])* $api:ident as in $crate_name:ident -> $status:ty { $($name:ident($($argument:ty),*);)* }) => {
        $(#[$doc])*
        pub(super) struct $api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $status,)*
            _library: Library,
        }

        // These compile only if each signature is the one that `cudarc` generated from NVIDIA's header.
        $(const _: unsafe fn($($argument),*) -> $status = cudarc::$crate_name::sys::$name;)*

        impl $api {
            /// `None` unless the file opens, and has every function.
            pub fn open(file: &Path) -> Option<Self> {
                // SAFETY: the library is NVIDIA's, its functions have these types, and it lives as long as they do.
                unsafe {
                    let library = Library::new(file).ok()?;
                    Some(Self { $($name: *library.get(stringify!($name).as_bytes()).ok()?,)* _library: library })
                }
            }
        }
    };
}

/// Calls a function of a library, and names it in the error.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        ($api.$name)($($argument),*)
            .result()
            .map(drop)
            .map_err(|error| $crate::gpu::GpuError::Call { call: stringify!($name), cause: format!("{:?}", error.0) })
    };
}
pub(super) use call;

/// The same for the driver, which has words for its errors.
macro_rules! call_driver {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $api.check(stringify!($name), ($api.$name)($($argument),*))
    };
}
pub(super) use call_driver;

functions! {
    /// All of these are in the drivers for CUDA 12.0 and later.
    DriverApi as in driver -> CUresult {
        cuInit(c_uint);
        cuDriverGetVersion(*mut c_int);
        cuGetErrorString(CUresult, *mut *const c_char);
        cuDeviceGetCount(*mut c_int);
        cuDeviceGet(*mut CUdevice, c_int);
        cuDeviceGetName(*mut c_char, c_int, CUdevice);
        cuDeviceTotalMem_v2(*mut usize, CUdevice);
        cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
        cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
        cuDevicePrimaryCtxRelease_v2(CUdevice);
        cuCtxSetCurrent(CUcontext);
        cuStreamCreate(*mut CUstream, c_uint);
        cuStreamDestroy_v2(CUstream);
        cuStreamSynchronize(CUstream);
        cuStreamQuery(CUstream);
        cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
        cuStreamEndCapture(CUstream, *mut CUgraph);
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuMemAlloc_v2(*mut u64, usize);
        cuMemFree_v2(u64);
        cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
        cuMemFreeHost(*mut c_void);
        cuMemsetD8Async(u64, u8, usize, CUstream);
        cuMemcpyAsync(u64, u64, usize, CUstream);
        cuModuleLoadData(*mut CUmodule, *const c_void);
        cuModuleUnload(CUmodule);
        cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
        cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int);
        cuGraphCreate(*mut CUgraph, c_uint);
        cuGraphDestroy(CUgraph);
        cuGraphAddKernelNode_v2(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const CUDA_KERNEL_NODE_PARAMS);
        cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
        cuGraphUpload(CUgraphExec, CUstream);
        cuGraphLaunch(CUgraphExec, CUstream);
        cuGraphExecDestroy(CUgraphExec);
        cuLaunchKernel(CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void, *mut *mut c_void);
        cuLaunchCooperativeKernel(CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *mut *mut c_void);
    }
}

impl DriverApi {
    /// The `status` that `call` gave, as a result.
    pub fn check(&self, call: &'static str, status: CUresult) -> Result<(), GpuError> {
        if status == CUresult::CUDA_SUCCESS {
            return Ok(());
        }
        let mut words = c"no description".as_ptr();
        // SAFETY: the driver points `words` at a constant string, or at nothing.
        let words = unsafe {
            _ = (self.cuGetErrorString)(status, &mut words);
            if words.is_null() { c"no description" } else { CStr::from_ptr(words) }
        };
        Err(GpuError::Call { call, cause: format!("{} ({status:?})", words.to_string_lossy()) })
    }
}

functions! {
    NvrtcApi as in nvrtc -> nvrtcResult {
        nvrtcVersion(*mut c_int, *mut c_int);
        nvrtcGetNumSupportedArchs(*mut c_int);
        nvrtcGetSupportedArchs(*mut c_int);
        nvrtcCreateProgram(*mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
        nvrtcDestroyProgram(*mut nvrtcProgram);
        nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char);
        nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
        nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
        nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
        nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
        nvrtcGetPTXSize(nvrtcProgram, *mut usize);
        nvrtcGetPTX(nvrtcProgram, *mut c_char);
    }
}

functions! {
    CublasApi as in cublas -> blas::cublasStatus_t {
        cublasCreate_v2(*mut blas::cublasHandle_t);
        cublasDestroy_v2(blas::cublasHandle_t);
        cublasSetStream_v2(blas::cublasHandle_t, blas::cudaStream_t);
        cublasGemmEx(
            blas::cublasHandle_t, blas::cublasOperation_t, blas::cublasOperation_t, c_int, c_int, c_int,
            *const c_void, *const c_void, blas::cudaDataType, c_int, *const c_void, blas::cudaDataType, c_int,
            *const c_void, *mut c_void, blas::cudaDataType, c_int, blas::cublasComputeType_t, blas::cublasGemmAlgo_t
        );
    }
}

functions! {
    NcclApi as in nccl -> ncclResult_t {
        ncclGetUniqueId(*mut ncclUniqueId);
        ncclCommInitRank(*mut ncclComm_t, c_int, ncclUniqueId, c_int);
        ncclAllGather(*const c_void, *mut c_void, usize, ncclDataType_t, ncclComm_t, nccl::cudaStream_t);
        ncclSend(*const c_void, usize, ncclDataType_t, c_int, ncclComm_t, nccl::cudaStream_t);
        ncclRecv(*mut c_void, usize, ncclDataType_t, c_int, ncclComm_t, nccl::cudaStream_t);
        ncclGroupStart();
        ncclGroupEnd();
        ncclCommGetAsyncError(ncclComm_t, *mut ncclResult_t);
        ncclCommAbort(ncclComm_t);
    }
}
