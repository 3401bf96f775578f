//! The back ends that the suites run on.

use laminar::{Backend, Options};
use laminar_cpu::{CpuBackend, Image, Isa};

use crate::fixtures::compile;

#[derive(Clone, Copy, Debug)]
pub enum Device {
    Cpu(Isa),
}

impl Device {
    /// Every back end that this machine can run.
    pub fn all() -> Vec<Self> {
        Isa::available().into_iter().map(Self::Cpu).collect()
    }

    pub fn load(self, model: &str, options: &Options) -> Box<dyn Backend> {
        let compiled = compile(model, options);
        let certified = compiled.certify().unwrap();
        let weights = Image::pack(&certified, &compiled.checkpoint).unwrap();
        match self {
            Self::Cpu(isa) => Box::new(CpuBackend::new(certified, weights, isa).unwrap()),
        }
    }

    /// The logits at every position, from passes that are as full as `options` allow.
    pub fn logits(self, model: &str, options: &Options, tokens: &[u32]) -> Vec<Vec<f32>> {
        laminar_engine::logits(&mut *self.load(model, options), tokens, options.max_rows).unwrap()
    }
}
