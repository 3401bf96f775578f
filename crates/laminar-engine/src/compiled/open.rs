//! The compiler's steps, from a checkpoint's headers or a bundle to a program and its layout.

use std::path::{Path, PathBuf};

use laminar_compile::bundle::{About, Bundle};
use laminar_compile::compile;
use laminar_formats::{
    Checkpoint, Fetch, FormatError, Metadata, Progress, Storage, WeightSource, locate, mmproj_beside, remote_header,
};
use laminar_ir::{Cut, GraphError, Graphs, Layout, PAGE_TOKENS, Packing, Program, Role, Shape, Target, author, ports};
use laminar_model::{ModelError, ModelSpec, Purpose};
use laminar_text::{TextError, Tokenizer};

use super::{Compiled, Tower, adapters, mtp, steering};
use crate::{Error, Options, Text};

impl Compiled {
    /// Compiles a hub id, a folder or a GGUF file, or opens a bundle, in order to run it. `progress` hears of any download.
    pub fn open(model: &str, options: &Options, progress: &mut dyn FnMut(Progress)) -> Result<Self, Error> {
        let path = Self::fetch(model, options, progress)?;
        if Bundle::is_at(&path) {
            return Self::of_bundle(&path, options);
        }
        let checkpoint = Checkpoint::open(&path)?;
        Self::of_spec(
            ModelSpec::read(checkpoint.metadata(), &checkpoint)?,
            checkpoint,
            mmproj_of(model, &path),
            options,
        )
    }

