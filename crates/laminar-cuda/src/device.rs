//! A GPU as a device of the runtime, with whatever does not fit there on its host.
#![allow(unsafe_code)]

use std::time::Instant;

use laminar_check::Certified;
use laminar_cpu::{Offload, Offloading, Placement, Weights};
use laminar_ir::{EngineError, SetupProblem, Target};
use laminar_runtime::{Activity, Candidate, Costs, Device, Link, NearMemory, Pass, PassLimits};

use crate::dispatch::measure_costs;
use crate::gpu::{Gpu, GpuError};
use crate::memory::Memory;
use crate::pass::{Kernels, Runner};
use crate::settings::{GpuSettings, LaunchMode};

/// Runs a certified program on a GPU.
pub struct CudaDevice {
    certified: Certified,
    runner: Runner,
    launch: LaunchMode,
    /// `None` if all the weights are on the GPU.
    offload: Option<Offload>,
}

/// What loading is busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loading {
    /// Compiling the kernels, unless they are in the cache.
    Kernels,
    /// Uploading the weights, of which this percentage is done.
    Weights(u64),
}

impl CudaDevice {
    /// Compiles the kernels and uploads the `weights`. The program must be lowered for `gpu`, or for fewer multiprocessors.
    /// `threads` of the CPU pack the weights, and run the stages that are offloaded to it. One rank of several needs a `link`
    /// to the others.
    pub fn new<'a>(
        certified: Certified,
        weights: impl Into<Weights<'a>>,
        gpu: Box<dyn Gpu>,
        settings: &GpuSettings,
        threads: usize,
        link: Option<&Link>,
    ) -> Result<Self, EngineError> {
        Self::with_progress(certified, weights.into(), gpu, settings, threads, link, &|_| {})
    }

    /// The same, telling `progress` what it is busy with.
    pub fn with_progress(
        certified: Certified,
        weights: Weights,
        mut gpu: Box<dyn Gpu>,
        settings: &GpuSettings,
        threads: usize,
        link: Option<&Link>,
        progress: &dyn Fn(Loading),
    ) -> Result<Self, EngineError> {
        check_setup(&certified, &*gpu, settings, link)?;
        progress(Loading::Kernels);
        let kernels = Kernels::new(&mut *gpu, &certified, settings.distrusted, link)?;

        let layout = certified.layout();
        let place = |gpu: &mut dyn Gpu| {
            let free = settings.capacity(gpu.free_bytes()?);
            Placement::of(&kernels.stages, layout, free).map_err(|needed| GpuError::TooLarge { free, needed })
        };
        let is_split = !place(&mut *gpu)?.host_tensors.is_empty();
        // Measuring starts cuBLAS, which keeps some of the memory that was free.
        let costs = is_split.then(|| find_costs(&mut *gpu, settings, threads)).transpose()?;
        let placement = place(&mut *gpu)?;
        let kept = placement.read_by_cpu(&kernels.stages, layout);
        let memory = Memory::new(&mut *gpu, &kernels.stages, layout, placement)?;
        let image = weights.stream(&certified, threads, &kept, &mut |tensor, bytes| {
            progress(Loading::Weights(100 * tensor.address / layout.weight_bytes()));
            Ok(memory.upload(&mut *gpu, tensor, bytes)?)
        })?;

        let mut offload = None;
        if !kept.is_empty() {
            let costs = costs.map_or_else(|| find_costs(&mut *gpu, settings, threads), Ok)?;
            offload = Some(Offload::new(&certified, &memory.placement, image, costs, threads)?);
        }
        let runner = Runner::new(gpu, &certified, kernels, memory)?;
        Ok(Self { certified, runner, launch: settings.launch, offload })
    }

    /// What is on the GPU, and what on the host.
    pub fn placement(&self) -> &Placement {
        &self.runner.memory.placement
    }

    /// Launches `pass` a stage at a time, so that the host can act between stages.
    fn run_by_stage(&mut self, pass: &Pass, mut activity: Option<&mut Vec<Activity>>) -> Result<(), EngineError> {
        let runner = &mut self.runner;
        let layout = self.certified.layout();
        for index in runner.running() {
            let began = Instant::now();
            let ran_on_cpu = match &mut self.offload {
                Some(offload) => offload.prepare_or_run(runner, layout, index, pass)?,
                None => false,
            };
            if !ran_on_cpu {
                runner.run_stage(index)?;
            }
            if let Some(activity) = &mut activity {
                runner.gpu.wait()?;
                let tiles = runner.kernels.stages[index].tiles(pass.size());
                activity.push(Activity::of_whole_stage(&self.certified, index, tiles, pass, began));
            }
        }
        Ok(())
    }
}

