//! The flags of `run`, `chat` and `serve`: the model, its chat template, and speculative decoding.

use std::path::{Path, PathBuf};

use laminar::{Compiled, Draft, Error, Model, Options, Progress};

use super::model::ModelFlags;
use crate::mpi::with_launcher_rank;
use crate::terminal::{Context, download_bar};

/// The default number of snapshots for each sequence in `chat` and `serve`.
pub const CONVERSATION_SNAPSHOTS: usize = 3;

/// [`Compiled::open`], or [`Compiled::open_headers`], which fetches no weights.
type Open = fn(&str, &Options, &mut dyn FnMut(Progress)) -> Result<Compiled, Error>;

/// The flags of a model that generates answers.
#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct AnswerFlags {
    #[command(flatten)]
    model: ModelFlags,
    /// Speculative decoding: draft tokens by lookup in the text so far, or with a smaller model. The answers are the same
    /// [default: ngram]
    #[arg(long, value_name = "ngram|none|MODEL")]
    draft: Option<String>,
    /// Use this Jinja template in place of the checkpoint's
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
}

impl AnswerFlags {
    pub fn name(&self) -> &str {
        self.model.name()
    }

    /// Loads the model, with its draft model if it has one.
    pub fn load(&self, defaults: Options) -> Result<(Model, Context), Error> {
        let (main, draft) = self.compile(defaults)?;
        let trained = main.about.max_positions;
        let mut model = Model::new(main)?;
        if let Some((draft, name)) = draft.zip(self.draft_model()) {
            let layout = model.layout();
            let options = draft.options().clone().sequences(layout.sequences);
            let options = options.ctx(layout.ctx.min(draft.own_ctx())).cache_tokens(layout.pool.tokens());
            model = model.with_draft(Draft::Model(Model::load(name, &options)?.into()))?;
        } else if self.draft.as_deref().map_or(model.is_invariant(), |draft| draft == "ngram") {
            // Where logits depend on the rows of a pass, drafts could change an answer, so they must be asked for.
            model = model.with_draft(Draft::Ngram)?;
        }
        let context = Context::of(&model, trained);
        Ok((model, context))
    }

    /// Runs this MPI rank's share of rank 0's passes, until rank 0 ends.
    pub fn follow(&self, defaults: Options) -> Result<(), Error> {
        Model::follow(self.compile(defaults)?.0)
    }

    /// Compiles both models, unless the plan says that they cannot fit. A hub model is sized before it is fetched.
    fn compile(&self, defaults: Options) -> Result<(Compiled, Option<Compiled>), Error> {
        let mut options = self.model.options(with_launcher_rank(defaults))?;
        options.chat_template = self.chat_template.as_ref().map(laminar_formats::read_text).transpose()?;
        options.may_drop_sequences = self.model.sequences().is_none();
        let is_local = Path::new(self.name()).exists() && self.draft_model().is_none_or(|it| Path::new(it).exists());
        let first_open: Open = if is_local { Compiled::open } else { Compiled::open_headers };
        let opened = self.open_if_fits(&options, first_open)?;
        if is_local { Ok(opened) } else { self.open_if_fits(&options, Compiled::open) }
    }

    /// The name of the draft model, if `--draft` gives one.
    fn draft_model(&self) -> Option<&str> {
        self.draft.as_deref().filter(|draft| !["ngram", "none"].contains(draft))
    }

    /// Compiles the model and its draft model, and checks that they fit in memory together.
    fn open_if_fits(&self, options: &Options, open: Open) -> Result<(Compiled, Option<Compiled>), Error> {
        let main = open(self.name(), options, &mut download_bar())?;
        let mut draft_options = Options::default()
            .sequences(options.sequences)
            .ctx(main.layout.ctx)
            .cache_tokens(options.cache_tokens)
            .threads(options.threads)
            .max_rows(options.max_rows)
            .device(options.device);
        draft_options.gpu = options.gpu.clone();
        let draft = self.draft_model().map(|name| open(name, &draft_options, &mut download_bar())).transpose()?;
        main.check_fits(draft.as_ref())?;
        Ok(match draft {
            Some(draft) => (main.beside(&draft), Some(draft)),
            None => (main, None),
        })
    }
}
