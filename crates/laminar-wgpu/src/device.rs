//! An adapter as a device of the runtime, with whatever does not fit there on its host.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use laminar_check::Certified;
use laminar_cpu::{Offload, Offloading, Placement, Weights};
use laminar_ir::{EngineError, SetupProblem, Target, bind};
use laminar_runtime::{Activity, Costs, Device, NearMemory, Pass, PassLimits};

use crate::adapter::{Adapter, Features};
use crate::codegen::{Codebooks, Shader};
use crate::memory::{Addresses, Buffers};
use crate::runner::Runner;

/// Runs a certified program on Metal, Vulkan or DirectX 12.
pub struct WgpuDevice {
    certified: Certified,
    runner: Runner,
    placement: Placement,
    /// `None` if all the weights are on the GPU.
    offload: Option<Offload>,
}

/// How a program is loaded.
pub struct Loading<'a> {
    /// Those of the adapter's features that shaders may use.
    pub features: Features,
    /// The most bytes of the layout to put on the GPU.
    pub capacity: u64,
    /// The threads of the CPU that pack the weights, and run the stages that are offloaded to it.
    pub threads: usize,
    /// Gives what decides where those stages run. It is called only if there are any.
    pub costs: &'a dyn Fn() -> Result<Costs, EngineError>,
    /// Hears what loading is busy with.
    pub progress: &'a dyn Fn(&str),
}

impl WgpuDevice {
    /// Compiles the shaders and uploads the `weights`, of which the host then keeps only those that do not fit.
    pub fn new(
        certified: Certified,
        weights: Weights,
        adapter: Arc<Adapter>,
        loading: &Loading,
    ) -> Result<Self, EngineError> {
        laminar_runtime::check_link(&certified, None)?;
        let program = certified.program();
        let layout = certified.layout();
        if !matches!(program.target, Target::Wgpu(_)) {
            let [found, expected] = [program.target, adapter.target()].map(|target| format!("{target:?}"));
            return Err(EngineError::Setting { name: "the program's target", found, expected });
        }
        let stages = bind(program, layout);
        let placement = Placement::with_all_state(&stages, layout, loading.capacity).map_err(|needed| {
            let cause = format!(
                "it has {} bytes free, and needs {needed} even with every layer in host memory; \
                 use a smaller format or context, or the CPU",
                loading.capacity
            );
            EngineError::DeviceSetup { problem: SetupProblem::TooLarge, cause }
        })?;
        let kept = placement.read_by_cpu(&stages, layout);
        // Measured while the GPU still has room.
        let costs = (!kept.is_empty()).then(loading.costs).transpose()?;

        (loading.progress)("compiling this model's shaders");
        let buffers = Buffers::new(adapter, Addresses::new(program, layout, &stages, &placement))?;
        let mut runner = Runner::new(&certified, stages, buffers, loading.features)?;
        let image = weights.stream(&certified, loading.threads, &kept, &mut |tensor, bytes| {
            (loading.progress)(&format!("uploading the weights, {}%", 100 * tensor.address / layout.weight_bytes()));
            match runner.buffers.addresses.resident(tensor.address as usize) {
                Some(extent) => runner.buffers.write_at(extent, bytes),
                None => Ok(()),
            }
        })?;
        let offload =
            costs.map(|costs| Offload::new(&certified, &placement, image, costs, loading.threads)).transpose()?;
        Ok(Self { certified, runner, placement, offload })
    }

    /// What is on the GPU, and what on the host.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }
}

/// The source of each distinct shader of a program, with these `features` and buffers of `bank_bytes`, which is a power of two.
pub fn shaders_of(certified: &Certified, features: Features, bank_bytes: u64) -> Result<BTreeSet<String>, EngineError> {
    let layout = certified.layout();
    let stages = bind(certified.program(), layout);
    let addresses = Addresses::new(certified.program(), layout, &stages, &Placement::default());
    let mut codebooks = Codebooks::default();
    let shaders = Shader::of_stages(&stages, layout.numerics, features, &addresses, bank_bytes, &mut codebooks);
    shaders.map(|written| Ok(written?.0.source)).collect()
}

impl Device for WgpuDevice {
    fn certified(&self) -> &Certified {
        &self.certified
    }

    fn is_invariant(&self) -> bool {
        self.offload.is_none()
    }

    fn near_memory(&self) -> NearMemory {
        NearMemory::all_of(self.certified.layout())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), EngineError> {
        self.runner.buffers.upload(address, bytes)?;
        if let Some(offload) = &mut self.offload {
            offload.mirror(self.certified.layout(), address, bytes);
        }
        Ok(())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), EngineError> {
        self.runner.buffers.download(address, bytes)
    }

    fn view(&self, _: u64, _: usize) -> Option<&[f32]> {
        None
    }

    fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<(), EngineError> {
        self.runner.buffers.copy(from, to, bytes)
    }

    fn run(&mut self, pass: &Pass, mut activity: Option<&mut Vec<Activity>>) -> Result<(), EngineError> {
        pass.check_limits(PassLimits::of(&self.certified))?;
        if !pass.cut().is_step() {
            return Err(EngineError::Device(format!("it runs whole steps, and not {} alone", pass.cut())));
        }
        let runner = &mut self.runner;
        runner.begin(pass)?;
        if let Some(offload) = &mut self.offload {
            offload.begin(pass)?;
        }
        let size = pass.size();
        for index in pass.cut().range_in(&runner.stages, |stage| stage.cut) {
            if runner.stages[index].rows(size) == 0 {
                break;
            }
            let began = Instant::now();
            let mut ran_on_cpu = false;
            if let Some(offload) = self.offload.as_mut().filter(|offload| offload.has_weights_of(index)) {
                runner.submit()?;
                ran_on_cpu = offload.prepare_or_run(&mut runner.buffers, self.certified.layout(), index, pass)?;
            }
            if !ran_on_cpu {
                runner.add_stage(index, pass)?;
            }
            if let Some(activity) = &mut activity {
                runner.finish()?;
                activity.push(Activity::of_whole_stage(
                    &self.certified,
                    index,
                    runner.stages[index].tiles(size),
                    pass,
                    began,
                ));
            }
        }
        runner.finish()
    }

    fn best(&self, _: usize) -> Option<u32> {
        None
    }
}
