//! Lowers a compiled model again, for ranks, devices or numerics of another kind, and certifies it.

use std::collections::HashMap;

use laminar_check::{Certified, Chip, certify, certify_chips};
use laminar_compile::{Division, compile, compile_ranks};
use laminar_ir::{EngineNumerics, Layout, Packing, Program, Target};

use super::Compiled;
use crate::Error;
use crate::memory::CacheSize;

impl Compiled {
    /// Runs the checker over the program and the layout. Back ends take nothing else.
    pub fn certify(&self) -> Result<Certified, Error> {
        Ok(certify(&self.graphs, self.program.clone(), self.layout.clone())?)
    }

    /// The same of each of the [`chips`](Self::chips), and of all together.
    pub fn certify_chips(&self) -> Result<Vec<Certified>, Error> {
        Ok(if self.chips.is_empty() { Vec::new() } else { certify_chips(&self.graphs, &self.chips)? })
    }

    /// What `rank` runs on `target`: its share, or the whole model if that is not split.
    #[doc(hidden)]
    pub fn certify_for(&self, target: Target, rank: usize) -> Result<Certified, Error> {
        let size =
            CacheSize { sequences: self.layout.sequences, ctx: self.layout.ctx, tokens: self.options.cache_tokens };
        self.certify_sized(target, rank, &|_, _| size)
    }

    /// The same with the sizes that `size` chooses, given the largest rank's program and layout.
    pub(crate) fn certify_sized(
        &self,
        target: Target,
        rank: usize,
        size: &dyn Fn(&Program, &Layout) -> CacheSize,
    ) -> Result<Certified, Error> {
        let Some(first) = self.chips.first() else {
            let Layout { numerics, sequences, ctx, .. } = self.layout;
            let (program, layout) = if target == self.program.target {
                (self.program.clone(), self.layout.clone())
            } else {
                self.lower_whole(target, numerics, self.max_rows_on(target), sequences, ctx)?
            };
            let layout = size(&program, &layout).apply(&program, &layout)?;
            return Ok(certify(&self.graphs, program, layout)?);
        };
        let mut ranks = if target == first.program.target { self.chips.clone() } else { self.lower_ranks(target)? };
        let size = size(&ranks[0].program, &ranks[0].layout);
        for rank in &mut ranks {
            rank.layout = size.apply(&rank.program, &rank.layout)?;
        }
        Ok(certify_chips(&self.graphs, &ranks)?.swap_remove(rank))
    }

    /// The rows of a pass: those that were asked for, or else as many as suit `target`.
    fn max_rows_on(&self, target: Target) -> usize {
        let rows = self.program.max_rows;
        if self.options.has_default_rows() { target.pass_rows(rows) } else { rows }
    }

    /// A program of the whole model that reads the same packed weights.
    pub(crate) fn lower_again(
        &self,
        target: Target,
        numerics: EngineNumerics,
        max_rows: usize,
        sequences: usize,
        ctx: usize,
    ) -> Result<Certified, Error> {
        let (program, layout) = self.lower_whole(target, numerics, max_rows, sequences, ctx)?;
        Ok(certify(&self.graphs, program, layout)?)
    }

    fn lower_whole(
        &self,
        target: Target,
        numerics: EngineNumerics,
        max_rows: usize,
        sequences: usize,
        ctx: usize,
    ) -> Result<(Program, Layout), Error> {
        let format = self.layout.formats();
        let packing = Packing::new(self.program.packing.quant, numerics.activations);
        let program = compile(&self.graphs, &|name| Ok(format(name)), target, packing, max_rows)?;
        let mut program = program.with_snapshots(self.program.snapshots);
        let weights = self.layout.stored_weights(&self.program);
        let layout = Layout::around(&weights, numerics, &mut program, sequences, ctx)?;
        Ok((program, layout))
    }

    /// Adds the tensor-parallel ranks that the options ask for.
    pub(super) fn with_ranks(mut self) -> Result<Self, Error> {
        if let Some(rank) = self.options.rank.filter(|rank| rank.ranks != self.options.chips) {
            return Err(Error::JobSize { ranks: rank.ranks, asked: self.options.chips });
        }
        if self.options.chips != 1 {
            self.chips = self.lower_ranks(self.program.target.share(self.options.chips))?;
        }
        Ok(self)
    }

    fn lower_ranks(&self, target: Target) -> Result<Vec<Chip>, Error> {
        let Layout { numerics, sequences, ctx, .. } = self.layout;
        let Program { packing, snapshots, .. } = self.program;
        let max_rows = self.max_rows_on(target);
        let format = self.layout.formats();
        let division = match &self.bundle {
            Some(bundle) => Division::Stored(&bundle.tensors),
            None => Division::Even(self.options.chips),
        };
        let mut ranks = Vec::new();
        for (graphs, program) in compile_ranks(&self.graphs, &format, division, target, packing, max_rows)? {
            let mut program = program.with_snapshots(snapshots);
            let layout = match &self.bundle {
                Some(bundle) => {
                    name_sources(&mut program, &bundle.sources);
                    Layout::around(&bundle.tensors[ranks.len()], numerics, &mut program, sequences, ctx)?
                }
                None => Layout::with_formats(numerics, &program, &format, sequences, ctx)?,
            };
            let layout = layout.resized(&program, ctx, self.options.cache_tokens)?;
            ranks.push(Chip::new(graphs, program, layout));
        }
        Ok(ranks)
    }
}

/// Puts the checkpoint's names into the manifests of a program that was lowered without the checkpoint.
fn name_sources(program: &mut Program, sources: &HashMap<String, String>) {
    let manifests = program.ends.iter_mut().chain(&mut program.kinds).filter_map(|kind| kind.tp.as_mut());
    for shard in manifests.flat_map(|manifest| &mut manifest.shards) {
        if let Some(source) = sources.get(&shard.name) {
            shard.source.clone_from(source);
        }
    }
}
