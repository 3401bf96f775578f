//! Makes CUDA graphs.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, null_mut};

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphExec, CUstreamCaptureMode};

use super::api::call_driver;
use super::driver::{Cuda, unknown};
use super::start::THREADS;
use crate::gpu::{Command, Gpu, GpuError, Launch};

impl Cuda {
    /// A graph of `commands` that is ready to run, and has taken its memory. The context must be current.
    pub(super) fn instantiate(&mut self, commands: &[(Command, Vec<usize>)]) -> Result<CUgraphExec, GpuError> {
        let api = self.api;
        let mut graph = null_mut();
        let mut ready = null_mut();
        let has_transfers = commands.iter().any(|(command, _)| matches!(command, Command::Transfer(_)));
        // SAFETY: a graph that is ready to run does not need the one that it was made from.
        unsafe {
            let made =
                if has_transfers { self.capture(&mut graph, commands) } else { self.build(&mut graph, commands) };
            let instantiated = made.and_then(|()| call_driver!(api, cuGraphInstantiateWithFlags(&mut ready, graph, 0)));
            if !graph.is_null() {
                _ = (api.cuGraphDestroy)(graph);
            }
            instantiated?;
            call_driver!(api, cuGraphUpload(ready, self.stream))
                .inspect_err(|_| _ = (api.cuGraphExecDestroy)(ready))?;
        }
        Ok(ready)
    }

    /// Adds the launches one by one, so that those with no order between them may run at the same time.
    fn build(&self, graph: &mut CUgraph, commands: &[(Command, Vec<usize>)]) -> Result<(), GpuError> {
        // SAFETY: the driver writes only to `graph`.
        unsafe { call_driver!(self.api, cuGraphCreate(graph, 0)) }?;
        let mut nodes = Vec::new();
        for (command, follows) in commands {
            let Command::Launch(launch @ Launch { args, .. }) = command else { return Err(unknown("node")) };
            let earlier: Option<Vec<_>> = follows.iter().map(|&index| nodes.get(index).copied()).collect();
            let mut earlier = earlier.ok_or_else(|| unknown("earlier launch"))?;
            // The driver refuses a dependency that is given twice.
            earlier.sort_unstable();
            earlier.dedup();
            let (func, blocks, shared) = self.resolve(launch)?;
            let mut arguments = [args.as_ptr() as *mut c_void];
            let parameters = CUDA_KERNEL_NODE_PARAMS {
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
            // SAFETY: the graph is live, and the driver copies the kernel's one argument during the call.
            unsafe {
                call_driver!(self.api, cuGraphAddKernelNode_v2(&mut node, *graph, first, earlier.len(), &parameters))
            }?;
            nodes.push(node);
        }
        Ok(())
    }

    /// Records the commands from the stream, which is the only way that NCCL's get into a graph. Each then follows the one before.
    fn capture(&mut self, graph: &mut CUgraph, commands: &[(Command, Vec<usize>)]) -> Result<(), GpuError> {
        // Other threads run other ranks, and must stay free to call the driver.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: nothing runs while the stream captures, and the capture is always ended.
        unsafe {
            call_driver!(self.api, cuStreamBeginCapture_v2(self.stream, mode))?;
            let recorded = commands.iter().try_for_each(|(command, _)| match *command {
                Command::Launch(launch) => self.launch(launch, false),
                Command::Transfer(transfer) => self.transfer(transfer),
            });
            recorded.and(call_driver!(self.api, cuStreamEndCapture(self.stream, graph)))
        }
    }
}
