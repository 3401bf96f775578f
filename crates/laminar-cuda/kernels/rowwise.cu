// Cheap ops: pointwise arithmetic, RMSNorm, LayerNorm, RoPE, copies, and changes of format.

// Sets each element of `out` to `value(row, column)`.
template <class Value>
INLINE void fill(const Tile& t, View out, Value value) {
    each_element(t.count, out.width, value, [&](u32 row, u32 col, float x) { out.row(row)[col] = x; });
}

// x, result.
template <class Function>
INLINE void map(const Tile& t, const Operand* of, Function function) {
    View x = t.view(of[0]);
    fill(t, t.view(of[1]), [&](u32 row, u32 col) { return function(x.row(row)[col]); });
}

// a, b, and the result unless it is `a`. b may be a constant row, and has a number for each HEAD columns of a.
template <u32 HEAD, class Function>
INLINE void zip(const Tile& t, const Operand* of, bool in_place, Function function) {
    View a = t.view(of[0]);
    View b = t.view(of[1]);
    fill(t, t.view(of[in_place ? 0 : 2]), [&](u32 row, u32 col) {
        return function(a.row(row)[col], b.row(row)[HEAD == 1 ? col : (a.begin + col) / HEAD - b.begin]);
    });
}

// x, weights, result. x has STREAMS parts of WIDTH columns.
template <u32 STREAMS, u32 WIDTH>
INLINE void mix(const Tile& t, const Operand* of) {
    View x = t.view(of[0]);
    View weights = t.view(of[1]);
    fill(t, t.view(of[2]), [&](u32 row, u32 col) {
        const float* own = weights.row(row) + col / WIDTH * STREAMS;
        float sum = 0;
        for (u32 stream = 0; stream < STREAMS; stream++) sum = fmaf(own[stream], x.row(row)[stream * WIDTH + col % WIDTH], sum);
        return sum;
    });
}

// x, result. A thread takes a row.
template <u32 STREAMS>
INLINE void sinkhorn(const Tile& t, const Operand* of, u32 rounds, float eps) {
    EACH(row, t.count) {
        // It lists the matrix's columns.
        float* matrix = t.view(of[1]).row(row);
        ROLLED for (u32 line = 0; line < STREAMS; line++) {
            const float* logits = t.view(of[0]).row(row) + line * STREAMS;
            float highest = logits[0];
            float total = 0;
            for (u32 i = 1; i < STREAMS; i++) highest = fmaxf(highest, logits[i]);
            for (u32 i = 0; i < STREAMS; i++) total += expf(logits[i] - highest);
            for (u32 i = 0; i < STREAMS; i++) matrix[i * STREAMS + line] = expf(logits[i] - highest) / total + eps;
        }
        ROLLED for (u32 n = 0; n < (2 * rounds - 1) * STREAMS; n++) {
            u32 step = n / STREAMS % 2 ? STREAMS : 1;
            float* entries = matrix + n % STREAMS * (STREAMS / step);
            float sum = eps;
            for (u32 i = 0; i < STREAMS; i++) sum += entries[i * step];
            for (u32 i = 0; i < STREAMS; i++) entries[i * step] /= sum;
        }
    }
}

// Comparisons, so that a NaN stays one.
INLINE float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

// (1 + tanh(y)) / 2 is the logistic of 2y.
INLINE float gelu(float x) { return x * logistic(1.5957691f * x * fmaf(x * x, 0.044715f, 1.0f)); }

INLINE float gelu_erf(float x) { return 0.5f * x * erfcf(-0.70710678f * x); }

INLINE float softplus(float x) { return fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x))); }

// The sum over a team, which is a warp or the whole block, in all its threads.
template <u32 TEAM>
INLINE float team_sum(float x) {
    x = warp_sum(x);
    if constexpr (TEAM > 32) {
        if (LANE == 0) workspace[WARP] = x;
        __syncthreads();
        x = 0;
        UNROLL for (u32 warp = 0; warp < WARPS; warp++) x += workspace[warp];
        __syncthreads();
    }
    return x;
}

// Calls `visit(n, column)` for the nth of the columns that this thread holds, when a team shares WIDTH of them.
template <u32 WIDTH, u32 TEAM, class Visit>
INLINE void each_held(Visit visit) {
    UNROLL for (u32 n = 0; n < div_ceil(WIDTH, TEAM); n++) {
        u32 k = n * TEAM + threadIdx.x % TEAM;
        if (WIDTH % TEAM == 0 || k < WIDTH) visit(n, k);
    }
}

