//! Every block format runs, on models whose matrices are random blocks of it.

use std::collections::BTreeSet;

use half::f16;
use laminar::{Format, Options, Quant};
use tempfile::NamedTempFile;

use crate::backends::{Device, for_each_model};
use crate::command::laminar;
use crate::fixtures::{assert_close, compile, exact, same_bits, tokens};
use crate::rounding::{F16, INT8, assert_explained, assert_follows_the_reference};

/// Each block format, with its ggml type and the places in a block of its scale and of its min.
const BLOCKS: [(Format, u32, usize, Option<usize>); 26] = [
    (Format::Q8_0, 8, 0, None),
    (Format::Q4_0, 2, 0, None),
    (Format::Q4_1, 3, 0, Some(2)),
    (Format::Q5_0, 6, 0, None),
    (Format::Q5_1, 7, 0, Some(2)),
    (Format::Q2_K, 10, 80, Some(82)),
    (Format::Q3_K, 11, 108, None),
    (Format::Q4_K, 12, 0, Some(2)),
    (Format::Q5_K, 13, 0, Some(2)),
    (Format::Q6_K, 14, 208, None),
    (Format::IQ4_NL, 20, 0, None),
    (Format::IQ4_XS, 23, 0, None),
    (Format::Mxfp4, 39, 0, None),
    (Format::IQ1_S, 19, 0, None),
    (Format::IQ1_M, 29, 48, None),
    (Format::IQ2_XXS, 16, 0, None),
    (Format::IQ2_XS, 17, 0, None),
    (Format::IQ2_S, 22, 0, None),
    (Format::IQ3_XXS, 18, 0, None),
    (Format::IQ3_S, 21, 0, None),
    (Format::TQ1_0, 34, 52, None),
    (Format::TQ2_0, 35, 64, None),
    (Format::Q1_0, 41, 0, None),
    (Format::Q2_0, 42, 0, None),
    (Format::Nvfp4, 40, 0, None),
    (Format::Q8_K, 15, 0, None),
];
/// The last has a number that only a fork of llama.cpp gives out.
const OTHERS: [(Format, u32); 4] = [(Format::F32, 0), (Format::F16, 1), (Format::Bf16, 30), (Format::U8, 141)];

const WIDTH: usize = 256;
/// Ends within the first half of a panel.
const VOCAB: usize = 75;

/// `len` random weights, with a mean near zero and about the given spread.
fn random(format: Format, seed: u64, len: usize, spread: f32) -> Vec<u8> {
    let mut bytes: Vec<_> = tokens(seed, format.bytes(len as u64) as usize, 256).iter().map(|&x| x as u8).collect();
    if format.is_float() {
        let values: Vec<_> = bytes[..len].iter().map(|&byte| (f32::from(byte) - 127.5) / 74.0 * spread).collect();
        format.encode(&values, &mut bytes);
    }
    let Some(&(_, _, scale_at, min_at)) = BLOCKS.iter().find(|row| row.0 == format) else { return bytes };
    let mut values = vec![0.0; format.block_len()];
    for block in bytes.chunks_exact_mut(format.block_bytes()) {
        let sign = if block[5] % 2 == 0 { 1.0 } else { -1.0 };
        // Sets the block's factors, and gives the mean and the size of its weights.
        let mut set = |scale: f32, min: f32| {
            match format {
                Format::Mxfp4 => block[0] = (128.0 + scale.abs().log2()).round() as u8,
                // Four scales with an exponent of four bits, whose bias is 7, and a mantissa that stays random.
                Format::Nvfp4 => {
                    let exponent = (7.0 + scale.abs().log2()).round() as u8;
                    block[..4].iter_mut().for_each(|byte| *byte = exponent << 3 | *byte & 7);
                }
                // The scale is spread over the top four bits of four 16-bit words.
                Format::IQ1_M => {
                    for (word, shift) in block[scale_at..].chunks_exact_mut(2).zip([0, 4, 8, 12]) {
                        word[1] = word[1] & 15 | ((f16::from_f32(scale).to_bits() >> shift) as u8) << 4;
                    }
                }
                Format::Q8_K => block[..4].copy_from_slice(&scale.to_le_bytes()),
                _ => block[scale_at..][..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes()),
            }
            min_at.inspect(|at| block[*at..][..2].copy_from_slice(&f16::from_f32(min).to_le_bytes()));
            format.decode(block, &mut values);
            let mean = |power| values.iter().map(|value| value.powi(power)).sum::<f32>() / values.len() as f32;
            (mean(1), mean(2).sqrt())
        };
        let min = min_at.map_or(0.0, |_| -set(1.0, 0.0).0 / set(0.0, 1.0).0);
        let scale = sign * spread / set(1.0, min).1;
        set(scale, scale * min);
    }
    bytes
}

