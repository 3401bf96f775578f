//! The planner, which lowers a model again for each deployment with the compiler's passes.

mod lowered;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use laminar_compile::{compile, shard};
use laminar_formats::Format;
use laminar_ir::{Graphs, Layout, Program, Target, Usage};
use laminar_model::ModelSpec;

pub(crate) use self::lowered::{Held, Lowered};
use crate::error::PlanInput;
use crate::hardware::USUAL_MULTIPROCESSORS;
use crate::roofline::PassWork;
use crate::{Card, Engine, PlanError, Platform, Serving, Weights};

/// Prices deployments of one model.
#[derive(Debug)]
pub struct Planner<'a> {
    graphs: &'a Graphs,
    program: &'a Program,
    layout: &'a Layout,
    pub(crate) spec: Option<&'a ModelSpec>,
    pub(crate) max_positions: usize,
    pub(crate) draft: Option<Box<Planner<'a>>>,
    cache: Mutex<Cache>,
}

/// What has been worked out so far. A search asks for each many times.
#[derive(Debug, Default)]
struct Cache {
    lowered: Vec<(LoweringKey, Arc<Lowered>)>,
    /// The last tensor parallel split, which a search lowers for several numbers of rows.
    shard: Option<Shard>,
    /// The work of passes, which is the same on every card, by a description of each.
    work: HashMap<String, Arc<PassWork>>,
    /// The engines that have been named, some of which come from files.
    engines: BTreeMap<(String, Option<Platform>), Arc<Engine>>,
}

/// The settings of a deployment that decide its lowering.
#[derive(Debug, PartialEq)]
struct LoweringKey {
    target: Target,
    ranks: usize,
    weights: Weights,
    max_rows: usize,
    ctx: usize,
}

/// The graphs of rank 0, which has the largest share of a tensor parallel split.
#[derive(Debug)]
struct Shard {
    ranks: usize,
    weights: Weights,
    graphs: Graphs,
}

impl<'a> Planner<'a> {
    /// A planner of the model that compiled to `program` and `layout`. Without a `spec`, its formats are fixed.
    pub fn new(
        graphs: &'a Graphs,
        program: &'a Program,
        layout: &'a Layout,
        spec: Option<&'a ModelSpec>,
        max_positions: usize,
    ) -> Self {
        Self { graphs, program, layout, spec, max_positions, draft: None, cache: Mutex::default() }
    }

    /// Prices speculative decoding with `draft` as the draft model, which is whole on each card and keeps its stored
    /// formats. Without one, the program's own draft step proposes them. If it has none they are free, as n-gram lookups are.
    #[must_use]
    pub fn with_draft(self, draft: Planner<'a>) -> Self {
        Self { draft: Some(Box::new(draft)), ..self }
    }

    /// Refuses a deployment for which no true speed can be given: `card` was calibrated with other threads or on another
    /// machine, the engine has not been measured on such a card, or the engine cannot run the weights.
    pub fn check(&self, card: &Card, serving: &Serving) -> Result<(), PlanError> {
        self.resolve(card, serving).map(drop)
    }

    /// Checks `serving` and `card`, and fills in the deployment's defaults.
    pub(crate) fn resolve(&self, card: &Card, serving: &Serving) -> Result<(Serving, Arc<Engine>), PlanError> {
        serving.check()?;
        card.check()?;
        let engine =
            self.engine(serving.engine.as_deref().unwrap_or(Engine::default_name(card)), card.known_platform())?;
        engine.check_card(card)?;
        let serving = serving.resolve(card, &engine)?;
        card.check_calibration(self.program.target.sites())?;
        let only_sized = |planner: &Self, serving: &Serving| {
            planner.stored_as(serving).filter(|_| planner.spec.is_some_and(|spec| spec.is_only_sized))
        };
        let draft_method = self.draft_deployment(&serving).and_then(|(draft, serving)| only_sized(draft, &serving));
        match only_sized(self, &serving).or(draft_method) {
            Some(method) if engine.name == Engine::LAMINAR => Err(PlanError::CannotRun { method }),
            _ => Ok((serving, engine)),
        }
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn engine(&self, name: &str, platform: Option<Platform>) -> Result<Arc<Engine>, PlanError> {
        Ok(match self.cache().engines.entry((name.into(), platform)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(Engine::find(name)?.on_platform(platform).into()).clone(),
        })
    }

    /// The work that `key` describes, from `compute` unless it is known.
    pub(crate) fn remembered(
        &self,
        key: String,
        compute: impl FnOnce() -> Result<PassWork, PlanError>,
    ) -> Result<Arc<PassWork>, PlanError> {
        if let Some(known) = self.cache().work.get(&key) {
            return Ok(known.clone());
        }
        let work = Arc::new(compute()?);
        self.cache().work.insert(key, work.clone());
        Ok(work)
    }

    /// The checkpoint's method of quantisation, if `serving` keeps it.
    pub(crate) fn stored_as(&self, serving: &Serving) -> Option<&'static str> {
        self.spec?.stored_as.filter(|_| matches!(serving.weights, Weights::Stored | Weights::Loaded))
    }

