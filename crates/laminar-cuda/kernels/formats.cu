// The weights of a panel of 32 outputs, in the packing that the CPU reads too (see panels/ in laminar-cpu).
//
// For arithmetic in f32, a thread takes INPUTS inputs for one *group* of OUTPUTS outputs, in 16-byte loads. Neighbouring
// threads take neighbouring groups, so a warp reads whole lines. `each` calls `use(input, output, weight)` for a thread's
// weights.
//
// For the tensor cores, a warp takes a *unit* of 32 inputs. `fetch` loads a lane's share, and `unpack` turns that into
// fragments. They are apart so that other work can go between them, while the loads are on their way. `Common` is what
// the units of one block have in common, so that it can be unpacked once for all of them.

INLINE float half_of(const uint2& words, u32 i) { return half_to_float(u16((i < 2 ? words.x : words.y) >> i % 2 * 16)); }

struct F32 {
    static constexpr u32 INPUTS = 1;
    static constexpr u32 OUTPUTS = 4;

    template <class Use>
    static INLINE void each(const u8* panel, u32 unit, u32 group, Use use) {
        uint4 words = __ldg((const uint4*)panel + unit * 8 + group);
        UNROLL for (u32 o = 0; o < 4; o++) use(0, o, __uint_as_float(word_of(words, o)));
    }
};

// E4M3 in blocks of LEN inputs, each with a scale of SCALE bytes for every output. Like F32, it is multiplied in f32.
template <u32 LEN, u32 SCALE>
struct ScaledFp8 {
    static constexpr u32 INPUTS = 1;
    static constexpr u32 OUTPUTS = 4;

    template <class Use>
    static INLINE void each(const u8* panel, u32 unit, u32 group, Use use) {
        const u8* block = panel + unit / LEN * 32 * (SCALE + LEN);
        uint4 scales;
        if constexpr (SCALE == 4) scales = __ldg((const uint4*)block + group);
        else scales = {u32(block[4 * group]) << 23u, u32(block[4 * group + 1]) << 23u, u32(block[4 * group + 2]) << 23u, u32(block[4 * group + 3]) << 23u};
        u32 codes = __ldg((const u32*)block + 8 * SCALE + unit % LEN * 8 + group);
        UNROLL for (u32 o = 0; o < 4; o++) {
            // In an f16's places, its bits are 256 times too small.
            u32 code = codes >> 8 * o;
            float value = half_to_float(u16((code & 0x80) << 8 | (code & 0x7f) << 7)) * 256.0f;
            use(0, o, value * __uint_as_float(word_of(scales, o)));
        }
    }
};
typedef ScaledFp8<128, 4> FP8_128;
typedef ScaledFp8<32, 4> FP8_32;
typedef ScaledFp8<32, 1> MXFP8;

// What the formats of 16 bits share.
struct Halves {
    typedef FloatFragments Fragments;
    static constexpr u32 BLOCK_UNITS = 1;
    static constexpr u32 UNIT_BYTES = 2048;

    struct Common {
        template <class Fetched>
        INLINE Common(const Fetched&) {}
    };
};

struct F16 : Halves {
    static constexpr u32 INPUTS = 1;
    static constexpr u32 OUTPUTS = 8;

    template <class Use>
    static INLINE void each(const u8* panel, u32 unit, u32 group, Use use) {
        uint4 words = __ldg((const uint4*)panel + unit * 4 + group);
        UNROLL for (u32 o = 0; o < 8; o++) use(0, o, half_to_float(u16(word_of(words, o / 2) >> o % 2 * 16)));
    }

    struct Fetched {
        uint2 inputs[8];
    };

    template <u32 DEPTH>
    static INLINE Fetched fetch(const u8* panel, u32 unit) {
        Fetched fetched = {};
        UNROLL for (u32 i = 0; i < 8; i++) {
            u32 input = 32 * unit + 8 * IN_QUAD + i;
            if (DEPTH % 32 == 0 || input < DEPTH) fetched.inputs[i] = __ldg((const uint2*)panel + input * 8 + QUAD);
        }
        return fetched;
    }

    static INLINE Fragments unpack(const Fetched& fetched, Common, u32) {
        auto weight = [&](u32 i, u32 o) { return half_of(fetched.inputs[i], o); };
        return Fragments::of([&](u32 pair, u32 o) { return pack_bf16(weight(2 * pair, o), weight(2 * pair + 1, o)); });
    }
};

struct BF16 : Halves {
    static constexpr u32 INPUTS = 2;
    static constexpr u32 OUTPUTS = 4;

    template <class Use>
    static INLINE void each(const u8* panel, u32 unit, u32 group, Use use) {
        uint4 words = __ldg((const uint4*)panel + unit * 8 + group);
        UNROLL for (u32 o = 0; o < 4; o++) {
            use(0, o, __uint_as_float(word_of(words, o) << 16));
            use(1, o, __uint_as_float(word_of(words, o) & 0xffff0000u));
        }
    }

