//! Recognises the GGUF files that Ollama converts for its own engine. They have other keys, tensors and orders of rows than
//! llama.cpp's files of the same architecture, and some leave out settings that change the answer.

use laminar_formats::{GgufMetadata, WeightSource};

use crate::ModelError;

/// The architectures that only Ollama names so.
const ARCHITECTURES: [&str; 2] = ["gptoss", "glm4moelite"];

/// Keys under the architecture that only its converter writes.
const KEYS: [&str; 9] = [
    "vision.block_count",
    "mm.tokens_per_image",
    "rope.global.freq_base",
    "rope.local.freq_base",
    "ssm.v_head_reordered",
    "rope.mrope_interleaved",
    "rope.scaling.beta_fast",
    "rope.scaling_beta",
    "mrope_sections",
];

/// What its tensors for images and sound start with. llama.cpp keeps those in a file of their own.
const TOWERS: [&str; 3] = ["v.", "mm.", "a."];

/// Refuses a file of `architecture` that is one of those.
pub(crate) fn check_not_ollamas(
    metadata: &GgufMetadata,
    architecture: &str,
    source: &dyn WeightSource,
) -> Result<(), ModelError> {
    let has_key = |key: &String| metadata.get(key).is_some();
    let key = KEYS.into_iter().map(|key| format!("{architecture}.{key}")).find(has_key);
    let is_of_tower = |name: &&str| TOWERS.iter().any(|tower| name.starts_with(tower));
    let tensor = source.names().into_iter().filter(|_| architecture != "clip").find(is_of_tower);
    let has_rope_base = has_key(&format!("{architecture}.rope.freq_base"));
    let sign = match (key, tensor) {
        _ if ARCHITECTURES.contains(&architecture) => format!("its architecture is `{architecture}`"),
        (Some(key), _) => format!("it has the key `{key}`"),
        (_, Some(tensor)) => format!("it holds the tensor `{tensor}`"),
        _ if architecture == "gemma3" && !has_rope_base => "it has no `gemma3.rope.freq_base`".into(),
        _ => return Ok(()),
    };
    Err(ModelError::OllamaVariant { sign })
}
