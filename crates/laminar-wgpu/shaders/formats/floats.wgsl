// The weights of a panel of 32 outputs in each format of floats, in the packing that the CPU reads too (see panels/ in laminar-cpu).
//
// A thread takes a *group* of 4 outputs. Each function gives them for one `pair` of inputs.

fn f32_pair(panel: u32, pair: u32, group: u32) -> mat2x4f {
    let address = panel + 64 * pair + 4 * group;
    return mat2x4(bitcast<vec4f>(weights_quad(address)), bitcast<vec4f>(weights_quad(address + 32)));
}

fn four_halves(address: u32) -> vec4f {
    return vec4(unpack2x16float(weights_word(address)), unpack2x16float(weights_word(address + 1)));
}

fn f16_pair(panel: u32, pair: u32, group: u32) -> mat2x4f {
    let address = panel + 32 * pair + 2 * group;
    return mat2x4(four_halves(address), four_halves(address + 16));
}

fn bf16_pair(panel: u32, pair: u32, group: u32) -> mat2x4f {
    let words = weights_quad(panel + 32 * pair + 4 * group);
    return mat2x4(bitcast<vec4f>(words << vec4(16u)), bitcast<vec4f>(words & vec4(0xffff0000u)));
}

// 2 to the power of each byte less 127.
fn four_powers(address: u32) -> vec4f { return bitcast<vec4f>(unpack4xU8(weights_word(address)) << vec4(23u)); }

// No step goes through a subnormal value, which a GPU may flush to zero.
fn four_e4m3(address: u32) -> vec4f {
    let codes = unpack4xU8(weights_word(address));
    let sizes = codes & vec4(0x7fu);
    let normal = bitcast<vec4f>((sizes << vec4(20u)) + vec4(120u << 23));
    let values = select(normal, vec4f(sizes) / 512.0, sizes < vec4(8u));
    return select(values, -values, codes > vec4(0x7fu));
}

// E4M3 in blocks of `len` inputs, each with a scale of `scale_bytes` for every output: an f32, or an exponent.
fn fp8_pair(panel: u32, pair: u32, group: u32, len: u32, scale_bytes: u32) -> mat2x4f {
    let block = panel + 2 * pair / len * 8 * (scale_bytes + len);
    var scales: vec4f;
    if scale_bytes == 4 {
        scales = bitcast<vec4f>(weights_quad(block + 4 * group));
    } else {
        scales = four_powers(block + group);
    }
    let codes = block + 8 * (scale_bytes + 2 * pair % len) + group;
    return mat2x4(four_e4m3(codes) * scales, four_e4m3(codes + 8) * scales);
}
