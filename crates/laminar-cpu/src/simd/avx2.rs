//! AVX2 with FMA and F16C, and with or without the byte products of AVX-VNNI. A vector is two registers.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::vector::{Codes, E4M3_IN_F16, ROUNDER, Simd, proven};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        use std::arch::is_x86_feature_detected as has;
        (has!("avx2") && has!("fma") && has!("f16c") && (!VNNI || has!("avxvnni"))).then_some(Self(()))
    }
}

type F = [__m256; 2];
type I = [__m256i; 2];

/// `$body` for each half `$h` of a vector.
macro_rules! halves {
    ($h:ident => $body:expr) => {
        [
            {
                let $h = 0;
                $body
            },
            {
                let $h = 1;
                $body
            },
        ]
    };
}

/// Gives `sum`, and makes the compiler finish it here. Integer additions may be reordered, and the order that the compiler
/// prefers holds so many products at once that the registers spill.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(mut sum: __m256i) -> __m256i {
    // SAFETY: it is only a comment.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

/// 16 values of f16, as f32.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn from_f16(x: __m256i) -> F {
    [_mm256_cvtph_ps(_mm256_castsi256_si128(x)), _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(x))]
}

#[allow(clippy::missing_transmute_annotations, reason = "each is to or from its method's own signature")]
impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type F = F;
    type I = I;
    const MANY_REGISTERS: bool = false;
    const HAS_BYTE_DOTS: bool = VNNI;

    fn name(self) -> &'static str {
        if VNNI { "avx-vnni" } else { "avx2" }
    }

    #[inline(always)]
    fn with_features<R>(self, f: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn enabled_with_vnni<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { enabled_with_vnni(f) } else { enabled(f) } }
    }

    proven! {
        fn prefetch(at: *const u8) -> () { _mm_prefetch::<_MM_HINT_T1>(at.cast()) }
        fn prefetch_near(at: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(at.cast()) }
        fn splat(x: f32) -> F { [_mm256_set1_ps(x); 2] }
        fn load(from: &[f32; 16]) -> F { halves!(h => _mm256_loadu_ps(from.as_ptr().add(8 * h))) }
        fn store(x: F) -> [f32; 16] { transmute(x) }
        fn load_f16(from: &[u8; 32]) -> F { halves!(h => _mm256_cvtph_ps(_mm_loadu_si128(from.as_ptr().add(16 * h).cast()))) }
        fn widen_f16(x: I) -> F {
            let [low, high] = halves!(h => _mm256_and_si256(x[h], _mm256_set1_epi32(0xffff)));
            from_f16(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(low, high)))
        }
        fn load_e4m3(from: &[u8; 16]) -> F {
            let moved = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.as_ptr().cast())));
            from_f16(_mm256_and_si256(moved, _mm256_set1_epi16(E4M3_IN_F16)))
        }
        fn store_f16(x: F) -> [u8; 32] { transmute(halves!(h => _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x[h]))) }
        fn add(a: F, b: F) -> F { halves!(h => _mm256_add_ps(a[h], b[h])) }
        fn sub(a: F, b: F) -> F { halves!(h => _mm256_sub_ps(a[h], b[h])) }
        fn mul(a: F, b: F) -> F { halves!(h => _mm256_mul_ps(a[h], b[h])) }
        fn div(a: F, b: F) -> F { halves!(h => _mm256_div_ps(a[h], b[h])) }
        fn max(a: F, b: F) -> F { halves!(h => _mm256_max_ps(a[h], b[h])) }
        fn min(a: F, b: F) -> F { halves!(h => _mm256_min_ps(a[h], b[h])) }
        fn fma(a: F, b: F, c: F) -> F { halves!(h => _mm256_fmadd_ps(a[h], b[h], c[h])) }
        fn sum(x: F) -> f32 {
            let x = _mm256_add_ps(x[0], x[1]);
            let x = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps::<1>(x));
            let x = _mm_add_ps(x, _mm_movehl_ps(x, x));
            _mm_cvtss_f32(_mm_add_ss(x, _mm_movehdup_ps(x)))
        }
        fn max_lane(x: F) -> f32 {
            let x = _mm256_max_ps(x[0], x[1]);
            let x = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps::<1>(x));
            let x = _mm_max_ps(x, _mm_movehl_ps(x, x));
            _mm_cvtss_f32(_mm_max_ss(x, _mm_movehdup_ps(x)))
        }
        fn splat_quad(from: &[f32; 4]) -> F {
            let quad = _mm_loadu_ps(from.as_ptr());
            [_mm256_set_m128(quad, quad); 2]
        }
        fn transpose_quads(x: [F; 4]) -> [F; 4] {
            let [[a, b], [c, d]] = halves!(from => [
                halves!(h => _mm256_permute2f128_ps::<0x20>(x[2 * h][from], x[2 * h + 1][from])),
                halves!(h => _mm256_permute2f128_ps::<0x31>(x[2 * h][from], x[2 * h + 1][from])),
            ]);
            [a, b, c, d]
        }
        fn add_pairs(a: F, b: F) -> F {
            halves!(h => {
                let [low, high] = [a, b][h];
                let even = _mm256_shuffle_ps::<0b10_00_10_00>(low, high);
                let odd = _mm256_shuffle_ps::<0b11_01_11_01>(low, high);
                _mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(_mm256_castps_pd(_mm256_add_ps(even, odd))))
            })
        }

        fn splat_int(x: i32) -> I { [_mm256_set1_epi32(x); 2] }
        fn load_bytes(from: &[u8; 64]) -> I { halves!(h => _mm256_loadu_si256(from.as_ptr().add(32 * h).cast())) }
        fn store_bytes(x: I) -> [u8; 64] { transmute(x) }
        fn widen(from: &[u8; 16]) -> I { halves!(h => _mm256_cvtepu8_epi32(_mm_loadl_epi64(from.as_ptr().add(8 * h).cast()))) }
        fn widen_signed(from: &[u8; 16]) -> I {
            halves!(h => _mm256_cvtepi8_epi32(_mm_loadl_epi64(from.as_ptr().add(8 * h).cast())))
        }
        fn narrow(x: I) -> [u8; 16] {
            let [low, high] = halves!(h => _mm256_and_si256(x[h], _mm256_set1_epi32(0xff)));
            let words = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(low, high));
            transmute(_mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words)))
        }
        fn add_int(a: I, b: I) -> I { halves!(h => _mm256_add_epi32(a[h], b[h])) }
        fn and(a: I, b: I) -> I { halves!(h => _mm256_and_si256(a[h], b[h])) }
        fn or(a: I, b: I) -> I { halves!(h => _mm256_or_si256(a[h], b[h])) }
        fn xor(a: I, b: I) -> I { halves!(h => _mm256_xor_si256(a[h], b[h])) }
        fn mul_int(a: I, b: I) -> I { halves!(h => _mm256_mullo_epi32(a[h], b[h])) }
        fn low_products(x: I, by: u16) -> I { halves!(h => _mm256_mullo_epi16(x[h], _mm256_set1_epi16(by as i16))) }
        fn high_products(x: I, by: u16) -> I { halves!(h => _mm256_mulhi_epu16(x[h], _mm256_set1_epi16(by as i16))) }
        fn shift_left(x: I, by: u32) -> I { halves!(h => _mm256_sll_epi32(x[h], _mm_cvtsi32_si128(by as i32))) }
        fn shift_right(x: I, by: u32) -> I { halves!(h => _mm256_sra_epi32(x[h], _mm_cvtsi32_si128(by as i32))) }
        fn lookup(table: &[u8; 16], x: I) -> I {
            halves!(h => _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), x[h]))
        }
        fn to_float(x: I) -> F { halves!(h => _mm256_cvtepi32_ps(x[h])) }
        fn as_float(x: I) -> F { transmute(x) }
        fn as_int(x: F) -> I { transmute(x) }

        // Without VNNI, products come in pairs of 16 bits. At 4 bits a whole block's can be summed so before they widen. At
        // 8 bits even one pair of unsigned weights could overflow, so the weight's sign moves to the activation.
        fn dot_weights(codes: Codes, w: I) -> [I; 2] {
            let signed = halves!(h => _mm256_xor_si256(w[h], _mm256_set1_epi8(-128)));
            match codes.bits {
                _ if VNNI => [halves!(h => _mm256_sll_epi32(w[h], _mm_cvtsi32_si128(codes.stretch() as i32))); 2],
                8 => [halves!(h => _mm256_abs_epi8(signed[h])), signed],
                _ => [w; 2],
            }
        }
        fn dot_start(codes: Codes, start: i32) -> I {
            let start = match codes.bits {
                _ if VNNI => start,
                8 => ROUNDER.to_bits() as i32,
                5.. => start,
                _ => 0,
            };
            [_mm256_set1_epi32(start); 2]
        }
        fn dot_add(codes: Codes, dot: I, w: [I; 2], x: i32) -> I {
            let [magnitudes, signs] = w;
            let x = _mm256_set1_epi32(x);
            let stretch = _mm256_set1_epi16(1 << codes.stretch());
            halves!(h => if VNNI {
                _mm256_dpbusd_avx_epi32(dot[h], magnitudes[h], x)
            } else {
                let x = if codes.bits == 8 { _mm256_sign_epi8(x, signs[h]) } else { x };
                let pairs = _mm256_maddubs_epi16(magnitudes[h], x);
                in_order(match codes.bits {
                    ..=4 => _mm256_add_epi16(dot[h], pairs),
                    _ => _mm256_add_epi32(dot[h], _mm256_madd_epi16(pairs, stretch)),
                })
            })
        }
        fn dot_end(codes: Codes, dot: I, start: i32) -> F {
            if VNNI || codes.bits > 4 {
                return transmute(dot);
            }
            let stretch = _mm256_set1_epi16(1 << codes.stretch());
            transmute(halves!(h => _mm256_add_epi32(_mm256_madd_epi16(dot[h], stretch), _mm256_set1_epi32(start))))
        }
    }
}
