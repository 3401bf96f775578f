//! Taking tentative rows back gives the same bits as never having run them.

use laminar::{CacheFormat, Options, Row, StateFormat};
use laminar_ir::MAX_TENTATIVE;

use crate::backends::{Device, for_each_model};
use crate::fixtures::{compile, exact, families, path, same_bits, tokens};

/// Long enough to wrap every ring and to cross a block of the cache.
const LENGTH: usize = 120;

/// Passes in turn: how many rows each commits, how many right drafts follow them, and how many wrong ones follow those.
/// The next pass starts at the first wrong draft, so it accepts some, none or all. One that commits nothing drafts on.
const PASSES: [[usize; 3]; 12] = [
    [5, 2, 2],
    [1, 0, 0],
    [1, 0, 4],
    [1, 4, 0],
    [0, 3, 2],
    [0, 0, 5],
    [0, 2, 1],
    [2, 0, MAX_TENTATIVE],
    [1, MAX_TENTATIVE, 0],
    [1, 1, MAX_TENTATIVE - 1],
    [9, 0, 1],
    [1, 1, 0],
];

fn check(families: &[&str], options: Options) {
    let options = options.threads(2).sequences(2).max_rows(2 * (MAX_TENTATIVE + 2));
    for_each_model(families, |family| {
        let model = path(family);
        let vocab = compile(&model, &options).program.vocab;
        let texts = [1, 2].map(|seed| tokens(seed, LENGTH + 2 * MAX_TENTATIVE, vocab));
        for device in Device::all() {
            let mut backend = device.load(&model, &options);
            let plain = texts.each_ref().map(|text| laminar_engine::logits(&mut *backend, text, 32).unwrap());
            let mut reached = [0, 0];
            for pass in 0.. {
                let mut rows = Vec::new();
                for sequence in (0..2).filter(|sequence| reached[*sequence] < LENGTH).collect::<Vec<_>>() {
                    // The sequences are out of step, so that a pass mixes the cases.
                    let [firm, right, wrong] = PASSES[(pass + 7 * sequence) % PASSES.len()];
                    rows.extend((0..firm + right + wrong).map(|i| {
                        let position = reached[sequence] + i;
                        let is_right = i < firm + right;
                        let token = (texts[sequence][position] + u32::from(!is_right)) % vocab as u32;
                        Row::new(sequence, position, token).tentative(i >= firm).logits(is_right)
                    }));
                    reached[sequence] += firm + right;
                }
                if rows.is_empty() {
                    break;
                }
                backend.pass(&rows).unwrap();
                for (n, row) in rows.iter().filter(|row| row.logits).enumerate() {
                    let expected = &plain[row.sequence][row.position];
                    assert!(same_bits(backend.logits(n).unwrap(), expected), "{family} on {device:?}: {row:?}");
                }
            }
        }
    });
}

#[test]
fn with_exact_numerics() {
    check(&families(), exact());
}

#[test]
fn with_fast_numerics() {
    check(&families(), Options::default());
}

#[test]
fn with_f16_state() {
    let mut options = Options::default();
    options.numerics.state = StateFormat::F16;
    check(&["qwen3_next", "qwen3_5"], options);
}

#[test]
fn with_a_quantised_cache() {
    let mut options = Options::default();
    options.numerics.cache = CacheFormat::Int8Hadamard;
    check(&["gpt_oss", "deepseek_v3"], options);
}
