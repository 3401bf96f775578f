// Products of bf16 activations and float weights, on cooperative matrices of SIDE by SIDE f16 with sums in f32.
//
// Passes of one row come here too, so that a row's bits do not depend on its pass.

const BAND = 64u;
// The inputs that are staged at a time.
const STRETCH = 64u;
// The first TEAMS subgroups each sum so many squares of a band by a panel.
const SQUARES = BAND * 32 / (SIDE * SIDE * TEAMS);

// A panel whose largest weight has an exponent outside these would overflow f16, or lose digits there. It is multiplied in f32.
const LOWEST_EXPONENT = -12.0;
const HIGHEST_EXPONENT = 14.0;

var<workgroup> staged_inputs: array<f16, BAND * STRETCH>;
var<workgroup> staged_weights: array<f16, STRETCH * 32>;
var<workgroup> row_exponents: array<atomic<u32>, BAND>;

// Finds the highest exponent of each row. Rows are scaled by it, since an activation may be far past the range of f16.
fn find_exponents(product: Product) {
    if thread < BAND {
        // The floor keeps both scales normal.
        atomicStore(&row_exponents[thread], 15u);
    }
    workgroupBarrier();
    for (var row = 0u; row < product.rows; row++) {
        let inputs = row_address(product.x, product.first_row + row) + product.first_column / 2;
        var exponent = 0u;
        for (var pair = thread; 2 * pair < product.depth; pair += THREADS) {
            let word = scratch_word(inputs + pair);
            exponent = max(exponent, max(extractBits(word, 7, 8), extractBits(word, 23, 8)));
        }
        atomicMax(&row_exponents[row], exponent);
    }
    workgroupBarrier();
}

// Stages the inputs from `first` on, with zeros past the depth and the rows. Gives the highest `magnitude` of this thread's weights.
fn stage_operands(product: Product, first: u32) -> u32 {
    var highest = 0u;
    for (var i = thread; i < STRETCH / 2 * 8; i += THREADS) {
        let input = first + i / 8 * 2;
        var weights = mat2x4f();
        if input < product.depth {
            weights = pair_of(product.format, product.panel, (product.first_input + input) / 2, i % 8);
        }
        for (var k = 0u; k < 8; k++) {
            staged_weights[(i / 8 * 2 + k / 4) * 32 + i % 8 * 4 + k % 4] = f16(weights[k / 4][k % 4]);
            highest = max(highest, magnitude(weights[k / 4][k % 4]));
        }
    }
    for (var i = thread; i < div_ceil(product.rows, SIDE) * SIDE * STRETCH / 2; i += THREADS) {
        let row = 2 * i / STRETCH;
        let input = first + 2 * i % STRETCH;
        var values = vec2f();
        if row < product.rows && input < product.depth {
            // The highest value comes to between 2^14 and 2^15.
            let scale = bitcast<f32>((268 - atomicLoad(&row_exponents[row])) << 23);
            values = scale * inputs_at(product, row_address(product.x, product.first_row + row), input);
        }
        staged_inputs[2 * i] = f16(values.x);
        staged_inputs[2 * i + 1] = f16(values.y);
    }
    return highest;
}

// The first row and the first output of this subgroup's `nth` square.
fn square_at(nth: u32) -> vec2u {
    let square = nth * TEAMS + subgroup;
    return SIDE * vec2(square / (32 / SIDE), square % (32 / SIDE));
}

fn sums_square(product: Product, nth: u32) -> bool { return subgroup < TEAMS && square_at(nth).x < product.rows; }

fn multiply_band_in_f32(product: Product) {
    for (var first = 0u; first < product.rows; first += SWEPT_ROWS) {
        var some = product;
        some.first_row += first;
        some.rows = min(SWEPT_ROWS, product.rows - first);
        multiply_floats(some);
    }
}

// Its branches are the same throughout a subgroup, which is all that the matrices need, but naga cannot tell.
@diagnostic(off, derivative_uniformity)
fn multiply_cooperatively(product: Product) {
    find_exponents(product);
    var sums: array<Sums, SQUARES>;
    var highest = 0u;
    for (var first = 0u; first < product.depth; first += STRETCH) {
        highest = max(highest, stage_operands(product, first));
        workgroupBarrier();
        for (var nth = 0u; nth < SQUARES; nth++) {
            if sums_square(product, nth) {
                let corner = square_at(nth);
                for (var k = 0u; k < STRETCH; k += SIDE) {
                    let inputs = coopLoadT<Inputs>(&staged_inputs[corner.x * STRETCH + k], STRETCH);
                    let weights = coopLoadT<Weights>(&staged_weights[k * 32 + corner.y], 32u);
                    sums[nth] = coopMultiplyAdd(inputs, weights, sums[nth]);
                }
            }
        }
        workgroupBarrier();
    }
    let exponent = reduce(vec4(f32(highest >> 23) - 127.0), true).x;
    if exponent < LOWEST_EXPONENT || exponent > HIGHEST_EXPONENT {
        multiply_band_in_f32(product);
        return;
    }
    for (var nth = 0u; nth < SQUARES; nth++) {
        if sums_square(product, nth) {
            let corner = square_at(nth);
            coopStoreT(sums[nth], &workspace[corner.x * 32 + corner.y], 32u);
        }
    }
    workgroupBarrier();
    for (var i = thread; i < product.rows * 32; i += THREADS) {
        let scale = bitcast<f32>((atomicLoad(&row_exponents[i / 32]) - 14) << 23);
        put_result(product, i / 32, i % 32, workspace[i] * scale);
    }
    workgroupBarrier();
}
