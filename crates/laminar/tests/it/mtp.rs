//! Multi-token prediction: the layer's logits, and the drafts that it makes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use laminar::{
    Backend, Checkpoint, Compiled, Cut, Model, Options, Prompt, Quant, Request, Row, Sampling, Statistics, Target,
};
use laminar_emulator::Emulator;
use laminar_engine::OpenGpu;
use laminar_formats::Format;
use laminar_ir::EngineError;
use laminar_ir::ports::{DRAFT_INPUT, HIDDEN_STATE};
use laminar_runtime::{Runtime, StateSlot};
use serde::Deserialize;
use serde_json::json;

use crate::backends::{Device, cuda_device, gpu, share_prefix};
use crate::command::laminar;
use crate::fixtures::{Golden, assert_close, compile, exact, families, golden, load, path, tokens};
use crate::gpu::{costs, offloading};
use crate::scheduler::{alone, request};
use crate::scratch::{Scratch, Tensor, WEIGHTS, tensors, tensors_of};

const FAMILIES: [&str; 10] = [
    "qwen3_next",
    "qwen3_5",
    "qwen3_5_moe",
    "deepseek_v3",
    "deepseek_v32",
    "glm4_moe",
    "glm4_moe_lite",
    "glm_moe_dsa",
    "qwen4",
    "deepseek_v4",
];
const WIDTH: usize = 64;
/// In Qwen3.5's fixture: the merge, three norms around the layer and two in it, gated attention with its norms, and an MLP.
const QWEN_LAYER_PARAMETERS: usize = {
    let attention = WIDTH * (2 * 4 * 64 + 2 * 2 * 64) + 4 * 64 * WIDTH + 2 * 64;
    2 * WIDTH * WIDTH + 5 * WIDTH + attention + 3 * WIDTH * 128
};

/// What `scripts/make_mtp_fixtures.py` says of a family's layer.
#[derive(Deserialize)]
struct Fixture {
    /// It is the layer whose tensors have this in their names, with its matrices negated.
    copied: String,
    prefix: String,
    /// The first few at each position.
    logits: Vec<Vec<f64>>,
}

fn fixture(family: &str) -> Fixture {
    serde_json::from_slice(&std::fs::read(path(&format!("mtp/{family}.json"))).unwrap()).unwrap()
}

/// The family's folder with that layer, after `edit` has had each tensor.
fn with_layer(family: &str, edit: impl Fn(&mut Tensor)) -> Scratch {
    let Fixture { copied, prefix, .. } = fixture(family);
    let folder = Scratch::of(family);
    std::fs::copy(path(&format!("mtp/{family}.safetensors")), folder.file(WEIGHTS)).unwrap();
    let mut all = tensors_of(&Checkpoint::open(folder.path()).unwrap());
    for tensor in tensors(family) {
        // The layer routes by scores, even where the one that it copies has a table.
        if let Some((_, name)) = tensor.name.split_once(&copied).filter(|(_, name)| !name.ends_with("tid2eid")) {
            let sign = if tensor.shape.len() > 1 { -1.0 } else { 1.0 };
            let values = tensor.values.iter().map(|value| sign * value).collect();
            all.push(Tensor { name: format!("{prefix}{name}"), shape: tensor.shape.clone(), values });
        }
        all.push(tensor);
    }
    all.iter_mut().for_each(edit);
    folder.write(WEIGHTS, "F32", &all).set("config.json", "num_mtp_layers", json!(1));
    folder
}

fn with_mtp(mut options: Options) -> Options {
    options.mtp = true;
    options
}