/// A GGUF file of the llama family, whose `n`th matrix has the format `format(n)`.
pub fn model(layers: usize, inner: usize, format: impl Fn(usize) -> Format) -> NamedTempFile {
    let mut matrices = vec![("token_embd".to_owned(), VOCAB, WIDTH), ("output".to_owned(), VOCAB, WIDTH)];
    let mut norms = vec!["output_norm".to_owned()];
    for layer in 0..layers {
        let attention = [("attn_q", WIDTH, WIDTH), ("attn_k", 64, WIDTH), ("attn_v", 64, WIDTH)];
        let rest = [("attn_output", WIDTH, WIDTH), ("ffn_gate", inner, WIDTH), ("ffn_up", inner, WIDTH)];
        let all = attention.into_iter().chain(rest).chain([("ffn_down", WIDTH, inner)]);
        matrices.extend(all.map(|(name, rows, cols)| (format!("blk.{layer}.{name}"), rows, cols)));
        norms.extend(["attn_norm", "ffn_norm"].map(|name| format!("blk.{layer}.{name}")));
    }
    let norms = norms.into_iter().map(|name| (name, Format::F32, vec![WIDTH], 1f32.to_le_bytes().repeat(WIDTH)));
    let matrices = matrices.into_iter().enumerate().map(|(n, (name, rows, cols))| {
        (name, format(n), vec![cols, rows], random(format(n), n as u64, rows * cols, (cols as f32).sqrt().recip()))
    });
    let tensors: Vec<_> = norms.chain(matrices).collect();

    let long = |number: usize| (number as u64).to_le_bytes();
    let string = |text: &str| [&long(text.len()), text.as_bytes()].concat();
    let key = |name: &str, kind: u32, value: &[u8]| [&string(name), &kind.to_le_bytes()[..], value].concat();
    let keys = [
        key("general.architecture", 8, &string("llama")),
        key("llama.block_count", 10, &long(layers)),
        key("llama.context_length", 10, &long(64)),
        key("llama.embedding_length", 10, &long(WIDTH)),
        key("llama.feed_forward_length", 10, &long(inner)),
        key("llama.attention.head_count", 10, &long(4)),
        key("llama.attention.head_count_kv", 10, &long(1)),
        key("llama.attention.layer_norm_rms_epsilon", 6, &1e-6f32.to_le_bytes()),
    ];
    let mut header = [&b"GGUF\x03\0\0\0"[..], &long(tensors.len()), &long(keys.len()), &keys.concat()].concat();
    let mut data = Vec::new();
    for (name, format, axes, bytes) in tensors {
        let (_, kind) = BLOCKS.iter().map(|row| (row.0, row.1)).chain(OTHERS).find(|row| row.0 == format).unwrap();
        let shape: Vec<_> = axes.iter().flat_map(|&axis| long(axis)).collect();
        header.extend(key(&format!("{name}.weight"), axes.len() as u32, &shape));
        header.extend(kind.to_le_bytes().into_iter().chain(long(data.len())));
        data.extend(bytes);
        data.resize(data.len().next_multiple_of(32), 0);
    }
    header.resize(header.len().next_multiple_of(32), 0);
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, [header, data].concat()).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

