// The convolution, compression and the linear recurrences, which carry state. A tile has all the rows that its sequences have in a pass.

// x, taps, ring, result.
template <u32 TAPS>
INLINE void conv(const Tile& t, const Operand* of) {
    View x = t.view(of[0]);
    auto slot = [&](const Row& row, u32 position) {
        return (float*)(state_of(row, of[2], 0) + u64(position % of[2].slots) * of[2].stride) + x.begin;
    };
    fill(t, t.view(of[3]), [&](u32 i, u32 col) {
        const Row& row = t.row(i);
        float sum = 0;
        for (u32 back = 0; back < TAPS && back <= row.position; back++) {
            const float* earlier = back <= t.first + i - row.sequence_start ? x.row(i - back) : slot(row, row.position - back);
            sum =
                fmaf(((const float*)of[1].address)[u64(TAPS - 1 - back) * of[1].end + x.begin + col], earlier[col], sum);
        }
        return sum;
    });
    __syncthreads();
    // Only a sequence's last rows can be read again.
    EACH(i, t.count * x.width) {
        const Row& row = t.row(i / x.width);
        if (row.sequence_end - t.first - i / x.width <= of[2].slots) {
            slot(row, row.position)[i % x.width] = x.row(i / x.width)[i % x.width];
        }
    }
}

// values, gates, bias, ring, result. A summary covers TAPS positions, of which the last GROUP are its own.
template <u32 GROUP, u32 TAPS>
INLINE void compress(const Tile& t, const Operand* of) {
    View values = t.view(of[0]);
    View gates = t.view(of[1]);
    View out = t.view(of[4]);
    u32 channels = values.width;
    auto slot = [&](const Row& row, u32 position) {
        return (float*)(state_of(row, of[3], 0) + u64(position % of[3].slots) * of[3].stride);
    };
    EACH(n, t.count * out.width) {
        u32 i = n / out.width;
        const Row& row = t.row(i);
        u32 taps = (row.position + 1) % GROUP == 0 ? min(TAPS, row.position + 1) : 0;
        float highest = NO_SCORE;
        float sum = 0;
        float total = 0;
        for (u32 back = 0; back < taps; back++) {
            u32 channel = n % out.width + (back < GROUP ? channels - out.width : 0);
            bool is_in_pass = back <= t.first + i - row.sequence_start;
            const float* kept = slot(row, row.position - back);
            float gate = is_in_pass ? gates.row(i - back)[channel] : kept[channels + channel];
            Rescale rescale(highest, gate + ((const float*)of[2].address)[(row.position - back) % GROUP * channels + channel]);
            sum = rescale.add(sum, is_in_pass ? values.row(i - back)[channel] : kept[channel]);
            total = rescale.add(total, 1);
        }
        out.row(i)[n % out.width] = taps ? sum / total : 0.0f;
    }
    __syncthreads();
    EACH(n, t.count * channels) {
        u32 i = n / channels;
        const Row& row = t.row(i);
        if (row.sequence_end - t.first - i > of[3].slots) continue;
        slot(row, row.position)[n % channels] = values.row(i)[n % channels];
        slot(row, row.position)[channels + n % channels] = gates.row(i)[n % channels];
    }
}

