//! What is particular to the GPU: its launches, models that do not fit it, and the choice of a device.

#[cfg(target_os = "linux")]
mod driver;
mod known_answers;
mod lowering;
mod machine_code;
mod picks;
mod tensor_cores;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use laminar::Layout;
use laminar::plan::Fact;
use laminar::{
    Backend, CacheFormat, Card, Costs, Device, Error, GpuError, GpuSettings, Model, Options, Planner, Prompt,
    Provenance, Quant, Request, Row, Sampling, Serving, Target, Weights,
};
use laminar_cuda::Gpu;
use laminar_emulator::Emulator;
use laminar_engine::{OpenGpu, logits};
use laminar_runtime::{CacheEdit, Runtime, StateSlot};

use crate::backends::{LAUNCHES, check_ports, cuda_device, gpu, on_gpu, program_with_ports, share_prefix};
use crate::command::{Outcome, command, laminar};
use crate::fixtures::{assert_close, compile, exact, golden, path, same_bits};
use crate::rounding::{INT8, assert_explained, gain};

/// A window, experts with sinks, a DeltaNet and latent attention: between them, every kernel.
const COVERING_FAMILIES: [&str; 4] = ["gemma3", "gpt_oss", "qwen3_5_moe", "deepseek_v3"];

fn settings(change: impl FnOnce(&mut GpuSettings)) -> GpuSettings {
    let mut settings = GpuSettings::default();
    change(&mut settings);
    settings
}

/// Settings that leave `memory` bytes of the layout on the GPU, and place the other stages by `costs`.
pub fn offloading(memory: u64, costs: Costs) -> GpuSettings {
    let mut settings = GpuSettings::default();
    settings.memory = Some(memory);
    settings.costs = Some(costs);
    settings
}

fn emulator() -> Emulator {
    Emulator::new(3, 64, 1 << 30)
}

#[test]
fn both_launches_give_the_golden_logits_in_the_same_bits() {
    for family in COVERING_FAMILIES {
        let golden = golden(family);
        let [graph, single] = LAUNCHES.map(|launch| {
            let mut backend = on_gpu(gpu(3), &path(family), &exact(), &settings(|it| it.launch = launch));
            logits(&mut backend, &golden.tokens, 5).unwrap()
        });
        assert_close(&graph, &golden.logits, family);
        assert!(same_bits(&graph.concat(), &single.concat()), "{family}");
    }
}

#[test]
fn a_pass_is_one_replay_or_one_kernel() {
    for (launch, expected) in LAUNCHES.into_iter().zip([[3, 0, 0], [0, 3, 3]]) {
        let gpu = emulator();
        let settings = settings(|it| it.launch = launch);
        let counts = gpu.counts();
        logits(&mut on_gpu(Box::new(gpu), &path("gemma3"), &exact(), &settings), &[1, 2, 3], 1).unwrap();
        assert_eq!(
            [&counts.replays, &counts.launches, &counts.cooperative_launches].map(|it| it.load(Relaxed)),
            expected
        );
    }
}

#[test]
#[ignore = "slow"]
fn blocks_as_large_as_a_real_gpus_give_the_golden_logits() {
    for (family, launch) in COVERING_FAMILIES.into_iter().zip(LAUNCHES.into_iter().cycle()) {
        let golden = golden(family);
        let gpu = Box::new(Emulator::new(9, 256, 1 << 30));
        let mut backend = on_gpu(gpu, &path(family), &exact(), &settings(|it| it.launch = launch));
        assert_close(&logits(&mut backend, &golden.tokens, 16).unwrap(), &golden.logits, family);
    }
}

#[test]
fn of_the_products_of_floats_only_a_router_s_stays_off_the_tensor_cores() {
    let gpu = emulator();
    let sources = gpu.sources();
    on_gpu(Box::new(gpu), &path("qwen3_moe"), &Options::default(), &GpuSettings::default());
    let source = sources.lock().unwrap().concat();
    // A product's last two arguments say how its input is held, and whether it takes the tensor cores.
    let count = |call: &str| source.matches(call).count();
    assert_eq!([count("{ matmul<BF16, 64, AS_F32, false>"), count("{ matmul<BF16, 64, AS_BF16, true>")], [1, 1]);
    assert!(count("{ experts<BF16, 64, AS_BF16, true,") == 1 && count("{ flash_attention<") == 1);
}

