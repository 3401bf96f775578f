//! Quantisers and dequantisers, against the `gguf` Python package and against plain rounding.

use laminar_formats::{Checkpoint, Format, Unpacked, View, WeightSource};

use crate::fixture;

// What the `gguf` Python package makes of `sample()`.
const Q8_0: &str = "c62781786d62574c41362b20150afff4e9ded3c9beb3a89d92877d73685d52473c31\
                    b727261b1005faefe4d9cec3b8ada2978c81796e63584d42372c21160b00f5eadfd4";
const Q5_0: &str = "b633fe1f00ffa09f8e6c5b4a2817f5e4d3c1a09f8d6ca8330f00ff0ff5e3d2b1af8e7c6b4a381706f4d3c1a0";
const Q4_0: &str = "b637505f4f3e2d2d1c0bfbfaf9e9d8c7c7b6a837fafae9e8d8c7b6b6a594938372716150";

fn sample() -> Vec<f32> {
    (0..64).map(|i| ((i * 7919 + 13) % 2001 - 1000) as f32 / 256.0).collect()
}

fn hex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|i| u8::from_str_radix(&text[i..i + 2], 16).unwrap()).collect()
}

fn encode(format: Format, values: &[f32]) -> Vec<u8> {
    let mut bytes = vec![0; format.bytes(values.len() as u64) as usize];
    format.encode(values, &mut bytes);
    bytes
}

/// Decodes from an odd address.
fn decode(format: Format, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![0.0; bytes.len() / format.block_bytes() * format.block_len()];
    format.decode(&[&[0], bytes].concat()[1..], &mut values);
    values
}

fn block(start: &[f32]) -> Vec<f32> {
    [start, &vec![0.0; 32 - start.len()]].concat()
}

#[test]
fn blocks_match_the_gguf_package() {
    let cases = [
        (Format::Q8_0, Q8_0, [-3.856353759765625, 3.643798828125, -1.366424560546875, -1.32598876953125]),
        (Format::Q5_0, Q5_0, [-3.85546875, 3.614501953125, -1.44580078125, -1.435546875]),
        (Format::Q4_0, Q4_0, [-3.85546875, 3.37353515625, -1.44580078125, -1.435546875]),
    ];
    for (format, bytes, expected) in cases {
        assert_eq!(encode(format, &sample()), hex(bytes));
        let values = decode(format, &hex(bytes));
        assert_eq!([0, 1, 16, 63].map(|i| f64::from(values[i])), expected);
    }
}

#[test]
fn random_blocks_decode_as_in_ggml() {
    let file = Checkpoint::open(fixture("blocks.gguf")).unwrap();
    let values = |name: &str| View::whole(name, [4, 256]).open(&file).unwrap().to_f32();
    let formats: Vec<_> = file.names().into_iter().filter(|name| !name.ends_with(".values")).collect();
    assert_eq!(formats.len(), 26);
    for name in formats {
        assert_eq!(file.info(name).unwrap().format.to_string(), name);
        assert!(values(name) == values(&format!("{name}.values")), "{name}");
    }
}

#[test]
fn unpacked_codes_are_unsigned_and_in_order() {
    let mut out = Unpacked::default();
    Format::Q8_0.unpack(&hex(Q8_0), &mut out);
    assert_eq!((out.scale, out.codes[0], out.codes[1], out.codes[31]), (0x27c6, 1, 128 + 0x78, 128 + 0x31));
    Format::Q4_0.unpack(&hex(Q4_0), &mut out);
    assert_eq!((out.scale, [0, 1, 16, 31].map(|i| out.codes[i])), (0x37b6, [0, 15, 5, 11]));
}

#[test]
fn q8_0_rounds_halves_away_from_zero() {
    let values = block(&[127.0, 0.5, -0.5, 2.5, -2.5, 0.5f32.next_down(), 126.5, 1.5f32.next_down()]);
    assert_eq!(decode(Format::Q8_0, &encode(Format::Q8_0, &values))[..8], [127., 1., -1., 3., -3., 0., 127., 1.]);
}

#[test]
fn q4_0_keeps_the_first_of_two_equal_peaks() {
    for sign in [1.0, -1.0] {
        let values = block(&[8.0 * sign, -8.0 * sign]);
        assert_eq!(decode(Format::Q4_0, &encode(Format::Q4_0, &values))[..2], [8.0 * sign, -7.0 * sign]);
    }
}

