//! Measures this machine's CPU and GPU as cards for the planner, by running the real kernels on random weights.

use std::time::Duration;

use laminar_cost::{Card, Fact, MatrixFormat, Platform, Provenance};
use laminar_formats::Format;
use laminar_ir::{EngineError, Target, Work};
use laminar_model::Quant;
use laminar_runtime::Costs;
use serde_json::json;

use super::probe::{MAX_ROWS, Probe};
use crate::device::{LAYER_WEIGHTS, Measurements, OpenGpu, dense, no_gpu, open_trusted, system_gpus};
use crate::memory::{available_bytes, memory_bytes};
use crate::{Device, Error, Options};

/// Bytes that a pass reads when memory is timed: far more than any processor's caches.
const STREAMED_BYTES: u64 = 1 << 30;

/// A measured fact, rounded to four digits.
fn measured(value: f64, how: String) -> Fact {
    Fact::new(format!("{value:.3e}").parse().unwrap_or(value), Provenance::Measured, how)
}

/// Times `threads` threads of this machine for about `time`, and gives the card [`Card::LOCAL`].
pub fn calibrate(threads: usize, time: Duration) -> Result<Card, Error> {
    let capacity = memory_bytes();
    let available = available_bytes();
    let streamed = STREAMED_BYTES.min(capacity / 4);
    // Three of the layers of this model each keep 2 MiB of recurrent state for a sequence.
    let recurrent = json!({ "model_type": "qwen3_5", "num_hidden_layers": 4, "hidden_size": 64, "vocab_size": 256,
        "intermediate_size": 64 });
    let options = Options::default().device(Device::Cpu).threads(threads);
    let probe = |config, quant, sequences| {
        Probe::new(config, options.clone().quant(quant).sequences(sequences), &system_gpus())
    };

    let reads =
        probe(dense(streamed / LAYER_WEIGHTS), Some(Quant::Q8_0), 1)?.rate(1, time / 2, |work| work.weight_bytes)?;
    let sequences = (streamed >> 24).max(1) as usize;
    let rewrites = probe(recurrent, Some(Quant::Q8_0), sequences)?.rate(1, time / 10, |work| work.rewrite_bytes)?;
    let products = |quant| {
        let macs = |work: &Work| if work.state_bytes == 0.0 { work.macs } else { 0.0 };
        Ok::<_, Error>(probe(dense(1), quant, 1)?.rate(MAX_ROWS, time / 10, macs)?.peak)
    };
    let int8 = products(Some(Quant::Q8_0))?.max(products(Some(Quant::Q4_0))?);
    // Q6_K has a scale for every 16 weights, and the others for every 32.
    let scales = (products(Some(Quant::Q6_K))? / 16.0).max(int8 / 32.0);
    let bandwidth = reads.peak.max(rewrites.peak);

    let fact = |value, how: &str| measured(value, format!("{how}; {threads} threads, {}", options.isa));
    let mut card = Card::new(
        Card::LOCAL,
        Fact::new(
            capacity as f64 / f64::from(1 << 30),
            Provenance::Measured,
            "the system's memory, or its container's",
        ),
        fact(bandwidth / 1e9, "the fastest pass of one row"),
        [reads, rewrites].map(|rate| fact(rate.mean / bandwidth, "the mean pass, against the fastest")),
        fact(2.0 * products(None)? / 1e12, "the fastest pass of bf16 products"),
        fact(scales / 1e12, "the fastest pass of Q8_0, Q4_0 or Q6_K products"),
    );
    card.machine = Some(Card::this_machine().into());
    card.threads = Some(threads);
    if let Some(bytes) = available.filter(|_| capacity > 0) {
        let share = bytes.min(capacity) as f64 / capacity as f64;
        card.usable_share = Some(measured(share, "what the system and other programs left free".into()));
    }
    card.matrix_tops.insert(MatrixFormat::Int8, fact(2.0 * int8 / 1e12, "the fastest pass of Q8_0 or Q4_0 products"));
    Ok(card)
}

/// What was measured of a GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuCalibration {
    /// The driver's name for the GPU, under which [`Costs::save`] keeps `costs`.
    pub name: String,
    /// The card [`Card::LOCAL_GPU`].
    pub card: Card,
    /// What decides between the GPU and the CPU.
    pub costs: Costs,
}

/// Times the first of CUDA's GPUs, and `threads` threads of the CPU against it. It takes a few seconds more than `time`.
pub fn calibrate_gpu(threads: usize, time: Duration) -> Result<GpuCalibration, Error> {
    calibrate_on(Device::Cuda, None, threads, time)
}

/// The same for the GPU of any `device`. Tests give `gpus` in place of NVIDIA's driver's.
pub fn calibrate_on(
    device: Device,
    gpus: Option<&OpenGpu>,
    threads: usize,
    time: Duration,
) -> Result<GpuCalibration, Error> {
    let gpus = &gpus.cloned().unwrap_or_else(system_gpus);
    let options = Options::default().device(device).threads(threads);
    let opened = open_trusted(gpus, 0, &options, &[Format::Bf16].into(), &|_| {}).map_err(no_gpu)?;
    let (mut gpu, _) = opened.ok_or_else(|| no_gpu(EngineError::Device("only the CPU was asked for".into()).into()))?;
    let options = options.device(if let Target::Cuda(_) = gpu.target() { Device::Cuda } else { Device::Wgpu });
    let name = gpu.name().to_owned();
    let memory = gpu.memory_bytes();
    let Measurements { free_bytes, costs, copy_bytes_per_s: copies, bf16_macs_per_s } = gpu.measure(threads)?;
    // The weights that passes go through in a second.
    let weights = |layers, quant, rows| {
        let mut probe = Probe::new(dense(layers), options.clone().quant(quant), gpus)?;
        Ok::<_, Error>((layers.max(1) * LAYER_WEIGHTS) as f64 * probe.passes_per_s(rows, time / 2)?)
    };
    let reads = 2.0 * weights((2 * STREAMED_BYTES).min(memory / 4) / (2 * LAYER_WEIGHTS), None, 1)?;
    let scales = 4.0 * weights(1, Some(Quant::Q6_K), 4)? / 16.0;

    let bandwidth = copies.max(reads);
    let fact = |value, how: &str| measured(value, format!("{how}; {name}"));
    let mut card = Card::new(
        Card::LOCAL_GPU,
        fact(memory as f64 / f64::from(1 << 30), "the driver's count"),
        fact(bandwidth / 1e9, "a copy, counting both ways, or a pass of one row if that is faster"),
        [(reads, "the median pass of one row"), (copies, "a copy")].map(|(rate, how)| fact(rate / bandwidth, how)),
        fact(2.0 / costs.gpu_gemm / 1e12, "a product of f32 matrices"),
        fact(scales / 1e12, "the median pass of four rows of Q6_K products"),
    );
    card.machine = Some(Card::this_machine().into());
    card.platform = cfg!(target_os = "macos").then_some(Platform::Metal);
    card.multiprocessors = Some(gpu.target().sites() / Target::SITES_OF_MULTIPROCESSOR);
    card.usable_share = Some(fact(free_bytes.min(memory) as f64 / memory as f64, "what the driver left free"));
    card.host_link_gb_per_s =
        Some(fact(costs.up.min(costs.down).recip() / 1e9, "the faster of an upload and a download"));
    card.matrix_tops
        .extend(bf16_macs_per_s.map(|macs| (MatrixFormat::F16, fact(2.0 * macs / 1e12, "a product of bf16 matrices"))));
    Ok(GpuCalibration { name, card, costs })
}
