//! A steady decode pass, with sampling, allocates nothing on any thread.
//!
//! The count is the whole process's, so this test has a binary to itself.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use laminar::{EngineNumerics, Model, Options, Quant, Row, Sampling};
use laminar_text::Sampler;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: both methods pass their arguments to the system's allocator. The trait's other methods call these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got this pointer from the system's allocator, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
const SEQUENCES: usize = 2;

/// The allocations of enough decode passes to cross blocks of the cache and to wrap a window's ring.
fn allocations(path: &str, options: &Options) -> usize {
    let before_load = ALLOCATIONS.load(SeqCst);
    let mut model = Model::load(path, &options.clone().ctx(256).threads(3).max_rows(8).sequences(SEQUENCES)).unwrap();
    assert!(ALLOCATIONS.load(SeqCst) > before_load, "the allocator does not count");

    let mut sampling = Sampling::greedy();
    sampling.temperature = 0.8;
    sampling.top_k = 40;
    sampling.top_p = 0.9;
    sampling.repeat_penalty = 1.1;
    let mut sampler = Sampler::new(sampling, &[3], model.program().logits).unwrap();
    let backend = model.backend();
    let mut tokens = [3; SEQUENCES];
    let mut decode = |position| {
        backend
            .pass(&std::array::from_fn::<_, SEQUENCES, _>(|i| Row::new(i, position, tokens[i]).logits(true)))
            .unwrap();
        for (i, token) in tokens.iter_mut().enumerate() {
            *token = sampler.pick(backend.logits(i).unwrap(), position).unwrap();
            sampler.accept(*token);
        }
    };
    decode(0);
    let before = ALLOCATIONS.load(SeqCst);
    (1..200).for_each(decode);
    ALLOCATIONS.load(SeqCst) - before
}

#[test]
fn a_steady_decode_pass_allocates_nothing() {
    let fast = Options::default().device(laminar::Device::Cpu);
    let fixtures = std::fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let folders = fixtures.filter_map(|path| path.strip_suffix(".golden.json").map(String::from));
    let models: Vec<_> =
        folders.flat_map(|folder| [format!("{folder}.gguf"), folder]).filter(|path| Path::new(path).exists()).collect();
    assert!(!models.is_empty());
    for model in models {
        for options in [fast.clone(), fast.clone().quant(Quant::Q4_0), fast.clone().numerics(EngineNumerics::EXACT)] {
            assert_eq!(allocations(&model, &options), 0, "{model}, {options:?}");
        }
    }
}
