//! `fast` numerics and quantised weights move the logits no further than their rounding explains.
//!
//! Rounding to steps of `s` adds noise of `s / sqrt(12)`, and the peak of 32 normal values is about 2.3 times their
//! spread. The fixtures' matrices keep a vector's size, so independent roundings add in squares. Each matrix counts as
//! one rounding in each format that is in use; that predicts the error of the median position, which may be twice as
//! large. Logits that have nothing to do with the right ones score 1.4. Four-bit weights would be allowed half of that
//! or more, so they are not held to the golden logits, but to the reference on the same rounded weights.

use std::collections::BTreeMap;

use laminar::{CacheFormat, Compiled, Cut, Format, FormatError, Options, Quant, Storage, TensorInfo, WeightSource};
use laminar_formats::View;

use crate::backends::{Device, for_each_model};
use crate::fixtures::{FAMILIES, assert_close, checkpoints, compile, exact, families, golden, path, tokens};

const SQRT_12: f64 = 3.464;
// The noise that one rounding adds, as a share of the signal.
pub const F16: f64 = 1.0 / 1024.0 / SQRT_12;
pub const BF16: f64 = 8.0 * F16;
pub const INT8: f64 = 2.3 / 127.0 / SQRT_12;
const INT6: f64 = 2.3 / 32.0 / SQRT_12;
const INT4: f64 = 2.3 / 8.0 / SQRT_12;

/// The error that `noises` predict for the median position.
fn predicted(compiled: &Compiled, noises: &[f64]) -> f64 {
    let matrices = compiled.spec.as_ref().unwrap().weights.values().filter(|weight| weight.rows > 1).count();
    (matrices as f64 * noises.iter().map(|noise| noise * noise).sum::<f64>()).sqrt()
}

/// How far the median position may be from the expected logits.
fn bound(compiled: &Compiled, gain: f64, noises: &[f64]) -> f64 {
    2.0 * gain * predicted(compiled, noises)
}

/// The length of the difference, as a share of the length of `expected`.
fn relative_error<T: Copy + Into<f64>>(found: &[T], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let wrong: f64 = found.iter().zip(expected).map(|(&found, expected)| (found.into() - expected).powi(2)).sum();
    (wrong / expected.iter().map(|expected| expected * expected).sum::<f64>()).sqrt()
}

/// The relative errors of the median position and of the worst.
fn errors<T: Copy + Into<f64>>(found: &[Vec<T>], expected: &[Vec<f64>]) -> (f64, f64) {
    let mut errors: Vec<_> =
        found.iter().zip(expected).map(|(found, expected)| relative_error(found, expected)).collect();
    errors.sort_by(f64::total_cmp);
    (errors[expected.len() / 2], errors[expected.len() - 1])
}

fn has_kind(compiled: &Compiled, word: &str) -> bool {
    compiled.program.kinds.iter().any(|kind| kind.name.contains(word))
}

fn makes_choices(compiled: &Compiled) -> bool {
    has_kind(compiled, "experts") || has_kind(compiled, "indexer")
}

/// How much a family magnifies noise. Routers and indexers do, and so does a DeltaNet, which norms outputs that may be near zero.
/// The gain is measured with no engine: the reference on 8-bit weights, against the golden logits.
pub fn gain(family: &str) -> f64 {
    let compiled = compile(&path(family), &exact().quant(Quant::Q8_0));
    let golden = golden(family);
    if !makes_choices(&compiled) && !has_kind(&compiled, "deltanet") {
        return 1.0;
    }
    let (median, _) = errors(&Quantised::of(&compiled).reference(&compiled, &golden.tokens), &golden.logits);
    (median / predicted(&compiled, &[INT8])).max(1.0)
}

#[track_caller]
pub fn assert_explained(
    compiled: &Compiled,
    gain: f64,
    noises: &[f64],
    found: &[Vec<f32>],
    expected: &[Vec<f64>],
    what: &str,
) {
    let bound = bound(compiled, gain, noises);
    let (median, worst) = errors(found, expected);
    assert!(median <= bound, "{what}: the median position is off by {median}, past {bound}");
    // Rounding can flip a near tie in a router or an indexer, which changes that position altogether.
    if !makes_choices(compiled) {
        assert!(worst <= 2.0 * bound, "{what}: the worst position is off by {worst}, past twice {bound}");
    }
}

#[test]
fn rounded_runs_stay_near_the_golden_logits() {
    let with_cache = |cache| {
        let mut options = Options::default();
        options.numerics.cache = cache;
        options
    };
    let runs: [(Options, &[f64]); 4] = [
        (Options::default(), &[F16]),
        (with_cache(CacheFormat::Int8), &[INT8]),
        (with_cache(CacheFormat::Int8Hadamard), &[INT8]),
        (Options::default().quant(Quant::Q8_0), &[F16, INT8, INT8]),
    ];
    for_each_model(&families(), |family| {
        let golden = golden(family);
        let gain = gain(family);
        for model in checkpoints(family) {
            for (options, noises) in &runs {
                let compiled = compile(&model, options);
                for device in Device::all() {
                    let found = device.logits(&model, options, &golden.tokens);
                    let what = format!("{model} on {device:?}, {options:?}");
                    // Where weights stay floats, a GPU's tensor cores take activations in bf16.
                    let rounds_to_bf16 = !matches!(device, Device::Cpu(_)) && options.quant.is_none();
                    let noises = [*noises, if rounds_to_bf16 { &[BF16][..] } else { &[] }].concat();
                    assert_explained(&compiled, gain, &noises, &found, &golden.logits, &what);
                }
            }
        }
    });
}

