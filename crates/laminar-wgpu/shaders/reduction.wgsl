// Which positions a row sees, how they are cut into parts, and the merge of an attention's parts; see `Reduction`.

const CAUSAL = 0u;
const SPANS = 1u;
const BIDIRECTIONAL = 2u;
const PICKED = 3u;
const COMPRESSED = 4u;

struct Reduction {
    segment: u32,
    parts: u32,
    mask: u32,
    // Where positions are picked, it is the length of the list of picks.
    window: u32,
    // Compressed attention also sees a summary of each `group` of positions, up to `max_summaries`.
    group: u32,
    max_summaries: u32,
}

// Positions, or places in a list, and the segments that hold them.
struct Visible {
    start: u32,
    end: u32,
    first_segment: u32,
    segments: u32,
}

fn visible_to(row: Row, reduction: Reduction) -> Visible {
    let in_window = min(row.position + 1, reduction.window);
    var start = row.position + 1 - in_window;
    var end = row.position + 1;
    if reduction.mask == SPANS {
        end += row.ahead;
    } else if reduction.mask == BIDIRECTIONAL {
        end = row.sequence_end - row.sequence_start;
    } else if reduction.mask != CAUSAL {
        start = 0;
        end = in_window + min(reduction.max_summaries, (row.position + 1) / reduction.group);
    }
    let first_segment = start / reduction.segment;
    return Visible(start, end, first_segment, div_ceil(end, reduction.segment) - first_segment);
}

// One head of row `i` of a part's results: `width` sums, the maximum of the scores, and the sum of the weights.
fn partial_of(partials: View, part: u32, i: u32, head: u32, width: u32) -> u32 {
    return row_address(partials, i) + part * partials.part_stride + head * (width + 2);
}

// One element of the result, whose heads are `width` wide.
fn merged(partials: View, reduction: Reduction, width: u32, i: u32, col: u32) -> f32 {
    let visible = visible_to(rows[tile.first + i], reduction);
    var whole = Softmax(NO_SCORE, 0.0, 0.0);
    for (var nth = 0u; nth < min(visible.segments, reduction.parts); nth++) {
        let partial = partial_of(partials, (visible.first_segment + nth) % reduction.parts, i, col / width, width);
        let sum = scratch_float(partial + col % width);
        whole = joined(whole, Softmax(scratch_float(partial + width), sum, scratch_float(partial + width + 1)));
    }
    return whole.sum / whole.total;
}
