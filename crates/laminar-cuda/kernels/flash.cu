// Flash attention on the tensor cores, over a KV cache in f16, in one arithmetic for prefill and decode.
//
// A tile is one run of rows, by query heads that share a head of the cache. A *query* is one head of one row. Each page
// has a softmax of its own, and the pages are joined in order. With many queries, each warp goes through all the pages for
// 16 of them. With few, each warp takes a page.

// The pages of one part of the reduction, numbered from 0 without gaps.
struct PartPages {
    u32 part, parts, in_segment;

    // How many of them come before this page of the sequence.
    INLINE u32 before(u32 page) const {
        u32 in_turn = page % (in_segment * parts);
        return page / (in_segment * parts) * in_segment + min(in_turn - min(in_turn, part * in_segment), in_segment);
    }

    INLINE u32 first_position(u32 n) const {
        u32 segment = n / in_segment * parts + part;
        return (segment * in_segment + n % in_segment) * PAGE_TOKENS;
    }
};

// Zeroes the eight halves if any is not finite, and says whether it did.
INLINE bool clear_non_finite(uint4& halves) {
    u32 carries = 0;
    UNROLL for (u32 i = 0; i < 4; i++) carries |= (word_of(halves, i) & 0x7c007c00u) + 0x04000400u;
    bool is_finite = (carries & 0x80008000u) == 0;
    if (!is_finite) halves = {};
    return !is_finite;
}

// What a tile attends with, and to.
struct Run {
    const Row* first_row;
    const Operand *keys, *values, *partials;
    const float* sinks;
    View q;
    PartPages pages;
    u32 position, first_head, heads, kv_head, window;
    float scale;

    // The positions that a query sees.
    INLINE u32 end(u32 query) const { return position + query / heads + 1; }
    INLINE u32 start(u32 query) const { return end(query) - min(end(query), window); }

    // The part's pages that hold positions from `start` up to `end`.
    INLINE u32 first_page(u32 query) const { return pages.before(start(query) / PAGE_TOKENS); }
    INLINE u32 end_page(u32 query) const { return pages.before(div_ceil(end(query), PAGE_TOKENS)); }

    INLINE const u8* page(const Operand* cache, u32 n) const {
        return cache_slot(*first_row, *cache, kv_head, pages.first_position(n));
    }

    // Starts a query's softmax. A sink counts once, in the first part that the query sees.
    INLINE void begin(u32 query, float& highest, float& total) const {
        bool has_sink = sinks && start(query) / partials->slots % pages.parts == pages.part;
        highest = has_sink ? fmaxf(sinks[first_head + query % heads], NO_SCORE) : NO_SCORE;
        total = has_sink;
    }

    INLINE float* result(u32 query, u32 width) const {
        return partial_of(*partials, pages.part, q.first + query / heads, first_head + query % heads, width);
    }
};

// A warp's attention for 16 queries. A lane has queries g and g + 8, as in the fragments of `mma_f16`.
template <u32 KEY, u32 VALUE>
struct Flash {
    static constexpr u32 KEY_UNITS = div_ceil(KEY, 32);
    // Values are taken in *spans* of 64 columns.
    static constexpr u32 SPANS = div_ceil(VALUE, 64);
    // A query's result in shared memory: its sums, its maximum and its total, then padding for the banks.
    static constexpr u32 RESULT = 64 * SPANS + 4;
    static_assert(8 * WARPS * RESULT <= WORKSPACE_FLOATS, "method.rs gives wider heads to `attention`");

    uint4 queries[KEY_UNITS][2];
    u32 starts[2], ends[2];
    // The positions that all the warp's queries see.
    u32 common_start, common_end;
    float highest[2], totals[2];
    // Entry [span][n][2r + c] is column 64 span + 16t + 8c + n of the lane's query r.
    float sums[SPANS][8][4];

