//! What each PTX instruction does, as a statement of C++.

use std::collections::HashMap;

use super::identifier;

/// The instructions that compute a value from operands of their own type. `A`, `B`, `C` and `D` are those, and `T` is the type.
const ARITHMETIC: &[(&str, &str)] = &[
    ("add", "A + B"),
    ("add.rz", "rounded_to_zero(double(A) + B)"),
    ("sub", "A - B"),
    ("mul", "A * B"),
    ("mul.lo", "u64(A) * B"),
    ("mul.hi", "__int128(A) * B >> 8 * sizeof(T)"),
    ("mad.lo", "u64(A) * B + C"),
    ("div", "A / B"),
    ("rem", "A % B"),
    ("neg", "-A"),
    ("abs", "fabsf(A)"),
    ("min", "least(A, B)"),
    ("max", "greatest(A, B)"),
    ("fma", "fmaf(A, B, C)"),
    ("fma.rm", "rounded_down(double(A) * B + C)"),
    ("rcp", "1 / A"),
    ("sqrt", "sqrtf(A)"),
    ("ex2.approx", "__builtin_exp2f(A)"),
    ("and", "A & B"),
    ("or", "A | B"),
    ("xor", "A ^ B"),
    ("not", "sizeof(T) == 1 ? !A : ~A"),
    ("shl", "u32(B) < 8 * sizeof(T) ? u64(A) << B : 0"),
    ("shr", "__int128(A) >> least(u32(B), 64u)"),
    ("bfi", "(B & ~(((1ull << D) - 1) << C)) | (A & ((1ull << D) - 1)) << C"),
    ("prmt", "permute(A, B, C)"),
    ("selp", "C ? A : B"),
    ("mov", "A"),
    ("cvta.to.global", "A"),
    ("cvta.global", "A"),
    ("cvta.to.local", "A"),
    ("cvta.local", "A"),
    ("cvta.shared", "u64(shared_memory) + A"),
    ("cvta.to.shared", "A - u64(shared_memory)"),
];

/// The comparisons of `setp`. Those that end in `u` also hold if either side is a NaN.
const COMPARISONS: &[(&str, &str)] = &[
    ("eq", "A == B"),
    ("ne", "A < B || A > B"),
    ("lt", "A < B"),
    ("le", "A <= B"),
    ("gt", "A > B"),
    ("ge", "A >= B"),
    ("equ", "!(A < B || A > B)"),
    ("neu", "A != B"),
    ("ltu", "!(A >= B)"),
    ("leu", "!(A > B)"),
    ("gtu", "!(A <= B)"),
    ("geu", "!(A < B)"),
    ("nan", "A != A || B != B"),
    ("num", "A == A && B == B"),
];

/// Modifiers that change nothing here, where arithmetic rounds to the nearest and memory is the host's.
const IGNORED: [&str; 8] = ["rn", "ftz", "uni", "nc", "volatile", "sync", "aligned", "gpu"];

/// Translates an `instruction`, given the addresses of the variables in `shared` memory. `None` if it is not known.
pub(super) fn translate(instruction: &str, shared: &HashMap<String, usize>) -> Option<String> {
    let (opcode, rest) = instruction.split_once(char::is_whitespace).unwrap_or((instruction, ""));
    if let Some(predicate) = opcode.strip_prefix('@') {
        return Some(format!("if ({}) {{ {} }}", identifier(predicate), translate(rest.trim(), shared)?));
    }
    let parts = Vec::from_iter(opcode.split('.').filter(|part| !IGNORED.contains(part)));
    // The elements of a vector count as operands of their own, as does the predicate after a `|`.
    let texts =
        rest.split([',', '|']).map(|text| text.trim_matches(|c: char| c.is_whitespace() || "{}[]()".contains(c)));
    let texts = Vec::from_iter(texts.filter(|text| !text.is_empty()));
    let operands = Vec::from_iter(texts.iter().map(|text| value(text, shared)));
    let names = Vec::from_iter(texts.into_iter().map(identifier));
    Some(match (&parts[..], &operands[..]) {
        (["ret"], _) => "return;".into(),
        (["bra"], _) => format!("goto {};", names[0]),
        (["call"], _) => {
            let function = names.iter().position(|name| !name.starts_with("retval"))?;
            format!("{}({});", names[function], [&names[..function], &names[function + 1..]].concat().join(", "))
        }
        (["bar"], _) => "__syncthreads();".into(),
        (["bar", "warp"], _) => "__syncwarp();".into(),
        (["nanosleep", _], _) => "__nanosleep(0);".into(),
        (["prefetch", ..], _) => String::new(),
        (["ld" | "st" | "atom" | "red" | "cp", ..], _) => access(&parts, &operands)?,
        (["shfl", mode, _], [result, .., value, lane, _, _]) => {
            let function =
                [("bfly", "__shfl_xor_sync"), ("idx", "__shfl_sync")].into_iter().find(|it| it.0 == *mode)?.1;
            format!("{result} = {function}(~0u, u32({value}), {lane});")
        }
        (["mma", shape, "row", "col", _, element, ..], _) => multiply(shape, element, &operands)?,
        (["cvt", modifiers @ .., to, from], [result, sources @ ..]) => {
            format!("{result} = {};", convert(modifiers, to, from, sources)?)
        }
        (["mov", kind], [_, _, _]) => {
            let half = kind[1..].parse::<u32>().ok()? / 2;
            let [a, b, c] = &operands[..] else { return None };
            if rest.trim_start().starts_with('{') {
                format!("{{ u64 whole = {c}; {a} = whole; {b} = whole >> {half}; }}")
            } else {
                format!("{a} = u{half}({b}) | u64({c}) << {half};")
            }
        }
        (["mul", "wide", kind], [result, a, b]) => format!("{result} = u64({kind}({a})) * u64({kind}({b}));"),
        (["setp", test, kind], [result, sources @ ..]) => {
            format!("{result} = {};", fill(COMPARISONS, test, kind, sources)?)
        }
        ([name @ .., kind], [result, sources @ ..]) => {
            format!("{result} = bits_of({kind}({}));", fill(ARITHMETIC, &name.join("."), kind, sources)?)
        }
        _ => return None,
    })
}

