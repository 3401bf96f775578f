//! The formats whose values stand alone but that no kernel reads, and the blocks that FP8 is held in.

use std::sync::LazyLock;

use half::f16;

use crate::Format;

/// What each byte means in E4M3.
static E4M3: LazyLock<[f32; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| {
        let size = match ((byte as i32 >> 3) & 15, byte & 7) {
            (15, 7) => f32::NAN,
            (0, fraction) => fraction as f32 / 512.0,
            (exponent, fraction) => (8 + fraction) as f32 * 2f32.powi(exponent - 10),
        };
        if byte < 128 { size } else { -size }
    })
});

impl Format {
    /// Whether this is E4M3 in blocks, each of which starts with its scale: an f32, or MXFP8's exponent. Kernels multiply them by f32 activations.
    pub const fn is_scaled_fp8(self) -> bool {
        matches!(self, Format::Fp8_128 | Format::Fp8_32 | Format::Mxfp8)
    }

    /// Whether this is F64 or a signed integer. A view widens or rounds those to F32.
    pub const fn is_plain_number(self) -> bool {
        matches!(self, Format::F64 | Format::I8 | Format::I16 | Format::I32 | Format::I64)
    }

    /// The value at `index` in `bytes`, which hold single values of this format. A U8 is an exponent, like an E8M0.
    pub(crate) fn value_at(self, bytes: &[u8], index: usize) -> f32 {
        match self {
            Format::F8_E4M3 => E4M3[usize::from(bytes[index])],
            Format::F8_E5M2 => f16::from_bits(u16::from(bytes[index]) << 8).to_f32(),
            Format::F8_E8M0 | Format::U8 if bytes[index] == u8::MAX => f32::NAN,
            Format::F8_E8M0 | Format::U8 => 2f64.powi(i32::from(bytes[index]) - 127) as f32,
            Format::F32 => f32::from_le_bytes(bytes.as_chunks().0[index]),
            Format::F16 => f16::from_le_bytes(bytes.as_chunks().0[index]).to_f32(),
            Format::Bf16 => half::bf16::from_le_bytes(bytes.as_chunks().0[index]).to_f32(),
            Format::F64 => f64::from_le_bytes(bytes.as_chunks().0[index]) as f32,
            Format::I8 => bytes[index].cast_signed().into(),
            Format::I16 => i16::from_le_bytes(bytes.as_chunks().0[index]).into(),
            Format::I32 => i32::from_le_bytes(bytes.as_chunks().0[index]) as f32,
            Format::I64 => i64::from_le_bytes(bytes.as_chunks().0[index]) as f32,
            _ => panic!("{self} holds no single values"),
        }
    }

    /// Decodes whole blocks of [scaled FP8](Self::is_scaled_fp8).
    pub(super) fn decode_scaled_fp8(self, bytes: &[u8], out: &mut [f32]) {
        let values = &*E4M3;
        let scales = if self == Format::Mxfp8 { Format::F8_E8M0 } else { Format::F32 };
        for (block, out) in bytes.chunks_exact(self.block_bytes()).zip(out.chunks_exact_mut(self.block_len())) {
            let scale = scales.value_at(block, 0);
            out.iter_mut()
                .zip(&block[scales.block_bytes()..])
                .for_each(|(out, code)| *out = values[usize::from(*code)] * scale);
        }
    }
}
