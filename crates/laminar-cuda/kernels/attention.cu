// Split-KV attention in f32 by online softmax, with GQA, sliding windows, sinks, picks and summaries, and for MLA too; and its merge.

// The maximum of no scores. It is finite, so that subtracting it leaves a masked score's weight at zero.
constexpr float NO_SCORE = -1e30f;

// Which positions a row sees; see `Mask`. Where they are picked, a kernel's `window` is the length of the list of picks.
enum class Mask { Causal, Spans, Bidirectional, Picked, Compressed };

// What compressed attention sees beside its window; see `Summaries`.
struct Summaries {
    u32 group = 1, max_count = 0;
};

// The position after the last that a row sees. Under bidirectional attention, the pass has the row's whole sequence.
INLINE u32 visible_end(const Row& row, Mask mask) {
    if (mask == Mask::Bidirectional) return row.sequence_end - row.sequence_start;
    return row.position + 1 + (mask == Mask::Spans ? row.ahead : 0);
}

// The positions that a row sees, and the segments that hold them; see `Reduction`.
struct Visible {
    u32 start, end, first_segment, segments;

    INLINE Visible(const Row& row, const Operand& partials, u32 window, Mask mask, Summaries summaries = {}) {
        u32 seen = min(row.position + 1, window);
        bool is_list = mask == Mask::Picked || mask == Mask::Compressed;
        end = is_list ? seen + min(summaries.max_count, (row.position + 1) / summaries.group) : visible_end(row, mask);
        start = is_list ? 0 : row.position + 1 - seen;
        first_segment = start / partials.slots;
        segments = (end - 1) / partials.slots + 1 - first_segment;
    }
};

// One head of one row of a part's results: `width` sums, the maximum of the scores, and the sum of the weights.
INLINE float* partial_of(const Operand& partials, u32 part, u32 row, u32 head, u32 width) {
    return (float*)(partials.address + part * partials.head + u64(row) * partials.stride) + head * (width + 2);
}

// A step of online softmax: it joins sums whose weights are relative to different maxima of the scores.
struct Rescale {
    float of_earlier, of_later;

    // Raises `highest`, the maximum of the earlier scores, to that of the later ones too.
    INLINE Rescale(float& highest, float later) {
        float earlier = highest;
        highest = fmaxf(earlier, later);
        of_earlier = expf(earlier - highest);
        of_later = expf(later - highest);
    }

    INLINE float add(float earlier, float later) const { return fmaf(later, of_later, earlier * of_earlier); }
};

