//! NEON with the dot product extension: Apple silicon, Graviton 2 and later. A vector is four registers.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use super::vector::{Simd, proven};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("dotprod").then_some(Self(()))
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

#[allow(clippy::missing_transmute_annotations, reason = "each is to or from its method's own signature")]
impl Simd for Neon {
    type F = F;
    type I = I;
    const MANY_REGISTERS: bool = false;

    fn name(self) -> &'static str {
        "neon-dotprod"
    }

    #[inline(always)]
    fn with_features<R>(self, f: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: `detect` found this feature.
        unsafe { enabled(f) }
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
        fn fold(a: F, b: F, dot: F) -> F {
            [vfmaq_f32(vfmaq_f32(vfmaq_f32(vfmaq_f32(dot[0], a[0], b[0]), a[1], b[1]), a[2], b[2]), a[3], b[3]); 4]
        }
        fn sum4(dots: [F; 4]) -> [f32; 4] {
            transmute(vpaddq_f32(vpaddq_f32(dots[0][0], dots[1][0]), vpaddq_f32(dots[2][0], dots[3][0])))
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
        fn shift_left(x: I, by: u32) -> I { quarters!(q => vshlq_s32(x[q], vdupq_n_s32(by as i32))) }
        fn shift_right(x: I, by: u32) -> I { quarters!(q => vshlq_s32(x[q], vdupq_n_s32(-(by as i32)))) }
        fn lookup(table: &[u8; 16], x: I) -> I {
            quarters!(q => vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(x[q]))))
        }
        fn to_float(x: I) -> F { quarters!(q => vcvtq_f32_s32(x[q])) }
        fn as_float(x: I) -> F { transmute(x) }
        fn as_int(x: F) -> I { transmute(x) }

        // Both sides are signed, so 8-bit weights lose their zero first, and need no offset.
        fn dot_start(bits: u32, offset: I) -> I { if bits == 8 { [vdupq_n_s32(0); 4] } else { offset } }
        fn dot_add(bits: u32, dot: I, w: [I; 2], x: [i32; 2]) -> I {
            let zero = vreinterpretq_s32_u8(vdupq_n_u8(if bits == 8 { 128 } else { 0 }));
            quarters!(q => {
                sdot(sdot(dot[q], veorq_s32(w[0][q], zero), vdupq_n_s32(x[0])), veorq_s32(w[1][q], zero), vdupq_n_s32(x[1]))
            })
        }
        fn dot_end(_bits: u32, dot: I, _offset: I) -> I { dot }
    }
}
