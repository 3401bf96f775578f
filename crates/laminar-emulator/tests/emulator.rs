//! The emulator runs sound kernels, and shows up unsound ones.
#![allow(unsafe_code)]

use laminar_cuda::{Command, Element, Gemm, Gpu, GpuError, Launch, Place};
use laminar_emulator::Emulator;

/// A GPU with one buffer of words.
struct Rig {
    gpu: Emulator,
    data: u64,
    words: usize,
}

impl Rig {
    fn new(words: &[u32]) -> Self {
        let mut gpu = Emulator::new(3, 128, 1 << 22);
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let data = gpu.allocate(bytes.len() as u64, Place::Device).unwrap();
        // SAFETY: the emulator checks the range.
        unsafe { gpu.upload(data, &bytes) }.unwrap();
        Self { gpu, data, words: words.len() }
    }

    fn prepare(&mut self, name: &str, blocks: usize, n: u64) -> Launch {
        let module = self.gpu.load(include_str!("kernels.cu")).unwrap();
        Launch { kernel: self.gpu.kernel(module, name).unwrap(), blocks, args: [self.data, n, 0, 0, 0, 0, 0, 0] }
    }

    fn run(&mut self, name: &str, blocks: usize, n: u64) -> Result<Vec<u32>, GpuError> {
        let launch = self.prepare(name, blocks, n);
        // SAFETY: each test gives its kernel enough words.
        unsafe { self.gpu.launch(launch, name.starts_with("meet")) }.map(|()| self.read())
    }

    fn read(&mut self) -> Vec<u32> {
        let mut bytes = vec![0; 4 * self.words];
        // SAFETY: the emulator checks the range.
        unsafe { self.gpu.download(self.data, &mut bytes) }.unwrap();
        bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }
}

#[test]
fn a_reduction_is_right_only_with_its_barrier() {
    let sums: Vec<u32> = (0..8).map(|block| (block * 128..(block + 1) * 128).sum()).collect();
    assert_eq!(Rig::new(&[0; 8]).run("sum", 8, 1).unwrap(), sums);
    assert_ne!(Rig::new(&[0; 8]).run("sum", 8, 0).unwrap(), sums);
}

#[test]
fn faults_end_the_launch_and_name_the_line() {
    let mut rig = Rig::new(&[0; 8]);
    for (kernel, cause) in [
        ("split_block", "thread 32 is at a BlockBarrier on line 16"),
        ("split_warp", "is at a Shuffle on line 20"),
        ("shuffle_from_the_dead", "line 64 shuffles from thread 31, which has returned"),
        ("misaligned", "misaligned address at line 24"),
    ] {
        let error = rig.run(kernel, 2, 0).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(rig.run("append", 1, 7).unwrap()[0], 7);
}

#[test]
fn the_lanes_that_are_left_of_a_warp_still_shuffle() {
    let sums: Vec<u32> = (0..16).map(|lane| lane + (lane ^ 1) + (lane ^ 2) + (lane ^ 3)).collect();
    assert_eq!(Rig::new(&[0; 16]).run("half_warp", 1, 0).unwrap(), sums);
}

#[test]
fn cooperative_blocks_run_at_once() {
    let mut rig = Rig::new(&[0; 4]);
    assert_eq!(rig.run("meet", 3, 50).unwrap(), [150, 0, 1, 2]);
    assert!(rig.run("meet", 4, 1).unwrap_err().to_string().contains("from 1 to 3"));
}

#[test]
fn a_graph_keeps_only_the_stated_order() {
    let mut rig = Rig::new(&[0]);
    let launches = [(1, vec![]), (2, vec![]), (3, vec![0]), (4, vec![1])];
    let launches = launches.map(|(digit, earlier)| (Command::Launch(rig.prepare("append", 1, digit)), earlier));
    let graph = rig.gpu.graph(&launches).unwrap();
    // SAFETY: the kernel touches one word.
    unsafe { rig.gpu.replay(graph) }.unwrap();
    assert_eq!(rig.read(), [2413]);
}

#[test]
fn halves_round_to_even() {
    // Every f16, every tie between two of them, and many values outside their range.
    let floats: Vec<u32> = (0..1 << 20).map(|top| top << 12).collect();
    let got = Rig::new(&floats).run("narrow", floats.len() / 128, 0).unwrap();
    for (bits, got) in floats.into_iter().zip(got) {
        let want = half::f16::from_f32(f32::from_bits(bits)).to_f32();
        assert!(got == want.to_bits() || want.is_nan() && f32::from_bits(got).is_nan(), "{bits:#x}");
    }
}

#[test]
fn bytes_have_their_signs_and_places() {
    assert_eq!(Rig::new(&[0; 2]).run("bytes", 1, 0).unwrap(), [100 + 4 * 32 - 4 * (21 + 12 + 5), 0x1177_4422]);
}

#[test]
fn products_and_allocations_keep_to_their_ranges() {
    let mut rig = Rig::new(&[1., 2., 3., 4., 5., 6., 0., 0., 0.].map(f32::to_bits));
    let addresses = [0, 16, 24].map(|offset| rig.data + offset);
    let gemm = Gemm { element: Element::F32, shape: (2, 1, 2), addresses, stride: 2 };
    // SAFETY: the emulator checks the ranges.
    unsafe {
        rig.gpu.gemm(gemm).unwrap();
        rig.gpu.gemm(Gemm { stride: 3, ..gemm }).unwrap_err();
    }
    assert_eq!(rig.read()[6..], [17., 0., 39.].map(f32::to_bits));
    rig.gpu.allocate(1 << 22, Place::Device).unwrap_err();
    rig.gpu.free(rig.data).unwrap();
    rig.gpu.allocate(1 << 22, Place::Device).unwrap();
}

#[test]
fn blocks_that_wait_in_vain_do_not_hang() {
    for (offset, cause) in [(1, "misaligned"), (0, "waits for ever")] {
        let error = Rig::new(&[0; 4]).run("meet_nobody", 3, offset).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
