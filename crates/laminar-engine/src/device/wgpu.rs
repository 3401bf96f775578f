//! GPUs of any maker, through Metal, Vulkan or DirectX 12.

use std::sync::Arc;

use laminar_check::Certified;
use laminar_formats::Format;
use laminar_ir::{EngineError, EngineNumerics, Target};
use laminar_runtime::{Costs, Link, Runtime};
use laminar_wgpu::{Adapter, AdapterSettings, Features, Loading, Transfers, WgpuDevice};

use super::accelerator::{Accelerator, Loaded, Measurements};
use super::cpu::{self, Isa, Weights};
use super::cuda::{Distrusted, GpuSettings};
use super::trials::{certify_text, pass_seconds};
use crate::Error;
use crate::memory::memory_bytes;

/// The rows and the width of the layers that are timed.
const TIMED_ROWS: usize = 128;
const TIMED_WIDTH: usize = 2048;
const TIMED_TAPS: usize = 4;

struct WgpuAccelerator {
    adapter: Arc<Adapter>,
    /// Those of the adapter's features that are trusted.
    features: Features,
    settings: GpuSettings,
}

/// The adapter that is likeliest to be fast. `None` if there is none.
pub(super) fn open(settings: &GpuSettings, takes_software: bool) -> Result<Option<Box<dyn Accelerator>>, EngineError> {
    let Some(adapter) = Adapter::open(&AdapterSettings::from_env(takes_software)?)? else { return Ok(None) };
    Ok(Some(Box::new(WgpuAccelerator { features: adapter.facts().features, adapter, settings: settings.clone() })))
}

impl Accelerator for WgpuAccelerator {
    fn name(&self) -> &str {
        &self.adapter.facts().name
    }

    fn driver(&self) -> Option<&str> {
        Some(&self.adapter.facts().driver)
    }

    fn memory_bytes(&self) -> u64 {
        let facts = self.adapter.facts();
        // The system needs some, whatever the driver offers.
        let of_host = memory_bytes() / 4 * 3;
        facts.memory.map_or(of_host, |bytes| if facts.shares_memory { bytes.min(of_host) } else { bytes })
    }

    fn shares_memory(&self) -> bool {
        self.adapter.facts().shares_memory
    }

    fn capacity(&mut self) -> Result<u64, EngineError> {
        Ok(self.settings.capacity(self.memory_bytes()))
    }

    fn target(&self) -> Target {
        self.adapter.target()
    }

    fn picks_tokens(&self) -> bool {
        false
    }

    fn open_for_trial(&self) -> Result<Box<dyn Accelerator>, EngineError> {
        Ok(Box::new(Self { adapter: self.adapter.clone(), features: self.features, settings: GpuSettings::default() }))
    }

    fn distrust(&mut self, distrusted: Distrusted) {
        if distrusted.products {
            self.features = self.features.without("dots").without("matrices");
        }
        if distrusted.attention {
            self.features = self.features.without("subgroups");
        }
    }

    fn load(
        mut self: Box<Self>,
        certified: Certified,
        weights: Weights,
        threads: usize,
        _: Option<&Link>,
        progress: &dyn Fn(&str),
    ) -> Result<Loaded, EngineError> {
        let capacity = self.capacity()?;
        let costs =
            || self.settings.find_costs(self.name(), || self.measure_costs(self.adapter.time_transfers()?, threads));
        let loading = Loading { features: self.features, capacity, threads, costs: &costs, progress };
        let device = WgpuDevice::new(certified, weights, self.adapter.clone(), &loading)?;
        let host_tensors = device.placement().host_tensors.len();
        Ok(Loaded { backend: Runtime::new(device), host_tensors, host_sequences: 0, host_pages: 0 })
    }

    fn measure(&mut self, threads: usize) -> Result<Measurements, EngineError> {
        let transfers = self.adapter.time_transfers()?;
        let costs = self.measure_costs(transfers, threads)?;
        let copy_bytes_per_s = transfers.copy.recip();
        Ok(Measurements { free_bytes: self.memory_bytes(), costs, copy_bytes_per_s, bf16_macs_per_s: None })
    }
}

impl WgpuAccelerator {
    /// Times each kind of work as a program's one layer. No shader does im2col, which is priced as an activation.
    fn measure_costs(&self, transfers: Transfers, threads: usize) -> Result<Costs, EngineError> {
        let per_unit = |layer: &str, units_of_element: usize| {
            let seconds = self.time_layer(layer, threads).map_err(|error| match error {
                Error::Engine(error) => error,
                other => EngineError::Device(other.to_string()),
            });
            seconds.map(|seconds| seconds.map(|seconds| seconds / (TIMED_ROWS * TIMED_WIDTH * units_of_element) as f64))
        };
        let [gpu_gemm, cpu_gemm] = per_unit("const w[WIDTH, WIDTH]\ny[WIDTH] = matmul(x, w)", TIMED_WIDTH)?;
        let convolution =
            format!("const taps[WIDTH, {TIMED_TAPS}]\nstate ring[{TIMED_TAPS}, WIDTH]\ny[WIDTH] = conv(x, taps, ring)");
        let [gpu_direct, cpu_conv] = per_unit(&convolution, TIMED_TAPS)?;
        let [gpu_act, cpu_act] = per_unit("y[WIDTH] = gelu(x)", 1)?;
        let Transfers { latency, up, down, .. } = transfers;
        Ok(Costs { latency, up, down, gpu_gemm, gpu_direct, gpu_col: gpu_act, cpu_gemm, cpu_conv, cpu_act, gpu_act })
    }

    /// The seconds of a `layer` that makes `y` of `x`, on the GPU and on the CPU. There are several, to outweigh the rest of a pass.
    fn time_layer(&self, layer: &str, threads: usize) -> Result<[f64; 2], Error> {
        const LAYERS: usize = 8;
        let layers = String::from_iter(
            (0..LAYERS).map(|n| format!("layer {n} {{\ninput x[WIDTH]\n{layer}\nassign(x, y)\n}}\n")),
        );
        let embedding = "embedding {\ninput tokens[1]\nconst table[32, WIDTH]\nx[WIDTH] = embed(tokens, table)\n}";
        let head = "head {\ninput x[WIDTH]\nlogits[32] = slice(x, start=0, width=32)\n}";
        let text = format!("laminar 1\n{embedding}\n{layers}{head}").replace("WIDTH", &TIMED_WIDTH.to_string());
        let lower =
            |target| certify_text(&text, &|_| Format::F32, EngineNumerics::EXACT, target, TIMED_ROWS, TIMED_ROWS);
        let for_cpu = lower(Target::Cpu(threads))?;
        let weights = Weights::Random.into_image(&for_cpu)?;
        let mut on_gpu =
            self.open_for_trial()?.load(lower(self.target())?, weights.clone().into(), 1, None, &|_| {})?.backend;
        let mut on_cpu = cpu::load(for_cpu, weights, Isa::best(), None)?;
        Ok([pass_seconds(&mut on_gpu, TIMED_ROWS)?, pass_seconds(&mut on_cpu, TIMED_ROWS)?]
            .map(|seconds| seconds / LAYERS as f64))
    }
}
