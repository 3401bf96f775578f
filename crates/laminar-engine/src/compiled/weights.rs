//! What needs a model's weights: packing them, storing them in a bundle, and the f64 reference.

use std::collections::HashMap;
use std::path::Path;

use laminar_check::Certified;
use laminar_compile::bundle::{Bundle, Contents, Destination};
use laminar_formats::{Storage, WeightSource};
use laminar_ir::{Cut, reference_logits};

use super::Compiled;
use crate::Error;
use crate::device::cpu::{Image, Weights};
use crate::scoring::{check_finite, check_length};

impl Compiled {
    /// The packed weights of the model or of a rank: mapped from a bundle, or packed from a checkpoint.
    ///
    /// A bundle's can still change, so [`check_unchanged`](Self::check_unchanged) must follow their use.
    pub(crate) fn image(&self, certified: &Certified) -> Result<Image, Error> {
        if let Some(image) = self.packed.as_ref().and_then(|packed| packed.get()) {
            return Ok(image.clone());
        }
        let image = self.weights(certified)?.into_image(certified);
        self.checkpoint.check_unchanged()?;
        let image = image?;
        self.packed.iter().for_each(|packed| _ = packed.set(image.clone()));
        Ok(image)
    }

    /// The same before they are packed. The checkpoint must then be checked for changes too.
    pub(crate) fn weights(&self, certified: &Certified) -> Result<Weights<'_>, Error> {
        let (rank, ranks) = certified.place();
        match &self.bundle {
            _ if self.is_random => Ok(Weights::Random),
            None => Ok(Weights::Checkpoint(&self.checkpoint)),
            Some(bundle) if bundle.weights.len() != ranks => Err(Error::SplitBundle),
            Some(bundle) => Ok(Image::mapped(bundle.weights[rank].map()?).into()),
        }
    }

    /// A hash that covers every byte of the weights. A checkpoint is read for this only once for each change of its files,
    /// and a bundle's checksums are checked as it loads.
    pub(crate) fn hash_weights(&self) -> Result<[u8; 32], Error> {
        let checksums: Vec<_> = match &self.bundle {
            Some(bundle) => bundle.weights.iter().map(|weights| weights.checksum.clone()).collect(),
            None => self.checkpoint.checksums()?.into_iter().map(|checksum| checksum.hex).collect(),
        };
        let mut hasher = blake3::Hasher::new();
        hasher.update(checksums.concat().as_bytes());
        for stacked in self.spec.iter().flat_map(|spec| spec.adapters.weights.values()) {
            hasher.update(bytemuck::cast_slice(&stacked.values));
        }
        if let Ok(tower) = &self.tower {
            hasher.update(format!("{:?}", tower.spec).as_bytes());
            tower.checkpoint.checksums()?.iter().for_each(|checksum| _ = hasher.update(checksum.hex.as_bytes()));
        }
        Ok(*hasher.finalize().as_bytes())
    }

    /// The same as text, with the program and the numerics.
    #[doc(hidden)]
    pub fn weights_hash(&self) -> Result<String, Error> {
        let rest = format!("{}{:?}", self.text, (self.program.packing, self.layout.numerics));
        Ok(blake3::keyed_hash(&self.hash_weights()?, rest.as_bytes()).to_string())
    }

    /// Refuses whatever has been computed from weights that changed while they were read.
    pub(crate) fn check_unchanged(&self) -> Result<(), Error> {
        self.checkpoint.check_unchanged()?;
        let mut mapped = self.bundle.iter().flat_map(|bundle| &bundle.weights);
        Ok(mapped.try_for_each(|weights| weights.check_unchanged())?)
    }

    /// Refuses a tokenizer or a template that has been read from a bundle since `compile` or anything else replaced it.
    pub(crate) fn check_text_unchanged(&self) -> Result<(), Error> {
        Ok(self.bundle.iter().try_for_each(Bundle::check_text_unchanged)?)
    }

    /// Reads all of a bundle's weights, to check them against their checksums.
    pub(crate) fn verify_weights(&self) -> Result<(), Error> {
        Ok(self.bundle.iter().flat_map(|bundle| &bundle.weights).try_for_each(|weights| weights.verify())?)
    }

    /// Writes a bundle as the folder `path`, which must be absent, empty or an older bundle that nobody has edited.
    pub fn write_bundle(&self, path: &Path) -> Result<(), Error> {
        if !self.adapters().is_empty() {
            return Err(Error::NoChoiceOfAdapter);
        }
        if self.options.mtp {
            return Err(Error::NoMtpInBundle);
        }
        let destination = Destination::new(path)?;
        let ranks = &if self.chips.is_empty() { vec![self.certify()?] } else { self.certify_chips()? };
        let text_files = &self.checkpoint.metadata().text_files()?;
        // Damage must not get a fresh checksum.
        self.check_text_unchanged()?;
        self.verify_weights()?;
        let weights = &|certified: &Certified| self.image(certified);
        let no_sources = HashMap::new();
        let sources = self.bundle.as_ref().map_or(&no_sources, |bundle| &bundle.sources);
        let mut about = self.about.clone();
        about.ctx = self.chosen_ctx();
        let contents = Contents { about: &about, text: &self.text, ranks, sources, weights, text_files };
        let written = contents.write(&destination);
        self.check_unchanged().and(written)?;
        Ok(destination.finish()?)
    }

    /// The logits at every position of `tokens`, from the f64 reference on the weights as stored. It is slow.
    pub fn reference_logits(&self, tokens: &[u32]) -> Result<Vec<Vec<f64>>, Error> {
        check_length(tokens, self.layout.ctx)?;
        let run = |storage: &dyn Fn(&str) -> Storage, source: &dyn WeightSource| {
            reference_logits(&self.text.graph(Cut::Step, storage)?, source, tokens)
        };
        let logits = match &self.spec {
            Some(spec) if !self.is_random => run(&|name| spec.storage(name), &self.checkpoint)?,
            _ => {
                let certified = self.certify()?;
                let image = self.image(&certified)?;
                let source = image.unpacked(&certified)?;
                run(&|name| source.storage(name), &source)?
            }
        };
        self.check_unchanged()?;
        logits.iter().enumerate().try_for_each(|(position, row)| check_finite(row, position))?;
        Ok(logits)
    }
}