    /// The draft model's planner and deployment, if `serving` has draft tokens and a model proposes them.
    pub(crate) fn draft_deployment(&self, serving: &Serving) -> Option<(&Self, Serving)> {
        let draft = self.draft.as_deref().filter(|_| !serving.accept.is_empty())?;
        Some((
            draft,
            Serving {
                chips: 1,
                stages: 1,
                expert_cards: 1,
                batch: serving.batch.div_ceil(serving.groups()),
                weights: Weights::Stored,
                accept: Vec::new(),
                experts: None,
                ..serving.clone()
            },
        ))
    }

    /// The draft model as it is lowered for `serving`, if there is one.
    pub(crate) fn lower_draft(&self, serving: &Serving) -> Result<Option<Arc<Lowered>>, PlanError> {
        self.draft_deployment(serving).map(|(draft, draft_serving)| draft.lower(&draft_serving)).transpose()
    }

    /// The model as it is lowered for one rank of `serving`, with all its layers and experts.
    pub(crate) fn lower(&self, serving: &Serving) -> Result<Arc<Lowered>, PlanError> {
        PlanInput::Stages.check(serving.depth(), 1..=self.program.layers().max(1))?;
        let lowered = self.lower_rank(serving)?;
        if serving.expert_cards > 1 && lowered.expert_bytes() == 0.0 {
            return Err(PlanError::ExpertsCannotSpread("a model that has experts"));
        }
        Ok(lowered)
    }

    fn lower_rank(&self, serving: &Serving) -> Result<Arc<Lowered>, PlanError> {
        let &Serving { weights, ctx, setting, .. } = serving;
        let ranks = serving.ranks();
        let target = match setting.target.unwrap_or(self.program.target) {
            // A GPU's lowering is the same for any number of multiprocessors, apart from their scratch.
            Target::Cuda(_) => Target::Cuda(USUAL_MULTIPROCESSORS),
            cpu if setting.has_small_passes => cpu,
            cpu => cpu.share(ranks),
        };
        let has_default_rows = self.program.max_rows == Program::rows_for(self.layout.sequences);
        let rows = match has_default_rows {
            true if setting.has_small_passes => 1,
            true => target.pass_rows(Program::rows_for(serving.in_pass())),
            false => self.program.max_rows,
        };
        let max_rows = rows.max(serving.in_pass() * serving.rows()).min(Program::MAX_ROWS);
        let key = LoweringKey { target, ranks, weights, max_rows, ctx };
        let cache = &mut *self.cache();
        if let Some((_, lowered)) = cache.lowered.iter().find(|(cached, _)| *cached == key) {
            return Ok(lowered.clone());
        }

        let format = self.formats(weights)?;
        let graphs = match &mut cache.shard {
            _ if ranks == 1 => self.graphs,
            Some(cached) if cached.ranks == ranks && cached.weights == weights => &cached.graphs,
            stale => &stale.insert(Shard { ranks, weights, graphs: shard(self.graphs, &format, 0, ranks)? }).graphs,
        };
        let is_as_compiled = (target, max_rows) == (self.program.target, self.program.max_rows);
        let program = if ranks == 1 && weights == Weights::Loaded && is_as_compiled {
            self.program.clone()
        } else {
            compile(graphs, &|name| Ok(format(name)), target, self.program.packing, max_rows)?
        };
        let program = program.with_snapshots(self.program.snapshots);
        let layout = Layout::with_formats(self.layout.numerics, &program, &format, 1, ctx)?;
        let lowered = Arc::new(Lowered::new(program, layout, self.declared_bits(serving), &self.experts()));
        cache.lowered.push((key, lowered.clone()));
        Ok(lowered)
    }

    /// Bits for each weight of the matrices, by name, if `serving` holds them as their method of quantisation saves them.
    fn declared_bits(&self, serving: &Serving) -> HashMap<String, f64> {
        match self.spec {
            Some(spec) if spec.stored_as.is_some() && serving.weights == Weights::Stored => {
                spec.weights.iter().filter_map(|(name, weight)| Some((name.clone(), weight.declared?.bits))).collect()
            }
            _ => HashMap::new(),
        }
    }

    /// The names of the stacks of experts' matrices.
    pub(crate) fn experts(&self) -> HashSet<&'a str> {
        let ops = self.graphs.cuts().iter().flat_map(|cut| &cut.graph.ops);
        ops.filter_map(|op| Some(&*op.inputs[op.kind.operand_where(|usage| usage == Usage::ExpertMatrix)?])).collect()
    }

    /// The format of each constant, by its name.
    fn formats(&self, weights: Weights) -> Result<impl Fn(&str) -> Format, PlanError> {
        if self.spec.is_none() && !matches!(weights, Weights::Stored | Weights::Loaded) {
            return Err(PlanError::FixedFormats);
        }
        let experts = self.experts();
        let loaded = self.layout.formats();
        Ok(move |name: &str| match self.spec.and_then(|spec| spec.weights.get(name)) {
            Some(weight) => weights.format(weight, loaded(name), !experts.is_empty() && !experts.contains(name)),
            None => loaded(name),
        })
    }
}
