//! The instruction sets that kernels are compiled for, and which of them this CPU has.

use std::fmt;
use std::mem::discriminant;

#[cfg(target_arch = "aarch64")]
use super::neon;
use super::portable;
use super::vector::{Simd, VECTOR};
#[cfg(target_arch = "x86_64")]
use super::{avx2, avx512};

/// An instruction set that kernels are compiled for, and that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Token);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(avx2::Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2<false>),
    #[cfg(target_arch = "aarch64")]
    I8mm(neon::Neon<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon<false>),
    Portable(portable::Portable),
}

/// Evaluates `$body` with `$s` bound to the [`Simd`] token of `$isa`.
macro_rules! with_simd {
    ($isa:expr, $s:ident => $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx512($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::AvxVnni($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2($s) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Token::I8mm($s) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Token::Neon($s) => $body,
            $crate::simd::Token::Portable($s) => $body,
        }
    };
}
pub(crate) use with_simd;

impl Isa {
    /// Every instruction set that this CPU can run, fastest first. The last is portable code.
    pub fn available() -> Vec<Self> {
        let found = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Token::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Token::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Token::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Token::I8mm),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Token::Neon),
            Some(Token::Portable(portable::Portable)),
        ];
        found.into_iter().flatten().map(Self).collect()
    }

    /// The fastest instruction set that this CPU can run.
    pub fn best() -> Self {
        Self::available()[0]
    }

    /// Its name on the command line, which leaves out the extensions that it always has.
    pub fn short_name(self) -> &'static str {
        match with_simd!(self, s => s.name()) {
            "avx512-vnni" => "avx512",
            "neon-dotprod" => "neon",
            name => name,
        }
    }

    /// Asks for `bytes` to be brought into the second-level cache.
    #[inline]
    pub(crate) fn prefetch(self, bytes: &[u8]) {
        with_simd!(self, s => bytes.chunks(VECTOR).for_each(|line| s.prefetch(line.as_ptr())));
    }
}

impl PartialEq for Isa {
    fn eq(&self, other: &Self) -> bool {
        discriminant(&self.0) == discriminant(&other.0)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(with_simd!(self, s => s.name()))
    }
}