    // Queries past the `last` repeat it.
    INLINE Flash(const Run& run, u32 first, u32 last) : common_start(run.start(last)), common_end(run.end(first)) {
        const u8* rows[2];
        UNROLL for (u32 r = 0; r < 2; r++) {
            u32 query = min(first + 8 * r + QUAD, last);
            rows[r] = (const u8*)(run.q.row(query / run.heads) + query % run.heads * KEY);
            starts[r] = run.start(query);
            ends[r] = run.end(query);
        }
        auto pack = [&](u32 a, u32 b) { return pack_f16(__uint_as_float(a) * run.scale, __uint_as_float(b) * run.scale); };
        UNROLL for (u32 i = 0; i < 2 * KEY_UNITS; i++) {
            uint4 upper = load_floats<KEY>(rows[0], i / 2 * 32 + 8 * IN_QUAD + i % 2 * 4);
            uint4 lower = load_floats<KEY>(rows[1], i / 2 * 32 + 8 * IN_QUAD + i % 2 * 4);
            queries[i / 2][i % 2] = {pack(upper.x, upper.y), pack(lower.x, lower.y),
                                     pack(upper.z, upper.w), pack(lower.z, lower.w)};
        }
    }

    INLINE void clear() {
        UNROLL for (u32 r = 0; r < 2; r++) {
            highest[r] = NO_SCORE;
            totals[r] = 0;
        }
        UNROLL for (u32 i = 0; i < 32 * SPANS; i++) sums[i / 32][i / 4 % 8][i % 4] = 0;
    }

    // The lane's 16 positions of a page are those of its scores.
    static INLINE u32 slot(u32 i) { return i / 2 * 8 + 2 * IN_QUAD + i % 2; }

    INLINE bool sees(u32 r, u32 position) const { return position >= starts[r] && position < ends[r]; }

    // Adds one of the part's pages.
    INLINE void add_page(const Run& run, u32 page) {
        const u8* keys = run.page(run.keys, page);
        const u8* values = run.page(run.values, page);
        u32 key_stride = run.keys->stride;
        u32 value_stride = run.values->stride;
        u32 position = run.pages.first_position(page);
        bool is_masked = position < common_start || position + PAGE_TOKENS > common_end;
        float scores[8][4] = {};
        UNROLL for (u32 unit = 0; unit < KEY_UNITS; unit++) {
            UNROLL for (u32 n = 0; n < 8; n++) {
                uint4 key = ((const uint4*)(keys + (8 * n + QUAD) * key_stride))[4 * unit + IN_QUAD];
                mma_f16(scores[n], queries[unit][0], key.x, key.y);
                mma_f16(scores[n], queries[unit][1], key.z, key.w);
            }
        }
        auto score = [&](u32 r, u32 i) -> float& { return scores[i / 2][2 * r + i % 2]; };
        if (is_masked) {
            UNROLL for (u32 i = 0; i < 32; i++) {
                if (!sees(i / 16, position + slot(i % 16))) score(i / 16, i % 16) = -infinity();
            }
        }
        float page_highest[2] = {NO_SCORE, NO_SCORE};
        float page_totals[2] = {};
        UNROLL for (u32 r = 0; r < 2; r++) {
            UNROLL for (u32 i = 0; i < 16; i++) page_highest[r] = fmaxf(page_highest[r], score(r, i));
            UNROLL for (u32 bit = 1; bit < 4; bit *= 2) {
                page_highest[r] = fmaxf(page_highest[r], __shfl_xor_sync(ALL_LANES, page_highest[r], bit));
            }
            UNROLL for (u32 i = 0; i < 16; i++) page_totals[r] += score(r, i) = __expf(score(r, i) - page_highest[r]);
        }
        uint4 weights[4];
        UNROLL for (u32 step = 0; step < 4; step++) {
            auto pack = [&](u32 r, u32 i) { return pack_f16(score(r, 4 * step + i), score(r, 4 * step + i + 1)); };
            weights[step] = {pack(0, 0), pack(1, 0), pack(0, 2), pack(1, 2)};
        }

        Rescale rescales[2] = {{highest[0], page_highest[0]}, {highest[1], page_highest[1]}};
        u32 cleared = 0;
        UNROLL for (u32 span = 0; span < SPANS; span++) {
            // A head is padded to 32 columns, so the last span may be half there. Its other half repeats a column.
            u32 octet = min(8 * span + QUAD, div_ceil(VALUE, 32) * 4 - 1);
            uint4 rows[16];
            UNROLL for (u32 i = 0; i < 16; i++) rows[i] = ((const uint4*)(values + slot(i) * value_stride))[octet];
            // A masked position has a weight of zero, and that times an infinity would not be zero.
            if (is_masked) {
                UNROLL for (u32 i = 0; i < 16; i++) cleared |= u32(clear_non_finite(rows[i])) << i;
            }
            UNROLL for (u32 n = 0; n < 8; n++) {
                // Column n of the lane's octet, at two neighbouring positions.
                auto pair = [&](u32 i) {
                    return __byte_perm(word_of(rows[i], n / 2), word_of(rows[i + 1], n / 2), n % 2 ? 0x7632 : 0x5410);
                };
                float page_sums[4] = {};
                UNROLL for (u32 step = 0; step < 4; step++) {
                    mma_f16(page_sums, weights[step], pair(4 * step), pair(4 * step + 2));
                }
                UNROLL for (u32 i = 0; i < 4; i++) sums[span][n][i] = rescales[i / 2].add(sums[span][n][i], page_sums[i]);
            }
        }
        // A query that does see a cleared value must not come out finite.
        if (is_masked) {
            UNROLL for (u32 bit = 4; bit < 32; bit *= 2) cleared |= __shfl_xor_sync(ALL_LANES, cleared, bit);
            ROLLED for (u32 i = 0; cleared >> i; i++) {
                UNROLL for (u32 r = 0; r < 2; r++) {
                    if (cleared >> i & 1 && sees(r, position + slot(i))) page_totals[r] = infinity() - infinity();
                }
            }
        }
        UNROLL for (u32 r = 0; r < 2; r++) totals[r] = rescales[r].add(totals[r], warp_sum<4>(page_totals[r]));
    }

