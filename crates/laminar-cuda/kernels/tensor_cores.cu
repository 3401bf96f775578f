// Matrix products on the tensor cores, in one arithmetic at every number of rows.
//
// The depth is cut into *slices*. Each is summed unit by unit from zero, and the slices' sums are added in order. With few
// rows, each warp takes a slice. With many, each warp goes through all the slices, for a panel and rows of its own.

constexpr u32 MAX_SLICES = 8;
// The panels that a block multiplies at once.
constexpr u32 MAX_PANELS = lesser(4, WARPS);
// The most rows that `multiply_by_slice` takes at once.
constexpr u32 SLICED_ROWS = 32;

// Neighbouring panels of one matrix, by some rows.
struct Product {
    const u8* panels;
    u32 panel_bytes, outputs, rows;
    View x, out;

    // Rows past the last repeat it, and are not stored.
    INLINE const u8* inputs(u32 row) const { return x.row<u8>(min(row, rows - 1)); }

    INLINE float* results(u32 row) const { return out.row(row); }

    INLINE void skip(u32 count) {
        x.first += count;
        out.first += count;
        rows -= count;
    }
};

template <u32 DEPTH>
struct Slices {
    static constexpr u32 ALL_UNITS = div_ceil(DEPTH, 32);
    // Even, since `multiply_by_panel` takes two units at a time.
    static constexpr u32 UNITS = 2 * div_ceil(ALL_UNITS, 2 * MAX_SLICES);
    static constexpr u32 COUNT = div_ceil(ALL_UNITS, UNITS);
};

// One slice of a panel, by `8 * OCTETS` rows. The weights go from memory straight into the lanes that multiply them.
// `next` is the panel that this warp will take after this one, if any.
template <class F, u32 DEPTH, u32 OCTETS>
INLINE void sum_slice(const u8* panel, const u8* next, u32 slice, const LaneRows (&rows)[OCTETS],
                      float (&sums)[OCTETS][8]) {
    typedef Slices<DEPTH> S;
    typedef typename F::Fragments Fragments;
    // The units whose loads are on their way together.
    constexpr u32 TOGETHER = lesser(S::UNITS, F::UNIT_BYTES > 2048 ? 2 : F::UNIT_BYTES < 2048 && OCTETS == 1 ? 8 : 4);
    constexpr bool IS_EVEN = S::UNITS % TOGETHER == 0 && S::ALL_UNITS % S::UNITS == 0;
    // It asks for the units this far ahead: whole rounds, of about 8 KiB.
    constexpr u32 AHEAD = lesser(S::UNITS / TOGETHER, div_ceil(8 << 10, TOGETHER * F::UNIT_BYTES)) * TOGETHER;
    u32 start = slice * S::UNITS;
    u32 end = min(start + S::UNITS, S::ALL_UNITS);
    ROLLED for (u32 round = 0; round < div_ceil(S::UNITS, TOGETHER); round++) {
        u32 first = start + round * TOGETHER;
        // Counted from a base, the round's units are constants, and so are the offsets of its loads.
        constexpr bool HAS_BASE = IS_EVEN && DEPTH % 32 == 0 && TOGETHER % F::BLOCK_UNITS == 0;
        u32 base = HAS_BASE ? first : 0;
        u32 past_base = HAS_BASE ? 0 : first;
        typename F::Fetched fetched[TOGETHER];
        UNROLL for (u32 i = 0; i < TOGETHER; i++) {
            u32 unit = IS_EVEN ? past_base + i : min(first + i, end - 1);
            fetched[i] = F::template fetch<DEPTH>(panel + base * F::UNIT_BYTES, unit);
        }
        bool wraps = first + AHEAD >= start + S::UNITS;
        u32 later = wraps ? first + AHEAD - S::UNITS : first + AHEAD;
        if (later < end && (next || !wraps)) {
            warp_prefetch((wraps ? next : panel) + later * F::UNIT_BYTES, min(TOGETHER, end - later) * F::UNIT_BYTES);
        }
        typename F::Common common(fetched[0]);
        UNROLL for (u32 i = 0; i < TOGETHER; i++) {
            if (!IS_EVEN && first + i >= end) break;
            if (i > 0 && (!HAS_BASE || i % F::BLOCK_UNITS == 0)) common = fetched[i];
            Fragments weights = F::unpack(fetched[i], common, past_base + i);
            UNROLL for (u32 n = 0; n < OCTETS; n++) {
                LaneRows from_base = rows[n].after(base * Fragments::PIECES * 16);
                weights.multiply(Fragments::load(from_base, past_base + i), sums[n]);
            }
        }
    }
}

