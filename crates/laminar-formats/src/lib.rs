//! Bytes on disk: checkpoints, the number formats inside them, and the Hugging Face cache.
//!
//! A [`Checkpoint`] maps a Hugging Face folder or a GGUF file and serves its tensors as a [`WeightSource`].
//! A [`View`] picks rows out of those tensors, and opens as a [`Matrix`] of bytes in some [`Format`].
//! [`locate`] turns a hub id into a path. Every file that Laminar writes goes through an [`Output`].
//!
//! ```no_run
//! use laminar_formats::{Checkpoint, View};
//!
//! let checkpoint = Checkpoint::open("SmolLM2-135M-Instruct")?;
//! let norm = View::whole("model.norm.weight", [576]).open(&checkpoint)?.to_f32();
//! # Ok::<(), laminar_formats::FormatError>(())
//! ```

mod checkpoint;
mod error;
mod hub;
mod mapping;
mod numbers;
mod output;
mod prefix_store;
mod settings;
mod text;
mod user_cache;
mod weights;

pub use checkpoint::folder::{DENSE_FOLDERS, PROCESSOR_FILES};
pub use checkpoint::mmproj::mmproj_beside;
pub use checkpoint::{Checkpoint, GgufMetadata, GgufValue, Metadata, TOOL_TEMPLATES};
pub use error::FormatError;
pub use hub::{CachedModel, Fetch, Progress, cached_models, hub_cache, locate, remote_header, remove_cached};
pub use mapping::{Algorithm, Checksum, Mapping, Stamp};
pub use numbers::{
    Coding, Decoder, Format, Levels, SubScales, Trace, Unpacked, Word, WordBlock, WordCoding, WordGroup, WordLevels,
    WordOp,
};
pub use output::{Output, OutputFolder};
pub use prefix_store::{EntryKey, EntryKind, PrefixStore};
pub use settings::{SaveError, SavedFile, settings_folder};
pub use text::{read_bytes, read_json, read_text};
pub use user_cache::UserCache;
pub use weights::{IntegerLayout, IntegerScheme, Matrix, Scales, Storage, TensorInfo, View, ViewStep, WeightSource};
