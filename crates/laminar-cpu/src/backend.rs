//! The CPU back end: owns the memory and the threads, and runs passes.

use std::sync::Arc;

use laminar_check::{Activity, Backend, Certified, Mover, Progress, Row};
use laminar_formats::FormatError;
use laminar_ir::{Cut, EngineError, Form};

use crate::Image;
use crate::arena::Arena;
use crate::bind::bind;
use crate::load::Angles;
use crate::pool::{Job, Pool};
use crate::schedule::Schedule;
use crate::simd::{Isa, with_simd};
use crate::tile::Pass;

/// How many threads this process can run at once: the lower of its affinity mask and its container's quota.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs a certified program on this CPU.
pub struct CpuBackend {
    certified: Certified,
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

#[allow(unsafe_code)]
impl CpuBackend {
    /// Reserves the layout's memory around its packed `weights`, and starts the program's threads on `isa`'s kernels.
    pub fn new(certified: Certified, weights: Image, isa: Isa) -> Result<Self, EngineError> {
        weights.check_size(&certified)?;
        let (program, layout) = (certified.program(), certified.layout());
        if let Some(tensor) = layout.tensors.iter().find(|tensor| !tensor.format.is_supported()) {
            return Err(FormatError::UnsupportedFormat { name: tensor.name.clone(), format: tensor.format }.into());
        }
        let arena = Arc::new(Arena::new(layout, weights)?);
        let (scratch, sites) = (layout.scratch(program), program.target.sites());
        let pass = Pass {
            arena: arena.clone(),
            numerics: layout.numerics,
            regions: (layout.regions as usize, layout.region as usize),
            sites: (scratch.sites as usize, scratch.site as usize),
            rows: Vec::with_capacity(program.max_rows),
            runs: Vec::with_capacity(program.max_rows),
            wanted: Vec::with_capacity(program.max_rows),
        };
        let work = Work { isa, pass, schedule: Schedule::new(bind(program, layout), sites) };
        Ok(Self {
            progress: Progress::new(program, layout),
            angles: layout.rotary.iter().map(|(rope, _)| Angles::new(rope)).collect(),
            arena,
            logits: (scratch.logits as usize, 0),
            pool: Pool::new(work, sites).map_err(EngineError::Thread)?,
            certified,
        })
    }

    /// Runs one cut alone over `rows`, which start their sequences, with `residual` as its input. Gives the residual
    /// after it, or the head's logits. Every sequence is empty afterwards.
    pub fn run_cut(&mut self, cut: Cut, rows: &[Row], residual: &[Vec<f32>]) -> Result<Vec<Vec<f32>>, EngineError> {
        let empty = || Progress::new(self.certified.program(), self.certified.layout());
        let (before, after) = (empty(), empty());
        let (width, address) = (self.program().width, self.layout().scratch(self.program()).residual as usize);
        let stride = Form::Floats.stride(width);
        let range = |row: usize| address + row * stride..address + row * stride + 4 * width;
        for (row, values) in residual.iter().enumerate().take(self.program().max_rows) {
            // SAFETY: tiles run only within `run`, which cannot be called while `self` is borrowed.
            let held: &mut [f32] = bytemuck::cast_slice_mut(unsafe { self.arena.write(range(row)) });
            held.iter_mut().zip(values).for_each(|(held, value)| *held = *value);
        }
        self.progress = before;
        self.run(cut, rows)?;
        self.progress = after;
        if cut == Cut::Head {
            return Ok((0..).map_while(|n| self.logits(n)).map(<[f32]>::to_vec).collect());
        }
        // SAFETY: as above.
        Ok((0..rows.len()).map(|row| bytemuck::cast_slice(unsafe { self.arena.read(range(row)) }).to_vec()).collect())
    }

    fn moving<T>(&mut self, change: impl FnOnce(&mut Progress, Mover) -> T) -> T {
        change(&mut self.progress, &mut |from, to, len| {
            let range = |start: u64| start as usize..(start + len) as usize;
            assert!(from.abs_diff(to) >= len);
            // SAFETY: the ranges are apart, and tiles run only within `run`, which cannot be called meanwhile.
            unsafe { self.arena.write(range(to)).copy_from_slice(self.arena.read(range(from))) }
        })
    }

    fn run(&mut self, cut: Cut, rows: &[Row]) -> Result<(), EngineError> {
        let mut work = self.pool.edit();
        let Work { pass, schedule, .. } = &mut *work;
        // A thread that wakes late after a refusal finds every tile of the last pass taken, and reads no run.
        self.progress.admit(rows, &mut pass.runs)?;
        rows.clone_into(&mut pass.rows);
        pass.wanted.clear();
        pass.wanted.extend((0..).zip(rows).filter(|(_, row)| row.logits).map(|(i, _)| i));
        self.logits.1 = pass.wanted.len();
        let reached = pass.runs.iter().map(|run| run.positions.end).max().unwrap_or(0);
        for (angles, (rope, address)) in self.angles.iter_mut().zip(&self.certified.layout().rotary) {
            let table = *address as usize..*address as usize + 4 * rope.dims * reached;
            // SAFETY: no tile runs while the job is being edited, and only tiles read the tables.
            angles.reach(reached, bytemuck::cast_slice_mut(unsafe { self.arena.write(table) }));
        }
        schedule.rewind(cut);
        drop(work);
        self.pool.run();
        Ok(())
    }
}

impl Backend for CpuBackend {
    fn certified(&self) -> &Certified {
        &self.certified
    }

    fn pass(&mut self, rows: &[Row]) -> Result<(), EngineError> {
        self.run(Cut::Step, rows)
    }

    fn resumable(&self, source: usize, most: usize) -> usize {
        self.progress.resumable(source, most)
    }

    fn resume(&mut self, sequence: usize, source: usize, most: usize) -> Result<usize, EngineError> {
        self.moving(|progress, copy| progress.resume(sequence, source, most, copy))
    }

    fn snapshot(&mut self, sequence: usize) -> Result<(), EngineError> {
        self.moving(|progress, copy| progress.snapshot(sequence, copy))
    }

    fn record(&mut self, on: bool) {
        self.pool.edit().schedule.recording = on;
    }

    fn take_activity(&mut self) -> Vec<Activity> {
        self.pool.edit().schedule.take_activity()
    }

    fn logits(&self, n: usize) -> Option<&[f32]> {
        let width = self.program().logits;
        let start = (n < self.logits.1).then(|| self.logits.0 + n * Form::Floats.stride(width))?;
        #[allow(unsafe_code)]
        // SAFETY: tiles run only within `run`, which cannot be called while `self` is borrowed.
        Some(bytemuck::cast_slice(unsafe { self.arena.read(start..start + 4 * width) }))
    }
}
