//! The memory that a `Layout` describes: reserved at once, and committed as it is touched.
#![allow(unsafe_code)]

use std::ops::Range;

use laminar_ir::{EngineError, Layout};
use memmap2::{MmapMut, MmapOptions, MmapRaw};

use crate::Image;

/// The weights, which never change, and everything after them, which tiles share.
pub(crate) struct Arena {
    weights: Image,
    /// Spans the whole layout, so that an address is an offset. The weights' part is never touched.
    rest: MmapRaw,
}

pub(crate) fn reserve(bytes: u64) -> Result<MmapMut, EngineError> {
    let too_much = |cause: String| EngineError::Memory { bytes, cause };
    let len = usize::try_from(bytes).map_err(|error| too_much(error.to_string()))?;
    MmapOptions::new().len(len).no_reserve_swap().map_anon().map_err(|error| too_much(error.to_string()))
}

impl Arena {
    /// The memory of `layout`, zeroed past its `weights`.
    pub fn new(layout: &Layout, weights: Image) -> Result<Self, EngineError> {
        let rest = reserve(layout.bytes)?;
        // Advice only. Huge pages would commit far more of a cache than is touched.
        #[cfg(target_os = "linux")]
        let _ = rest.advise(memmap2::Advice::NoHugePage);
        Ok(Self { weights, rest: rest.into() })
    }

    pub fn weights(&self) -> &[u8] {
        self.weights.bytes()
    }

    /// The bytes at the addresses `range`.
    ///
    /// # Safety
    ///
    /// Nothing may write them while the result lives.
    #[inline(always)]
    pub unsafe fn read(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.rest.len());
        // SAFETY: the range is inside the mapping, and the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.rest.as_ptr().add(range.start), range.len()) }
    }

    /// The bytes at the addresses `range`, to write.
    ///
    /// # Safety
    ///
    /// Nothing else may read or write them while the result lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn write(&self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.rest.len());
        // SAFETY: the range is inside the mapping, and the caller rules out other users.
        unsafe { std::slice::from_raw_parts_mut(self.rest.as_mut_ptr().add(range.start), range.len()) }
    }
}
