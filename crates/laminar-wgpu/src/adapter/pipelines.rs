//! Compiles shaders, each distinct one once.
#![allow(unsafe_code)]

use std::sync::PoisonError;

use laminar_ir::EngineError;
use wgpu::{BindGroupLayoutEntry, BindingType, BufferBindingType};

use super::open::Adapter;
use crate::codegen::{Shader, Share};

/// A compiled shader.
#[derive(Clone)]
pub(crate) struct Pipeline {
    pub compiled: wgpu::ComputePipeline,
    pub bindings: wgpu::BindGroupLayout,
}

impl Adapter {
    pub(crate) fn pipeline(&self, shader: &Shader) -> Result<Pipeline, EngineError> {
        let known = || self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pipeline) = known().get(&shader.source) {
            return Ok(pipeline.clone());
        }
        self.check_limits(shader)?;
        let pipeline = self.checked(|| Ok(self.compile(shader)))?;
        known().insert(shader.source.clone(), pipeline.clone());
        Ok(pipeline)
    }

    fn check_limits(&self, shader: &Shader) -> Result<(), EngineError> {
        let limits = self.device.limits();
        // The first binding is a uniform.
        let buffers = (shader.bindings.len() - 1, limits.max_storage_buffers_per_shader_stage, "buffers");
        let memory = (shader.workgroup_bytes, limits.max_compute_workgroup_storage_size, "bytes of workgroup memory");
        match [buffers, memory].into_iter().find(|(needed, limit, _)| *needed > *limit as usize) {
            Some((needed, limit, what)) => Err(EngineError::Device(format!(
                "a stage needs {needed} {what}, and {} allows {limit}",
                self.facts().name
            ))),
            None => Ok(()),
        }
    }

    fn compile(&self, shader: &Shader) -> Pipeline {
        let entry = |(binding, ty): (u32, &BufferBindingType)| BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: BindingType::Buffer { ty: *ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries = Vec::from_iter((0..).zip(&shader.bindings).map(entry));
        let bindings =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&bindings)],
            immediate_size: size_of::<Share>() as u32,
        });

        // Those two would keep loops from being unrolled, and divisions by constants from being folded.
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: false, int_div_checks: false, ..Default::default() };
        let source =
            wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl((&shader.source).into()) };
        // SAFETY: every loop counts to a size of the program or of the pass, and every divisor is such a size, which is not 0.
        let module = unsafe { self.device.create_shader_module_trusted(source, checks) };
        let compiled = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&layout),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Pipeline { compiled, bindings }
    }
}
