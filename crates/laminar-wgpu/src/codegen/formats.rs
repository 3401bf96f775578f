//! Writes the functions that read a stage's matrices, from the one description of each format that the CPU's kernels come from too.

use std::collections::BTreeSet;
use std::fmt::Write;

use laminar_formats::{Coding, Format, Levels, Trace, WordCoding, WordLevels, WordOp};
use laminar_ir::{BLOCK, PANEL};

/// The tables that decoders gather from, one after another. In a buffer, since a shader may copy a constant array for each thread.
#[derive(Default)]
pub(crate) struct Codebooks {
    pub words: Vec<u32>,
}

impl Codebooks {
    /// Where `table` starts, once it has been added.
    fn place(&mut self, table: &[u32]) -> usize {
        self.words.windows(table.len()).position(|known| known == table).unwrap_or_else(|| {
            self.words.extend(table);
            self.words.len() - table.len()
        })
    }
}

/// Whether its weights are levels with a scale for each block, and not floats.
pub(super) fn has_levels(format: Format) -> bool {
    format.coding().is_some() || format.word_coding().is_some()
}

/// Defines a constant for each of `formats`, and `pair_of` and `unit_of`, which take one.
pub(super) fn readers(formats: &BTreeSet<Format>, codebooks: &mut Codebooks) -> String {
    let mut text = String::new();
    let mut pairs = String::new();
    let mut units = String::new();
    for (number, &format) in formats.iter().enumerate() {
        _ = writeln!(text, "const {format} = {number}u;");
        let call = match (format, format.coding(), format.word_coding()) {
            (_, Some(coding), _) => format!("coded_unit({}, panel, n, group)", coded(format, coding)),
            (_, _, Some(coding)) => {
                text += &worded(format, &coding, codebooks);
                format!("unit_of_{format}(panel, n, group)")
            }
            (Format::F32, ..) => "f32_pair(panel, n, group)".into(),
            (Format::F16, ..) => "f16_pair(panel, n, group)".into(),
            (Format::Bf16, ..) => "bf16_pair(panel, n, group)".into(),
            _ => format!(
                "fp8_pair(panel, n, group, {}, {})",
                format.block_len(),
                format.block_bytes() - format.block_len()
            ),
        };
        let cases = if has_levels(format) { &mut units } else { &mut pairs };
        _ = writeln!(cases, "if format == {format} {{ return {call}; }}");
    }
    let parameters = "format: u32, panel: u32, n: u32, group: u32";
    _ = writeln!(text, "fn pair_of({parameters}) -> mat2x4f {{\n{pairs}return mat2x4f();\n}}");
    if !units.is_empty() {
        _ = writeln!(text, "fn unit_of({parameters}) -> Unit {{\n{units}return Unit();\n}}");
    }
    text
}

fn table_of(bytes: [u8; 16]) -> String {
    format!("vec4u({})", bytemuck::cast::<_, [u32; 4]>(bytes).map(|word| format!("{word}u")).join(", "))
}

fn coded(format: Format, coding: Coding) -> String {
    let (zero, table) = match coding.levels {
        Levels::Offset(zero) => (zero, [0; 16]),
        Levels::Table(levels) => (0, bytemuck::cast(levels)),
    };
    let (sub_len, sub_bits, sub_zero) = coding.sub.map_or((0, 0, 0), |sub| (sub.len, sub.bits, sub.zero));
    let block = format!("{}, {}", format.block_bytes(), format.block_len() / BLOCK);
    let codes = format!("{}, {zero}, {}", coding.bits, table_of(table));
    format!(
        "Coding({block}, {codes}, {}, {}.0, {sub_len}, {sub_bits}, {sub_zero}.0)",
        coding.exponent_scale, coding.min_sign
    )
}

