// The two ways to run stages, over the same tiles; and the likeliest token of each row.

INLINE void fetch_stage(const Stage* from) {
    EACH(i, sizeof(Stage) / 16) ((uint4*)&stage)[i] = __ldg((const uint4*)from + i);
    __syncthreads();
}

// Runs every `step`th tile of the fetched stage from tile `nth`, as `site`. `Steps::run` is what a tile does.
template <class Steps>
__device__ __noinline__ void run_tiles(Args args, const float* products, u32 site, u32 nth, u32 step) {
    u32 rows = stage.is_head ? args.wanted_count : args.row_count;
    u32 column_tiles = stage.column_tiles;
    Routing routing(stage.routing, stage.experts, rows * stage.top);
    u32 row_tiles = stage.experts ? routing.active[0] : (rows + stage.tile_rows - 1) / stage.tile_rows;
    u32 parts = min(stage.parts, (args.status[1] + stage.segment - 1) / stage.segment);
    for (u64 index = nth; index < u64(row_tiles) * parts * column_tiles; index += step) {
        // Tiles that run at the same time read the same weights, so that those come from memory once.
        u32 row_tile = u32(index % row_tiles);
        u32 others = u32(index / row_tiles);
        u32 first = row_tile * stage.tile_rows;
        Tile t = {args.rows, routing.slot_rows, products, args.sites + site * args.site_bytes,
                  first, min(stage.tile_rows, rows - first), others / parts, others % parts, 0, args.row_count};
        if (stage.experts) {
            t.expert = routing.active[1 + row_tile];
            t.first = routing.starts[t.expert];
            t.count = routing.starts[t.expert + 1] - t.first;
        }
        Steps::run(t, stage.operands);
    }
}

// A kernel for one stage.
template <class Steps>
INLINE void run_stage(const Args& args) {
    fetch_stage(args.stages);
    run_tiles<Steps>(args, (const float*)args.more, u32(args.count) + blockIdx.x, blockIdx.x, gridDim.x);
}

// Waits until the stage's counters reach zero. Gives up if that takes seconds, or if another block has.
INLINE bool wait_for_stage(volatile u32* left, volatile u32* status) {
    __shared__ u32 failed;
    if (threadIdx.x == 0) {
        u32 spins = 0;
        failed = 0;
        for (u32 i = 0; i < stage.wait_count && !failed; i++) {
            while (left[stage.waits[i]] != 0 && !failed) {
                __nanosleep(20);
                if (++spins % 1024 == 0) failed = spins >= MAX_SPINS || *status != 0;
            }
        }
        if (failed) *status = 1;
        // What the other blocks wrote before they counted down is visible from here on.
        __threadfence();
    }
    __syncthreads();
    return !failed;
}

// One cooperative kernel for a whole pass. Each block goes through the stages in order, and skips those that it is no
// site of. `run(function, site, nth, step)` runs its tiles of the fetched stage.
template <class Run>
INLINE void run_pass(const Args& args, Run run) {
    const SiteRange* site_ranges = (const SiteRange*)args.more;
    // For each stage, the sites that have not finished it.
    u32* left = (u32*)(site_ranges + args.count);
    for (u32 index = 0; index < args.count; index++) {
        SiteRange sites = site_ranges[index];
        if (blockIdx.x - sites.first >= sites.count) continue;
        fetch_stage(args.stages + index);
        if (!wait_for_stage(left, args.status)) return;
        run(stage.function, blockIdx.x, blockIdx.x - sites.first, sites.count);
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(left + index, 0xffffffffu);
        }
    }
}

struct Logits {
    const u8* rows;
    u32* best;
    u64 stride, width, unused[4];
};

// A block takes a row. It gives the lowest of the likeliest tokens, or NOT_FINITE.
KERNEL argmax(Logits job) {
    const float* logits = (const float*)(job.rows + blockIdx.x * job.stride);
    float best = -infinity();
    u32 index = 0;
    EACH(i, job.width) {
        bool is_finite = fabsf(logits[i]) < infinity();
        if (!is_finite || logits[i] > best) {
            best = is_finite ? logits[i] : infinity();
            index = i;
        }
    }
    warp_best(best, index);
    if (LANE == 0) {
        workspace[threadIdx.x / 32] = best;
        workspace[WARPS + threadIdx.x / 32] = __uint_as_float(index);
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
    best = workspace[LANE % WARPS];
    index = __float_as_uint(workspace[WARPS + LANE % WARPS]);
    warp_best(best, index);
    if (LANE == 0) job.best[blockIdx.x] = best < infinity() ? index : NOT_FINITE;
}
