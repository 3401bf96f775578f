// What all matrix products share, and the kernel for matrices of floats. `pair_of` and `unit_of` are written for a stage's formats.

// A band of rows by one panel.
struct Product {
    format: u32,
    x: View,
    is_bf16: bool,
    out: View,
    depth: u32,
    // Where its `depth` inputs start in a row of `x`, and in the panel.
    first_column: u32,
    first_input: u32,
    panel: u32,
    first_output: u32,
    outputs: u32,
    first_row: u32,
    rows: u32,
}

// The rows that a thread multiplies by each weight that it has read.
const SWEPT_ROWS = 8u;
// Eight threads cover a panel's outputs. So many such *lanes* take the inputs in turn.
const LANES = THREADS / 8;

alias SweptRows = array<u32, SWEPT_ROWS>;
alias SweptSums = array<vec4f, SWEPT_ROWS>;

// The tile's products with a stack of matrices, from its expert on, that have so many `outputs` each. `depth` is that of the tile's part.
struct Products {
    format: u32,
    x: View,
    is_bf16: bool,
    matrix: View,
    out: View,
    depth: u32,
    outputs: u32,
}

// The one that has at most `band` rows from `first_row`, and starts at the result's column `first_output`.
fn product_at(whole: Products, first_output: u32, first_row: u32, band: u32) -> Product {
    let index = first_output / whole.outputs;
    let within = first_output % whole.outputs;
    let panel = (tile.expert + index) * div_ceil(whole.outputs, 32) + within / 32;
    // Only a lone matrix has parts, so one of `index` and the part is zero.
    let first_column = (index + tile.part) * whole.depth;
    return Product(
        whole.format, whole.x, whole.is_bf16, whole.out, whole.depth, first_column, tile.part * whole.depth,
        whole.matrix.start + panel * whole.matrix.stride, first_output, min(32, whole.outputs - within),
        first_row, min(band, tile.count - first_row),
    );
}

fn put_result(product: Product, row: u32, output: u32, value: f32) {
    if row < product.rows && output < product.outputs {
        let column = tile.part * product.out.part_stride + product.first_output + output;
        put(product.out, product.first_row + row, column, value);
    }
}

fn swept_rows(product: Product) -> SweptRows {
    var addresses: SweptRows;
    for (var r = 0u; r < SWEPT_ROWS; r++) {
        addresses[r] = row_address(product.x, product.first_row + min(r, product.rows - 1));
    }
    return addresses;
}

// Adds the lanes' sums in a fixed order, four rows at a time.
fn put_sums(product: Product, sums: ptr<function, SweptSums>) {
    for (var first = 0u; first < SWEPT_ROWS && first < product.rows; first += 4) {
        for (var i = 0u; i < 16; i++) {
            workspace[4 * (i / 4 * THREADS + thread) + i % 4] = sums[first + i / 4][i % 4];
        }
        workgroupBarrier();
        var sum = 0.0;
        for (var lane = 0u; lane < LANES; lane++) {
            sum += workspace[32 * (thread / 32 * LANES + lane) + thread % 32];
        }
        put_result(product, first + thread / 32, thread % 32, sum);
        workgroupBarrier();
    }
}

// The inputs `k` and `k + 1` of the row at `address`.
fn inputs_at(product: Product, address: u32, k: u32) -> vec2f {
    let column = product.first_column + k;
    if product.is_bf16 {
        return unpack_bf16(scratch_word(address + column / 2));
    }
    let has_second = product.depth % 2 == 0 || k + 1 < product.depth;
    let second = scratch_float(address + column + u32(has_second));
    return vec2(scratch_float(address + column), select(0.0, second, has_second));
}

fn multiply_floats(product: Product) {
    var addresses = swept_rows(product);
    var sums = SweptSums();
    for (var k = thread / 8 * 2; k < product.depth; k += 2 * LANES) {
        let weights = pair_of(product.format, product.panel, (product.first_input + k) / 2, thread % 8);
        for (var r = 0u; r < SWEPT_ROWS; r++) {
            if r < product.rows {
                let inputs = inputs_at(product, addresses[r], k);
                sums[r] = fma(weights[1], inputs.yyyy, fma(weights[0], inputs.xxxx, sums[r]));
            }
        }
    }
    put_sums(product, &sums);
}

// A row's token or position, counted from the `lowest` that the table has.
fn id_of(i: u32, is_by_position: bool, lowest: u32) -> u32 {
    return select(rows[tile.first + i].token, rows[tile.first + i].position, is_by_position) - lowest;
}

// Zero for an `id` that the table, which has so many `ids`, lacks.
fn embedded_float(format: u32, table: View, ids: u32, id: u32, col: u32) -> f32 {
    if id >= ids {
        return 0.0;
    }
    var pair = pair_of(format, table.start + id / 32 * table.stride, col / 2, id % 32 / 4);
    return pair[col % 2][id % 4];
}
