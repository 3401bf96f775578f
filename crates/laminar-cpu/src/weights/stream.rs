//! Packs weights a few tensors at a time on their way to a GPU, so that the host needs no room for all of them.

use std::collections::BTreeSet;
use std::ops::Range;

use laminar_check::Certified;
use laminar_formats::WeightSource;
use laminar_ir::{EngineError, Placed};

use super::image::{Image, check_formats};
use super::pack::pack_weights;
use super::random::{SEED, fill_at_random};
use crate::reserve::reserve;

/// The most bytes that are packed at once, unless one tensor is larger. That is several matrices, for threads to share.
const BATCH_BYTES: u64 = 1 << 30;
/// A small model takes at least this many batches.
const MIN_BATCHES: u64 = 4;

/// Takes a tensor's packed bytes.
type Send<'a> = &'a mut dyn FnMut(&Placed, &[u8]) -> Result<(), EngineError>;

/// Where a program's packed weights come from.
pub enum Weights<'a> {
    /// They are packed already.
    Packed(Image),
    /// They are to be packed as by [`Image::pack`].
    Checkpoint(&'a dyn WeightSource),
    /// They are to be those of [`Image::random`].
    Random,
}

impl From<Image> for Weights<'_> {
    fn from(image: Image) -> Self {
        Self::Packed(image)
    }
}

impl Weights<'_> {
    /// All of them at once.
    pub fn into_image(self, certified: &Certified) -> Result<Image, EngineError> {
        match self {
            Self::Packed(image) => Ok(image),
            Self::Checkpoint(source) => Image::pack(certified, source),
            Self::Random => Image::random(certified),
        }
    }

    /// Gives `send` each tensor in order, packed on so many `threads`. The result is sure to have only the tensors whose indices
    /// are `kept`, and takes no memory for others that were not packed already.
    pub fn stream(
        self,
        certified: &Certified,
        threads: usize,
        kept: &BTreeSet<usize>,
        send: Send,
    ) -> Result<Image, EngineError> {
        let program = certified.program();
        let layout = certified.layout();
        let range = |tensor: &Placed, start: u64| {
            (tensor.address - start) as usize..(tensor.address + tensor.bytes - start) as usize
        };
        if let Self::Packed(image) = self {
            image.check(certified)?;
            layout.tensors.iter().try_for_each(|tensor| send(tensor, &image.bytes()[range(tensor, 0)]))?;
            return Ok(image);
        }
        check_formats(certified)?;
        let mut random_state = SEED;
        Image::filled(certified, |image| {
            for batch in batches(&layout.tensors, BATCH_BYTES.min(layout.weight_bytes() / MIN_BATCHES)) {
                let start = layout.tensors[batch.start].address;
                let mut packed = reserve(range(&layout.tensors[batch.end - 1], start).end as u64)?;
                match self {
                    Self::Checkpoint(source) => {
                        pack_weights(program, layout, batch.clone(), threads, source, &mut packed)
                    }
                    _ => fill_at_random(program, layout, batch.clone(), &mut random_state, &mut packed),
                }?;
                for index in batch {
                    let tensor = &layout.tensors[index];
                    send(tensor, &packed[range(tensor, start)])?;
                    if kept.contains(&index) {
                        image[range(tensor, 0)].copy_from_slice(&packed[range(tensor, start)]);
                    }
                }
            }
            Ok(())
        })
    }
}

/// The indices of neighbouring `tensors` that have at most `bytes` together, or of a single larger one.
fn batches(tensors: &[Placed], bytes: u64) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let first = next;
        let end = tensors.get(first)?.address + bytes;
        next += tensors[first..].partition_point(|tensor| tensor.address + tensor.bytes <= end).max(1);
        Some(first..next)
    })
}