/// Free but for a byte's upload and a multiply-add on the CPU.
pub fn costs(up: f64, cpu_gemm: f64) -> Costs {
    Costs {
        latency: 0.0,
        up,
        down: 0.0,
        gpu_gemm: 0.0,
        gpu_direct: 0.0,
        gpu_col: 0.0,
        cpu_gemm,
        cpu_conv: 0.0,
        cpu_act: 0.0,
        gpu_act: 0.0,
    }
}

#[test]
fn a_split_model_gives_the_golden_logits_wherever_its_stages_run() {
    for family in COVERING_FAMILIES {
        let golden = golden(family);
        let options = exact().ctx(64).max_rows(16).sequences(2);
        let whole = on_gpu(gpu(3), &path(family), &options, &GpuSettings::default());
        let layout = whole.layout();
        // Never on the GPU, always, and only with several rows.
        for costs in [costs(1.0, 0.0), costs(0.0, 1.0), costs(1.0, 0.5)] {
            let memory = layout.pool.address + layout.pool.page + layout.region - layout.weight_bytes() / 3;
            let settings = offloading(memory, costs);
            let device = cuda_device(gpu(3), &path(family), &options, &settings);
            assert!(!device.placement().host_tensors.is_empty() && device.placement().device_bytes <= memory);
            let mut backend = Runtime::new(device);
            for rows in [1, 16] {
                let what = format!("{family}, {rows} rows, {costs:?}");
                assert_close(&logits(&mut backend, &golden.tokens, rows).unwrap(), &golden.logits, &what);
            }
        }
    }
}

#[test]
fn the_cpu_and_the_gpu_read_each_other_s_rounded_activations_and_state() {
    for family in ["llama", "qwen3_5"] {
        let golden = golden(family);
        let mut options = Options::default().quant(Quant::Q8_0).ctx(64).max_rows(16);
        options.numerics.cache = CacheFormat::Int8Hadamard;
        let layout = on_gpu(gpu(3), &path(family), &options, &GpuSettings::default()).layout().clone();
        let memory = layout.pool.address - layout.weight_bytes() / 3;
        let settings = offloading(memory, costs(1.0, 0.0));
        let device = cuda_device(gpu(3), &path(family), &options, &settings);
        assert!(!device.placement().host_tensors.is_empty());
        let mut backend = Runtime::new(device);
        let found = logits(&mut backend, &golden.tokens, 5).unwrap();
        let compiled = compile(&path(family), &options);
        assert_explained(&compiled, gain(family), &[INT8, INT8, INT8], &found, &golden.logits, family);
    }
}

#[test]
fn experts_leave_the_gpu_first_and_come_back_only_for_many_rows() {
    let model = path("gpt_oss");
    let options = exact().ctx(64).max_rows(32);
    let layout = on_gpu(Box::new(emulator()), &model, &options, &GpuSettings::default()).layout().clone();
    let gpu = emulator();
    let memory = layout.pool.address - layout.weight_bytes() / 8;
    let counts = gpu.counts();
    let settings = offloading(memory, costs(1.0, 1.0));
    let device = cuda_device(Box::new(gpu), &model, &options, &settings);
    let away: Vec<_> = device.placement().host_tensors.iter().map(|tensor| &layout.tensors[*tensor]).collect();
    assert!(away.len() > 2 && away.iter().all(|tensor| tensor.name.contains("experts")), "{away:?}");
    let mut backend = Runtime::new(device);
    let bytes: u64 = away.iter().map(|tensor| tensor.bytes).sum();
    // A weight is 2 bytes, and a row multiplies by at most half of the experts: the upload pays from some rows on.
    let [one, many] = [1, 32].map(|rows| {
        let before = counts.bytes_uploaded.load(Relaxed);
        logits(&mut backend, &vec![1; rows], rows).unwrap();
        counts.bytes_uploaded.load(Relaxed) - before
    });
    assert!(one < bytes / 2 && many >= bytes, "{one} and {many} of {bytes}");
}