    // The result of one of the 8 queries that a warp has published.
    static INLINE float* published(u32 warp, u32 query) { return workspace + (8 * warp + query) * RESULT; }

    // Writes the results of the lanes' queries `r` to shared memory.
    INLINE void publish(u32 r) const {
        float* to = published(WARP, QUAD);
        UNROLL for (u32 i = 0; i < 4 * SPANS; i++) {
            auto sum = [&](u32 n) { return sums[i / 4][i % 2 * 4 + n][2 * r + i / 2 % 2]; };
            ((float4*)(to + i / 4 * 64 + 16 * IN_QUAD))[i % 4] = {sum(0), sum(1), sum(2), sum(3)};
        }
        if (IN_QUAD < 2) to[64 * SPANS + IN_QUAD] = IN_QUAD == 0 ? highest[r] : totals[r];
    }
};

// Queries `first` to `last`, which are at most 16, by one warp.
template <u32 KEY, u32 VALUE>
OUTLINE void attend_by_query(Run run, u32 first, u32 last) {
    typedef Flash<KEY, VALUE> F;
    F flash(run, first, last);
    flash.clear();
    UNROLL for (u32 r = 0; r < 2; r++) run.begin(min(first + 8 * r + QUAD, last), flash.highest[r], flash.totals[r]);
    u32 end = run.end_page(last);
    ROLLED for (u32 n = run.first_page(first); n < end; n++) {
        flash.add_page(run, n);
    }
    // By way of shared memory, so that the stores are of whole lines.
    UNROLL for (u32 r = 0; r < 2; r++) {
        flash.publish(r);
        __syncwarp();
        for (u32 i = 0; i < 8 && first + 8 * r + i <= last; i++) {
            const float* from = F::published(WARP, i);
            float* to = run.result(first + 8 * r + i, VALUE);
            for (u32 k = LANE; k < VALUE + 2; k += 32) to[k] = from[k < VALUE ? k : 64 * F::SPANS + k - VALUE];
        }
        __syncwarp();
    }
}

