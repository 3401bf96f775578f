//! A warp's `mma`: the product of 16 rows by 8 columns, each 8 words deep, whose parts lie in the registers of its lanes.
//!
//! Lane `4g + t` has the parts that PTX's manual gives it under "Matrix Fragments for mma.m16n8k16" and "m16n8k32".

use std::array;

use half::f16;

use crate::fibers::WARP_LANES;

/// One lane's registers. `cuda.h` mirrors this.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Fragments {
    /// Word t of rows g and g + 8, and then word t + 4 of the same rows.
    a: [u32; 4],
    /// Words t and t + 4 of column g.
    b: [u32; 2],
    /// Columns 2t and 2t + 1 of row g, and then of row g + 8.
    c: [u32; 4],
    /// What the words hold: 0 for bf16, 1 for f16, and 2 for signed bytes.
    element: u32,
}

/// Adds the product of the lanes' `a` and `b` to their `c`.
pub fn multiply(lanes: &mut [Fragments; WARP_LANES]) {
    let add_floats = |c: u32, dot: f32| (f32::from_bits(c) + dot).to_bits();
    match lanes[0].element {
        0 => multiply_as(lanes, |word| [word << 16, word & 0xffff_0000].map(f32::from_bits), add_floats),
        1 => multiply_as(lanes, |word| [word, word >> 16].map(|bits| f16::from_bits(bits as u16).to_f32()), add_floats),
        // A sum of 32 products of bytes is exact in f32.
        _ => multiply_as(
            lanes,
            |word| word.to_le_bytes().map(|byte| f32::from(byte as i8)),
            |c, dot| c.wrapping_add_signed(dot as i32),
        ),
    }
}

/// The same, for words that `widen` turns into `N` numbers.
fn multiply_as<const N: usize>(
    lanes: &mut [Fragments; WARP_LANES],
    widen: impl Fn(u32) -> [f32; N],
    add: impl Fn(u32, f32) -> u32,
) {
    let mut dots = [[0.0f32; 8]; 16];
    for word in 0..8 {
        let of_columns: [_; 8] = array::from_fn(|column| widen(lanes[4 * column + word % 4].b[word / 4]));
        let by_depth: [[f32; 8]; N] = array::from_fn(|k| of_columns.map(|column| column[k]));
        for (row, dots) in dots.iter_mut().enumerate() {
            let of_row = widen(lanes[4 * (row % 8) + word % 4].a[word / 4 * 2 + row / 8]);
            for (a, columns) in of_row.into_iter().zip(&by_depth) {
                dots.iter_mut().zip(columns).for_each(|(dot, b)| *dot += a * b);
            }
        }
    }
    for (lane, fragments) in lanes.iter_mut().enumerate() {
        for (i, c) in fragments.c.iter_mut().enumerate() {
            *c = add(*c, dots[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2]);
        }
    }
}
