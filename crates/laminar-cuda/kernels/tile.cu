// What every kernel shares: the tables that the host writes, a tile's views of memory, and reductions.
//
// A block of THREADS threads is a site, and runs one tile at a time. No sum's order depends on the other rows of a pass
// or on the number of sites.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)
#define UNROLL _Pragma("unroll")
// `i` takes this thread's share of 0..count, or this warp's.
#define EACH(i, count) for (u32 i = threadIdx.x; i < (count); i += THREADS)
#define EACH_BY_WARP(i, count) for (u32 i = threadIdx.x / 32; i < (count); i += WARPS)
#define LANE (threadIdx.x % 32)

constexpr u32 WARPS = THREADS / 32;
constexpr u32 ALL_LANES = 0xffffffffu;

#ifndef EMULATED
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
#endif

// The structs from here to `SiteRange` are written by tables.rs.

enum RowsOf : u32 { OF_TILE, OF_SITE, OF_WANTED, OF_ROUTED, OF_ALL, OF_PAGES };

struct Operand {
    // On the GPU; or within a site's scratch, a page or a sequence's region.
    u64 address;
    // Bytes of one head of state, or of one part of partial results. Of a matrix, its first column among a stage's ready products.
    u64 head;
    // Bytes from one row, or one panel, to the next.
    u32 stride, rows_of;
    // Column tile c has `len` columns from c / share * step, up to `end`.
    u32 share, step, len, end;
    // Rows of a head of state, and bytes of an entry of its log. Of a matrix, the columns of the ready products, or 0.
    // Of partial results, the positions in a segment, and the number of parts.
    u32 slots, entry;
};

struct __align__(16) Stage {
    // The routing that gives its row tiles, if `experts` is above 0.
    u64 routing;
    u32 experts, top;
    u32 function, column_tiles, tile_rows, is_head;
    // Its reduction axis. A stage with none has one part.
    u32 segment, parts;
    u32 wait_count, waits[MAX_WAITS];
    Operand operands[MAX_OPERANDS];
};

struct Row {
    u64 region;
    // Its sequence's page table: the address of each page.
    const u64* pages;
    u32 token, position;
    // Entry n is the nth row that needs logits.
    u32 wanted;
    // The rows of its sequence in the pass, and that sequence's committed positions before and after.
    u32 sequence_start, sequence_end, stored, committed, unused;
};

// The sites that run a stage.
struct SiteRange {
    u32 first, count;
};

// Activations as 32 signed bytes. `offset` is -128 times their sum, and `front` the same of the first 16.
struct __align__(16) Block {
    int codes[8];
    float scale, sum;
    int offset, front;
};

struct Args {
    const Stage* stages;
    const Row* rows;
    u8* sites;
    u64 site_bytes;
    u32 row_count, wanted_count;
    // For one stage: its first site, and products that cuBLAS has made ready, if any.
    // For a whole pass: the number of stages, and their site ranges followed by their counters.
    u64 count;
    void* more;
    // The pass's status, and then one past its highest position.
    u32* status;
};

// The stage that this block is at, and room for one op at a time.
constexpr u32 WORKSPACE_FLOATS = 10240;
__shared__ Stage stage;
__shared__ float workspace[WORKSPACE_FLOATS];

// The five tables of a routing; see `OperandFormat::Routing`.
struct Routing {
    u32 *starts, *active, *slot_rows, *slots;
    float* weights;

    INLINE Routing(u64 address, u32 experts, u32 choices) {
        starts = (u32*)address;
        active = starts + experts + 1;
        slot_rows = active + experts + 1;
        slots = slot_rows + choices;
        weights = (float*)(slots + choices);
    }
};

// The rows of an activation that a tile touches, from its own first column.
struct View {
    u8* base;
    const u32* through;
    u32 through_step, stride, first, begin, width;

    template <class T = float>
    INLINE T* row(u32 i) const {
        return (T*)(base + u64(through ? through[(first + i) * through_step] : first + i) * stride);
    }
};

struct Tile {
    const Row* rows;
    const u32* slot_rows;
    const float* products;
    u8* site;
    // Its row tile is `count` rows, or slots of a routing, from `first`.
    u32 first, count, column_tile, part, expert, pass_rows;

    INLINE View view(const Operand& of, bool blocks = false) const {
        u32 begin = column_tile / of.share * of.step;
        u32 width = min(of.end, begin + of.len) - begin;
        if (of.rows_of == OF_SITE) return {site + of.address, nullptr, 0, of.stride, 0, begin, width};
        u8* base = (u8*)of.address + (blocks ? u64(begin / 32) * sizeof(Block) : u64(begin) * 4);
        if (of.rows_of == OF_WANTED) return {base, &rows->wanted, sizeof(Row) / 4, of.stride, first, begin, width};
        const u32* through = of.rows_of == OF_ROUTED ? slot_rows : nullptr;
        return {base, through, 1, of.stride, of.rows_of == OF_ALL ? 0 : first, begin, width};
    }

    INLINE const Row& row(u32 i) const { return rows[first + i]; }
};

// One head of the state in a sequence's region.
INLINE u8* state_of(const Row& row, const Operand& state, u32 head) {
    return (u8*)(row.region + state.address + head * state.head);
}

// Where one head of a sequence's KV cache has `position`: in a page, or in a sliding window's ring.
INLINE u8* cache_slot(const Row& row, const Operand& cache, u32 head, u32 position) {
    bool is_paged = cache.rows_of == OF_PAGES;
    u64 memory = is_paged ? row.pages[position / PAGE_TOKENS] : row.region;
    u32 slot = is_paged ? position % PAGE_TOKENS : position % cache.slots;
    return (u8*)(memory + cache.address + head * cache.head + u64(slot) * cache.stride);
}

INLINE float infinity() { return __uint_as_float(0x7f800000u); }

INLINE float logistic(float x) { return 1.0f / (1.0f + expf(-x)); }

// The sum over each `WIDTH` neighbouring lanes, in all of them.
template <u32 WIDTH = 32, class T>
INLINE T warp_sum(T x) {
    UNROLL for (u32 bit = 1; bit < WIDTH; bit *= 2) x += __shfl_xor_sync(ALL_LANES, x, bit);
    return x;
}

// The highest of a warp's values, and the lowest index that has it, in every lane.
INLINE void warp_best(float& value, u32& index) {
    UNROLL for (u32 bit = 1; bit < 32; bit *= 2) {
        float other = __shfl_xor_sync(ALL_LANES, value, bit);
        u32 at = __shfl_xor_sync(ALL_LANES, index, bit);
        if (other > value || (other == value && at < index)) {
            value = other;
            index = at;
        }
    }
}

// The code of a lane's value among its warp's 32. Their `scale` is not finite if one of them is not.
INLINE int warp_encode(float x, float& scale) {
    // As bits, a NaN is above every number. The floor keeps the inverse finite.
    u32 bits = max(__float_as_uint(fabsf(x)), __float_as_uint(1e-30f));
    UNROLL for (u32 bit = 1; bit < 32; bit *= 2) bits = max(bits, __shfl_xor_sync(ALL_LANES, bits, bit));
    float peak = __uint_as_float(bits);
    scale = peak * (1.0f / 127.0f);
    return bits < 0x7f800000u ? __float2int_rn(x * (127.0f / peak)) : 0;
}