// Up to `8 * OCTETS` rows, with a warp for each slice.
template <class F, u32 DEPTH, u32 OCTETS>
OUTLINE void multiply_by_slice(Product product) {
    typedef Slices<DEPTH> S;
    // The slices' sums meet in shared memory. Its rows are padded, so that a warp's stores reach every bank.
    constexpr u32 ROW = 36;
    constexpr u32 SLICE = 8 * OCTETS * ROW;
    constexpr u32 PANELS_AT_ONCE = lesser(MAX_PANELS, WORKSPACE_FLOATS / (MAX_SLICES * SLICE));
    LaneRows rows[OCTETS];
    UNROLL for (u32 n = 0; n < OCTETS; n++) {
        u32 summed = 8 * n + 2 * IN_QUAD;
        rows[n] = {product.inputs(8 * n + QUAD), {product.inputs(summed), product.inputs(summed + 1)}};
    }
    u32 all_panels = div_ceil(product.outputs, 32);
    for (u32 first = 0; first < all_panels; first += PANELS_AT_ONCE) {
        u32 panels = min(PANELS_AT_ONCE, all_panels - first);
        EACH_BY_WARP(slice, S::COUNT) {
            ROLLED for (u32 i = 0; i < panels; i++) {
                const u8* panel = product.panels + u64(first + i) * product.panel_bytes;
                const u8* next = first + i + 1 < all_panels ? panel + product.panel_bytes : nullptr;
                float sums[OCTETS][8] = {};
                sum_slice<F, DEPTH>(panel, next, slice, rows, sums);
                float* to = workspace + (i * MAX_SLICES + slice) * SLICE + 2 * IN_QUAD * ROW + 4 * QUAD;
                UNROLL for (u32 n = 0; n < 2 * OCTETS; n++) {
                    const float* of_row = sums[n / 2] + n % 2;
                    *(float4*)(to + (n / 2 * 8 + n % 2) * ROW) = {of_row[0], of_row[2], of_row[4], of_row[6]};
                }
            }
        }
        __syncthreads();
        EACH_BY_WARP(i, product.rows * panels) {
            u32 row = i / panels;
            const float* from = workspace + i % panels * MAX_SLICES * SLICE + row * ROW + LANE;
            float total = 0;
            UNROLL for (u32 slice = 0; slice < S::COUNT; slice++) total += from[slice * SLICE];
            u32 output = 32 * (first + i % panels) + LANE;
            if (output < product.outputs) product.results(row)[output] = total;
        }
        __syncthreads();
    }
}

// The warps that share a panel in `multiply_by_panel`.
constexpr u32 ROW_WARPS = WARPS / MAX_PANELS;

