//! The back ends that the suites run on: every CPU variant, or what `LAMINAR_DEVICES` names, `emulated` or `cuda`.

use laminar::{Backend, Cuda, GpuSettings, LaunchMode, Options, Target};
use laminar_cpu::{CpuBackend, Image, Isa};
use laminar_cuda::{CudaBackend, Gpu};
use laminar_emulator::Emulator;

use crate::fixtures::compile;

#[derive(Clone, Copy, Debug)]
pub enum Device {
    Cpu(Isa),
    Gpu(LaunchMode),
}

pub const LAUNCHES: [LaunchMode; 2] = [LaunchMode::Graph, LaunchMode::Single];

fn named() -> Option<String> {
    std::env::var("LAMINAR_DEVICES").ok()
}

/// The real GPU if it is named, and otherwise an emulated one with so many multiprocessors.
pub fn gpu(multiprocessors: usize) -> Box<dyn Gpu> {
    match named().as_deref() {
        Some("cuda") => Box::new(Cuda::open(0).unwrap()),
        _ => Box::new(Emulator::new(multiprocessors, 64, 1 << 30)),
    }
}

pub fn on_gpu(gpu: Box<dyn Gpu>, model: &str, options: &Options, settings: &GpuSettings) -> CudaBackend {
    let compiled = compile(model, options);
    let weights = Image::pack(&compiled.certify().unwrap(), &compiled.checkpoint).unwrap();
    let certified = compiled.certify_for(Target::Cuda(gpu.facts().multiprocessors), 0).unwrap();
    CudaBackend::new(certified, weights, gpu, settings, options.threads, None).unwrap()
}

impl Device {
    pub fn all() -> Vec<Self> {
        match named().as_deref() {
            None => Isa::available().into_iter().map(Self::Cpu).collect(),
            Some("emulated" | "cuda") => LAUNCHES.map(Self::Gpu).into(),
            Some(other) => panic!("LAMINAR_DEVICES is `{other}`, and not `emulated` or `cuda`"),
        }
    }

    /// An emulated GPU has a multiprocessor for each of the options' threads.
    pub fn load(self, model: &str, options: &Options) -> Box<dyn Backend> {
        match self {
            Self::Cpu(isa) => {
                let compiled = compile(model, options);
                let certified = compiled.certify().unwrap();
                let weights = Image::pack(&certified, &compiled.checkpoint).unwrap();
                Box::new(CpuBackend::new(certified, weights, isa).unwrap())
            }
            Self::Gpu(launch) => {
                // cuBLAS is not invariant, and has tests of its own.
                let mut settings = GpuSettings::default();
                (settings.launch, settings.tensor_rows) = (launch, usize::MAX);
                Box::new(on_gpu(gpu(options.threads), model, options, &settings))
            }
        }
    }

    /// The logits at every position, from passes that are as full as `options` allow.
    pub fn logits(self, model: &str, options: &Options, tokens: &[u32]) -> Vec<Vec<f32>> {
        laminar_engine::logits(&mut *self.load(model, options), tokens, options.max_rows).unwrap()
    }
}
