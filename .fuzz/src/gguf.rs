//! A GGUF file: its header, the model and the program that it describes, and its tokenizer.

use std::fs;
use std::io::Write;
use std::sync::LazyLock;

use laminar_formats::{Checkpoint, GgufValue, Metadata, WeightSource};
use laminar_ir::{Graphs, author};
use laminar_model::ModelSpec;
use laminar_text::{ChatTemplate, Tokenizer};

use super::dice::Dice;
use super::samples::models;
use super::target::{Target, accepted};

/// The input is a header. It is opened as it is, and then with data after it.
pub static TARGET: Target = Target { run, seeds: LazyLock::new(seeds), edit };

/// Enough for any fixture's tensors. They are ones, since a few tensors hold settings that must be positive.
static DATA: LazyLock<Vec<u8>> = LazyLock::new(|| 1f32.to_le_bytes().repeat(3 << 17));

fn run(input: &[u8]) -> bool {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    accepted(Checkpoint::open(file.path()));
    file.write_all(&DATA[input.len() % 4..]).unwrap();
    let Some(checkpoint) = accepted(Checkpoint::open(file.path())) else { return false };
    let bytes = checkpoint.names().into_iter().map(|name| checkpoint.bytes(name).unwrap().len());
    assert!(bytes.sum::<usize>() <= input.len() + DATA.len());
    model(&checkpoint).is_some() | tokenizer(checkpoint.metadata()).is_some()
}

fn model(checkpoint: &Checkpoint) -> Option<()> {
    let spec = accepted(ModelSpec::read(checkpoint.metadata(), checkpoint))?;
    accepted(Graphs::lift(&accepted(author(&spec))?, &|name| spec.storage(name)))?;
    spec.weights.iter().try_for_each(|(name, weight)| {
        accepted(spec.format_of(name, checkpoint, None))?;
        accepted(weight.view.open(checkpoint)).map(drop)
    })
}

fn tokenizer(metadata: &Metadata) -> Option<()> {
    accepted(ChatTemplate::of(metadata));
    let tokenizer = accepted(Tokenizer::of(metadata))?;
    accepted(tokenizer.decode(&Vec::from_iter(0..=tokenizer.vocab_size() as u32)))?;
    accepted(tokenizer.encode("é\n\0", false));
    let ids = accepted(tokenizer.encode("<s>ab  a<x>b", true))?;
    assert!(ids.iter().chain(tokenizer.end_tokens()).all(|id| (*id as usize) < tokenizer.vocab_size()));
    Some(())
}

/// Each family's header with an empty vocabulary, and small vocabularies with no model.
fn seeds() -> Vec<Vec<u8>> {
    let header = |path| {
        let mut bytes = fs::read(&path).unwrap();
        let checkpoint = Checkpoint::open(&path).unwrap();
        let sizes = checkpoint.names().into_iter().map(|name| checkpoint.bytes(name).unwrap().len());
        bytes.truncate(bytes.len() - sizes.map(|size| size.next_multiple_of(32)).sum::<usize>());
        // The padding goes too, or a shorter header would leave its zeros in the first tensor. The last entry is a name,
        // the number of axes, the axes, a type and an offset.
        let entry_end = |name: &str| {
            let start = bytes.windows(name.len()).rposition(|found| found == name.as_bytes()).unwrap();
            start + name.len() + 4 + 8 * checkpoint.info(name).unwrap().shape.len() + 4 + 8
        };
        let end = checkpoint.names().into_iter().map(entry_end).max().unwrap();
        bytes.truncate(end);
        let Metadata::Gguf(keys) = checkpoint.metadata() else { unreachable!() };
        for (key, value) in keys.iter().filter(|(key, _)| key.starts_with("tokenizer.")) {
            let Some(items) = value.as_array() else { continue };
            let size: usize = items.iter().map(|item| item.as_str().map_or(4, |text| 8 + text.len())).sum();
            let count = bytes.windows(key.len()).position(|found| found == key.as_bytes()).unwrap() + key.len() + 8;
            bytes.splice(count..count + 8 + size, [0; 8]);
        }
        bytes
    };
    let vocabularies = [("gpt2", "gpt-2"), ("gpt2", "llama-bpe"), ("llama", "default")].map(|(model, pre)| {
        let space = if model == "gpt2" { "Ġ" } else { "▁" };
        let tokens = ["<unk>", "<s>", "</s>", "<x>", "[PAD]", "<0x0A>", "a", "b", "ab", space, &space.repeat(2)];
        let mut keys = vocabulary(model, &tokens, |id| *[2, 3, 3, 4, 5, 6].get(id).unwrap_or(&1));
        let merges = ["a b".into(), format!("{space} {space}")].map(GgufValue::String);
        keys.extend([
            ("tokenizer.ggml.pre", GgufValue::String(pre.into())),
            ("tokenizer.ggml.merges", GgufValue::Array(merges.into())),
            ("tokenizer.ggml.bos_token_id", GgufValue::Unsigned(1)),
            ("tokenizer.ggml.eos_token_id", GgufValue::Unsigned(2)),
            ("tokenizer.ggml.add_eos_token", GgufValue::Bool(true)),
            ("general.alignment", GgufValue::Unsigned(32)),
        ]);
        Metadata::Gguf(keys.into_iter().collect()).text_files().unwrap().remove(0).1
    });
    models().into_iter().map(header).chain(vocabularies).collect()
}

