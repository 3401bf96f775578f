//! The reference and `exact` numerics give the logits that transformers does.

use crate::backends::{Device, for_each_model};
use crate::fixtures::{FAMILIES, assert_close, checkpoints, compile, exact, families, golden, path, tokens};

#[test]
fn the_reference_gives_the_golden_logits() {
    for family in FAMILIES {
        let golden = golden(family);
        for model in checkpoints(family) {
            assert_close(&compile(&model, &exact()).reference_logits(&golden.tokens).unwrap(), &golden.logits, &model);
        }
    }
}

#[test]
fn exact_numerics_give_the_golden_logits_on_every_back_end() {
    for_each_model(&families(), |family| {
        let golden = golden(family);
        for model in checkpoints(family) {
            for device in Device::all() {
                for rows in [1, 7, 256] {
                    let found = device.logits(&model, &exact().max_rows(rows), &golden.tokens);
                    assert_close(&found, &golden.logits, &format!("{model} on {device:?}, {rows} rows a pass"));
                }
            }
        }
    });
}

/// The golden sequences fit one block of the cache. This one fills several, and wraps a window's ring.
#[test]
fn exact_numerics_follow_the_reference_over_a_long_sequence() {
    for_each_model(&families(), |family| {
        let model = path(family);
        let options = exact().max_rows(13);
        let compiled = compile(&model, &options);
        let tokens = tokens(1, 210, compiled.program.vocab);
        let expected = compiled.reference_logits(&tokens).unwrap();
        for device in Device::all() {
            assert_close(&device.logits(&model, &options, &tokens), &expected, &format!("{family} on {device:?}"));
        }
    });
}
