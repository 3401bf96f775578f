//! The CPU as a device of the runtime.

use std::ops::Range;
use std::time::Instant;

use laminar_check::Certified;
use laminar_ir::{EngineError, Work};
use laminar_runtime::{Activity, Device, Link, NearMemory, Pass};

use crate::exchange::Exchanges;
use crate::simd::Isa;
use crate::{Executor, Image};

/// Runs a certified program on this CPU.
pub struct CpuDevice {
    certified: Certified,
    executor: Executor,
    /// `None` unless this is one rank of several.
    exchanges: Option<Exchanges>,
    is_recording: bool,
}

impl CpuDevice {
    /// Reserves the layout's memory around its packed `weights`, and starts the program's threads on `isa`'s kernels.
    /// One rank of several needs a `link` to the others, which all run each pass together.
    pub fn new(certified: Certified, weights: Image, isa: Isa, link: Option<&Link>) -> Result<Self, EngineError> {
        laminar_runtime::check_link(&certified, link)?;
        Ok(Self {
            executor: Executor::new(&certified, weights, isa, certified.program().target.sites())?,
            exchanges: link.map(|link| Exchanges::new(&certified, link.clone())),
            is_recording: false,
            certified,
        })
    }
}

fn bytes_at(address: u64, len: usize) -> Range<usize> {
    address as usize..address as usize + len
}

impl Device for CpuDevice {
    fn certified(&self) -> &Certified {
        &self.certified
    }

    fn is_invariant(&self) -> bool {
        true
    }

    fn near_memory(&self) -> NearMemory {
        NearMemory::all_of(self.certified.layout())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), EngineError> {
        self.executor.memory_mut(bytes_at(address, bytes.len())).copy_from_slice(bytes);
        Ok(())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), EngineError> {
        bytes.copy_from_slice(self.executor.memory(bytes_at(address, bytes.len())));
        Ok(())
    }

    fn view(&self, address: u64, len: usize) -> Option<&[f32]> {
        Some(bytemuck::cast_slice(self.executor.memory(bytes_at(address, len * size_of::<f32>()))))
    }

    fn copy(&mut self, from: u64, to: u64, bytes: u64) -> Result<(), EngineError> {
        self.executor.copy(from, to, bytes);
        Ok(())
    }

    fn run(&mut self, pass: &Pass, mut activity: Option<&mut Vec<Activity>>) -> Result<(), EngineError> {
        if self.is_recording != activity.is_some() {
            self.is_recording = activity.is_some();
            self.executor.record(self.is_recording);
        }
        self.executor.begin(pass)?;
        // The threads run the stages between exchanges, and the calling thread runs each exchange alone.
        let mut remaining = self.executor.stages_of(pass.cut());
        if let Some(exchanges) = &self.exchanges {
            for stage in exchanges.among(remaining.clone()) {
                self.executor.run(remaining.start..stage.index)?;
                remaining.start = stage.index + 1;
                let rows = if stage.of_head { pass.head_rows() } else { pass.rows().len() };
                if rows == 0 {
                    continue;
                }
                let arrived = Instant::now();
                let met = exchanges.run(&mut self.executor, &stage.exchange, rows)?;
                if let Some(activity) = &mut activity {
                    let of_site = |site| Activity::until_now(site, stage.index, arrived, met, 0, Work::default());
                    activity.extend((0..self.certified.program().target.sites()).map(of_site));
                }
            }
        }
        self.executor.run(remaining)?;
        if let Some(activity) = activity {
            activity.append(&mut self.executor.take_activity());
        }
        Ok(())
    }

    fn best(&self, _: usize) -> Option<u32> {
        None
    }
}