/// The keys of a vocabulary, given the type of each id.
pub(super) fn vocabulary(model: &str, tokens: &[&str], kind: impl Fn(usize) -> u64) -> Vec<(&'static str, GgufValue)> {
    let each = |value: &dyn Fn(usize) -> GgufValue| GgufValue::Array((0..tokens.len()).map(value).collect());
    vec![
        ("tokenizer.ggml.model", GgufValue::String(model.into())),
        ("tokenizer.ggml.tokens", each(&|id| GgufValue::String(tokens[id].into()))),
        ("tokenizer.ggml.token_type", each(&|id| GgufValue::Unsigned(kind(id)))),
        ("tokenizer.ggml.scores", each(&|id| GgufValue::Float(-(id as f64)))),
    ]
}

/// The strings of a header, found by the length before each.
fn strings(header: &[u8]) -> Vec<std::ops::Range<usize>> {
    let string = |(at, len): (usize, &[u8; 8])| {
        let range = at + 8..at + 8 + usize::from(len[0]);
        let is_text = header.get(range.clone()).is_some_and(|text| !text.is_empty() && !text.contains(&0));
        (len[1..] == [0; 7] && is_text).then_some(range)
    };
    header.array_windows().enumerate().filter_map(string).collect()
}

/// Changes a string, or a number soon after one: a key's type or value, or a tensor's axes, type or offset.
fn edit(header: &mut Vec<u8>, other: &[u8], dice: &mut Dice) {
    let mut places = strings(header);
    if dice.one_in(2) {
        places.retain(|place| !header[place.clone()].starts_with(b"blk."));
    }
    let Some(place) = places.get(dice.below(places.len())).cloned() else { return };
    if dice.one_in(4) {
        let donor = if dice.one_in(2) { other } else { &*header };
        let mut new = donor[dice.pick(&strings(donor)).clone()].to_vec();
        // A setting of another family takes this one's prefix.
        let dot = |text: &[u8]| text.iter().position(|byte| *byte == b'.');
        match (dot(&header[place.clone()]), dot(&new), dice.below(4)) {
            (_, _, 0) => new = header[place.clone()].repeat(dice.below(3)),
            (Some(ours), Some(theirs), 1..3) => drop(new.splice(..theirs, header[place.start..][..ours].to_vec())),
            _ => {}
        }
        header.splice(place.start - 8..place.end, [&(new.len() as u64).to_le_bytes(), &new[..]].concat());
        return;
    }
    let at = place.end + 4 * if dice.one_in(2) { 1 } else { dice.below(12) };
    let Some(old) = header.get(at..).and_then(<[u8]>::first_chunk).map(|old| u32::from_le_bytes(*old)) else { return };
    let new = match dice.below(6) {
        0 => dice.pick(&[f32::NAN, f32::INFINITY, -1.0, 0.5, 1.0, 1e-45, 3e38]).to_le_bytes().to_vec(),
        1 => dice.number(old.into()).to_le_bytes().to_vec(),
        _ => (dice.number(old.into()) as u32).to_le_bytes().to_vec(),
    };
    // Changing the number everywhere changes a setting together with the axes that must agree with it.
    let everywhere = old > 12 && dice.one_in(3);
    for i in 0..header.len() {
        if i == at || everywhere && header[i..].starts_with(&old.to_le_bytes()) {
            header[i..].iter_mut().zip(&new).for_each(|(byte, new)| *byte = *new);
        }
    }
}
