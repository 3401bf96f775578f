//! CPU offload: stages of a GPU's program whose matrices are in host memory. Each runs whole on the side that `Costs` finds faster
//! for the pass.

mod placement;
mod touched;

use laminar_check::Certified;
use laminar_ir::{BoundStage, EngineError, Layout, bind};
use laminar_runtime::{Costs, Pass};

pub use self::placement::{Placement, StagedTensor};
use self::touched::{Touched, for_each_touched, work};
use crate::{Executor, Image, Isa};

/// What offload asks of a GPU. An address is the layout's, and a range lies within scratch, one page or one region.
pub trait Offloading {
    /// Fills `bytes` from `address`, once the stages before have run.
    fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), EngineError>;

    /// Writes `bytes` at `address`.
    fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<(), EngineError>;

    /// Writes `bytes` at `offset` in the staging area.
    fn stage_weights(&mut self, offset: u64, bytes: &[u8]) -> Result<(), EngineError>;
}

/// The host's side of a program that is split with a GPU.
pub struct Offload {
    cpu: Executor,
    weights: Image,
    costs: Costs,
    /// Each stage, with the tensors that it reads from the host.
    stages: Vec<(BoundStage, Vec<StagedTensor>)>,
    /// The stage whose matrices are in the GPU's staging area.
    staged: Option<usize>,
}

impl Offload {
    /// `weights` must have the tensors that `placement` says are [read by the CPU](Placement::read_by_cpu).
    pub fn new(
        certified: &Certified,
        placement: &Placement,
        weights: Image,
        costs: Costs,
        threads: usize,
    ) -> Result<Self, EngineError> {
        let layout = certified.layout();
        let with_tensors = |stage| {
            let tensors = placement.staged(&stage, layout);
            (stage, tensors)
        };
        let stages = bind(certified.program(), layout).into_iter().map(with_tensors).collect();
        Ok(Self {
            cpu: Executor::new(certified, weights.clone(), Isa::best(), threads)?,
            weights,
            costs,
            stages,
            staged: None,
        })
    }

    /// Follows a write to the GPU, since stages that run on the CPU read the rotary tables from the CPU's memory.
    pub fn mirror(&mut self, layout: &Layout, address: u64, bytes: &[u8]) {
        if address < layout.pool.address {
            self.cpu.memory_mut(address as usize..address as usize + bytes.len()).copy_from_slice(bytes);
        }
    }

    /// Readies the CPU to run stages of `pass`.
    pub fn begin(&mut self, pass: &Pass) -> Result<(), EngineError> {
        self.cpu.begin(pass)
    }

    /// Whether any matrix of the stage number `index` is on the host.
    pub fn has_weights_of(&self, index: usize) -> bool {
        !self.stages[index].1.is_empty()
    }

    /// Runs the stage number `index` on the CPU if that is faster, and then gives true. Otherwise sees that its matrices
    /// are on the GPU.
    pub fn prepare_or_run(
        &mut self,
        gpu: &mut dyn Offloading,
        layout: &Layout,
        index: usize,
        pass: &Pass,
    ) -> Result<bool, EngineError> {
        let (stage, tensors) = &self.stages[index];
        if tensors.is_empty() {
            return Ok(false);
        }
        let is_staged = self.staged == Some(index);
        let weight_bytes = tensors.iter().map(|tensor| tensor.range.len()).sum();
        if self.costs.stage_on_gpu(&work(stage, layout, pass, weight_bytes), is_staged) {
            if !is_staged {
                self.staged = None;
                for tensor in tensors {
                    gpu.stage_weights(tensor.offset, &self.weights.bytes()[tensor.range.clone()])?;
                }
                self.staged = Some(index);
            }
            return Ok(false);
        }

        for_each_touched(stage, layout, pass, |Touched { range, reads, .. }| {
            if reads { gpu.download(range.start as u64, self.cpu.memory_mut(range)) } else { Ok(()) }
        })?;
        self.cpu.run(index..index + 1)?;
        for_each_touched(stage, layout, pass, |Touched { range, writes, .. }| {
            if writes { gpu.upload(range.start as u64, self.cpu.memory(range)) } else { Ok(()) }
        })?;
        Ok(true)
    }
}
