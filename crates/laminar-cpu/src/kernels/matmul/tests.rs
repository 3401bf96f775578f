//! Products of quantised weights, on every instruction set that this CPU has.

use laminar_formats::Format;
use laminar_ir::{BLOCK, PANEL};

use super::accumulate_blocks;
use crate::Isa;
use crate::kernels::quantise::Block;
use crate::kernels::tests::{FORMATS, bytes, panel, portable};
use crate::panels::{Packed, unpack_outputs, with_packed};
use crate::simd::{Simd, vectorised, with_simd};

/// Two pieces and a half, or five where 8-bit weights take twice the room.
const DEPTH: usize = 1280;
const ROWS: usize = 17;

/// Whole numbers, with 127 in every block so that quantising them is exact. The first two rows are the largest codes of
/// each sign, which are what could overflow a 16-bit sum.
fn activations() -> Vec<Vec<f32>> {
    let mut random = bytes(2).map(|byte| f32::from((byte as i8).max(-127)));
    let mut row = || Vec::from_iter((0..DEPTH).map(|i| if i % BLOCK == 5 { 127.0 } else { random.next().unwrap() }));
    [vec![127.0; DEPTH], vec![-127.0; DEPTH]].into_iter().chain((2..ROWS).map(|_| row())).collect()
}

/// Random weights, then the same scales with the lowest codes and with the highest.
fn panels(format: Format) -> [Vec<u8>; 3] {
    let block_bytes = PANEL * format.block_bytes();
    // IQ1_M has no head, and with all bits set its scale would be no number.
    let head = |head: usize| if format == Format::IQ1_M { block_bytes } else { PANEL * head };
    let header = with_packed!(format, P => P::HEADER, head(format.word_coding().unwrap().head.len()));
    let random = with_simd!(portable(), s => panel(s, format, DEPTH));
    let with_codes = |byte| {
        let mut panel = random.clone();
        panel.chunks_mut(block_bytes).for_each(|block| block[header..].fill(byte));
        panel
    };
    [with_codes(0), with_codes(0xff), random]
}

fn product<S: Simd>(s: S, format: Format, panel: &[u8], x: &[Vec<f32>]) -> Vec<Vec<f32>> {
    let block = |[low, high]: &[[f32; 16]; 2]| vectorised!(s, Block::of(s, [s.load(low), s.load(high)]));
    let x = Vec::from_iter(x.iter().map(|row| Vec::from_iter(row.as_chunks().0.as_chunks().0.iter().map(block))));
    let x = Vec::from_iter(x.iter().map(Vec::as_slice));
    let mut sums = vec![[s.splat(0.0); 2]; x.len()];
    accumulate_blocks(s, format, panel, &x, &mut sums);
    sums.into_iter().map(|sums| sums.into_iter().flat_map(|half| s.store(half)).collect()).collect()
}

#[test]
fn every_product_is_that_of_the_dequantised_weights_in_f64() {
    let x = activations();
    for (format, panel) in FORMATS.into_iter().flat_map(|format| panels(format).map(|panel| (format, panel))) {
        let mut weights = vec![0.0; PANEL * DEPTH];
        with_simd!(portable(), s => unpack_outputs(s, format, &panel, 0, DEPTH, &mut weights));
        let exact = |x: &Vec<f32>| {
            let dot = |weights: &[f32]| weights.iter().zip(x).map(|(w, x)| f64::from(*w) * f64::from(*x)).sum::<f64>();
            Vec::from_iter(weights.chunks(DEPTH).map(dot))
        };
        let expected = Vec::from_iter(x.iter().map(exact));
        for isa in Isa::available() {
            for (found, expected) in with_simd!(isa, s => product(s, format, &panel, &x)).iter().zip(&expected) {
                let peak = expected.iter().fold(0f64, |peak, x| peak.max(x.abs()));
                let is_near = found.iter().zip(expected).all(|(a, b)| (f64::from(*a) - b).abs() <= 1e-5 * peak);
                assert!(is_near, "{isa}, {format}: {found:?} is not {expected:?}");
            }
        }
    }
}

#[test]
fn a_row_has_the_same_bits_among_any_number_of_rows() {
    let x = activations();
    for (isa, format) in Isa::available().into_iter().flat_map(|isa| FORMATS.map(|format| (isa, format))) {
        let [_, _, panel] = panels(format);
        let product = |x: &[Vec<f32>]| with_simd!(isa, s => product(s, format, &panel, x));
        let alone = Vec::from_iter(x.chunks(1).flat_map(product));
        for rows in [2, 3, 4, 5, 6, 7, 9, ROWS] {
            assert_eq!(product(&x[..rows]), alone[..rows], "{isa}, {format}, {rows} rows");
        }
    }
}
