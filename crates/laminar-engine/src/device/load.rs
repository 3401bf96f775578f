//! Loads a model, or one rank's share of it, on the device that the options ask for.

use std::collections::BTreeSet;

use laminar_check::Certified;
use laminar_formats::Format;
use laminar_ir::{EngineError, OperandFormat, Pool, Target};
use laminar_runtime::{Backend, Link, Runtime};

use super::accelerator::Loaded;
use super::agreement::{agree, cause, gather};
use super::choice::{Device, open_trusted};
use super::cpu;
use super::cuda::OpenGpu;
use super::watched::WeightWatcher;
use crate::memory::{Capacity, memory_bytes};
use crate::{Compiled, Error, GpuRefusal};

/// What one rank may use.
#[derive(Clone, Copy)]
pub(crate) struct Resources<'a> {
    /// Its link to the other ranks, if there are any.
    pub link: Option<&'a Link>,
    /// The number of its GPU.
    pub ordinal: usize,
    /// Its share of the CPU's threads.
    pub cpu: Target,
}

impl Resources<'_> {
    fn rank(&self) -> usize {
        self.link.map_or(0, |link| link.place().0)
    }
}

impl Compiled {
    /// Gives a back end, and what it runs on in a few words.
    ///
    /// The ranks of a group all call this, and all end on the same kind of device, or in an error.
    pub(crate) fn load_device(&self, gpus: &OpenGpu, resources: Resources) -> Result<(Runtime, String), Error> {
        let link = resources.link;
        let report = |doing: Option<&str>| {
            if resources.rank() == 0 {
                (self.progress)(doing);
            }
        };
        let on_gpu = self.load_accelerator(gpus, resources, &|doing| report(Some(doing)));
        report(None);

        // An MPI rank is taken to have a machine to itself, and ranks in one process share it.
        let local_ranks = if self.options.rank.is_some() { 1 } else { self.options.chips };
        let host_bytes = memory_bytes() / local_ranks as u64;
        let mut description = count(resources.cpu.sites(), "thread");
        match on_gpu {
            Ok(Some((loaded, description))) => {
                return Ok((self.finish(loaded.backend, loaded.host_tensors > 0, link)?, description));
            }
            Ok(None) => {}
            Err(error) if self.options.device == Device::Auto => {
                description += &format!(" (no GPU: {})", cause(&error));
                // A model may have been let through only because a GPU has room for its weights.
                let weight_bytes = self.chips.first().map_or(&self.layout, |rank| &rank.layout).weight_bytes();
                let needs_gpu = (1..weight_bytes).contains(&host_bytes) && self.gpu_bytes(local_ranks).is_some();
                agree(link, if needs_gpu { Err(no_gpu(error)) } else { Ok(()) })?;
            }
            Err(error) => return Err(no_gpu(error)),
        }
        let certified = self.certify_within(resources.cpu, Capacity::Host, host_bytes, resources)?;
        let weights = agree(link, self.image(&certified))?;
        let backend = agree(link, cpu::load(certified, weights, self.options.isa, link).map_err(Error::from))?;
        Ok((self.finish(backend, true, link)?, description))
    }

    /// This rank's program for `target`, with a context and a pool that fit the least that any rank has of `bytes`.
    fn certify_within(
        &self,
        target: Target,
        capacity: fn(u64) -> Capacity,
        mut bytes: u64,
        resources: Resources,
    ) -> Result<Certified, Error> {
        if let Some(link) = resources.link {
            bytes = gather(link, bytes.to_le_bytes())?.into_iter().map(u64::from_le_bytes).fold(bytes, u64::min);
        }
        let size = |program: &_, layout: &_| self.cache_size(program, layout, capacity(bytes));
        let certified = agree(resources.link, self.certify_sized(target, resources.rank(), &size))?;
        let table_entries = certified.layout().sequences * certified.layout().pages_of_sequence();
        EngineError::check_count("the number of pages that the sequences could reach", table_entries, Pool::MAX_PAGES)?;
        Ok(certified)
    }

    /// Checks the GPU, lowers the program again for it, and loads it there. `None` if the options ask for the CPU.
    fn load_accelerator(
        &self,
        gpus: &OpenGpu,
        resources: Resources,
        progress: &dyn Fn(&str),
    ) -> Result<Option<(Loaded, String)>, Error> {
        let link = resources.link;
        let opened = open_trusted(gpus, resources.ordinal, &self.options, &self.matrix_formats(), progress);
        let Some((mut gpu, mut description)) = agree(link, opened)? else { return Ok(None) };
        let bytes = agree(link, gpu.capacity().map_err(Error::from))?;
        let capacity = if gpu.shares_memory() { Capacity::Shared } else { Capacity::Gpu };
        let certified = self.certify_within(gpu.target(), capacity, bytes, resources)?;
        let weights = agree(link, self.weights(&certified))?;
        let loaded = gpu.load(certified, weights, resources.cpu.sites(), link, progress);
        let unchanged = self.checkpoint.check_unchanged().map_err(Error::from);
        let loaded = agree(link, unchanged.and(loaded.map_err(Error::from)))?;
        let on_host =
            [(loaded.host_tensors, "tensor"), (loaded.host_sequences, "sequence"), (loaded.host_pages, "page")];
        for (number, noun) in on_host {
            if number > 0 {
                description += &format!(", {} in host memory", count(number, noun));
            }
        }
        Ok(Some((loaded, description)))
    }

    /// The formats of the model's matrices.
    fn matrix_formats(&self) -> BTreeSet<Format> {
        let tensors = self.program.tensors.iter().zip(&self.layout.tensors);
        tensors
            .filter(|(constant, _)| matches!(constant.format, OperandFormat::Panels(_)))
            .map(|(_, placed)| placed.format)
            .collect()
    }

    /// Joins a back end to its group. If it `reads_host_weights`, its passes are to fail if a bundle's mapped weights change.
    fn finish(&self, mut backend: Runtime, reads_host_weights: bool, link: Option<&Link>) -> Result<Runtime, Error> {
        if let Some(link) = link {
            backend.join(link.clone());
        }
        let (rank, _) = backend.certified().place();
        if let Some(weights) = self.bundle.as_ref().and_then(|bundle| bundle.weights.get(rank)) {
            agree(link, weights.check_unchanged().map_err(Error::from))?;
            backend.add_hook(WeightWatcher::new(reads_host_weights.then(|| weights.clone()), link.cloned()));
        }
        Ok(backend)
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The refusal to run on a GPU, because of `error`. Bad weights and a panic in a CPU kernel are no fault of the GPU, so they stay
/// what they are.
pub(crate) fn no_gpu(error: Error) -> Error {
    let problem = match &error {
        Error::SplitBundle => return error,
        Error::Engine(EngineError::Kernel(_) | EngineError::Format(_) | EngineError::Graph(_)) => return error,
        Error::Engine(EngineError::DeviceSetup { problem, .. }) => Some(*problem),
        _ => None,
    };
    Error::NoGpu(GpuRefusal { cause: cause(&error), problem })
}
