//! A model in memory, ready to answer.

use std::sync::Arc;
use std::{fmt, panic, thread};

use laminar_formats::{PrefixStore, Progress};
use laminar_ir::{EngineError, Layout, PAGE_TOKENS, Program};
use laminar_model::Purpose;
use laminar_runtime::Backend;
use laminar_text::TextError;

use crate::device::{OpenGpu, system_gpus};
use crate::prefix_cache::{Disk, PrefixCache};
use crate::scoring::check_has_logits;
use crate::speculative::{DraftModel, Drafter, Mtp, Source};
use crate::vision::ImageEncoder;
use crate::{CacheUsage, Compiled, ContextLimit, Error, Intake, Options, Pooler, Rank, Text};

/// Where speculative decoding gets its draft tokens, of which one pass verifies several. It never changes an answer.
#[derive(Debug)]
#[non_exhaustive]
pub enum Draft {
    /// Looks for the text's end earlier in the prompt and the answer. It helps where an answer copies.
    Ngram,
    /// A smaller model with the same tokenizer, and at least as many sequences. It drafts as far as its context reaches.
    Model(Box<Model>),
}

/// A model in memory, ready to answer. Of its files, it needs only a bundle's mapped weights, and a vision tower's when it loads that.
pub struct Model {
    pub(crate) cache: PrefixCache,
    pub(crate) drafter: Option<Drafter>,
    pub(crate) images: Option<ImageEncoder>,
    /// The threads that it may keep busy on the CPU.
    pub(crate) threads: usize,
    device: String,
    fingerprint: Option<blake3::Hash>,
    context_limit: ContextLimit,
    /// A failure is kept until text is needed, because work on token ids can do without.
    intake: Result<Arc<Intake>, Arc<TextError>>,
    purpose: Purpose,
    pooler: Option<Arc<Pooler>>,
}

impl Model {
    /// Loads a hub id (`owner/name` or `owner/name:file.gguf`), a Hugging Face folder, a GGUF file or a bundle.
    ///
    /// A hub model is downloaded into the Hugging Face cache unless it is there already.
    pub fn load(model: &str, options: &Options) -> Result<Self, Error> {
        Self::load_with_progress(model, options, &mut |_| {})
    }