/// A kernel that misses one input of each block of 32 computes what the reference does with zeros for those weights.
#[test]
fn the_loosest_bound_fails_a_kernel_that_misses_one_input_in_32() {
    for family in FAMILIES {
        let golden = golden(family);
        let compiled = compile(&path(family), &exact().quant(Quant::Q8_0));
        let weights = Quantised::edited(&compiled, |block| block[31] = 0.0);
        let (median, _) = errors(&weights.reference(&compiled, &golden.tokens), &golden.logits);
        // Weights, activations and the KV cache all in 8 bits: more noise than any run above is allowed.
        let bound = bound(&compiled, gain(family), &[INT8; 3]);
        assert!(median > bound, "{family}: the fault scores {median}, within {bound}");
    }
}

/// A model's weights in the formats that they run in, under their names in the program.
struct Quantised(BTreeMap<String, (TensorInfo, Vec<u8>)>);

impl Quantised {
    fn of(compiled: &Compiled) -> Self {
        Self::edited(compiled, |_| {})
    }

    /// `edit` changes each block of 32 weights before it is quantised.
    fn edited(Compiled { spec, checkpoint, program, .. }: &Compiled, edit: impl Fn(&mut [f32])) -> Self {
        let spec = spec.as_ref().unwrap();
        let tensors = spec.weights.iter().map(|(name, weight)| {
            let format = spec.format_of(name, checkpoint, program.packing.quant).unwrap();
            let format = if format.is_float() { Format::F32 } else { format };
            let mut values = weight.view.open(checkpoint).unwrap().to_f32();
            if !format.is_float() {
                values.chunks_mut(32).for_each(&edit);
            }
            let mut bytes = vec![0; format.bytes(values.len() as u64) as usize];
            format.encode(&values, &mut bytes);
            (name.clone(), (TensorInfo { format, shape: vec![weight.rows, weight.cols] }, bytes))
        });
        Self(tensors.collect())
    }

    /// Asserts that each quantised tensor is as near to the checkpoint's as a rounding with `noise` leaves it.
    fn assert_near_the_checkpoint(&self, compiled: &Compiled, noise: f64, what: &str) {
        for (name, weight) in &compiled.spec.as_ref().unwrap().weights {
            let (info, bytes) = &self.0[name];
            if info.format.is_float() {
                continue;
            }
            let stored = weight.view.open(&compiled.checkpoint).unwrap().to_f32();
            let stored: Vec<_> = stored.into_iter().map(f64::from).collect();
            let mut rounded = vec![0.0; stored.len()];
            info.format.decode(bytes, &mut rounded);
            let error = relative_error(&rounded, &stored);
            assert!(error <= 1.5 * noise, "{what}: {name} is off by {error}");
        }
    }

    fn reference(&self, compiled: &Compiled, tokens: &[u32]) -> Vec<Vec<f64>> {
        let graph = compiled.text.graph(Cut::Step, &|name| self.storage(name)).unwrap();
        laminar_ir::reference_logits(&graph, self, tokens).unwrap()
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

/// Four-bit noise could hide a fault in a kernel. Giving the reference the same rounded weights takes that noise away.
#[test]
fn quantised_kernels_follow_the_reference_on_the_same_weights() {
    for_each_model(&families(), |family| {
        let golden = golden(family);
        let gain = gain(family);
        let folder = path(family);
        // Recurrent state carries one flipped router to every later position, so one text is a single draw.
        let compiled = compile(&folder, &exact());
        let is_recurrent = has_kind(&compiled, "deltanet") || has_kind(&compiled, "state space");
        let others = if is_recurrent && has_kind(&compiled, "experts") { 4 } else { 0 };
        let other = |seed| tokens(seed, golden.tokens.len(), golden.logits[0].len());
        let texts: Vec<_> = [golden.tokens.clone()].into_iter().chain((0..others).map(other)).collect();
        for &(_, quant) in Quant::NAMED {
            assert_follows_the_reference(&folder, quant, gain, &texts);
        }
        for twin in checkpoints(family).iter().filter(|model| **model != folder) {
            assert_follows_the_reference(twin, Quant::Q4_0, gain, &texts);
        }
    });
}

/// Holds the rounded weights to the checkpoint's, and both numerics to the reference on those weights.
pub fn assert_follows_the_reference(model: &str, quant: Quant, gain: f64, texts: &[Vec<u32>]) {
    let what = format!("{model} as {quant:?}");
    let compiled = compile(model, &exact().quant(quant));
    let weights = Quantised::of(&compiled);
    assert!(weights.0.values().any(|(info, _)| !info.format.is_float()), "{what}: nothing was quantised");
    let noise = match quant {
        Quant::Q8_0 => INT8,
        Quant::Q6_K => INT6,
        _ => INT4,
    };
    weights.assert_near_the_checkpoint(&compiled, noise, &what);
    let expected: Vec<_> = texts.iter().flat_map(|text| weights.reference(&compiled, text)).collect();
    for device in Device::all() {
        let what = format!("{what} on {device:?}");
        let run = |options: Options| {
            let mut backend = device.load(model, &options.quant(quant));
            let logits = |text: &Vec<u32>| laminar_engine::logits(&mut *backend, text, text.len()).unwrap();
            texts.iter().flat_map(logits).collect::<Vec<_>>()
        };
        assert_close(&run(exact()), &expected, &what);
        assert_explained(&compiled, gain, &[F16, INT8], &run(Options::default()), &expected, &what);
    }
}
