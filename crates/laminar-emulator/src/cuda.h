// As much of CUDA C++ as the kernels use, for a host compiler. It includes nothing, so that it compiles quickly.
#define EMULATED
#define __global__ __attribute__((visibility("default")))
#define __device__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// An OS thread runs one block at a time.
#define __shared__ thread_local
#define EMULATOR_INLINE static inline __attribute__((always_inline))

namespace emulator {
// These mirror the types of fibers.rs.
enum State : unsigned { READY, DONE, BLOCK_BARRIER, WARP_BARRIER, SHUFFLE, ASLEEP, MISALIGNED, MMA };
enum Element : unsigned { BF16, F16, I8 };
struct Index { unsigned x; };
struct Words { unsigned long long words[8]; };
struct Call { void (*kernel)(Words); Words args; Index block, blocks; };
struct Fragments { unsigned a[4], b[2], c[4], element; };
struct Warp { unsigned stops[32], sent[32], sources[32], delivered[32]; Fragments fragments[32]; };
struct Fiber {
    void *stack, *frame, *resume;
    Fiber *next;
    Warp *warp;
    const Call *call;
    Index thread;
    unsigned lane;
};

// The running fiber. In a shared library each use of a thread-local variable is a call, so GCC is given a register.
#if defined(__x86_64__) && !defined(__clang__)
register Fiber *current asm("r15");
#define EMULATOR_R15_OUTPUT , "+r"(current)
#define EMULATOR_R15_CLOBBER
#else
static thread_local Fiber *current;
#define EMULATOR_R15_OUTPUT
#define EMULATOR_R15_CLOBBER "r15",
#endif

// Every register is declared lost, so the compiler saves just those that are live.
EMULATOR_INLINE void jump(Fiber *from, Fiber *to) {
    current = to;
#if defined(__x86_64__)
    asm volatile("lea 1f(%%rip), %%rax; mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0);"
                 "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1); 1:"
                 : "+D"(from), "+S"(to) EMULATOR_R15_OUTPUT
                 :
                 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", EMULATOR_R15_CLOBBER
                   "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
                   "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
#elif defined(__aarch64__)
    register Fiber *x0 asm("x0") = from;
    register Fiber *x1 asm("x1") = to;
    asm volatile("adr x16, 1f\n mov x2, sp\n stp x2, x29, [x0]\n str x16, [x0, 16]\n"
                 "ldp x2, x29, [x1]\n ldr x16, [x1, 16]\n mov sp, x2\n br x16\n 1: hint 36"
                 : "+r"(x0), "+r"(x1)
                 :
                 : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17",
#ifndef __APPLE__
                   "x18",
#endif
                   "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x30", "v0", "v1", "v2", "v3",
                   "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18",
                   "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31", "cc",
                   "memory");
#else
#error "the emulator needs an x86-64 or aarch64 host"
#endif
}

// Hands over to the next lane of the warp, or to the scheduler after the last.
EMULATOR_INLINE void stop(State state, unsigned line) {
    Fiber *self = current;
    self->warp->stops[self->lane] = line * 8 + state;
    jump(self, self->next);
}

template <class T> EMULATOR_INLINE T shuffle(T value, unsigned source, unsigned line) {
    Warp *warp = current->warp;
    unsigned lane = current->lane;
    warp->sent[lane] = __builtin_bit_cast(unsigned, value);
    warp->sources[lane] = source % 32;
    stop(SHUFFLE, line);
    return __builtin_bit_cast(T, current->warp->delivered[source % 32]);
}

[[noreturn]] __attribute__((noinline, cold)) static void misaligned(unsigned line) {
    stop(MISALIGNED, line);
    __builtin_trap();
}

template <class T> EMULATOR_INLINE T load(const T *from, unsigned line) {
    if ((unsigned long long)from % alignof(T)) misaligned(line);
    return *from;
}

template <class T> struct Same { typedef T Type; };
} // namespace emulator

extern "C" __global__ void emulator_jump(emulator::Fiber *from, emulator::Fiber *to) {
    // The caller may have a value of its own in the register.
    emulator::Fiber *outer = emulator::current;
    emulator::jump(from, to);
    emulator::current = outer;
}

extern "C" __global__ void emulator_start() {
    const emulator::Call *call = emulator::current->call;
    call->kernel(call->args);
    emulator::stop(emulator::DONE, 0);
    __builtin_trap();
}

#define threadIdx (emulator::current->thread)
#define blockIdx (emulator::current->call->block)
#define gridDim (emulator::current->call->blocks)
static constexpr emulator::Index blockDim = {THREADS};

#define EMULATOR_LINE unsigned line = __builtin_LINE()
EMULATOR_INLINE void __syncthreads(EMULATOR_LINE) { emulator::stop(emulator::BLOCK_BARRIER, line); }
EMULATOR_INLINE void __syncwarp(unsigned = ~0u, EMULATOR_LINE) { emulator::stop(emulator::WARP_BARRIER, line); }
EMULATOR_INLINE void __nanosleep(unsigned, EMULATOR_LINE) { emulator::stop(emulator::ASLEEP, line); }

// The last parameter has a type of its own, so that a shuffle with a width does not compile.
namespace emulator { struct Line { unsigned number; explicit Line(unsigned n) : number(n) {} }; }
#define EMULATOR_SHUFFLES(T) \
    EMULATOR_INLINE T __shfl_sync(unsigned, T value, int lane, emulator::Line at = emulator::Line(__builtin_LINE())) { \
        return emulator::shuffle(value, lane, at.number); \
    } \
    EMULATOR_INLINE T __shfl_xor_sync(unsigned, T value, int bits, emulator::Line at = emulator::Line(__builtin_LINE())) { \
        return emulator::shuffle(value, threadIdx.x ^ bits, at.number); \
    }
EMULATOR_SHUFFLES(float)
EMULATOR_SHUFFLES(int)
EMULATOR_SHUFFLES(unsigned)

template <class T> EMULATOR_INLINE T __ldg(const T *from, EMULATOR_LINE) { return emulator::load(from, line); }
template <class T> EMULATOR_INLINE T __ldcg(const T *from, EMULATOR_LINE) { return emulator::load(from, line); }

template <class T> static inline T atomicAdd(T *at, typename emulator::Same<T>::Type value) {
    return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };

// The scheduler multiplies, once all the lanes of the warp have left their fragments.
namespace emulator {
static void mma(Element element, void *c, uint4 a, unsigned b0, unsigned b1, unsigned line) {
    Fragments *own = current->warp->fragments + current->lane;
    *own = {{a.x, a.y, a.z, a.w}, {b0, b1}, {}, element};
    __builtin_memcpy(own->c, c, sizeof own->c);
    stop(MMA, line);
    __builtin_memcpy(c, own->c, sizeof own->c);
}
} // namespace emulator
#define mma_bf16(...) emulator::mma(emulator::BF16, __VA_ARGS__, __LINE__)
#define mma_f16(...) emulator::mma(emulator::F16, __VA_ARGS__, __LINE__)
#define mma_i8(...) emulator::mma(emulator::I8, __VA_ARGS__, __LINE__)

template <class T> EMULATOR_INLINE T *in_global(T *pointer) { return pointer; }

// An asynchronous copy spoils its destination at once, and fills it only when its thread waits.
namespace emulator {
struct Copies { unsigned count; struct { void *to; uint4 value; } pending[32]; };
static thread_local Copies copies[THREADS];
} // namespace emulator
static inline void copy_async(void *to, const void *from, bool is_there = true, EMULATOR_LINE) {
    emulator::Copies &own = emulator::copies[threadIdx.x];
    // A thread that has so many has forgotten to wait.
    if (own.count == 32) own.count = 0;
    emulator::load((const uint4 *)to, line);
    own.pending[own.count++] = {to, is_there ? emulator::load((const uint4 *)from, line) : uint4{}};
    __builtin_memset(to, 0xff, sizeof(uint4));
}
static inline void wait_for_copies() {
    emulator::Copies &own = emulator::copies[threadIdx.x];
    for (unsigned i = 0; i < own.count; i++) *(uint4 *)own.pending[i].to = own.pending[i].value;
    own.count = 0;
}

EMULATOR_INLINE void warp_prefetch(const void *, unsigned) {}
EMULATOR_INLINE unsigned load_acquire(const unsigned *counter) { return __atomic_load_n(counter, __ATOMIC_ACQUIRE); }
EMULATOR_INLINE void count_down(unsigned *counter) { __atomic_fetch_sub(counter, 1, __ATOMIC_RELEASE); }

template <class A, class B> EMULATOR_INLINE auto min(A a, B b) -> decltype(a | b) { return a < b ? a : b; }
template <class A, class B> EMULATOR_INLINE auto max(A a, B b) -> decltype(a | b) { return a > b ? a : b; }

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    auto pick = [&](int i) { return unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i; };
    return pick(0) | pick(1) | pick(2) | pick(3);
}

