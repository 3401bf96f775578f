//! A bundle with true checksums, so that its files reach their parsers, the passes and the checker.

use std::fs;
use std::sync::LazyLock;

use laminar_check::{Chip, certify, certify_chips};
use laminar_compile::bundle::{Bundle, Defaults};
use laminar_compile::{Division, compile, compile_ranks};
use laminar_ir::{Layout, Packing};
use serde_json::{Value, json};

use super::{Dice, Target, accepted, edit, fixtures, program};

/// The input is the [`FILES`], with a zero byte after each. An empty one is missing.
pub static TARGET: Target = Target { run, seeds: LazyLock::new(seeds), edit };

/// Those that are parsed, in any version.
const FILES: [&str; 9] = [
    "bundle.json",
    "program.txt",
    "weights.json",
    "stages.json",
    "layout.json",
    "chip0-stages.json",
    "chip0-layout.json",
    "chip1-stages.json",
    "chip1-layout.json",
];
/// Opening a bundle reads none of these.
const WEIGHTS: [&str; 3] = ["weights.bin", "chip0-weights.bin", "chip1-weights.bin"];

const SEEDS: [&str; 7] = [
    "bundle-v1",
    "bundle-v1-split",
    "bundle-v2",
    "bundle-v2-split",
    "released/bundles/blocks",
    "released/bundles/edited",
    "released/bundles/experts-split",
];

fn run(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, bytes: &[u8]| {
        fs::write(folder.path().join(name), bytes).unwrap();
        json!({"bytes": bytes.len(), "blake3": blake3::hash(bytes).to_hex().as_str()})
    };
    let mut files = FILES.into_iter().zip(input.split(|byte| *byte == 0));
    let (name, mut manifest) = files.next().map(|(name, bytes)| (name, bytes.to_vec())).unwrap();
    let files = files.filter(|(_, bytes)| !bytes.is_empty()).chain(WEIGHTS.map(|name| (name, &[][..])));
    let sums = Vec::from_iter(files.map(|(name, bytes)| (name, save(name, bytes))));
    if let Ok(mut json) = serde_json::from_slice::<Value>(&manifest) {
        for (name, sum) in sums {
            if let Some(listed) = json.pointer_mut(&format!("/files/{name}")) {
                *listed = sum;
            }
        }
        manifest = json.to_string().into();
    }
    save("bundle.blake3", save(name, &manifest)["blake3"].as_str().unwrap().as_bytes());
    accepted(Bundle::open(folder.path())).is_some_and(|bundle| load(&bundle).is_some())
}

/// What loading does next: it lowers the text around the stored weights, and certifies that.
fn load(bundle: &Bundle) -> Option<()> {
    let Defaults { numerics, ctx, sequences, .. } = bundle.defaults;
    let ctx = ctx.unwrap_or(bundle.about.nominal_ctx());
    let format = bundle.formats();
    let target = laminar_ir::Target::Cpu(2);
    let packing = Packing::new(bundle.quant, numerics.activations);
    let lay_out =
        |weights, program: &mut _| accepted(Layout::around(weights, numerics, program, sequences.unwrap_or(1), ctx));

    let mut program = accepted(compile(&bundle.graphs, &|name| Ok(format(name)), target, packing, 7))?;
    if let [weights] = &bundle.tensors[..] {
        let layout = lay_out(weights, &mut program)?;
        return accepted(certify(&bundle.graphs, program, layout)).map(drop);
    }
    accepted(Layout::with_formats(numerics, &program, &format, 1, ctx))?;
    let shares =
        accepted(compile_ranks(&bundle.graphs, &format, Division::Stored(&bundle.tensors), target, packing, 7))?;
    let mut ranks = Vec::new();
    for ((graphs, mut program), weights) in shares.into_iter().zip(&bundle.tensors) {
        let layout = lay_out(weights, &mut program)?;
        ranks.push(Chip::new(graphs, program, layout));
    }
    accepted(certify_chips(&bundle.graphs, &ranks)).map(drop)
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |name| {
        let mut files = FILES.map(|file| fs::read(fixtures().join(name).join(file)).unwrap_or_default());
        let mut manifest: Value = serde_json::from_slice(&files[0]).unwrap();
        let is_kept = |name: &str| FILES.contains(&name) || WEIGHTS.contains(&name);
        manifest["files"].as_object_mut().unwrap().retain(|name, _| is_kept(name));
        files[0] = manifest.to_string().into();
        files.join(&0)
    };
    SEEDS.map(seed).into()
}

fn edit(input: &mut Vec<u8>, other: &[u8], dice: &mut Dice) {
    if dice.one_in(8) {
        return edit::word(input, other, dice);
    }
    let mut files = Vec::from_iter(input.split(|byte| *byte == 0).map(<[u8]>::to_vec));
    let present = Vec::from_iter((0..files.len()).filter(|at| *at == 0 || !files[*at].is_empty()));
    let at = *dice.pick(&present);
    let other = other.split(|byte| *byte == 0).nth(at).unwrap_or_default();
    match serde_json::from_slice(&files[at]) {
        Ok(mut json) => {
            edit::json(&mut json, &serde_json::from_slice(other).unwrap_or_default(), dice);
            files[at] = json.to_string().into();
        }
        Err(_) => program::edit(&mut files[at], other, dice),
    }
    *input = files.join(&0);
}
