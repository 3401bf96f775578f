// The ops that read a packed matrix of format F with DEPTH inputs: products, experts' products, and the embedding.

// Column k of a row.
template <Held HELD>
INLINE float column_of(const u8* row, u32 k) {
    if constexpr (HELD == AS_F32) return ((const float*)row)[k];
    else if constexpr (HELD == AS_BF16) return __uint_as_float(u32(((const u16*)row)[k]) << 16);
    else return ((const Block*)row)[k / 32].scale * ((const i8*)((const Block*)row + k / 32))[k % 32];
}

// In f32: one panel by up to ROWS rows. The block splits the inputs, and adds its threads' sums in a fixed order.
template <class F, u32 DEPTH, Held HELD, u32 ROWS>
OUTLINE void sweep(Product product) {
    constexpr u32 GROUPS = 32 / F::OUTPUTS;
    constexpr u32 AT_ONCE = THREADS / GROUPS;
    constexpr u32 UNITS = div_ceil(DEPTH, F::INPUTS);
    u32 group = threadIdx.x % GROUPS;
    u32 unit = threadIdx.x / GROUPS;
    const u8* rows[ROWS];
    float sums[ROWS][F::OUTPUTS] = {};
    UNROLL for (u32 r = 0; r < ROWS; r++) rows[r] = product.inputs(r);
    auto add = [&](u32 unit) {
        F::each(product.panels, unit, group, [&](u32 i, u32 o, float weight) {
            u32 k = unit * F::INPUTS + i;
            if (DEPTH % F::INPUTS != 0 && k >= DEPTH) return;
            UNROLL for (u32 r = 0; r < ROWS; r++) sums[r][o] = fmaf(weight, column_of<HELD>(rows[r], k), sums[r][o]);
        });
    };
    // Unrolled so that each thread has 256 bytes on their way from memory.
    constexpr u32 TOGETHER = F::INPUTS < 32 ? 16 : 1;
#pragma unroll TOGETHER
    for (u32 whole = 0; whole < UNITS / AT_ONCE; whole++) add(unit + whole * AT_ONCE);
    if (unit < UNITS % AT_ONCE) add(unit + UNITS / AT_ONCE * AT_ONCE);

    UNROLL for (u32 r = 0; r < ROWS; r++) {
        UNROLL for (u32 o = 0; o < F::OUTPUTS; o++) {
            float sum = sums[r][o];
            UNROLL for (u32 bit = GROUPS; bit < 32; bit *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, bit);
            if (LANE < GROUPS) workspace[(WARP * ROWS + r) * 32 + group * F::OUTPUTS + o] = sum;
        }
    }
    __syncthreads();
    EACH(i, product.rows * 32) {
        float sum = 0;
        UNROLL for (u32 warp = 0; warp < WARPS; warp++) sum += workspace[warp * ROWS * 32 + i];
        if (i % 32 < product.outputs) product.results(i / 32)[i % 32] = sum;
    }
    __syncthreads();
}

// Multiplies some of the first rows of a product, and gives their number.
template <class F, u32 DEPTH, Held HELD, bool ON_TENSOR_CORES>
INLINE u32 multiply_some(Product product) {
    if constexpr (ON_TENSOR_CORES) return multiply_on_tensor_cores<F, DEPTH>(product);
    else {
        product.rows = min(product.rows, 4u);
        if (product.rows == 1) sweep<F, DEPTH, HELD, 1>(product);
        else sweep<F, DEPTH, HELD, 4>(product);
        return product.rows;
    }
}

// Multiplies by a stack of matrices with `outputs` outputs each, from the tile's expert on. DEPTH is that of the tile's part.
template <class F, u32 DEPTH, Held HELD, bool ON_TENSOR_CORES>
INLINE void multiply(const Tile& t, const Operand& input, const Operand& matrix, const Operand& result, u32 groups) {
    // All else is found anew for each product, so that only these two take registers from it.
    u32 column = 0;
    u32 row = 0;
    while (true) {
        View out = t.view(result);
        if (column == out.width) return;
        u32 outputs = result.end / groups;
        u32 index = (out.begin + column) / outputs;
        u32 output = (out.begin + column) % outputs;
        u32 len = min(min(ON_TENSOR_CORES ? 32 * MAX_PANELS : 32u, outputs - output), out.width - column);
        if (row == t.count) {
            column += len;
            row = 0;
            continue;
        }
        u64 panel = u64(t.expert + index) * div_ceil(outputs, 32) + output / 32;
        const u8* weights = (const u8*)matrix.address + panel * matrix.stride + t.part * (DEPTH / 32 * F::UNIT_BYTES);
        Product product = {weights, matrix.stride, len, t.count, t.view(input, HELD), out};
        // Only a lone matrix has parts, so one of these two is zero.
        product.x.base += bytes_of(HELD, (index + t.part) * DEPTH - product.x.begin);
        product.out.base += t.part * result.head + column * sizeof(float);
        product.skip(row);
        row += multiply_some<F, DEPTH, HELD, ON_TENSOR_CORES>(product);
    }
}

// Every op takes its operands in order, then its result. This one: x, matrix, and the result or its partial sums.
template <class F, u32 DEPTH, Held HELD, bool ON_TENSOR_CORES>
INLINE void matmul(const Tile& t, const Operand* of, u32 groups) {
    multiply<F, DEPTH, HELD, ON_TENSOR_CORES>(t, of[0], of[1], of[2], groups);
}

// x, routing, matrices, biases if BIASED, result.
template <class F, u32 DEPTH, Held HELD, bool ON_TENSOR_CORES, bool BIASED>
INLINE void experts(const Tile& t, const Operand* of) {
    multiply<F, DEPTH, HELD, ON_TENSOR_CORES>(t, of[0], of[2], of[3 + BIASED], 1);
    if constexpr (BIASED) {
        View out = t.view(of[4]);
        const float* bias = (const float*)of[3].address + u64(t.expert) * of[4].end + out.begin;
        fill(t, out, [&](u32 row, u32 col) { return out.row(row)[col] + bias[col]; });
    }
}

// ids, table, result. A row's id is its token, or its position. The table starts at the id `lowest`, and gives zeros for
// the ids that it lacks.
template <class F, u32 DEPTH, bool BY_POSITION>
INLINE void embed(const Tile& t, const Operand* of, u32 lowest) {
    constexpr u32 UNITS = div_ceil(DEPTH, F::INPUTS);
    View out = t.view(of[2]);
    EACH(i, t.count * UNITS) {
        u32 id = (BY_POSITION ? t.row(i / UNITS).position : t.row(i / UNITS).token) - lowest;
        u32 first = i % UNITS * F::INPUTS;
        bool is_held = id < of[1].end;
        id = is_held ? id : 0;
        const u8* panel = (const u8*)of[1].address + u64(id / 32) * of[1].stride;
        float* row = out.row(i / UNITS);
        F::each(panel, i % UNITS, id % 32 / F::OUTPUTS, [&](u32 k, u32 o, float weight) {
            if (o == id % F::OUTPUTS && first + k < DEPTH) row[first + k] = is_held ? weight : 0.0f;
        });
    }
}
