// The indexer of a sparse attention, over one part of a row's positions. A thread scores a position.

struct Indexer {
    keys: State,
    heads: u32,
    top: u32,
    group: u32,
    reduction: Reduction,
    has_weights: bool,
    weights: View,
}

// Zero has one sign here. A score that is not a number wins, as in a router.
fn candidate_of(score: f32, position: u32) -> vec2u {
    let bits = select(select(bitcast<u32>(score), 0, magnitude(score) == 0), INFINITE_BITS, is_nan(score));
    return vec2(~position, select(bits | 0x80000000, ~bits, bits >= 0x80000000));
}

fn index_score(indexer: Indexer, q: View, i: u32, position: u32) -> f32 {
    let slot = slot_of(indexer.keys, rows[tile.first + i], 0, position, indexer.group);
    var score = 0.0;
    for (var first = 0u; first < indexer.heads; first += 4) {
        stage_queries(q, i, first, indexer.heads - first, 1.0);
        let dots = scores_of(slot);
        for (var head = first; head < min(first + 4, indexer.heads); head++) {
            var weight = 1.0;
            if indexer.has_weights {
                weight = at(indexer.weights, i, head);
            }
            score = fma(weight, at_least(dots[head - first], 0.0), score);
        }
        workgroupBarrier();
    }
    return score;
}

// Leaves the best `top` of the tile's `count` candidates at the front of their list.
fn keep_best(partials: View, i: u32, count: u32, top: u32) {
    let list = list_of(partials, tile.part, i);
    let bound = bound_of_best(partials, i, tile.part, 1, top);
    for (var first = 0u; first < count; first += THREADS) {
        let candidate = candidate_at(list, min(first + thread, count - 1));
        barrier();
        if first + thread < count && reaches(candidate, bound) {
            put_candidate(list, atomicAdd(&kept_count, 1u), candidate);
        }
    }
    barrier();
}

fn select_part(indexer: Indexer, q: View, partials: View) {
    let segment = indexer.reduction.segment;
    for (var i = 0u; i < tile.count; i++) {
        let end = rows[tile.first + i].position + 1;
        let list = list_of(partials, tile.part, i);
        var count = 0u;
        for (var start = tile.part * segment; start < end; start += indexer.reduction.parts * segment) {
            if count > indexer.top {
                keep_best(partials, i, count, indexer.top);
                count = indexer.top;
            }
            // The groups that end in this segment.
            let first_group = start / indexer.group;
            let groups = min(start + segment, end) / indexer.group - first_group;
            for (var first = 0u; first < groups; first += THREADS) {
                let position = (first_group + min(first + thread + 1, groups)) * indexer.group - 1;
                let score = index_score(indexer, q, i, position);
                if first + thread < groups {
                    put_candidate(list, count + first + thread, candidate_of(score, position));
                }
            }
            count += groups;
            if thread == 0 {
                put_scratch(list, count);
            }
        }
    }
}