// q, keys, values, sinks if SINKS or picks if SPARSE, partial results. `group` query heads share a head of the cache.
// In compressed attention, GROUP positions have a summary, and the second cache holds those. Each cache is then keys and values at once.
//
// The block splits one query's positions of the tile's part among teams of lanes. Each team has an online softmax of its
// own over the positions that its number gives it, counted from 0, and the teams' results are merged in a fixed order.
template <Cache CACHE, u32 KEY, u32 VALUE, bool SINKS, bool SPARSE = false, u32 GROUP = 1>
INLINE void attention(const Tile& t, const Operand* of, u32 group, float scale, u32 window, Mask mask, Summaries summaries = {}) {
    constexpr u32 KEYS = (KEY + 31) / 32 * 4;
    constexpr u32 VALUES = (VALUE + 31) / 32 * 4;
    constexpr u32 MAX_OCTETS = KEYS > VALUES ? KEYS : VALUES;
    constexpr u32 TEAM = MAX_OCTETS <= 4 ? 2 : MAX_OCTETS <= 8 ? 4 : MAX_OCTETS <= 16 ? 8 : MAX_OCTETS <= 32 ? 16 : 32;
    constexpr u32 TEAMS = THREADS / TEAM;
    constexpr u32 KEYS_PER_LANE = (KEYS + TEAM - 1) / TEAM;
    constexpr u32 VALUES_PER_LANE = (VALUES + TEAM - 1) / TEAM;
    // Positions that a team has on their way from memory at once.
    constexpr u32 AHEAD = 4;
    static_assert(8 * KEYS + TEAMS * (8 * VALUES + 2) <= WORKSPACE_FLOATS, "source.rs refuses wider heads");
    float* staged = workspace;
    float* team_maxima = staged + 8 * KEYS;
    float* totals = team_maxima + TEAMS;
    float* merged = totals + TEAMS;
    View q = t.view(of[0]);
    const Operand& partials = of[3 + SINKS + SPARSE];
    u32 segment = partials.slots;
    u32 parts = partials.entry;
    u32 heads = q.width / KEY;
    u32 team = threadIdx.x / TEAM;
    u32 member = threadIdx.x % TEAM;

    for (u32 query = 0; query < t.count * heads; query++) {
        u32 tile_head = query % heads;
        u32 head = q.begin / KEY + tile_head;
        const Row& row = t.row(query / heads);
        Visible visible(row, partials, window, mask, summaries);
        // The first of the row's segments that is of this part, counted from the row's first.
        u32 nth = (t.part + parts - visible.first_segment % parts) % parts;
        if (nth >= visible.segments) continue;
        // A sink counts once, in the first part.
        float sink = SINKS && nth == 0 ? ((const float*)of[3].address)[head] : -infinity();
        EACH(k, 8 * KEYS) {
            staged[k] = hadamard<CACHE>(k < KEY ? q.row(query / heads)[tile_head * KEY + k] * scale : 0.0f);
        }
        __syncthreads();

        float running_max = NO_SCORE;
        float total = 0;
        float sums[VALUES_PER_LANE][8] = {};
        float loaded[8];
        for (; nth < visible.segments; nth += parts) {
            u32 start = max(visible.start, (visible.first_segment + nth) * segment);
            u32 end = min(visible.end, (visible.first_segment + nth + 1) * segment);
            for (u32 base = start / (AHEAD * TEAMS) * (AHEAD * TEAMS); base < end; base += AHEAD * TEAMS) {
                // A position that the query cannot see reads one that it can, and adds exactly zero.
                const u8* values[AHEAD];
                bool is_seen[AHEAD];
                float scores[AHEAD] = {};
                float previous_max = running_max;
                UNROLL for (u32 a = 0; a < AHEAD; a++) {
                    u32 place = base + a * TEAMS + team;
                    u32 seen = min(max(place, start), end - 1);
                    is_seen[a] = seen == place;
                    // A pick is an activation like any other, so each is checked before it addresses memory.
                    auto picked = [&](u32 nth, u32 limit) {
                        float pick = t.view(of[3 + SINKS]).row(query / heads)[nth];
                        bool is_position = pick >= 0 && pick < float(limit);
                        is_seen[a] = is_seen[a] && is_position;
                        return is_position ? min(u32(pick), limit - 1) : limit - 1;
                    };
                    const u8* key;
                    if constexpr (GROUP > 1) {
                        u32 in_window = min(row.position + 1, window);
                        if (seen < in_window) key = cache_slot(row, of[1], 0, row.position + 1 - in_window + seen);
                        else {
                            u32 grouped = (seen - in_window) * GROUP;
                            if constexpr (SPARSE) grouped = picked(grouped, (row.position + 1) / GROUP * GROUP);
                            key = cache_slot<GROUP>(row, of[2], 0, grouped / GROUP * GROUP + GROUP - 1);
                        }
                        values[a] = key;
                    } else {
                        if constexpr (SPARSE) seen = picked(seen, row.position + 1);
                        key = cache_slot(row, of[1], head / group, seen);
                        values[a] = cache_slot(row, of[2], head / group, seen);
                    }
                    UNROLL for (u32 i = 0; i < KEYS_PER_LANE; i++) {
                        u32 octet = i * TEAM + member;
                        if (KEYS % TEAM != 0 && octet >= KEYS) continue;
                        load_octet<CACHE>(key, octet, loaded);
                        UNROLL for (u32 k = 0; k < 8; k++) scores[a] = fmaf(staged[8 * octet + k], loaded[k], scores[a]);
                    }
                }
                UNROLL for (u32 a = 0; a < AHEAD; a++) {
                    scores[a] = warp_sum<TEAM>(scores[a]);
                    if (!is_seen[a]) scores[a] = -infinity();
                    running_max = fmaxf(running_max, scores[a]);
                }
                float decay = expf(previous_max - running_max);
                total *= decay;
                UNROLL for (u32 k = 0; k < 8 * VALUES_PER_LANE; k++) sums[k / 8][k % 8] *= decay;
                UNROLL for (u32 a = 0; a < AHEAD; a++) {
                    float weight = expf(scores[a] - running_max);
                    total += weight;
                    UNROLL for (u32 i = 0; i < VALUES_PER_LANE; i++) {
                        if (VALUES % TEAM != 0 && i * TEAM + member >= VALUES) continue;
                        load_octet<CACHE>(values[a], i * TEAM + member, loaded);
                        UNROLL for (u32 k = 0; k < 8; k++) sums[i][k] = fmaf(weight, loaded[k], sums[i][k]);
                    }
                }
            }
        }

        if (member == 0) team_maxima[team] = running_max;
        __syncthreads();
        float highest = sink;
        for (u32 other = 0; other < TEAMS; other++) highest = fmaxf(highest, team_maxima[other]);
        float share = expf(running_max - highest);
        if (member == 0) totals[team] = total * share;
        UNROLL for (u32 k = 0; k < 8 * VALUES_PER_LANE; k++) {
            u32 octet = k / 8 * TEAM + member;
            if (octet < VALUES) merged[(team * VALUES + octet) * 8 + k % 8] = sums[k / 8][k % 8] * share;
        }
        __syncthreads();
        float* out = partial_of(partials, t.part, t.first + query / heads, head, VALUE);
        EACH(k, 8 * VALUES) {
            float sum = 0;
            float all = expf(sink - highest);
            for (u32 other = 0; other < TEAMS; other++) {
                sum += merged[other * VALUES * 8 + k];
                all += totals[other];
            }
            sum = hadamard<CACHE>(sum);
            if (k < VALUE) out[k] = sum;
            if (k == 0) {
                out[VALUE] = highest;
                out[VALUE + 1] = all;
            }
        }
        __syncthreads();
    }
}

