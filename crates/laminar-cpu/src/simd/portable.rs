//! Plain arrays, which build anywhere and which every other instruction set is tested against.

use std::array::from_fn;

use half::f16;

use super::vector::{Codes, ROUNDER, Simd};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

type F = [f32; 16];
type I = [i32; 16];

macro_rules! methods {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty { $($body:tt)* })*) => {$(
        #[inline]
        fn $name(self, $($arg: $type),*) -> $result { $($body)* }
    )*};
}

fn sum(x: F) -> f32 {
    let quarters: [f32; 4] = from_fn(|i| (x[i] + x[i + 8]) + (x[i + 4] + x[i + 12]));
    (quarters[0] + quarters[2]) + (quarters[1] + quarters[3])
}

/// An f16's value, with no branch, so that it vectorises: its bits in an f32's places are 2^112 times too small.
#[inline]
fn widen_f16(half: u16) -> f32 {
    let sign = u32::from(half & 0x8000) << 16;
    let rest = u32::from(half & 0x7fff) << 13;
    let not_finite = if half & 0x7c00 == 0x7c00 { 0x7f80_0000 } else { 0 };
    f32::from_bits((f32::from_bits(rest) * f32::from_bits((127 + 112) << 23)).to_bits() | not_finite | sign)
}

impl Simd for Portable {
    type F = F;
    type I = I;
    const MANY_REGISTERS: bool = false;
    const REGISTER_ROWS: usize = 1;

    fn name(self) -> &'static str {
        "portable"
    }

    fn with_features<R>(self, f: impl FnOnce() -> R) -> R {
        f()
    }

    methods! {
        fn prefetch(_at: *const u8) -> () {}
        fn prefetch_near(_at: *const u8) -> () {}
        fn splat(x: f32) -> F { [x; 16] }
        fn load(from: &F) -> F { *from }
        fn store(x: F) -> F { x }
        fn load_f16(from: &[u8; 32]) -> F { bytemuck::cast::<_, [u16; 16]>(*from).map(widen_f16) }
        fn store_f16(x: F) -> [u8; 32] { bytemuck::cast(x.map(|x| f16::from_f32(x).to_le_bytes())) }
        fn add(a: F, b: F) -> F { from_fn(|i| a[i] + b[i]) }
        fn sub(a: F, b: F) -> F { from_fn(|i| a[i] - b[i]) }
        fn mul(a: F, b: F) -> F { from_fn(|i| a[i] * b[i]) }
        fn div(a: F, b: F) -> F { from_fn(|i| a[i] / b[i]) }
        fn max(a: F, b: F) -> F { from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] }) }
        fn min(a: F, b: F) -> F { from_fn(|i| if a[i] < b[i] { a[i] } else { b[i] }) }
        // Not `mul_add`, which is a slow library call on a CPU without the instruction.
        fn fma(a: F, b: F, c: F) -> F { from_fn(|i| a[i] * b[i] + c[i]) }
        fn sum(x: F) -> f32 { sum(x) }
        fn max_lane(x: F) -> f32 { x.into_iter().fold(f32::NEG_INFINITY, f32::max) }
        fn splat_quad(from: &[f32; 4]) -> F { from_fn(|i| from[i % 4]) }
        fn transpose_quads(x: [F; 4]) -> [F; 4] { from_fn(|quad| from_fn(|i| x[i / 4][4 * quad + i % 4])) }
        fn add_pairs(a: F, b: F) -> F {
            let both = [a, b];
            from_fn(|i| both.as_flattened()[2 * i] + both.as_flattened()[2 * i + 1])
        }

        fn splat_int(x: i32) -> I { [x; 16] }
        fn load_bytes(from: &[u8; 64]) -> I { bytemuck::cast(*from) }
        fn store_bytes(x: I) -> [u8; 64] { bytemuck::cast(x) }
        fn widen(from: &[u8; 16]) -> I { from.map(i32::from) }
        fn widen_signed(from: &[u8; 16]) -> I { from.map(|byte| i32::from(byte as i8)) }
        fn narrow(x: I) -> [u8; 16] { x.map(|x| x as u8) }
        fn add_int(a: I, b: I) -> I { from_fn(|i| a[i].wrapping_add(b[i])) }
        fn and(a: I, b: I) -> I { from_fn(|i| a[i] & b[i]) }
        fn or(a: I, b: I) -> I { from_fn(|i| a[i] | b[i]) }
        fn xor(a: I, b: I) -> I { from_fn(|i| a[i] ^ b[i]) }
        fn mul_int(a: I, b: I) -> I { from_fn(|i| a[i].wrapping_mul(b[i])) }
        fn low_products(x: I, by: u16) -> I {
            bytemuck::cast(bytemuck::cast::<I, [u16; 32]>(x).map(|half| half.wrapping_mul(by)))
        }
        fn high_products(x: I, by: u16) -> I {
            bytemuck::cast(bytemuck::cast::<I, [u16; 32]>(x).map(|half| ((u32::from(half) * u32::from(by)) >> 16) as u16))
        }
        fn shift_left(x: I, by: u32) -> I { x.map(|x| x << by) }
        fn shift_right(x: I, by: u32) -> I { x.map(|x| x >> by) }
        fn lookup(table: &[u8; 16], x: I) -> I {
            x.map(|x| i32::from_le_bytes(x.to_le_bytes().map(|byte| table[usize::from(byte & 15)])))
        }
        fn to_float(x: I) -> F { x.map(|x| x as f32) }
        fn as_float(x: I) -> F { bytemuck::cast(x) }
        fn as_int(x: F) -> I { bytemuck::cast(x) }

        fn dot_weights(codes: Codes, w: I) -> [I; 2] { [w.map(|w| w << codes.stretch()); 2] }
        fn dot_start(_codes: Codes, start: i32) -> I { [start; 16] }
        fn dot_add(_codes: Codes, dot: I, w: [I; 2], x: i32) -> I {
            let mut dot = dot;
            for (byte, x) in x.to_le_bytes().into_iter().enumerate() {
                dot = from_fn(|i| dot[i].wrapping_add((w[0][i] >> (8 * byte) & 0xff).wrapping_mul(i32::from(x as i8))));
            }
            dot
        }
        fn dot_end(_codes: Codes, dot: I, _start: i32) -> F { bytemuck::cast(dot) }
        // With no fused multiply-add, the rounder has to go first.
        fn scale_dot(dot: F, scale: F, _excess: F) -> F { from_fn(|i| (dot[i] - ROUNDER) * scale[i]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_widens_as_the_half_crate_has_it() {
        for bits in 0..=u16::MAX {
            let found = widen_f16(bits);
            let expected = f16::from_bits(bits).to_f32();
            assert!(found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan()), "{bits:#x}");
        }
    }
}
