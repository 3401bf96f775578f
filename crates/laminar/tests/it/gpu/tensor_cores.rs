//! Products and flash attention on a GPU's tensor cores, at sizes past every tile, slice, page and segment: they follow the
//! CPU's f32 arithmetic, and give the same bits however many rows a pass has.

use laminar::{Backend, CacheFormat, Compiled, EngineNumerics, GpuSettings, Options, Quant, Row, Target};
use laminar_cpu::{CpuDevice, Image, Isa};
use laminar_cuda::CudaDevice;
use laminar_runtime::Runtime;
use serde_json::{Value, json};

use crate::backends::{LAUNCHES, full_size_gpu};
use crate::fixtures::{same_bits, tokens};
use crate::rounding::{BF16, F16, INT8, assert_explained};

const MULTIPROCESSORS: usize = 3;
/// Past the first segment of split-KV attention.
const POSITIONS: usize = 600;
/// The lengths of passes, over and over. Between them they take every shape of product and both ways of attention.
const LENGTHS: [usize; 9] = [1, 5, 20, 50, 1, 150, 9, 284, 2];
/// Every this many positions ask for logits.
const ASKS: usize = 7;

fn logits(backend: &mut dyn Backend, text: &[u32], lengths: &[usize]) -> Vec<Vec<f32>> {
    let mut logits = Vec::new();
    let mut lengths = lengths.iter().cycle();
    let mut start = 0;
    while start < text.len() {
        let end = text.len().min(start + lengths.next().unwrap());
        let rows = Vec::from_iter((start..end).map(|at| Row::new(0, at, text[at]).logits(at % ASKS == 0)));
        backend.pass(&rows).unwrap();
        logits.extend((0..rows.iter().filter(|row| row.logits).count()).map(|n| backend.logits(n).unwrap().to_vec()));
        start = end;
    }
    logits
}

fn check(mut config: Value, options: Options, noises: &[f64]) {
    let multiprocessors = full_size_gpu(MULTIPROCESSORS).facts().multiprocessors;
    // So many panels that each block joins four, and then a short one.
    config["vocab_size"] = (128 * multiprocessors + 40).into();
    config["num_hidden_layers"] = 1.into();
    config["max_position_embeddings"] = POSITIONS.into();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config.json");
    std::fs::write(&file, config.to_string()).unwrap();
    let compile = |numerics| {
        let options = options.clone().numerics(numerics).ctx(POSITIONS).max_rows(300);
        Compiled::open_headers(file.to_str().unwrap(), &options, &mut |_| {}).unwrap().with_random_weights()
    };
    let for_cpu = compile(EngineNumerics::EXACT).certify().unwrap();
    let weights = Image::random(&for_cpu).unwrap();
    let text = tokens(1, POSITIONS, 128 * multiprocessors);
    let mut cpu = Runtime::new(CpuDevice::new(for_cpu, weights.clone(), Isa::best(), None).unwrap());
    let widen = |row: Vec<f32>| Vec::from_iter(row.into_iter().map(f64::from));
    let expected = Vec::from_iter(logits(&mut cpu, &text, &[300]).into_iter().map(widen));

    let compiled = compile(options.numerics);
    let [whole, mixed] = [(LAUNCHES[0], &[300][..]), (LAUNCHES[1], &LENGTHS)].map(|(launch, lengths)| {
        let mut settings = GpuSettings::default();
        settings.launch = launch;
        let certified = compiled.certify_for(Target::Cuda(multiprocessors), 0).unwrap();
        let device = CudaDevice::new(certified, weights.clone(), full_size_gpu(MULTIPROCESSORS), &settings, 1, None);
        logits(&mut Runtime::new(device.unwrap()), &text, lengths)
    });
    assert_explained(&compiled, 1.0, noises, &whole, &expected, &config.to_string());
    assert!(same_bits(&mixed.concat(), &whole.concat()), "{config}");
}

#[test]
#[ignore = "slow"]
fn floats_with_depths_that_end_within_a_unit() {
    let config = json!({ "model_type": "llama", "hidden_size": 160, "intermediate_size": 590,
        "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 80 });
    check(config, Options::default(), &[F16, BF16]);
}

#[test]
#[ignore = "slow"]
fn k_quants_with_heads_of_128() {
    let config = json!({ "model_type": "llama", "hidden_size": 256, "intermediate_size": 768,
        "num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 128 });
    check(config, Options::default().quant(Quant::Q4_K_M), &[F16, INT8]);
}

#[test]
#[ignore = "slow"]
fn an_odd_number_of_blocks_with_a_window_and_heads_of_256() {
    let config = json!({ "model_type": "mistral", "hidden_size": 160, "intermediate_size": 544, "sliding_window": 100,
        "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 256 });
    check(config, Options::default().quant(Quant::Q8_0), &[F16, INT8]);
}

#[test]
#[ignore = "slow"]
fn experts_with_more_rows_than_a_block_takes_at_once() {
    let config = json!({ "model_type": "qwen3_moe", "hidden_size": 128, "intermediate_size": 128, "head_dim": 64,
        "num_attention_heads": 8, "num_key_value_heads": 1, "num_experts": 4, "num_experts_per_tok": 2,
        "moe_intermediate_size": 160 });
    check(config, Options::default(), &[F16, BF16]);
}

#[test]
#[ignore = "slow"]
fn products_that_are_cut_by_depth() {
    let config = json!({ "model_type": "llama", "hidden_size": 1024, "intermediate_size": 128,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64 });
    check(config.clone(), Options::default(), &[F16, BF16]);
    check(config, Options::default().quant(Quant::Q4_K_M), &[F16, INT8]);
}

#[test]
#[ignore = "slow"]
fn fp8_and_integers_that_are_decoded_by_words() {
    let fp8 = json!({ "quant_method": "fp8", "weight_block_size": [128, 128] });
    let awq = json!({ "quant_method": "awq", "bits": 4, "group_size": 128 });
    for (quantization, noise) in [(fp8, BF16), (json!({ "quant_method": "mxfp8" }), BF16), (awq, INT8)] {
        let config = json!({ "model_type": "llama", "hidden_size": 128, "intermediate_size": 1024, "head_dim": 64,
            "num_attention_heads": 2, "num_key_value_heads": 1, "quantization_config": quantization });
        check(config, Options::default(), &[F16, BF16, noise]);
    }
}

#[test]
#[ignore = "slow"]
fn latent_attention_at_its_published_width() {
    let config = json!({ "model_type": "deepseek_v3", "hidden_size": 64, "intermediate_size": 64, "q_lora_rank": null,
        "num_attention_heads": 2, "num_key_value_heads": 2, "kv_lora_rank": 512, "qk_rope_head_dim": 64,
        "qk_nope_head_dim": 32, "v_head_dim": 32 });
    check(config, Options::default(), &[F16, BF16]);
}

#[test]
#[ignore = "slow"]
fn caches_of_8_bits_with_heads_that_end_within_a_chunk() {
    for cache in [CacheFormat::Int8, CacheFormat::Int8Hadamard] {
        let config = json!({ "model_type": "llama", "hidden_size": 64, "intermediate_size": 64,
            "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 80 });
        let mut options = Options::default();
        options.numerics.cache = cache;
        check(config, options, &[INT8, BF16]);
    }
}
