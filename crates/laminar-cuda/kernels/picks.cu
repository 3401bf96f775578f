// Picks each row's likeliest token, and its candidates for sampling, so that the host need not download its logits.
//
// Several blocks share a row. Each thread has a *cell* of it: every so many neighbouring four logits. The cells of the threads with
// one number make a *class*. Likely tokens have neighbouring ids, and so fall in different classes.

struct Scored {
    u32 token;
    float logit;
};

struct Logits {
    const u8* rows;
    const Row* table;
    // The best of each cell.
    Scored* cells;
    // For each row: its likeliest token or NOT_FINITE, how many candidates it has, and those of them that fit, in any order.
    u8* picks;
    u64 stride, width, blocks_of_row, pick_bytes;

    // Calls `visit` with each token of this thread's cell in the row's `nth` block. A logit that is not finite is infinity.
    template <class Visit>
    INLINE void each_of_cell(u32 row, u32 nth, Visit visit) const {
        // A row is padded to whole lines, so its last four floats can be loaded together too.
        const uint4* logits = (const uint4*)(rows + row * stride);
        u32 step = u32(blocks_of_row) * THREADS;
        _Pragma("unroll 8") for (u32 i = nth * THREADS + threadIdx.x; i < div_ceil(u32(width), 4); i += step) {
            uint4 four = logits[i];
            UNROLL for (u32 n = 0; n < 4; n++) {
                float logit = __uint_as_float(word_of(four, n));
                if (4 * i + n < u32(width)) visit(Scored{4 * i + n, fabsf(logit) < infinity() ? logit : infinity()});
            }
        }
    }
};

INLINE void keep_best(Scored& best, Scored other) {
    if (other.logit > best.logit || (other.logit == best.logit && other.token < best.token)) best = other;
}

KERNEL best_of_cells(Logits job) {
    Scored best = {0, -infinity()};
    u32 blocks = u32(job.blocks_of_row);
    job.each_of_cell(blockIdx.x / blocks, blockIdx.x % blocks, [&](Scored other) { keep_best(best, other); });
    job.cells[blockIdx.x * THREADS + threadIdx.x] = best;
}

// A block takes a row.
KERNEL pick(Logits job) {
    __shared__ Scored classes[THREADS];
    __shared__ float kth_logit;
    __shared__ u32 found;
    u32 blocks = u32(job.blocks_of_row);
    const Scored* cells = job.cells + blockIdx.x * blocks * THREADS + threadIdx.x;
    u32 wanted = job.table[blockIdx.x].candidates;
    u32* picks = (u32*)(job.picks + blockIdx.x * job.pick_bytes);
    Scored own = {0, -infinity()};
    _Pragma("unroll 8") for (u32 nth = 0; nth < blocks; nth++) keep_best(own, cells[nth * THREADS]);
    classes[threadIdx.x] = own;
    if (threadIdx.x == 0) {
        kth_logit = -infinity();
        found = 0;
    }
    __syncthreads();

    // An empty class has no rank.
    u32 rank = own.logit == -infinity() ? THREADS + wanted : 0;
    for (u32 i = 0; i < THREADS; i++) {
        rank += classes[i].logit > own.logit || (classes[i].logit == own.logit && classes[i].token < own.token);
    }
    if (rank == 0) picks[0] = own.logit < infinity() ? own.token : NOT_FINITE;
    if (rank + 1 == wanted) kth_logit = own.logit;
    __syncthreads();

    // The best of the kth class is at most the kth of all the logits.
    float floor = kth_logit - CANDIDATE_MARGIN * (1 + fabsf(kth_logit));
    for (u32 nth = 0; nth < blocks && wanted > 0 && own.logit >= floor; nth++) {
        if (cells[nth * THREADS].logit < floor) continue;
        job.each_of_cell(blockIdx.x, nth, [&](Scored candidate) {
            u32 place = candidate.logit >= floor ? atomicAdd(&found, 1u) : MAX_CANDIDATES;
            if (place < MAX_CANDIDATES) ((Scored*)picks)[1 + place] = candidate;
        });
    }
    __syncthreads();
    if (threadIdx.x == 0) picks[1] = found;
}
