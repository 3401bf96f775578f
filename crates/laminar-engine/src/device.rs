//! Chooses where a model runs, and starts its back end there.

use laminar_check::{Backend, Row};
use laminar_cpu::{CpuBackend, Image, Isa};
use laminar_cuda::{Cuda, CudaBackend, Gpu, GpuError};
use laminar_ir::{EngineError, EngineNumerics, Target};
use laminar_model::Quant;
use serde_json::json;

use crate::{Compiled, Error, Options};

/// Where a model runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// On an NVIDIA GPU if one works and gives known answers, and otherwise on the CPU.
    #[default]
    Auto,
    /// On the CPU.
    Cpu,
    /// On an NVIDIA GPU, or not at all.
    Cuda,
}

/// Opens the GPU of a number.
pub type OpenGpu<'a> = &'a dyn Fn(usize) -> Result<Box<dyn Gpu>, GpuError>;

pub(crate) fn open_cuda(ordinal: usize) -> Result<Box<dyn Gpu>, GpuError> {
    Ok(Box::new(Cuda::open(ordinal)?))
}

impl Compiled {
    /// A back end on the device that the options ask for, and what it runs on in a few words.
    pub(crate) fn start(&self, open: OpenGpu) -> Result<(Box<dyn Backend>, String), Error> {
        // A GPU that must be used is refused before any weight is read.
        let gpu = match self.options.device {
            Device::Cpu => None,
            Device::Cuda => Some(Ok(trusted(open, &self.options).map_err(refusal)?)),
            Device::Auto => Some(trusted(open, &self.options)),
        };
        let certified = self.certify()?;
        let image = self.image(&certified)?;
        let threads = count(self.program.target.sites(), "thread");
        let words = match gpu.map(|gpu| gpu.and_then(|gpu| self.on_gpu(gpu, image.clone()))) {
            Some(Ok((backend, words))) => return Ok((Box::new(backend), words)),
            Some(Err(error)) if self.options.device == Device::Cuda => return Err(refusal(error)),
            Some(Err(error)) => format!("{threads} (no GPU: {})", cause(error)),
            None => threads,
        };
        Ok((Box::new(CpuBackend::new(certified, image, Isa::best())?), words))
    }

    pub(crate) fn on_gpu(&self, gpu: Box<dyn Gpu>, image: Image) -> Result<(CudaBackend, String), Error> {
        let (target, mut words) = (Target::Cuda(gpu.facts().multiprocessors), gpu.facts().name.clone());
        let backend = CudaBackend::new(self.certify_for(target)?, image, gpu, &self.options.gpu, self.options.threads)?;
        let placement = backend.placement();
        for (number, what) in [(placement.host_tensors.len(), "tensor"), (placement.host_sequences, "sequence")] {
            words.extend((number > 0).then(|| format!(", {} in host memory", count(number, what))));
        }
        Ok((backend, words))
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn cause(error: Error) -> String {
    match error {
        Error::Engine(EngineError::Device(cause)) => cause,
        error => error.to_string(),
    }
}

pub(crate) fn refusal(error: Error) -> Error {
    Error::NoGpu(cause(error))
}

/// The first GPU, once it has given the CPU's answers on two tiny models with these settings.
pub(crate) fn trusted(open: OpenGpu, options: &Options) -> Result<Box<dyn Gpu>, Error> {
    // Opened first, so that the driver stays loaded.
    let gpu = open(0).map_err(EngineError::from)?;
    let mut own = Options::default().threads(1).ctx(ROWS + 1).max_rows(ROWS);
    (own.gpu.launch, own.gpu.tensor_rows) = (options.gpu.launch, ROWS);
    let dense = json!({ "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 256, "vocab_size": 64,
        "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 256 });
    let hybrid = json!({ "model_type": "qwen3_5_moe", "num_hidden_layers": 4, "hidden_size": 64, "vocab_size": 64,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "linear_num_key_heads": 1,
        "linear_num_value_heads": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 32, "num_experts": 4,
        "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32 });
    // Each limit is some times the rounding of its numerics. Unrelated logits score 1.4.
    let trials = [(dense, own.clone().quant(Quant::Q4_K_M), 0.1), (hybrid, own.numerics(EngineNumerics::EXACT), 1e-3)];
    for (config, options, limit) in trials {
        let compiled = Compiled::random(config, &options)?;
        let certified = compiled.certify()?;
        let image = compiled.image(&certified)?;
        let found = answers(&mut compiled.on_gpu(open(0).map_err(EngineError::from)?, image.clone())?.0)?;
        let expected = answers(&mut CpuBackend::new(certified, image, Isa::best())?)?;
        for (found, expected) in found.iter().zip(&expected) {
            let wrong: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
            let error = (wrong / expected.iter().map(|x| x * x).sum::<f32>()).sqrt();
            if error.is_nan() || error > limit {
                let name = &gpu.facts().name;
                return Err(EngineError::Device(format!("{name} got a known answer wrong, by {error:.1e}")).into());
            }
        }
    }
    Ok(gpu)
}

/// Rows of the check's prompt.
const ROWS: usize = 8;

/// The logits after a prompt, and after one more token.
fn answers(backend: &mut dyn Backend) -> Result<Vec<Vec<f32>>, Error> {
    let passes = [0..ROWS, ROWS..ROWS + 1].map(|positions| {
        let row = |at: usize| Row::new(0, at, 7 * at as u32).logits(at + 1 == positions.end);
        backend.pass(&positions.clone().map(row).collect::<Vec<_>>())?;
        Ok(backend.logits(0).unwrap_or_default().to_vec())
    });
    passes.into_iter().collect()
}
