//! The default context and pool: the model's own context for every sequence, or what the device's memory has room for.

use laminar_cost::largest_that_fits;
use laminar_ir::{EngineError, Layout, PAGE_TOKENS, Program};

use crate::Compiled;

/// The longest default context. A checkpoint that claims more is taken to mean that it has no limit.
const MAX_DEFAULT_CTX: usize = 1 << 24;
/// A context that holds a coding agent's conversation, which is worth more than a number of sequences that nobody chose.
const USEFUL_CTX: usize = 32_768;

/// What has set a model's context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ContextLimit {
    /// The options, or those that its bundle was compiled with.
    Chosen,
    /// It is the model's own.
    Model,
    /// It is the size of the pool that the options chose.
    Pool,
    /// It is the most that fits the device's memory.
    Memory,
}

/// The memory that one rank may take.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Capacity {
    /// Bytes of the host, which other programs need too.
    Host(u64),
    /// Bytes of a GPU.
    Gpu(u64),
    /// Bytes of the host that a GPU may take. It takes all of a layout at once, and not as that is touched.
    Shared(u64),
}

/// The sizes of a layout that are chosen last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CacheSize {
    pub sequences: usize,
    pub ctx: usize,
    /// `None` for a whole context for every sequence.
    pub tokens: Option<usize>,
}

impl CacheSize {
    pub fn of(layout: &Layout) -> Self {
        let tokens = (layout.pool.page > 0).then(|| layout.pool.tokens());
        Self { sequences: layout.sequences, ctx: layout.ctx, tokens }
    }

    /// `layout`, which is of `program`, at these sizes.
    pub fn apply(self, program: &Program, layout: &Layout) -> Result<Layout, EngineError> {
        Layout { sequences: self.sequences, ..layout.clone() }.resized(program, self.ctx, self.tokens)
    }
}

impl Capacity {
    /// The bytes that a layout may grow to, if it takes `least` at its smallest.
    fn budget(self, least: u64) -> u64 {
        match self {
            // The system does not say how much it has.
            Self::Host(0) => least,
            // Unused prefixes fill the pool in time. So a quarter of the memory stays free, or half of what is left.
            Self::Host(bytes) => (bytes - bytes / 4).max(least + bytes.saturating_sub(least) / 2),
            Self::Gpu(bytes) if least <= bytes => bytes,
            // Weights go to the host anyway, so a few more make room for a useful context.
            Self::Gpu(bytes) => least + bytes / 4,
            Self::Shared(bytes) => least + bytes.saturating_sub(least) / 4,
        }
    }
}

impl Compiled {
    /// Has the default context and pool leave room for `draft`, with as long a context and as large a pool.
    #[must_use]
    pub fn beside(mut self, draft: &Self) -> Self {
        self.draft = Some(Box::new((draft.program.clone(), draft.layout.clone())));
        self
    }

    /// Has it load with the sequences, the context and the pool of `loaded`, whatever memory is free by then.
    #[doc(hidden)]
    #[must_use]
    pub fn sized_like(mut self, loaded: &Layout) -> Self {
        self.fixed_size = Some(CacheSize::of(loaded));
        self
    }

    /// The context that the options or the bundle ask for.
    pub(crate) fn chosen_ctx(&self) -> Option<usize> {
        self.options.ctx.or(self.bundle.as_ref().and_then(|bundle| bundle.defaults.ctx))
    }

    /// The context that the model was trained on, as far as its program can reach.
    pub fn own_ctx(&self) -> usize {
        self.about.intended_ctx().min(self.program.position_limit.unwrap_or(MAX_DEFAULT_CTX))
    }

    /// All that [`cache_size`](Self::cache_size) depends on beyond the layout and the capacity. Ranks must agree on it.
    pub(crate) fn sizing_inputs(&self) -> impl std::fmt::Debug {
        let draft_page = self.draft.as_ref().map(|draft| draft.1.pool.page);
        (self.chosen_ctx(), self.own_ctx(), self.options.cache_tokens, self.options.may_drop_sequences, draft_page)
    }

