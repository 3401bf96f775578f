//! `fast` numerics and quantised weights move the logits no further than their rounding explains.
//!
//! Rounding to steps of `s` adds noise of `s / sqrt(12)`, and the peak of 32 normal values is about 2.3 times their
//! spread. The fixtures' matrices keep a vector's size, so independent roundings add in squares. Each matrix counts as
//! one rounding in each format that is in use; that predicts the error of the median position, which may be twice as
//! large. Logits that have nothing to do with the right ones score 1.4.

use std::collections::BTreeMap;

use laminar::{
    CacheFormat, Compiled, Cut, EngineNumerics, FormatError, Options, Quant, Storage, TensorInfo, WeightSource,
};
use laminar_formats::View;

use crate::backends::Device;
use crate::fixtures::{FAMILIES, assert_close, checkpoints, compile, exact, golden, path};

/// The noise that one rounding adds, as a share of the signal.
const SQRT_12: f64 = 3.464;
pub const F16: f64 = 1.0 / 1024.0 / SQRT_12;
pub const INT8: f64 = 2.3 / 127.0 / SQRT_12;
const INT4: f64 = 2.3 / 8.0 / SQRT_12;

#[track_caller]
pub fn assert_explained(compiled: &Compiled, noises: &[f64], found: &[Vec<f32>], expected: &[Vec<f64>], what: &str) {
    let matrices = compiled.spec.weights.values().filter(|weight| weight.rows > 1).count();
    let bound = 2.0 * (matrices as f64 * noises.iter().map(|noise| noise * noise).sum::<f64>()).sqrt();
    let error = |(found, expected): (&Vec<f32>, &Vec<f64>)| {
        let wrong: f64 =
            found.iter().zip(expected).map(|(&found, expected)| (f64::from(found) - expected).powi(2)).sum();
        (wrong / expected.iter().map(|expected| expected * expected).sum::<f64>()).sqrt()
    };
    let mut errors: Vec<_> = found.iter().zip(expected).map(error).collect();
    errors.sort_by(f64::total_cmp);
    let (median, worst) = (errors[expected.len() / 2], errors[expected.len() - 1]);
    assert!(median <= bound, "{what}: the median position is off by {median}, past {bound}");
    // Rounding can flip a near tie in a router, which changes that position altogether.
    if !compiled.program.kinds.iter().any(|kind| kind.name.contains("experts")) {
        assert!(worst <= 2.0 * bound, "{what}: the worst position is off by {worst}, past twice {bound}");
    }
}

#[test]
fn rounded_runs_stay_near_the_golden_logits() {
    let cache = |cache| {
        let mut numerics = EngineNumerics::FAST;
        numerics.cache = cache;
        Options::default().numerics(numerics)
    };
    let runs: [(Options, &[f64]); 5] = [
        (Options::default(), &[F16]),
        (cache(CacheFormat::Int8), &[INT8]),
        (cache(CacheFormat::Int8Hadamard), &[INT8]),
        (Options::default().quant(Quant::Q8_0), &[F16, INT8, INT8]),
        (Options::default().quant(Quant::Q4_0), &[F16, INT8, INT4]),
    ];
    for family in FAMILIES {
        let golden = golden(family);
        for model in checkpoints(family) {
            for (options, noises) in &runs {
                let compiled = compile(&model, options);
                for device in Device::all() {
                    let found = device.logits(&model, options, &golden.tokens);
                    let what = format!("{model} on {device:?}, {options:?}");
                    assert_explained(&compiled, noises, &found, &golden.logits, &what);
                }
            }
        }
    }
}

/// A model's weights in the formats that they run in, under their names in the program.
struct Quantised(BTreeMap<String, (TensorInfo, Vec<u8>)>);

impl Quantised {
    fn of(Compiled { spec, checkpoint, program, .. }: &Compiled) -> Self {
        let tensors = spec.weights.iter().map(|(name, weight)| {
            let format = spec.format_of(name, checkpoint, program.packing.quant).unwrap();
            let format = if format.is_float() { laminar::Format::F32 } else { format };
            let values = weight.view.open(checkpoint).unwrap().to_f32();
            let mut bytes = vec![0; format.bytes(values.len() as u64) as usize];
            format.encode(&values, &mut bytes);
            (name.clone(), (TensorInfo { format, shape: vec![weight.rows, weight.cols] }, bytes))
        });
        Self(tensors.collect())
    }

    fn storage(&self, name: &str) -> Storage {
        self.info(name).map_or(Storage::Unplaced, |info| Storage::Checkpoint(View::whole(name, info.shape.clone())))
    }
}

impl WeightSource for Quantised {
    fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.0.get(name).map(|(info, _)| info)
    }

    fn bytes(&self, name: &str) -> Result<&[u8], FormatError> {
        Ok(&self.0[name].1)
    }
}

/// Four-bit noise could hide a fault in a kernel. Giving the reference the same rounded weights takes it away.
#[test]
fn quantised_kernels_follow_the_reference_on_the_same_weights() {
    for family in FAMILIES {
        let (model, tokens) = (path(family), golden(family).tokens);
        for &(name, quant) in Quant::NAMED {
            let compiled = compile(&model, &exact().quant(quant));
            let weights = Quantised::of(&compiled);
            assert!(weights.0.values().any(|(info, _)| !info.format.is_float()), "{family}: nothing became {name}");
            let graph = compiled.text.graph(Cut::Step, &|name| weights.storage(name)).unwrap();
            let expected = laminar_ir::reference_logits(&graph, &weights, &tokens).unwrap();
            for device in Device::all() {
                let what = format!("{family} as {name} on {device:?}");
                assert_close(&device.logits(&model, &exact().quant(quant), &tokens), &expected, &what);
                let fast = device.logits(&model, &Options::default().quant(quant), &tokens);
                assert_explained(&compiled, &[F16, INT8], &fast, &expected, &what);
            }
        }
    }
}
