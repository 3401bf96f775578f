//! Asks each API how much memory a GPU has for this process, which wgpu does not say.
#![allow(unsafe_code)]

/// Metal's `recommendedMaxWorkingSetSize`: what can be in use at once with no loss of speed.
#[cfg(target_vendor = "apple")]
pub(super) fn memory_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    use objc2_metal::MTLDevice;

    // SAFETY: the handle is only read.
    let metal = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    Some(metal.raw_device().recommendedMaxWorkingSetSize())
}

#[cfg(not(target_vendor = "apple"))]
pub(super) fn memory_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    #[cfg(windows)]
    if let Some(bytes) = by_directx(adapter) {
        return Some(bytes);
    }
    by_vulkan(adapter)
}

/// The budget of the largest heap on the device, which leaves out what other programs use; or else that heap's size.
#[cfg(not(target_vendor = "apple"))]
fn by_vulkan(adapter: &wgpu::Adapter) -> Option<u64> {
    use ash::vk;

    // SAFETY: the handle is only read.
    let vulkan = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let shared = vulkan.shared_instance();
    let device = vulkan.raw_physical_device();
    let mut budgets = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    let capabilities = vulkan.physical_device_capabilities();
    let version = shared.instance_api_version().min(capabilities.properties().api_version);
    if version >= vk::API_VERSION_1_1 && capabilities.supports_extension(ash::ext::memory_budget::NAME) {
        let mut query = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budgets);
        // SAFETY: the device is this instance's, and has the version and the extension that the query needs.
        unsafe { shared.raw_instance().get_physical_device_memory_properties2(device, &mut query) };
    }
    // SAFETY: the device is this instance's.
    let properties = unsafe { shared.raw_instance().get_physical_device_memory_properties(device) };
    let heaps = properties.memory_heaps_as_slice().iter().zip(budgets.heap_budget);
    let on_device = heaps.filter(|(heap, _)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    on_device.map(|(heap, budget)| if budget > 0 { budget } else { heap.size }).max()
}

/// A card's own memory, or what an integrated GPU may take of the host's.
#[cfg(windows)]
fn by_directx(adapter: &wgpu::Adapter) -> Option<u64> {
    // SAFETY: the handle is only read.
    let description = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>()?.raw_adapter().GetDesc1() }.ok()?;
    let is_card = adapter.get_info().device_type == wgpu::DeviceType::DiscreteGpu;
    Some((description.DedicatedVideoMemory + if is_card { 0 } else { description.SharedSystemMemory }) as u64)
}
