//! `laminar perplexity` gives what the reference's logits imply.

use laminar::{Quant, Text};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::command::{Outcome, laminar};
use crate::fixtures::{compile, exact, load, path};
use crate::scratch::Scratch;

const TEXT: &str = "A river bends where the stone is hard, and runs straight where it is soft. \
    Seven boats went down it in May; five came back in June, heavier than they had left.";
const CTX: usize = 25;

fn perplexity(model: &str, text: &[u8], flags: &[&str]) -> Outcome {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    laminar(&[&["perplexity", model, file.path().to_str().unwrap()], flags].concat())
}

fn report(model: &str, flags: &[&str]) -> Value {
    let common = ["--json", "--numerics", "exact", "--ctx", &CTX.to_string()];
    perplexity(model, TEXT.as_bytes(), &[&common, flags].concat()).json()
}

fn encode(model: &str) -> Vec<u32> {
    Text::open(model, &mut |_| {}).unwrap().tokenizer().encode(TEXT, false).unwrap()
}

/// For each scored position of each whole chunk, the probability of every token, and the token that came.
fn predictions(tokens: &[u32], logits: impl Fn(&[u32]) -> Vec<Vec<f64>>) -> Vec<(Vec<f64>, usize)> {
    let mut all = Vec::new();
    for chunk in tokens.chunks_exact(CTX) {
        for (logits, next) in logits(chunk).iter().zip(&chunk[1..]).skip(CTX / 2) {
            let sum: f64 = logits.iter().map(|logit| logit.exp()).sum();
            all.push((logits.iter().map(|logit| logit.exp() / sum).collect(), *next as usize));
        }
    }
    all
}

fn reference(model: &str, tokens: &[u32]) -> Vec<(Vec<f64>, usize)> {
    predictions(tokens, |chunk| compile(model, &exact()).reference_logits(chunk).unwrap())
}

/// The geometric mean of the inverse probabilities.
fn expected(predictions: &[(Vec<f64>, usize)]) -> f64 {
    predictions.iter().map(|(p, next)| p[*next].powf(-1.0 / predictions.len() as f64)).product()
}

#[track_caller]
fn assert_near(found: &Value, expected: f64) {
    assert!((found.as_f64().unwrap() / expected - 1.0).abs() < 1e-3, "{found} for {expected}");
}

#[test]
fn the_second_half_of_each_whole_chunk_is_scored() {
    let model = path("llama");
    let tokens = encode(&model);
    let (all, whole) = (reference(&model, &tokens), report(&model, &[]));
    assert!(tokens.len() > 3 * CTX);
    assert_eq!([&whole["tokens"], &whole["chunks"]], [all.len(), tokens.len() / CTX]);
    assert_near(&whole["perplexity"], expected(&all));
    assert_eq!(whole.get("kl_divergence"), None);
    assert_near(&report(&model, &["--chunks", "2"])["perplexity"], expected(&reference(&model, &tokens[..2 * CTX])));
    assert_eq!(report(&model, &["--chunks", "1000"]), whole);
}

#[test]
fn a_bos_starts_every_chunk() {
    let scratch = Scratch::of("llama");
    let single =
        json!([{ "SpecialToken": { "id": "bos", "type_id": 0 } }, { "Sequence": { "id": "A", "type_id": 0 } }]);
    let special = json!({ "bos": { "id": "bos", "ids": [1], "tokens": ["bos"] } });
    let template = json!({ "type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": special });
    let model = scratch.set("tokenizer.json", "post_processor", template).path();
    let mut tokens = [vec![1], encode(&model)].concat();
    tokens.chunks_mut(CTX).for_each(|chunk| chunk[0] = 1);
    assert_near(&report(&model, &[])["perplexity"], expected(&reference(&model, &tokens)));
}

#[test]
fn divergence_is_from_the_baseline_as_stored() {
    let model = path("llama");
    let tokens = encode(&model);
    let rounded = predictions(&tokens, |chunk| {
        let logits = load(&model, &exact().quant(Quant::Q4_0)).logits(chunk, 1).unwrap();
        logits.into_iter().map(|row| row.into_iter().map(f64::from).collect()).collect()
    });
    let other = path("qwen2.gguf");
    for (baseline, flags) in [(&model, &["--kl"][..]), (&other, &["--baseline", &other])] {
        let (found, base) = (report(&model, &[&["--quant", "q4_0"], flags].concat()), reference(baseline, &tokens));
        let pairs = base.iter().zip(&rounded).flat_map(|((p, _), (q, _))| p.iter().zip(q));
        assert_near(&found["kl_divergence"], pairs.map(|(p, q)| p * (p / q).ln()).sum::<f64>() / base.len() as f64);
        assert_near(&found["perplexity"], expected(&rounded));
        assert_near(&found["baseline_perplexity"], expected(&base));
    }
    let same = report(&model, &["--kl"]);
    assert_eq!([&same["kl_divergence"], &same["same_top_token"]], [0.0, 1.0]);
    assert!(perplexity(&model, TEXT.as_bytes(), &["--kl", "--ctx", "25"]).ok().stdout.contains("KL divergence"));
}

#[test]
fn what_cannot_be_scored_is_refused() {
    let (model, text) = (path("llama"), TEXT.as_bytes());
    perplexity(&model, text, &[]).refused(&["fewer than one chunk of 512", "--ctx"]);
    perplexity(&model, b"", &[]).refused(&["0 tokens"]);
    perplexity(&model, text, &["--ctx", "2"]).refused(&["at least 3"]);
    perplexity(&model, b"ok\n\xff", &[]).refused(&["not UTF-8", "line 2"]);
    laminar(&["perplexity", &model, &path("absent.txt")]).refused(&["absent.txt does not exist"]);
    let other = Scratch::of("llama");
    other.set("tokenizer.json", "normalizer", json!({ "type": "Lowercase" }));
    perplexity(&model, text, &["--ctx", "25", "--baseline", &other.path()]).refused(&["another vocabulary"]);
}
