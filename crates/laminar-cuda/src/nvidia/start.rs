//! Starts the driver, and learns what a GPU is.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::OnceLock;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute, CUresult};

use super::api::{DriverApi, call_driver};
use super::cublas;
use super::search::OLDEST_CUDA;
use crate::gpu::{GpuError, GpuFacts};

/// So few that a thread may have all 255 registers.
pub(super) const THREADS: u32 = 256;

/// The driver, which has started.
pub(super) struct Driver {
    pub api: DriverApi,
    /// The newest major version of CUDA that it runs.
    pub major: i32,
}

/// A GPU that the kernels can run on.
pub(super) struct Found {
    pub device: CUdevice,
    pub capability: (u32, u32),
    pub facts: GpuFacts,
}

impl Driver {
    pub fn get() -> Result<&'static Self, GpuError> {
        static STARTED: OnceLock<Result<Driver, GpuError>> = OnceLock::new();
        STARTED.get_or_init(Self::start).as_ref().map_err(Clone::clone)
    }

    fn start() -> Result<Self, GpuError> {
        let unusable = |cause: &str| GpuError::Unusable(cause.into());
        // A toolkit's `libcuda.so` is a stub for linking.
        let file = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        // An older driver lacks some of the functions.
        let api = DriverApi::open(file.as_ref());
        let api =
            api.ok_or_else(|| unusable(&format!("no NVIDIA driver for CUDA {OLDEST_CUDA} or later is installed")))?;
        let mut version = 0;
        // SAFETY: the driver writes only to `version`.
        let status = unsafe {
            _ = (api.cuDriverGetVersion)(&mut version);
            (api.cuInit)(0)
        };
        if status == CUresult::CUDA_SUCCESS {
            return Ok(Self { api, major: version / 1000 });
        }
        // It may have started threads, which unloading it would crash.
        std::mem::forget(api);
        Err(match status {
            CUresult::CUDA_ERROR_NO_DEVICE => {
                unusable("no NVIDIA GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES")
            }
            error => unusable(&format!("the NVIDIA driver did not start ({error:?}); check nvidia-smi")),
        })
    }

    /// The GPU number `ordinal` among those that are visible.
    pub fn find(&self, ordinal: usize) -> Result<Found, GpuError> {
        let api = &self.api;
        let mut count = 0;
        let mut device = 0;
        let mut memory = 0;
        let mut name = [0u8; 256];
        // SAFETY: the driver has started, and writes only to these locals.
        unsafe {
            call_driver!(api, cuDeviceGetCount(&mut count))?;
            if ordinal >= count as usize {
                return Err(GpuError::NoSuchGpu { ordinal, count: count as usize });
            }
            call_driver!(api, cuDeviceGet(&mut device, ordinal as i32))?;
            call_driver!(api, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
            call_driver!(api, cuDeviceTotalMem_v2(&mut memory, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: as above.
            unsafe { call_driver!(api, cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as u32)
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if major < 8 {
            let remedy = "use a GPU with 8.0 or later, or the CPU";
            return Err(GpuError::Unusable(format!("{name} has compute capability {major}.{minor}; {remedy}")));
        }
        let facts = GpuFacts {
            name,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            threads: THREADS as usize,
            memory: memory as u64,
            cache_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
            has_gemm: cublas::api(self.major).is_some(),
        };
        Ok(Found { device, capability: (major, minor), facts })
    }
}
