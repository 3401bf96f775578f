//! NEON with the dot product extension: Apple silicon, Graviton 2 and later. With or without the byte matrices of i8mm,
//! which came with the M2 and Graviton 3. A vector is four registers.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use super::vector::{Codes, ROUNDER, Simd, proven};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon<const I8MM: bool>(());

impl<const I8MM: bool> Neon<I8MM> {
    pub fn detect() -> Option<Self> {
        use std::arch::is_aarch64_feature_detected as has;
        (has!("dotprod") && (!I8MM || has!("i8mm"))).then_some(Self(()))
    }
}

type F = [float32x4_t; 4];
type I = [int32x4_t; 4];

/// `$body` for each quarter `$q` of a vector.
macro_rules! quarters {
    ([$($each:literal)*] $q:ident $body:expr) => {
        [$({
            let $q: usize = $each;
            $body
        }),*]
    };
    ($q:ident => $body:expr) => {
        quarters!([0 1 2 3] $q $body)
    };
}

/// `sum` plus, in each lane, the products of its four signed bytes of `w` with the four of `x`. The intrinsic
/// for it is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sum: int32x4_t, w: int32x4_t, x: int32x4_t) -> int32x4_t {
    // SAFETY: it touches registers only, and the feature is enabled.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sum, in(vreg) w, in(vreg) x, options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

