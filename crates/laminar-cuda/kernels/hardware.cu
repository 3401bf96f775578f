// Types, and the instructions that C++ has no name for. The emulator brings its own versions of those.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;

#define INLINE __device__ __forceinline__
#define OUTLINE __device__ __noinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// Shared memory for one op at a time.
constexpr u32 WORKSPACE_FLOATS = WORKSPACE_BYTES / 4;

#ifdef EMULATED
__shared__ __align__(16) float workspace[WORKSPACE_FLOATS];
#else
extern __shared__ __align__(16) float workspace[];

// Tells the compiler that a pointer is to the GPU's memory, and not to shared memory, which makes its loads cheaper.
template <class T>
INLINE T* in_global(T* pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

INLINE float half_to_float(u16 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

INLINE u16 float_to_half(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

// Two floats, rounded to the nearest, as the halves of a word.
INLINE u32 pack_f16(float low, float high) {
    u32 word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

INLINE u32 pack_bf16(float low, float high) {
    u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

// A warp's product on the tensor cores: c += a b, where a has 16 rows, b has 8 columns, and both are 8 words deep.
// Lane 4g + t holds these *fragments*:
//
// - of a, word t of rows g and g + 8, and then word t + 4 of the same rows;
// - of b, words t and t + 4 of column g;
// - of c, columns 2t and 2t + 1 of row g, and then of row g + 8.
#define MMA(shape_and_types, constraint) \
    asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : constraint(c[0]), constraint(c[1]), constraint(c[2]), constraint(c[3]) \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
INLINE void mma_bf16(float* c, uint4 a, u32 b0, u32 b1) { MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f"); }
INLINE void mma_f16(float* c, uint4 a, u32 b0, u32 b1) { MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f"); }
INLINE void mma_i8(int* c, uint4 a, u32 b0, u32 b1) { MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r"); }

// Starts a copy of 16 bytes from the GPU's memory to shared memory, or of zeros unless the source `is_there`.
INLINE void copy_async(void* to, const void* from, bool is_there = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(u32(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from)), "r"(is_there ? 16 : 0)
                 : "memory");
}

// Waits for this thread's copies. Other threads see them after a barrier.
INLINE void wait_for_copies() { asm volatile("cp.async.wait_all;" : : : "memory"); }

// A warp asks for some bytes to be brought into the L2 cache, and does not wait for them.
INLINE void warp_prefetch(const void* from, u32 bytes) {
    for (u32 at = threadIdx.x % 32 * 128; at < bytes; at += 32 * 128) {
        asm volatile("prefetch.global.L2 [%0];" : : "l"((const u8*)from + at));
    }
}

// A load after which this block sees all that was written before the `count_down` that it observes.
INLINE u32 load_acquire(const u32* counter) {
    u32 value;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    return value;
}

INLINE void count_down(u32* counter) {
    asm volatile("red.release.gpu.add.u32 [%0], 0xffffffff;" : : "l"(counter) : "memory");
}
#endif