    /// What has set a context of `ctx`.
    pub(crate) fn context_limit(&self, ctx: usize) -> ContextLimit {
        if self.chosen_ctx().is_some() {
            ContextLimit::Chosen
        } else if ctx == self.own_ctx() {
            ContextLimit::Model
        } else if self.options.cache_tokens.is_some_and(|tokens| ctx >= tokens) {
            ContextLimit::Pool
        } else {
            ContextLimit::Memory
        }
    }

    /// The fewest sequences that loading would settle for.
    pub(crate) fn fewest_sequences(&self) -> usize {
        if self.options.may_drop_sequences { 1 } else { self.layout.sequences }
    }

    /// The sequences, the context and the pool for `program`, within `capacity`. The context is never less than that of
    /// its `layout`, and the pool never less than one context.
    pub(crate) fn cache_size(&self, program: &Program, layout: &Layout, capacity: Capacity) -> CacheSize {
        if let Some(size) = self.fixed_size {
            return size;
        }
        let bytes = |size: CacheSize| {
            let of = |program, layout| size.apply(program, layout).map_or(u64::MAX / 4, |sized| sized.bytes);
            of(program, layout) + self.tower_bytes() + self.draft.as_ref().map_or(0, |draft| of(&draft.0, &draft.1))
        };
        let chosen_pool = self.options.cache_tokens;
        let with_least_pool = |sequences, ctx| CacheSize { sequences, ctx, tokens: chosen_pool.or(Some(ctx)) };
        let least = bytes(with_least_pool(self.fewest_sequences(), layout.ctx));
        let budget = match self.neighbours {
            Some(neighbours) => neighbours.share_of(capacity.budget(least + neighbours.least)),
            None => capacity.budget(least),
        };
        let fits = |size: CacheSize| bytes(size) <= budget;

        let pool_limit = chosen_pool.filter(|_| layout.pool.page > 0).unwrap_or(usize::MAX);
        let longest = self.chosen_ctx().unwrap_or(self.own_ctx().min(pool_limit)).max(layout.ctx);
        let useful = longest.min(USEFUL_CTX).max(layout.ctx);
        // Sequences with no region cost nothing, so dropping them would gain nothing.
        let has_regions = with_least_pool(1, useful).apply(program, layout).is_ok_and(|sized| sized.region > 0);
        let fewest = if has_regions { self.fewest_sequences() } else { layout.sequences };
        let sequences =
            largest_that_fits(fewest, layout.sequences, |sequences| fits(with_least_pool(sequences, useful)));

        let ctx_of = |pages: usize| (pages * PAGE_TOKENS).clamp(layout.ctx, longest);
        let ctx_fits = |pages: usize| fits(with_least_pool(sequences, ctx_of(pages)));
        let ctx = ctx_of(largest_that_fits(0, longest.div_ceil(PAGE_TOKENS), ctx_fits));

        let with_pages = |pages: usize| CacheSize { sequences, ctx, tokens: chosen_pool.or(Some(pages * PAGE_TOKENS)) };
        let pages_of_one = ctx.div_ceil(PAGE_TOKENS);
        with_pages(largest_that_fits(pages_of_one, sequences * pages_of_one, |pages| fits(with_pages(pages))))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Options;

    const MIB: u64 = 1 << 20;

    /// A model of 2 layers and 8 KV heads of 128, whose positions take 8 KiB each in f16.
    fn llama(options: Options) -> Compiled {
        let config = json!({ "model_type": "llama", "num_hidden_layers": 2, "hidden_size": 1024, "vocab_size": 64,
            "num_attention_heads": 8, "intermediate_size": 64, "max_position_embeddings": 131072 });
        Compiled::random(config, &options.threads(1)).unwrap()
    }

    fn size(options: Options, capacity: Capacity) -> (usize, usize, u64) {
        sizes_of(&llama(options), capacity)
    }

    /// Its context, its pool and its bytes.
    fn sizes_of(compiled: &Compiled, capacity: Capacity) -> (usize, usize, u64) {
        let CacheSize { ctx, tokens, .. } = compiled.cache_size(&compiled.program, &compiled.layout, capacity);
        (ctx, tokens.unwrap(), compiled.layout.resized(&compiled.program, ctx, tokens).unwrap().bytes)
    }

    #[test]
    fn with_room_every_sequence_has_the_model_s_own_context() {
        let (ctx, tokens, _) = size(Options::default().sequences(4), Capacity::Host(8192 * MIB));
        assert_eq!((ctx, tokens), (131_072, 4 * 131_072));
    }

    #[test]
    fn the_pool_shrinks_first_and_then_the_context() {
        for (capacity, budget) in [(Capacity::Host(4096 * MIB), 3072 * MIB), (Capacity::Gpu(2048 * MIB), 2048 * MIB)] {
            let (ctx, _, bytes) = size(Options::default().sequences(4), capacity);
            assert!(ctx == 131_072 && (budget - MIB..=budget).contains(&bytes), "{capacity:?}: {ctx}, {bytes}");
        }
        let (ctx, tokens, bytes) = size(Options::default().sequences(4), Capacity::Gpu(512 * MIB));
        assert!(ctx == tokens && (32_768..65_536).contains(&ctx) && bytes <= 512 * MIB, "{ctx}, {tokens}, {bytes}");
    }

    #[test]
    fn sequences_that_nobody_chose_give_way_to_a_long_context() {
        // A ring of 4,416 positions of 8 KiB, with three snapshots, is 138 MiB for each sequence.
        let config = json!({ "model_type": "mistral", "num_hidden_layers": 2, "hidden_size": 1024, "vocab_size": 64,
            "num_attention_heads": 8, "intermediate_size": 64, "max_position_embeddings": 32768, "sliding_window": 4096 });
        let mut options = Options::default().threads(1).sequences(16).snapshots(3);
        for (may_drop_sequences, expected) in [(false, (16, 4416)), (true, (7, 32_768))] {
            options.may_drop_sequences = may_drop_sequences;
            let compiled = Compiled::random(config.clone(), &options).unwrap();
            let size = compiled.cache_size(&compiled.program, &compiled.layout, Capacity::Gpu(1024 * MIB));
            assert_eq!((size.sequences, size.ctx), expected);
        }
    }

    #[test]
    fn models_that_are_served_together_share_one_budget() {
        let mut models = [(); 2].map(|()| llama(Options::default().sequences(4)));
        assert!(!Compiled::share_memory(&mut models, Some(8192 * MIB)).unwrap().takes_turns());
        let (.., bytes) = sizes_of(&models[0], Capacity::Host(4096 * MIB));
        assert!((1535 * MIB..=1536 * MIB).contains(&bytes), "{bytes}");
    }

    #[test]
    fn models_that_take_turns_leave_room_for_those_that_fit_beside_them() {
        // Positions alone take 32, 32 and 896 MiB, and weights about 17 MiB each. The third has 90 MiB of tables and scratch.
        let options = Options::default().sequences(4).device(crate::Device::Cpu);
        let mut models = [options.clone(), options.clone(), options.ctx(114_688)].map(llama);
        assert!(Compiled::share_memory(&mut models, Some(1024 * MIB)).unwrap().takes_turns());
        let bytes = models.each_ref().map(|model| sizes_of(model, Capacity::Host(8192 * MIB)).2.div_ceil(MIB));
        assert_eq!(bytes, [512, 512, 1024]);
        let error = Compiled::share_memory(&mut models, Some(900 * MIB)).unwrap_err().to_string();
        assert!(error.contains("model 3") && error.contains("900 MiB"), "{error}");
    }

    #[test]
    fn what_was_chosen_stays() {
        let host = Capacity::Host(8192 * MIB);
        assert_eq!(size(Options::default().ctx(100).sequences(3), host).1, 3 * 128);
        assert_eq!(size(Options::default().cache_tokens(10_000), host).0, 10_000);
        assert_eq!(size(Options::default().ctx(100_000), Capacity::Host(MIB)).0, 100_000);
    }
}
