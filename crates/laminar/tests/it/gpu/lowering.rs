//! What a GPU's lowering makes of real models' shapes, and that the checker and the CPU follow it.

use std::collections::BTreeSet;

use laminar::ir::Property;
use laminar::{
    ActivationFormat, Card, Certified, Compiled, Options, Program, Quant, Serving, Target, Weights, certify,
};
use laminar_cpu::{CpuDevice, Image, Isa, Weights as Packed};
use laminar_cuda::CudaDevice;
use laminar_engine::logits;
use laminar_ir::{EvenPass, OperandFormat, PassSize, Work, bind};
use laminar_runtime::Runtime;
use serde_json::json;

use super::{costs, offloading};
use crate::backends::gpu;
use crate::fixtures::{assert_close, compile, exact, path, shape, tokens};
use crate::rounding::{BF16, F16, assert_explained};
use crate::scratch::{Scratch, WEIGHTS};

/// An H100's.
const MULTIPROCESSORS: usize = 132;
const BYTES_PER_S: f64 = 3e12;
const MACS_PER_S: f64 = 2e14;

/// The models that `scripts/check_gpu.py` times.
pub(super) const SHAPES: [(&str, Option<Quant>); 4] =
    [("Llama-3.1-8B", None), ("Llama-3.1-8B", Some(Quant::Q4_K_M)), ("Llama-3.2-1B", None), ("Qwen3-30B-A3B", None)];

fn compiled((name, quant): (&str, Option<Quant>), options: Options) -> Compiled {
    Compiled::open_headers(&shape(name), &options.quant(quant), &mut |_| {}).unwrap()
}

pub(super) fn on_an_h100(shape: (&str, Option<Quant>), options: Options) -> Certified {
    compiled(shape, options).certify_for(Target::Cuda(MULTIPROCESSORS), 0).unwrap()
}

#[test]
fn every_stage_that_takes_a_fiftieth_of_a_pass_fills_the_card() {
    let decode = |batch, position| EvenPass::new(batch, position, 1, 1);
    let prefill = |position| EvenPass::new(1, position, 512, 1);
    let dense = [decode(1, 64), decode(1, 32_768), decode(32, 64), prefill(0), prefill(3584)];
    let passes = [&dense[..], &dense[..1], &dense[..1], &dense[3..]];
    for (shape, passes) in SHAPES.into_iter().zip(passes) {
        let certified = on_an_h100(shape, Options::default().sequences(32).ctx(33_000).cache_tokens(33_000));
        let (program, layout) = (certified.program(), certified.layout());
        let stages_of = |cut| program.kind_of(cut).program.stages.iter().map(move |stage| (cut, stage));
        let stages = Vec::from_iter(program.cuts.iter().flat_map(stages_of));
        for pass in passes {
            let seconds = Vec::from_iter(stages.iter().map(|(cut, stage)| {
                let work: Work = stage.steps.iter().map(|step| layout.work(program, cut, step, *pass)).sum();
                (work.bytes() / BYTES_PER_S).max(work.macs / MACS_PER_S)
            }));
            // A stage of a kind counts with the same stage of all the kind's layers.
            let share = |name: &str| {
                let alike = stages.iter().zip(&seconds).filter(|((_, stage), _)| stage.name == name);
                alike.map(|(_, seconds)| seconds).sum::<f64>() / seconds.iter().sum::<f64>()
            };
            let size = PassSize {
                rows: pass.sequences * pass.rows,
                head_rows: pass.sequences,
                positions: pass.position + pass.rows,
            };
            let blocks = laminar_cuda::busy_blocks(&certified, size, pass.sequences);
            let mut checked = 0.0;
            for (index, bound) in bind(program, layout).iter().enumerate() {
                let name = &stages[index].1.name;
                if share(name) > 0.02 {
                    assert!(
                        bound.tiles(size) >= MULTIPROCESSORS,
                        "{shape:?}, {pass:?}: {name} has {}",
                        bound.tiles(size)
                    );
                    // Blocks join tiles so that none takes a second turn, which may leave a few idle.
                    assert!(
                        5 * blocks[index] >= 4 * MULTIPROCESSORS,
                        "{shape:?}, {pass:?}: {name} on {}",
                        blocks[index]
                    );
                    checked += seconds[index];
                }
            }
            assert!(checked > 0.9 * seconds.iter().sum::<f64>());
        }
    }
}

