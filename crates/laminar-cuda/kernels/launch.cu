// Runs stages: one for each launch, or a whole pass in one launch.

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

// What this block is at. Here it takes no registers from the steps.
__shared__ Stage stage;
__shared__ Share share;
__shared__ Tile tile;
__shared__ bool has_tile;

// The most weights that a warp asks for of each matrix when a tile starts.
constexpr u32 TILE_PREFETCH_BYTES = 8 << 10;

// Asks for the first weights that each warp will multiply, so that memory is busy while the block does other steps.
INLINE void prefetch_weights(const Tile& t) {
    ROLLED for (u32 i = 0; i < MAX_OPERANDS; i++) {
        const Operand& matrix = stage.operands[i];
        if (matrix.rows_of != OF_MATRIX) continue;
        View outputs = t.view(matrix);
        u32 slice = matrix.stride / matrix.entry / WARPS;
        u64 panel = u64(t.expert) * div_ceil(matrix.end, 32) + outputs.begin / 32;
        const u8* from = (const u8*)matrix.address + panel * matrix.stride + (t.part * WARPS + WARP) * slice;
        for (u32 n = 0; n < outputs.width / 32 && n * slice < TILE_PREFETCH_BYTES; n++) {
            warp_prefetch(from + u64(n) * matrix.stride, min(slice, TILE_PREFETCH_BYTES - n * slice));
        }
    }
}

// The `nth` of so many `blocks` asks for some of the next product's weights. They arrive during the waits and the cheap stages
// that come before it, and are spread evenly, so that each of its blocks finds some.
INLINE void prefetch_next_weights(u32 nth, u32 blocks) {
    u32 stretch = stage.next_bytes / (blocks * WARPS) / 128 * 128;
    const u8* from = (const u8*)stage.next_weights + (nth * WARPS + WARP) * stretch;
    warp_prefetch(from, min(stretch, stage.prefetched_bytes / (blocks * WARPS)));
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
INLINE Tile tile_at(u32 index, u32 row_tiles, const Row* rows, u8* scratch) {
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
    } else if (stage.row_tiles != BY_HEIGHT) {
        u32 which = stage.row_tiles - BY_RUN;
        t.first = rows[row_tile].starts[which];
        t.count = (row_tile + 1 < row_tiles ? rows[row_tile + 1].starts[which] : share.rows) - t.first;
    }
    return t;
}

// Runs a step on the tile. It is written for each program.
INLINE void run_step(Step step);

// Each block goes through the stages in order, and skips those of which it has no share.
KERNEL run_stages(Args args) {
    constexpr u32 WORDS = sizeof(Stage) / 16;
    auto nth_block = [&](const Share& of) { return args.left ? blockIdx.x - of.first_block : blockIdx.x; };
    for (u32 index = 0; index < args.stage_count; index++) {
        Share next = args.shares[index];
        if (WARP == 0 && index + 2 < args.stage_count) warp_prefetch(args.stages + index + 2, sizeof(Stage));
        // Loaded before the share is looked at, so that the two trips to memory overlap.
        uint4 words = __ldg((const uint4*)(args.stages + index) + min(threadIdx.x, WORDS - 1));
        if (nth_block(next) >= next.blocks) continue;
        EACH(i, WORDS) ((uint4*)&stage)[i] = i < THREADS ? words : __ldg((const uint4*)(args.stages + index) + i);
        if (threadIdx.x == 0) share = next;
        __syncthreads();
        if (args.left && !wait_for_stage(args.left, args.status)) return;

        for (u32 number = nth_block(share);; number += share.blocks) {
            if (threadIdx.x == 0) {
                u32 row_tiles = stage.experts ? Routing(stage.routing, stage.experts, 0).active[0] : share.row_tiles;
                u8* scratch = args.scratch + (share.first_block + nth_block(share)) * args.block_bytes;
                has_tile = number < row_tiles * share.parts * div_ceil(stage.column_tiles, share.joined);
                if (has_tile) tile = tile_at(number, row_tiles, args.rows, scratch);
            }
            __syncthreads();
            if (!has_tile) break;
            if (tile.count <= SLICED_ROWS) prefetch_weights(tile);
            ROLLED for (u32 i = 0; i < stage.step_count; i++) {
                run_step(stage.steps[i]);
                __syncthreads();
            }
        }
        if (args.left && threadIdx.x == 0) count_down(args.left + index);
        if (share.rows <= SLICED_ROWS) prefetch_next_weights(nth_block(share), share.blocks);
        __syncthreads();
    }
}