// x, gains if GAINED, bias if BIASED, result. Each group of WIDTH columns is normalised apart: as by LayerNorm if CENTRED, and
// otherwise as by RMSNorm. A warp takes a short group, and the whole block a long one. The variance is that of the
// centred values, so that a large mean does not cancel it away.
template <u32 WIDTH, bool CENTRED, bool GAINED, bool BIASED>
INLINE void norm(const Tile& t, const Operand* of, float eps) {
    constexpr u32 TEAM = WIDTH <= 256 ? 32 : THREADS;
    constexpr u32 HELD = div_ceil(WIDTH, TEAM);
    View x = t.view(of[0]);
    View out = t.view(of[1 + GAINED + BIASED]);
    u32 groups = x.width / WIDTH;
    float gains[HELD];
    each_held<WIDTH, TEAM>([&](u32 n, u32 k) { gains[n] = GAINED ? ((const float*)of[1].address)[k] : 1.0f; });
    for (u32 i = threadIdx.x / TEAM; i < t.count * groups; i += THREADS / TEAM) {
        const float* from = x.row(i / groups) + i % groups * WIDTH;
        float* to = out.row(i / groups) + i % groups * WIDTH;
        float values[HELD];
        each_held<WIDTH, TEAM>([&](u32 n, u32 k) { values[n] = from[k]; });
        if constexpr (CENTRED) {
            float sum = 0;
            each_held<WIDTH, TEAM>([&](u32 n, u32) { sum += values[n]; });
            float mean = team_sum<TEAM>(sum) / WIDTH;
            each_held<WIDTH, TEAM>([&](u32 n, u32) { values[n] -= mean; });
        }
        float squares = 0;
        each_held<WIDTH, TEAM>([&](u32 n, u32) { squares = fmaf(values[n], values[n], squares); });
        squares = team_sum<TEAM>(squares);
        // An overflow must reach the logits, and not become a row of zeros.
        float variance = squares / WIDTH + eps;
        float scale = variance < infinity() ? 1.0f / sqrtf(variance) : variance - variance;
        each_held<WIDTH, TEAM>([&](u32 n, u32 k) {
            values[n] = fmaf(values[n] * scale, gains[n], BIASED ? ((const float*)of[2].address)[k] : 0.0f);
        });
        each_held<WIDTH, TEAM>([&](u32 n, u32 k) { to[k] = values[n]; });
    }
}

// x, result, table.
template <u32 HEAD, u32 OFFSET, u32 DIMS, bool HALVES, bool INVERSE>
INLINE void rope(const Tile& t, const Operand* of, u32 lag) {
    View x = t.view(of[0]);
    fill(t, t.view(of[1]), [&](u32 row, u32 col) {
        const float* value = x.row(row) + col;
        // Ahead of the offset, this wraps around.
        u32 k = col % HEAD - OFFSET;
        if (DIMS < HEAD && k >= DIMS) return *value;
        u32 position = max(t.row(row).position, lag) - lag;
        const float* angle = (const float*)of[2].address + u64(position) * DIMS + (HALVES ? k % (DIMS / 2) : k / 2);
        constexpr int APART = HALVES ? DIMS / 2 : 1;
        float other = (HALVES ? k < DIMS / 2 : k % 2 == 0) ? -value[APART] : value[-APART];
        return fmaf(*value, angle[0], (INVERSE ? -other : other) * angle[DIMS / 2]);
    });
}

// x, by, result. `by` has SETS sets of cosines less one and of sines, which the heads take in turn.
template <u32 HEAD, u32 DIMS, u32 SETS, bool HALVES>
INLINE void turn(const Tile& t, const Operand* of) {
    View x = t.view(of[0]);
    View by = t.view(of[1]);
    fill(t, t.view(of[2]), [&](u32 row, u32 col) {
        const float* value = x.row(row) + col;
        u32 k = col % HEAD;
        if (DIMS < HEAD && k >= DIMS) return *value;
        const float* angle = by.row(row) + col / HEAD % SETS * DIMS + (HALVES ? k % (DIMS / 2) : k / 2);
        constexpr int APART = HALVES ? DIMS / 2 : 1;
        float other = (HALVES ? k < DIMS / 2 : k % 2 == 0) ? -value[APART] : value[-APART];
        return fmaf(other, angle[DIMS / 2], fmaf(*value, angle[0], *value));
    });
}

// x, adapter, scales, result. `scales` has `count` rows.
INLINE void scale_adapters(const Tile& t, const Operand* of, u32 count) {
    View x = t.view(of[0]);
    View adapter = t.view(of[1]);
    fill(t, t.view(of[3]), [&](u32 row, u32 col) {
        u32 chosen = u32(fminf(fmaxf(adapter.row(row)[0], 0.0f), float(count - 1)));
        return x.row(row)[col] * ((const float*)of[2].address)[u64(chosen) * x.width + col];
    });
}

