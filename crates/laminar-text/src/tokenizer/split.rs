//! The rules that cut text into words before BPE. A GGUF file names its rule but does not hold it.

use tokenizers::SplitDelimiterBehavior::Isolated;
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};

use crate::TextError;

/// One way to prepare text for a byte-level vocabulary.
pub(super) struct SplitRule {
    /// Its values of `tokenizer.ggml.pre`.
    names: &'static [&'static str],
    /// Applied in turn, each to the pieces that the last left.
    patterns: &'static [&'static str],
    /// Whether accents are composed first (NFC).
    composes: bool,
    /// Whether a word that is in the vocabulary skips merging.
    pub whole_words: bool,
    /// Whether a raw prompt gets a BOS if the file does not say.
    pub adds_bos: bool,
}

const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

pub(super) const GPT2: SplitRule =
    SplitRule { names: &["gpt-2"], patterns: &[GPT2_WORDS], composes: false, whole_words: false, adds_bos: false };

const SMOLLM: SplitRule =
    SplitRule { names: &["smollm", "refact", "starcoder"], patterns: &[r"\p{N}", GPT2_WORDS], ..GPT2 };

const LLAMA3: SplitRule = SplitRule {
    names: &["llama-bpe", "llama3", "llama-v3"],
    patterns: &[concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    )],
    whole_words: true,
    adds_bos: true,
    ..GPT2
};

/// Llama 3's pattern, in vocabularies that merge every word.
const SMAUG: SplitRule = SplitRule { names: &["smaug-bpe", "dbrx"], patterns: LLAMA3.patterns, ..GPT2 };

pub(super) const QWEN2: SplitRule = SplitRule {
    names: &["qwen2", "deepseek-r1-qwen"],
    patterns: &[concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    )],
    composes: true,
    ..GPT2
};

pub(super) const QWEN35: SplitRule = SplitRule {
    names: &["qwen35"],
    patterns: &[concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
        r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    )],
    ..QWEN2
};

const TEKKEN: SplitRule = SplitRule {
    names: &["tekken"],
    patterns: &[concat!(
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
        r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
        r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    )],
    ..LLAMA3
};

const RULES: &[SplitRule] = &[GPT2, SMOLLM, LLAMA3, SMAUG, QWEN2, QWEN35, TEKKEN];

impl SplitRule {
    /// The rule that `tokenizer.ggml.pre` names.
    pub fn named(name: &str) -> Result<&'static Self, TextError> {
        RULES.iter().find(|rule| rule.names.contains(&name)).ok_or_else(|| {
            let names: Vec<_> = RULES.iter().flat_map(|rule| rule.names).copied().collect();
            TextError::unsupported("split rule (tokenizer.ggml.pre)", name, names.join(", "))
        })
    }

    /// Makes `encoder` prepare text by this rule. `prefix_space` puts a space before a text that has none.
    pub fn install(&self, encoder: &mut tokenizers::Tokenizer, prefix_space: bool) -> tokenizers::Result<()> {
        let mut steps = Vec::new();
        // GPT-2's pattern is built into the byte-level step, which adds the space before it splits.
        let built_in = self.patterns.last() == Some(&GPT2_WORDS);
        for &pattern in &self.patterns[..self.patterns.len() - usize::from(built_in)] {
            steps.push(Split::new(SplitPattern::Regex(pattern.into()), Isolated, false)?.into());
        }
        steps.push(ByteLevel::new(prefix_space, false, built_in).into());
        encoder.with_normalizer(self.composes.then_some(NFC))?.with_pre_tokenizer(Some(Sequence::new(steps)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokenizers::models::bpe::BPE;
    use tokenizers::{OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};

    use super::*;

    /// `text` with a bar between its words.
    fn words(rule: &str, text: &str) -> String {
        let mut encoder = tokenizers::Tokenizer::new(BPE::default());
        SplitRule::named(rule).unwrap().install(&mut encoder, false).unwrap();
        let mut pieces = PreTokenizedString::from(text);
        encoder.get_pre_tokenizer().unwrap().pre_tokenize(&mut pieces).unwrap();
        let splits = pieces.get_splits(OffsetReferential::Original, OffsetType::Byte);
        splits.iter().map(|&(_, (start, end), _)| &text[start..end]).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn each_rule_cuts_in_its_own_places() {
        let text = "I'M aB  1234567 a.\n\n### b";
        assert_eq!(words("gpt-2", text), "I|'|M| aB| | 1234567| a|.|\n|\n|###| b");
        assert_eq!(words("smollm", text), "I|'|M| aB|  |1|2|3|4|5|6|7| a|.|\n|\n|###| b");
        assert_eq!(words("llama-bpe", text), "I|'M| aB| | |123|456|7| a|.\n\n|###| b");
        assert_eq!(words("qwen2", text), "I|'M| aB| | |1|2|3|4|5|6|7| a|.\n\n|###| b");
        assert_eq!(words("tekken", text), "I|'M| a|B| | |1|2|3|4|5|6|7| a|.\n\n|###| b");
    }

    #[test]
    fn only_the_newer_qwen_rule_keeps_marks_with_their_letters() {
        assert_eq!(words("qwen2", "x\u{301}y"), "x|\u{301}y");
        assert_eq!(words("qwen35", "x\u{301}y"), "x\u{301}y");
    }
}