/// The layer's logits at each position, from one pass of the `model` over all but the last of `tokens`.
fn layer_logits(model: &mut dyn Backend, tokens: &[u32]) -> Vec<Vec<f32>> {
    let rows = |tokens: &[u32]| Vec::from_iter((0..).zip(tokens).map(|(at, token)| Row::new(0, at, *token)));
    let count = tokens.len() - 1;
    model.pass(&rows(&tokens[..count])).unwrap();
    let states = Vec::from_iter((0..count).flat_map(|n| model.output(HIDDEN_STATE, n).unwrap().to_vec()));
    let rows = Vec::from_iter(rows(&tokens[1..]).into_iter().map(|row| row.logits(true).input(row.position)));
    model.pass_of(Cut::DraftStep, &rows, Some(&[(DRAFT_INPUT, &states)])).unwrap();
    (0..count).map(|n| model.logits(n).unwrap().into()).collect()
}

fn generate(model: &mut Model, prompt: &[u32], limit: usize) -> (Vec<u32>, Statistics) {
    let mut request = Request::new(Prompt::Tokens(prompt.into())).sampling(Sampling::greedy()).limit(limit);
    request.ignore_end = true;
    let mut generation = model.generate(&request).unwrap();
    generation.by_ref().for_each(|piece| drop(piece.unwrap()));
    (generation.tokens().into(), generation.statistics())
}

fn check_logits(backend: &mut dyn Backend, family: &str, what: &str) {
    let expected = fixture(family).logits;
    let mut found = layer_logits(backend, &golden(family).tokens);
    found.iter_mut().for_each(|row| row.truncate(expected[0].len()));
    assert_close(&found, &expected, &format!("{family} {what}"));
}

#[test]
fn each_family_s_layer_gives_pytorch_s_logits() {
    for family in FAMILIES {
        let folder = with_layer(family, |_| {});
        let twin = Some(path(&format!("mtp/{family}.gguf")));
        let twin = twin.filter(|file| family == "qwen3_5" || Path::new(file).exists());
        for model in [folder.path()].into_iter().chain(twin) {
            for chips in [1, 2] {
                let mut loaded = load(&model, &with_mtp(exact().threads(2).chips(chips)));
                check_logits(loaded.backend(), family, &format!("in {model} on {chips} ranks"));
            }
        }
    }
}

#[test]
fn on_every_device_the_draft_step_gives_those_logits_and_leaves_the_step_alone() {
    for family in FAMILIES.into_iter().filter(|family| families().contains(family)) {
        let folder = with_layer(family, |_| {});
        let Golden { tokens, logits, .. } = golden(family);
        let last = tokens.len() - 1;
        for device in Device::all() {
            let mut backend = device.load(&folder.path(), &with_mtp(exact().threads(2)));
            check_logits(&mut *backend, family, &format!("on {device:?}"));
            backend.pass(&[Row::new(0, last, tokens[last]).logits(true)]).unwrap();
            assert_close(&[backend.logits(0).unwrap().to_vec()], &logits[last..], family);
        }
    }
}

#[test]
fn the_draft_step_is_offloaded_and_split_over_gpus() {
    let folder = with_layer("glm4_moe", |_| {});
    let options = with_mtp(exact().ctx(64).max_rows(64).device(laminar::Device::Cuda));
    let layout = compile(&folder.path(), &options).certify_for(Target::Cuda(2), 0).unwrap().layout().clone();
    let settings = offloading(layout.pool.address - layout.weight_bytes() / 3, costs(1.0, 0.0));
    let device = cuda_device(gpu(2), &folder.path(), &options, &settings);
    assert!(device.placement().host_tensors.iter().any(|at| layout.tensors[*at].name.starts_with("draft_layer.")));
    check_logits(&mut Runtime::new(device), "glm4_moe", "offloaded");

    let open: OpenGpu = Arc::new(|_| Ok(Box::new(Emulator::new(2, 64, 1 << 30))));
    let mut model = Model::with_gpus(compile(&folder.path(), &options.chips(2)), &open).unwrap();
    check_logits(model.backend(), "glm4_moe", "on two GPUs");
}

