//! Compiles a model's vision tower, whose two programs are lowered, certified and laid out like any other.

use std::path::Path;
use std::sync::Arc;

use laminar_compile::bundle::About;
use laminar_compile::compile;
use laminar_formats::{Checkpoint, Metadata, Storage};
use laminar_ir::{Graphs, Layout, Packing, Program, RecognizedProgram, Target, author_tower};
use laminar_model::{ModelSpec, Sizing, Spans, TowerSpec};

use super::Compiled;
use crate::{Error, Options};

/// A tower whose views vary in size is first laid out for this many patches, which is an image of about a megapixel.
const USUAL_PATCHES: usize = 4096;

/// A tower that has been described, and none of whose weights have been loaded.
#[derive(Debug)]
pub(crate) struct Tower {
    pub spec: TowerSpec,
    /// The files that hold it.
    pub checkpoint: Checkpoint,
    /// The memory of both its programs, for views of the usual size.
    pub bytes: u64,
    about: About,
    options: Options,
}

/// A model's tower, or why it cannot take images. Text works either way.
pub(crate) type MaybeTower = Result<Arc<Tower>, Arc<str>>;

impl Tower {
    /// The tower of `text`, which is in `checkpoint` or else in the file `mmproj`. A fault is an error only if the options name that.
    pub(super) fn of(
        text: &ModelSpec,
        checkpoint: &Checkpoint,
        mmproj: Option<&Path>,
        options: &Options,
    ) -> Result<MaybeTower, Error> {
        let lacking = match checkpoint.metadata() {
            Metadata::Folder { .. } => "it has no vision tower",
            Metadata::Gguf(_) => "no `mmproj` file with its vision tower lies beside it",
        };
        match Self::read(text, checkpoint, options.mmproj.as_deref().or(mmproj), options) {
            Err(error) if options.mmproj.is_some() => Err(error),
            Err(error) => Ok(Err(error.to_string().into())),
            Ok(tower) => Ok(tower.map(Arc::new).ok_or_else(|| lacking.into())),
        }
    }

    fn read(
        text: &ModelSpec,
        checkpoint: &Checkpoint,
        mmproj: Option<&Path>,
        options: &Options,
    ) -> Result<Option<Self>, Error> {
        let mmproj = mmproj.map(Checkpoint::open).transpose()?;
        let spec = TowerSpec::read(checkpoint, mmproj.as_ref(), text)?.filter(|_| text.pooling.is_none());
        let Some(mut spec) = spec else { return Ok(None) };
        if let Some(tokens) = options.image_tokens {
            spec.processor.limit_tokens(tokens);
        }
        let checkpoint = mmproj.unwrap_or_else(|| checkpoint.clone());
        let mut tower = Self { spec, checkpoint, bytes: 0, about: About::of(text), options: options.for_companion() };
        tower.bytes = tower.compile(1)?.iter().map(|program| program.layout.bytes).sum();
        Ok(Some(tower))
    }

    /// The most tokens in a view, unless that follows the image.
    fn fixed_tokens(&self) -> Option<usize> {
        let processor = &self.spec.processor;
        match processor.sizing {
            Sizing::Square { side } | Sizing::Tiles { tile: side, .. } => {
                Some((side / processor.patch / processor.merge).pow(2))
            }
            Sizing::Fill { tokens } => Some(tokens),
            Sizing::Area { .. } => None,
        }
    }

    /// `options` for the text model, with room in a pass for all the rows of a view if they see each other.
    pub(super) fn text_options(&self, mut options: Options) -> Options {
        if let Some(span) = self.fixed_tokens().filter(|_| self.spec.rows.spans != Spans::Nowhere) {
            options.max_rows = options.max_rows.max(span.saturating_add(options.sequences.saturating_sub(1)));
        }
        options
    }

    /// The encoder and the projector, for a view of at least so many `patches`.
    pub fn compile(&self, patches: usize) -> Result<[Compiled; 2], Error> {
        let of_token = self.spec.processor.merge.pow(2);
        let rows = match self.fixed_tokens() {
            Some(tokens) => tokens.saturating_mul(of_token),
            None => patches.next_power_of_two().clamp(USUAL_PATCHES, Program::ROW_LIMIT),
        };
        let [encoder, projector] = author_tower(&self.spec)?;
        Ok([self.compile_one(encoder, rows)?, self.compile_one(projector, rows / of_token)?])
    }

    fn compile_one(&self, text: RecognizedProgram, rows: usize) -> Result<Compiled, Error> {
        let options = self.options.clone().ctx(rows).max_rows(rows);
        let weights = &self.spec.weights;
        let storage =
            |name: &str| weights.get(name).map_or(Storage::Unplaced, |it| Storage::Checkpoint(it.view.clone()));
        let graphs = Graphs::lift(&text, &storage)?;
        let format = |name: &str| self.spec.format_of(name, &self.checkpoint, options.quant);
        let packing = Packing::new(options.quant, options.numerics.activations);
        let program = compile(&graphs, &|name| Ok(format(name)?), Target::Cpu(options.threads), packing, rows)?;
        let layout = Layout::of_formats(options.numerics, &program, &|name| Ok(format(name)?), 1, rows)?;
        Ok(Compiled::of_parts(self.checkpoint.clone(), self.about.clone(), text, graphs, program, layout, options))
    }
}

impl Compiled {
    /// The encoder and the projector of its vision tower, as they are first laid out, or the reason why it takes no images.
    pub fn tower(&self) -> Result<[Self; 2], Error> {
        self.tower.clone().map_err(Error::NoImages)?.compile(1)
    }

    /// The memory that its tower takes once an image has come.
    pub(crate) fn tower_bytes(&self) -> u64 {
        self.tower.as_ref().map_or(0, |tower| tower.bytes)
    }
}