#[test]
fn a_plan_for_a_gpu_has_the_bytes_of_its_layout() {
    for shape in SHAPES {
        let options = || Options::default().sequences(8).ctx(8192);
        let mut serving = Serving::new(8, 8192);
        serving.weights = Weights::Loaded;
        let plan = compiled(shape, options()).planner().plan(&Card::find("h200").unwrap(), &serving).unwrap();
        let layout = on_an_h100(shape, options()).layout().clone();
        assert_eq!(plan.memory.scratch, (layout.pool.address - layout.weight_bytes()) as f64, "{shape:?}");
    }
}

/// A Llama with random weights, which is so wide that its products are cut by depth.
fn wide_llama(options: Options) -> Compiled {
    let copy = Scratch::of("llama");
    copy.remove(WEIGHTS).set("config.json", "hidden_size", json!(1024)).set("config.json", "head_dim", json!(16));
    Compiled::open_headers(&copy.path(), &options.ctx(32).max_rows(8), &mut |_| {}).unwrap().with_random_weights()
}

#[test]
fn the_checker_refuses_parts_and_roundings_that_would_change_a_result() {
    let compiled = wide_llama(Options::default());
    let certified = compiled.certify_for(Target::Cuda(3), 0).unwrap();
    fn set_parts(program: &mut Program, of_stage: usize, of_sums: usize) {
        let kind = &mut program.kinds[0].program;
        let stage = kind.stages.iter_mut().find(|stage| stage.name == "q: matmul").unwrap();
        stage.parts = of_stage;
        kind.buffers[stage.steps[0].result.unwrap().buffer].format = OperandFormat::PartialSums(of_sums);
    }
    let outcome = |harm: fn(&mut Program)| {
        let mut program = certified.program().clone();
        harm(&mut program);
        certify(&compiled.graphs, program, certified.layout().clone()).err().map(|fault| fault.property)
    };
    assert_eq!(outcome(|program| set_parts(program, 2, 2)), None);
    assert_eq!(outcome(|program| set_parts(program, 1, 2)), Some(Property::RightData));
    assert_eq!(outcome(|program| set_parts(program, 4, 2)), Some(Property::Bounds));
    assert_eq!(outcome(|program| set_parts(program, 4, 4)), Some(Property::Bounds));
    assert_eq!(outcome(|program| program.packing.activations = ActivationFormat::F32), Some(Property::RightData));
}

#[test]
fn offloaded_stages_are_cut_by_depth_and_rounded_on_the_cpu_too() {
    let text = tokens(1, 11, 300);
    let expected = wide_llama(exact()).reference_logits(&text).unwrap();
    for options in [exact(), Options::default()] {
        let compiled = wide_llama(options.clone());
        let gpu = gpu(3);
        let certified = compiled.certify_for(Target::Cuda(gpu.facts().multiprocessors), 0).unwrap();
        let layout = certified.layout();
        let settings = offloading(layout.bytes - layout.weight_bytes() / 5, costs(1.0, 0.0));
        // The same lowering also runs whole on the CPU.
        let on_cpu = CpuDevice::new(
            compiled.certify_for(Target::Cuda(1), 0).unwrap(),
            Image::random(&certified).unwrap(),
            Isa::best(),
            None,
        );
        let split = CudaDevice::new(certified, Packed::Random, gpu, &settings, 2, None).unwrap();
        assert!(!split.placement().host_tensors.is_empty());
        for mut backend in [Runtime::new(split), Runtime::new(on_cpu.unwrap())] {
            let found = logits(&mut backend, &text, 8).unwrap();
            if options == exact() {
                assert_close(&found, &expected, "exact");
            } else {
                assert_explained(&compiled, 1.0, &[F16, BF16], &found, &expected, "fast");
            }
        }
    }
}

#[test]
fn streamed_weights_are_the_packed_ones_and_only_those_asked_for_stay() {
    let compiled = compile(&path("gpt_oss"), &Options::default().quant(Quant::Q8_0));
    let certified = compiled.certify().unwrap();
    let whole = Image::pack(&certified, &compiled.checkpoint).unwrap();
    let mut sent = vec![0; whole.bytes().len()];
    let kept = BTreeSet::from([3, 20]);
    let image = Packed::Checkpoint(&compiled.checkpoint).stream(&certified, 2, &kept, &mut |tensor, bytes| {
        sent[tensor.address as usize..][..tensor.bytes as usize].copy_from_slice(bytes);
        Ok(())
    });
    assert!(sent == whole.bytes());
    for (index, tensor) in certified.layout().tensors.iter().enumerate().filter(|(index, _)| !kept.contains(index)) {
        assert!(sent[tensor.address as usize..][..tensor.bytes as usize].iter().any(|byte| *byte != 0), "{index}");
        sent[tensor.address as usize..][..tensor.bytes as usize].fill(0);
    }
    assert!(sent == image.unwrap().bytes());
}
