// Split-KV attention by online softmax, with GQA, sliding windows, sinks, picks and summaries, and for MLA too.
//
// A tile has up to four heads of one KV head, as the components of vectors. Positions come THREADS at a time, in blocks that are
// aligned to absolute positions. First each thread scores one. Then each sums four of the VALUE columns over a *slice* of the block.

const QUADS = (VALUE + 31) / 32 * 8;
const SLICES = THREADS / QUADS;
const UNSEEN = 0xffffffffu;

var<workgroup> block_weights: array<vec4f, THREADS>;
var<workgroup> value_slots: array<u32, THREADS>;

// In compressed attention `values` holds the summaries, and each cache is keys and values at once.
struct Attention {
    keys: State,
    values: State,
    // The query heads that share a head of the cache.
    group: u32,
    scale: f32,
    reduction: Reduction,
    has_sinks: bool,
    sinks: View,
    has_picks: bool,
    picks: View,
}

// A pick is an activation like any other, so each is checked against a `limit` before it addresses memory.
fn picked(attention: Attention, i: u32, nth: u32, limit: u32) -> u32 {
    if !attention.has_picks {
        return nth;
    }
    let pick = at(attention.picks, i, nth);
    return select(UNSEEN, min(u32(pick), limit - 1), !is_nan(pick) && pick >= 0.0 && pick < f32(limit));
}

// Where the key and the value are at a `place` of what row `i` sees.
fn slots_at(attention: Attention, i: u32, kv_head: u32, place: u32) -> vec2u {
    let row = rows[tile.first + i];
    if attention.reduction.mask != COMPRESSED {
        let position = picked(attention, i, place, row.position + 1);
        if position == UNSEEN {
            return vec2(UNSEEN);
        }
        return vec2(slot_of(attention.keys, row, kv_head, position, 1), slot_of(attention.values, row, kv_head, position, 1));
    }
    let in_window = min(row.position + 1, attention.reduction.window);
    if place < in_window {
        return vec2(slot_of(attention.keys, row, 0, row.position + 1 - in_window + place, 1));
    }
    let group = attention.reduction.group;
    let member = picked(attention, i, (place - in_window) * group, (row.position + 1) / group * group);
    if member == UNSEEN {
        return vec2(UNSEEN);
    }
    return vec2(slot_of(attention.values, row, 0, (member / group + 1) * group - 1, group));
}

// What one thread has of a row's softmax. Only `highest` is the same in all.
struct Running {
    highest: vec4f,
    total: vec4f,
    // For each of its four columns.
    sums: mat4x4f,
}

// Takes in the places from `start` to before `end` that lie in the block from `base`.
fn attend_to_block(attention: Attention, i: u32, kv_head: u32, base: u32, start: u32, end: u32, running: ptr<function, Running>) {
    var slots = vec2(UNSEEN);
    if base + thread >= start && base + thread < end {
        slots = slots_at(attention, i, kv_head, base + thread);
    }
    var scores = vec4(NO_SCORE);
    if slots.x != UNSEEN {
        scores = scores_of(slots.x);
    }
    let highest = max(running.highest, reduce(scores, true));
    let decay = exp(running.highest - highest);
    let weights = select(vec4f(), exp(scores - highest), slots.x != UNSEEN);
    running.highest = highest;
    running.total = fma(running.total, decay, weights);
    block_weights[thread] = weights;
    value_slots[thread] = slots.y;
    workgroupBarrier();

    for (var k = 0u; k < 4; k++) {
        running.sums[k] *= decay;
    }
    let count = select(0, min(THREADS, end - base), thread < SLICES * QUADS);
    for (var n = thread / QUADS; n < count; n += SLICES) {
        if value_slots[n] != UNSEEN {
            let values = cached_quad(value_slots[n], thread % QUADS);
            for (var k = 0u; k < 4; k++) {
                running.sums[k] = fma(block_weights[n], vec4(values[k]), running.sums[k]);
            }
        }
    }
}

// Adds the slices' sums in order, and leaves each column's in `staged`.
fn stage_sums(running: ptr<function, Running>) {
    for (var k = 0u; k < 4; k++) {
        block_weights[thread] = running.sums[k];
        workgroupBarrier();
        if thread < QUADS {
            var sum = vec4f();
            for (var slice = 0u; slice < SLICES; slice++) {
                sum += block_weights[slice * QUADS + thread];
            }
            staged[4 * thread + k] = sum;
        }
        workgroupBarrier();
    }
}

// Column `k` of the staged sums, back in the model's basis.
fn staged_sum(k: u32) -> vec4f {
    if CACHE != CACHE_HADAMARD {
        return staged[k];
    }
    var sum = vec4f();
    for (var j = 0u; j < 32; j++) {
        sum = fma(vec4(hadamard_entry(j, k)), staged[k / 32 * 32 + j], sum);
    }
    return sum;
}

fn attend(attention: Attention, q: View, partials: View) {
    let reduction = attention.reduction;
    let first_head = q.begin / KEY;
    let heads = q.width / KEY;
    for (var i = 0u; i < tile.count; i++) {
        let visible = visible_to(rows[tile.first + i], reduction);
        // The first of the row's segments that is of this part, counted from the row's first.
        let first = (tile.part + reduction.parts - visible.first_segment % reduction.parts) % reduction.parts;
        if first >= visible.segments {
            continue;
        }
        stage_queries(q, i, first_head, heads, attention.scale);
        var running = Running(vec4(NO_SCORE), vec4f(), mat4x4f());
        // A sink counts once, in the first part.
        if attention.has_sinks && first == 0 {
            for (var head = 0u; head < heads; head++) {
                let sink = at(attention.sinks, 0, first_head + head);
                running.highest[head] = max(sink, NO_SCORE);
                running.total[head] = select(0.0, exp(sink - running.highest[head]), thread == 0);
            }
        }
        for (var nth = first; nth < visible.segments; nth += reduction.parts) {
            let segment_start = (visible.first_segment + nth) * reduction.segment;
            let start = max(visible.start, segment_start);
            let end = min(visible.end, segment_start + reduction.segment);
            for (var base = start / THREADS * THREADS; base < end; base += THREADS) {
                attend_to_block(attention, i, first_head / attention.group, base, start, end, &running);
            }
        }
        let total = reduce(running.total, false);
        stage_sums(&running);
        for (var k = thread; k < VALUE + 2; k += THREADS) {
            var values = select(total, running.highest, k == VALUE);
            if k < VALUE {
                values = staged_sum(k);
            }
            for (var head = 0u; head < heads; head++) {
                put_scratch(partial_of(partials, tile.part, i, first_head + head, VALUE) + k, bitcast<u32>(values[head]));
            }
        }
        workgroupBarrier();
    }
}