    /// The same, telling `progress` how far each download has come.
    pub fn load_with_progress(
        model: &str,
        options: &Options,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Self, Error> {
        Self::new(Compiled::open(model, options, progress)?)
    }

    /// Certifies a compiled model and loads its weights onto its device, and meanwhile reads its tokenizer.
    ///
    /// A context and a pool that the options leave open are sized here, for the device's memory.
    pub fn new(compiled: Compiled) -> Result<Self, Error> {
        Self::with_gpus(compiled, &system_gpus())
    }

    /// The same with other GPUs than the driver's, for tests.
    #[doc(hidden)]
    pub fn with_gpus(compiled: Compiled, open: &OpenGpu) -> Result<Self, Error> {
        if let Some(Rank { rank: rank @ 1.., .. }) = compiled.options.rank {
            return Err(Error::Mpi(format!("only rank 0 loads a model, so rank {rank} must call `Model::follow`")));
        }
        let Options { cache_dir, cache_dir_bytes, .. } = &compiled.options;
        let store = cache_dir.as_ref().map(|folder| PrefixStore::open(folder, *cache_dir_bytes)).transpose()?;
        let compiled = Arc::new(compiled);
        thread::scope(|scope| {
            let read =
                || Text::of(compiled.checkpoint.metadata(), compiled.options.chat_template.clone()).map_err(Arc::new);
            let text = thread::Builder::new().spawn_scoped(scope, read).map_err(EngineError::Thread)?;
            let (backend, device) = compiled.start(open)?;
            let text = text.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
            compiled.check_text_unchanged()?;
            let intake = text.map(|text| Arc::new(Intake::new(text, &compiled, backend.program(), backend.layout())));
            let pooler = match (&compiled.about.pooling, &intake) {
                (Some(pooling), Ok(intake)) => {
                    Some(Pooler::new(intake.clone(), pooling.clone(), backend.program(), backend.layout())?.into())
                }
                _ => None,
            };
            let context_limit = compiled.context_limit(backend.layout().ctx);
            let mut cache = PrefixCache::new(backend);
            cache.most_unused = compiled.options.retained_tokens.map_or(usize::MAX, |tokens| tokens / PAGE_TOKENS);
            let wants_fingerprints = store.is_some() || (compiled.options.fingerprint && pooler.is_none());
            let fingerprints =
                wants_fingerprints.then(|| compiled.fingerprints(&mut *cache.backend, &device)).transpose()?;
            if let Some((store, fingerprints)) = store.zip(fingerprints.as_ref()) {
                cache.keep_on(Disk::new(store, fingerprints.state));
            }
            let mtp_drafter = || Drafter::new(Source::Mtp(Mtp::new(&*cache.backend)), cache.backend.program());
            let drafter = compiled.options.mtp.then(mtp_drafter);
            Ok(Self {
                cache,
                fingerprint: fingerprints.map(|fingerprints| fingerprints.logits),
                drafter,
                images: compiled.tower.clone().ok().map(|tower| ImageEncoder::new(tower, open.clone())),
                threads: compiled.options.threads,
                device,
                context_limit,
                intake,
                purpose: compiled.purpose(),
                pooler,
            })
        })
    }

    /// What every rank of an MPI job but 0 calls in place of [`new`](Self::new). It loads this rank's share of the
    /// weights and runs its share of each pass, until rank 0 drops its model.
    pub fn follow(compiled: Compiled) -> Result<(), Error> {
        match compiled.options.rank {
            Some(rank) if rank.rank > 0 => compiled.follow_leader(&system_gpus(), rank),
            _ => Err(Error::Mpi("only a rank other than 0 can follow; call `Model::new`".into())),
        }
    }

    /// Turns on speculative decoding, with draft tokens from `draft`.
    pub fn with_draft(mut self, draft: Draft) -> Result<Self, Error> {
        let source = match draft {
            Draft::Ngram => Source::Ngram,
            Draft::Model(draft) => {
                self.check_draft_model(&draft)?;
                Source::Model(DraftModel::new(draft.cache, &*self.cache.backend).into())
            }
        };
        self.drafter = Some(Drafter::new(source, self.program()));
        Ok(self)
    }

    /// The same, but a draft's length does not follow the times of passes, so that a test drafts alike in every run.
    #[doc(hidden)]
    pub fn with_untimed_draft(self, draft: Draft) -> Result<Self, Error> {
        let mut model = self.with_draft(draft)?;
        model.drafter.iter_mut().for_each(|drafter| drafter.is_timed = false);
        Ok(model)
    }

    fn check_draft_model(&self, draft: &Self) -> Result<(), Error> {
        if draft.program().logits == 0 {
            return Err(Error::UnfitDraft("its head computes no logits".into()));
        }
        let tokenizer = self.text()?.tokenizer();
        let draft_tokenizer = draft.text()?.tokenizer();
        let mut shared_ids = 0..tokenizer.vocab_size().min(draft_tokenizer.vocab_size()) as u32;
        // Models of one family often name their reserved tokens differently.
        let differs = |id| !tokenizer.is_special(id) && tokenizer.token_bytes(id) != draft_tokenizer.token_bytes(id);
        if let Some(id) = shared_ids.find(|id| differs(*id)) {
            return Err(Error::UnfitDraft(format!("its tokenizer spells token {id} differently")));
        }
        let sequences = self.layout().sequences;
        if draft.layout().sequences < sequences {
            return Err(Error::UnfitDraft(format!("it needs {sequences} sequences")));
        }
        Ok(())
    }

    /// What turns requests into jobs for the [`scheduler`](Self::scheduler), on any thread.
    ///
    /// It is refused if the model cannot generate: its head computes no logits, or its text files could not be read.
    pub fn intake(&self) -> Result<&Arc<Intake>, Error> {
        Error::check_purpose(self.purpose, Purpose::Generate)?;
        check_has_logits(self.program())?;
        self.loaded_intake()
    }

    /// What it is for.
    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// What prepares texts for [`pool`](Self::pool), on any thread.
    #[doc(hidden)]
    pub fn pooler(&self) -> Result<&Arc<Pooler>, Error> {
        self.loaded_intake()?;
        self.pooler.as_ref().ok_or(Error::OtherPurpose { found: self.purpose, wanted: Purpose::Embed })
    }

    fn loaded_intake(&self) -> Result<&Arc<Intake>, Error> {
        self.intake.as_ref().map_err(|error| Error::NoText(error.clone()))
    }

    /// The KV caches of this model and of its draft model.
    fn caches(&mut self) -> impl Iterator<Item = &mut PrefixCache> {
        [&mut self.cache].into_iter().chain(self.drafter.as_mut().and_then(Drafter::cache))
    }

    /// Takes its pages from `sequence`, and keeps what it has computed for others.
    pub(crate) fn end_sequence(&mut self, sequence: usize) {
        // If the device has failed, the next pass says so.
        self.caches().for_each(|cache| _ = cache.end(sequence).or_else(|_| cache.abandon(sequence)));
    }

    /// Stops reusing all that memory holds.
    pub(crate) fn forget_prefixes(&mut self) {
        self.caches().for_each(PrefixCache::clear);
    }

    /// The logits at every position of `tokens`, from passes of `chunk` rows. On a CPU, the chunk changes no bit of them.
    pub fn logits(&mut self, tokens: &[u32], chunk: usize) -> Result<Vec<Vec<f32>>, Error> {
        crate::logits(self.backend(), tokens, chunk)
    }

    /// The back end, for passes of your own. This empties the prefix cache in memory.
    pub fn backend(&mut self) -> &mut dyn Backend {
        self.cache.clear();
        &mut *self.cache.backend
    }

    /// The tokenizer, chat template and recommended sampling, or the reason why they could not be read.
    pub fn text(&self) -> Result<&Text, Error> {
        Ok(self.loaded_intake()?.text())
    }

    /// What the model runs on, in a few words for people, with the reason if [`Device::Auto`](crate::Device) uses no GPU.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// Whether an answer is the same whatever else shares its passes. It is, unless a GPU leaves some weights on its host.
    pub fn is_invariant(&self) -> bool {
        self.cache.backend.is_invariant()
    }

    /// A name for all that decides its logits with this `adapter`: the weights, the program, the numerics and the kernels.
    /// It has one if it generates, and [`Options::fingerprint`] asks.
    pub fn fingerprint(&self, adapter: Option<&str>) -> Option<String> {
        let hash = blake3::keyed_hash(self.fingerprint?.as_bytes(), adapter.unwrap_or("").as_bytes());
        Some(format!("fp_{:.16}", hash.to_hex().as_str()))
    }

    /// What has set the context of its [`layout`](Self::layout).
    pub fn context_limit(&self) -> ContextLimit {
        self.context_limit
    }

    /// What the pages of its KV cache are used for.
    pub fn cache_usage(&self) -> CacheUsage {
        self.cache.usage()
    }

    /// The memory that its vision tower has taken, which is none until an image comes.
    pub fn tower_bytes(&self) -> u64 {
        self.images.as_ref().map_or(0, ImageEncoder::bytes)
    }

    /// The lowered program. Under tensor parallelism, it is that of rank 0.
    pub fn program(&self) -> &Program {
        self.cache.backend.program()
    }

    /// The layout of that program's memory.
    pub fn layout(&self) -> &Layout {
        self.cache.backend.layout()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("device", &self.device)
            .field("bytes", &self.layout().bytes)
            .finish_non_exhaustive()
    }
}
