//! State-space layers, delta attention and sparse attention in a plan, by hand from published shapes.

use laminar::ServingCost;

use super::roofline::{cost, h100, open, serving};

/// One sequence decodes at `position`.
fn decoding(model: &str, position: usize) -> ServingCost {
    cost(model, &serving(1, 32_768, position, |_| {}))
}

fn macs(model: &str, position: usize) -> f64 {
    let stages = open(model).planner().ops(&h100(), &serving(1, 32_768, position, |_| {})).unwrap();
    stages.iter().map(|stage| stage.macs).sum()
}

/// transformers' `num_parameters`, and the routers' corrections, which it holds as buffers.
#[test]
fn parameters_are_counted_as_in_transformers() {
    for (model, parameters) in [
        ("Nemotron-3-Nano-30B-A3B", 31_577_937_344 + 23 * 128),
        ("granite-4.0-h-tiny", 6_939_037_248),
        ("Kimi-Linear-48B-A3B", 49_122_675_072 + 26 * 256),
        ("DeepSeek-V3.2", 671_877_929_216 + 58 * 256),
        ("GLM-5", 743_911_199_232 + 75 * 256),
        // Three of its routers hold a table of each token's experts in place of a correction.
        ("DeepSeek-V4-Flash", 284_325_869_015 + 40 * 256 + 3 * 129_280 * 6),
        ("qwen4-default", 5_838_298_752),
    ] {
        assert_eq!(open(model).parameters(), parameters, "{model}");
    }
}

#[test]
fn mamba_2_by_hand() {
    // 23 layers keep 64 f32 matrices of 128 by 64, and convolve x and 8 groups of B and C over 4 taps. 6 have 2 KV heads of 128.
    let state = 23.0 * 64.0 * 128.0 * 64.0 * 4.0;
    let ring_row = 23.0 * (4096.0 + 2.0 * 8.0 * 128.0) * 4.0;
    let position = 6.0 * 2.0 * 2.0 * 128.0 * 2.0;
    let found = decoding("Nemotron-3-Nano-30B-A3B", 500);
    assert_eq!(found.rewrite_bytes, 2.0 * state);
    assert_eq!(found.sequence_bytes, 2.0 * state + (3.0 + 1.0) * ring_row + 502.0 * position);
}

#[test]
fn delta_attention_by_hand() {
    // 20 layers keep 32 f32 matrices of 128 by 128, and convolve q, k and v. 7 have a latent of 512 and a key of 64.
    let model = "Kimi-Linear-48B-A3B";
    let state = 20.0 * 32.0 * 128.0 * 128.0 * 4.0;
    let ring_row = 20.0 * 3.0 * 4096.0 * 4.0;
    let position = 7.0 * 576.0 * 2.0;
    assert_eq!(decoding(model, 500).sequence_bytes, 2.0 * state + 4.0 * ring_row + 502.0 * position);
    // A draft token is logged and replayed. An entry is a key, a value, beta and 128 decays, padded to 400 floats.
    let log = 2.0 * 20.0 * 32.0 * 400.0 * 4.0;
    let drafted = cost(model, &serving(1, 4096, 500, |it| it.accept = vec![1.0]));
    assert_eq!(drafted.sequence_bytes, 2.0 * state + log + 5.0 * ring_row + 504.0 * position);
}

#[test]
fn sparse_attention_by_hand() {
    // Each of 61 layers writes a position, and reads every key of its indexer but only 2,048 latents.
    let found = decoding("DeepSeek-V3.2", 29_999).sequence_bytes;
    assert_eq!(found, 61.0 * 2.0 * ((1.0 + 30_000.0) * 128.0 + (1.0 + 2048.0) * 576.0));
    // Past those, a position costs only the indexer's 64 heads.
    assert_eq!(macs("DeepSeek-V3.2", 29_999) - macs("DeepSeek-V3.2", 9_999), 61.0 * 20_000.0 * 64.0 * 128.0);

    // In each of 10 layers, four positions share an indexer's key of 256, which 16 heads read.
    let [near, far] = [9_999, 29_999].map(|position| decoding("qwen4-default", position).sequence_bytes);
    assert_eq!(far - near, 10.0 * 5000.0 * 256.0 * 2.0);
    assert_eq!(macs("qwen4-default", 29_999) - macs("qwen4-default", 9_999), 10.0 * 5000.0 * 16.0 * 256.0);
    assert_eq!(open("qwen4-default").layout.pool.page, 10 * 2 * (64 * 2 * 2 * 256 + 16 * 256));
}

#[test]
fn compressed_attention_by_hand() {
    // Of 43 layers, 20 pick 512 summaries of 4 positions, and 23 read every summary of 128. Position 29,999 ends a group of 4.
    let model = "DeepSeek-V4-Flash";
    let window = (1.0 + 128.0) * 512.0 * 2.0;
    // A ring has f32 values and gates. All its earlier rows are read, and one is written.
    let indexed = (1.0 + 512.0) * 512.0 * 2.0 + (1.0 + 7500.0) * 128.0 * 2.0 + 8.0 * 2.0 * 2.0 * (512.0 + 128.0) * 4.0;
    let heavy = 234.0 * 512.0 * 2.0 + 128.0 * 2.0 * 512.0 * 4.0;
    assert_eq!(decoding(model, 29_999).sequence_bytes, 43.0 * window + 20.0 * indexed + 23.0 * heavy);
    // 20,000 more positions are 5,000 keys for the indexer's 64 heads, and 156 summaries for the attention's.
    let more = 20.0 * 5000.0 * 64.0 * 128.0 + 23.0 * 156.0 * 64.0 * 2.0 * 512.0;
    assert_eq!(macs(model, 29_999) - macs(model, 9_999), more);
    assert_eq!(open(model).layout.pool.page, 2 * (20 * 16 * (512 + 128) + 23 * 512));
}
