//! Tensor parallel: one model over several ranks in one process.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use laminar::{Card, Compiled, Device, Model, Options, Quant, Row, Serving, Target, Weights};
use laminar_cuda::Gpu;
use laminar_emulator::Emulator;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::backends::{check_ports, program_with_ports, share_prefix};
use crate::command::laminar;
use crate::fixtures::{
    FAMILIES, assert_close, checkpoints, compile, exact, golden, load, path, same_bits, shape, tokens,
};
use crate::rounding::{BF16, F16, INT8, assert_explained, gain};
use crate::served::{CHAT, Served, chat};
use laminar_runtime::{CacheEdit, StateSlot};

#[test]
fn every_family_gives_the_golden_logits_on_two_three_and_four_chips() {
    for family in FAMILIES {
        let golden = golden(family);
        for model in checkpoints(family) {
            for (chips, rows) in [(2, 1), (3, 7), (4, 256)] {
                let found = load(&model, &exact().chips(chips)).logits(&golden.tokens, rows).unwrap();
                assert_close(&found, &golden.logits, &format!("{model} on {chips} chips"));
            }
        }
    }
}

fn on_emulated_gpus(families: &[&str], counts: &[usize]) {
    for (family, chips) in families.iter().flat_map(|family| counts.iter().map(move |chips| (family, *chips))) {
        let golden = golden(family);
        let compiled = compile(&path(family), &exact().chips(chips).device(Device::Cuda));
        let open = |gpu: usize| Ok(Box::new(Emulator::new(2 + gpu, 64, 1 << 30)) as Box<dyn Gpu>);
        let mut model = Model::with_gpus(compiled, &(Arc::new(open) as _)).unwrap();
        assert_eq!(model.device(), format!("{chips} chips, each emulator"));
        assert_close(&model.logits(&golden.tokens, 9).unwrap(), &golden.logits, &format!("{family} on {chips} GPUs"));
    }
}

#[test]
fn emulated_gpus_give_the_golden_logits() {
    on_emulated_gpus(&["gpt_oss"], &[3]);
}

#[test]
#[ignore = "slow"]
fn emulated_gpus_give_the_golden_logits_of_every_family() {
    on_emulated_gpus(FAMILIES, &[2, 4]);
}

#[test]
fn sums_over_gpus_are_in_the_graph_and_move_what_a_ring_all_reduce_does() {
    let golden = golden("llama");
    for (chips, options, value_bytes) in [(2, Options::default(), 2), (4, Options::default(), 2), (4, exact(), 4)] {
        let options = options.chips(chips).device(Device::Cuda);
        let counts = Arc::new(OnceLock::new());
        let of_first_gpu = counts.clone();
        let open = move |ordinal: usize| {
            let gpu = Emulator::new(2, 64, 1 << 30);
            if ordinal == 0 {
                of_first_gpu.get_or_init(|| gpu.counts());
            }
            Ok(Box::new(gpu) as Box<dyn Gpu>)
        };
        let mut model = Model::with_gpus(compile(&path("llama"), &options), &(Arc::new(open) as _)).unwrap();
        let counts = counts.get().unwrap();
        let read =
            || [&counts.replays, &counts.transfers, &counts.bytes_sent].map(|count| count.load(Relaxed) as usize);
        let before = read();
        model.backend().pass(&Vec::from_iter((0..5).map(|position| Row::new(0, position, 1)))).unwrap();
        // The embedding has a sum, and each layer has two. A ring sends 2 (n - 1) / n of each.
        let sums = 1 + 2 * model.layout().blocks.len();
        let ring_bytes = sums * 5 * model.program().width * value_bytes * 2 * (chips - 1) / chips;
        assert_eq!(read(), [before[0] + 1, before[1], before[2] + ring_bytes], "{chips} GPUs");

        let [whole, by_row] = [golden.tokens.len(), 1].map(|rows| model.logits(&golden.tokens, rows).unwrap());
        assert!(same_bits(&whole.concat(), &by_row.concat()));
        let compiled = compile(&path("llama"), &options);
        assert_explained(&compiled, gain("llama"), &[F16, BF16, BF16], &whole, &golden.logits, "llama");
    }
}

#[test]
fn with_too_few_gpus_all_chips_use_the_cpu() {
    let open = |gpu: usize| match gpu {
        0 => Ok(Box::new(Emulator::new(2, 64, 1 << 30)) as Box<dyn Gpu>),
        _ => Err(laminar::GpuError::Unusable("there is no GPU 1".into())),
    };
    let start = |device| {
        Model::with_gpus(compile(&path("llama"), &exact().chips(2).threads(2).device(device)), &(Arc::new(open) as _))
    };
    assert_eq!(start(Device::Auto).unwrap().device(), "2 chips, each 1 thread (no GPU: rank 1: there is no GPU 1)");
    assert_eq!(start(Device::Cuda).unwrap_err().to_string(), "cannot use a GPU: rank 1: there is no GPU 1");
}

