//! The CPU back end: an executor, and how far its sequences have come.

use laminar_check::{Activity, Backend, Certified, Progress, Row};
use laminar_ir::{Cut, EngineError, Form};

use crate::simd::Isa;
use crate::{Executor, Image};

/// How many threads this process can run at once: the lower of its affinity mask and its container's quota.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs a certified program on this CPU.
pub struct CpuBackend {
    certified: Certified,
    progress: Progress,
    executor: Executor,
    /// Where the logits start, and how many rows of them the last pass gave.
    logits: (usize, usize),
}

impl CpuBackend {
    /// Reserves the layout's memory around its packed `weights`, and starts the program's threads on `isa`'s kernels.
    pub fn new(certified: Certified, weights: Image, isa: Isa) -> Result<Self, EngineError> {
        let (program, layout) = (certified.program(), certified.layout());
        Ok(Self {
            executor: Executor::new(&certified, weights, isa, program.target.sites())?,
            progress: Progress::new(program, layout),
            logits: (layout.scratch(program).logits as usize, 0),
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
            let held: &mut [f32] = bytemuck::cast_slice_mut(self.executor.memory_mut(range(row)));
            held.iter_mut().zip(values).for_each(|(held, value)| *held = *value);
        }
        self.progress = before;
        self.run(cut, rows)?;
        self.progress = after;
        if cut == Cut::Head {
            return Ok((0..).map_while(|n| self.logits(n)).map(<[f32]>::to_vec).collect());
        }
        Ok((0..rows.len()).map(|row| bytemuck::cast_slice(self.executor.memory(range(row))).to_vec()).collect())
    }

    fn run(&mut self, cut: Cut, rows: &[Row]) -> Result<(), EngineError> {
        self.executor.begin(&mut self.progress, rows)?;
        self.executor.run_cut(cut);
        self.logits.1 = rows.iter().filter(|row| row.logits).count();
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
        self.progress.resume(sequence, source, most, &mut |from, to, len| self.executor.copy(from, to, len))
    }

    fn snapshot(&mut self, sequence: usize) -> Result<(), EngineError> {
        self.progress.snapshot(sequence, &mut |from, to, len| self.executor.copy(from, to, len))
    }

    fn record(&mut self, on: bool) {
        self.executor.record(on);
    }

    fn take_activity(&mut self) -> Vec<Activity> {
        self.executor.take_activity()
    }

    fn logits(&self, n: usize) -> Option<&[f32]> {
        let width = self.program().logits;
        let start = (n < self.logits.1).then(|| self.logits.0 + n * Form::Floats.stride(width))?;
        Some(bytemuck::cast_slice(self.executor.memory(start..start + 4 * width)))
    }
}
