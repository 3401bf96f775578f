//! The CPU back end: owns the memory and the threads, and runs passes.

use std::sync::Arc;

use laminar_check::{Backend, Progress, Row};
use laminar_formats::WeightSource;
use laminar_ir::{EngineError, Form, Layout, Program};

use crate::arena::Arena;
use crate::bind::bind;
use crate::load::{Angles, pack_weights};
use crate::pool::{Job, Pool};
use crate::schedule::Schedule;
use crate::simd::{Isa, with_simd};
use crate::tile::Pass;

/// How many threads this process can run at once: the lower of its affinity mask and its container's quota.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs a lowered program on this CPU.
pub struct CpuBackend {
    program: Program,
    layout: Layout,
    progress: Progress,
    angles: Vec<Angles>,
    arena: Arc<Arena>,
    /// Where the logits start, and how many rows of them the last pass gave.
    logits: (usize, usize),
    pool: Pool<Work>,
}

struct Work {
    isa: Isa,
    pass: Pass,
    schedule: Schedule,
}

impl Job for Work {
    fn work(&self, site: usize) {
        with_simd!(self.isa, s => self.schedule.work(s, &self.pass, site));
    }
}

impl CpuBackend {
    /// Packs the weights of `source` as `layout` has them, and starts the program's threads.
    pub fn new(program: Program, layout: Layout, source: &dyn WeightSource) -> Result<Self, EngineError> {
        Self::with_isa(Isa::best(), program, layout, source)
    }

    /// The same, with the kernels of one instruction set.
    pub fn with_isa(
        isa: Isa,
        program: Program,
        layout: Layout,
        source: &dyn WeightSource,
    ) -> Result<Self, EngineError> {
        let arena = Arc::new(Arena::new(&layout, |image| pack_weights(isa, &program, &layout, source, image))?);
        let (scratch, sites) = (layout.scratch(&program), program.target.sites());
        let pass = Pass {
            arena: arena.clone(),
            numerics: layout.numerics,
            regions: (layout.regions as usize, layout.region as usize),
            sites: (scratch.sites as usize, scratch.site as usize),
            rows: Vec::with_capacity(program.max_rows),
            runs: Vec::with_capacity(program.max_rows),
            wanted: Vec::with_capacity(program.max_rows),
        };
        let work = Work { isa, pass, schedule: Schedule::new(bind(&program, &layout), sites) };
        Ok(Self {
            progress: Progress::new(&program, &layout),
            angles: layout.rotary.iter().map(|(rope, _)| Angles::new(rope)).collect(),
            arena,
            logits: (scratch.logits as usize, 0),
            pool: Pool::new(work, sites).map_err(EngineError::Thread)?,
            program,
            layout,
        })
    }
}

#[allow(unsafe_code)]
impl Backend for CpuBackend {
    fn program(&self) -> &Program {
        &self.program
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn pass(&mut self, rows: &[Row]) -> Result<(), EngineError> {
        let mut work = self.pool.edit();
        let Work { pass, schedule, .. } = &mut *work;
        self.progress.admit(rows, &mut pass.runs)?;
        rows.clone_into(&mut pass.rows);
        pass.wanted.clear();
        pass.wanted.extend((0..).zip(rows).filter(|(_, row)| row.logits).map(|(i, _)| i));
        self.logits.1 = pass.wanted.len();
        let reached = pass.runs.iter().map(|run| run.positions.end).max().unwrap_or(0);
        for (angles, (rope, address)) in self.angles.iter_mut().zip(&self.layout.rotary) {
            let table = *address as usize..*address as usize + 4 * rope.dims * reached;
            // SAFETY: no tile runs while the job is being edited, and only tiles read the tables.
            angles.reach(reached, bytemuck::cast_slice_mut(unsafe { self.arena.write(table) }));
        }
        schedule.rewind();
        drop(work);
        self.pool.run();
        Ok(())
    }

    fn logits(&self, n: usize) -> Option<&[f32]> {
        let start = (n < self.logits.1).then(|| self.logits.0 + n * Form::Floats.stride(self.program.logits))?;
        // SAFETY: tiles run only within `pass`, which cannot be called while `self` is borrowed.
        Some(bytemuck::cast_slice(unsafe { self.arena.read(start..start + 4 * self.program.logits) }))
    }
}