    /// Downloads what the cache lacks of a model, and gives its path. Whatever its headers show that it would be refused for with
    /// these `options` is refused first.
    pub fn fetch(model: &str, options: &Options, progress: &mut dyn FnMut(Progress)) -> Result<PathBuf, Error> {
        crate::device::check_choice(options)?;
        match remote_header(model, Fetch::Weights, progress) {
            Ok(Some(checkpoint)) => {
                if options.needs_text {
                    Text::of(checkpoint.metadata(), options.chat_template.clone())?;
                }
                Self::new(checkpoint, options)?;
            }
            // A server that gives no ranges can still give whole files.
            Ok(None) | Err(FormatError::BadReply { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(locate(model, Fetch::Weights, progress)?)
    }

    /// Compiles a model in order to look at it. No weights are downloaded, and a bare `config.json` will do, whose
    /// weights are then taken to be bf16, or quantised as it says.
    pub fn open_headers(model: &str, options: &Options, progress: &mut dyn FnMut(Progress)) -> Result<Self, Error> {
        Self::of_headers(model, options, progress, ModelSpec::read)
    }

    /// Like [`open_headers`](Self::open_headers), but also takes a quantisation that cannot be run, such as bitsandbytes. Of
    /// such a model, only the [`planner`](Self::planner) is of use.
    pub fn open_to_plan(model: &str, options: &Options, progress: &mut dyn FnMut(Progress)) -> Result<Self, Error> {
        let compiled = Self::of_headers(model, options, progress, ModelSpec::read_sizes)?;
        // A plan must not lead someone to download a file that cannot be run. A GGUF file's header has its tokenizer.
        if let metadata @ Metadata::Gguf(_) = compiled.checkpoint.metadata()
            && let Err(unsupported @ TextError::Unsupported { .. }) = Tokenizer::of(metadata)
        {
            return Err(unsupported.into());
        }
        Ok(compiled)
    }

    fn of_headers(
        model: &str,
        options: &Options,
        progress: &mut dyn FnMut(Progress),
        read: fn(&Metadata, &dyn WeightSource) -> Result<ModelSpec, ModelError>,
    ) -> Result<Self, Error> {
        if let Some(checkpoint) = remote_header(model, Fetch::Config, progress)? {
            return Self::of_spec(read(checkpoint.metadata(), &checkpoint)?, checkpoint, None, options);
        }
        let path = locate(model, Fetch::Config, progress)?;
        if Bundle::is_at(&path) {
            Self::of_bundle(&path, options)
        } else {
            let checkpoint = Checkpoint::open_headers(&path)?;
            Self::of_spec(read(checkpoint.metadata(), &checkpoint)?, checkpoint, mmproj_of(model, &path), options)
        }
    }

    /// The model that `config` describes, with random weights.
    pub(crate) fn random(config: serde_json::Value, options: &Options) -> Result<Self, Error> {
        Ok(Self::new(Checkpoint::new(Metadata::Folder { path: "".into(), config }), options)?.with_random_weights())
    }

    fn new(checkpoint: Checkpoint, options: &Options) -> Result<Self, Error> {
        Self::of_spec(ModelSpec::read(checkpoint.metadata(), &checkpoint)?, checkpoint, None, options)
    }

    pub(super) fn of_spec(
        mut spec: ModelSpec,
        checkpoint: Checkpoint,
        mmproj: Option<PathBuf>,
        options: &Options,
    ) -> Result<Self, Error> {
        if options.mtp {
            let purpose = spec.pooling.as_ref().map_or(Purpose::Generate, |pooling| pooling.purpose);
            Error::check_purpose(purpose, Purpose::Generate)?;
            spec = spec.with_mtp(checkpoint.metadata(), &checkpoint)?;
        }
        if let Some(ctx) = options.ctx {
            spec.choose_long_rope(ctx);
        }
        if let Some(factor) = options.yarn {
            if options.program.is_some() {
                return Err(Error::YarnWithProgram);
            }
            spec.extend_by_yarn(factor)?;
        }
        spec.adapters = adapters::read(&spec, &checkpoint, options)?;
        let mut tower = Tower::of(&spec, &checkpoint, mmproj.as_deref(), options)?;
        if let Ok(tower) = &tower {
            spec.take_images(tower.spec.rows);
        }
        let mut text = match &options.program {
            Some(text) => text.parse()?,
            None => author(&spec)?,
        };
        if !options.mtp {
            text = text.only(Cut::Step);
        }
        steering::apply(&mut text, options)?;
        let graphs = Graphs::lift(&text, &|name| spec.storage(name))?;
        check_weights(&graphs, &spec)?;
        adapters::check_used(&spec.adapters, &graphs)?;
        if tower.is_ok() && !graphs.ports().iter().any(|port| port.is_input && port.name == ports::image(0)) {
            tower = Err(format!("its edited program has no `input {}`", ports::image(0)).into());
        }
        let about = About::of(&spec);
        let options = options.for_pooling(&about, graphs.is_bidirectional());
        let options = &tower.iter().fold(options, |options, tower| tower.text_options(options));
        let program = compile(
            &graphs,
            &|name| Ok(spec.format_of(name, &checkpoint, options.quant)?),
            Target::Cpu(options.threads),
            Packing::new(options.quant, options.numerics.activations),
            options.max_rows,
        )?
        .with_snapshots(options.snapshots);
        if options.mtp {
            mtp::check_draft_step(&program)?;
        }
        let ctx = options.ctx.unwrap_or_else(|| nominal_ctx(&about, &program, options));
        let layout = Layout::of(&spec, options.numerics, &program, &checkpoint, options.sequences, ctx)?;
        let whole = Self::of_parts(checkpoint, about, text, graphs, program, layout, options.clone());
        Self { spec: Some(spec), tower, ..whole }.with_pool()?.with_ranks()
    }

    /// A bundle's text is lowered for these options, around its stored weights.
    fn of_bundle(path: &Path, options: &Options) -> Result<Self, Error> {
        let bundle = Bundle::open(path)?;
        if options.mtp {
            return Err(Error::NoMtpInBundle);
        }
        let asks_other_quant = options.quant.is_some() && options.quant != bundle.quant;
        let changes_program = options.program.is_some()
            || options.yarn.is_some()
            || options.strength.is_some()
            || !options.control_vectors.is_empty()
            || !options.adapters.is_empty()
            || options.mmproj.is_some();
        if changes_program || options.chips != bundle.defaults.ranks || asks_other_quant {
            return Err(Error::FixedInBundle);
        }
        let options = &options.for_pooling(&bundle.about, bundle.graphs.is_bidirectional());
        let format = bundle.formats();
        let target = Target::Cpu(options.threads);
        let packing = Packing::new(bundle.quant, options.numerics.activations);
        let program = compile(&bundle.graphs, &|name| Ok(format(name)), target, packing, options.max_rows)?;
        let mut program = program.with_snapshots(options.snapshots);
        let ctx = options.ctx.or(bundle.defaults.ctx).unwrap_or_else(|| nominal_ctx(&bundle.about, &program, options));
        let layout = match &bundle.tensors[..] {
            [whole] => Layout::around(whole, options.numerics, &mut program, options.sequences, ctx)?,
            // Only its ranks have weights.
            _ => Layout::with_formats(options.numerics, &program, &format, options.sequences, ctx)?,
        };
        drop(format);
        let checkpoint = Checkpoint::open_headers(Metadata::saved_in(path))?;
        let Bundle { about, text, graphs, .. } = &bundle;
        let whole =
            Self::of_parts(checkpoint, about.clone(), text.clone(), graphs.clone(), program, layout, options.clone());
        Self { bundle: Some(bundle), ..whole }.with_pool()?.with_ranks()
    }

    /// Gives the layout the pool that the options ask for.
    pub(super) fn with_pool(mut self) -> Result<Self, Error> {
        if self.options.cache_tokens.is_some() {
            self.layout = self.layout.resized(&self.program, self.layout.ctx, self.options.cache_tokens)?;
        }
        Ok(self)
    }
}

/// The `mmproj` file of `model`, if that is the GGUF file at `path`.
fn mmproj_of(model: &str, path: &Path) -> Option<PathBuf> {
    let is_gguf = path.extension().is_some_and(|extension| extension == "gguf");
    is_gguf.then(|| mmproj_beside(path, !Path::new(model).exists()))?
}

/// The context of a model for which none was chosen, until it is loaded.
fn nominal_ctx(about: &About, program: &Program, options: &Options) -> usize {
    let pool = options.cache_tokens.map_or(usize::MAX, |tokens| tokens.max(PAGE_TOKENS));
    about.nominal_ctx().min(program.position_limit.unwrap_or(usize::MAX)).min(pool)
}

/// Refuses a text that names a weight which the model lacks, or gives one another shape.
fn check_weights(graphs: &Graphs, spec: &ModelSpec) -> Result<(), GraphError> {
    for cut in graphs.cuts() {
        for (name, tensor) in cut.graph.tensors.iter().filter(|(_, tensor)| tensor.role == Role::Constant) {
            let problem = match spec.shape_of(name).map(|[rows, cols]| Shape { rows, cols }) {
                None if tensor.storage == Storage::Unplaced => {
                    format!("the model has no weight `{name}`, and the text gives it no values")
                }
                Some(shape) if shape != tensor.shape => {
                    format!("`{name}` is declared as {}, but the model's is {shape}", tensor.shape)
                }
                _ => continue,
            };
            return Err(GraphError::new(cut.identity.cut, problem));
        }
    }
    Ok(())
}