// x, result.
INLINE void temper(const Tile& t, const Operand* of, float beta, u32 period) {
    View x = t.view(of[0]);
    fill(t, t.view(of[1]), [&](u32 row, u32 col) {
        return x.row(row)[col] * fmaf(beta, log1pf(float(t.row(row).position / period)), 1.0f);
    });
}

// y, picks, factors, result.
INLINE void scale_experts(const Tile& t, const Operand* of) {
    View y = t.view(of[0]);
    float factor = ((const float*)of[2].address)[t.expert];
    fill(t, t.view(of[3]), [&](u32 row, u32 col) { return y.row(row)[col] * factor; });
}

// x, picks if BY_EXPERT, order, result.
template <u32 WIDTH, bool BY_EXPERT>
INLINE void reorder(const Tile& t, const Operand* of) {
    View x = t.view(of[0]);
    const float* order = (const float*)of[1 + BY_EXPERT].address + (BY_EXPERT ? u64(t.expert) * WIDTH : 0);
    fill(t, t.view(of[2 + BY_EXPERT]), [&](u32 row, u32 col) {
        // Comparisons, so that a NaN gives the first column.
        return x.row(row)[order[col] >= WIDTH ? WIDTH - 1 : order[col] > 0 ? u32(order[col]) : 0];
    });
}

// x, result.
INLINE void slice(const Tile& t, const Operand* of, u32 start) {
    View x = t.view(of[0]);
    View out = t.view(of[1]);
    fill(t, out, [&](u32 row, u32 col) { return x.row(row)[start + out.begin + col]; });
}

// a, b, result. A head has A columns of the first, then B of the second.
template <u32 A, u32 B>
INLINE void concat(const Tile& t, const Operand* of) {
    View a = t.view(of[0]);
    View b = t.view(of[1]);
    fill(t, t.view(of[2]), [&](u32 row, u32 col) {
        u32 head = col / (A + B);
        u32 k = col % (A + B);
        return k < A ? a.row(row)[head * A + k] : b.row(row)[head * B + k - A];
    });
}

// partial sums, result.
template <u32 PARTS>
INLINE void add_parts(const Tile& t, const Operand* of) {
    View sums = t.view(of[0]);
    u64 part_floats = of[0].head / sizeof(float);
    fill(t, t.view(of[1]), [&](u32 row, u32 col) {
        float total = sums.row(row)[col];
        UNROLL for (u32 part = 1; part < PARTS; part++) total += sums.row(row)[part * part_floats + col];
        return total;
    });
}

// x, result. Zeros fill the last block.
INLINE void round_to_bf16(const Tile& t, const Operand* of) {
    View x = t.view(of[0]);
    View out = t.view(of[1], AS_BF16);
    auto value = [&](u32 row, u32 col) {
        float loaded = x.row(row)[min(col, x.width - 1)];
        return col < x.width ? loaded : 0.0f;
    };
    auto load = [&](u32 row, u32 pair) { return pack_bf16(value(row, 2 * pair), value(row, 2 * pair + 1)); };
    each_element(t.count, div_ceil(x.width, 32) * 16, load, [&](u32 row, u32 pair, u32 word) { out.row<u32>(row)[pair] = word; });
}

// x, result. A thread takes a block.
INLINE void quantise(const Tile& t, const Operand* of) {
    View x = t.view(of[0]);
    View out = t.view(of[1], AS_BLOCKS);
    u32 blocks = x.width / 32;
    EACH(i, t.count * blocks) {
        uint4 values[8];
        UNROLL for (u32 n = 0; n < 8; n++) values[n] = x.row<uint4>(i / blocks)[i % blocks * 8 + n];
        auto value = [&](u32 k) { return __uint_as_float(word_of(values[k / 4], k % 4)); };
        u32 highest = 0;
        UNROLL for (u32 k = 0; k < 32; k++) highest = max(highest, magnitude(value(k)));
        Encoder encoder(highest);
        Block block = {{}, encoder.scale, 0, NO_SUM};
        UNROLL for (u32 k = 0; k < 32; k++) {
            int code = encoder.code(value(k));
            block.codes[k / 4] |= u32(code & 0xff) << k % 4 * 8;
            block.whole -= 128 * code;
            if (k == 15) block.front = block.whole;
        }
        block.sum = encoder.scale * float((block.whole - NO_SUM) / -128);
        out.row<Block>(i / blocks)[i % blocks] = block;
    }
}
