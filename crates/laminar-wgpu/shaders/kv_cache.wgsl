// Writing and reading the rows of the KV cache, whose format is CACHE. A head is padded with zeros to whole chunks of 32 values.

const CACHE_F32 = 0u;
const CACHE_F16 = 1u;
const CACHE_INT8 = 2u;
const CACHE_HADAMARD = 3u;
// An 8-bit chunk is 8 words of codes, then their scale.
const CHUNK_WORDS = 9u;

// An entry of the orthonormal Hadamard transform of a chunk, which is its own inverse and keeps dot products.
fn hadamard_entry(j: u32, k: u32) -> f32 { return select(0.17677669, -0.17677669, countOneBits(j & k & 31) % 2 == 1); }

fn padded_at(x: View, i: u32, head: u32, width: u32, k: u32) -> f32 {
    if k >= width {
        return 0.0;
    }
    return at(x, i, head * width + k);
}

// Value `k` of a `head` of row `i`, in the basis of the cache.
fn as_cached(x: View, i: u32, head: u32, width: u32, k: u32) -> f32 {
    if CACHE != CACHE_HADAMARD {
        return padded_at(x, i, head, width, k);
    }
    var sum = 0.0;
    for (var j = 0u; j < 32; j++) {
        sum = fma(hadamard_entry(j, k), padded_at(x, i, head, width, k / 32 * 32 + j), sum);
    }
    return sum;
}

// Of each `group` of positions, the last is kept. A thread takes the fewest values that fill whole words.
fn append(cache: State, x: View, width: u32, group: u32) {
    let together = select(32, CACHE + 1, CACHE <= CACHE_F16);
    let padded = div_ceil(width, 32) * 32;
    let end = x.begin + x.width;
    let first = x.begin / width * padded + x.begin % width;
    let in_row = (end / width * padded + end % width - first) / together;
    for (var n = thread; n < tile.count * in_row; n += THREADS) {
        let i = n / in_row;
        let row = rows[tile.first + i];
        if (row.position + 1) % group != 0 {
            continue;
        }
        let head = (first + n % in_row * together) / padded;
        let k = (first + n % in_row * together) % padded;
        let slot = slot_of(cache, row, head, row.position, group);
        if CACHE == CACHE_F32 {
            put_state(slot + k, bitcast<u32>(padded_at(x, i, head, width, k)));
        } else if CACHE == CACHE_F16 {
            put_state(slot + k / 2, pack_halves(padded_at(x, i, head, width, k), padded_at(x, i, head, width, k + 1)));
        } else {
            var values: array<f32, 32>;
            for (var j = 0u; j < 32; j++) {
                values[j] = as_cached(x, i, head, width, k + j);
            }
            var encoded = encode(&values);
            for (var j = 0u; j < 8; j++) {
                put_state(slot + k / 32 * CHUNK_WORDS + j, encoded.codes[j]);
            }
            put_state(slot + k / 32 * CHUNK_WORDS + 8, bitcast<u32>(encoded.scale));
        }
    }
}

// The values from `4 * quad` on of the row at `slot`.
fn cached_quad(slot: u32, quad: u32) -> vec4f {
    if CACHE == CACHE_F32 {
        return bitcast<vec4f>(state_quad(slot + 4 * quad));
    }
    if CACHE == CACHE_F16 {
        return vec4(unpack2x16float(state_word(slot + 2 * quad)), unpack2x16float(state_word(slot + 2 * quad + 1)));
    }
    let chunk = slot + quad / 8 * CHUNK_WORDS;
    return state_float(chunk + 8) * vec4f(unpack4xI8(state_word(chunk + quad % 8)));
}
