//! The driver's functions. A handle is a number from 1 on, or a box.

use std::ffi::{CStr, c_char};

use laminar_cuda::{Command, Gpu, Graph, Kernel, Launch, Module, Place};
use laminar_emulator::Emulator;

use crate::stream::{CURRENT, GPUS, MEMORY, MULTIPROCESSORS, Stream, THREADS, Work, current_gpu, status};

const NOT_READY: i32 = 600;
const NOT_SUPPORTED: i32 = 801;

type Nodes = Vec<(Command, Vec<usize>)>;
/// A kernel's one argument, which is eight words.
type Arguments = *const *const [u64; 8];

/// The front of `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
pub struct KernelNode {
    function: usize,
    grid: [u32; 3],
    block: [u32; 3],
    _shared_bytes: u32,
    arguments: Arguments,
}

/// Defines functions of C that give a status.
macro_rules! export {
    ($(fn $name:ident($($argument:tt: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::too_many_arguments)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> i32 {
            // SAFETY: the caller keeps to the manual of the function with this name.
            unsafe { $body }
        }
    )*};
}
pub(crate) use export;

pub fn give<T>(to: &mut T, value: T) -> i32 {
    *to = value;
    0
}

unsafe fn launch(function: usize, grid: [u32; 3], block: [u32; 3], arguments: Arguments) -> Launch {
    assert_eq!((&grid[1..], block), (&[1, 1][..], [THREADS as u32, 1, 1]));
    // SAFETY: the caller gives a kernel's arguments.
    Launch { kernel: Kernel(function - 1), blocks: grid[0] as usize, args: unsafe { **arguments } }
}

export! {
    fn cuInit(_: u32) { 0 }
    // NVRTC asks any driver that it finds for its cache.
    fn cuGetExportTable(_: usize, _: usize) { NOT_SUPPORTED }
    fn cuDriverGetVersion(version: &mut i32) { give(version, 13_000) }
    fn cuGetErrorString(_: i32, words: &mut *const c_char) { give(words, c"the stand-in failed".as_ptr()) }
    fn cuDeviceGetCount(count: &mut i32) { give(count, GPUS as i32) }
    fn cuDeviceGet(device: &mut i32, ordinal: i32) { give(device, ordinal) }
    fn cuDeviceGetName(name: &mut [u8; 9], _: i32, _: i32) { give(name, *b"stand-in\0") }
    fn cuDeviceTotalMem_v2(bytes: &mut u64, _: i32) { give(bytes, MEMORY) }
    fn cuDeviceGetAttribute(value: &mut u32, attribute: i32, _: i32) {
        // Their numbers in `cuda.h`: multiprocessors, the L2 cache, and the compute capability.
        let (major, minor) = Emulator::PTX_CAPABILITY;
        let known = [(16, MULTIPROCESSORS as u32), (38, 1 << 20), (75, major), (76, minor)];
        give(value, known.into_iter().find(|(number, _)| *number == attribute).unwrap().1)
    }
    fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) { give(context, device as usize + 1) }
    fn cuDevicePrimaryCtxRelease_v2(_: i32) { 0 }
    fn cuCtxSetCurrent(context: usize) { status(Ok(CURRENT.replace(context.checked_sub(1)))) }

    fn cuStreamCreate(stream: &mut *mut Stream, _: u32) { give(stream, Box::into_raw(Box::default())) }
    fn cuStreamDestroy_v2(stream: Box<Stream>) { status(Ok(stream)) }
    fn cuStreamSynchronize(stream: &mut Stream) {
        let outcome = stream.run();
        assert!(!stream.is_stuck, "this wait would never end");
        status(outcome)
    }
    fn cuStreamQuery(stream: &mut Stream) {
        let outcome = stream.run();
        if stream.is_stuck { NOT_READY } else { status(outcome) }
    }
    fn cuStreamBeginCapture_v2(stream: &mut Stream, _: u32) { give(&mut stream.captured, Some(Vec::new())) }
    fn cuStreamEndCapture(stream: &mut Stream, graph: &mut *mut Nodes) {
        let commands = stream.captured.take().unwrap().into_iter().enumerate();
        let nodes = commands.map(|(index, command)| (command, Vec::from_iter(index.checked_sub(1))));
        give(graph, Box::into_raw(Box::new(nodes.collect())))
    }

    fn cuMemGetInfo_v2(free: &mut u64, total: &mut u64) { give(free, current_gpu().free_bytes().unwrap()) | give(total, MEMORY) }
    fn cuMemAlloc_v2(address: &mut u64, bytes: u64) { status(current_gpu().allocate(bytes, Place::Device).map(|it| *address = it)) }
    fn cuMemHostAlloc(address: &mut u64, bytes: u64, _: u32) { status(current_gpu().allocate(bytes, Place::Host).map(|it| *address = it)) }
    fn cuMemFree_v2(address: u64) { status(current_gpu().free(address)) }
    fn cuMemFreeHost(address: u64) { status(current_gpu().free(address)) }
    // New memory is zeros already.
    fn cuMemsetD8Async(_: u64, value: u8, _: usize, _: &mut Stream) { value.into() }
    fn cuMemcpyAsync(to: u64, from: u64, bytes: u64, stream: &mut Stream) { stream.push(Work::Copy { from, to, bytes }) }

    fn cuModuleLoadData(module: &mut usize, ptx: *const c_char) {
        status(current_gpu().load_ptx(&CStr::from_ptr(ptx).to_string_lossy()).map(|loaded| *module = loaded.0 + 1))
    }
    fn cuModuleUnload(_: usize) { 0 }
    fn cuModuleGetFunction(function: &mut usize, module: usize, name: *const c_char) {
        status(current_gpu().kernel(Module(module - 1), &CStr::from_ptr(name).to_string_lossy()).map(|it| *function = it.0 + 1))
    }
    fn cuFuncSetAttribute(_: usize, _: i32, _: i32) { 0 }
    fn cuLaunchKernel(
        function: usize, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32, _: u32, stream: &mut Stream,
        arguments: Arguments, _: usize,
    ) {
        stream.push(Work::Command(Command::Launch(launch(function, [x, y, z], [width, height, depth], arguments))))
    }
    fn cuLaunchCooperativeKernel(
        function: usize, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32, _: u32, stream: &mut Stream,
        arguments: Arguments,
    ) {
        stream.push(Work::Cooperative(launch(function, [x, y, z], [width, height, depth], arguments)))
    }

    fn cuGraphCreate(graph: &mut *mut Nodes, _: u32) { give(graph, Box::into_raw(Box::default())) }
    fn cuGraphDestroy(graph: Box<Nodes>) { status(Ok(graph)) }
    fn cuGraphAddKernelNode_v2(node: &mut usize, graph: &mut Nodes, earlier: *const usize, count: usize, kernel: &KernelNode) {
        let command = Command::Launch(launch(kernel.function, kernel.grid, kernel.block, kernel.arguments));
        graph.push((command, (0..count).map(|index| *earlier.add(index) - 1).collect()));
        give(node, graph.len())
    }
    fn cuGraphInstantiateWithFlags(ready: &mut usize, graph: &Nodes, _: u64) {
        status(current_gpu().graph(graph).map(|made| *ready = made.0 + 1))
    }
    fn cuGraphUpload(_: usize, _: &mut Stream) { 0 }
    fn cuGraphLaunch(ready: usize, stream: &mut Stream) { stream.push(Work::Replay(Graph(ready - 1))) }
    fn cuGraphExecDestroy(ready: usize) { status(current_gpu().free_graph(Graph(ready - 1))) }
}