fn check_setup(
    certified: &Certified,
    gpu: &dyn Gpu,
    settings: &GpuSettings,
    link: Option<&Link>,
) -> Result<(), EngineError> {
    laminar_runtime::check_link(certified, link)?;
    if link.is_some() && settings.launch == LaunchMode::Single {
        let cause = "a single kernel cannot wait for other GPUs".into();
        return Err(EngineError::DeviceSetup { problem: SetupProblem::SingleKernelWithRanks, cause });
    }
    let most = gpu.facts().multiprocessors;
    match certified.program().target {
        Target::Cuda(multiprocessors) if multiprocessors <= most => Ok(()),
        target => {
            let expected = format!("{:?}", Target::Cuda(most));
            Err(EngineError::Setting { name: "the program's target", found: format!("{target:?}"), expected })
        }
    }
}

fn find_costs(gpu: &mut dyn Gpu, settings: &GpuSettings, threads: usize) -> Result<Costs, EngineError> {
    let name = gpu.facts().name.clone();
    settings.find_costs(&name, || Ok(measure_costs(gpu, threads)?))
}

impl Device for CudaDevice {
    fn certified(&self) -> &Certified {
        &self.certified
    }

    fn is_invariant(&self) -> bool {
        self.offload.is_none()
    }

    fn near_memory(&self) -> NearMemory {
        let all = NearMemory::all_of(self.certified.layout());
        let placement = self.placement();
        NearMemory { sequences: all.sequences - placement.host_sequences, pages: all.pages - placement.host_pages }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), EngineError> {
        self.runner.upload(address, bytes)?;
        if let Some(offload) = &mut self.offload {
            offload.mirror(self.certified.layout(), address, bytes);
        }
        Ok(())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), EngineError> {
        self.runner.download(address, bytes)
    }

    fn view(&self, _: u64, _: usize) -> Option<&[f32]> {
        None
    }

    fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<(), EngineError> {
        if from.abs_diff(to) < bytes {
            return Err(EngineError::Device(format!("a copy of {bytes} bytes from {from} to {to} overlaps itself")));
        }
        let from = self.runner.memory.locate(from, bytes)?;
        let to = self.runner.memory.locate(to, bytes)?;
        // SAFETY: the ranges have been checked to be apart, and each within one allocation.
        Ok(unsafe { self.runner.gpu.copy(from, to, bytes) }?)
    }

    fn run(&mut self, pass: &Pass, activity: Option<&mut Vec<Activity>>) -> Result<(), EngineError> {
        pass.check_limits(PassLimits::of(&self.certified))?;
        if !pass.cut().is_step() {
            return Err(EngineError::Device(format!("it runs whole steps, and not {} alone", pass.cut())));
        }
        if let Some(offload) = &mut self.offload {
            offload.begin(pass)?;
        }
        self.runner.begin(pass)?;
        let is_by_stage = self.offload.is_some() || activity.is_some();
        self.runner.meet_ranks(!is_by_stage)?;
        if is_by_stage {
            self.run_by_stage(pass, activity)?;
        } else {
            match self.launch {
                LaunchMode::Graph => self.runner.run_graph()?,
                LaunchMode::Single => self.runner.run_as_one_kernel()?,
            }
        }
        Ok(self.runner.finish(pass)?)
    }

    fn best(&self, n: usize) -> Option<u32> {
        self.runner.best(n)
    }

    fn candidates(&self, n: usize) -> Option<&[Candidate]> {
        self.runner.candidates(n)
    }
}
