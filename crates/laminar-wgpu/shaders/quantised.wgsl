// The kernels for matrices in block formats.

// The sum of a block's codes, or of its first 16, from the word at `address`.
fn sum_of_codes(address: u32) -> f32 { return f32((NO_SUM - bitcast<i32>(scratch_word(address))) >> 7); }

// The products of a unit and the block of activations at `block`, before that is scaled.
fn dots_with_block(unit: ptr<function, Unit>, block: u32) -> vec4f {
    var dots = array(vec4i(), vec4i());
    for (var step = 0u; step < 8; step++) {
        let codes = scratch_word(block + step);
        let levels = unit.levels[step];
        dots[step / 4] += vec4(dot_of_bytes(levels.x, codes), dot_of_bytes(levels.y, codes), dot_of_bytes(levels.z, codes), dot_of_bytes(levels.w, codes));
    }
    var sums = unit.scales[0] * vec4f(dots[0] + dots[1]);
    if unit.has_halves {
        sums = fma(unit.scales[1], vec4f(dots[1]), unit.scales[0] * vec4f(dots[0]));
    }
    if unit.has_minima {
        let whole = sum_of_codes(block + BLOCK_WHOLE);
        var front = whole;
        if unit.has_halves {
            front = sum_of_codes(block + BLOCK_FRONT);
            sums = fma(unit.minima[1], vec4(whole - front), sums);
        }
        sums = fma(unit.minima[0], vec4(front), sums);
    }
    return sums;
}

// By blocks of 8-bit activations.
fn multiply_blocks(product: Product) {
    var addresses = swept_rows(product);
    var sums = SweptSums();
    for (var n = thread / 8; n < product.depth / 32; n += LANES) {
        var unit = unit_of(product.format, product.panel, product.first_input / 32 + n, thread % 8);
        for (var r = 0u; r < SWEPT_ROWS; r++) {
            if r < product.rows {
                let block = addresses[r] + (product.first_column / 32 + n) * BLOCK_WORDS;
                sums[r] = fma(dots_with_block(&unit, block), vec4(scratch_float(block + BLOCK_SCALE)), sums[r]);
            }
        }
    }
    put_sums(product, &sums);
}

// By activations in f32, under exact numerics.
fn multiply_dequantised(product: Product) {
    var addresses = swept_rows(product);
    var sums = SweptSums();
    for (var n = thread / 8; n < product.depth / 32; n += LANES) {
        var unit = unit_of(product.format, product.panel, product.first_input / 32 + n, thread % 8);
        for (var k = 0u; k < 32; k++) {
            let weights = weights_of(&unit, k);
            for (var r = 0u; r < product.rows; r++) {
                sums[r] = fma(weights, vec4(scratch_float(addresses[r] + product.first_column + 32 * n + k)), sums[r]);
            }
        }
    }
    put_sums(product, &sums);
}

// Zero for an `id` that the table, which has so many `ids`, lacks.
fn embedded_level(format: u32, table: View, ids: u32, id: u32, col: u32) -> f32 {
    if id >= ids {
        return 0.0;
    }
    var unit = unit_of(format, table.start + id / 32 * table.stride, col / 32, id % 32 / 4);
    return weights_of(&unit, col % 32)[id % 4];
}
