//! What is particular to the wgpu back end. The suites of every back end run on it under `LAMINAR_DEVICES=wgpu`.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use laminar::{Backend, CacheFormat, Costs, Model, Options, Quant, Row, Target};
use laminar_check::{Certified, certify};
use laminar_cpu::Weights;
use laminar_formats::{Format, Storage};
use laminar_ir::{EngineNumerics, Graphs, Layout, Packing};
use laminar_runtime::Runtime;
use laminar_wgpu::{Adapter, AdapterSettings, Features, Loading, WgpuDevice, shaders_of};
use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use crate::fixtures::{FAMILIES, assert_close, compile, exact, families, golden, path, same_bits};

/// The adapter that the suites share, so that each shader is compiled once.
pub static ADAPTER: LazyLock<Arc<Adapter>> = LazyLock::new(|| open(|_| {}));

fn open(change: impl FnOnce(&mut AdapterSettings)) -> Arc<Adapter> {
    let mut settings = AdapterSettings::from_env(true).unwrap();
    change(&mut settings);
    Adapter::open(&settings).unwrap().expect("these tests need an adapter, such as lavapipe")
}

pub fn device(
    adapter: &Arc<Adapter>,
    certified: Certified,
    weights: Weights,
    capacity: u64,
    costs: Option<Costs>,
) -> WgpuDevice {
    let costs = || Ok(costs.expect("the model fits"));
    let loading =
        Loading { features: adapter.facts().features, capacity, threads: 2, costs: &costs, progress: &|_| {} };
    WgpuDevice::new(certified, weights, adapter.clone(), &loading).unwrap()
}

fn lowered(model: &str, options: &Options) -> Certified {
    compile(model, options).certify_for(Target::Wgpu(2), 0).unwrap()
}

fn load_within(adapter: &Arc<Adapter>, model: &str, options: &Options, capacity: u64, costs: Option<Costs>) -> Runtime {
    let checkpoint = compile(model, options).checkpoint;
    Runtime::new(device(adapter, lowered(model, options), Weights::Checkpoint(&checkpoint), capacity, costs))
}

fn logits(adapter: &Arc<Adapter>, model: &str, options: &Options, tokens: &[u32]) -> Vec<Vec<f32>> {
    laminar_engine::logits(&mut load_within(adapter, model, options, u64::MAX, None), tokens, options.max_rows).unwrap()
}

#[test]
#[ignore = "needs an adapter"]
fn every_family_gives_the_golden_logits_from_split_buffers() {
    const BANK_BYTES: u64 = 128 << 10;
    let adapter = open(|settings| settings.max_buffer_bytes = BANK_BYTES);
    let options = exact().max_rows(9).ctx(512);
    let check = |family: &&str| {
        let golden = golden(family);
        let layout = lowered(&path(family), &options).layout().clone();
        assert!(layout.weight_bytes() > BANK_BYTES, "{family} fits one buffer");
        assert_close(&logits(&adapter, &path(family), &options, &golden.tokens), &golden.logits, family);
    };
    families().iter().for_each(check);
}

/// A layer's caches are larger than a buffer here, so pages, rings and copies all cross from one to the next.
#[test]
#[ignore = "needs an adapter"]
fn neither_the_size_of_buffers_nor_that_of_submissions_changes_a_bit() {
    let small = open(|settings| {
        settings.max_buffer_bytes = 32 << 10;
        settings.max_submission_macs = 20_000;
    });
    for family in ["gpt_oss", "qwen3_5"] {
        let options = Options::default().max_rows(5).ctx(320);
        let tokens = crate::fixtures::tokens(1, 300, 320);
        let [expected, found] = [&*ADAPTER, &small].map(|adapter| logits(adapter, &path(family), &options, &tokens));
        assert!(same_bits(&expected.concat(), &found.concat()), "{family}");
    }
}

#[test]
#[ignore = "needs an adapter"]
fn a_model_that_does_not_fit_is_split_with_the_cpu() {
    let free = Costs {
        latency: 0.0,
        up: 0.0,
        down: 0.0,
        gpu_gemm: 0.0,
        gpu_direct: 0.0,
        gpu_col: 0.0,
        cpu_gemm: 0.0,
        cpu_conv: 0.0,
        cpu_act: 0.0,
        gpu_act: 0.0,
    };
    for family in ["gpt_oss", "qwen3_5"] {
        let golden = golden(family);
        let options = exact().max_rows(9).ctx(64);
        let layout = lowered(&path(family), &options).layout().clone();
        // The stages that are offloaded run on the CPU, and then on the GPU.
        for costs in [Costs { up: 1.0, ..free }, Costs { latency: 1.0, ..free }] {
            let capacity = layout.bytes - layout.weight_bytes() / 2;
            let mut backend = load_within(&ADAPTER, &path(family), &options, capacity, Some(costs));
            assert!(!backend.is_invariant());
            assert_close(&laminar_engine::logits(&mut backend, &golden.tokens, 9).unwrap(), &golden.logits, family);
        }
    }
}

