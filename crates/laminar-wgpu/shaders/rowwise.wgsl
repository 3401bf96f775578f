// Cheap ops: RMSNorm, LayerNorm, RoPE, copies and changes of format. A function that takes a row `i` and a column gives that one element.

// The threads that share a short span of a norm.
const NORM_TEAM = 8u;

// The sum over each `team` of neighbouring threads, in all of them.
fn team_sum(x: f32, team: u32) -> f32 {
    if team == THREADS {
        return reduce(vec4(x), false).x;
    }
    workspace[thread] = x;
    workgroupBarrier();
    var sum = 0.0;
    for (var member = 0u; member < team; member++) {
        sum += workspace[thread / team * team + member];
    }
    workgroupBarrier();
    return sum;
}

struct Norm {
    span: u32,
    eps: f32,
    // Whether it is a LayerNorm.
    is_centred: bool,
    has_gains: bool,
    has_bias: bool,
}

// The variance is that of the centred values, so that a large mean does not cancel it away.
fn norm(x: View, gains: View, bias: View, out: View, how: Norm) {
    let team = select(THREADS, NORM_TEAM, how.span <= 256);
    let spans = x.width / how.span;
    for (var first = 0u; first < tile.count * spans; first += THREADS / team) {
        // A team that is past the end has no columns, but still comes to the barriers.
        let number = first + thread / team;
        let end = select(0, how.span, number < tile.count * spans);
        let i = number / spans;
        let start = x.begin + number % spans * how.span;
        var mean = 0.0;
        if how.is_centred {
            for (var k = thread % team; k < end; k += team) {
                mean += at(x, i, start + k);
            }
            mean = team_sum(mean, team) / f32(how.span);
        }
        var squares = 0.0;
        for (var k = thread % team; k < end; k += team) {
            let centred = at(x, i, start + k) - mean;
            squares = fma(centred, centred, squares);
        }
        let variance = team_sum(squares, team) / f32(how.span) + how.eps;
        // An overflow must reach the logits, and not become a row of zeros.
        let nan = bitcast<f32>(bitcast<u32>(variance) | 0x400000);
        let scale = select(nan, 1.0 / sqrt(variance), magnitude(variance) < INFINITE_BITS);
        for (var k = thread % team; k < end; k += team) {
            var value = (at(x, i, start + k) - mean) * scale;
            if how.has_gains {
                value *= at(gains, 0, k);
            }
            if how.has_bias {
                value += at(bias, 0, k);
            }
            put(out, i, start + k, value);
        }
    }
}

// `dims` columns of each `head` from `offset` on are turned in pairs, which are neighbours or lie in opposite halves.
struct Rotation {
    head: u32,
    offset: u32,
    dims: u32,
    pairs_halves: bool,
}

// What the turn of one column takes.
struct Pair {
    is_turned: bool,
    // The number of its angle.
    angle: u32,
    // The value that the sine multiplies.
    other: f32,
}

fn pair_at(x: View, rotation: Rotation, i: u32, col: u32) -> Pair {
    // Ahead of the offset, this wraps around.
    let k = col % rotation.head - rotation.offset;
    if k >= rotation.dims {
        return Pair();
    }
    let apart = select(1, rotation.dims / 2, rotation.pairs_halves);
    let is_first = k / apart % 2 == 0;
    let other = at(x, i, select(col - apart, col + apart, is_first));
    return Pair(true, select(k / 2, k % apart, rotation.pairs_halves), select(other, -other, is_first));
}

// `direction` is 1, or -1 to turn back.
fn rope(x: View, table: u32, rotation: Rotation, lag: u32, direction: f32, i: u32, col: u32) -> f32 {
    let pair = pair_at(x, rotation, i, col);
    if !pair.is_turned {
        return at(x, i, col);
    }
    let cosine = table + (max(rows[tile.first + i].position, lag) - lag) * rotation.dims + pair.angle;
    return fma(at(x, i, col), scratch_float(cosine), direction * pair.other * scratch_float(cosine + rotation.dims / 2));
}

// `by` has so many `sets` of cosines less one and of sines, which the heads take in turn.
fn turn(x: View, by: View, rotation: Rotation, sets: u32, i: u32, col: u32) -> f32 {
    let value = at(x, i, col);
    let pair = pair_at(x, rotation, i, col);
    if !pair.is_turned {
        return value;
    }
    let cosine = col / rotation.head % sets * rotation.dims + pair.angle;
    return fma(pair.other, at(by, i, cosine + rotation.dims / 2), fma(value, at(by, i, cosine), value));
}

// `x` has so many `streams`, each `width` wide.
fn mix_streams(x: View, weights: View, streams: u32, width: u32, i: u32, col: u32) -> f32 {
    var sum = 0.0;
    for (var stream = 0u; stream < streams; stream++) {
        sum = fma(at(weights, i, col / width * streams + stream), at(x, i, stream * width + col % width), sum);
    }
    return sum;
}

// A thread takes a row. The result lists the matrix's columns.
fn sinkhorn(x: View, out: View, streams: u32, rounds: u32, eps: f32) {
    for (var i = thread; i < tile.count; i += THREADS) {
        for (var line = 0u; line < streams; line++) {
            var softmax = Softmax(-MAX_FLOAT, 0.0, 0.0);
            for (var k = 0u; k < streams; k++) {
                softmax = joined(softmax, Softmax(at(x, i, line * streams + k), 0.0, 1.0));
            }
            for (var k = 0u; k < streams; k++) {
                put(out, i, k * streams + line, exp(at(x, i, line * streams + k) - softmax.highest) / softmax.total + eps);
            }
        }
        for (var n = 0u; n < (2 * rounds - 1) * streams; n++) {
            let step = select(1, streams, n / streams % 2 == 1);
            let first = n % streams * (streams / step);
            var sum = eps;
            for (var k = 0u; k < streams; k++) {
                sum += at(out, i, first + k * step);
            }
            for (var k = 0u; k < streams; k++) {
                put(out, i, first + k * step, at(out, i, first + k * step) / sum);
            }
        }
    }
}

// The number below `count` that a float names. A NaN gives the first.
fn index_below(x: f32, count: u32) -> u32 { return min(u32(select(0.0, at_most(x, f32(count)), x > 0.0)), count - 1); }

// A head has `of_a` columns of the first, then `of_b` of the second.
fn concat(a: View, b: View, of_a: u32, of_b: u32, i: u32, col: u32) -> f32 {
    let head = col / (of_a + of_b);
    let k = col % (of_a + of_b);
    if k < of_a {
        return at(a, i, head * of_a + k);
    }
    return at(b, i, head * of_b + k - of_a);
}

fn add_parts(sums: View, parts: u32, i: u32, col: u32) -> f32 {
    var total = at(sums, i, col);
    for (var part = 1u; part < parts; part++) {
        total += at(sums, i, part * sums.part_stride + col);
    }
    return total;
}

// Zeros fill the last block.
fn round_to_bf16(x: View, out: View) {
    let pairs = div_ceil(x.width, 32) * 16;
    for (var n = thread; n < tile.count * pairs; n += THREADS) {
        var word = 0u;
        for (var k = 2 * (n % pairs); k < min(2 * (n % pairs) + 2, x.width); k++) {
            word |= rounded_bits(at(x, n / pairs, x.begin + k), 16) >> (16 - k % 2 * 16);
        }
        put_scratch(row_address(out, n / pairs) + x.begin / 2 + n % pairs, word);
    }
}