/// Holds both numerics to the reference, and to the same bits however the rows are cut into passes.
fn check(file: &NamedTempFile, what: &str) {
    let model = path(file);
    let tokens = tokens(1, 23, VOCAB);
    let compiled = compile(model, &exact());
    let expected = compiled.reference_logits(&tokens).unwrap();
    for device in Device::all() {
        let what = format!("{what} on {device:?}");
        let [exact, fast] = [exact(), Options::default()].map(|options| {
            let whole = device.logits(model, &options.clone().threads(1), &tokens);
            let mut backend = device.load(model, &options.threads(3));
            for chunk in [1, 2, 7, 12] {
                let found = laminar_engine::logits(&mut *backend, &tokens, chunk).unwrap();
                assert!(same_bits(&found.concat(), &whole.concat()), "{what}: {chunk} rows a pass");
            }
            whole
        });
        assert_close(&exact, &expected, &what);
        assert_explained(&compiled, 1.0, &[F16, INT8], &fast, &expected, &what);
    }
}

#[test]
fn every_block_format_follows_the_reference_and_is_invariant() {
    for_each_model(BLOCKS, |(format, ..)| {
        // More than one block of 256, and for small blocks not a whole number of those.
        check(&model(1, WIDTH + format.block_len(), |_| format), &format.to_string());
    });
}

#[test]
fn layers_that_mix_formats_are_one_kind() {
    let floats = [Format::F32, Format::F16, Format::Bf16];
    // Layers have seven matrices, so each of them is floats in one layer and blocks in the next.
    for blocks in BLOCKS.chunks(13) {
        let file = model(4, WIDTH, |n| if n % 2 == 0 { floats[n / 2 % 3] } else { blocks[n / 2 % blocks.len()].0 });
        assert_eq!(compile(path(&file), &Options::default()).program.kinds.len(), 1);
        check(&file, "mixed formats");
    }
}

#[test]
fn k_recipes_take_small_blocks_only_where_rows_need_them() {
    use Format::{Q4_K, Q5_0, Q6_K, Q8_0};
    let file = model(4, WIDTH + 32, |_| Format::Bf16);
    for (quant, output, wide, narrow) in [(Quant::Q6_K, Q6_K, Q6_K, Q8_0), (Quant::Q4_K_M, Q6_K, Q4_K, Q5_0)] {
        let compiled = compile(path(&file), &exact().quant(quant));
        let formats = |end: &str| -> BTreeSet<_> {
            let named = compiled.layout.tensors.iter().filter(|tensor| tensor.name.ends_with(end));
            named.map(|tensor| tensor.format).collect()
        };
        assert_eq!((formats(".output"), formats(".up")), ([output].into(), [wide].into()));
        assert!(formats(".down").contains(&narrow) && formats(".down").is_subset(&[narrow, Q8_0].into()));
        assert_eq!(formats("_norm"), [Format::F32].into());
    }
}

/// The fixtures' rows are too narrow for the blocks of 256 that these recipes prefer.
#[test]
fn k_recipes_follow_the_reference_on_the_same_weights() {
    let file = model(1, WIDTH, |_| Format::Bf16);
    for quant in [Quant::Q6_K, Quant::Q4_K_M] {
        assert_follows_the_reference(path(&file), quant, 1.0, &[tokens(1, 23, VOCAB)]);
    }
}

#[test]
fn a_type_that_gguf_does_not_define_is_refused_with_its_tensor() {
    let file = model(1, WIDTH, |n| if n == 8 { Format::U8 } else { Format::Q4_K });
    laminar(&["logits", path(&file), "--tokens", "1"]).refused(&["blk.0.ffn_down.weight", "141"]);
    laminar(&["plan", path(&file), "--card", "h200"]).refused(&["blk.0.ffn_down.weight", "141"]);
}

#[test]
fn no_format_is_quantised_twice() {
    let file = model(1, WIDTH, |n| if n == 8 { Format::IQ2_XS } else { Format::Q4_K });
    let run = |flags: &[&str]| laminar(&[&["logits", path(&file), "--tokens", "1"], flags].concat());
    run(&["--quant", "q4_k_m"]).refused(&["Q4_K", "--quant"]);
}

#[test]
fn matrices_keep_their_stored_width() {
    for (format, ..) in BLOCKS {
        let file = model(1, WIDTH, |_| format);
        for tensor in
            compile(path(&file), &Options::default()).layout.tensors.iter().filter(|it| it.name.ends_with(".up"))
        {
            assert_eq!(tensor.bytes, format.bytes((WIDTH * WIDTH) as u64), "{format}");
        }
    }
}
