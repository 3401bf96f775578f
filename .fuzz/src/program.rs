//! A program's text: parsed, printed, lifted, lowered for one rank and for two, laid out and certified.

use std::sync::LazyLock;

use laminar_check::{Certified, Chip, certify, certify_chips};
use laminar_compile::{Division, compile, compile_ranks};
use laminar_formats::{Checkpoint, Format, Storage};
use laminar_ir::{EngineNumerics, Graphs, Layout, Packing, Program, RecognizedProgram, author};
use laminar_model::ModelSpec;

use super::{Dice, Target, accepted, edit, models};

/// The input is the text.
pub static TARGET: Target = Target { run, seeds: LazyLock::new(seeds), edit };

fn run(input: &[u8]) -> bool {
    let Some(text) = accepted(String::from_utf8_lossy(input).parse::<RecognizedProgram>()) else { return false };
    let printed = text.to_string();
    let again: RecognizedProgram = printed.parse().unwrap_or_else(|error| panic!("{error} in\n{printed}"));
    assert_eq!(again.to_string(), printed);
    let graphs = accepted(Graphs::lift(&text, &|_| Storage::Unplaced));
    graphs.and_then(|graphs| lower(&graphs, &mut Dice(input.len() as u64))).is_some()
}

/// The certified program, then those of two ranks if it splits. What the passes make must pass the checker.
fn lower(graphs: &Graphs, dice: &mut Dice) -> Option<Vec<Certified>> {
    use laminar_ir::Target::{Cpu, Cuda, Wgpu};
    let numerics = *dice.pick(&[EngineNumerics::EXACT, EngineNumerics::FAST]);
    let target = *dice.pick(&[Cpu(1), Cpu(3), Cuda(132), Wgpu(256)]);
    let packing = Packing::new(None, numerics.activations);
    let rows = *dice.pick(&[1, 5, 256]);
    let ctx = *dice.pick(&[1, 77, 4096]);
    let wanted = *dice.pick(&[Format::F32, Format::Bf16, Format::Q8_0, Format::Q4_K]);
    let format = |name: &str| {
        let mut uses = graphs.cuts().iter().filter_map(|cut| cut.graph.tensors.get(name));
        if uses.all(|tensor| tensor.shape.cols.is_multiple_of(wanted.block_len())) { wanted } else { Format::F32 }
    };
    let lay_out = |program: &Program| accepted(Layout::with_formats(numerics, program, &format, 2, ctx));

    let program = accepted(compile(graphs, &|name| Ok(format(name)), target, packing, rows))?;
    let layout = lay_out(&program)?;
    let mut certified = vec![certify(graphs, program, layout).unwrap_or_else(|fault| panic!("{fault}"))];
    if let Some(shares) = accepted(compile_ranks(graphs, &format, Division::Even(2), target, packing, rows)) {
        let rank = |(graphs, program)| lay_out(&program).map(|layout| Chip::new(graphs, program, layout));
        let ranks: Vec<_> = shares.into_iter().map(rank).collect::<Option<_>>()?;
        certified.extend(certify_chips(graphs, &ranks).unwrap_or_else(|fault| panic!("two ranks: {fault}")));
    }
    Some(certified)
}

/// Each family's program with only its first layer, and with only its last and any that lend it a KV cache.
fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for path in models() {
        let checkpoint = Checkpoint::open(path).unwrap();
        let text = author(&ModelSpec::read(checkpoint.metadata(), &checkpoint).unwrap()).unwrap().to_string();
        let blocks: Vec<_> = text.split("\n\n").collect();
        let [version, embedding, first, .., last, head] = blocks[..] else { panic!("a fixture has several layers") };
        let lenders = blocks.iter().filter(|block| block.contains("output state"));
        let last = Vec::from_iter(lenders.copied().chain([last])).join("\n");
        seeds.extend([first, &last].map(|layer| [version, embedding, layer, head].join("\n").into_bytes()));
    }
    seeds
}

/// Lines that no family has. `$` is a name from nearby, and `%` its width.
const LINES: &[&str] = &[
    "n[%] = silu($)",
    "n[%] = mul($, $)",
    "n[%] = silu($)\nadd_to($, n)",
    "add_to(x, $)",
    "const c[1] = [0.5]\nn[%] = mul($, c)",
    "const c[%]\nn[%] = add($, c)",
    "n[%] = slice($, start=0, width=%)",
    "n[%] = rope($, head=32, dims=8, pairing=halves, theta=10.0)",
    "const c[%, 16]\nn[%] = matmul($, c, groups=4)",
    "const c[%, 32]\nn[%] = matmul($, c, groups=2)",
    "const c[32]\nn[%] = norm($, c, eps=1e-6)",
    "const c[%]\nn[%] = norm($, c, eps=1e-6)",
    "const c[%, %]\nn[%] = matmul($, c)",
    "output n[%] = silu($)",
    "input given[%]\nn[%] = add($, given)",
    "input positions[1]\nconst c[4096, %]\np[%] = embed(positions, c)\nn[%] = add($, p)",
    "const c[%, %]\nn[%] = matmul($, c)\nadd_to(x, n)",
];

pub(super) fn edit(text: &mut Vec<u8>, other: &[u8], dice: &mut Dice) {
    match dice.below(6) {
        0 => edit::line(text, other, dice),
        1 => *text = graft(&String::from_utf8_lossy(text), dice).map_or(text.clone(), String::into_bytes),
        _ => edit::word(text, other, dice),
    }
}

/// Adds statements that use a line's result, and perhaps has what follows use theirs instead.
fn graft(text: &str, dice: &mut Dice) -> Option<String> {
    let lines: Vec<_> = text.split('\n').collect();
    let at = dice.below(lines.len());
    let (name, rest) = lines[at].trim().trim_start_matches("input ").split_once('[')?;
    let width = rest.split_once(']')?.0;
    let fresh = dice.below(1000);
    let new = dice.pick(LINES).replace("n[", &format!("n{fresh}[")).replace("n)", &format!("n{fresh})"));
    let new = new.replace('$', name).replace('%', width);
    let mut after = lines[at + 1..].join("\n");
    if dice.one_in(2) {
        after = after.replacen(&format!("({name}"), &format!("(n{fresh}"), 1);
    }
    Some([lines[..=at].join("\n"), new, after].join("\n"))
}