/// `sum` plus, in lane `2 * i + j`, the products of the eight signed bytes of half `i` of `x` with those of half `j` of `w`.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut sum: int32x4_t, x: int32x4_t, w: int32x4_t) -> int32x4_t {
    // SAFETY: it touches registers only, and the feature is enabled.
    unsafe {
        asm!("smmla {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sum, in(vreg) x, in(vreg) w, options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

#[allow(clippy::missing_transmute_annotations, reason = "each is to or from its method's own signature")]
impl<const I8MM: bool> Simd for Neon<I8MM> {
    type F = F;
    type I = I;
    const MANY_REGISTERS: bool = false;
    const HAS_ROW_PAIRS: bool = I8MM;

    fn name(self) -> &'static str {
        if I8MM { "i8mm" } else { "neon-dotprod" }
    }

    #[inline(always)]
    fn with_features<R>(self, f: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        #[target_feature(enable = "dotprod,i8mm")]
        fn enabled_with_i8mm<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: `detect` found these features.
        unsafe { if I8MM { enabled_with_i8mm(f) } else { enabled(f) } }
    }

    proven! {
        fn prefetch(at: *const u8) -> () { asm!("prfm pldl2keep, [{0}]", in(reg) at.addr(), options(nomem, nostack, preserves_flags)) }
        fn prefetch_near(at: *const u8) -> () { asm!("prfm pldl1keep, [{0}]", in(reg) at.addr(), options(nomem, nostack, preserves_flags)) }
        fn splat(x: f32) -> F { [vdupq_n_f32(x); 4] }
        fn load(from: &[f32; 16]) -> F { transmute(*from) }
        fn store(x: F) -> [f32; 16] { transmute(x) }
        fn load_f16(from: &[u8; 32]) -> F {
            let halves: [uint16x4_t; 4] = transmute(*from);
            quarters!(q => {
                let wide: float32x4_t;
                asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) halves[q], options(pure, nomem, nostack));
                wide
            })
        }
        fn store_f16(x: F) -> [u8; 32] {
            transmute(quarters!(q => {
                let narrow: uint16x4_t;
                asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) narrow, in(vreg) x[q], options(pure, nomem, nostack));
                narrow
            }))
        }
        fn add(a: F, b: F) -> F { quarters!(q => vaddq_f32(a[q], b[q])) }
        fn sub(a: F, b: F) -> F { quarters!(q => vsubq_f32(a[q], b[q])) }
        fn mul(a: F, b: F) -> F { quarters!(q => vmulq_f32(a[q], b[q])) }
        fn div(a: F, b: F) -> F { quarters!(q => vdivq_f32(a[q], b[q])) }
        fn max(a: F, b: F) -> F { quarters!(q => vbslq_f32(vcgtq_f32(a[q], b[q]), a[q], b[q])) }
        fn min(a: F, b: F) -> F { quarters!(q => vbslq_f32(vcltq_f32(a[q], b[q]), a[q], b[q])) }
        fn fma(a: F, b: F, c: F) -> F { quarters!(q => vfmaq_f32(c[q], a[q], b[q])) }
        fn sum(x: F) -> f32 { vaddvq_f32(vaddq_f32(vaddq_f32(x[0], x[2]), vaddq_f32(x[1], x[3]))) }
        fn max_lane(x: F) -> f32 { vmaxnmvq_f32(vmaxnmq_f32(vmaxnmq_f32(x[0], x[2]), vmaxnmq_f32(x[1], x[3]))) }
        fn splat_quad(from: &[f32; 4]) -> F { [vld1q_f32(from.as_ptr()); 4] }
        fn transpose_quads(x: [F; 4]) -> [F; 4] { quarters!(quad => quarters!(q => x[q][quad])) }
        fn add_pairs(a: F, b: F) -> F {
            [vpaddq_f32(a[0], a[1]), vpaddq_f32(a[2], a[3]), vpaddq_f32(b[0], b[1]), vpaddq_f32(b[2], b[3])]
        }

        fn splat_int(x: i32) -> I { [vdupq_n_s32(x); 4] }
        fn load_bytes(from: &[u8; 64]) -> I { transmute(*from) }
        fn store_bytes(x: I) -> [u8; 64] { transmute(x) }
        fn widen(from: &[u8; 16]) -> I {
            let bytes = vld1q_u8(from.as_ptr());
            let low = vmovl_u8(vget_low_u8(bytes));
            let high = vmovl_high_u8(bytes);
            transmute([vmovl_u16(vget_low_u16(low)), vmovl_high_u16(low), vmovl_u16(vget_low_u16(high)), vmovl_high_u16(high)])
        }
        fn widen_signed(from: &[u8; 16]) -> I {
            let bytes = vld1q_s8(from.as_ptr().cast());
            let low = vmovl_s8(vget_low_s8(bytes));
            let high = vmovl_high_s8(bytes);
            [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)]
        }
        fn narrow(x: I) -> [u8; 16] {
            let low = vmovn_high_s32(vmovn_s32(x[0]), x[1]);
            let high = vmovn_high_s32(vmovn_s32(x[2]), x[3]);
            transmute(vmovn_high_s16(vmovn_s16(low), high))
        }
        fn add_int(a: I, b: I) -> I { quarters!(q => vaddq_s32(a[q], b[q])) }
        fn and(a: I, b: I) -> I { quarters!(q => vandq_s32(a[q], b[q])) }
        fn or(a: I, b: I) -> I { quarters!(q => vorrq_s32(a[q], b[q])) }
        fn xor(a: I, b: I) -> I { quarters!(q => veorq_s32(a[q], b[q])) }
        fn mul_int(a: I, b: I) -> I { quarters!(q => vmulq_s32(a[q], b[q])) }
        fn low_products(x: I, by: u16) -> I {
            quarters!(q => vreinterpretq_s32_u16(vmulq_n_u16(vreinterpretq_u16_s32(x[q]), by)))
        }
        fn high_products(x: I, by: u16) -> I {
            quarters!(q => {
                let halves = vreinterpretq_u16_s32(x[q]);
                let first = vreinterpretq_u16_u32(vmull_n_u16(vget_low_u16(halves), by));
                let second = vreinterpretq_u16_u32(vmull_high_n_u16(halves, by));
                vreinterpretq_s32_u16(vuzp2q_u16(first, second))
            })
        }
        fn shift_left(x: I, by: u32) -> I { quarters!(q => vshlq_s32(x[q], vdupq_n_s32(by as i32))) }
        fn shift_right(x: I, by: u32) -> I { quarters!(q => vshlq_s32(x[q], vdupq_n_s32(-(by as i32)))) }
        fn lookup(table: &[u8; 16], x: I) -> I {
            quarters!(q => vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(x[q]))))
        }
        fn to_float(x: I) -> F { quarters!(q => vcvtq_f32_s32(x[q])) }
        fn as_float(x: I) -> F { transmute(x) }
        fn as_int(x: F) -> I { transmute(x) }

        // Both sides are signed, so centred weights lose their zero first, and the activations' sum is not needed.
        fn dot_weights(codes: Codes, w: I) -> [I; 2] {
            let zero = vreinterpretq_s32_u8(vdupq_n_u8(if codes.is_centred { 128 } else { 0 }));
            [quarters!(q => veorq_s32(vshlq_s32(w[q], vdupq_n_s32(codes.stretch() as i32)), zero)); 2]
        }
        fn dot_start(_codes: Codes, _start: i32) -> I { [vdupq_n_s32(ROUNDER.to_bits() as i32); 4] }
        fn dot_add(_codes: Codes, dot: I, w: [I; 2], x: i32) -> I { quarters!(q => sdot(dot[q], w[0][q], vdupq_n_s32(x))) }
        // A register of paired weights has eight inputs of two outputs: the first two of a quarter, then the other two. One
        // of paired dots has those outputs for both rows.
        fn pair_weights(w: [I; 2]) -> [I; 2] {
            [quarters!(q => vzip1q_s32(w[0][q], w[1][q])), quarters!(q => vzip2q_s32(w[0][q], w[1][q]))]
        }
        fn pair_add(dots: [I; 2], w: [I; 2], x: [[i32; 2]; 2]) -> [I; 2] {
            assert!(I8MM, "only i8mm has pairs of rows");
            let x = vcombine_s32(vld1_s32(x[0].as_ptr()), vld1_s32(x[1].as_ptr()));
            [quarters!(q => smmla(dots[0][q], x, w[0][q])), quarters!(q => smmla(dots[1][q], x, w[1][q]))]
        }
        fn pair_end(dots: [I; 2]) -> [I; 2] {
            let [first, second] = dots;
            [
                quarters!(q => vcombine_s32(vget_low_s32(first[q]), vget_low_s32(second[q]))),
                quarters!(q => vcombine_s32(vget_high_s32(first[q]), vget_high_s32(second[q]))),
            ]
        }
        fn dot_end(_codes: Codes, dot: I, _start: i32) -> F { transmute(dot) }
    }
}
