// The weights of a panel in each block format: those that a `Coding` describes, and those that are decoded by words.

// 32 inputs of a group of 4 outputs. Each vector has a component for each output.
struct Unit {
    // For each *step* of 4 inputs, their levels as signed bytes.
    levels: array<vec4u, 8>,
    // What each 16 levels are multiplied by, and what is then added.
    scales: mat2x4f,
    minima: mat2x4f,
    // Whether the two halves differ in those.
    has_halves: bool,
    has_minima: bool,
}

// The entry for each byte of `codes`, in a table of 16 bytes.
fn look_up(codes: vec4u, table: vec4u) -> vec4u {
    var entries = vec4u();
    for (var shift = 0u; shift < 32; shift += 8) {
        let code = codes >> vec4(shift);
        let is_odd = (code & vec4(4u)) != vec4u();
        let is_high = (code & vec4(8u)) != vec4u();
        let word = select(select(table.xxxx, table.yyyy, is_odd), select(table.zzzz, table.wwww, is_odd), is_high);
        entries |= ((word >> (8 * (code & vec4(3u)))) & vec4(0xffu)) << vec4(shift);
    }
    return entries;
}

// Codes less their `zero`, as signed bytes. It goes by way of 128, so that no byte borrows from the next.
fn less_zero(codes: vec4u, zero: u32) -> vec4u {
    return select((codes + 0x01010101 * (128 - zero)) ^ vec4(0x80808080u), codes, zero == 0);
}

// The fields of a `Coding`. A block has `units` units, and `table` is all zeros where the levels are evenly spaced.
struct Coding {
    block_bytes: u32,
    units: u32,
    bits: u32,
    zero: u32,
    table: vec4u,
    has_exponent: bool,
    min_sign: f32,
    sub_len: u32,
    sub_bits: u32,
    sub_zero: f32,
}

// Of vector `i` among `count` that lie in bit planes, the bytes that four words from `address` hold in the first plane.
fn from_planes(address: u32, bits: u32, count: u32, i: u32) -> vec4u {
    let low = 1u << firstLeadingBit(bits);
    let high = bits - low;
    let low_plane = weights_quad(address + 16 * (count * high / 8 + i * low / 8));
    var bytes = (low_plane >> vec4(i * low % 8)) & vec4(0x01010101 * ((1u << low) - 1));
    if high > 0 {
        let high_plane = weights_quad(address + 16 * (i * high / 8));
        bytes |= ((high_plane >> vec4(i * high % 8)) & vec4(0x01010101 * ((1u << high) - 1))) << vec4(low);
    }
    return bytes;
}

// The multipliers of a block's sub-block `index`, from planes at `address` that hold so many `vectors`.
fn sub_scales(coding: Coding, address: u32, vectors: u32, index: u32, group: u32) -> vec4f {
    let words = from_planes(address + index % 2 * 8 + group / 4 * 4, coding.sub_bits, vectors, index / 2);
    return vec4f(unpack4xU8(words[group % 4]));
}

fn coded_unit(coding: Coding, panel: u32, number: u32, group: u32) -> Unit {
    let block = panel + number / coding.units * 8 * coding.block_bytes;
    let within = number % coding.units;
    var unit: Unit;
    unit.has_halves = coding.sub_len == 16;
    unit.has_minima = coding.min_sign != 0.0;

    // The codes end the block.
    let codes = block + 8 * coding.block_bytes - (coding.units - within) * 32 * coding.bits + group % 4 * 4;
    for (var step = 0u; step < 8; step++) {
        let bytes = from_planes(codes, coding.bits, 16, step / 2 * 4 + group / 4 * 2 + step % 2);
        if coding.table.x != 0 {
            unit.levels[step] = look_up(bytes, coding.table);
        } else {
            unit.levels[step] = less_zero(bytes, coding.zero);
        }
    }

    var scale: vec4f;
    if coding.has_exponent {
        scale = 0.5 * four_powers(block + group);
    } else {
        scale = four_halves(block + 2 * group);
    }
    var minimum = vec4f();
    if unit.has_minima {
        minimum = coding.min_sign * four_halves(block + 16 + 2 * group);
    }
    unit.scales = mat2x4(scale, scale);
    unit.minima = mat2x4(minimum, minimum);
    let sub_blocks = select(select(0u, 1u, coding.sub_len > 0), 2u, unit.has_halves);
    let vectors = coding.units * sub_blocks / 2;
    let subs = block + select(16u, 32u, unit.has_minima);
    for (var nth = 0u; nth < sub_blocks; nth++) {
        let index = within * sub_blocks + nth;
        unit.scales[nth] = scale * (sub_scales(coding, subs, vectors, index, group) - coding.sub_zero);
        if unit.has_minima {
            unit.minima[nth] = minimum * sub_scales(coding, subs + 2 * vectors * coding.sub_bits, vectors, index, group);
        }
    }
    return unit;
}

// The weights of the unit's input `k`.
fn weights_of(unit: ptr<function, Unit>, k: u32) -> vec4f {
    let levels = (bitcast<vec4i>(unit.levels[k / 4]) << vec4(24 - k % 4 * 8)) >> vec4(24u);
    let sub_block = select(0, k / 16, unit.has_halves);
    return fma(unit.scales[sub_block], vec4f(levels), unit.minima[sub_block]);
}

// The rest is what the decoders that formats.rs writes call. Their values have a word for each output of a group.

// The tables that they gather from, one after another.
@group(0) @binding(3) var<storage, read> codebooks: array<u32>;

fn gather(start: u32, len: u32, indices: vec4u) -> vec4u {
    let entries = start + indices % len;
    return vec4(codebooks[entries.x], codebooks[entries.y], codebooks[entries.z], codebooks[entries.w]);
}

fn low_products(halves: vec4u, by: u32) -> vec4u {
    return ((halves * by) & vec4(0xffffu)) | (((halves >> vec4(16u)) * by) << vec4(16u));
}

fn high_products(halves: vec4u, by: u32) -> vec4u {
    return (((halves & vec4(0xffffu)) * by) >> vec4(16u)) | (((halves >> vec4(16u)) * by) & vec4(0xffff0000u));
}

fn widen_halves(words: vec4u) -> vec4f {
    return vec4(unpack2x16float(words.x).x, unpack2x16float(words.y).x, unpack2x16float(words.z).x, unpack2x16float(words.w).x);
}

// The heads of a group's blocks, which have so many `bytes`.
fn heads_of(block: u32, bytes: u32, group: u32) -> vec4u {
    var heads = vec4u();
    for (var i = 0u; i < bytes; i++) {
        heads |= unpack4xU8(weights_word(block + 8 * i + group)) << vec4(8 * i);
    }
    return heads;
}
