// The entry point and the reductions, on an adapter that has subgroups.

var<private> subgroup: u32;
var<private> subgroups: u32;
var<private> leads_subgroup: bool;
// No subgroup has fewer than 4 threads.
var<workgroup> of_subgroups: array<vec4f, THREADS / 4>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) own_subgroup: u32,
    @builtin(num_subgroups) subgroup_count: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    thread = index;
    subgroup = own_subgroup;
    subgroups = subgroup_count;
    leads_subgroup = lane == 0;
    run_tiles(workgroup.x);
}

// The sum or the maximum of each component over the workgroup, in all its threads.
fn reduce(x: vec4f, is_max: bool) -> vec4f {
    var result: vec4f;
    if is_max {
        result = subgroupMax(x);
    } else {
        result = subgroupAdd(x);
    }
    if leads_subgroup {
        of_subgroups[subgroup] = result;
    }
    workgroupBarrier();
    result = of_subgroups[0];
    for (var other = 1u; other < subgroups; other++) {
        result = sum_or_max(result, of_subgroups[other], is_max);
    }
    workgroupBarrier();
    return result;
}
