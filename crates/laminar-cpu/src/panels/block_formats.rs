//! Where the parts of a quantised block format lie in a panel, worked out at compile time from its `Coding`.

use laminar_formats::{Coding, Format, Levels};
use laminar_ir::{BLOCK, PANEL};

use crate::simd::{Codes, VECTOR};

/// Vectors of codes for 32 inputs and half a panel.
pub(crate) const STEPS: usize = BLOCK / 4;

/// All that the arithmetic of a product knows of a format. Formats that agree in it can share their kernels.
pub(crate) trait Terms {
    /// How dot products are to read the codes.
    const LEVELS: Codes;
    /// Sub-blocks in 32 inputs. Each has a scale of its own.
    const SUB_BLOCKS: usize;
    const HAS_MIN: bool;
}

impl<P: Packed> Terms for P {
    const LEVELS: Codes = {
        let bits = if let Levels::Table(_) = P::CODING.levels { P::ZERO.ilog2() + 1 } else { P::CODING.bits };
        assert!(P::ZERO == 1 << (bits - 1) || (P::ZERO == 0 && bits < 7));
        Codes { bits, is_centred: P::ZERO != 0 }
    };
    const SUB_BLOCKS: usize = if let Some(sub) = P::CODING.sub { BLOCK / sub.len } else { 1 };
    const HAS_MIN: bool = P::CODING.min_sign != 0;
}

/// A block format that has a `Coding`, known at compile time.
pub(crate) trait Packed: Sized {
    const FORMAT: Format;
    const CODING: Coding = Self::FORMAT.coding().unwrap();
    /// Bytes of one block of a panel.
    const BYTES: usize = PANEL * Self::FORMAT.block_bytes();
    /// Blocks of activations that meet one block of weights.
    const ACTIVATION_BLOCKS: usize = Self::FORMAT.block_len() / BLOCK;
    /// Bytes of the codes of 32 inputs.
    const CODES: usize = 2 * Self::CODING.bits as usize * VECTOR;
    /// Bytes ahead of the codes.
    const HEADER: usize = Self::BYTES - Self::ACTIVATION_BLOCKS * Self::CODES;
    /// Where the sub-scales start.
    const SUBS: usize =
        PANEL * (if Self::CODING.exponent_scale { 1 } else { 2 } + 2 * <Self as Terms>::HAS_MIN as usize);
    /// Kernels see each level plus this.
    const ZERO: u8 = match Self::CODING.levels {
        Levels::Offset(zero) => zero,
        Levels::Table(table) => {
            let mut i = 0;
            let mut small = true;
            while i < 16 {
                small &= table[i].unsigned_abs() < 16;
                i += 1;
            }
            if small { 16 } else { 128 }
        }
    };
    /// What each code stands for, plus `ZERO`, if the levels are not evenly spaced.
    const TABLE: Option<[u8; 16]> = if let Levels::Table(levels) = Self::CODING.levels {
        let mut i = 0;
        let mut table = [0; 16];
        while i < 16 {
            table[i] = (levels[i] as u8).wrapping_add(Self::ZERO);
            i += 1;
        }
        Some(table)
    } else {
        None
    };
}

/// Evaluates `$blocks` with the type `$P` standing for `$format`, or `$other` if that has no `Coding`.
macro_rules! with_packed {
    ([$($name:ident)*] $format:expr, $P:ident, $blocks:expr, $other:expr) => {
        match $format {
            $(Format::$name => {
                struct $P;
                impl $crate::panels::Packed for $P {
                    const FORMAT: Format = Format::$name;
                }
                $blocks
            })*
            _ => $other,
        }
    };
    ($format:expr, $P:ident => $blocks:expr, $other:expr) => {
        with_packed!(
            [Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS Mxfp4] $format, $P, $blocks, $other
        )
    };
    ($format:expr, $P:ident => $blocks:expr) => {
        with_packed!($format, $P => $blocks, unreachable!("{} is refused at load", $format))
    };
}
pub(crate) use with_packed;

/// Which of 16 vectors holds inputs `4 * step..` of one half of a panel.
#[inline(always)]
pub(super) fn code_vector(half: usize, step: usize) -> usize {
    step / 2 * 4 + half * 2 + step % 2
}