// Queries `first` to `last`, which are at most 8, by the whole block. Each warp takes a page, and then joins all those
// pages for some of the queries.
template <u32 KEY, u32 VALUE>
OUTLINE void attend_by_page(Run run, u32 first, u32 last) {
    typedef Flash<KEY, VALUE> F;
    constexpr u32 OWN = 8 / WARPS;
    u32 start = run.first_page(first);
    u32 end = run.end_page(last);
    auto prefetch = [&](u32 n) {
        if (n >= end) return;
        warp_prefetch(run.page(run.keys, n), PAGE_TOKENS * run.keys->stride);
        warp_prefetch(run.page(run.values, n), PAGE_TOKENS * run.values->stride);
    };
    prefetch(start + WARP);
    F flash(run, first, last);
    float highest[OWN], totals[OWN];
    float sums[OWN][2 * F::SPANS] = {};
    UNROLL for (u32 i = 0; i < OWN; i++) run.begin(min(first + i * WARPS + WARP, last), highest[i], totals[i]);
    ROLLED for (; start < end; start += WARPS) {
        u32 n = start + WARP;
        if (n < end) {
            prefetch(n + WARPS);
            flash.clear();
            flash.add_page(run, n);
            flash.publish(0);
        }
        __syncthreads();
        for (u32 warp = 0; warp < min(WARPS, end - start); warp++) {
            UNROLL for (u32 i = 0; i < OWN; i++) {
                const float* page = F::published(warp, i * WARPS + WARP);
                Rescale rescale(highest[i], page[64 * F::SPANS]);
                totals[i] = rescale.add(totals[i], page[64 * F::SPANS + 1]);
                UNROLL for (u32 k = 0; k < 2 * F::SPANS; k++) sums[i][k] = rescale.add(sums[i][k], page[32 * k + LANE]);
            }
        }
        __syncthreads();
    }
    UNROLL for (u32 i = 0; i < OWN; i++) {
        if (first + i * WARPS + WARP > last) break;
        float* to = run.result(first + i * WARPS + WARP, VALUE);
        UNROLL for (u32 k = 0; k < 2 * F::SPANS; k++) {
            if (32 * k + LANE < VALUE) to[32 * k + LANE] = sums[i][k];
        }
        if (LANE < 2) to[VALUE + LANE] = LANE == 0 ? highest[i] : totals[i];
    }
}

// q, keys, values, sinks if SINKS, partial results. `group` query heads share a head of the cache.
template <u32 KEY, u32 VALUE, bool SINKS>
INLINE void flash_attention(const Tile& t, const Operand* of, u32 group, float scale, u32 window) {
    const Operand* partials = of + 3 + SINKS;
    View q = t.view(of[0]);
    Run run = {&t.row(0), of + 1, of + 2, partials, SINKS ? (const float*)of[3].address : nullptr, q,
               {t.part, partials->entry, partials->slots / PAGE_TOKENS},
               t.row(0).position, q.begin / KEY, q.width / KEY, q.begin / KEY / group, window, scale};
    u32 queries = t.count * run.heads;
    if (run.first_page(0) >= run.end_page(queries - 1)) return;
    // By page, the block goes through the pages again for every 8 queries. By query, few queries leave warps idle.
    if (queries <= 3 * WARPS) {
        for (u32 first = 0; first < queries; first += 8) {
            attend_by_page<KEY, VALUE>(run, first, min(first + 8, queries) - 1);
        }
    } else {
        for (u32 first = 16 * WARP; first < queries; first += 16 * WARPS) {
            attend_by_query<KEY, VALUE>(run, first, min(first + 16, queries) - 1);
        }
    }
}
