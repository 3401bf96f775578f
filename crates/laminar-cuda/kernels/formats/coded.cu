// The block formats that a `Coding` describes, with the members that floats.cu explains.

// The entry for each of four `codes`, in a table of 16 bytes.
INLINE u32 look_up(u32 codes, u32 t0, u32 t1, u32 t2, u32 t3) {
    u32 nibbles = (codes | codes >> 4) & 0x00ff00ffu;
    nibbles |= nibbles >> 8;
    u32 low = __byte_perm(t0, t1, nibbles & 0x7777);
    u32 high = __byte_perm(t2, t3, nibbles & 0x7777);
    return __byte_perm(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
}

// Four `codes` less their ZERO, as signed bytes. It goes by way of 128, so that no byte borrows from the next.
template <int ZERO>
INLINE u32 less_zero(u32 codes) {
    return ZERO == 0 ? codes : (codes + 0x01010101u * (128 - ZERO)) ^ 0x80808080u;
}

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
        return T0 != 0 ? look_up(codes, T0, T1, T2, T3) : less_zero<ZERO>(codes);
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
    static constexpr bool IS_COPIED = false;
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
