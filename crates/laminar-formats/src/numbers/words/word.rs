//! What a decoder computes with.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Shl, Shr};

use half::f16;

/// 32 bits, or a vector of such. They hold an integer, four bytes or an f32. Arithmetic wraps, and `>>` repeats the top bit.
pub trait Word:
    Copy
    + BitAnd<u32, Output = Self>
    + BitOr<Output = Self>
    + BitXor<u32, Output = Self>
    + Add<u32, Output = Self>
    + Mul<u32, Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    /// A constant, in a word like this one.
    fn constant(self, bits: u32) -> Self;
    /// `table[byte]` for each of the four bytes, all of which are under 16.
    fn lookup(self, table: &[u8; 16]) -> Self;
    /// The entry of `table` that the word's low bits number. The table's length is a power of two.
    fn gather(self, table: &[u32]) -> Self;
    /// The same for each 16-bit half, in a table of 256 or 512 entries.
    fn gather_halves(self, table: &[u16]) -> Self;
    /// The low 16 bits of each half's product with `by`.
    fn low_products(self, by: u16) -> Self;
    /// The high 16 bits of those products.
    fn high_products(self, by: u16) -> Self;
    /// The integer, as an f32.
    fn to_float(self) -> Self;
    /// The f16 in the low half, as an f32.
    fn widen_half(self) -> Self;
    /// The product of two f32.
    fn times(self, other: Self) -> Self;

    /// The product of an f32 and a constant.
    #[inline(always)]
    fn scaled(self, by: f32) -> Self {
        self.times(self.constant(by.to_bits()))
    }

    /// The field of `width` bits from `start` in each of the four bytes.
    #[inline(always)]
    fn byte_fields(self, start: u32, width: u32) -> Self {
        (self >> start) & (0x0101_0101 * ((1 << width) - 1))
    }
}

/// A single word.
#[derive(Clone, Copy)]
pub(super) struct Scalar(pub u32);

macro_rules! operators {
    ($($operator:ident $method:ident($a:ident, $b:ident: $type:ty) => $value:expr;)*) => {$(
        impl $operator<$type> for Scalar {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $b: $type) -> Self {
                let $a = self.0;
                Self($value)
            }
        }
    )*};
}

operators! {
    BitAnd bitand(a, b: u32) => a & b;
    BitOr bitor(a, b: Scalar) => a | b.0;
    BitXor bitxor(a, b: u32) => a ^ b;
    Add add(a, b: u32) => a.wrapping_add(b);
    Mul mul(a, b: u32) => a.wrapping_mul(b);
    Shl shl(a, b: u32) => a << b;
    Shr shr(a, b: u32) => (a.cast_signed() >> b).cast_unsigned();
}

impl Word for Scalar {
    fn constant(self, bits: u32) -> Self {
        Self(bits)
    }

    fn lookup(self, table: &[u8; 16]) -> Self {
        Self(u32::from_le_bytes(self.0.to_le_bytes().map(|byte| table[usize::from(byte)])))
    }

    fn gather(self, table: &[u32]) -> Self {
        Self(table[self.0 as usize % table.len()])
    }

    fn gather_halves(self, table: &[u16]) -> Self {
        let entry = |half: u32| u32::from(table[half as usize % table.len()]);
        Self(entry(self.0) | entry(self.0 >> 16) << 16)
    }

    fn low_products(self, by: u16) -> Self {
        let by = u32::from(by);
        Self(self.0.wrapping_mul(by) & 0xffff | ((self.0 >> 16) * by) << 16)
    }

    fn high_products(self, by: u16) -> Self {
        let by = u32::from(by);
        Self(((self.0 & 0xffff) * by) >> 16 | ((self.0 >> 16) * by) & 0xffff_0000)
    }

    fn to_float(self) -> Self {
        Self((self.0.cast_signed() as f32).to_bits())
    }

    fn widen_half(self) -> Self {
        Self(f16::from_bits(self.0 as u16).to_f32().to_bits())
    }

    fn times(self, other: Self) -> Self {
        Self((f32::from_bits(self.0) * f32::from_bits(other.0)).to_bits())
    }
}
