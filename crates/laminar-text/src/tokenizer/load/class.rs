//! transformers' tokenizer classes. A class fills in the steps that a `tokenizer.json` leaves out, and applies the
//! settings for leading spaces. Unlike transformers 5, it never drops a step of the file, which the model was
//! trained with.

use serde_json::{Value, json};
use tokenizers::NormalizerWrapper;
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};

use super::sentencepiece;
use super::split::{GPT2, QWEN2, QWEN35, SplitRule};
use crate::TextError;
use crate::metadata::JsonFile;
use crate::tokenizer::spelling::Spelling;

/// The steps of a `tokenizer.json`, as it writes them.
pub(super) struct Steps<'a> {
    pub normalizer: &'a Value,
    pub pre_tokenizer: &'a Value,
    pub decoder: &'a Value,
}

/// Completes `encoder`, which has the file's `steps`, by the class that `AutoTokenizer` would choose. Returns the
/// spelling that results. `config` is `config.json` and `settings` is `tokenizer_config.json`.
pub(super) fn apply(
    encoder: &mut tokenizers::Tokenizer,
    steps: &Steps,
    config: &JsonFile,
    settings: &JsonFile,
) -> Result<Spelling, TextError> {
    let declared = settings.get::<&str>("tokenizer_class")?.or(config.get("tokenizer_class")?);
    let class = class_of(config.get("model_type")?.unwrap_or_default(), declared);
    let prefix_space = settings.get("add_prefix_space")?;
    let malformed = |error| TextError::malformed(settings.path.display(), error);

    let spelling = Spelling::of(steps.decoder)?;
    let rule = match (class, spelling) {
        (Some("GPT2Tokenizer"), Spelling::ByteLevel) => GPT2,
        (Some("Qwen2Tokenizer"), Spelling::ByteLevel) => QWEN2,
        (Some("Qwen3_5Tokenizer"), Spelling::ByteLevel) => QWEN35,
        (Some("LlamaTokenizer"), Spelling::SentencePiece { .. }) if steps.only_write_spaces() => {
            let leading_space = prefix_space.unwrap_or(steps.is_empty() || steps.add_a_space());
            let scheme = match (leading_space, settings.get("legacy")?) {
                (false, _) => PrependScheme::Never,
                (true, Some(true)) => PrependScheme::Always,
                (true, _) => PrependScheme::First,
            };
            encoder.with_normalizer(None::<NormalizerWrapper>).map_err(malformed)?;
            encoder.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
            return Ok(Spelling::SentencePiece { leading_space });
        }
        (Some("GemmaTokenizer"), Spelling::SentencePiece { .. }) if steps.is_empty() => {
            sentencepiece::install(encoder, false).map_err(malformed)?;
            return Ok(Spelling::SentencePiece { leading_space: false });
        }
        // This includes DeepSeek, whose byte-level files declare Llama's class.
        _ => return Ok(spelling),
    };
    complete_byte_level(encoder, steps, &rule, prefix_space.unwrap_or(false)).map_err(malformed)?;
    Ok(spelling)
}

fn complete_byte_level(
    encoder: &mut tokenizers::Tokenizer,
    steps: &Steps,
    rule: &SplitRule,
    prefix_space: bool,
) -> tokenizers::Result<()> {
    if steps.normalizer.is_null() && rule.nfc {
        encoder.with_normalizer(Some(NFC))?;
    }
    if steps.pre_tokenizer.is_null() {
        encoder.with_pre_tokenizer(Some(rule.pre_tokenizer(prefix_space)?));
    } else if prefix_space && steps.pre_tokenizer["type"] == "ByteLevel" {
        let mut step = steps.pre_tokenizer.clone();
        step["add_prefix_space"] = true.into();
        encoder.with_pre_tokenizer(Some(serde_json::from_value::<tokenizers::PreTokenizerWrapper>(step)?));
    }
    Ok(())
}

impl Steps<'_> {
    /// The steps before merging, in no order.
    fn each(&self) -> impl Iterator<Item = &Value> {
        let chains = [(self.normalizer, "normalizers"), (self.pre_tokenizer, "pretokenizers")].into_iter();
        let steps =
            chains.flat_map(|(chain, list)| chain[list].as_array().map_or(std::slice::from_ref(chain), |all| all));
        steps.filter(|step| !step.is_null())
    }

    fn is_empty(&self) -> bool {
        self.each().next().is_none()
    }

    /// Whether the steps do no more than Llama's class does: write spaces as `▁`, and perhaps put one first.
    fn only_write_spaces(&self) -> bool {
        self.each().all(|step| match step["type"].as_str() {
            Some("Prepend") => step["prepend"] == "▁",
            Some("Replace") => step["pattern"] == json!({"String": " "}) && step["content"] == "▁",
            Some("Metaspace") => step["replacement"] == "▁" && step["split"] == false,
            _ => false,
        })
    }

    fn add_a_space(&self) -> bool {
        self.each()
            .any(|step| step["type"] == "Prepend" || step["type"] == "Metaspace" && step["prepend_scheme"] != "never")
    }
}

/// Some families get one class whatever their files declare. `None` takes `tokenizer.json` as it is.
fn class_of<'a>(model_type: &str, declared: Option<&'a str>) -> Option<&'a str> {
    match (model_type, declared) {
        ("mistral" | "mixtral" | "granite" | "granitemoe", _) => None,
        ("qwen2", _) | ("qwen3" | "qwen3_moe" | "qwen3_next", None) => Some("Qwen2Tokenizer"),
        ("qwen3_5" | "qwen3_5_moe" | "qwen3_5_moe_text", _) | ("qwen3_5_text", None) => Some("Qwen3_5Tokenizer"),
        ("gemma3" | "gemma3_text" | "gemma4" | "gemma4_text", None) => Some("GemmaTokenizer"),
        _ => declared.map(|class| class.trim_end_matches("Fast")),
    }
}