#[test]
fn chips_are_invariant_only_if_all_are() {
    let options = exact().chips(2).ctx(64).device(Device::Cuda);
    let layout = compile(&path("llama"), &options).certify_for(Target::Cuda(2), 1).unwrap().layout().clone();
    // A GPU that leaves some weights on the host is not invariant. An eighth of its memory is kept spare.
    let pick_bytes = 512 * (2048 + 64 * 8);
    let too_little = (layout.bytes - layout.weight_bytes() / 3) * 8 / 7 + pick_bytes;
    let start = |small_gpu: usize| {
        let open = move |gpu: usize| {
            Ok(Box::new(Emulator::new(2, 64, if gpu == small_gpu { too_little } else { 1 << 30 })) as Box<dyn Gpu>)
        };
        Model::with_gpus(compile(&path("llama"), &options), &(Arc::new(open) as _)).unwrap().is_invariant()
    };
    assert_eq!([1, 2].map(start), [false, true]);
}

#[test]
fn quantised_slices_stay_near_the_golden_logits() {
    for family in ["llama", "gemma3", "qwen3_5"] {
        let golden = golden(family);
        let options = Options::default().quant(Quant::Q8_0).chips(2);
        for model in checkpoints(family) {
            let found = load(&model, &options).logits(&golden.tokens, 16).unwrap();
            assert_explained(
                &compile(&model, &options),
                gain(family),
                &[F16, INT8, INT8],
                &found,
                &golden.logits,
                &model,
            );
        }
    }
}

#[test]
fn logits_are_the_same_bits_whatever_the_threads_chunks_drafts_and_other_rows() {
    for family in FAMILIES {
        let options = Options::default().chips(3).sequences(3).snapshots(1);
        let mut alone = load(&path(family), &options.clone().threads(3));
        let texts = [1, 2].map(|seed| tokens(seed, 90, alone.program().vocab));
        let expected = texts.each_ref().map(|text| alone.logits(text, 90).unwrap());
        let mut model = load(&path(family), &options.threads(6));
        let backend = model.backend();
        let mut start = 0;
        let mut state = StateSlot::Live(1);
        for len in [1, 2, 37, 1, 16, 5, 27] {
            let row = |sequence: usize, at| Row::new(sequence, at, texts[sequence][at]).logits(at % 4 == 0);
            let mut rows: Vec<_> =
                [1, 0].into_iter().flat_map(|it| (start..start + len).map(move |at| row(it, at))).collect();
            start += len;
            // A wrong draft, which the next pass takes back; and a pass that every chip refuses.
            rows.push(Row::new(0, start, 5).tentative(true));
            backend.pass(&[Row::new(2, 70, 0)]).unwrap_err();
            backend.pass(&rows).unwrap();
            for (n, row) in rows.iter().filter(|row| row.logits).enumerate() {
                assert!(
                    same_bits(backend.logits(n).unwrap(), &expected[row.sequence][row.position]),
                    "{family}: {row:?}"
                );
            }
            if start == 41 {
                let has_slot = backend.edit_cache(CacheEdit::Snapshot { sequence: 1, slot: 0 }).is_ok();
                state = if has_slot { StateSlot::Snapshot(0) } else { StateSlot::Live(1) };
            }
        }
        share_prefix(backend, 2, 1, state, 41);
        backend.pass(&[Row::new(2, 41, texts[1][41]).logits(true)]).unwrap();
        assert!(same_bits(backend.logits(0).unwrap(), &expected[1][41]), "{family}: from a snapshot");
    }
}

#[test]
fn a_split_that_would_cut_a_head_or_a_block_is_refused_with_the_counts_that_work() {
    let inspect = |model: &str, flags: &[&str]| laminar(&[&["inspect", model], flags].concat());
    inspect(&path("llama"), &["--tp", "5"]).refused(&["5 ranks", "4 heads", "can be 1, 2, 3, 4\n"]);
    inspect(&shape("Qwen3-30B-A3B"), &["--tp", "4", "--quant", "q4_k_m"]).refused(&["blocks of 256", "1, 2, 3\n"]);
    inspect(&shape("Qwen3-30B-A3B"), &["--tp", "8", "--quant", "q8_0"]).ok();
    inspect(&path("llama"), &["--tp", "100000"]).refused(&["--tp is 100000"]);
}