/// An operand's 64 bits: a register's, a number's, or a variable's address, perhaps with an offset.
fn value(text: &str, shared: &HashMap<String, usize>) -> String {
    match text {
        "%tid.x" => "threadIdx.x".into(),
        "%ctaid.x" => "blockIdx.x".into(),
        "%nctaid.x" => "gridDim.x".into(),
        "_" => "unused".into(),
        _ if let Some((base, offset)) = text.split_once('+') => format!("({} + {offset})", value(base.trim(), shared)),
        _ if let Some(digits) = text.strip_prefix("0f").or(text.strip_prefix("0F")) => format!("0x{digits}ull"),
        _ if text.starts_with('%') => identifier(text),
        _ => shared.get(&identifier(text)).map_or_else(|| format!("u64({})", identifier(text)), usize::to_string),
    }
}

fn read(kind: &str, operand: &str) -> String {
    if kind == "f32" { format!("__uint_as_float({operand})") } else { format!("{kind}({operand})") }
}

/// The expression that `table` has for `name`, with the `sources` in their places.
fn fill(table: &[(&str, &str)], name: &str, kind: &str, sources: &[String]) -> Option<String> {
    let (_, expression) = table.iter().find(|(known, _)| *known == name)?;
    let letter = |c: char| match c {
        'A'..='D' => Some(read(kind, sources.get(c as usize - 'A' as usize)?)),
        'T' => Some(kind.into()),
        _ => Some(c.into()),
    };
    expression.chars().map(letter).collect()
}

/// A load, a store, an atomic addition or an asynchronous copy.
fn access(parts: &[&str], operands: &[String]) -> Option<String> {
    let kind = parts.last()?;
    let address = |operand: &str| {
        if parts.contains(&"shared") { format!("shared_memory + u32({operand})") } else { operand.into() }
    };
    // All of a vector must be aligned, except among a call's parameters.
    let elements = |operand: &str, count: usize| {
        let aligned = if parts.contains(&"param") { 1 } else { count };
        format!("{kind}* at = ({kind}*)aligned(u64({}), {aligned} * sizeof({kind}), __LINE__);", address(operand))
    };
    Some(match (parts, operands) {
        (["ld", "acquire", _], [result, from]) => format!("{result} = load_acquire((u32*){from});"),
        (["ld", ..], [results @ .., from]) => {
            let loads = results.iter().enumerate().map(|(i, result)| format!("{result} = bits_of(at[{i}]);"));
            format!("{{ {} {} }}", elements(from, results.len()), String::from_iter(loads))
        }
        (["st", ..], [to, values @ ..]) => {
            let stores = values.iter().enumerate().map(|(i, value)| format!("at[{i}] = {};", read(kind, value)));
            format!("{{ {} {} }}", elements(to, values.len()), String::from_iter(stores))
        }
        (["atom", .., "add", "u32"], [result, at, value]) => {
            format!("{result} = atomicAdd((u32*)({}), {value});", address(at))
        }
        (["red", "release", "add", "u32"], [at, value]) => {
            format!("__atomic_fetch_add((u32*){at}, {value}, __ATOMIC_RELEASE);")
        }
        (["cp", "async", "cg", "shared", "global"], [to, from, bytes, read]) if bytes == "u64(16)" => {
            format!("copy_async({}, (void*){from}, u32({read}) == 16);", address(to))
        }
        (["cp", "async", "wait_all"], []) => "wait_for_copies();".into(),
        _ => return None,
    })
}

/// `mma d, a, b, c`, whose operands have 4, 4, 2 and 4 registers.
fn multiply(shape: &str, element: &str, operands: &[String]) -> Option<String> {
    let element = match (shape, element) {
        ("m16n8k16", "bf16") => "BF16",
        ("m16n8k16", "f16") => "F16",
        ("m16n8k32", "s8") => "I8",
        _ => return None,
    };
    let words = |first: usize, count: usize| {
        Some(Vec::from_iter(operands.get(first..first + count)?.iter().map(|it| format!("u32({it})"))).join(", "))
    };
    let product = format!("emulator::mma(emulator::{element}, c, {{{}}}, {}, __LINE__);", words(4, 4)?, words(8, 2)?);
    let results = String::from_iter(operands[..4].iter().enumerate().map(|(i, result)| format!("{result} = c[{i}];")));
    Some(format!("{{ u32 c[] = {{{}}}; {product} {results} }}", words(10, 4)?))
}

fn convert(modifiers: &[&str], to: &str, from: &str, sources: &[String]) -> Option<String> {
    let source = read(if from == "f16" { "u16" } else { from }, sources.first()?);
    Some(match (modifiers, to, from) {
        // The first source goes to the upper half.
        ([], "f16x2" | "bf16x2", "f32") => {
            format!("pack_{}({}, {source})", to.strip_suffix("x2")?, read(from, sources.get(1)?))
        }
        ([], "f16", "f32") => format!("float_to_half({source})"),
        ([], "f32", "f16") => format!("bits_of(half_to_float({source}))"),
        (["sat"], "f32", "f32") => format!("bits_of(fminf(fmaxf({source}, 0), 1))"),
        (["rni"], "s32", "f32") => format!("__float2int_rn({source})"),
        ([] | ["rzi"], ..) => format!("bits_of({to}({source}))"),
        _ => return None,
    })
}