// partial results, result. A warp takes a head of a row, which is WIDTH columns.
template <u32 WIDTH>
INLINE void merge(const Tile& t, const Operand* of, u32 window, Mask mask, Summaries summaries = {}) {
    constexpr u32 HELD = div_ceil(WIDTH, 32);
    View out = t.view(of[1]);
    u32 parts = of[0].entry;
    u32 heads = out.width / WIDTH;
    EACH_BY_WARP(i, t.count * heads) {
        u32 row = i / heads;
        Visible visible(t.row(row), of[0], window, mask, summaries);
        u32 count = min(visible.segments, parts);
        u32 first_part = visible.first_segment % parts;
        float highest = NO_SCORE;
        float total = 0;
        float sums[HELD] = {};
        _Pragma("unroll 8") for (u32 nth = 0; nth < count; nth++) {
            u32 part = first_part + nth < parts ? first_part + nth : first_part + nth - parts;
            const float* partial = partial_of(of[0], part, t.first + row, out.begin / WIDTH + i % heads, WIDTH);
            Rescale rescale(highest, partial[WIDTH]);
            total = rescale.add(total, partial[WIDTH + 1]);
            UNROLL for (u32 n = 0; n < HELD; n++) sums[n] = rescale.add(sums[n], partial[min(32 * n + LANE, WIDTH - 1)]);
        }
        float* to = out.row(row) + i % heads * WIDTH;
        UNROLL for (u32 n = 0; n < HELD; n++) {
            if (32 * n + LANE < WIDTH) to[32 * n + LANE] = sums[n] / total;
        }
    }
}
