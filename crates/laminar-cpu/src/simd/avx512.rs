//! AVX-512 with VNNI: Zen 4, Cascade Lake and later.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::vector::{Codes, E4M3_IN_F16, Simd, last_index, proven};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        use std::arch::is_x86_feature_detected as has;
        (has!("avx512f") && has!("avx512bw") && has!("avx512vl") && has!("avx512vnni")).then_some(Self(()))
    }
}

type F = __m512;
type I = __m512i;

#[allow(clippy::missing_transmute_annotations, reason = "each is to or from its method's own signature")]
impl Simd for Avx512 {
    type F = F;
    type I = I;
    const MANY_REGISTERS: bool = true;

    fn name(self) -> &'static str {
        "avx512-vnni"
    }

    #[inline(always)]
    fn with_features<R>(self, f: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn enabled<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(f) }
    }

    proven! {
        fn prefetch(at: *const u8) -> () { _mm_prefetch::<_MM_HINT_T1>(at.cast()) }
        fn prefetch_near(at: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(at.cast()) }
        fn splat(x: f32) -> F { _mm512_set1_ps(x) }
        fn load(from: &[f32; 16]) -> F { _mm512_loadu_ps(from.as_ptr()) }
        fn store(x: F) -> [f32; 16] { transmute(x) }
        fn load_f16(from: &[u8; 32]) -> F { _mm512_cvtph_ps(_mm256_loadu_si256(from.as_ptr().cast())) }
        fn widen_f16(x: I) -> F { _mm512_cvtph_ps(_mm512_cvtepi32_epi16(x)) }
        fn load_e4m3(from: &[u8; 16]) -> F {
            let moved = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.as_ptr().cast())));
            _mm512_cvtph_ps(_mm256_and_si256(moved, _mm256_set1_epi16(E4M3_IN_F16)))
        }
        fn store_f16(x: F) -> [u8; 32] { transmute(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)) }
        fn add(a: F, b: F) -> F { _mm512_add_ps(a, b) }
        fn sub(a: F, b: F) -> F { _mm512_sub_ps(a, b) }
        fn mul(a: F, b: F) -> F { _mm512_mul_ps(a, b) }
        fn div(a: F, b: F) -> F { _mm512_div_ps(a, b) }
        fn max(a: F, b: F) -> F { _mm512_max_ps(a, b) }
        fn min(a: F, b: F) -> F { _mm512_min_ps(a, b) }
        fn fma(a: F, b: F, c: F) -> F { _mm512_fmadd_ps(a, b, c) }
        fn sum(x: F) -> f32 {
            let x = _mm512_add_ps(x, _mm512_shuffle_f32x4::<0b01_00_11_10>(x, x));
            let x = _mm_add_ps(_mm512_castps512_ps128(x), _mm512_extractf32x4_ps::<1>(x));
            let x = _mm_add_ps(x, _mm_movehl_ps(x, x));
            _mm_cvtss_f32(_mm_add_ss(x, _mm_movehdup_ps(x)))
        }
        fn max_lane(x: F) -> f32 { _mm512_reduce_max_ps(x) }
        fn splat_quad(from: &[f32; 4]) -> F { _mm512_broadcast_f32x4(_mm_loadu_ps(from.as_ptr())) }
        fn transpose_quads(x: [F; 4]) -> [F; 4] {
            let low = [_mm512_shuffle_f32x4::<0b01_00_01_00>(x[0], x[1]), _mm512_shuffle_f32x4::<0b01_00_01_00>(x[2], x[3])];
            let high = [_mm512_shuffle_f32x4::<0b11_10_11_10>(x[0], x[1]), _mm512_shuffle_f32x4::<0b11_10_11_10>(x[2], x[3])];
            [
                _mm512_shuffle_f32x4::<0b10_00_10_00>(low[0], low[1]),
                _mm512_shuffle_f32x4::<0b11_01_11_01>(low[0], low[1]),
                _mm512_shuffle_f32x4::<0b10_00_10_00>(high[0], high[1]),
                _mm512_shuffle_f32x4::<0b11_01_11_01>(high[0], high[1]),
            ]
        }
        fn add_pairs(a: F, b: F) -> F {
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
            _mm512_add_ps(_mm512_permutex2var_ps(a, even, b), _mm512_permutex2var_ps(a, odd, b))
        }

        fn splat_int(x: i32) -> I { _mm512_set1_epi32(x) }
        fn load_bytes(from: &[u8; 64]) -> I { _mm512_loadu_si512(from.as_ptr().cast()) }
        fn store_bytes(x: I) -> [u8; 64] { transmute(x) }
        fn widen(from: &[u8; 16]) -> I { _mm512_cvtepu8_epi32(_mm_loadu_si128(from.as_ptr().cast())) }
        fn widen_signed(from: &[u8; 16]) -> I { _mm512_cvtepi8_epi32(_mm_loadu_si128(from.as_ptr().cast())) }
        fn narrow(x: I) -> [u8; 16] { transmute(_mm512_cvtepi32_epi8(x)) }
        fn add_int(a: I, b: I) -> I { _mm512_add_epi32(a, b) }
        fn and(a: I, b: I) -> I { _mm512_and_si512(a, b) }
        fn or(a: I, b: I) -> I { _mm512_or_si512(a, b) }
        fn xor(a: I, b: I) -> I { _mm512_xor_si512(a, b) }
        fn mul_int(a: I, b: I) -> I { _mm512_mullo_epi32(a, b) }
        fn low_products(x: I, by: u16) -> I { _mm512_mullo_epi16(x, _mm512_set1_epi16(by as i16)) }
        fn high_products(x: I, by: u16) -> I { _mm512_mulhi_epu16(x, _mm512_set1_epi16(by as i16)) }
        fn gather(table: &[u32], x: I) -> I {
            _mm512_i32gather_epi32::<4>(_mm512_and_si512(x, _mm512_set1_epi32(last_index(table))), table.as_ptr().cast())
        }
        // A permutation picks among 64 entries, and each higher bit of the index between two results. That beats two gathers.
        fn gather_halves(table: &[u16], x: I) -> I {
            let mut found = [x; 8];
            for (found, entries) in found.iter_mut().zip(table.chunks_exact(64)) {
                let low = _mm512_loadu_si512(entries.as_ptr().cast());
                let high = _mm512_loadu_si512(entries[32..].as_ptr().cast());
                *found = _mm512_permutex2var_epi16(low, x, high);
            }
            for bit in 6..table.len().ilog2() {
                let is_set = _mm512_test_epi16_mask(x, _mm512_set1_epi16(1 << bit));
                for pair in 0..table.len() >> (bit + 1) {
                    found[pair] = _mm512_mask_blend_epi16(is_set, found[2 * pair], found[2 * pair + 1]);
                }
            }
            found[0]
        }
        fn shift_left(x: I, by: u32) -> I { _mm512_sll_epi32(x, _mm_cvtsi32_si128(by as i32)) }
        fn shift_right(x: I, by: u32) -> I { _mm512_sra_epi32(x, _mm_cvtsi32_si128(by as i32)) }
        fn lookup(table: &[u8; 16], x: I) -> I {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), x)
        }
        fn to_float(x: I) -> F { _mm512_cvtepi32_ps(x) }
        fn as_float(x: I) -> F { _mm512_castsi512_ps(x) }
        fn as_int(x: F) -> I { _mm512_castps_si512(x) }

        fn dot_weights(codes: Codes, w: I) -> [I; 2] { [_mm512_sll_epi32(w, _mm_cvtsi32_si128(codes.stretch() as i32)); 2] }
        fn dot_start(_codes: Codes, start: i32) -> I { _mm512_set1_epi32(start) }
        fn dot_add(_codes: Codes, dot: I, w: [I; 2], x: i32) -> I { _mm512_dpbusd_epi32(dot, w[0], _mm512_set1_epi32(x)) }
        fn dot_end(_codes: Codes, dot: I, _start: i32) -> F { _mm512_castsi512_ps(dot) }
    }
}
