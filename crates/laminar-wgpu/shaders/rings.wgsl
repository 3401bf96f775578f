// The convolution and the compression, which keep earlier rows in a ring. A tile has all the rows that its sequences have in a pass.

// Column `col` of `x`, so many positions `back` from row `i`. The ring has it at `offset` in its rows.
fn earlier(x: View, ring: State, offset: u32, i: u32, back: u32, col: u32) -> f32 {
    let row = rows[tile.first + i];
    if back <= tile.first + i - row.sequence_start {
        return at(x, i - back, col);
    }
    return state_float(slot_of(ring, row, 0, row.position - back, 1) + offset + col);
}

// Only a sequence's last rows can be read again.
fn keep_in_ring(x: View, ring: State, offset: u32) {
    for (var n = thread; n < tile.count * x.width; n += THREADS) {
        let i = n / x.width;
        let col = x.begin + n % x.width;
        let row = rows[tile.first + i];
        if row.sequence_end - tile.first - i <= ring.place.slots {
            put_state(slot_of(ring, row, 0, row.position, 1) + offset + col, bitcast<u32>(at(x, i, col)));
        }
    }
}

// `taps` has a row of all the `channels` for each of `count`.
fn convolved(x: View, taps: View, ring: State, count: u32, channels: u32, i: u32, col: u32) -> f32 {
    var sum = 0.0;
    for (var back = 0u; back < min(count, rows[tile.first + i].position + 1); back++) {
        sum = fma(at(taps, 0, (count - 1 - back) * channels + col), earlier(x, ring, 0, i, back, col), sum);
    }
    return sum;
}

// A summary is `width` wide, and covers `count` positions, of which the last `group` are its own.
fn compressed(values: View, gates: View, bias: View, ring: State, group: u32, count: u32, width: u32, i: u32, col: u32) -> f32 {
    let position = rows[tile.first + i].position;
    if (position + 1) % group != 0 {
        return 0.0;
    }
    let channels = values.width;
    var softmax = Softmax(NO_SCORE, 0.0, 0.0);
    for (var back = 0u; back < min(count, position + 1); back++) {
        let channel = col + select(0, channels - width, back < group);
        let gate = earlier(gates, ring, channels, i, back, channel) + at(bias, 0, (position - back) % group * channels + channel);
        softmax = joined(softmax, Softmax(gate, earlier(values, ring, 0, i, back, channel), 1.0));
    }
    return softmax.sum / softmax.total;
}
