//! The user's choices of which adapter is used, and of what it does without.

use std::env;

use laminar_ir::EngineError;

use super::facts::Features;

/// How to use an adapter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdapterSettings {
    /// Whether a driver that runs on the CPU will do.
    pub takes_software: bool,
    /// A part of the adapter's name, in any case.
    pub name: String,
    /// The optional features that are not to be used, by their names in [`Features::NAMES`].
    pub without: Vec<String>,
    /// The most bytes in a buffer, if the adapter allows more.
    pub max_buffer_bytes: u64,
    /// The most multiply-adds in a submission. The default takes a slow integrated GPU a few tenths of the two seconds that
    /// Windows allows.
    pub max_submission_macs: u64,
}

impl Default for AdapterSettings {
    fn default() -> Self {
        Self {
            takes_software: false,
            name: String::new(),
            without: Vec::new(),
            max_buffer_bytes: u64::MAX,
            max_submission_macs: 1 << 33,
        }
    }
}

impl AdapterSettings {
    /// The defaults, with what `WGPU_ADAPTER_NAME` and `LAMINAR_WGPU_WITHOUT` say.
    pub fn from_env(takes_software: bool) -> Result<Self, EngineError> {
        let listed = env::var("LAMINAR_WGPU_WITHOUT").unwrap_or_default();
        let without =
            Vec::from_iter(listed.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from));
        if let Some(unknown) = without.iter().find(|name| !Features::NAMES.contains(&name.as_str())) {
            let expected = format!("one of {}", Features::NAMES.join(", "));
            return Err(EngineError::Setting {
                name: "a feature in LAMINAR_WGPU_WITHOUT",
                found: unknown.clone(),
                expected,
            });
        }
        Ok(Self { takes_software, name: env::var("WGPU_ADAPTER_NAME").unwrap_or_default(), without, ..Self::default() })
    }
}
