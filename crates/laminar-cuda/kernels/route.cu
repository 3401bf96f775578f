// MoE: choosing each row's experts, and summing what they give.

// The index of the highest of a warp's `count` priorities, the first on a tie, which is then out of the running.
INLINE u32 take_best(float* priorities, u32 count) {
    float best = -infinity();
    u32 index = 0;
    for (u32 i = LANE; i < count; i += 32) {
        if (priorities[i] > best) {
            best = priorities[i];
            index = i;
        }
    }
    warp_best(best, index);
    __syncwarp();
    if (LANE == 0) priorities[index] = -infinity();
    __syncwarp();
    return index;
}

// One of a row's choices; see `OperandFormat::Choices`.
struct Choice {
    u32 expert;
    float weight;
};

enum class Score { Softmax, Sigmoid, SqrtSoftplus };

// logits, correction if CORRECTED or list if LISTED, result. A warp takes a row. Of GROUPS groups, KEEP stay: those whose BEST highest
// priorities have the highest sum.
template <u32 EXPERTS, u32 TOP, Score SCORE, bool CORRECTED, bool LISTED, u32 GROUPS, u32 KEEP, u32 BEST>
INLINE void route(const Tile& t, const Operand* of, bool normalize, float scale) {
    constexpr u32 ROOM = 2 * EXPERTS + GROUPS;
    constexpr u32 TEAMS = WORKSPACE_FLOATS / ROOM < WARPS ? WORKSPACE_FLOATS / ROOM : WARPS;
    static_assert(TEAMS > 0, "source.rs refuses more experts");
    constexpr float MAX_FLOAT = 3.4028234e38f;
    View logits = t.view(of[0]);
    View out = t.view(of[1 + CORRECTED + LISTED]);
    u32 warp = WARP;

    for (u32 row = warp; row < t.count && warp < TEAMS; row += TEAMS) {
        float* scores = workspace + warp * ROOM;
        float* priorities = scores + EXPERTS;
        float* groups = priorities + EXPERTS;
        const float* row_logits = logits.row(row);
        float max_logit = -MAX_FLOAT;
        float total = 0;
        u32 unused = 0;
        if constexpr (SCORE == Score::Softmax) {
            for (u32 e = LANE; e < EXPERTS; e += 32) max_logit = fmaxf(max_logit, row_logits[e]);
            warp_best(max_logit, unused);
            for (u32 e = LANE; e < EXPERTS; e += 32) total += expf(row_logits[e] - max_logit);
            total = warp_sum(total);
        }
        for (u32 e = LANE; e < EXPERTS; e += 32) {
            float logit = row_logits[e];
            if constexpr (SCORE == Score::Softmax) scores[e] = expf(logit - max_logit) / total;
            else scores[e] = SCORE == Score::Sigmoid ? logistic(logit) : sqrtf(softplus(logit));
            float priority = scores[e] + (CORRECTED ? ((const float*)of[1].address)[e] : 0.0f);
            if constexpr (LISTED) {
                priority = 0;
                for (u32 i = 0; i < TOP; i++) priority += t.view(of[1]).row(row)[i] == float(e);
                scores[e] *= priority;
            }
            // A score that is not a number comes first, so that it reaches the logits. No priority starts out of the running.
            priorities[e] = priority != priority ? MAX_FLOAT : fmaxf(priority, -MAX_FLOAT);
        }
        __syncwarp();
        if constexpr (GROUPS > 1) {
            for (u32 g = LANE; g < GROUPS; g += 32) {
                float first = -MAX_FLOAT;
                float second = -MAX_FLOAT;
                for (u32 e = g * (EXPERTS / GROUPS); e < (g + 1) * (EXPERTS / GROUPS); e++) {
                    second = fmaxf(second, fminf(first, priorities[e]));
                    first = fmaxf(first, priorities[e]);
                }
                groups[g] = fmaxf(BEST == 1 ? first : first + second, -MAX_FLOAT);
            }
            __syncwarp();
            for (u32 kept = 0; kept < KEEP; kept++) take_best(groups, GROUPS);
            for (u32 e = LANE; e < EXPERTS; e += 32) {
                if (groups[e / (EXPERTS / GROUPS)] != -infinity()) priorities[e] = -infinity();
            }
            __syncwarp();
        }
        Choice* choices = out.row<Choice>(row);
        float sum = 1e-20f;
        for (u32 i = 0; i < TOP; i++) {
            u32 best = take_best(priorities, EXPERTS);
            sum += scores[best];
            if (LANE == 0) choices[i] = {best, scores[best]};
        }
        __syncwarp();
        for (u32 i = LANE; i < TOP; i += 32) choices[i].weight *= normalize ? scale / sum : scale;
    }
}

// choices, routing. A counting sort, which gives each (row, choice) one slot. Their order within an expert changes no result.
template <u32 EXPERTS, u32 TOP>
INLINE void sort_choices(const Tile& t, const Operand* of) {
    View choices = t.view(of[0]);
    Routing routing(of[1].address, EXPERTS, t.count * TOP);
    u32* next = (u32*)workspace;
    EACH(e, EXPERTS) next[e] = 0;
    __syncthreads();
    EACH(i, t.count * TOP) atomicAdd(&next[choices.row<Choice>(i / TOP)[i % TOP].expert], 1u);
    __syncthreads();
    if (WARP == 0) {
        // Each lane has a stretch of the experts, and learns how many slots and chosen experts come before it.
        constexpr u32 STRETCH = (EXPERTS + 31) / 32;
        u32 from = min(LANE * STRETCH, EXPERTS);
        u32 to = min(from + STRETCH, EXPERTS);
        u32 slots = 0;
        u32 chosen = 0;
        for (u32 e = from; e < to; e++) {
            slots += next[e];
            chosen += next[e] > 0;
        }
        u32 slot = 0;
        u32 place = 0;
        UNROLL for (u32 bit = 1; bit < 32; bit *= 2) {
            u32 their_slots = __shfl_xor_sync(ALL_LANES, slots, bit);
            u32 their_chosen = __shfl_xor_sync(ALL_LANES, chosen, bit);
            if (LANE & bit) {
                slot += their_slots;
                place += their_chosen;
            }
            slots += their_slots;
            chosen += their_chosen;
        }
        for (u32 e = from; e < to; e++) {
            u32 count = next[e];
            if (count > 0) routing.active[++place] = e;
            routing.starts[e] = next[e] = slot;
            slot += count;
        }
        if (LANE == 0) {
            routing.starts[EXPERTS] = slots;
            routing.active[0] = chosen;
        }
    }
    __syncthreads();
    EACH(i, t.count * TOP) {
        Choice choice = choices.row<Choice>(i / TOP)[i % TOP];
        u32 slot = atomicAdd(&next[choice.expert], 1u);
        routing.weights[i] = choice.weight;
        routing.slots[i] = slot;
        routing.slot_rows[slot] = i / TOP;
    }
}

// chosen, routing, result.
template <u32 EXPERTS, u32 TOP>
INLINE void combine(const Tile& t, const Operand* of) {
    View chosen = t.view(of[0]);
    Routing routing(of[1].address, EXPERTS, t.pass_rows * TOP);
    fill(t, t.view(of[2]), [&](u32 row, u32 col) {
        float sum = 0;
        for (u32 i = (t.first + row) * TOP; i < (t.first + row + 1) * TOP; i++) {
            sum = fmaf(routing.weights[i], chosen.row(routing.slots[i])[col], sum);
        }
        return sum;
    });
}
