//! Records a pass's dispatches, and submits them. wgpu orders each after those before it, which covers every certified wait.

use std::mem::take;

use bytemuck::{bytes_of, cast_slice};
use laminar_check::Certified;
use laminar_ir::{BoundStage, EngineError};
use laminar_runtime::{Pass, PassLimits};
use wgpu::{Buffer, BufferUsages};

use crate::adapter::{Features, Pipeline};
use crate::codegen::{Codebooks, RowRecord, Shader, pass_tables};
use crate::memory::{Buffers, Space};
use crate::schedule::{Load, Submission};

/// A stage that is ready to run.
struct Prepared {
    pipeline: Pipeline,
    bind_group: wgpu::BindGroup,
    load: Load,
}

pub(crate) struct Runner {
    pub buffers: Buffers,
    pub stages: Vec<BoundStage>,
    prepared: Vec<Prepared>,
    rows: Buffer,
    pages: Buffer,
    pending: Submission,
}

impl Runner {
    /// Compiles the shaders of `stages`, and binds each to its banks.
    pub fn new(
        certified: &Certified,
        stages: Vec<BoundStage>,
        buffers: Buffers,
        features: Features,
    ) -> Result<Self, EngineError> {
        let program = certified.program();
        let adapter = &buffers.adapter;
        let mut codebooks = Codebooks::default();
        let mut compiled = Vec::new();
        let numerics = certified.layout().numerics;
        for written in
            Shader::of_stages(&stages, numerics, features, &buffers.addresses, adapter.bank_bytes(), &mut codebooks)
        {
            let (shader, window) = written?;
            compiled.push((adapter.pipeline(&shader)?, window, shader.operands));
        }
        let filled = |bytes: &[u8], usage| {
            let buffer = adapter.buffer(bytes.len() as u64, usage);
            adapter.queue.write_buffer(&buffer, 0, bytes);
            buffer
        };
        let (prepared, rows, pages) = adapter.checked(|| {
            let rows = adapter.buffer((program.max_rows * size_of::<RowRecord>()) as u64, BufferUsages::STORAGE);
            let pages = adapter.buffer(4 * PassLimits::of(certified).table_entries() as u64, BufferUsages::STORAGE);
            let codebooks = filled(cast_slice(&codebooks.words), BufferUsages::STORAGE);
            let mut prepared = Vec::new();
            for ((pipeline, window, operands), stage) in compiled.into_iter().zip(&stages) {
                let operands = filled(cast_slice(&operands), BufferUsages::UNIFORM);
                let mut bound = vec![&operands, &rows, &pages, &codebooks];
                for space in Space::ALL {
                    bound.extend(window.banks(space).iter().map(|bank| buffers.bank(space, *bank)));
                }
                let entry =
                    |(binding, buffer)| wgpu::BindGroupEntry { binding, resource: Buffer::as_entire_binding(buffer) };
                let entries = Vec::from_iter((0..).zip(bound).map(entry));
                let descriptor =
                    wgpu::BindGroupDescriptor { label: None, layout: &pipeline.bindings, entries: &entries };
                let bind_group = adapter.device.create_bind_group(&descriptor);
                prepared.push(Prepared { pipeline, bind_group, load: Load::of(stage, program.target.sites()) });
            }
            Ok((prepared, rows, pages))
        })?;
        Ok(Self { buffers, stages, prepared, rows, pages, pending: Submission::default() })
    }

    /// Uploads the tables of a pass, which must have been admitted for this program.
    pub fn begin(&mut self, pass: &Pass) -> Result<(), EngineError> {
        self.pending = Submission::default();
        let (rows, pages) = pass_tables(pass);
        let adapter = &self.buffers.adapter;
        adapter.checked(|| {
            adapter.queue.write_buffer(&self.rows, 0, cast_slice(&rows));
            adapter.queue.write_buffer(&self.pages, 0, cast_slice(&pages));
            Ok(())
        })
    }

    /// Has the stage number `index` run after those before it. It may not start until the next [`submit`](Self::submit).
    pub fn add_stage(&mut self, index: usize, pass: &Pass) -> Result<(), EngineError> {
        let max_macs = self.buffers.adapter.settings.max_submission_macs as f64;
        let load = &self.prepared[index].load;
        for (share, macs) in
            Vec::from_iter(load.dispatches(&self.stages[index], pass.size(), pass.sequences().len(), max_macs))
        {
            if !self.pending.has_room(macs, max_macs) {
                self.submit()?;
            }
            self.pending.add(index, share, macs);
        }
        Ok(())
    }

    pub fn submit(&mut self) -> Result<(), EngineError> {
        let dispatches = take(&mut self.pending).dispatches;
        if dispatches.is_empty() {
            return Ok(());
        }
        let record = |encoder: &mut wgpu::CommandEncoder| {
            let mut commands = encoder.begin_compute_pass(&Default::default());
            for (index, share) in &dispatches {
                let stage = &self.prepared[*index];
                commands.set_pipeline(&stage.pipeline.compiled);
                commands.set_bind_group(0, &stage.bind_group, &[]);
                commands.set_immediates(0, bytes_of(share));
                commands.dispatch_workgroups(share.workgroups, 1, 1);
            }
        };
        self.buffers.adapter.checked(|| {
            self.buffers.adapter.submit(record);
            Ok(())
        })
    }

    /// Runs all the stages that have been added, to their end.
    pub fn finish(&mut self) -> Result<(), EngineError> {
        self.submit()?;
        self.buffers.adapter.checked(|| self.buffers.adapter.wait())
    }
}