#[test]
fn sequences_past_the_gpu_are_in_host_memory_as_planned() {
    let model = path("gemma3");
    let golden = golden("gemma3");
    let options = exact().sequences(5).ctx(512).max_rows(16);
    let compiled = compile(&model, &options);
    let certified = compiled.certify_for(Target::Cuda(3), 0).unwrap();
    let Layout { pool, region, .. } = *certified.layout();
    // A sequence has 8 pages. There is room for two sequences, and for 3 pages more.
    let memory = pool.address + 2 * region + 19 * pool.page;
    let gpu = emulator();
    let counts = gpu.counts();
    let device = cuda_device(Box::new(gpu), &model, &options, &settings(|it| it.memory = Some(memory)));

    let mut card = Card::find("h100-sxm").unwrap();
    card.multiprocessors = Some(3);
    card.on_chip_mib = None;
    card.memory_gib.value = memory as f64 / f64::from(1 << 30);
    card.usable_share = Some(Fact::new(1.0, Provenance::Assumed, "all"));
    card.host_memory_gib = Some(Fact::new(1.0, Provenance::Assumed, "plenty"));
    let mut deployment = Serving::new(5, 512);
    deployment.weights = Weights::Loaded;
    let planner = Planner::new(&compiled.graphs, certified.program(), certified.layout(), None, 512);
    let planned = planner.cost(&card, &deployment).unwrap().host_sequences;
    assert_eq!((device.placement().host_sequences, planned), (3, 3));
    assert_eq!(counts.bytes_on_host.load(Relaxed), 3 * region + 21 * pool.page);

    // A prefix moves from the GPU to the host, and goes on there, since other sequences have the GPU's other pages.
    let mut backend = Runtime::new(device);
    let last = golden.tokens.len() - 1;
    logits(&mut backend, &golden.tokens[..last], 16).unwrap();
    (0..18).for_each(|page| backend.edit_cache(CacheEdit::Allocate { sequence: 1 + page / 8 }).unwrap());
    share_prefix(&mut backend, 4, 0, StateSlot::Live(0), last);
    backend.pass(&[Row::new(4, last, golden.tokens[last]).logits(true)]).unwrap();
    assert_eq!(backend.sequences().pages().table(4), [19]);
    assert_close(&[backend.logits(0).unwrap().to_vec()], &golden.logits[last..], "on the host");
}

type Open = fn() -> Box<dyn Gpu>;

fn start(options: Options, open: Open) -> Result<Model, Error> {
    Model::with_gpus(compile(&path("gemma3"), &options), &(Arc::new(move |_| Ok(open())) as _))
}

#[test]
fn a_gpu_that_gives_known_answers_is_used_and_writes_what_the_cpu_does() {
    let request = Request::new(Prompt::Raw("the cat".into())).sampling(Sampling::greedy()).limit(12);
    let [cpu, auto] = [Device::Cpu, Device::Auto].map(|device| {
        let mut model = start(exact().device(device).threads(2), || gpu(3)).unwrap();
        let text = model.generate(&request).unwrap().collect::<Result<String, _>>().unwrap();
        (model.device().to_owned(), text)
    });
    assert_eq!((&*cpu.0, &auto.0, &auto.1), ("2 threads", &gpu(3).facts().name, &cpu.1));
}

#[test]
fn a_lone_answer_is_never_put_in_host_memory() {
    let mut options = exact().sequences(3).ctx(512).max_rows(16).cache_tokens(3 * 512).device(Device::Cuda);
    let layout = compile(&path("gemma3"), &options).certify_for(Target::Cuda(3), 0).unwrap().layout().clone();
    options.gpu.memory = Some(layout.pool.address + layout.region + 9 * layout.pool.page);
    let mut model = start(options, || Box::new(emulator())).unwrap();
    assert_eq!(model.device(), "emulator, 2 sequences in host memory, 15 pages in host memory");
    for first in 0..12 {
        assert!(
            model.generate(&Request::new(Prompt::Tokens(vec![first])).limit(1)).unwrap().all(|piece| piece.is_ok())
        );
    }
    assert_eq!(model.cache_usage().cached, 9, "unused prefixes must give up the GPU's pages");
    assert_eq!([0, 1, 2].map(|sequence| model.backend().sequences().reached(sequence)), [1, 0, 0]);
}

#[test]
fn the_default_context_is_what_fits_the_gpu() {
    let copy = crate::scratch::Scratch::of("gemma3");
    copy.set("config.json", "max_position_embeddings", 1_000_000.into());
    let mut options = exact().sequences(2).threads(3).device(Device::Cuda);
    options.gpu.memory = Some(64 << 20);
    let open = |_| Ok(Box::new(emulator()) as Box<dyn Gpu>);
    let model = Model::with_gpus(compile(&copy.path(), &options), &(Arc::new(open) as _)).unwrap();
    let layout = model.layout();
    assert_eq!((model.device(), model.context_limit()), ("emulator", laminar::ContextLimit::Memory));
    assert!(layout.ctx > 4096 && (62 << 20..=64 << 20).contains(&layout.bytes), "{} in {}", layout.ctx, layout.bytes);
}

