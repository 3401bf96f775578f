// Both sides of a product as the tensor cores take them: a unit of 32 inputs, of a panel and of 8 rows.
//
// The weights are the `a` of `mma_bf16`, so that one row of activations wastes 7 columns and not 15 rows. Lane 4g + t has
// outputs 4g to 4g + 3, which lie together in a panel. Its sum 2o + r is that of output 4g + o and row 2t + r.

// Where a lane reads 8 rows: its row of the `b` fragment, and the two rows of its sums.
struct LaneRows {
    const u8* multiplied;
    const u8* summed[2];

    INLINE LaneRows after(u32 bytes) const { return {multiplied + bytes, {summed[0] + bytes, summed[1] + bytes}}; }
};

// Weights in bf16, against activations in bf16. A lane has inputs 8t to 8t + 7 of a unit.
struct FloatFragments {
    // A warp's registers hold the sums of this many times 8 rows.
    static constexpr u32 MAX_OCTETS = 8;
    // By half of the inputs, and by half of the outputs.
    uint4 weights[2][2];

    // `word(pair, o)` gives two of the lane's inputs, for one of its outputs.
    template <class Word>
    static INLINE FloatFragments of(Word word) {
        FloatFragments fragments;
        UNROLL for (u32 i = 0; i < 4; i++) {
            u32 pair = i / 2 * 2;
            u32 o = i % 2 * 2;
            fragments.weights[i / 2][i % 2] = {word(pair, o), word(pair, o + 1), word(pair + 1, o), word(pair + 1, o + 1)};
        }
        return fragments;
    }

    typedef uint4 Inputs;

    static INLINE Inputs load(const LaneRows& rows, u32 unit) { return ((const uint4*)rows.multiplied)[PIECES * unit + IN_QUAD]; }

    INLINE void multiply(const Inputs& x, float (&sums)[8]) const {
        UNROLL for (u32 half = 0; half < 2; half++) mma_bf16(sums + 4 * half, weights[0][half], x.x, x.y);
        UNROLL for (u32 half = 0; half < 2; half++) mma_bf16(sums + 4 * half, weights[1][half], x.z, x.w);
    }

    // Many warps read the same rows from shared memory. They are *staged* there two units at a time, in *pieces* of 16
    // bytes. A unit has this many.
    static constexpr u32 PIECES = 4;

    // Where a row's piece is staged. Odd rows swap their units, so that neighbouring rows lie in different banks.
    static INLINE u32 staged_at(u32 row, u32 piece) { return 2 * PIECES * row + (piece ^ row % 2 * PIECES); }

    static INLINE Inputs load_staged(const uint4* staged, u32 first_row, u32 unit) {
        return staged[2 * PIECES * first_row + staged_at(QUAD, PIECES * unit + IN_QUAD)];
    }
};

// The levels of quantised weights, against activations in blocks. Each sub-block's sum is an exact integer.
template <u32 SUB_BLOCKS, bool HAS_MINIMA>
struct BlockFragments {
    static constexpr u32 MAX_OCTETS = 8 / SUB_BLOCKS;
    // By half of the outputs.
    uint4 levels[2];
    // For each sub-block and output: what multiplies the levels, and then what is added to them.
    float factors[SUB_BLOCKS][1 + HAS_MINIMA][4];

    // The lane's two steps of 4 inputs: neighbours, which share their loads, or else one from each sub-block.
    static INLINE u32 step(u32 i, u32 in_quad = IN_QUAD) { return SUB_BLOCKS == 1 ? in_quad << 1 | i : i << 2 | in_quad; }

    template <class Levels, class Factor>
    static INLINE BlockFragments of(Levels levels, Factor factor) {
        BlockFragments fragments;
        UNROLL for (u32 o = 0; o < 4; o += 2) {
            fragments.levels[o / 2] = {levels(0, o), levels(0, o + 1), levels(1, o), levels(1, o + 1)};
        }
        UNROLL for (u32 i = 0; i < SUB_BLOCKS; i++) {
            UNROLL for (u32 which = 0; which <= HAS_MINIMA; which++) {
                UNROLL for (u32 o = 0; o < 4; o++) fragments.factors[i][which][o] = factor(i, which, o);
            }
        }
        return fragments;
    }

    struct Inputs {
        uint2 codes;
        // For each of the lane's two rows: its scale, and the sum of each sub-block's values.
        float scales[2], sums[2][SUB_BLOCKS];
    };

    static INLINE Inputs load(const LaneRows& rows, u32 unit) {
        Inputs x;
        const u32* codes = ((const Block*)rows.multiplied)[unit].codes;
        if constexpr (SUB_BLOCKS == 1) x.codes = *(const uint2*)(codes + step(0));
        else x.codes = {codes[step(0)], codes[step(1)]};
        UNROLL for (u32 r = 0; r < 2; r++) {
            const Block& block = ((const Block*)rows.summed[r])[unit];
            uint2 scale_and_sum = *(const uint2*)&block.scale;
            x.scales[r] = __uint_as_float(scale_and_sum.x);
            x.sums[r][0] = SUB_BLOCKS == 1 ? __uint_as_float(scale_and_sum.y) : block.scale * float((block.front - NO_SUM) / -128);
            if constexpr (SUB_BLOCKS == 2) x.sums[r][1] = block.scale * float((block.whole - block.front) / -128);
        }
        return x;
    }

    INLINE void multiply(const Inputs& x, float (&sums)[8]) const {
        // An integer that is added to the bits of this float is added to its value, so no dot needs a conversion. Taking
        // the float away again is exact, since a scale has at most 22 significant bits.
        constexpr float RAISED = 0x1.8p23f;
        constexpr int RAISED_BITS = 0x4b400000;
        UNROLL for (u32 i = 0; i < SUB_BLOCKS; i++) {
            int dots[8];
            UNROLL for (u32 n = 0; n < 8; n++) dots[n] = RAISED_BITS;
            UNROLL for (u32 half = 0; half < 2; half++) {
                mma_i8(dots + 4 * half, levels[half], i == 0 ? x.codes.x : 0, i + 1 == SUB_BLOCKS ? x.codes.y : 0);
            }
            UNROLL for (u32 n = 0; n < 8; n++) {
                float scale = factors[i][0][n / 2];
                sums[n] = fmaf(fmaf(__uint_as_float(dots[n]), scale, -RAISED * scale), x.scales[n % 2], sums[n]);
                if constexpr (HAS_MINIMA) sums[n] = fmaf(factors[i][1][n / 2], x.sums[n % 2][i], sums[n]);
            }
        }
    }

    // Blocks are staged as they are.
    static constexpr u32 PIECES = sizeof(Block) / 16;

    static INLINE u32 staged_at(u32 row, u32 piece) { return 2 * PIECES * row + piece; }

    static INLINE Inputs load_staged(const uint4* staged, u32 first_row, u32 unit) {
        auto row = [&](u32 i) { return (const u8*)(staged + staged_at(first_row + i, 0)); };
        return load({row(QUAD), {row(2 * IN_QUAD), row(2 * IN_QUAD + 1)}}, unit);
    }
};
