// An indexer's candidates, and the merge that picks the best of all its parts.
//
// A candidate is two words, which as one u64 are greater for the better one: its position inverted, then its score. No two are
// equal, so the picks do not depend on the order in which threads find them. A part's *list* is a count in two words, and its candidates.

const DIGITS = 256u;
var<workgroup> digit_counts: array<atomic<u32>, DIGITS>;
var<workgroup> kept_count: atomic<u32>;

fn list_of(partials: View, part: u32, i: u32) -> u32 { return row_address(partials, i) + part * partials.part_stride; }

fn candidate_at(list: u32, n: u32) -> vec2u { return vec2(scratch_word(list + 2 + 2 * n), scratch_word(list + 3 + 2 * n)); }

fn put_candidate(list: u32, n: u32, candidate: vec2u) {
    put_scratch(list + 2 + 2 * n, candidate.x);
    put_scratch(list + 3 + 2 * n, candidate.y);
}

fn reaches(candidate: vec2u, bound: vec2u) -> bool {
    return candidate.y > bound.y || (candidate.y == bound.y && candidate.x >= bound.x);
}

// The bound that the best `top` candidates of row `i` reach, in so many `parts` from `first_part`. A radix selection finds it a
// byte at a time. `kept_count` is zero afterwards.
fn bound_of_best(partials: View, i: u32, first_part: u32, parts: u32, top: u32) -> vec2u {
    var wanted = top;
    var bound = vec2u();
    var known = vec2u();
    for (var byte = 8u; byte > 0; byte--) {
        let word = (byte - 1) / 4;
        let shift = (byte - 1) % 4 * 8;
        for (var digit = thread; digit < DIGITS; digit += THREADS) {
            atomicStore(&digit_counts[digit], 0u);
        }
        barrier();
        for (var part = first_part; part < first_part + parts; part++) {
            let list = list_of(partials, part, i);
            for (var n = thread; n < scratch_word(list); n += THREADS) {
                let candidate = candidate_at(list, n);
                if all((candidate & known) == bound) {
                    atomicAdd(&digit_counts[(candidate[word] >> shift) & 255], 1u);
                }
            }
        }
        atomicStore(&kept_count, 0u);
        workgroupBarrier();
        var digit = DIGITS - 1;
        while digit > 0 && atomicLoad(&digit_counts[digit]) < wanted {
            wanted -= atomicLoad(&digit_counts[digit]);
            digit--;
        }
        bound[word] |= digit << shift;
        known[word] |= 255u << shift;
        workgroupBarrier();
    }
    return bound;
}

// Each pick finds its place by counting those before it.
fn merge_candidates(partials: View, out: View, reduction: Reduction, top: u32, group: u32) {
    for (var i = 0u; i < tile.count; i++) {
        let end = rows[tile.first + i].position + 1;
        let parts = min(div_ceil(end, reduction.segment), reduction.parts);
        let bound = bound_of_best(partials, i, 0, parts, top);
        for (var part = 0u; part < parts; part++) {
            let list = list_of(partials, part, i);
            for (var n = thread; n < scratch_word(list); n += THREADS) {
                let candidate = candidate_at(list, n);
                if reaches(candidate, bound) {
                    workspace[atomicAdd(&kept_count, 1u)] = f32(~candidate.x + 1 - group);
                }
            }
        }
        workgroupBarrier();
        let count = min(top, end / group);
        for (var n = thread; n < count; n += THREADS) {
            let first = workspace[n];
            var before = 0u;
            for (var other = 0u; other < count; other++) {
                before += u32(workspace[other] < first);
            }
            for (var k = 0u; k < group; k++) {
                put(out, i, before * group + k, first + f32(k));
            }
        }
        // The positions after the last whole group.
        for (var k = thread; count * group + k < out.width; k += THREADS) {
            put(out, i, count * group + k, select(-1.0, f32(end / group * group + k), k < end % group));
        }
    }
}
