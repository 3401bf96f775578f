//! transformers 5's tokenizer classes. Some keep only the vocabulary of a `tokenizer.json`, and bring their own way
//! to prepare text, so a folder's ids depend on its class.

use serde_json::Value;
use tokenizers::NormalizerWrapper;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};

use super::pieces;
use super::spelling::Spelling;
use super::split::{GPT2, QWEN2, QWEN35};
use crate::TextError;
use crate::settings::JsonFile;

/// Gives `encoder` the rules of the class that `AutoTokenizer` would choose, and returns the spelling that results.
///
/// `decoder` is that of `tokenizer.json`, `config` is `config.json` and `settings` is `tokenizer_config.json`.
pub(super) fn apply(
    encoder: &mut tokenizers::Tokenizer,
    decoder: &Value,
    config: &JsonFile,
    settings: &JsonFile,
) -> Result<Spelling, TextError> {
    let declared = settings.get::<&str>("tokenizer_class")?.or(config.get("tokenizer_class")?);
    let class = class_of(config.get("model_type")?.unwrap_or_default(), declared);
    let prefix_space = settings.get("add_prefix_space")?;
    let malformed = |error| TextError::malformed(settings.path.display(), error);

    let spelling = Spelling::of(decoder)?;
    let rule = match (class, spelling) {
        (Some("GPT2Tokenizer"), Spelling::ByteLevel) => GPT2,
        (Some("Qwen2Tokenizer"), Spelling::ByteLevel) => QWEN2,
        (Some("Qwen3_5Tokenizer"), Spelling::ByteLevel) => QWEN35,
        (Some("LlamaTokenizer"), Spelling::SentencePiece { .. }) => {
            let leading_space = prefix_space.unwrap_or(true);
            let scheme = match (leading_space, settings.get("legacy")?) {
                (false, _) => PrependScheme::Never,
                (true, Some(true)) => PrependScheme::Always,
                (true, _) => PrependScheme::First,
            };
            encoder.with_normalizer(None::<NormalizerWrapper>).map_err(malformed)?;
            encoder.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
            return Ok(Spelling::SentencePiece { leading_space });
        }
        (Some("GemmaTokenizer"), Spelling::SentencePiece { .. }) => {
            pieces::install(encoder, false).map_err(malformed)?;
            return Ok(Spelling::SentencePiece { leading_space: false });
        }
        // This includes DeepSeek, whose byte-level files declare Llama's class.
        _ => return Ok(spelling),
    };
    rule.install(encoder, prefix_space.unwrap_or(false)).map_err(malformed)?;
    Ok(spelling)
}

/// Some families get one class whatever their files declare. `None` takes `tokenizer.json` as it is.
fn class_of<'a>(model_type: &str, declared: Option<&'a str>) -> Option<&'a str> {
    match (model_type, declared) {
        ("mistral" | "mixtral" | "granite" | "granitemoe", _) => None,
        ("qwen2", _) | ("qwen3" | "qwen3_moe" | "qwen3_next", None) => Some("Qwen2Tokenizer"),
        ("qwen3_5" | "qwen3_5_moe" | "qwen3_5_moe_text", _) | ("qwen3_5_text", None) => Some("Qwen3_5Tokenizer"),
        ("gemma3" | "gemma3_text", None) => Some("GemmaTokenizer"),
        _ => declared.map(|class| class.trim_end_matches("Fast")),
    }
}
