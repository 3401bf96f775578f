//! The fuzz targets on a fixed series of mutants, and what longer runs of them have found.

#[path = "../../../../.fuzz/src/lib.rs"]
mod targets;

use std::panic::{AssertUnwindSafe, catch_unwind};

use laminar::{
    Chip, Compiled, Format, GraphError, Graphs, Layout, Options, Program, Rope, Storage, certify, certify_chips,
};
use targets::{Dice, Target, bundle, calls, gguf, program, template};

use crate::fixtures::{compile, path};

/// Every seed is accepted, and no mutant panics. Enough of them get to the end, and enough are refused.
fn survives(target: &Target, mutants: u64) {
    for (i, seed) in target.seeds.iter().enumerate() {
        assert!((target.run)(seed), "seed {i} is refused");
    }
    let accepted = (0..mutants).filter(|mutant| {
        let mut input = Vec::new();
        target.mutate(&mut input, &mut Dice(*mutant));
        catch_unwind(AssertUnwindSafe(|| (target.run)(&input))).unwrap_or_else(|_| panic!("mutant {mutant} panics"))
    });
    let accepted = accepted.count() as u64;
    assert!((mutants / 50..mutants - mutants / 50).contains(&accepted), "{accepted} of {mutants} are accepted");
}

#[test]
fn mutants_of_gguf_headers() {
    survives(&gguf::TARGET, 300);
}

#[test]
fn mutants_of_programs() {
    survives(&program::TARGET, 300);
}

#[test]
fn mutants_of_bundles() {
    survives(&bundle::TARGET, 100);
}

#[test]
fn mutants_of_answers() {
    survives(&calls::TARGET, 400);
}

#[test]
fn mutants_of_chat_templates() {
    survives(&template::TARGET, 600);
}

/// A program of these layers, `width` wide.
fn text(width: usize, layers: &[&str]) -> String {
    let layers: String = layers.iter().map(|body| format!("layer 0 {{\ninput x[W]\n{body}\n}}\n")).collect();
    let embedding = "embedding {\ninput tokens[1]\nconst table[256, W]\nx[W] = embed(tokens, table)\n}";
    let head = "head {\ninput x[W]\nconst table[256, W]\nlogits[256] = matmul(x, table)\n}";
    format!("laminar 1\n{embedding}\n{layers}{head}").replace('W', &width.to_string())
}

fn lift(text: &str) -> Result<Graphs, GraphError> {
    Graphs::lift(&text.parse().unwrap(), &|_| Storage::Unplaced)
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl ToString>, words: &str) {
    let message = result.err().expect("it is accepted").to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}

#[test]
fn an_all_reduce_that_nothing_reads_is_certified() {
    let layer = "const w[W, W]\na[W] = matmul(x, w)\nconst v[W, W]\nunread[W] = matmul(a, v)";
    assert!((program::TARGET.run)(text(512, &[layer]).as_bytes()));
}

#[test]
fn a_norm_over_two_heads_is_not_split_between_them() {
    let layer = "const w[4, W]\nb[4] = matmul(x, w)\nconst u[W, W]\nq[W] = matmul(x, u)\nconst t[W, W]\n\
        v[W] = matmul(x, t)\nstate s[32, W]\nheads[W] = delta(q, q, v, b, b, s, key_heads=2, order=tiled)\n\
        const gains[32]\nn[W] = norm(heads, gains, eps=0.1)\nconst out[W, W]\ny[W] = matmul(n, out)\nadd_to(x, y)";
    let split = |layer: &str| laminar_compile::shard(&lift(&text(64, &[layer])).unwrap(), &|_| Format::F32, 0, 2);
    assert_refused(split(layer), "runs of 32 columns");
    split(&layer.replace("gains[32]", "gains[16]")).unwrap();
}

#[test]
fn a_weight_has_one_shape_in_every_cut() {
    let tied = text(64, &[]);
    lift(&tied).unwrap();
    let uneven = tied.replacen("table[256, 64]", "table[255, 64]", 1);
    assert_refused(lift(&uneven), "the weight `table` is [256, 64] here, but [255, 64] above");
}

#[test]
fn a_short_text_cannot_ask_for_much_work() {
    let rope = |dims, theta| format!("r[W] = rope(x, head=W, dims={dims}, pairing=halves, theta={theta}.0)");
    assert_refused(lift(&text(1 << 26, &[])), "limit of 16777216");
    assert_refused(lift(&text(1 << 21, &[&format!("a[W] = silu(x){}", "\nadd_to(x, a)".repeat(4))])), "line 12");
    assert_refused(lift(&text(1 << 14, &[&rope(1 << 14, 2)])), "limit of 8192");
    let layers = Vec::from_iter((2..259).map(|theta| rope(2, theta)));
    let layers = Vec::from_iter(layers.iter().map(String::as_str));
    assert_eq!(lift(&text(2, &layers[1..])).unwrap().ropes().len(), 256);
    assert_refused(lift(&text(2, &layers)), "at most 256 different ropes");
}

#[test]
fn a_program_holds_nothing_that_its_graphs_do_not_need() {
    let Compiled { graphs, program, layout, .. } = compile(&path("llama"), &Options::default());
    let refused = |change: &dyn Fn(&mut Program, &mut Layout), words| {
        let mut program = program.clone();
        let mut layout = layout.clone();
        change(&mut program, &mut layout);
        assert_refused(certify(&graphs, program, layout), words);
    };
    fn repeat<T: Clone>(items: &mut Vec<T>) {
        items.resize(1000, items[0].clone());
    }
    refused(&|program, _| program.ropes[0].dims = usize::MAX, "other RoPE tables");
    refused(&|program, _| program.ropes.clear(), "other RoPE tables");
    refused(&|_, layout| layout.rotary.insert(0, (Rope::new(0, 1.0, None), layout.rotary[0].1)), "other RoPE tables");
    refused(&|program, _| repeat(&mut program.kinds), "more kinds than cuts");
    refused(&|program, _| repeat(&mut program.kinds[0].program.stages), "two steps for each");
    refused(&|program, _| repeat(&mut program.kinds[0].program.stages[0].steps), "two steps for each");
    refused(&|program, _| repeat(&mut program.kinds[0].program.buffers), "eight buffers for each");
}

#[test]
fn the_manifest_of_every_kind_is_checked() {
    let Compiled { graphs, mut chips, .. } = compile(&path("llama"), &Options::default().chips(2));
    // Layer 1 gets a copy of layer 0's kind, in which both ranks hold the same rows of the queries.
    for Chip { program, .. } in &mut chips {
        let mut kind = program.kinds[0].clone();
        let shards = kind.tp.iter_mut().flat_map(|manifest| &mut manifest.shards);
        shards.filter(|shard| shard.name == "layer0.q").for_each(|shard| shard.slice[0].start = 0);
        let constants = program.tensors.iter_mut().filter(|constant| constant.name == "layer1.q");
        constants.flat_map(|constant| &mut constant.portion).for_each(|portion| portion.slice[0].start = 0);
        program.kinds.push(kind);
        program.cuts[2].kind = 1;
    }
    assert_refused(certify_chips(&graphs, &chips), "wrong data in `layer 1`");
}