#[test]
fn a_gpu_that_is_wrong_or_too_small_is_passed_over_with_the_reason_or_refused() {
    let wrong = || Box::new(emulator().miscompiling("squares / WIDTH", "squares / 2 / WIDTH")) as Box<dyn Gpu>;
    let mut small = exact();
    small.gpu.memory = Some(1000);
    let cases: [(_, Open, _); 2] =
        [(exact(), wrong, "known answer wrong"), (small, || Box::new(emulator()), "1000 bytes")];
    for (options, open, cause) in cases {
        let model = start(options.clone().threads(2), open).unwrap();
        assert!(model.device().starts_with("2 threads (no GPU: ") && model.device().contains(cause), "{model:?}");
        let refusal = start(options.device(Device::Cuda), open).unwrap_err().to_string();
        assert!(refusal.starts_with("cannot use a GPU: ") && refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn with_no_gpu_in_sight_cuda_is_refused_and_auto_says_why() {
    let model = path("llama");
    let run = |device| -> Outcome {
        let mut command = command(&["run", &model, "--raw", "-p", "a", "-n", "1", "--device", device]);
        command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap().into()
    };
    run("cuda").refused(&["cannot use a GPU"]);
    assert!(run("auto").ok().stderr.contains("(no GPU: "));
    let missing: OpenGpu = Arc::new(|_| Err(GpuError::Missing { library: "NVRTC", remedy: "install it" }));
    let refusal = Model::with_gpus(compile(&model, &exact().device(Device::Cuda)), &missing).unwrap_err();
    assert_eq!(refusal.to_string(), "cannot use a GPU: NVRTC is not installed; install it");
}

#[test]
fn a_config_alone_can_be_timed() {
    let config = format!("{}/config.json", path("qwen3_5_moe"));
    let report = laminar(&["bench", &config, "--random-weights", "--prompt", "8", "--generate", "2", "--json"]).json();
    assert!(report["generate_tokens_per_s"].as_f64().unwrap() > 0.0, "{report}");
}

#[test]
#[ignore = "slow"]
fn calibration_makes_a_measured_card_of_the_gpu() {
    let measured =
        laminar_engine::calibrate_on(laminar::Device::Cuda, Some(&(Arc::new(|_| Ok(gpu(3))) as _)), 2, Duration::ZERO)
            .unwrap();
    measured.costs.check().unwrap();
    let card = Card::parse(&measured.card.to_string(), "the card").unwrap();
    assert_eq!(card.name, Card::LOCAL_GPU);
    assert!(card.facts().all(|(_, fact)| fact.provenance == Provenance::Measured && fact.value > 0.0));
}

#[test]
fn inputs_and_outputs_cross_to_the_gpu_and_to_offloaded_stages() {
    let model = path("llama");
    let options = exact().ctx(64).max_rows(16).program(program_with_ports("llama"));
    let mut whole = on_gpu(gpu(3), &model, &options, &GpuSettings::default());
    check_ports(&mut whole, "llama");
    let memory = whole.layout().pool.address - whole.layout().weight_bytes() / 3;
    let device = cuda_device(gpu(3), &model, &options, &offloading(memory, costs(1.0, 0.0)));
    assert!(!device.placement().host_tensors.is_empty());
    check_ports(&mut Runtime::new(device), "llama");
}

#[test]
fn layer_norm_and_learned_positions_match_the_reference() {
    // A warp takes each group of 32, and the whole block the row of 320.
    let values = |len: usize, step: f32| format!("{:?}", Vec::from_iter((0..len).map(|i| 1.0 - step * (i % 7) as f32)));
    let program = format!(
        "laminar 1
        embedding {{
            input tokens[1]
            input positions[1]
            const table[8, 320] = {}
            by_token[320] = embed(tokens, table)
            by_position[320] = embed(positions, table)
            x[320] = mul(by_token, by_position)
        }}
        layer 0 {{
            input x[320]
            const gains[32] = {}
            y[320] = layer_norm(x, gains, eps=1e-5)
            add_to(x, y)
        }}
        head {{
            input x[320]
            const wide_gains[320] = {}
            const bias[320] = {}
            raised[320] = shift(x, by=100.0)
            logits[320] = layer_norm(raised, wide_gains, bias, eps=1e-5)
        }}",
        values(8 * 320, 0.3),
        values(32, 0.1),
        values(320, 0.05),
        values(320, 0.4),
    );
    let options = exact().ctx(8).max_rows(8).program(program);
    let tokens = [5, 2, 2, 7, 0, 1];
    let expected = compile(&path("llama"), &options).reference_logits(&tokens).unwrap();
    let mut backend = on_gpu(gpu(3), &path("llama"), &options, &GpuSettings::default());
    assert_close(&logits(&mut backend, &tokens, 4).unwrap(), &expected, "LayerNorm");
}
