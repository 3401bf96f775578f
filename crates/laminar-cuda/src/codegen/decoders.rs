//! Writes a format's decoder of words as C++.

use std::fmt::Write;

use laminar_formats::{Decoder, Format, Trace, WordOp};
use laminar_ir::PANEL;

/// Defines `FORMAT_Decoder`, as `Worded` in `words.cu` takes it, and any tables that it reads.
pub(super) fn decoder(format: Format) -> String {
    let Decoder { traces, stride, tables } = format.decoder();
    let signature = "WordGroup decode(const u32* words, u32 head, u32 unit)";
    // Where one short body serves all the units, their loads can overlap.
    let function = if let [only] = &traces[..] {
        format!("INLINE {signature} {{\nwords += {} * unit;\n{}}}", PANEL * stride, body(format, only))
    } else {
        let case = |(unit, trace): (usize, &Trace)| format!("if (unit == {unit}) {{\n{}}}\n", body(format, trace));
        format!("OUTLINE {signature} {{\n{}return {{}};\n}}", String::from_iter(traces.iter().enumerate().map(case)))
    };
    let table = |(n, entries): (usize, &Vec<u32>)| {
        let entries = String::from_iter(entries.iter().map(|entry| format!("{entry:#x},")));
        format!("__device__ const u32 {format}_{n}[] = {{{entries}}};\n")
    };
    let tables = String::from_iter(tables.iter().enumerate().map(table));
    format!("{tables}struct {format}_Decoder {{\nstatic {function}\n}};\n")
}

/// The statements that decode one unit, and return it.
fn body(format: Format, trace: &Trace) -> String {
    let mut text = String::new();
    for (number, op) in trace.ops.iter().enumerate() {
        let value = match *op {
            WordOp::Head => "head".into(),
            WordOp::Word(index) => format!("words[{PANEL} * {index}]"),
            WordOp::Constant(bits) => format!("{bits}u"),
            WordOp::And(a, mask) => format!("v{a} & {mask}u"),
            WordOp::Or(a, b) => format!("v{a} | v{b}"),
            WordOp::Xor(a, mask) => format!("v{a} ^ {mask}u"),
            WordOp::Add(a, term) => format!("v{a} + {term}u"),
            WordOp::Mul(a, factor) => format!("v{a} * {factor}u"),
            WordOp::ShiftLeft(a, by) => format!("v{a} << {by}"),
            WordOp::ShiftRight(a, by) => format!("int(v{a}) >> {by}"),
            WordOp::Lookup(a, table) => {
                let words = bytemuck::cast::<_, [u32; 4]>(table).map(|word| format!("{word}u"));
                format!("look_up(v{a}, {})", words.join(", "))
            }
            WordOp::Gather(a, n) => format!("gather({format}_{n}, v{a})"),
            WordOp::GatherHalves(a, n) => {
                format!("gather({format}_{n}, v{a}) | gather({format}_{n}, v{a} >> 16) << 16")
            }
            WordOp::LowProducts(a, by) => format!("low_products(v{a}, {by})"),
            WordOp::HighProducts(a, by) => format!("high_products(v{a}, {by})"),
            WordOp::ToFloat(a) => format!("__float_as_uint(float(int(v{a})))"),
            WordOp::WidenHalf(a) => format!("__float_as_uint(half_to_float(u16(v{a})))"),
            WordOp::Times(a, b) => format!("__float_as_uint(__uint_as_float(v{a}) * __uint_as_float(v{b}))"),
        };
        _ = writeln!(text, "u32 v{number} = {value};");
    }
    let Trace { codes, scales: [low, high], min, .. } = trace;
    let codes = codes.map(|code| format!("v{code}")).join(", ");
    text + &format!("return {{{{{codes}}}, {{v{low}, v{high}}}, v{min}}};\n")
}
