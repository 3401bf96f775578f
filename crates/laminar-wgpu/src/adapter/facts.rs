//! The adapters of this machine: what each is, and what it can do.

use wgpu::{Backend, CooperativeScalarType, DeviceType};

use super::memory_size::memory_bytes;
use super::settings::AdapterSettings;

/// The workgroup memory that the kernel on cooperative matrices takes, with room for whatever is fused with it.
const COOPERATIVE_BYTES: u32 = 32 << 10;

/// What shaders may use beyond core WGSL. Each has a plain kernel to stand in for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// The most threads in a subgroup, or 0 for no subgroups. They serve sums and maxima over a workgroup.
    pub subgroup_size: u32,
    /// Dot products of four packed bytes. wgpu emulates them where the hardware has none.
    pub packed_dots: bool,
    /// The side of cooperative matrices of f16 with sums in f32, or 0 for none. They need subgroups.
    pub matrix_side: u32,
}

impl Features {
    /// What each can be switched off by.
    pub const NAMES: [&str; 4] = ["subgroups", "dots", "f16", "matrices"];

    /// These features, less the one of this name and any that need it.
    #[must_use]
    pub fn without(self, name: &str) -> Self {
        match name {
            "subgroups" => Self { subgroup_size: 0, matrix_side: 0, ..self },
            "dots" => Self { packed_dots: false, ..self },
            _ => Self { matrix_side: 0, ..self },
        }
    }

    fn of(adapter: &wgpu::Adapter) -> Self {
        let has = |features| adapter.features().contains(features);
        let has_matrices = has(Self { subgroup_size: 1, packed_dots: true, matrix_side: 1 }.required())
            && adapter.limits().max_compute_workgroup_storage_size >= COOPERATIVE_BYTES;
        let is_offered = |side: &u32| {
            adapter.cooperative_matrix_properties().iter().any(|shape| {
                [shape.m_size, shape.n_size, shape.k_size] == [*side; 3]
                    && (shape.ab_type, shape.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32)
                    && !shape.saturating_accumulation
            })
        };
        Self {
            subgroup_size: if has(wgpu::Features::SUBGROUP) { adapter.get_info().subgroup_max_size } else { 0 },
            packed_dots: true,
            matrix_side: [16, 8].into_iter().find(is_offered).filter(|_| has_matrices).unwrap_or(0),
        }
    }

    /// What a device must be opened with, to run shaders that use these.
    pub(super) fn required(self) -> wgpu::Features {
        let mut required = wgpu::Features::IMMEDIATES;
        required.set(wgpu::Features::SUBGROUP, self.subgroup_size > 0);
        required
            .set(wgpu::Features::SHADER_F16 | wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX, self.matrix_side > 0);
        required
    }
}

/// What is known of an adapter before it is opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdapterFacts {
    /// Its name, and that of the API.
    pub name: String,
    /// Its driver's name and version.
    pub driver: String,
    /// Whether it is a driver that runs on the CPU.
    pub is_software: bool,
    /// Whether its memory is the host's.
    pub shares_memory: bool,
    /// The bytes that its driver lets this process use, if it says.
    pub memory: Option<u64>,
    /// What its shaders may use.
    pub features: Features,
}

impl AdapterFacts {
    fn of(adapter: &wgpu::Adapter) -> Self {
        let info = adapter.get_info();
        let api = match info.backend {
            Backend::Metal => "Metal",
            Backend::Dx12 => "DirectX 12",
            _ => "Vulkan",
        };
        Self {
            name: format!("{} by {api}", info.name),
            driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
            is_software: info.device_type == DeviceType::Cpu,
            shares_memory: info.device_type != DeviceType::DiscreteGpu,
            memory: memory_bytes(adapter),
            features: Features::of(adapter),
        }
    }

    pub(super) fn suits(&self, settings: &AdapterSettings) -> bool {
        (settings.takes_software || !self.is_software)
            && self.name.to_lowercase().contains(&settings.name.to_lowercase())
    }
}

/// Every adapter, from the likeliest to be fast. DirectX comes after Vulkan, since the shader compiler that Windows has is the older.
pub(super) fn adapters() -> Vec<(wgpu::Adapter, AdapterFacts)> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    adapters.sort_by_key(|adapter| {
        let info = adapter.get_info();
        (
            info.device_type == DeviceType::Cpu,
            info.device_type != DeviceType::DiscreteGpu,
            info.backend == Backend::Dx12,
        )
    });
    Vec::from_iter(adapters.into_iter().map(|adapter| {
        let facts = AdapterFacts::of(&adapter);
        (adapter, facts)
    }))
}

/// The adapters of this machine, in the order in which they are preferred.
pub fn survey() -> Vec<AdapterFacts> {
    adapters().into_iter().map(|(_, facts)| facts).collect()
}
