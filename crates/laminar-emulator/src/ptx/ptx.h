// PTX's types, and what translated instructions call beside the functions of cuda.h.

typedef bool pred;
typedef unsigned char u8, b8;
typedef unsigned short u16, b16;
typedef unsigned int u32, b32;
typedef unsigned long long u64, b64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef float f32;

// What a result that is not wanted is written to.
static thread_local u64 unused;

template <class T> static u64 bits_of(T value) { return value; }
static u64 bits_of(float value) { return __float_as_uint(value); }

// These pass over a NaN.
template <class T> static T least(T a, T b) { return a != a || b < a ? b : a; }
template <class T> static T greatest(T a, T b) { return a != a || b > a ? b : a; }

static float rounded_down(double exact) {
    float nearest = exact;
    return nearest > exact ? __builtin_nextafterf(nearest, -__builtin_inff()) : nearest;
}

static float rounded_to_zero(double exact) { return exact < 0 ? -rounded_down(-exact) : rounded_down(exact); }

// The top bit of a selector's nibble fills that byte with its sign.
static u32 permute(u32 low, u32 high, u32 selector) {
    u32 bytes = __byte_perm(low, high, selector);
    for (int i = 0; i < 4; i++) {
        u32 byte = 0xffu << 8 * i;
        if (selector >> 4 * i & 8) bytes = bytes >> 8 * i & 0x80 ? bytes | byte : bytes & ~byte;
    }
    return bytes;
}

static u64 aligned(u64 address, u64 bytes, unsigned line) {
    if (address % bytes) emulator::misaligned(line);
    return address;
}
