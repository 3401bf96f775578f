//! The packed weights: the front of a layout's memory, which a bundle stores as it is.

use std::ops::Deref;
use std::sync::Arc;

use laminar_check::Certified;
use laminar_formats::{FormatError, Mapping, WeightSource};
use laminar_ir::EngineError;
use memmap2::Mmap;

use super::pack::pack_weights;
use super::random::{SEED, fill_at_random};
use crate::reserve::reserve;

/// A program's constants, packed as its layout places them. Every CPU reads the same packing. Clones share the memory.
#[derive(Clone, Debug)]
pub struct Image(Memory);

#[derive(Clone, Debug)]
enum Memory {
    Packed(Arc<Mmap>),
    Mapped(Arc<Mapping>),
}

impl Deref for Memory {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Packed(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}

impl Image {
    /// Packs the weights of `source`, giving its pages back as it goes.
    pub fn pack(certified: &Certified, source: &dyn WeightSource) -> Result<Self, EngineError> {
        let program = certified.program();
        let tensors = 0..program.tensors.len();
        Self::filled(certified, |image| {
            pack_weights(program, certified.layout(), tensors, program.target.sites(), source, image)
        })
    }

    /// Weights that look random and keep activations finite, for timing and for comparing back ends.
    pub fn random(certified: &Certified) -> Result<Self, EngineError> {
        let program = certified.program();
        let mut state = SEED;
        Self::filled(certified, |image| {
            fill_at_random(program, certified.layout(), 0..program.tensors.len(), &mut state, image)
        })
    }

    pub(super) fn filled(
        certified: &Certified,
        fill: impl FnOnce(&mut [u8]) -> Result<(), EngineError>,
    ) -> Result<Self, EngineError> {
        let bytes = certified.layout().weight_bytes();
        let mut image = reserve(bytes)?;
        // Advice only. Weights are touched a whole tensor at a time, so huge pages cost little, and save faults and TLB misses.
        #[cfg(target_os = "linux")]
        let _ = image.advise(memmap2::Advice::HugePage);
        fill(&mut image)?;
        let image = image.make_read_only().map_err(|error| EngineError::Memory { bytes, cause: error.to_string() })?;
        Ok(Self(Memory::Packed(Arc::new(image))))
    }

    /// The image that a mapped file holds.
    pub fn mapped(file: Arc<Mapping>) -> Self {
        file.prefer_huge_pages();
        Self(Memory::Mapped(file))
    }

    /// The packed bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Refuses a layout whose weights are another size, or in a format that no kernel reads.
    pub fn check(&self, certified: &Certified) -> Result<(), EngineError> {
        check_formats(certified)?;
        let found = self.0.len() as u64;
        let expected = certified.layout().weight_bytes();
        if found == expected {
            return Ok(());
        }
        Err(EngineError::Setting {
            name: "the size of the weight image",
            found: found.to_string(),
            expected: expected.to_string(),
        })
    }
}

/// Refuses weights in a format that no kernel reads.
pub(super) fn check_formats(certified: &Certified) -> Result<(), FormatError> {
    match certified.layout().tensors.iter().find(|tensor| !tensor.format.is_supported()) {
        Some(tensor) => Err(FormatError::UnsupportedFormat { name: tensor.name.clone(), format: tensor.format }),
        None => Ok(()),
    }
}

impl AsRef<[u8]> for Image {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}
