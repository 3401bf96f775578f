// The linear recurrences. A tile has all the rows that its sequences have in a pass.
//
// A thread holds a column of a head's state through all of a sequence's rows, and stores it at the last committed one. Tentative
// rows go on in that copy, and into the log. The state is KEY by VALUE, in f16 if IS_HALF, and lies 32 columns at a time.

const PADDED_VALUE = (VALUE + 31) / 32 * 32;
// An entry of the log has the key, the value, beta, and DECAYS logarithms: one, or one for each channel of the key.
const BETA = KEY + VALUE;
const ENTRY = BETA + 1 + DECAYS;

alias Column = array<f32, KEY>;

// The entry of the position that is being run, then its query.
var<workgroup> current: array<f32, ENTRY + KEY>;

struct Recurrence {
    q: View,
    k: View,
    v: View,
    decays: View,
    betas: View,
    state: State,
    // Value head h takes the key head h / `group` % `key_heads`.
    group: u32,
    key_heads: u32,
    // Whether it follows the delta rule, and not the additive one.
    is_delta: bool,
}

// Value `n` of what `current` holds for a `head` of row `i`.
fn entry_of(recurrence: Recurrence, i: u32, head: u32, n: u32) -> f32 {
    let key_start = head / recurrence.group % recurrence.key_heads * KEY;
    if n < KEY {
        return at(recurrence.k, i, key_start + n);
    } else if n < BETA {
        return at(recurrence.v, i, head * VALUE + n - KEY);
    } else if n == BETA {
        return at(recurrence.betas, i, head);
    } else if n < ENTRY {
        return at(recurrence.decays, i, head * DECAYS + n - BETA - 1);
    }
    return at(recurrence.q, i, key_start + n - ENTRY);
}

fn logged_at(state: State, start: u32, position: u32) -> u32 {
    return start + KEY * state.stride + position % MAX_TENTATIVE * state.entry;
}

fn cell_of(k: u32, col: u32) -> u32 { return (col / 32 * KEY + k) * 32 + col % 32; }

fn load_column(start: u32, col: u32, column: ptr<function, Column>) {
    for (var k = 0u; k < KEY; k++) {
        if IS_HALF {
            column[k] = unpack2x16float(state_word(start + cell_of(k, col) / 2))[col % 2];
        } else {
            column[k] = state_float(start + cell_of(k, col));
        }
    }
}

// Every thread calls it, since in f16 two neighbours share each word.
fn store_column(start: u32, col: u32, column: ptr<function, Column>) {
    for (var k = 0u; k < KEY; k++) {
        if IS_HALF {
            workspace[thread] = column[k];
            workgroupBarrier();
            if col < PADDED_VALUE && col % 2 == 0 {
                put_state(start + cell_of(k, col) / 2, pack_halves(column[k], workspace[thread + 1]));
            }
            workgroupBarrier();
        } else if col < PADDED_VALUE {
            put_state(start + cell_of(k, col), bitcast<u32>(column[k]));
        }
    }
}

// Takes `current` into a column, and gives what its query then reads there.
fn advance(is_delta: bool, col: u32, column: ptr<function, Column>) -> f32 {
    var keys = 1e-6;
    var recalled = 0.0;
    for (var k = 0u; k < KEY; k++) {
        column[k] *= current[BETA + 1 + k % DECAYS];
        keys = fma(current[k], current[k], keys);
        recalled = fma(current[k], column[k], recalled);
    }
    let value = select(0.0, current[KEY + min(col, VALUE - 1)], col < VALUE);
    var change = value * current[BETA];
    if is_delta {
        let unit = 1.0 / sqrt(keys);
        change = fma(recalled, -unit, value) * (current[BETA] * unit);
    }
    var queries = 1e-6;
    var result = 0.0;
    for (var k = 0u; k < KEY; k++) {
        column[k] = fma(current[k], change, column[k]);
        queries = fma(current[ENTRY + k], current[ENTRY + k], queries);
        result = fma(current[ENTRY + k], column[k], result);
        if IS_HALF {
            column[k] = unpack2x16float(pack_halves(column[k], 0.0)).x;
        }
    }
    return select(result, result / sqrt(queries * f32(KEY)), is_delta);
}

// Runs one `head` of the sequence whose first row in the tile is `first`.
fn run_head(recurrence: Recurrence, out: View, first: u32, head: u32) {
    let sequence = rows[tile.first + first];
    let end = sequence.position + sequence.sequence_end - sequence.sequence_start;
    let start = head_of(recurrence.state, sequence, head);
    for (var first_col = 0u; first_col < PADDED_VALUE; first_col += THREADS) {
        let col = first_col + thread;
        var column = Column();
        if sequence.stored > 0 && col < PADDED_VALUE {
            load_column(start, col, &column);
        }
        // First the rows of the log that were accepted, then the rows of the pass.
        for (var position = sequence.stored; position < end; position++) {
            let is_in_pass = position >= sequence.position;
            let i = first + max(position, sequence.position) - sequence.position;
            for (var n = thread; n < ENTRY + KEY; n += THREADS) {
                var value = entry_of(recurrence, i, head, n);
                if !is_in_pass && n < ENTRY {
                    value = state_float(logged_at(recurrence.state, start, position) + n);
                }
                current[n] = select(value, exp(value), n > BETA && n < ENTRY);
            }
            workgroupBarrier();
            let result = advance(recurrence.is_delta, col, &column);
            if is_in_pass && col < VALUE {
                put(out, i, head * VALUE + col, result);
            }
            barrier();
            if position + 1 == sequence.committed {
                store_column(start, col, &column);
            }
        }
    }
    for (var position = max(sequence.position, sequence.committed); position < end; position++) {
        for (var n = thread; n < ENTRY; n += THREADS) {
            let value = entry_of(recurrence, first + position - sequence.position, head, n);
            put_state(logged_at(recurrence.state, start, position) + n, bitcast<u32>(value));
        }
    }
}

fn recur(recurrence: Recurrence, out: View) {
    for (var first = 0u; first < tile.count; first = rows[tile.first + first].sequence_end - tile.first) {
        for (var head = out.begin / VALUE; head < (out.begin + out.width) / VALUE; head++) {
            run_head(recurrence, out, first, head);
        }
    }
}
