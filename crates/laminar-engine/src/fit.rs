//! The planner's view of a compiled model, and whether this machine can hold it.

use laminar_cost::{Planner, Serving, Weights};
use laminar_ir::Layout;
use sysinfo::System;

use crate::device::open_cuda;
use crate::{Compiled, Device, Error};

/// The machine's memory, or its container's limit if that is less.
pub(crate) fn memory_bytes() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}

impl Compiled {
    /// A planner of this model, with its numerics.
    pub fn planner(&self) -> Planner<'_> {
        Planner::new(&self.graphs, &self.program, &self.layout, self.spec.as_ref(), self.about.max_positions)
    }

    /// Refuses a layout that is larger than this machine's memory and its GPU's, with a `draft` model's, and says what would fit.
    pub fn check_fits(&self, draft: Option<&Self>) -> Result<(), Error> {
        let capacity = memory_bytes();
        // 0 is a system that does not say.
        let sum = |bytes: fn(&Layout) -> u64| bytes(&self.layout) + draft.map_or(0, |draft| bytes(&draft.layout));
        if sum(|layout| layout.bytes) <= capacity || capacity == 0 {
            return Ok(());
        }
        // Weights are packed on the host, wherever they go afterwards.
        if self.options.device != Device::Cpu
            && sum(Layout::weight_bytes) <= capacity
            && open_cuda(0).is_ok_and(|gpu| sum(|layout| layout.bytes) <= capacity + gpu.facts().memory)
        {
            return Ok(());
        }
        let mut serving = Serving::new(self.layout.sequences, self.layout.ctx);
        serving.weights = Weights::Loaded;
        let mut planner = self.planner();
        if let Some(draft) = draft {
            (planner, serving.accept) = (planner.with_draft(draft.planner()), vec![1.0]);
        }
        let mut room = planner.room(&serving, capacity as f64)?;
        let is_float = |spec: &laminar_model::ModelSpec| {
            spec.weights.keys().all(|name| spec.format_of(name, &self.checkpoint, None).is_ok_and(|it| it.is_float()))
        };
        (room.chips, room.weights) = (None, room.weights.filter(|_| self.spec.as_ref().is_some_and(is_float)));
        Err(Error::TooLarge(room))
    }
}
