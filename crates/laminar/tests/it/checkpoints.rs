//! The way that a folder stores its weights does not change the logits.

use half::f16;

use crate::fixtures::{assert_close, exact, golden, load, path, same_bits};
use crate::scratch::{Scratch, WEIGHTS, tensors};

const FAMILY: &str = "qwen2";

fn logits(model: &str) -> Vec<Vec<f32>> {
    load(model, &exact()).logits(&golden(FAMILY).tokens, 16).unwrap()
}

#[test]
fn shards_give_the_same_bits_as_one_file() {
    let sharded = logits(&Scratch::of(FAMILY).shard(&tensors(FAMILY)).path());
    assert!(same_bits(&sharded.concat(), &logits(&path(FAMILY)).concat()));
}

#[test]
fn f32_weights_give_the_same_bits_as_bf16() {
    let wide = logits(&Scratch::of(FAMILY).write(WEIGHTS, "F32", &tensors(FAMILY)).path());
    assert!(same_bits(&wide.concat(), &logits(&path(FAMILY)).concat()));
}

#[test]
fn f16_weights_give_the_same_bits_as_f32() {
    // f16 cannot hold the very smallest bf16 values, so both copies get them rounded.
    let (copy, mut tensors) = (Scratch::of(FAMILY), tensors(FAMILY));
    tensors.iter_mut().flat_map(|tensor| &mut tensor.values).for_each(|value| *value = f16::from_f32(*value).into());
    let [narrow, wide] = ["F16", "F32"].map(|dtype| logits(&copy.write(WEIGHTS, dtype, &tensors).path()));
    assert!(same_bits(&narrow.concat(), &wide.concat()));
    assert_close(&narrow, &golden(FAMILY).logits, "f16 weights");
}
