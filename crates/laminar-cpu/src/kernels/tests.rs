//! Every instruction set that this CPU has, against the portable code.

use std::array::from_fn;

use laminar_formats::Format;
use laminar_ir::PANEL;

use crate::Isa;
use crate::panels::pack;
use crate::simd::{Simd, vectorised, with_simd};

/// The formats that are multiplied by blocks of activations. Bundles of version 1 have the first 13.
pub(super) const FORMATS: [Format; 38] = {
    use Format::*;
    [
        Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, Mxfp4, IQ1_S, IQ1_M, IQ2_XXS,
        IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, TQ1_0, TQ2_0, Q1_0, Q2_0, Nvfp4, Q8_1, Q8_K, Int2_128, Int3_128, Int4_128,
        Int4_64, Int4_32S, Int4_32, Int4_32F, Int8_128, Int8_64, Int8_32S, Int8_32,
    ]
};

pub(super) fn bytes(seed: u64) -> impl Iterator<Item = u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(seed), next).skip(2).map(|state| (state >> 56) as u8)
}

/// A panel of random blocks, each of which has finite weights.
pub(super) fn panel<S: Simd>(s: S, format: Format, depth: usize) -> Vec<u8> {
    let mut random = bytes(1);
    let mut weights = vec![0.0; format.block_len()];
    let blocks =
        std::iter::repeat_with(|| random.by_ref().take(format.block_bytes()).collect::<Vec<_>>()).filter(|block| {
            format.decode(block, &mut weights);
            weights.iter().all(|weight| weight.abs() < 1e4)
        });
    let file: Vec<u8> = blocks.take(PANEL * depth / format.block_len()).flatten().collect();
    let mut panel = vec![0; file.len()];
    pack(s, format, &file.chunks(file.len() / PANEL).collect::<Vec<_>>(), &mut panel);
    panel
}

pub(super) fn portable() -> Isa {
    *Isa::available().last().unwrap()
}

#[test]
fn every_operation_gives_the_portable_bits() {
    fn results<S: Simd>(s: S, seed: u64) -> Vec<[u8; 64]> {
        let mut random = bytes(seed);
        let raw: [u8; 64] = from_fn(|_| random.next().unwrap());
        // Eighths, so that every sum and product is exact in any order, fused or not.
        let [a, b, c]: [[f32; 16]; 3] = from_fn(|i| from_fn(|j| f32::from(raw[16 * i + j] as i8 | 1) / 8.0));
        vectorised!(s, {
            let a = s.load(&a);
            let b = s.load(&b);
            let c = s.load(&c);
            let nan = s.splat(f32::NAN);
            let x = s.load_bytes(&raw);
            let y = s.as_int(a);
            let sixteen = raw.first_chunk().unwrap();
            let quads = s.transpose_quads([a, b, c, s.add(a, b)]);
            let floats = [
                s.add(a, b),
                s.sub(a, b),
                s.mul(a, b),
                s.div(a, b),
                s.max(a, b),
                s.min(a, b),
                s.max(a, nan),
                s.min(nan, b),
                s.fma(a, b, c),
                s.splat(s.sum(a)),
                s.splat(s.max_lane(a)),
                s.splat_quad(&[1.0, -2.0, 3.5, 4.0]),
                s.add_pairs(a, b),
                s.to_float(x),
                s.load_f16(&s.store_f16(s.div(a, b))),
            ];
            let whole = [
                s.widen(sixteen),
                s.widen_signed(sixteen),
                s.widen(&s.narrow(x)),
                s.add_int(x, y),
                s.and(x, y),
                s.or(x, y),
                s.shift_left(x, 3),
                s.shift_right(x, 5),
                s.lookup(sixteen, s.and(x, s.splat_int(0x0f0f_0f0f))),
            ];
            floats.into_iter().chain(quads).map(|x| s.as_int(x)).chain(whole).map(|x| s.store_bytes(x)).collect()
        })
    }
    for (isa, seed) in Isa::available().into_iter().flat_map(|isa| (0..20).map(move |seed| (isa, seed))) {
        let [found, expected] = [isa, portable()].map(|isa| with_simd!(isa, s => results(s, seed)));
        assert_eq!(found.iter().zip(&expected).position(|(a, b)| a != b), None, "{isa}, seed {seed}");
    }
}

/// Bundles hold packed weights, so a change of packing needs a new version of their format, and a migration.
#[test]
fn the_packing_is_that_of_version_1_bundles() {
    for isa in Isa::available() {
        let packed = FORMATS[..13].iter().flat_map(|&format| with_simd!(isa, s => panel(s, format, 512)));
        let fnv =
            packed.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        assert_eq!(fnv, 0x939c_de7a_c00c_7842, "{isa}");
    }
}
