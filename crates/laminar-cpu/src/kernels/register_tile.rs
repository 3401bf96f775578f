//! Cutting rows into register tiles, whose sizes are constants so that their sums stay in registers.

use crate::simd::Simd;

/// The most rows in a register tile that also converts what it reads: packed weights, or keys and values.
pub(super) const fn converting_rows<S: Simd>() -> usize {
    if S::REGISTER_ROWS < 4 { S::REGISTER_ROWS } else { 4 }
}

/// Evaluates `$body` for each register tile of `$count` rows, with `$first` its first row and the constant `$N` its
/// number of rows. That is the constant `$max`, which is 1 to 4 or 6, until fewer rows are left.
macro_rules! each_register_tile {
    ($count:expr, $max:expr, $first:ident, $N:ident => $body:expr) => {
        let mut $first = 0;
        while $first < $count {
            $first += if const { 6 <= $max } && $count - $first >= 6 {
                each_register_tile!(6, $N, $body)
            } else if const { 4 <= $max } && $count - $first >= 4 {
                each_register_tile!(4, $N, $body)
            } else if const { 3 <= $max } && $count - $first >= 3 {
                each_register_tile!(3, $N, $body)
            } else if const { 2 <= $max } && $count - $first >= 2 {
                each_register_tile!(2, $N, $body)
            } else {
                each_register_tile!(1, $N, $body)
            };
        }
    };
    ($size:literal, $N:ident, $body:expr) => {{
        const $N: usize = $size;
        $body;
        $size
    }};
}
pub(super) use each_register_tile;
