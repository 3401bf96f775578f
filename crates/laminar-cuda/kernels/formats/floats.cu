// The weights of a panel of 32 outputs in each format of floats, in the packing that the CPU reads too (see panels/ in
// laminar-cpu). The other formats have the same members.
//
// For arithmetic in f32, a thread takes INPUTS inputs for one *group* of OUTPUTS outputs, in 16-byte loads. Neighbouring
// threads take neighbouring groups, so a warp reads whole lines. `each` calls `use(input, output, weight)` for a thread's
// weights.
//
// For the tensor cores, a warp takes a *unit* of 32 inputs. `fetch` loads a lane's share, and `unpack` turns that into
// fragments. They are apart so that other work can go between them, while the loads are on their way. `Common` is what
// the units of one block have in common, so that it can be unpacked once for all of them. A format
// `IS_COPIED` if a lane's share is its fragments already, so that it can go to shared memory by an asynchronous copy.

INLINE float half_of(const uint2& words, u32 i) { return half_to_float(u16((i < 2 ? words.x : words.y) >> i % 2 * 16)); }

// What the formats of floats share. A unit is BYTES bytes, and a block UNITS units.
template <u32 BYTES, u32 UNITS = 1>
struct Floats {
    typedef FloatFragments Fragments;
    static constexpr bool IS_COPIED = false;
    static constexpr u32 BLOCK_UNITS = UNITS;
    static constexpr u32 UNIT_BYTES = BYTES;

    struct Common {
        template <class Fetched>
        INLINE Common(const Fetched&) {}
    };

    // Fragments of the f32 `weight(input, output)` for each of a lane's 8 inputs and 4 outputs.
    template <class Weight>
    static INLINE Fragments rounded(Weight weight) {
        return Fragments::of([&](u32 pair, u32 o) { return pack_bf16(weight(2 * pair, o), weight(2 * pair + 1, o)); });
    }
};

// A lane's 8 inputs of a panel that has a `Four` for each input and 4 outputs. They are zeros past the DEPTH.
template <class Four>
struct ByInput {
    Four inputs[8];

    template <u32 DEPTH>
    static INLINE ByInput fetch(const u8* panel, u32 unit) {
        ByInput fetched = {};
        UNROLL for (u32 i = 0; i < 8; i++) {
            u32 input = 32 * unit + 8 * IN_QUAD + i;
            if (DEPTH % 32 == 0 || input < DEPTH) fetched.inputs[i] = __ldg((const Four*)panel + input * 8 + QUAD);
        }
        return fetched;
    }
};

struct F32 : Floats<4096> {
    static constexpr u32 INPUTS = 1;
    static constexpr u32 OUTPUTS = 4;

    template <class Use>
    static INLINE void each(const u8* panel, u32 unit, u32 group, Use use) {
        uint4 words = __ldg((const uint4*)panel + unit * 8 + group);
        UNROLL for (u32 o = 0; o < 4; o++) use(0, o, __uint_as_float(word_of(words, o)));
    }

    typedef ByInput<uint4> Fetched;

    template <u32 DEPTH>
    static INLINE Fetched fetch(const u8* panel, u32 unit) { return Fetched::fetch<DEPTH>(panel, unit); }

    static INLINE Fragments unpack(const Fetched& fetched, Common, u32) {
        return rounded([&](u32 i, u32 o) { return __uint_as_float(word_of(fetched.inputs[i], o)); });
    }
};

struct F16 : Floats<2048> {
    static constexpr u32 INPUTS = 1;
    static constexpr u32 OUTPUTS = 8;

    template <class Use>
    static INLINE void each(const u8* panel, u32 unit, u32 group, Use use) {
        uint4 words = __ldg((const uint4*)panel + unit * 4 + group);
        UNROLL for (u32 o = 0; o < 8; o++) use(0, o, half_to_float(u16(word_of(words, o / 2) >> o % 2 * 16)));
    }

    typedef ByInput<uint2> Fetched;

