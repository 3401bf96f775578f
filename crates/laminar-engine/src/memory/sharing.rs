//! How models that are served together share memory.

use laminar_ir::Layout;

use super::host::memory_bytes;
use crate::{Compiled, Error};

/// The memory that several models share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedMemory {
    /// The bytes that they would need at least, if all were loaded.
    pub needed: u64,
    /// The bytes that those which are loaded may take.
    pub room: u64,
}

impl SharedMemory {
    /// Whether some must be unloaded for others to be loaded.
    pub fn takes_turns(self) -> bool {
        self.needed > self.room
    }
}

/// The other models that one leaves room for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neighbours {
    /// The bytes that they need at least.
    pub least: u64,
    /// The bytes that this one needs at least.
    own: u64,
    /// How many of them all grow into what is left.
    sharers: u64,
    /// The most that they may all take.
    room: u64,
}

impl Neighbours {
    /// This model's part of the `budget` of them all.
    pub(super) fn share_of(self, budget: u64) -> u64 {
        self.own + budget.min(self.room).saturating_sub(self.least + self.own) / self.sharers
    }
}

impl Compiled {
    /// The memory that it takes, with its vision tower, if each of its ranks has this `layout`.
    #[doc(hidden)]
    pub fn bytes_with(&self, layout: &Layout) -> u64 {
        layout.bytes * self.options.chips as u64 + self.tower_bytes()
    }

    /// Sizes `models` to be served together within `limit` bytes: by default a GPU's memory, or three quarters of the host's.
    ///
    /// Each leaves room for as many others as fit beside it, the smallest first, and takes an equal part of what is left.
    pub fn share_memory(models: &mut [Self], limit: Option<u64>) -> Result<SharedMemory, Error> {
        let least_of = |model: &Self| model.least_bytes(&model.layout) + model.tower_bytes();
        let least = Vec::from_iter(models.iter().map(least_of));
        if let Some(limit) = limit
            && let Some(index) = least.iter().position(|needed| *needed > limit)
        {
            return Err(Error::PastMemoryLimit { number: index + 1, needed: least[index], limit });
        }
        let on_gpus = || models.iter().find_map(|model| model.gpu_bytes(model.options.chips));
        let on_host = || Some(memory_bytes() / 4 * 3).filter(|bytes| *bytes > 0);
        let room = limit.or_else(on_gpus).or_else(on_host).unwrap_or(u64::MAX);

        // A pooled model's sizes are fixed, so it needs none of the rest.
        let grows = Vec::from_iter(models.iter().map(|model| u64::from(model.about.pooling.is_none())));
        let mut by_size = Vec::from_iter(0..models.len());
        by_size.sort_by_key(|index| least[*index]);
        // A model that is larger than the room runs alone, and is sized as it would be alone.
        for (index, model) in models.iter_mut().enumerate().filter(|(index, _)| least[*index] <= room) {
            let mut neighbours = Neighbours { least: 0, own: least[index], sharers: 1, room };
            for &other in by_size.iter().filter(|other| **other != index) {
                if neighbours.own + neighbours.least + least[other] <= room {
                    neighbours.least += least[other];
                    neighbours.sharers += grows[other];
                }
            }
            model.neighbours = Some(neighbours);
        }
        Ok(SharedMemory { needed: least.iter().sum(), room })
    }
}
