//! The way from a checkpoint to its family, and so to its `ModelSpec`.

use laminar_formats::{Checkpoint, Metadata, WeightSource};
use serde_json::Value;

use crate::blocks::mtp::check_family_has_mtp;
use crate::families::{FAMILIES, Family, WRAPPERS};
use crate::quant::declared::{Declaration, side_file};
use crate::quant::stored::StoredQuant;
use crate::reading::keys::{QUANTISATION, QUANTISATIONS};
use crate::reading::reader::Reader;
use crate::reading::sentence_transformers::Pipeline;
use crate::reading::settings::Settings;
use crate::reading::{check_header, check_not_ollamas};
use crate::{ModelError, ModelSpec};

impl ModelSpec {
    /// Describes a checkpoint, from its settings and its tensors' headers. `source` may hold no tensors at all.
    pub fn read(metadata: &Metadata, source: &dyn WeightSource) -> Result<Self, ModelError> {
        let (family, settings) = settings_of(metadata, source)?;
        describe(family, reader(family, settings, metadata, source)?)
    }

    /// This model, which was read from these files, with its layer for multi-token prediction.
    pub fn with_mtp(self, metadata: &Metadata, source: &dyn WeightSource) -> Result<Self, ModelError> {
        check_family_has_mtp(&self.family)?;
        let (family, settings) = settings_of(metadata, source)?;
        describe(family, Reader { reads_mtp: true, ..reader(family, settings, metadata, source)? })
    }

    /// Like [`read`](Self::read), but also takes safetensors in a quantisation that cannot be run, such as bitsandbytes.
    /// Such a model is described by its config alone, [`is_only_sized`](Self::is_only_sized), and is good only for planning.
    pub fn read_sizes(metadata: &Metadata, source: &dyn WeightSource) -> Result<Self, ModelError> {
        let (family, mut settings) = settings_of(metadata, source)?;
        let Err(refusal) = StoredQuant::of(family.name(), &settings) else {
            return describe(family, reader(family, settings, metadata, source)?);
        };
        let declaration = settings.quantisation().and_then(|(_, config)| Declaration::of(config)).ok_or(refusal)?;
        for name in QUANTISATIONS {
            settings.set(name, Value::Null);
        }
        let no_tensors = Checkpoint::new(metadata.clone());
        let mut spec = describe(family, reader(family, settings, metadata, &no_tensors)?)?;
        declaration.apply(&mut spec);
        Ok(spec)
    }
}

/// A checkpoint's family and its settings.
fn settings_of(metadata: &Metadata, source: &dyn WeightSource) -> Result<(&'static Family, Settings), ModelError> {
    match metadata {
        Metadata::Folder { path, config } => {
            let wrapper = WRAPPERS.iter().find(|(wrapper, _)| config["model_type"] == *wrapper);
            let model_type = match wrapper {
                Some((_, usual)) => config["text_config"]["model_type"].as_str().or(Some(usual)),
                None => config["model_type"].as_str(),
            };
            let (family, _) = find_family("model_type", model_type, |family| family.model_types)?;
            let mut settings = Settings::of_config(config, family.defaults);
            // A wrapper ties the embedding unless it says otherwise, but a head that was saved overrules that.
            let names = source.names();
            let lacks_head = !names.is_empty() && !names.iter().any(|name| name.contains("lm_head."));
            if wrapper.is_some() && lacks_head && config["tie_word_embeddings"].is_null() {
                settings.set("tie_word_embeddings", true.into());
            }
            if settings.quantisation().is_none()
                && let Some(declared) = side_file(path, config, source)?
            {
                settings.set(QUANTISATION, declared);
            }
            Ok((family, settings))
        }
        Metadata::Gguf(metadata) => {
            let key = "general.architecture";
            let name = metadata.get(key).and_then(|name| name.as_str());
            check_not_ollamas(metadata, name.unwrap_or(""), source)?;
            let (family, name) = find_family(key, name, |family| family.architectures)?;
            check_header(metadata)?;
            Ok((family, Settings::of_gguf(metadata, name)))
        }
    }
}

/// The family that has `name`, the value of the setting `key`, among its `names`.
fn find_family(
    key: &str,
    name: Option<&str>,
    names: fn(&Family) -> &'static [&'static str],
) -> Result<(&'static Family, &'static str), ModelError> {
    let name = name.ok_or_else(|| ModelError::MissingSetting { key: key.into() })?;
    let all = || FAMILIES.iter().flat_map(|family| names(family).iter().map(move |name| (family, *name)));
    all().find(|(_, known)| *known == name).ok_or_else(|| ModelError::UnknownArchitecture {
        name: name.into(),
        known: all().map(|(_, name)| name).collect::<Vec<_>>().join(", "),
    })
}

fn reader<'a>(
    family: &'static Family,
    settings: Settings,
    metadata: &Metadata,
    source: &'a dyn WeightSource,
) -> Result<Reader<'a>, ModelError> {
    let pipeline = Pipeline::read(metadata, &settings)?;
    Reader::new(family.name(), settings, pipeline, source)
}

/// Has `family` describe the checkpoint, and refuses any setting or tensor that matters and was not read.
fn describe(family: &Family, mut reader: Reader) -> Result<ModelSpec, ModelError> {
    let spec = (family.read)(&mut reader)?;
    reader.check_settings(&spec)?;
    reader.check_tensors(&spec)?;
    Ok(spec)
}
