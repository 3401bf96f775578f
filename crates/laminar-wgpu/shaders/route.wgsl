// MoE: choosing each row's experts, sorting those choices, and summing what the experts give.

const SOFTMAX = 0u;
const SIGMOID = 1u;
const SQRT_SOFTPLUS = 2u;

var<workgroup> next_slots: array<atomic<u32>, SORTED_EXPERTS>;

// Of so many `groups`, `keep` stay: those whose `best` highest priorities have the highest sum.
struct Router {
    experts: u32,
    top: u32,
    score: u32,
    is_corrected: bool,
    is_listed: bool,
    groups: u32,
    keep: u32,
    best: u32,
    normalizes: bool,
    scale: f32,
}

// The workspace holds a score for each expert, then a priority for each, then a priority for each group.
fn priority_at(router: Router, expert: u32) -> u32 { return router.experts + expert; }
fn group_at(router: Router, group: u32) -> u32 { return 2 * router.experts + group; }

// How many of the `count` values of the workspace from `start` come before the `nth`. On a tie the first does.
fn rank_of(start: u32, count: u32, nth: u32) -> u32 {
    let own = workspace[start + nth];
    var rank = 0u;
    for (var other = 0u; other < count; other++) {
        rank += u32(workspace[start + other] > own || (workspace[start + other] == own && other < nth));
    }
    return rank;
}

// `second` is the correction or the list.
fn score_experts(router: Router, logits: View, second: View, i: u32) {
    var highest = -MAX_FLOAT;
    var total = 0.0;
    if router.score == SOFTMAX {
        for (var e = thread; e < router.experts; e += THREADS) {
            highest = max(highest, at(logits, i, e));
        }
        highest = reduce(vec4(highest), true).x;
        for (var e = thread; e < router.experts; e += THREADS) {
            total += exp(at(logits, i, e) - highest);
        }
        total = reduce(vec4(total), false).x;
    }
    for (var e = thread; e < router.experts; e += THREADS) {
        let logit = at(logits, i, e);
        var score = select(sqrt(softplus(logit)), logistic(logit), router.score == SIGMOID);
        if router.score == SOFTMAX {
            score = exp(logit - highest) / total;
        }
        var priority = score;
        if router.is_corrected {
            priority += at(second, i, e);
        }
        if router.is_listed {
            priority = 0.0;
            for (var n = 0u; n < router.top; n++) {
                priority += f32(at(second, i, n) == f32(e));
            }
            score *= priority;
        }
        workspace[e] = score;
        // A score that is not a number comes first, so that it reaches the logits. No priority starts out of the running.
        workspace[priority_at(router, e)] = select(clamp(priority, -MAX_FLOAT / 4, MAX_FLOAT / 4), MAX_FLOAT / 4, is_nan(priority));
    }
    workgroupBarrier();
}

fn drop_groups(router: Router) {
    let size = router.experts / router.groups;
    for (var group = thread; group < router.groups; group += THREADS) {
        var first = -MAX_FLOAT / 4;
        var second = -MAX_FLOAT / 4;
        for (var e = group * size; e < (group + 1) * size; e++) {
            second = max(second, min(first, workspace[priority_at(router, e)]));
            first = max(first, workspace[priority_at(router, e)]);
        }
        workspace[group_at(router, group)] = select(first + second, first, router.best == 1);
    }
    workgroupBarrier();
    for (var e = thread; e < router.experts; e += THREADS) {
        if rank_of(group_at(router, 0), router.groups, e / size) >= router.keep {
            workspace[priority_at(router, e)] = -MAX_FLOAT;
        }
    }
    workgroupBarrier();
}

// A choice is an expert and its weight; see `OperandFormat::Choices`.
fn route(router: Router, logits: View, second: View, out: View) {
    for (var i = 0u; i < tile.count; i++) {
        score_experts(router, logits, second, i);
        if router.groups > 1 {
            drop_groups(router);
        }
        let choices = row_address(out, i);
        for (var e = thread; e < router.experts; e += THREADS) {
            let rank = rank_of(priority_at(router, 0), router.experts, e);
            if rank < router.top {
                put_scratch(choices + 2 * rank, e);
            }
        }
        barrier();
        for (var n = thread; n < router.top; n += THREADS) {
            var sum = 1e-20;
            for (var other = 0u; other < router.top; other++) {
                sum += workspace[scratch_word(choices + 2 * other)];
            }
            let factor = select(router.scale, router.scale / sum, router.normalizes);
            put(out, i, 2 * n + 1, workspace[scratch_word(choices + 2 * n)] * factor);
        }
        workgroupBarrier();
    }
}

// A counting sort, which gives each (row, choice) one slot. Their order within an expert changes no result.
fn sort_choices(choices: View, routing: Routing, top: u32) {
    for (var e = thread; e < SORTED_EXPERTS; e += THREADS) {
        atomicStore(&next_slots[e], 0u);
    }
    workgroupBarrier();
    for (var n = thread; n < tile.count * top; n += THREADS) {
        atomicAdd(&next_slots[scratch_word(row_address(choices, n / top) + n % top * 2)], 1u);
    }
    workgroupBarrier();
    if thread == 0 {
        var slot = 0u;
        var chosen = 0u;
        for (var e = 0u; e < SORTED_EXPERTS; e++) {
            put_scratch(routing.starts + e, slot);
            let count = atomicExchange(&next_slots[e], slot);
            slot += count;
            if count > 0 {
                chosen++;
                put_scratch(routing.chosen + chosen, e);
            }
        }
        put_scratch(routing.starts + SORTED_EXPERTS, slot);
        put_scratch(routing.chosen, chosen);
    }
    workgroupBarrier();
    for (var n = thread; n < tile.count * top; n += THREADS) {
        let choice = row_address(choices, n / top) + n % top * 2;
        let slot = atomicAdd(&next_slots[scratch_word(choice)], 1u);
        put_scratch(routing.weights + n, scratch_word(choice + 1));
        put_scratch(routing.slots + n, slot);
        put_scratch(routing.slot_rows + slot, n / top);
    }
}

fn combined(chosen: View, routing: Routing, top: u32, i: u32, col: u32) -> f32 {
    var sum = 0.0;
    for (var n = (tile.first + i) * top; n < (tile.first + i + 1) * top; n++) {
        sum = fma(scratch_float(routing.weights + n), at(chosen, scratch_word(routing.slots + n), col), sum);
    }
    return sum;
}