#[test]
fn a_block_of_zeros_has_a_zero_scale() {
    assert_eq!(encode(Format::Q8_0, &[0.0; 32]), [0; 34]);
    assert_eq!(encode(Format::Q4_0, &[0.0; 32]), [&[0, 0x80][..], &[0x88; 16]].concat());
}

/// Normal values of the given spread, as sums of twelve uniform ones.
fn bell(len: usize, spread: f32) -> Vec<f32> {
    let mut state = 1_u64;
    let mut uniform = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f32 / (1 << 24) as f32 - 0.5
    };
    (0..len).map(|_| spread * (0..12).map(|_| uniform()).sum::<f32>()).collect()
}

fn squared_error(format: Format, values: &[f32]) -> f32 {
    decode(format, &encode(format, values)).iter().zip(values).map(|(found, value)| (found - value).powi(2)).sum()
}

/// Plain rounding spreads a sub-block's levels over its range, with a scale of unlimited precision, and errs by a twelfth of
/// the squared step. The search must beat that although its scales are coarse.
#[test]
fn k_formats_err_less_than_plain_rounding() {
    let range = |run: &[f32]| run.iter().fold([0f32; 2], |[low, high], value| [low.min(*value), high.max(*value)]);
    for spread in [0.002, 0.05, 30.0] {
        let values = bell(64 * 256, spread);
        let plain = |len: usize, step: fn([f32; 2]) -> f32| -> f32 {
            values.chunks(len).map(|run| len as f32 * step(range(run)).powi(2) / 12.0).sum()
        };
        assert!(squared_error(Format::Q4_K, &values) < 0.85 * plain(32, |[low, high]| (high - low) / 15.0));
        assert!(squared_error(Format::Q6_K, &values) < 0.85 * plain(16, |[low, high]| high.max(-low) / 32.0));
    }
}

#[test]
fn k_formats_keep_flat_and_lopsided_blocks() {
    let shifted = |by: f32| bell(256, 0.01).iter().map(|value| value + by).collect();
    let spike = |height: f32| [vec![height], vec![0.0; 255]].concat();
    for format in [Format::Q4_K, Format::Q6_K] {
        assert_eq!(squared_error(format, &[0.0; 256]), 0.0);
        for values in [vec![0.7; 256], vec![-0.7; 256], shifted(1.0), shifted(-1.0), spike(3.0), spike(-3.0)] {
            let size: f32 = values.iter().map(|value| value * value).sum();
            assert!(squared_error(format, &values) < 1e-3 * size, "{format}, from {}", values[0]);
        }
    }
}

#[test]
fn a_weight_that_is_no_number_or_too_large_is_not_hidden() {
    for format in [Format::Q5_0, Format::Q4_K, Format::Q6_K] {
        for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e12, -1e12, f32::MAX, f32::MIN] {
            let mut values = bell(256, 1.0);
            values[77] = bad;
            assert!(!decode(format, &encode(format, &values))[77].is_finite(), "{bad} as {format}");
        }
    }
}

#[test]
fn floats_round_to_even_and_are_little_endian() {
    assert_eq!(encode(Format::F32, &[1.0]), hex("0000803f"));
    assert_eq!(encode(Format::F16, &[-2.0, 2049.0, 2051.0]), hex("00c000680268"));
    assert_eq!(encode(Format::Bf16, &[-2.0, 257.0, 259.0]), hex("00c080438243"));
    let values: Vec<f32> = (-150..150).map(|i| i as f32).collect();
    for format in [Format::F32, Format::F16, Format::Bf16] {
        assert_eq!(decode(format, &encode(format, &values)), values);
    }
}

#[test]
fn formats_that_cannot_run_have_names_and_sizes() {
    assert_eq!((Format::IQ2_XS.bytes(4096), Format::Nvfp4.bytes(128)), (16 * 74, 72));
    assert!(!Format::F6_E2M3.is_supported() && !Format::I8.is_float());
    assert_eq!(Format::IQ3_S.to_string(), "IQ3_S");
    assert_eq!(serde_json::to_string(&Format::Bf16).unwrap(), "\"BF16\"");
}