// q, k, v, decay, beta, state, result.
//
// Four lanes hold a column of a head's state in registers through all of a sequence's rows, and store it at the last
// committed one. Tentative rows go on in the registers, and into the log. A head has DECAYS decays: one, or
// one for each channel of the key. The rule is the delta rule if DELTA, and else additive.
template <u32 KEY, u32 VALUE, u32 DECAYS, bool DELTA, bool HALF>
INLINE void delta(const Tile& t, const Operand* of, u32 group, u32 key_heads, bool tiled) {
    constexpr u32 HELD = (KEY + 3) / 4;
    constexpr u32 PADDED = (VALUE + 31) / 32 * 32;
    View q = t.view(of[0]);
    View k = t.view(of[1]);
    View v = t.view(of[2]);
    View decays = t.view(of[3]);
    View betas = t.view(of[4]);
    View out = t.view(of[6]);
    for (u32 first = 0; first < t.count; first = t.row(first).sequence_end - t.first) {
        const Row sequence = t.row(first);
        u32 start = sequence.position;
        u32 end = start + sequence.sequence_end - sequence.sequence_start;
        for (u32 tile_head = 0; tile_head < betas.width; tile_head++) {
            u32 head = betas.begin + tile_head;
            u32 key_at = (tiled ? head % key_heads : head / group) * KEY - k.begin;
            u8* state = state_of(sequence, of[5], head);
            auto entry = [&](u32 position) {
                return (float*)(state + KEY * of[5].stride + position % MAX_TENTATIVE * of[5].entry);
            };

            for (u32 col = threadIdx.x / 4; col < PADDED; col += THREADS / 4) {
                // The state is held 32 columns at a time.
                u32 quarter = threadIdx.x % 4;
                u32 cell = (col / 32 * KEY + quarter) * 32 + col % 32;
                auto inside = [&](u32 i) { return KEY % 4 == 0 || 4 * i + quarter < KEY; };
                float held[HELD] = {};
                UNROLL for (u32 i = 0; i < HELD; i++) {
                    if (sequence.stored == 0 || !inside(i)) continue;
                    held[i] = HALF ? half_to_float(((u16*)state)[cell + 128 * i]) : ((float*)state)[cell + 128 * i];
                }
                // First the rows of the log that were accepted, then the rows of the pass.
                for (u32 position = sequence.stored; position < end; position++) {
                    bool is_in_pass = position >= start;
                    u32 row = is_in_pass ? first + position - start : first;
                    const float* logged = entry(position);
                    const float* key = (is_in_pass ? k.row(row) + key_at : logged) + quarter;
                    const float* query = q.row(row) + key_at + quarter;
                    float value =
                        col >= VALUE ? 0.0f : is_in_pass ? v.row(row)[tile_head * VALUE + col] : logged[KEY + col];
                    float beta = is_in_pass ? betas.row(row)[tile_head] : logged[KEY + VALUE];
                    const float* logarithms = is_in_pass ? decays.row(row) + tile_head * DECAYS : logged + KEY + VALUE + 1;
                    float decay = DECAYS == 1 ? expf(logarithms[0]) : 1.0f;

                    float keys = 0;
                    float queries = 0;
                    float recalled = 0;
                    float read = 0;
                    UNROLL for (u32 i = 0; i < HELD; i++) {
                        if (!inside(i)) continue;
                        if (DECAYS > 1) held[i] *= expf(logarithms[4 * i + quarter]);
                        keys = fmaf(key[4 * i], key[4 * i], keys);
                        recalled = fmaf(key[4 * i], held[i], recalled);
                    }
                    float change = value * beta;
                    if constexpr (DELTA) {
                        float unit = 1.0f / sqrtf(warp_sum<4>(keys) + 1e-6f);
                        change = fmaf(warp_sum<4>(recalled), -decay * unit, value) * (beta * unit);
                    }
                    UNROLL for (u32 i = 0; i < HELD; i++) {
                        if (!inside(i)) continue;
                        held[i] = fmaf(key[4 * i], change, held[i] * decay);
                        queries = fmaf(query[4 * i], query[4 * i], queries);
                        read = fmaf(query[4 * i], held[i], read);
                        if (HALF) held[i] = half_to_float(float_to_half(held[i]));
                    }
                    read = warp_sum<4>(read);
                    if constexpr (DELTA) read /= sqrtf((warp_sum<4>(queries) + 1e-6f) * KEY);
                    if (is_in_pass && quarter == 0 && col < VALUE) out.row(row)[tile_head * VALUE + col] = read;
                    if (position + 1 != sequence.committed) continue;
                    UNROLL for (u32 i = 0; i < HELD; i++) {
                        if (!inside(i)) continue;
                        if (HALF) ((u16*)state)[cell + 128 * i] = float_to_half(held[i]);
                        else ((float*)state)[cell + 128 * i] = held[i];
                    }
                }
            }
            if (sequence.committed >= end) continue;
            // Every column has read the log by now.
            __syncthreads();
            for (u32 position = max(start, sequence.committed); position < end; position++) {
                u32 row = first + position - start;
                EACH(i, KEY + VALUE + 1 + DECAYS) {
                    entry(position)[i] = i < KEY            ? k.row(row)[key_at + i]
                                         : i < KEY + VALUE  ? v.row(row)[tile_head * VALUE + i - KEY]
                                         : i == KEY + VALUE ? betas.row(row)[tile_head]
                                                            : decays.row(row)[tile_head * DECAYS + i - (KEY + VALUE + 1)];
                }
            }
        }
    }
}