    struct Fetched {
        uint4 pairs[4];
    };

    template <u32 DEPTH>
    static INLINE Fetched fetch(const u8* panel, u32 unit) {
        Fetched fetched = {};
        UNROLL for (u32 i = 0; i < 4; i++) {
            u32 pair = 16 * unit + 4 * IN_QUAD + i;
            if (DEPTH % 32 == 0 || 2 * pair < DEPTH) fetched.pairs[i] = __ldg((const uint4*)panel + pair * 8 + QUAD);
        }
        return fetched;
    }

    static INLINE Fragments unpack(const Fetched& fetched, Common, u32) {
        return Fragments::of([&](u32 pair, u32 o) { return word_of(fetched.pairs[pair], o); });
    }
};

// A block format, from the fields of its `Coding`. A block is UNITS units. T0 to T3 are a table of levels, if any.
template <u32 BLOCK_BYTES, u32 UNITS, u32 BITS, int ZERO, bool EXPONENT, int MIN_SIGN, u32 SUB_LEN, u32 SUB_BITS,
          int SUB_ZERO, u32 T0, u32 T1, u32 T2, u32 T3>
struct Coded {
    static constexpr u32 INPUTS = 32;
    static constexpr u32 OUTPUTS = 4;
    static constexpr u32 BYTES = 32 * BLOCK_BYTES;
    static constexpr u32 CODES = 128 * BITS;
    static constexpr u32 HEADER = BYTES - UNITS * CODES;
    // Sub-blocks of weights with a scale of their own, in a unit.
    static constexpr u32 SUB_BLOCKS = SUB_LEN == 16 ? 2 : 1;
    // The scales of a block's sub-blocks lie in this many vectors, and so do their minima.
    static constexpr u32 SUB_VECTORS = UNITS * SUB_BLOCKS / 2;

    // Vector `i` of `count` vectors of WIDTH bits has its low bits in one plane, and any others in a second.
    template <u32 WIDTH>
    struct Field {
        static constexpr u32 LOW = WIDTH >= 8 ? 8 : WIDTH >= 4 ? 4 : 2;
        static constexpr u32 HIGH = WIDTH > LOW ? WIDTH - LOW : 0;

        static INLINE u32 low_plane(u32 count, u32 i) { return count * HIGH / 8 + i * LOW / 8; }
        static INLINE u32 high_plane(u32 i) { return i * HIGH / 8; }

        // Four bytes of the vector, from those bytes of its planes.
        static INLINE u32 of(u32 low, u32 high, u32 i) {
            u32 bytes = low >> i * LOW % 8 & 0x01010101u * ((1 << LOW) - 1);
            if constexpr (HIGH > 0) bytes |= (high >> i * HIGH % 8 & 0x01010101u * ((1 << HIGH) - 1)) << LOW;
            return bytes;
        }
    };
    typedef Field<BITS> CodeField;
    typedef Field<SUB_BITS> SubField;

    // A *step* is 4 inputs of a unit. Written with bits, so that the compiler sees which steps share a load.
    static INLINE u32 vector_of(u32 group, u32 step) { return step / 2 * 4 | (group & 4) >> 1 | step % 2; }

    struct Codes {
        uint4 low, high;
    };

    static INLINE Codes fetch_codes(const u8* panel, u32 unit, u32 group, u32 step) {
        const uint4* planes = (const uint4*)(panel + unit / UNITS * BYTES + HEADER + unit % UNITS * CODES) + group % 4;
        Codes codes = {__ldg(planes + 4 * CodeField::low_plane(16, vector_of(group, step)))};
        if constexpr (CodeField::HIGH > 0) codes.high = __ldg(planes + 4 * CodeField::high_plane(vector_of(group, step)));
        return codes;
    }