#[test]
fn inspect_shows_each_chips_slices_and_layout() {
    let report = laminar(&["inspect", &shape("Llama-3.1-8B"), "--tp", "16", "--json"]).json();
    let run = |start: usize, len: usize| json!({ "start": start, "len": len, "stride": len, "count": 1 });
    let slice = |tensor: &str, chip: usize| {
        let source = format!("model.layers.0.{tensor}.weight");
        let mut shards = report["kinds"][0]["tp"].as_array().unwrap().iter();
        shards.find(|it| it["source"] == source && it["chip"] == chip).unwrap()["slice"].clone()
    };
    // Chip 5 has heads 10 and 11 of 32, and like chip 4, key head 2 of 8.
    assert_eq!(slice("self_attn.q_proj", 5), json!([run(1280, 256), run(0, 4096)]));
    assert_eq!(
        [4, 5].map(|chip| slice("self_attn.k_proj", chip)),
        [0; 2].map(|_| json!([run(256, 128), run(0, 4096)]))
    );
    assert_eq!(slice("mlp.down_proj", 5), json!([run(0, 4096), run(5 * 896, 896)]));
    assert_eq!((report["layouts"].as_array().map(Vec::len), &report["layouts"][0]), (Some(16), &report["layout"]));
    let text = laminar(&["inspect", &path("llama"), "--tp", "2"]).ok().stdout;
    assert!(["Chip 1", "whole on each chip", "1: [0..64, 64..128]"].iter().all(|words| text.contains(words)), "{text}");
}

#[test]
fn the_planner_prices_the_largest_chips_layout() {
    let published = ["Llama-3.1-70B", "Qwen3.5-27B", "gpt-oss-20b"].map(shape);
    for model in FAMILIES.iter().flat_map(|family| checkpoints(family)).chain(published) {
        for chips in [2, 3, 4] {
            let options = Options::default().chips(chips).sequences(3).ctx(200).threads(8);
            let compiled = Compiled::open_headers(&model, &options, &mut |_| {}).unwrap();
            compiled.certify_chips().unwrap();
            let mut deployment = Serving::new(3, 200);
            deployment.chips = chips;
            deployment.weights = Weights::Loaded;
            let held = compiled.planner().cost(&Card::find("b200").unwrap(), &deployment).unwrap().held_bytes;
            assert_eq!(held, compiled.certify_for(Target::Cuda(148), 0).unwrap().layout().bytes as f64, "{model}");
            let bytes: Vec<_> = compiled.chips.iter().map(|chip| chip.layout.bytes).collect();
            assert!(bytes.iter().all(|of_rank| *of_rank <= bytes[0]), "{model}: {bytes:?}");
        }
    }
}

#[test]
fn a_bundle_keeps_its_chips() {
    let folder = TempDir::new().unwrap();
    let model = path("qwen3_5.gguf");
    let bundle = folder.path().join("split").display().to_string();
    laminar(&["compile", &model, "--tp", "2", "--quant", "q8_0", "-o", &bundle]).ok();
    for args in [&["inspect", "--json"][..], &["logits", "--tokens", "5,6,7"]] {
        let of_checkpoint = laminar(&[args, &[&model, "--tp", "2", "--quant", "q8_0"]].concat()).json();
        assert_eq!(laminar(&[args, &[&bundle]].concat()).json(), of_checkpoint);
    }
    laminar(&["logits", &bundle, "--tokens", "1", "--tp", "1"]).refused(&["fixed", "--tp"]);
    laminar(&["logits", &bundle, "--tokens", "1", "--reference"]).refused(&["slices", "checkpoint"]);
    assert!(laminar(&["verify", &bundle]).ok().stdout.contains("No kernel was run"));
    let weights = folder.path().join("split/chip1-weights.bin");
    let mut bytes = std::fs::read(&weights).unwrap();
    bytes[100] ^= 1;
    std::fs::write(&weights, bytes).unwrap();
    laminar(&["verify", &bundle]).refused(&["chip1-weights.bin", "checksum"]);
}

#[test]
fn the_first_split_bundle_still_runs() {
    let bundle = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/bundle-v1-split");
    let golden = golden("llama");
    let found = load(bundle, &Options::of(bundle).unwrap()).logits(&golden.tokens, 8).unwrap();
    assert_close(&found, &golden.logits, "a bundle of two chips");
}

#[test]
fn run_bench_and_serve_work_on_two_chips() {
    let model = path("qwen3_next");
    let run = |chips| {
        laminar(&["run", &model, "-p", "hi", "-n", "9", "--temp", "0", "--numerics", "exact", "--tp", chips]).ok()
    };
    let one = run("1");
    let two = run("2");
    assert!(one.stdout == two.stdout && two.stderr.contains("2 chips"), "{one:?} {two:?}");
    let report = laminar(&["bench", &model, "--tp", "2", "--prompt", "9", "--generate", "3", "--profile"]).ok().stdout;
    assert!(report.contains("all_reduce") && report.contains("gather"), "{report}");
    let answer = |chips| -> Value {
        let served = Served::start("qwen3_next", &["--numerics", "exact", "--tp", chips]);
        served.post(CHAT, &chat(json!({ "n": 3, "temperature": 1 }))).json()["choices"].clone()
    };
    assert_eq!(answer("1"), answer("2"));
}

#[test]
fn every_rank_gets_the_inputs_and_the_leader_has_the_outputs() {
    let options = exact().program(program_with_ports("llama"));
    compile(&path("llama"), &options).verify().unwrap();
    for chips in [1, 3] {
        check_ports(load(&path("llama"), &options.clone().chips(chips)).backend(), "llama");
    }
}
