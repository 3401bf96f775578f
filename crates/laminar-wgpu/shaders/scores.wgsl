// The scores of four heads at a time, which share each key that is read. A head has KEY columns.

const PADDED_KEY = (KEY + 31) / 32 * 32;

// For each column, the four heads' values.
var<workgroup> staged: array<vec4f, STAGED>;

// Stages so many `heads` of row `i`, from `first_head` on. Zeros stand for any others.
fn stage_queries(q: View, i: u32, first_head: u32, heads: u32, scale: f32) {
    for (var k = thread; k < PADDED_KEY; k += THREADS) {
        var four = vec4f();
        for (var head = 0u; head < min(heads, 4); head++) {
            four[head] = scale * as_cached(q, i, first_head + head, KEY, k);
        }
        staged[k] = four;
    }
    workgroupBarrier();
}

// The products of the staged queries and the key at `slot`.
fn scores_of(slot: u32) -> vec4f {
    var scores = vec4f();
    for (var quad = 0u; quad < PADDED_KEY / 4; quad++) {
        let key = cached_quad(slot, quad);
        for (var k = 0u; k < 4; k++) {
            scores = fma(staged[4 * quad + k], vec4(key[k]), scores);
        }
    }
    return scores;
}
