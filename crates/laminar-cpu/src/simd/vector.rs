//! The operations that every instruction set has, on vectors of 16 lanes.

/// Lanes in a vector.
pub(crate) const LANES: usize = 16;
/// Bytes in a vector.
pub(crate) const VECTOR: usize = 4 * LANES;

/// Adding this rounds a float under 2^22 to the nearest integer, and leaves that integer in the low bits. The other way
/// round, an integer that is added to its bits becomes a float with no conversion.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// Where the sign, the exponent and the fraction of an E4M3 lie in an f16.
pub(super) const E4M3_IN_F16: i16 = 0xbf80u16.cast_signed();

/// What the unsigned codes of a block format's weights stand for in a dot product.
#[derive(Clone, Copy)]
pub(crate) struct Codes {
    pub bits: u32,
    /// Whether the middle code stands for zero. If not, the lowest does.
    pub is_centred: bool,
}

impl Codes {
    /// Dot products take each level times 2 to this power. That puts every centred format's zero at 128, so that one
    /// sum of the activations serves them all.
    #[inline(always)]
    pub const fn stretch(self) -> u32 {
        if self.is_centred { 8 - self.bits } else { 0 }
    }
}

/// Compiles `$body`, and all that it inlines, with the instructions of the token `$s`.
macro_rules! vectorised {
    ($s:expr, $body:expr) => {
        $s.with_features(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorised;

/// Operations on 16 floats (`F`), and on 64 bytes that are also 16 integers (`I`).
pub(crate) trait Simd: Copy + Send + Sync + 'static {
    type F: Copy;
    type I: Copy;
    /// Whether registers hold 32 vectors, and not 8. Kernels size their register tiles by it.
    const MANY_REGISTERS: bool;
    /// The most rows in a matrix product's register tile. BLIS calls it MR.
    const REGISTER_ROWS: usize = 6;
    /// Whether one instruction adds products of bytes to 32-bit sums. If not, they pass through 16 bits.
    const HAS_BYTE_DOTS: bool = true;
    /// Whether one instruction multiplies bytes of two rows at once. Only then are there the `pair_` methods.
    const HAS_ROW_PAIRS: bool = false;

    fn name(self) -> &'static str;
    /// Calls `f` in a function that is compiled with these instructions.
    fn with_features<R>(self, f: impl FnOnce() -> R) -> R;
    /// Asks for the line at `at`, which may be any address, to be brought into the second-level cache.
    fn prefetch(self, at: *const u8);
    /// The same, into the first-level cache.
    fn prefetch_near(self, at: *const u8);

    fn splat(self, x: f32) -> Self::F;
    fn load(self, from: &[f32; LANES]) -> Self::F;
    fn store(self, x: Self::F) -> [f32; LANES];
    fn load_f16(self, from: &[u8; 2 * LANES]) -> Self::F;
    /// The f16 in the low half of each lane.
    #[inline(always)]
    fn widen_f16(self, x: Self::I) -> Self::F {
        let lanes: [u32; LANES] = bytemuck::cast(self.store_bytes(x));
        let mut halves = [0; LANES];
        for lane in 0..LANES {
            halves[lane] = lanes[lane] as u16;
        }
        self.load_f16(&bytemuck::cast(halves))
    }
    /// 16 values of E4M3, each over 256, which is what their bits mean in an f16's places.
    #[inline(always)]
    fn load_e4m3(self, from: &[u8; LANES]) -> Self::F {
        self.widen_f16(self.and(self.shift_left(self.widen_signed(from), 7), self.splat_int(E4M3_IN_F16.into())))
    }
    fn store_f16(self, x: Self::F) -> [u8; 2 * LANES];
    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// The greater, or `b` if either is NaN.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// The lesser, or `b` if either is NaN.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`.
    fn fma(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// The sum of the lanes.
    fn sum(self, x: Self::F) -> f32;
    /// The greatest lane.
    fn max_lane(self, x: Self::F) -> f32;
    /// Four floats, repeated in each quarter of the lanes.
    fn splat_quad(self, from: &[f32; 4]) -> Self::F;
    /// Transposes a matrix of 4 by 4 quarters: quarter `j` of result `i` is quarter `i` of `x[j]`.
    fn transpose_quads(self, x: [Self::F; 4]) -> [Self::F; 4];
    /// The sum of each two neighbouring lanes of `a`, and then of `b`.
    fn add_pairs(self, a: Self::F, b: Self::F) -> Self::F;

    fn splat_int(self, x: i32) -> Self::I;
    fn load_bytes(self, from: &[u8; 4 * LANES]) -> Self::I;
    fn store_bytes(self, x: Self::I) -> [u8; 4 * LANES];
    /// 16 unsigned bytes as integers.
    fn widen(self, from: &[u8; LANES]) -> Self::I;
    /// 16 signed bytes as integers.
    fn widen_signed(self, from: &[u8; LANES]) -> Self::I;
    /// The low byte of each integer.
    fn narrow(self, x: Self::I) -> [u8; LANES];
    fn add_int(self, a: Self::I, b: Self::I) -> Self::I;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn xor(self, a: Self::I, b: Self::I) -> Self::I;
    /// The low 32 bits of each product.
    fn mul_int(self, a: Self::I, b: Self::I) -> Self::I;
    /// The low 16 bits of the product of `by` with each unsigned half of a lane.
    fn low_products(self, x: Self::I, by: u16) -> Self::I;
    /// The high 16 bits of those products.
    fn high_products(self, x: Self::I, by: u16) -> Self::I;
    /// `table[x & (table.len() - 1)]` for each lane.
    #[inline(always)]
    fn gather(self, table: &[u32], x: Self::I) -> Self::I {
        let mut lanes: [u32; LANES] = bytemuck::cast(self.store_bytes(x));
        for lane in &mut lanes {
            *lane = table[*lane as usize & (table.len() - 1)];
        }
        self.load_bytes(&bytemuck::cast(lanes))
    }
    /// The same for each 16-bit half of a lane. The table has 256 or 512 entries.
    #[inline(always)]
    fn gather_halves(self, table: &[u16], x: Self::I) -> Self::I {
        let mut halves: [u16; 2 * LANES] = bytemuck::cast(self.store_bytes(x));
        for half in &mut halves {
            *half = table[usize::from(*half) & (table.len() - 1)];
        }
        self.load_bytes(&bytemuck::cast(halves))
    }
    fn shift_left(self, x: Self::I, by: u32) -> Self::I;
    /// An arithmetic shift.
    fn shift_right(self, x: Self::I, by: u32) -> Self::I;
    /// `table[byte]` for each byte, all of which are under 16.
    fn lookup(self, table: &[u8; 16], x: Self::I) -> Self::I;
    fn to_float(self, x: Self::I) -> Self::F;
    fn as_float(self, x: Self::I) -> Self::F;
    fn as_int(self, x: Self::F) -> Self::I;

    /// A vector of codes, as [`Self::dot_add`] takes it. Only a CPU without byte dots uses the second, for 8-bit codes.
    fn dot_weights(self, codes: Codes, w: Self::I) -> [Self::I; 2];
    /// Starts a sum of products of weights with up to 32 signed bytes above -128. `start` is the bits of [`ROUNDER`],
    /// less 128 times the bytes' sum if the codes are centred.
    fn dot_start(self, codes: Codes, start: i32) -> Self::I;
    /// Adds to each lane the products of its four bytes of `w` with the four bytes of `x`.
    fn dot_add(self, codes: Codes, dot: Self::I, w: [Self::I; 2], x: i32) -> Self::I;
    /// Two steps of weights, each from [`Self::dot_weights`], as [`Self::pair_add`] takes them.
    fn pair_weights(self, _w: [Self::I; 2]) -> [Self::I; 2] {
        unreachable!("{} has no pairs of rows", self.name())
    }
    /// [`Self::dot_add`] for two steps of two rows, whose dots are mingled until [`Self::pair_end`]. All
    /// rows' dots start from one value.
    fn pair_add(self, _dots: [Self::I; 2], _w: [Self::I; 2], _x: [[i32; 2]; 2]) -> [Self::I; 2] {
        unreachable!("{} has no pairs of rows", self.name())
    }
    /// Each row's own dots.
    fn pair_end(self, _dots: [Self::I; 2]) -> [Self::I; 2] {
        unreachable!("{} has no pairs of rows", self.name())
    }
    /// [`ROUNDER`] plus the exact sum, of levels that are [stretched](Codes::stretch).
    fn dot_end(self, codes: Codes, dot: Self::I, start: i32) -> Self::F;
    /// The sum in `dot` times `scale`, rounded once. `excess` is minus [`ROUNDER`] times `scale`, which must be exact.
    #[inline(always)]
    fn scale_dot(self, dot: Self::F, scale: Self::F, excess: Self::F) -> Self::F {
        self.fma(dot, scale, excess)
    }
}

/// The index of the last entry of `table`. Any index that is masked with it lies within the table.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) fn last_index(table: &[u32]) -> i32 {
    assert!(!table.is_empty(), "a table has entries");
    i32::try_from(table.len() - 1).expect("a table is small")
}

/// Defines methods whose bodies call the instructions that `self` proves.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! proven {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty { $($body:tt)* })*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, clippy::unused_unit)]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: a token exists only once its instructions were detected. Loads go through references to arrays
            // of the size loaded, or by indices that are masked to lie within a table, and transmutes are between plain data of one size.
            unsafe { $($body)* }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use proven;