    // The levels of one output in a step, as signed bytes.
    static INLINE u32 levels(const Codes& fetched, u32 group, u32 step, u32 o) {
        u32 codes = CodeField::of(word_of(fetched.low, o), word_of(fetched.high, o), vector_of(group, step));
        if constexpr (T0 != 0) {
            u32 nibbles = (codes | codes >> 4) & 0x00ff00ffu;
            nibbles |= nibbles >> 8;
            u32 low = __byte_perm(T0, T1, nibbles & 0x7777);
            u32 high = __byte_perm(T2, T3, nibbles & 0x7777);
            return __byte_perm(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
        }
        // By way of 128, so that no byte borrows from the next.
        return ZERO == 0 ? codes : (codes + 0x01010101u * (128 - ZERO)) ^ 0x80808080u;
    }

    // In each pair, the scale's and then the minimum's.
    struct Scales {
        uint2 of_block[2];
        u32 low[2], high[2];
    };

    static INLINE Scales fetch_scales(const u8* panel, u32 unit, u32 group, u32 sub_block) {
        // Plain loads, since the compiler merges those that the units of a block have in common.
        const u8* block = in_global(panel + unit / UNITS * BYTES);
        u32 index = unit % UNITS * SUB_BLOCKS + sub_block;
        Scales scales = {};
        UNROLL for (u32 which = 0; which < (MIN_SIGN == 0 ? 1 : 2); which++) {
            if constexpr (EXPONENT) scales.of_block[which].x = ((const u32*)block)[group];
            else scales.of_block[which] = ((const uint2*)(block + 64 * which))[group];
            if constexpr (SUB_LEN > 0) {
                const u8* subs = block + (MIN_SIGN == 0 ? 64 : 128) + which * SUB_VECTORS * 8 * SUB_BITS;
                const u32* planes = (const u32*)subs + index % 2 * 8 + group;
                scales.low[which] = planes[16 * SubField::low_plane(SUB_VECTORS, index / 2)];
                if constexpr (SubField::HIGH > 0) scales.high[which] = planes[16 * SubField::high_plane(index / 2)];
            }
        }
        return scales;
    }

    typedef BlockFragments<SUB_BLOCKS, MIN_SIGN != 0> Fragments;
    static constexpr u32 BLOCK_UNITS = UNITS;
    static constexpr u32 UNIT_BYTES = BYTES / UNITS;
    struct Fetched {
        Codes codes[2];
        Scales scales[SUB_BLOCKS];
    };

    // The block's own scale and minimum, for each output.
    struct Common {
        float factors[2][4];

        INLINE Common(const Fetched& fetched) : Common(fetched.scales[0]) {}

        INLINE Common(const Scales& fetched) {
            UNROLL for (u32 o = 0; o < 4; o++) {
                u32 exponent = fetched.of_block[0].x >> 8 * o & 0xff;
                factors[0][o] = EXPONENT ? __uint_as_float(exponent << 23) * 0.5f : half_of(fetched.of_block[0], o);
                factors[1][o] = MIN_SIGN == 0 ? 0.0f : half_of(fetched.of_block[1], o) * MIN_SIGN;
            }
        }
    };

    // For one output, what a sub-block's levels are multiplied by (`which` is 0), or what is then added to them (1).
    static INLINE float factor(const Scales& fetched, const Common& common, u32 unit, u32 sub_block, u32 which, u32 o) {
        if (which == 1 && MIN_SIGN == 0) return 0.0f;
        float of_block = common.factors[which][o];
        if constexpr (SUB_LEN == 0) return of_block;
        u32 bytes = SubField::of(fetched.low[which], fetched.high[which], (unit % UNITS * SUB_BLOCKS + sub_block) / 2);
        // A byte in the low bits of 2^23 is converted by an addition, which is several times faster than a conversion.
        float raised = __uint_as_float(__byte_perm(bytes, 0x4b000000u, 0x7440 + o));
        if (which == 0 && SUB_ZERO != 0) return of_block * (raised - float(0x800000 + SUB_ZERO));
        return fmaf(raised, of_block, -0x1p23f * of_block);
    }

    template <class Use>
    static INLINE void each(const u8* panel, u32 unit, u32 group, Use use) {
        // Rolled, since only exact numerics and the embedding come here.
        ROLLED for (u32 step = 0; step < 8; step++) {
            u32 sub_block = step / (8 / SUB_BLOCKS);
            Scales scales = fetch_scales(panel, unit, group, sub_block);
            Common common(scales);
            Codes codes = fetch_codes(panel, unit, group, step);
            UNROLL for (u32 o = 0; o < 4; o++) {
                float scale = factor(scales, common, unit, sub_block, 0, o);
                float least = factor(scales, common, unit, sub_block, 1, o);
                u32 four = levels(codes, group, step, o);
                UNROLL for (u32 i = 0; i < 4; i++) use(4 * step + i, o, fmaf(scale, float(i8(four >> 8 * i)), least));
            }
        }
    }

    template <u32 DEPTH>
    static INLINE Fetched fetch(const u8* panel, u32 unit) {
        Fetched fetched;
        UNROLL for (u32 i = 0; i < 2; i++) fetched.codes[i] = fetch_codes(panel, unit, QUAD, Fragments::step(i));
        UNROLL for (u32 i = 0; i < SUB_BLOCKS; i++) fetched.scales[i] = fetch_scales(panel, unit, QUAD, i);
        return fetched;
    }

    static INLINE Fragments unpack(const Fetched& fetched, const Common& common, u32 unit) {
        auto levels_of = [&](u32 i, u32 o) { return levels(fetched.codes[i], QUAD, Fragments::step(i), o); };
        auto factor_of = [&](u32 i, u32 which, u32 o) { return factor(fetched.scales[i], common, unit, i, which, o); };
        return Fragments::of(levels_of, factor_of);
    }
};