#[test]
#[ignore = "needs an adapter"]
fn a_lost_device_is_an_error_in_every_later_pass() {
    let adapter = open(|_| {});
    let mut backend = load_within(&adapter, &path("llama"), &exact().ctx(64), u64::MAX, None);
    let rows = [Row::new(0, 0, 1).logits(true)];
    backend.pass(&rows).unwrap();
    adapter.lose();
    for _ in 0..2 {
        let error = backend.pass(&rows).unwrap_err().to_string();
        assert!(error.contains("was lost") && error.ends_with("load the model again"), "{error}");
    }
}

#[test]
#[ignore = "needs an adapter"]
fn a_software_driver_is_taken_only_by_name() {
    let golden = golden("llama");
    let facts = ADAPTER.facts();
    let mut named = Model::load(&path("llama"), &exact().device(laminar::Device::Wgpu)).unwrap();
    assert_eq!(named.device(), facts.name);
    assert_close(&named.logits(&golden.tokens, 16).unwrap(), &golden.logits, "llama");
    if facts.is_software {
        let automatic = Model::load(&path("llama"), &exact()).unwrap();
        assert!(!automatic.device().contains(&facts.name), "{}", automatic.device());
    }
}

#[test]
fn what_wgpu_cannot_do_is_refused_by_name() {
    let refusal = |more: &[&str], name: &str, value: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_laminar"));
        command.args(["run", &path("llama"), "Hello", "--device", "wgpu"]).args(more).env(name, value);
        let output = command.output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    for (more, name, value, expected) in [
        (&[][..], "WGPU_ADAPTER_NAME", "no such card", "no adapter for Metal, Vulkan or DirectX 12"),
        (&[], "LAMINAR_WGPU_WITHOUT", "dots,warps", "warps"),
        (&["--tp", "2"], "WGPU_ADAPTER_NAME", "", "tensor parallelism"),
    ] {
        let message = refusal(more, name, value);
        assert!(message.contains(expected), "{message}");
    }
}

/// Translates `source` for Metal, and for DirectX unless it has cooperative matrices, which that lacks.
fn translate(source: &str) {
    let module =
        naga::front::wgsl::parse_str(source).unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let validated = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let info = validated.unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
    let for_metal = msl::Options { lang_version: (3, 0), ..Default::default() };
    let (_, translated) = msl::write_string(&module, &info, &for_metal, &Default::default()).unwrap();
    assert!(translated.entry_point_names[0].is_ok(), "{:?}", translated.entry_point_names);
    if !source.contains("coop_mat") {
        let immediates_target = Some(hlsl::BindTarget { space: 1, ..Default::default() });
        let for_directx =
            hlsl::Options { shader_model: hlsl::ShaderModel::V6_4, immediates_target, ..Default::default() };
        let translated = hlsl::Writer::new(&mut String::new(), &for_directx, &Default::default())
            .write(&module, &info, None)
            .unwrap();
        assert!(translated.entry_point_names[0].is_ok(), "{:?}", translated.entry_point_names);
    }
}

/// A program that is only an embedding and a product, both in `format`.
fn with_matrices_in(format: Format) -> Certified {
    let text = "laminar 1
        embedding {\ninput tokens[1]\nconst table[32, 256]\nx[256] = embed(tokens, table)\n}
        head {\ninput x[256]\nconst w[32, 256]\nlogits[32] = matmul(x, w)\n}";
    let graphs = Graphs::lift(&text.parse().unwrap(), &|_| Storage::Unplaced).unwrap();
    let numerics = EngineNumerics::FAST;
    let packing = Packing::new(None, numerics.activations);
    let program = laminar_compile::compile(&graphs, &|_| Ok(format), Target::Wgpu(2), packing, 1).unwrap();
    let layout = Layout::with_formats(numerics, &program, &|_| format, 1, 1).unwrap();
    certify(&graphs, program, layout).unwrap()
}

#[test]
#[ignore = "slow"]
fn every_shader_translates_to_metal_and_hlsl() {
    let [apple, amd] = [(32, 8), (64, 16)].map(|(subgroup_size, matrix_side)| Features {
        subgroup_size,
        packed_dots: true,
        matrix_side,
    });
    let mut sources = BTreeSet::new();
    let mut add = |model: &str, options: &Options, features, bank_bytes| {
        sources.extend(shaders_of(&lowered(model, &options.clone().ctx(512)), features, bank_bytes).unwrap());
    };
    for family in FAMILIES {
        add(&path(family), &Options::default(), apple, 1 << 30);
    }
    let mut hadamard = Options::default().quant(Quant::Q4_0);
    hadamard.numerics.cache = CacheFormat::Int8Hadamard;
    add(&path("qwen4"), &hadamard, Features::default(), 128 << 10);
    add(&path("deepseek_v4_packed"), &exact(), amd, 1 << 30);
    add(&path("llama"), &Options::default(), amd, 1 << 30);
    for format in Format::ALL.iter().filter(|format| format.is_supported()) {
        sources.extend(shaders_of(&with_matrices_in(*format), amd, 1 << 30).unwrap());
    }
    assert!(sources.iter().any(|source| source.contains("coop_mat16x16")));
    sources.iter().for_each(|source| translate(source));
}
