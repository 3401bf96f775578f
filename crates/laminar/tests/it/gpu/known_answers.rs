//! The check of a GPU as a model loads, against compilers that get a fast kernel wrong; and the same check of NVRTC's own PTX.

use std::sync::Arc;

use laminar::{Device, Model, Options, Quant};
use laminar_cuda::Gpu;
use laminar_emulator::Emulator;

use crate::fixtures::{compile, golden, path};
use crate::rounding::{BF16, F16, INT8, assert_explained, gain};

/// Loads a fixture on GPUs that `open` makes, holds it to its golden logits, and gives the kernels that it does without.
fn slower_kernels(family: &str, options: Options, open: impl Fn() -> Emulator + Send + Sync + 'static) -> String {
    let options = options.device(Device::Cuda).ctx(64);
    let open = move |_| Ok(Box::new(open()) as Box<dyn Gpu>);
    let mut model = Model::with_gpus(compile(&path(family), &options), &(Arc::new(open) as _)).unwrap();
    let golden = golden(family);
    let found = model.logits(&golden.tokens, 20).unwrap();
    let noises = if options.quant.is_some() { &[F16, INT8, INT8][..] } else { &[F16, BF16] };
    assert_explained(&compile(&path(family), &options), gain(family), noises, &found, &golden.logits, family);
    let note = model.device().strip_prefix("emulator").unwrap();
    note.strip_prefix(" (slower kernels for ").map_or(note, |rest| rest.split(',').next().unwrap()).into()
}

#[test]
#[ignore = "slow"]
fn a_fast_kernel_that_is_wrong_gives_way_to_a_simple_one() {
    let quantised = Options::default().quant(Quant::Q8_0);
    let cases = [
        // One in each way of multiplying, of attending and of picking.
        (Options::default(), "total += from[slice * SLICE]", "total = from[slice * SLICE]", "products"),
        (Options::default(), "        wait_for_copies();", "        if (OCTETS < 8) wait_for_copies();", "products"),
        (quantised, "x.scales[n % 2], sums[n]);", "x.scales[0], sums[n]);", "products"),
        (Options::default(), "warp < min(WARPS, end - start)", "warp < 1", "attention"),
        (Options::default(), "flash.publish(r);", "flash.publish(0);", "attention"),
        (Options::default(), "? own.token : NOT", "? own.token ^ 1 : NOT", "picking tokens"),
        (Options::default(), "rank + 1 == wanted", "rank == 0", "picking tokens"),
    ];
    for (options, right, wrong, kernels) in cases {
        let open = move || Emulator::new(3, 64, 1 << 30).miscompiling(right, wrong);
        assert_eq!(slower_kernels("llama", options, open), kernels, "{wrong}");
    }
}

fn running_ptx() -> Emulator {
    Emulator::new(2, 256, 1 << 30).running_ptx()
}

#[test]
#[ignore = "needs NVRTC"]
fn real_ptx_of_a_single_kernel_gives_the_known_answers_and_the_golden_logits() {
    let mut single_kernel = Options::default().quant(Quant::Q8_0);
    single_kernel.gpu.launch = laminar::LaunchMode::Single;
    assert_eq!(slower_kernels("llama", single_kernel, running_ptx), "");
}

/// The emulator's own instructions would hide this mistake.
#[test]
#[ignore = "needs NVRTC"]
fn real_ptx_shows_a_wrong_order_of_operands_in_inline_assembly() {
    let swapped = || running_ptx().miscompiling("{%4, %5, %6, %7}", "{%4, %6, %5, %7}");
    assert_eq!(slower_kernels("llama", Options::default(), swapped), "products and attention");
}