EMULATOR_INLINE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
EMULATOR_INLINE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

extern "C" {
float fmaf(float, float, float);
float erfcf(float), expf(float), log1pf(float), tanhf(float), sqrtf(float), fabsf(float), rintf(float);
}

// The C library's would be calls. Like a GPU's, these pass over a NaN.
EMULATOR_INLINE float emulator_fmaxf(float a, float b) { return __builtin_expect(a != a, 0) ? b : b > a ? b : a; }
EMULATOR_INLINE float emulator_fminf(float a, float b) { return __builtin_expect(a != a, 0) ? b : b < a ? b : a; }
#define fmaxf emulator_fmaxf
#define fminf emulator_fminf

// Masked attention scores underflow all the time, and the C library is slow to report that.
EMULATOR_INLINE float emulator_expf(float x) { return x < -104.0f ? 0.0f : expf(x); }
#define expf emulator_expf
#define __expf emulator_expf

// A GPU saturates, and turns NaN into zero.
static inline int __float2int_rn(float x) {
    return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : x <= -0x1p31f ? -0x7fffffff - 1 : (int)rintf(x);
}

EMULATOR_INLINE float half_to_float(unsigned short half) {
#if defined(__F16C__)
    float x;
    asm("vcvtph2ps %1, %0" : "=x"(x) : "x"(__uint_as_float(half)));
    return x;
#else
    unsigned sign = (half & 0x8000u) << 16, rest = half & 0x7fffu;
    if (rest < 0x400) return __uint_as_float(sign | __float_as_uint(rest * 0x1p-24f));
    return __uint_as_float(sign | ((rest << 13) + (rest < 0x7c00 ? 112u << 23 : 224u << 23)));
#endif
}

static inline unsigned short float_to_half(float x) {
    unsigned sign = __float_as_uint(x) >> 16 & 0x8000, rest = __float_as_uint(x) & 0x7fffffff;
    if (x != x) return 0x7fff;
    if (fabsf(x) >= 65520.0f) return sign | 0x7c00;
    if (fabsf(x) < 0x1p-14f) return sign | (unsigned)rintf(fabsf(x) * 0x1p24f);
    return sign | (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}

static inline unsigned pack_f16(float low, float high) { return float_to_half(low) | unsigned(float_to_half(high)) << 16; }

static inline unsigned float_to_bf16(float x) {
    unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline unsigned pack_bf16(float low, float high) { return float_to_bf16(low) | float_to_bf16(high) << 16; }

#line 1 "kernels.cu"