#[test]
fn it_adds_its_own_weights_and_kv_cache_and_nothing_else() {
    let folder = with_layer("qwen3_5", |_| {});
    let plain = compile(&folder.path(), &exact());
    let drafting = compile(&folder.path(), &with_mtp(exact()));
    let parameters = QWEN_LAYER_PARAMETERS as u64;
    assert_eq!(drafting.parameters() - plain.parameters(), parameters);
    assert_eq!(drafting.layout.weight_bytes() - plain.layout.weight_bytes(), 4 * parameters);
    // A page has 64 positions of two heads of keys and of values.
    assert_eq!(drafting.layout.pool.page - plain.layout.pool.page, 64 * 2 * 2 * 64 * 4);

    let trials = drafting.verify().unwrap().trials;
    assert!([Cut::DraftLayer, Cut::DraftHead].iter().all(|cut| trials.iter().any(|trial| trial.cut == *cut)));
}

#[test]
fn the_draft_step_writes_only_to_pages_that_its_sequence_holds_alone() {
    let folder = with_layer("glm4_moe", |_| {});
    let mut model = load(&folder.path(), &with_mtp(exact().sequences(2)));
    let backend = model.backend();
    let rows = |sequence, positions: Range<usize>| Vec::from_iter(positions.map(|at| Row::new(sequence, at, 5)));
    backend.pass(&rows(0, 0..70)).unwrap();
    share_prefix(backend, 1, 0, StateSlot::Live(0), 64);
    backend.pass_of(Cut::DraftStep, &rows(0, 64..128), None).unwrap();
    for (sequence, positions, row) in [(0, 63..65, 0), (0, 126..129, 2), (1, 10..11, 0), (1, 64..65, 0)] {
        let error = backend.pass_of(Cut::DraftStep, &rows(sequence, positions), None).unwrap_err();
        assert!(matches!(error, EngineError::BadRow { row: found, .. } if found == row), "{error}");
    }
    assert_eq!((backend.sequences().reached(0), backend.sequences().pages().owned()), (70, 2));

    let mut plain = load(&folder.path(), &exact());
    plain.backend().pass(&rows(0, 0..1)).unwrap();
    assert!(
        plain.backend().pass_of(Cut::DraftStep, &rows(0, 0..1), None).unwrap_err().to_string().contains("draft step")
    );
}

