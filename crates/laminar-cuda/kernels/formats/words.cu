// The formats that are decoded by words, with the members that floats.cu explains. decoders.rs writes each one's `Decoder`.
//
// A lane decodes the unit of one output, as a lane of the CPU does. The lanes of a quad then trade their codes.

// 32 weights; see `WordGroup`. The scales and the minimum are the bits of floats.
struct WordGroup {
    u32 codes[8], scales[2], minimum;
};

// The operations of `Word` that take more than an operator.
INLINE u32 low_products(u32 halves, u32 by) { return (halves * by & 0xffff) | (halves >> 16) * by << 16; }
INLINE u32 high_products(u32 halves, u32 by) { return (halves & 0xffff) * by >> 16 | ((halves >> 16) * by & 0xffff0000u); }

template <u32 LEN>
INLINE u32 gather(const u32 (&table)[LEN], u32 index) { return __ldg(table + index % LEN); }

// Gives each lane of a quad one value from each: lane t's value o is lane o's value t.
INLINE void transpose_in_quad(u32 (&values)[4]) {
    UNROLL for (u32 i = 0; i < 4; i++) {
        u32 bit = 1 + i / 2;
        u32 low = bit == 1 ? 2 * (i % 2) : i % 2;
        bool is_upper = LANE & bit;
        u32 traded = __shfl_xor_sync(ALL_LANES, is_upper ? values[low] : values[low | bit], bit);
        values[low] = is_upper ? traded : values[low];
        values[low | bit] = is_upper ? values[low | bit] : traded;
    }
}

// A block is BLOCK_BYTES bytes for UNITS units, of which HEAD are its head.
template <class Decoder, u32 BLOCK_BYTES, u32 UNITS, u32 HEAD, int ZERO, u32 SUB_BLOCKS, bool HAS_MINIMA>
struct Worded {
    static constexpr u32 INPUTS = 32;
    static constexpr u32 OUTPUTS = 1;

    static INLINE WordGroup decode(const u8* panel, u32 unit, u32 output) {
        const u8* block = in_global(panel + unit / UNITS * 32 * BLOCK_BYTES);
        u32 head = 0;
        UNROLL for (u32 i = 0; i != HEAD; i++) head |= u32(block[32 * i + output]) << 8 * i;
        return Decoder::decode((const u32*)(block + 32 * HEAD) + output, head, unit % UNITS);
    }

    template <class Use>
    static INLINE void each(const u8* panel, u32 unit, u32 output, Use use) {
        WordGroup group = decode(panel, unit, output);
        UNROLL for (u32 k = 0; k < 32; k++) {
            float level = i8(less_zero<ZERO>(group.codes[k / 4]) >> k % 4 * 8);
            use(k, 0, fmaf(__uint_as_float(group.scales[k / 16]), level, __uint_as_float(group.minimum)));
        }
    }

    typedef BlockFragments<SUB_BLOCKS, HAS_MINIMA> Fragments;
    typedef WordGroup Fetched;
    typedef Floats<0>::Common Common;
    static constexpr bool IS_COPIED = false;
    static constexpr u32 BLOCK_UNITS = UNITS;
    static constexpr u32 UNIT_BYTES = 32 * BLOCK_BYTES / UNITS;

    template <u32 DEPTH>
    static INLINE Fetched fetch(const u8* panel, u32 unit) { return decode(panel, unit, LANE); }

    static INLINE Fragments unpack(const Fetched& group, Common, u32) {
        u32 levels[2][4];
        UNROLL for (u32 i = 0; i < 2; i++) {
            UNROLL for (u32 t = 0; t < 4; t++) levels[i][t] = less_zero<ZERO>(group.codes[Fragments::step(i, t)]);
            transpose_in_quad(levels[i]);
        }
        auto factor_of = [&](u32 sub_block, u32 which, u32 o) {
            // The fragments need two spare bits in a scale, which only Q8_K's lacks.
            u32 bits = which == 0 ? group.scales[sub_block] & ~3u : group.minimum;
            return __uint_as_float(__shfl_sync(ALL_LANES, bits, 4 * QUAD + o));
        };
        return Fragments::of([&](u32 i, u32 o) { return levels[i][o]; }, factor_of);
    }
};