    template <u32 DEPTH>
    static INLINE Fetched fetch(const u8* panel, u32 unit) { return Fetched::fetch<DEPTH>(panel, unit); }

    static INLINE Fragments unpack(const Fetched& fetched, Common, u32) {
        return rounded([&](u32 i, u32 o) { return half_of(fetched.inputs[i], o); });
    }
};

struct BF16 : Floats<2048> {
    static constexpr bool IS_COPIED = true;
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

    // Calls `take(i, address, is_there)` for each of the lane's 4 pairs of inputs. A pair past the DEPTH is not there.
    template <u32 DEPTH, class Take>
    static INLINE void each_pair(const u8* panel, u32 unit, Take take) {
        UNROLL for (u32 i = 0; i < 4; i++) {
            u32 pair = 16 * unit + 4 * IN_QUAD + i;
            bool is_there = DEPTH % 32 == 0 || 2 * pair < DEPTH;
            take(i, (const uint4*)panel + (is_there ? pair : 0) * 8 + QUAD, is_there);
        }
    }

    template <u32 DEPTH>
    static INLINE Fetched fetch(const u8* panel, u32 unit) {
        Fetched fetched = {};
        each_pair<DEPTH>(panel, unit, [&](u32 i, const uint4* from, bool is_there) {
            if (is_there) fetched.pairs[i] = __ldg(from);
        });
        return fetched;
    }

    static INLINE Fragments unpack(const Fetched& fetched, Common, u32) {
        return Fragments::of([&](u32 pair, u32 o) { return word_of(fetched.pairs[pair], o); });
    }
};

// E4M3 in blocks of LEN inputs, each with a scale of SCALE bytes for every output: an f32, or an exponent.
template <u32 LEN, u32 SCALE>
struct ScaledFp8 : Floats<32 * (SCALE + LEN) / (LEN / 32), LEN / 32> {
    static constexpr u32 INPUTS = 1;
    static constexpr u32 OUTPUTS = 4;
    static constexpr u32 BYTES = 32 * (SCALE + LEN);

    static INLINE uint4 scales_of(const u8* block, u32 group) {
        if constexpr (SCALE == 4) return __ldg((const uint4*)block + group);
        u32 exponents = __ldg((const u32*)block + group);
        return {(exponents & 0xff) << 23, (exponents >> 8 & 0xff) << 23, (exponents >> 16 & 0xff) << 23, exponents >> 24 << 23};
    }

    static INLINE float weight(u32 codes, const uint4& scales, u32 o) {
        // In an f16's places, its bits are 256 times too small.
        u32 code = codes >> 8 * o;
        return half_to_float(u16((code & 0x80) << 8 | (code & 0x7f) << 7)) * (256.0f * __uint_as_float(word_of(scales, o)));
    }

    template <class Use>
    static INLINE void each(const u8* panel, u32 unit, u32 group, Use use) {
        const u8* block = panel + unit / LEN * BYTES;
        uint4 scales = scales_of(block, group);
        u32 codes = __ldg((const u32*)block + 8 * SCALE + unit % LEN * 8 + group);
        UNROLL for (u32 o = 0; o < 4; o++) use(0, o, weight(codes, scales, o));
    }

    struct Fetched {
        uint4 scales;
        ByInput<u32> codes;
    };

    template <u32 DEPTH>
    static INLINE Fetched fetch(const u8* panel, u32 unit) {
        const u8* block = panel + unit / (LEN / 32) * BYTES;
        return {scales_of(block, QUAD), ByInput<u32>::fetch<LEN>(block + 32 * SCALE, unit % (LEN / 32))};
    }

    static INLINE FloatFragments unpack(const Fetched& fetched, typename ScaledFp8::Common, u32) {
        return ScaledFp8::rounded([&](u32 i, u32 o) { return weight(fetched.codes.inputs[i], fetched.scales, o); });
    }
};
typedef ScaledFp8<128, 4> FP8_128;
typedef ScaledFp8<32, 4> FP8_32;
typedef ScaledFp8<32, 1> MXFP8;
