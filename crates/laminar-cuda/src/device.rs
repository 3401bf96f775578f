//! A GPU as a device of the runtime, with whatever does not fit there on its host.
#![allow(unsafe_code)]

use std::time::Instant;

use laminar_check::Certified;
use laminar_cpu::{Executor, Isa, Weights};
use laminar_ir::{Cut, EngineError, EvenPass, SetupProblem, Target};
use laminar_runtime::{Activity, Candidate, Costs, CostsError, Device, Link, NearMemory, Pass, PassLimits};

use crate::dispatch::measure_costs;
use crate::gpu::Gpu;
use crate::memory::{Memory, Placement};
use crate::pass::{Kernels, Offload, Runner};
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
        let place = |gpu: &mut dyn Gpu| Placement::of(&kernels.stages, layout, settings.capacity(gpu.free_bytes()?));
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
            offload = Some(Offload::new(Executor::new(&certified, image.clone(), Isa::best(), threads)?, image, costs));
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
        let program = self.certified.program();
        let layout = self.certified.layout();
        let stages_of = |cut| program.kind_of(cut).program.stages.iter().map(move |stage| (cut, stage));
        for (index, (cut, stage)) in program.cuts.iter().flat_map(stages_of).enumerate().take(runner.stage_count()) {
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
                // The work is the planner's count, as if every sequence did what the first does.
                let sequences = pass.sequences().len();
                let first = &pass.sequences()[0].positions;
                let even = EvenPass::new(sequences, first.start, first.len(), pass.head_rows().div_ceil(sequences));
                let work = stage.steps.iter().map(|step| layout.work(program, cut, step, even)).sum();
                let tiles = runner.kernels.stages[index].tiles(pass.size());
                activity.push(Activity::until_now(0, index, began, began, tiles, work));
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

/// The costs that the settings give, or else those that were saved for this GPU, or else new measurements.
fn find_costs(gpu: &mut dyn Gpu, settings: &GpuSettings, threads: usize) -> Result<Costs, EngineError> {
    if let Some(costs) = settings.costs {
        return Ok(costs);
    }
    let saved = Costs::saved(&gpu.facts().name).map_err(|error| match error {
        CostsError::BadFile { .. } => {
            EngineError::DeviceSetup { problem: SetupProblem::SavedCosts, cause: error.to_string() }
        }
        _ => EngineError::Device(error.to_string()),
    });
    match saved? {
        Some(costs) => Ok(costs),
        None => Ok(measure_costs(gpu, threads)?),
    }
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
        let to = self.runner.memory.locate(address, bytes.len() as u64)?;
        if let Some(offload) = &mut self.offload
            && address < self.certified.layout().pool.address
        {
            // Stages that run on the CPU read the rotary tables from the CPU's memory.
            offload.write(address as usize, bytes);
        }
        // SAFETY: the range has been checked to lie in one allocation.
        Ok(unsafe { self.runner.gpu.upload(to, bytes) }?)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), EngineError> {
        let from = self.runner.memory.locate(address, bytes.len() as u64)?;
        // SAFETY: the range has been checked to lie in one allocation.
        Ok(unsafe { self.runner.gpu.download(from, bytes) }?)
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
        if pass.cut() != Cut::Step {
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
