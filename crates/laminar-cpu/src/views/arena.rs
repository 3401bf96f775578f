//! The memory that a `Layout` describes past its weights: reserved at once, and committed as it is touched.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use laminar_ir::{EngineError, Layout};
use memmap2::MmapRaw;

use crate::reserve::reserve;

const HUGE_PAGE: u64 = 2 << 20;

/// RoPE tables, scratch, the pool and the sequences' regions.
pub(crate) struct Arena {
    memory: MmapRaw,
    /// The layout's address of its first byte. The weights are left out, since Windows counts all that is reserved against its memory.
    start: usize,
}

/// The bytes of one buffer. Several tiles may hold the same extent, each to touch its own box.
#[derive(Clone, Copy)]
pub(crate) struct Extent<'a> {
    start: *mut u8,
    len: usize,
    arena: PhantomData<&'a Arena>,
}

impl Arena {
    /// The memory of `layout`, zeroed.
    pub fn new(layout: &Layout) -> Result<Self, EngineError> {
        // So that addresses keep their place within huge pages.
        let start = layout.weight_bytes() / HUGE_PAGE * HUGE_PAGE;
        let memory = reserve(layout.bytes - start)?;
        // Advice only. Huge pages would commit far more of scratch and of the regions than is touched. The pool fills from
        // its start, and attention jumps from page to page in it, so there they cost little and save many TLB misses.
        #[cfg(target_os = "linux")]
        {
            let _ = memory.advise(memmap2::Advice::NoHugePage);
            let _ = memory.advise_range(
                memmap2::Advice::HugePage,
                (layout.pool.address - start) as usize,
                layout.pool.bytes() as usize,
            );
        }
        Ok(Self { memory: memory.into(), start: start as usize })
    }

    /// The `len` bytes at an `address` of the layout. Panics unless they are all within the arena.
    #[inline(always)]
    pub fn at(&self, address: usize, len: usize) -> Extent<'_> {
        let whole = Extent { start: self.memory.as_mut_ptr(), len: self.memory.len(), arena: PhantomData };
        whole.slice(address.wrapping_sub(self.start), len)
    }
}

impl<'a> Extent<'a> {
    /// Bytes outside the arena, which stay borrowed as long as the extent lives.
    pub fn of(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), arena: PhantomData }
    }

    /// The `len` bytes from `offset`. Panics unless they are all within this extent.
    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        let end = offset.wrapping_add(len);
        if end < offset || end > self.len {
            stray(offset..end, self.len);
        }
        Self { start: self.start.wrapping_add(offset), len, arena: PhantomData }
    }

    /// The bytes, to read.
    ///
    /// # Safety
    ///
    /// Nothing may write them while the result lives.
    #[inline(always)]
    pub unsafe fn read(self) -> &'a [u8] {
        // SAFETY: an extent lies inside the mapping, and the caller rules out writers.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// The bytes, to write.
    ///
    /// # Safety
    ///
    /// Nothing else may read or write them while the result lives.
    #[inline(always)]
    pub unsafe fn write(self) -> &'a mut [u8] {
        // SAFETY: an extent lies inside the mapping, and the caller rules out other users.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

/// Out of line, so that a check adds only a comparison to an unrolled kernel.
#[cold]
#[inline(never)]
fn stray(range: Range<usize>, len: usize) -> ! {
    panic!("a view of the bytes {range:?} strays from its buffer, which has {len}")
}
