//! The planner's view of a compiled model, and whether this machine can hold the model.

use laminar_cost::{Planner, Room, Serving, Weights};
use laminar_formats::Format;
use laminar_ir::Layout;
use laminar_model::ModelSpec;

use super::host::memory_bytes;
use crate::device::{gpus_of_process, own_memory_bytes, system_gpus};
use crate::{Compiled, Error};

impl Compiled {
    /// A planner of this model, with its numerics.
    pub fn planner(&self) -> Planner<'_> {
        Planner::new(&self.graphs, &self.program, &self.layout, self.spec.as_ref(), self.about.max_positions)
    }

    /// Refuses a layout that is larger than this machine's memory and its GPU's, and says what would fit. Unless the
    /// options size the pool, it need only hold one context.
    /// A `draft` model, or any other that is held beside this one, counts too.
    pub fn check_fits(&self, draft: Option<&Self>) -> Result<(), Error> {
        // An MPI rank is taken to have a machine to itself, and ranks in one process share it. Rank 0 is the largest.
        let local_ranks = if self.options.rank.is_some() { 1 } else { self.chips.len().max(1) };
        let mut layouts = Vec::from_iter(self.chips.iter().take(local_ranks).map(|rank| &rank.layout));
        if layouts.is_empty() {
            layouts.push(&self.layout);
        }
        layouts.extend(draft.map(|draft| &draft.layout));
        let total_bytes: u64 = layouts.iter().map(|layout| self.least_bytes(layout)).sum();

        let capacity = memory_bytes();
        if total_bytes <= capacity || capacity == 0 {
            return Ok(());
        }
        if self.gpu_bytes(local_ranks).is_some_and(|more| total_bytes <= capacity + more) {
            return Ok(());
        }
        Err(Error::TooLarge(self.room(draft, capacity as f64 / local_ranks as f64)?))
    }

    /// The size of `layout` with the smallest pool and the fewest sequences that loading would settle for.
    pub(super) fn least_bytes(&self, layout: &Layout) -> u64 {
        let optional_pages = if self.options.cache_tokens.is_some() {
            0
        } else {
            layout.pool.pages.saturating_sub(layout.pages_of_sequence())
        };
        let optional_sequences = layout.sequences.saturating_sub(self.fewest_sequences());
        layout.bytes - optional_pages as u64 * layout.pool.page - optional_sequences as u64 * layout.region
    }

    /// The memory of the GPUs that this process's `local_ranks` would take, if all can be opened and have memory of their own.
    pub(crate) fn gpu_bytes(&self, local_ranks: usize) -> Option<u64> {
        let first = self.options.rank.map_or(0, |rank| rank.local);
        let gpus = if self.options.rank.is_some() { gpus_of_process(&system_gpus()) } else { system_gpus() };
        let bytes_of = |ordinal| own_memory_bytes(&gpus, ordinal, &self.options, &|doing| (self.progress)(Some(doing)));
        let bytes = (first..first + local_ranks).map(bytes_of).sum();
        (self.progress)(None);
        bytes
    }

    /// What would fit in `capacity` bytes for each rank.
    fn room(&self, draft: Option<&Self>, capacity: f64) -> Result<Room, Error> {
        let mut deployment = Serving::new(self.fewest_sequences(), self.layout.ctx);
        deployment.weights = Weights::Loaded;
        deployment.chips = self.options.chips;
        deployment.cache_tokens = self.options.cache_tokens;
        let mut planner = self.planner();
        if let Some(draft) = draft {
            planner = planner.with_draft(draft.planner());
            deployment.accept = vec![1.0];
        }
        let mut room = planner.room(&deployment, capacity)?;
        if deployment.cache_tokens.is_none() {
            // The default pool shrinks to one context. The context to advise is one that every sequence can have.
            deployment.cache_tokens = Some(deployment.ctx);
            let ctx = room.ctx;
            room = planner.room(&deployment, capacity)?;
            room.ctx = ctx;
        }
        // More ranks on this machine bring no more memory, and only a checkpoint of floats can be quantised.
        room.chips = None;
        let can_be_quantised = |spec: &ModelSpec| {
            let format = |name| spec.format_of(name, &self.checkpoint, None);
            spec.weights.keys().all(|name| format(name).is_ok_and(Format::can_be_quantised))
        };
        if !self.spec.as_ref().is_some_and(can_be_quantised) {
            room.weights = None;
        }
        Ok(room)
    }
}
