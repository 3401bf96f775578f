// Activations as blocks of 8-bit values.

// A block of activations is 8 words of codes and these four; see `OperandFormat::Blocks`.
const BLOCK_SCALE = 8u;
const BLOCK_SUM = 9u;
const BLOCK_WHOLE = 10u;
const BLOCK_FRONT = 11u;
const BLOCK_WORDS = 12u;
const NO_SUM = 0x4b400000i;

// A thread takes a block.
fn quantise(x: View, out: View) {
    let blocks = x.width / 32;
    for (var i = thread; i < tile.count * blocks; i += THREADS) {
        let number = x.begin / 32 + i % blocks;
        var values: array<f32, 32>;
        for (var k = 0u; k < 32; k++) {
            values[k] = at(x, i / blocks, 32 * number + k);
        }
        var encoded = encode(&values);
        let block = row_address(out, i / blocks) + number * BLOCK_WORDS;
        var sum = 0i;
        for (var step = 0u; step < 8; step++) {
            put_scratch(block + step, encoded.codes[step]);
            sum += dot_of_bytes(encoded.codes[step], 0x01010101);
            if step == 3 {
                put_scratch(block + BLOCK_FRONT, bitcast<u32>(NO_SUM - 128 * sum));
            }
        }
        put_scratch(block + BLOCK_SCALE, bitcast<u32>(encoded.scale));
        put_scratch(block + BLOCK_SUM, bitcast<u32>(encoded.scale * f32(sum)));
        put_scratch(block + BLOCK_WHOLE, bitcast<u32>(NO_SUM - 128 * sum));
    }
}