/// Defines `unit_of_FORMAT`.
fn worded(format: Format, coding: &WordCoding, codebooks: &mut Codebooks) -> String {
    let decoder = format.decoder();
    let tables =
        Vec::from_iter(decoder.tables.iter().map(|table| format!("{}, {}", codebooks.place(table), table.len())));
    let units = format.block_len() / BLOCK;
    let head_bytes = coding.head.len();
    let mut cases = String::new();
    for (unit, trace) in decoder.traces.iter().enumerate().skip(1) {
        _ = writeln!(cases, "if within == {unit} {{\n{}}}", statements(trace, coding, &tables));
    }
    format!(
        "fn unit_of_{format}(panel: u32, n: u32, group: u32) -> Unit {{\n\
         let block = panel + n / {units} * {};\n\
         let within = n % {units};\n\
         let head = heads_of(block, {head_bytes}, group);\n\
         let words = block + {} + 4 * group + {} * within;\n\
         {cases}{}}}\n",
        PANEL / 4 * format.block_bytes(),
        PANEL / 4 * head_bytes,
        PANEL * decoder.stride,
        statements(&decoder.traces[0], coding, &tables),
    )
}

/// What decodes one unit, and returns it. Each of `tables` is a start and a length.
fn statements(trace: &Trace, coding: &WordCoding, tables: &[String]) -> String {
    let mut text = String::new();
    for (number, op) in trace.ops.iter().enumerate() {
        let value = match *op {
            WordOp::Head => "head".into(),
            WordOp::Word(index) if index < 0 => format!("weights_quad(words - {})", PANEL * index.unsigned_abs()),
            WordOp::Word(index) => format!("weights_quad(words + {})", PANEL * index.unsigned_abs()),
            WordOp::Constant(bits) => format!("vec4({bits}u)"),
            WordOp::And(a, mask) => format!("v{a} & vec4({mask}u)"),
            WordOp::Or(a, b) => format!("v{a} | v{b}"),
            WordOp::Xor(a, mask) => format!("v{a} ^ vec4({mask}u)"),
            WordOp::Add(a, term) => format!("v{a} + {term}u"),
            WordOp::Mul(a, factor) => format!("v{a} * {factor}u"),
            WordOp::ShiftLeft(a, by) => format!("v{a} << vec4({by}u)"),
            WordOp::ShiftRight(a, by) => format!("bitcast<vec4u>(bitcast<vec4i>(v{a}) >> vec4({by}u))"),
            WordOp::Lookup(a, table) => format!("look_up(v{a}, {})", table_of(table)),
            WordOp::Gather(a, table) => format!("gather({}, v{a})", tables[table]),
            WordOp::GatherHalves(a, table) => {
                format!("gather({0}, v{a}) | (gather({0}, v{a} >> vec4(16u)) << vec4(16u))", tables[table])
            }
            WordOp::LowProducts(a, by) => format!("low_products(v{a}, {by})"),
            WordOp::HighProducts(a, by) => format!("high_products(v{a}, {by})"),
            WordOp::ToFloat(a) => format!("bitcast<vec4u>(vec4f(bitcast<vec4i>(v{a})))"),
            WordOp::WidenHalf(a) => format!("bitcast<vec4u>(widen_halves(v{a}))"),
            WordOp::Times(a, b) => format!("bitcast<vec4u>(bitcast<vec4f>(v{a}) * bitcast<vec4f>(v{b}))"),
        };
        _ = writeln!(text, "let v{number} = {value};");
    }
    let levels = trace.codes.map(|code| format!("less_zero(v{code}, {})", coding.levels.zero())).join(", ");
    let floats = |pair: [usize; 2]| pair.map(|value| format!("bitcast<vec4f>(v{value})")).join(", ");
    let factors = format!("mat2x4({}), mat2x4({})", floats(trace.scales), floats([trace.min; 2]));
    let has_halves = coding.levels == WordLevels::SignedBySixteen;
    let has_minima = matches!(coding.levels, WordLevels::Nibbles | WordLevels::Bytes);
    text + &format!("return Unit(array({levels}), {factors}, {has_halves}, {has_minima});\n")
}
