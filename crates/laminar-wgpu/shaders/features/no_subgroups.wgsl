// The entry point and the reductions, through workgroup memory alone.

const GATHERERS = 8u;
var<workgroup> of_threads: array<vec4f, THREADS + GATHERERS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    thread = index;
    run_tiles(workgroup.x);
}

// The sum or the maximum of each component over the workgroup, in all its threads.
fn reduce(x: vec4f, is_max: bool) -> vec4f {
    of_threads[thread] = x;
    workgroupBarrier();
    var result = x;
    if thread < GATHERERS {
        for (var other = thread + GATHERERS; other < THREADS; other += GATHERERS) {
            result = sum_or_max(result, of_threads[other], is_max);
        }
        of_threads[THREADS + thread] = result;
    }
    workgroupBarrier();
    result = of_threads[THREADS];
    for (var other = 1u; other < GATHERERS; other++) {
        result = sum_or_max(result, of_threads[THREADS + other], is_max);
    }
    return result;
}