#[test]
fn its_blocks_can_be_printed_and_edited() {
    let folder = with_layer("glm4_moe", |_| {});
    let text = laminar(&["inspect", &folder.path(), "--draft", "mtp", "--emit", "program"]).ok().stdout;
    check_logits(load(&folder.path(), &with_mtp(exact().program(text.clone()))).backend(), "glm4_moe", "from its text");
    assert!(!compile(&folder.path(), &exact().program(text.clone())).program.has_draft_step());

    let (step, draft) = text.split_once("draft layer {").unwrap();
    let in_draft = |old, new| format!("{step}draft layer {{{}", draft.replace(old, new));
    for (edited, words) in [
        (in_draft(DRAFT_INPUT, HIDDEN_STATE), "cannot share `hidden_state`"),
        (in_draft(DRAFT_INPUT, "other"), "`input draft_input[64]`"),
        (in_draft("draft_state", "other"), "`output draft_state[64]`"),
        (in_draft("draft head", "layer 9"), "only `draft layer` and `draft head` may follow the head"),
        (text.replace(HIDDEN_STATE, "other"), "`output hidden_state[64]`"),
        (text.replace("draft layer", "draft head"), "`draft layer` follows the head"),
        (text.split("draft head").next().unwrap().into(), "end with a head"),
    ] {
        let error = Compiled::open(&folder.path(), &with_mtp(exact().program(edited)), &mut |_| {}).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn answers_in_a_crowded_pool_are_the_same_bits() {
    for (family, chips) in [("qwen3_5", 1), ("glm4_moe", 2), ("glm_moe_dsa", 1), ("deepseek_v4", 1)] {
        let folder = with_layer(family, |_| {});
        let mut solo = load(&folder.path(), &Options::default().threads(2).chips(chips));
        let options = Options::default().ctx(256).cache_tokens(384).max_rows(40).sequences(6).snapshots(2);
        let mut model = load(&folder.path(), &with_mtp(options.threads(2).chips(chips)));
        let intake = model.intake().unwrap().clone();
        let mut scheduler = model.scheduler().unwrap();
        let submit = |i| (scheduler.submit(intake.prepare(&request(i), 1).unwrap().remove(0)), (i, Vec::new()));
        let mut answers = BTreeMap::from_iter((0..16).map(submit));
        let mut drafted = 0;
        while scheduler.waiting() + scheduler.running() > 0 {
            for update in scheduler.step() {
                answers
                    .get_mut(&update.ticket)
                    .unwrap()
                    .1
                    .extend(update.prompt_scores.into_iter().chain(update.scores));
                drafted += update.end.map(Result::unwrap).map_or(0, |_| update.statistics.drafted_tokens);
            }
        }
        assert!(drafted > 0, "{family}");
        for (i, scores) in answers.into_values() {
            assert_eq!(scores, alone(&mut solo, &request(i)), "{family}, request {i}");
        }
    }
}

/// A model that counts upwards modulo its width. Its layer knows that from the token alone, or from the hidden state alone.
fn counter(reads_token: bool) -> Scratch {
    with_layer("glm4_moe", |Tensor { name, shape, values }| {
        let cols = shape[shape.len() - 1];
        let is_one = |row: usize, col: usize| match name.rsplit('.').nth(1).unwrap() {
            "embed_tokens" => col == row % WIDTH,
            "lm_head" => row == (col + 1) % WIDTH,
            "eh_proj" if reads_token => col == row,
            "eh_proj" => col >= WIDTH && row == (col + 1) % WIDTH,
            module => module.ends_with("norm"),
        };
        *values = (0..values.len()).map(|at| f32::from(is_one(at / cols, at % cols))).collect();
    })
}

#[test]
fn on_every_device_a_layer_that_knows_the_answer_has_every_draft_accepted() {
    for reads_token in [true, false] {
        let folder = counter(reads_token);
        for device in Device::all() {
            let mut model = device.model(&folder.path(), &with_mtp(exact().threads(2).max_rows(50)));
            // The last prompt is in the prefix cache.
            for len in [1, 130, 130] {
                let prompt = tokens(3, len, 300);
                let (found, statistics) = generate(&mut model, &prompt, 40);
                let expected = Vec::from_iter((1..=40).map(|step| (prompt[len - 1] + step) % WIDTH as u32));
                assert_eq!(found, expected, "{device:?}");
                assert!(statistics.drafted_tokens > 0, "{device:?}");
                assert_eq!(statistics.accepted_tokens, statistics.drafted_tokens, "{device:?}, {reads_token}, {len}");
            }
        }
    }
}

#[test]
fn the_layer_is_quantised_with_the_model_and_still_knows_the_answer() {
    // Zeros and ones lose nothing in these formats.
    for (quant, format) in [(Quant::Q8_0, Format::Q8_0), (Quant::Q4_0, Format::Q4_0)] {
        let folder = counter(false);
        let options = with_mtp(Options::default().threads(2).quant(quant));
        let layout = compile(&folder.path(), &options).layout;
        assert!(layout.tensors.iter().any(|tensor| tensor.name.starts_with("draft_layer.") && tensor.format == format));
        let (found, statistics) = generate(&mut load(&folder.path(), &options), &[9, 7], 40);
        assert_eq!(found, Vec::from_iter(8..48), "{quant:?}");
        assert!(statistics.drafted_tokens > 0, "{quant:?}");
        assert_eq!(statistics.accepted_tokens, statistics.drafted_tokens, "{quant:?}");
    }
}

#[test]
fn a_draft_follows_from_the_hidden_states_of_the_whole_prompt() {
    // Only two tokens are ever picked, so about half of the drafts are right. The layer's attention decides which.
    let folder = with_layer("glm4_moe", |Tensor { name, values, .. }| match name.as_str() {
        "lm_head.weight" => {
            let opposite = Vec::from_iter(values[..WIDTH].iter().map(|value| -value));
            values[WIDTH..].fill(0.0);
            values[WIDTH..2 * WIDTH].copy_from_slice(&opposite);
        }
        "model.layers.3.self_attn.o_proj.weight" => values.iter_mut().for_each(|value| *value *= 100.0),
        _ => {}
    });
    let mut target = load(&folder.path(), &with_mtp(exact()));
    let mut checked = [0, 0];
    for seed in 0..24 {
        let mut prompt = tokens(seed, 40 + 7 * seed as usize, 300);
        // Three tokens leave room for one draft, which is of the second. A new model has timed no pass, so it always drafts.
        let mut model = load(&folder.path(), &with_mtp(exact().max_rows(70)));
        // Half of the prompts come from the prefix cache, which must hold the layer's keys and values too.
        let is_cached = seed % 2 == 1;
        if is_cached {
            generate(&mut model, &prompt, 1);
        }
        let (answer, statistics) = generate(&mut model, &prompt, 3);
        assert_eq!(statistics.cached_tokens, if is_cached { prompt.len() - 1 } else { 0 });
        prompt.push(answer[0]);
        let logits = layer_logits(target.backend(), &prompt).pop().unwrap();
        let is_right = usize::from(logits[answer[1] as usize] > 0.0);
        assert_eq!((statistics.drafted_tokens, statistics.accepted_tokens), (1, is_right), "seed {seed}");
        checked[is_right] += 1;
    }
    assert!(checked[0] > 0 && checked[1] > 0, "{checked:?}");
}

#[test]
fn the_commands_run_and_price_it() {
    let folder = with_layer("qwen3_5", |_| {});
    let run =
        |draft| laminar(&["run", &folder.path(), "Hello", "-n", "12", "--temperature", "0", "--draft", draft]).ok();
    let drafted = run("mtp");
    assert_eq!(drafted.stdout, run("none").stdout);
    assert!(drafted.stderr.contains(" draft"), "{}", drafted.stderr);

    let plan = |draft| {
        laminar(&["plan", &folder.path(), "--card", "h100", "--accept", "0.8,0.7", "--draft", draft, "--json"]).json()
    };
    let [drafting, free] = [plan("mtp"), plan("ngram")];
    let added = |group: &str, key: &str| drafting[group][key].as_f64().unwrap() - free[group][key].as_f64().unwrap();
    assert!(added("tokens_per_s", "expected") < 0.0);
    let layer = 4 * QWEN_LAYER_PARAMETERS;
    assert_eq!(added("memory", "weights"), layer as f64);
    // Each of two passes reads the layer and the tied head. They embed two tokens and one, and the hidden state takes the final norm.
    assert_eq!(added("cost", "weight_bytes"), (2 * (layer + 4 * 320 * WIDTH) + (3 + 1) * 4 * WIDTH) as f64);
}

#[test]
fn a_model_without_the_layer_is_refused_by_name() {
    let refusal =
        |model: &str, options| Compiled::open(model, &with_mtp(options), &mut |_| {}).unwrap_err().to_string();
    let folder = with_layer("glm4_moe", |_| {});
    let plain = compile(&folder.path(), &exact());
    let bundle = folder.file("bundle");
    let unwritten = compile(&folder.path(), &with_mtp(exact())).write_bundle(&bundle).unwrap_err().to_string();
    plain.write_bundle(&bundle).unwrap();
    for (found, words) in [
        (refusal(&path("llama"), exact()), "not supported in a `llama` model, only in qwen3_next"),
        (refusal(&path("qwen3_next"), exact()), "it lacks `mtp.fc.weight`"),
        (refusal(&path("deepseek_v3.gguf"), exact()), "it lacks `blk.3.nextn.eh_proj.weight`"),
        (refusal(bundle.to_str().unwrap(), exact()), "a bundle holds no layer for multi-token prediction"),
        (refusal(&folder.path(), exact().program(plain.text.to_string())), "its `draft layer` and `draft head`"),
        (unwritten, "a bundle holds no layer for multi-token prediction"),
    ] {
        assert!(found.contains(words), "{found}");
    }
}
