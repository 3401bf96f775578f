//! The operations that every instruction set has, on vectors of 16 lanes.

/// Lanes in a vector.
pub(crate) const LANES: usize = 16;
/// Bytes in a vector.
pub(crate) const VECTOR: usize = 4 * LANES;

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
    /// The most rows in a matrix product's register tile, from 1 to 4. BLIS calls it MR.
    const REGISTER_ROWS: usize = 4;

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
    /// Adds `a * b` to a dot product that only `sum4` may read, and that takes one register however narrow those are.
    fn fold(self, a: Self::F, b: Self::F, dot: Self::F) -> Self::F;
    /// Finishes four dot products, each in the same order of additions.
    fn sum4(self, dots: [Self::F; 4]) -> [f32; 4];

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
    fn shift_left(self, x: Self::I, by: u32) -> Self::I;
    /// An arithmetic shift.
    fn shift_right(self, x: Self::I, by: u32) -> Self::I;
    /// `table[byte]` for each byte, all of which are under 16.
    fn lookup(self, table: &[u8; 16], x: Self::I) -> Self::I;
    fn to_float(self, x: Self::I) -> Self::F;
    fn as_float(self, x: Self::I) -> Self::F;
    fn as_int(self, x: Self::F) -> Self::I;

    /// Starts a sum of products of unsigned weights of `bits` bits with signed bytes above -128. The weights' zero is
    /// taken out by `offset`, which is minus that zero times the bytes' sum. 8-bit weights have their zero at 128.
    fn dot_start(self, bits: u32, offset: Self::I) -> Self::I;
    /// Adds to each lane the products of its four bytes of `w[i]` with the four bytes of `x[i]`. At most four calls.
    fn dot_add(self, bits: u32, dot: Self::I, w: [Self::I; 2], x: [i32; 2]) -> Self::I;
    /// The exact sum.
    fn dot_end(self, bits: u32, dot: Self::I, offset: Self::I) -> Self::I;
}

/// Defines methods whose bodies call the instructions that `self` proves.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! proven {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty { $($body:tt)* })*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, clippy::unused_unit)]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: a token exists only once its instructions were detected. Loads go through references to arrays
            // of the size loaded, and transmutes are between plain data of one size.
            unsafe { $($body)* }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use proven;