// Up to `8 * OCTETS * ROW_WARPS` rows by whole panels, with a warp for each panel and `8 * OCTETS` rows. Both sides go
// through shared memory, two units at a time, while the next two are on their way: by asynchronous copies, or through
// registers if the weights must be unpacked.
template <class F, u32 DEPTH, u32 OCTETS>
OUTLINE void multiply_by_panel(Product product) {
    typedef Slices<DEPTH> S;
    typedef typename F::Fragments Fragments;
    typedef typename F::Fetched Fetched;
    constexpr u32 ROWS = 8 * OCTETS * ROW_WARPS;
    constexpr u32 ROW_PIECES = 2 * Fragments::PIECES;
    constexpr u32 PIECES = div_ceil(ROWS * ROW_PIECES, THREADS);
    constexpr u32 OWN_UNITS = 2 / ROW_WARPS;
    // It asks for the weights this many units ahead.
    constexpr u32 AHEAD = 8;
    constexpr u32 WORDS = sizeof(Fragments) / 16;
    struct Staged {
        uint4 weights[MAX_PANELS][2][WORDS][32];
        uint4 rows[ROWS * ROW_PIECES];
    };
    union Words {
        Fragments fragments;
        Fetched copied;
        uint4 words[WORDS];
    };
    static_assert(2 * sizeof(Staged) <= WORKSPACE_BYTES);
    auto staged_for = [](u32 first) -> Staged& { return ((Staged*)workspace)[first / 2 % 2]; };
    u32 panel = WARP % MAX_PANELS;
    u32 row_warp = WARP / MAX_PANELS;
    const u8* weights = product.panels + u64(min(panel, product.outputs / 32 - 1)) * product.panel_bytes;
    // Until the end, this takes no registers from the sums.
    __shared__ Product whole;
    if (threadIdx.x == 0) whole = product;
    const uint4* inputs[PIECES];
    UNROLL for (u32 i = 0; i < PIECES; i++) inputs[i] = (const uint4*)product.inputs((i * THREADS + threadIdx.x) / ROW_PIECES);

    Fetched fetched[OWN_UNITS];
    auto own_unit = [&](u32 first, u32 i) { return min(first + row_warp + i, S::ALL_UNITS - 1); };
    auto start_fetching = [&](u32 first) {
        Staged& staged = staged_for(first);
        UNROLL for (u32 i = 0; i < OWN_UNITS; i++) {
            auto copy = [&](u32 w, const uint4* from, bool is_there) {
                copy_async(&staged.weights[panel][row_warp + i][w][LANE], from, is_there);
            };
            if constexpr (F::IS_COPIED) F::template each_pair<DEPTH>(weights, own_unit(first, i), copy);
            else fetched[i] = F::template fetch<DEPTH>(weights, own_unit(first, i));
        }
        UNROLL for (u32 i = 0; i < PIECES; i++) {
            u32 row = (i * THREADS + threadIdx.x) / ROW_PIECES;
            u32 piece = (i * THREADS + threadIdx.x) % ROW_PIECES;
            u32 of_row = first * Fragments::PIECES + piece;
            bool is_needed = row < ROWS && (S::ALL_UNITS % 2 == 0 || of_row < S::ALL_UNITS * Fragments::PIECES);
            if (is_needed) copy_async(staged.rows + Fragments::staged_at(row, piece), inputs[i] + of_row);
        }
        u32 later = first + row_warp + AHEAD;
        if (later < DEPTH / 32) warp_prefetch(weights + later * F::UNIT_BYTES, F::UNIT_BYTES);
    };

    float totals[OCTETS][8] = {};
    float sums[OCTETS][8] = {};
    start_fetching(0);
    ROLLED for (u32 first = 0; first < S::ALL_UNITS; first += 2) {
        Staged& staged = staged_for(first);
        if constexpr (!F::IS_COPIED) {
            UNROLL for (u32 i = 0; i < OWN_UNITS; i++) {
                Words unpacked = {F::unpack(fetched[i], fetched[i], own_unit(first, i))};
                UNROLL for (u32 w = 0; w < WORDS; w++) staged.weights[panel][row_warp + i][w][LANE] = unpacked.words[w];
            }
        }
        wait_for_copies();
        // Past this barrier, no warp still reads the other half of the workspace.
        __syncthreads();
        bool is_last = first + 2 >= S::ALL_UNITS;
        if (!is_last) start_fetching(first + 2);
        UNROLL for (u32 unit = 0; unit < 2; unit++) {
            if (S::ALL_UNITS % 2 == 1 && first + unit == S::ALL_UNITS) break;
            Words own;
            UNROLL for (u32 w = 0; w < WORDS; w++) own.words[w] = staged.weights[panel][unit][w][LANE];
            if constexpr (F::IS_COPIED) own.fragments = F::unpack(own.copied, own.copied, 0);
            UNROLL for (u32 n = 0; n < OCTETS; n++) {
                u32 first_row = 8 * (row_warp * OCTETS + n);
                own.fragments.multiply(Fragments::load_staged(staged.rows, first_row, unit), sums[n]);
            }
        }
        if (is_last || (first + 2) % S::UNITS == 0) {
            UNROLL for (u32 n = 0; n < 8 * OCTETS; n++) {
                totals[n / 8][n % 8] += sums[n / 8][n % 8];
                sums[n / 8][n % 8] = 0;
            }
        }
    }
    UNROLL for (u32 n = 0; n < 2 * OCTETS; n++) {
        u32 row = 8 * (row_warp * OCTETS + n / 2) + 2 * IN_QUAD + n % 2;
        const float* of_row = totals[n / 2] + n % 2;
        if (row >= whole.rows || 32 * panel >= whole.outputs) continue;
        ((float4*)whole.results(row))[8 * panel + QUAD] = {of_row[0], of_row[2], of_row[4], of_row[6]};
    }
    __syncthreads();
}

// Multiplies some of the first rows, in the way that suits their number, and gives that number.
template <class F, u32 DEPTH>
INLINE u32 multiply_on_tensor_cores(Product product) {
    constexpr u32 OCTET_EACH = 8 * ROW_WARPS;
    bool has_whole_panels = product.outputs % 32 == 0 && u64(product.out.base) % sizeof(float4) == 0;
    bool fills_most_warps = product.outputs / 32 > MAX_PANELS / 2;
    bool is_by_panel = has_whole_panels && fills_most_warps && product.rows > 8;
    constexpr u32 MAX_OCTETS = F::Fragments::MAX_OCTETS;
    product.rows = min(product.rows, is_by_panel ? MAX_OCTETS * OCTET_EACH : SLICED_ROWS);
    if (product.rows <= 8) multiply_by_slice<F, DEPTH, 1>(product);
    else if (!is_by_panel) multiply_by_slice<F, DEPTH, SLICED_ROWS / 8>(product);
    else if (product.rows <= 2 * OCTET_EACH) multiply_by_panel<F, DEPTH, 2>(product);
    else if (product.rows <= 4 * OCTET_EACH) multiply_by_panel<F, DEPTH, 4>(product);
    else multiply_by_panel<F, DEPTH, MAX_OCTETS>(product);
    return product.rows;
}
