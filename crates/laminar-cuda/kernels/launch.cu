// Runs stages: one for each launch, or a whole pass in one launch. And the likeliest token of each row.

struct Args {
    // From the launch's first stage on.
    const Stage* stages;
    const Share* shares;
    const Row* rows;
    u8* scratch;
    // Bytes of the scratch of one block's sites.
    u64 block_bytes;
    u64 stage_count;
    // For each stage, the blocks that have not finished it. A launch of one stage has no counters.
    u32* left;
    // Set when a block gives up waiting.
    u32* status;
};

// The stage and the tile that this block is at. Here they take no registers from the steps.
__shared__ Stage stage;
__shared__ Tile tile;

// The most weights that a warp asks for of each matrix when a tile starts, and of the first matrix before a wait.
constexpr u32 TILE_PREFETCH_BYTES = 8 << 10;
constexpr u32 WAIT_PREFETCH_BYTES = 16 << 10;

// Asks for the first weights that each warp will multiply, so that memory is busy while the block waits or does other steps.
INLINE void prefetch_weights(const Tile& t, u32 budget) {
    ROLLED for (u32 i = 0; i < MAX_OPERANDS; i++) {
        const Operand& matrix = stage.operands[i];
        if (matrix.rows_of != OF_MATRIX) continue;
        View outputs = t.view(matrix);
        u32 slice = matrix.stride / WARPS;
        u64 panel = u64(t.expert) * div_ceil(matrix.end, 32) + outputs.begin / 32;
        const u8* from = (const u8*)matrix.address + panel * matrix.stride + WARP * slice;
        for (u32 n = 0; n < outputs.width / 32 && n * slice < budget; n++) {
            warp_prefetch(from + u64(n) * matrix.stride, min(slice, budget - n * slice));
        }
        budget = min(budget, TILE_PREFETCH_BYTES);
    }
}

// Waits until the stage's counters reach zero. Gives up if that takes seconds, or if another block has.
INLINE bool wait_for_stage(const u32* left, volatile u32* status) {
    __shared__ u32 failed;
    if (threadIdx.x == 0) {
        u32 spins = 0;
        bool gives_up = false;
        for (u32 i = 0; i < stage.wait_count; i++) {
            while (!gives_up && load_acquire(left + stage.waits[i]) != 0) {
                __nanosleep(20);
                if (++spins % 1024 == 0) gives_up = spins >= MAX_SPINS || *status != 0;
            }
        }
        if (gives_up) *status = 1;
        failed = gives_up;
    }
    __syncthreads();
    return !failed;
}

// The tile of this number. Those that run at the same time read the same weights, so that these come from memory once.
INLINE Tile tile_at(u32 index, u32 row_tiles, const Share& share, const Row* rows, u8* scratch) {
    u32 row_tile = index % row_tiles;
    Tile t = {rows, nullptr, scratch};
    t.first = row_tile * share.tile_rows;
    t.count = min(u32(share.tile_rows), share.rows - t.first);
    t.column_tile = index / row_tiles / share.parts * share.joined;
    t.joined = min(u32(share.joined), stage.column_tiles - t.column_tile);
    t.part = index / row_tiles % share.parts;
    t.pass_rows = share.rows;
    if (stage.experts) {
        Routing routing(stage.routing, stage.experts, share.rows * stage.top);
        t.slot_rows = routing.slot_rows;
        t.expert = routing.active[1 + row_tile];
        t.first = routing.starts[t.expert];
        t.count = routing.starts[t.expert + 1] - t.first;
    } else if (stage.is_by_runs) {
        t.first = rows[row_tile].run_start;
        t.count = (row_tile + 1 < row_tiles ? rows[row_tile + 1].run_start : share.rows) - t.first;
    }
    return t;
}

// Runs a step on the tile. It is written for each program.
INLINE void run_step(Step step);

// Each block goes through the stages in order, and skips those of which it has no share.
KERNEL run_stages(Args args) {
    constexpr u32 WORDS = sizeof(Stage) / 16;
    for (u32 index = 0; index < args.stage_count; index++) {
        Share share = args.shares[index];
        u32 nth = args.left ? blockIdx.x - share.first_block : blockIdx.x;
        if (WARP == 0 && index + 2 < args.stage_count) warp_prefetch(args.stages + index + 2, sizeof(Stage));
        // Loaded before the share is looked at, so that the two trips to memory overlap.
        uint4 words = __ldg((const uint4*)(args.stages + index) + min(threadIdx.x, WORDS - 1));
        if (nth >= share.blocks) continue;
        EACH(i, WORDS) ((uint4*)&stage)[i] = i < THREADS ? words : __ldg((const uint4*)(args.stages + index) + i);
        __syncthreads();

        u8* scratch = args.scratch + (share.first_block + nth) * args.block_bytes;
        // Which experts a tile has is not known until the wait is over.
        bool prefetches_early = args.left && !stage.experts && !stage.is_by_runs && share.tile_rows <= SLICED_ROWS;
        if (prefetches_early) {
            prefetch_weights(tile_at(nth, share.row_tiles, share, args.rows, scratch), WAIT_PREFETCH_BYTES);
        }
        if (args.left && !wait_for_stage(args.left, args.status)) return;
        u32 row_tiles = stage.experts ? Routing(stage.routing, stage.experts, 0).active[0] : share.row_tiles;
        u32 tiles = row_tiles * share.parts * div_ceil(stage.column_tiles, share.joined);
        for (u32 number = nth; number < tiles; number += share.blocks) {
            if (threadIdx.x == 0) tile = tile_at(number, row_tiles, share, args.rows, scratch);
            __syncthreads();
            bool is_prefetched = prefetches_early && number == nth;
            if (tile.count <= SLICED_ROWS && !is_prefetched) prefetch_weights(tile, TILE_PREFETCH_BYTES);
            ROLLED for (u32 i = 0; i < stage.step_count; i++) {
                run_step(stage.steps[i]);
                __syncthreads();
            }
        }
        __syncthreads();
        if (args.left && threadIdx.x == 0) count_down(args.left + index);
    }
}

struct Logits {
    const u8* rows;
    u32* best;
    u64 stride, width, unused[4];
};

// A block takes a row. It gives the lowest of the likeliest tokens, or NOT_FINITE.
KERNEL argmax(Logits job) {
    // A row is padded to whole lines, so its last four floats can be loaded together too.
    const uint4* logits = (const uint4*)(job.rows + blockIdx.x * job.stride);
    u32 width = u32(job.width);
    float best = -infinity();
    u32 index = 0;
    _Pragma("unroll 16") EACH(i, div_ceil(width, 4)) {
        uint4 four = logits[i];
        UNROLL for (u32 n = 0; n < 4; n++) {
            float logit = __uint_as_float(word_of(four, n));
            logit = fabsf(logit) < infinity() ? logit : infinity();
            if (logit > best && 4 * i + n < width) {
                best = logit;
                index = 4 * i + n;
            }
        }
    }
    warp_best(best, index);
    if (LANE == 0) {
        workspace[WARP] = best;
        workspace[WARPS + WARP] = __uint_as_float(index);
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
    best = workspace[LANE % WARPS];
    index = __float_as_uint(workspace[WARPS + LANE % WARPS]);
    warp_best(best, index);
    if (LANE == 0) job.best[blockIdx.x] = best < infinity() ? index : NOT_FINITE;
}
