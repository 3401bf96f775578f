//! What the compiler makes of a model.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use laminar_check::Chip;
use laminar_compile::bundle::{About, Bundle};
use laminar_formats::Checkpoint;
use laminar_ir::{Graphs, Layout, Program, RecognizedProgram};
use laminar_model::{ModelSpec, Purpose};

use super::MaybeTower;
use crate::Options;
use crate::device::cpu::Image;
use crate::memory::{CacheSize, Neighbours};

/// A model in each of the compiler's forms. Making one reads headers, and no weights.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    /// The files that it was compiled from. Of a bundle, only those of its tokenizer and template.
    pub checkpoint: Checkpoint,
    /// What they describe. A bundle has none.
    pub spec: Option<ModelSpec>,
    /// What the model is.
    pub about: About,
    /// The program as text, which `Display` prints.
    pub text: RecognizedProgram,
    /// The graph of each cut.
    pub graphs: Graphs,
    /// The step, lowered for the CPU. A GPU has it lowered again.
    pub program: Program,
    /// Its memory. Unless the options choose them, its context is at most 4096 and its pool holds every sequence whole.
    /// A [`Model`](crate::Model) sizes those two for its device.
    pub layout: Layout,
    /// Each rank's share of those three, under tensor parallelism.
    pub chips: Vec<Chip>,
    pub(crate) bundle: Option<Bundle>,
    pub(crate) tower: MaybeTower,
    pub(crate) options: Options,
    /// The program and the layout of a draft model that shares its memory.
    pub(crate) draft: Option<Box<(Program, Layout)>>,
    /// The models that are served beside it.
    pub(crate) neighbours: Option<Neighbours>,
    /// The sizes that it had when it was last loaded, if it is to have them again.
    pub(crate) fixed_size: Option<CacheSize>,
    /// The whole model's weights on the CPU once they are packed, if its clones are to share them.
    pub(super) packed: Option<Arc<OnceLock<Image>>>,
    pub(super) is_random: bool,
    pub(crate) progress: fn(Option<&str>),
}

impl Compiled {
    /// A whole program with no spec, no bundle and no tower.
    pub(super) fn of_parts(
        checkpoint: Checkpoint,
        about: About,
        text: RecognizedProgram,
        graphs: Graphs,
        program: Program,
        layout: Layout,
        options: Options,
    ) -> Self {
        Self {
            checkpoint,
            spec: None,
            about,
            text,
            graphs,
            program,
            layout,
            chips: Vec::new(),
            bundle: None,
            tower: Err("a bundle holds no vision tower; use the checkpoint".into()),
            options,
            draft: None,
            neighbours: None,
            fixed_size: None,
            packed: None,
            is_random: false,
            progress: |_| {},
        }
    }

    /// The names of the adapters that a request can choose.
    pub fn adapters(&self) -> &[String] {
        self.spec.as_ref().map_or(&[], |spec| &spec.adapters.names)
    }

    /// The same with weights that look random in place of its own, to time a model of which there are only headers.
    #[must_use]
    pub fn with_random_weights(self) -> Self {
        Self { is_random: true, packed: None, ..self }
    }

    /// The same, but its clones and its [probes](Self::probe) on the CPU share one copy of the weights, which it keeps.
    #[must_use]
    pub fn sharing_weights(self) -> Self {
        Self { packed: self.chips.is_empty().then(Arc::default), ..self }
    }

    /// The same, which tells `progress` what it is busy with while it loads on a GPU, and then `None`.
    #[doc(hidden)]
    #[must_use]
    pub fn with_progress(self, progress: fn(Option<&str>)) -> Self {
        Self { progress, ..self }
    }

    /// What the model is for.
    pub fn purpose(&self) -> Purpose {
        self.about.pooling.as_ref().map_or(Purpose::Generate, |pooling| pooling.purpose)
    }

    /// The options that it was compiled with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The number of parameters that the program reads, with tied weights counted once.
    pub fn parameters(&self) -> u64 {
        // Constants that the text spells out, the order of a quantised matrix's inputs and adapters' scales were not trained.
        let orders = self.spec.iter().flat_map(|spec| spec.weights.values()).filter_map(|weight| weight.order.as_ref());
        let scales = self.spec.iter().flat_map(|spec| spec.adapters.updates.values()).map(|update| &update.scales);
        let orders = HashSet::<_>::from_iter(orders.chain(scales));
        let is_trained = |tensor: &&laminar_ir::Constant| !tensor.name.contains('/') && !orders.contains(&tensor.name);
        let trained = self.program.tensors.iter().filter(is_trained);
        let sizes: HashMap<_, _> = trained.map(|tensor| (&tensor.name, tensor.shape)).collect();
        sizes.values().map(|shape| shape.rows as u64 * shape.cols as u64).sum()
    }
}
