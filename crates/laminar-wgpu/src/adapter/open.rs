//! An open adapter, and the one way in which its errors come back.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use laminar_ir::{EngineError, Target};
use wgpu::ErrorFilter;

use super::facts::{AdapterFacts, adapters};
use super::pipelines::Pipeline;
use super::settings::AdapterSettings;

/// The workgroups that have scratch of their own. Of 128 threads each, that fills all but the largest cards.
const SITES: usize = 256;
/// A software driver runs only as many as the CPU has threads.
const SOFTWARE_SITES: usize = 8;

/// A GPU that has been opened. Several models can share one.
pub struct Adapter {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) settings: AdapterSettings,
    facts: AdapterFacts,
    /// Why the device was lost, once it has been.
    loss: Arc<OnceLock<String>>,
    /// By their source.
    pub(super) pipelines: Mutex<HashMap<String, Pipeline>>,
}

impl Adapter {
    /// Opens the first adapter of the [survey](super::survey) that suits `settings`. `None` if there is none.
    pub fn open(settings: &AdapterSettings) -> Result<Option<Arc<Self>>, EngineError> {
        let Some((adapter, mut facts)) = adapters().into_iter().find(|(_, facts)| facts.suits(settings)) else {
            return Ok(None);
        };
        facts.features = settings.without.iter().fold(facts.features, |features, name| features.without(name));
        let descriptor = wgpu::DeviceDescriptor {
            required_features: facts.features.required(),
            required_limits: adapter.limits(),
            // SAFETY: the one such feature is cooperative matrices, which only load and store within workgroup memory.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|error| EngineError::Device(format!("{} cannot be opened: {error}", facts.name)))?;
        let loss = Arc::new(OnceLock::new());
        let on_loss = loss.clone();
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| if message.is_empty() { format!("{reason:?}").to_lowercase() } else { message });
        });
        let settings = settings.clone();
        Ok(Some(Arc::new(Self { device, queue, settings, facts, loss, pipelines: Mutex::default() })))
    }

    /// What it is, with the features that the settings have left it.
    pub fn facts(&self) -> &AdapterFacts {
        &self.facts
    }

    /// What a program is lowered for, to run here.
    pub fn target(&self) -> Target {
        Target::Wgpu(if self.facts.is_software { SOFTWARE_SITES } else { SITES })
    }

    /// Loses the device, as a driver's reset would.
    #[doc(hidden)]
    pub fn lose(&self) {
        self.device.destroy();
    }

    /// The size of the buffers that memory is split among: the largest power of two that can be bound whole.
    pub(crate) fn bank_bytes(&self) -> u64 {
        let limits = self.device.limits();
        1 << limits
            .max_buffer_size
            .min(limits.max_storage_buffer_binding_size)
            .min(self.settings.max_buffer_bytes)
            .ilog2()
    }

    /// Does some `work` with the device. wgpu reports a failure to an error scope, to the callback for a lost device or, for a
    /// few calls on a lost device, by a panic. Here each becomes an error.
    pub(crate) fn checked<T>(&self, work: impl FnOnce() -> Result<T, EngineError>) -> Result<T, EngineError> {
        let filters = [ErrorFilter::OutOfMemory, ErrorFilter::Internal, ErrorFilter::Validation];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome = catch_unwind(AssertUnwindSafe(work));
        // Memory comes last, since its lack is the cause of any other errors.
        let errors = Vec::from_iter(scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())));
        let name = &self.facts.name;
        match (self.loss.get(), errors.last(), outcome) {
            (Some(cause), ..) => Err(EngineError::Device(format!("{name} was lost ({cause}); load the model again"))),
            (_, Some(wgpu::Error::OutOfMemory { .. }), _) => {
                Err(EngineError::Device(format!("{name} is out of memory")))
            }
            (_, Some(error), _) => Err(EngineError::Device(format!("{name} failed: {}", error.to_string().trim_end()))),
            (.., Err(_)) => Err(EngineError::Device(format!("the driver of {name} failed"))),
            (.., Ok(outcome)) => outcome,
        }
    }

    /// Submits what `record` records, after any writes that are queued.
    pub(crate) fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()]);
    }

    /// Waits for all that has been submitted.
    pub(crate) fn wait(&self) -> Result<(), EngineError> {
        self.device
            .poll(wgpu::PollType::wait_indefinitely())
            .map(drop)
            .map_err(|error| EngineError::Device(error.to_string()))
    }

    /// A buffer of zeros.
    pub(crate) fn buffer(&self, bytes: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        let usage = usage | wgpu::BufferUsages::COPY_DST;
        // It may be bound as vectors of 16 bytes, and no binding may be empty.
        let size = bytes.max(1).next_multiple_of(16);
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    /// Fills `bytes` from the front of a `buffer` that can be mapped, once all that has been submitted is done.
    pub(crate) fn read_mapped(&self, buffer: &wgpu::Buffer, bytes: &mut [u8]) -> Result<(), EngineError> {
        let front = ..bytes.len() as u64;
        let (sender, mapped) = std::sync::mpsc::channel();
        buffer.map_async(wgpu::MapMode::Read, front, move |outcome| drop(sender.send(outcome)));
        self.wait()?;
        // Another thread's wait may be the one that calls back. A failure shows in the next line.
        _ = mapped.recv();
        bytes.copy_from_slice(&buffer.get_mapped_range(front).map_err(|error| EngineError::Device(error.to_string()))?);
        buffer.unmap();
        Ok(())
    }
}
