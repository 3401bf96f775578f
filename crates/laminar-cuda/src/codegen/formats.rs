//! Writes the C++ type of each block format, from the one description that the CPU's kernels come from too.

use laminar_formats::{Coding, Format, Levels, WordCoding, WordLevels};

use super::decoders::decoder;

/// Defines the type that has the name of `format`. `floats.cu` has those of the formats of floats.
pub(super) fn define(format: Format) -> String {
    match (format.coding(), format.word_coding()) {
        (Some(coding), _) => define_coded(format, coding),
        (_, Some(coding)) => define_worded(format, &coding),
        _ => String::new(),
    }
}

fn define_coded(format: Format, coding: Coding) -> String {
    let (zero, table) = match coding.levels {
        Levels::Offset(zero) => (zero, [0; 4]),
        Levels::Table(levels) => (0, bytemuck::cast::<_, [u32; 4]>(levels)),
    };
    let (len, bits, sub_zero) = coding.sub.map_or((0, 0, 0), |sub| (sub.len, sub.bits, sub.zero));
    let bytes = format.block_bytes();
    let units = format.block_len() / 32;
    let table = table.map(|word| format!("{word:#x}")).join(", ");
    let codes = format!("{}, {zero}, {}, {}", coding.bits, coding.exponent_scale, coding.min_sign);
    format!("typedef Coded<{bytes}, {units}, {codes}, {len}, {bits}, {sub_zero}, {table}> {format};\n")
}

fn define_worded(format: Format, coding: &WordCoding) -> String {
    let block = format!("{}, {}, {}", format.block_bytes(), format.block_len() / 32, coding.head.len());
    let sub_blocks = if coding.levels == WordLevels::SignedBySixteen { 2 } else { 1 };
    let has_minima = matches!(coding.levels, WordLevels::Nibbles | WordLevels::Bytes);
    let levels = format!("{}, {sub_blocks}, {has_minima}", coding.levels.zero());
    format!("{}typedef Worded<{format}_Decoder, {block}, {levels}> {format};\n", decoder(format))
}
