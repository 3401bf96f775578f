//! LayerNorm and learned position embeddings in a decoder, against the f64 reference.

use crate::backends::Device;
use crate::fixtures::{assert_close, compile, exact, path, same_bits, tokens};

const VOCAB: usize = 80;
/// Three groups of 23, so that each norm has whole vectors and a tail.
const WIDTH: usize = 69;

/// `len` values from -1 to 1, as a program's text lists them.
fn values(seed: u64, len: usize) -> String {
    format!("{:?}", Vec::from_iter(tokens(seed, len, 201).into_iter().map(|n| n as f32 / 100.0 - 1.0)))
}

/// A program whose head normalises `head_input`, which is an op on `x`.
fn program(head_input: &str) -> String {
    format!(
        "laminar 1
        embedding {{
            input tokens[1]
            input positions[1]
            const words[{VOCAB}, {WIDTH}] = {}
            const places[{VOCAB}, {WIDTH}] = {}
            by_token[{WIDTH}] = embed(tokens, words)
            by_position[{WIDTH}] = embed(positions, places)
            x[{WIDTH}] = add(by_token, by_position)
        }}
        layer 0 {{
            input x[{WIDTH}]
            const gains[23] = {}
            y[{WIDTH}] = layer_norm(x, gains, eps=0.25)
            add_to(x, y)
        }}
        head {{
            input x[{WIDTH}]
            const gains[{WIDTH}] = {}
            const bias[{WIDTH}] = {}
            changed[{WIDTH}] = {head_input}
            logits[{WIDTH}] = layer_norm(changed, gains, bias, eps=1e-5)
        }}",
        values(1, VOCAB * WIDTH),
        values(2, VOCAB * WIDTH),
        values(3, 23),
        values(4, WIDTH),
        values(5, WIDTH),
    )
}

#[test]
fn it_matches_the_reference_under_a_large_mean_whatever_the_pass() {
    let model = path("llama");
    // In f32, the mean square less the squared mean would keep only two digits of this variance.
    let options = exact().ctx(VOCAB).program(program("shift(x, by=300.0)"));
    let text = tokens(6, VOCAB, WIDTH);
    let expected = compile(&model, &options).reference_logits(&text).unwrap();
    for device in Device::all() {
        let whole = device.logits(&model, &options.clone().max_rows(VOCAB).threads(2), &text);
        assert_close(&whole, &expected, &format!("{device:?}"));
        let chunked = device.logits(&model, &options.clone().max_rows(17).threads(1), &text);
        assert!(same_bits(&whole.concat(), &chunked.concat()), "{device:?}");
    }
}

#[test]
fn a_variance_that_overflows_does_not_pass_for_the_bias() {
    let options = exact().ctx(VOCAB).program(program("scale(x, by=1e25)"));
    for device in Device::all() {
        let mut backend = device.load(&path("llama"), &options);
        backend.pass(&[laminar::Row::new(0, 0, 1).logits(true)]).unwrap();
        assert!(backend.logits(0).unwrap().iter().all(|logit| logit.is_nan()), "{device:?}");
    }
}
