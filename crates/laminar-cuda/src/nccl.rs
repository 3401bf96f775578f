//! Gathers between GPUs, by NCCL.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use cudarc::driver::sys::CUstream;
use cudarc::nccl::sys;
use laminar_check::{Collective, Link};
use laminar_ir::EngineError;

use crate::{CardMemory, GpuError};

/// Calls NCCL, and names the function in the error.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        sys::$name($($argument),*)
            .result()
            .map(drop)
            .map_err(|error| GpuError::Call { call: stringify!($name), cause: format!("{:?}", error.0) })
    };
}

/// A communicator, whose gathers run in order with its stream's other work.
pub(crate) struct Nccl {
    communicator: sys::ncclComm_t,
    stream: CUstream,
    place: (usize, usize),
}

// SAFETY: a communicator may be used from any thread, one at a time, and only its back end's passes use it.
unsafe impl Send for Nccl {}
// SAFETY: as above.
unsafe impl Sync for Nccl {}

impl Nccl {
    /// Joins the others that `host` reaches. The stream's context must be current, and both must outlive the result.
    pub unsafe fn join(host: &Link, stream: CUstream) -> Result<Self, GpuError> {
        let (place @ (rank, chips), mut id) = (host.place(), sys::ncclUniqueId { internal: [0; 128] });
        // SAFETY: the library is NVIDIA's, and is called only if it is there.
        let is_ready = unsafe { sys::is_culib_present() && (rank > 0 || call!(ncclGetUniqueId(&mut id)).is_ok()) };
        // Joining waits for every chip, so none starts unless all can.
        let mut all = [&id.internal.map(|byte| byte as u8)[..], &[is_ready.into()]].concat().repeat(chips);
        host.all_gather(&mut all).map_err(|error| GpuError::Unusable(error.to_string()))?;
        if all.chunks(129).any(|part| part[128] == 0) {
            return Err(GpuError::Missing {
                library: "a working NCCL",
                remedy: "put libnccl on LD_LIBRARY_PATH for every GPU",
            });
        }
        id.internal = std::array::from_fn(|i| all[i] as _);
        let mut communicator = null_mut();
        // SAFETY: the caller's promise.
        unsafe { call!(ncclCommInitRank(&mut communicator, chips as i32, id, rank as i32)) }?;
        Ok(Self { communicator, stream, place })
    }
}

impl Collective<CardMemory> for Nccl {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn all_gather(&self, all: &mut CardMemory) -> Result<(), EngineError> {
        let ((address, bytes), (rank, chips)) = (all.extent(), self.place);
        let (own, kind) = (address + (rank * bytes / chips) as u64, sys::ncclDataType_t::ncclUint8);
        // SAFETY: the memory is allocated. NCCL gathers in place when what is sent lies where it would be received.
        Ok(unsafe {
            call!(ncclAllGather(own as _, address as _, bytes / chips, kind, self.communicator, self.stream.cast()))
        }?)
    }
}

impl Drop for Nccl {
    /// Every pass has been waited for, and aborting waits for no other chip.
    fn drop(&mut self) {
        // SAFETY: the communicator is not used again.
        let _ = unsafe { sys::ncclCommAbort(self.communicator) };
    }
}
