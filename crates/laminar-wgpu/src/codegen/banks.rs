//! Writes the bindings of a space's banks, and the functions through which every kernel reaches them.

use std::fmt::Write;

use crate::memory::{Space, Window};

/// Declares the window's banks of `space` from `first_binding` on, and defines `SPACE_word`, `SPACE_quad` and `put_SPACE`.
///
/// Banks that are only read are vectors, for wide loads. Others are words, since a store to one component may store the whole vector.
pub(super) fn accessors(window: &Window, space: Space, is_written: bool, first_binding: usize) -> String {
    let name = format!("{space:?}").to_lowercase();
    let count = window.banks(space).len();
    let (access, element) = if is_written { ("read_write", "u32") } else { ("read", "vec4u") };
    let mut text = String::new();
    for bank in 0..count {
        let binding = first_binding + bank;
        _ = writeln!(text, "@group(0) @binding({binding}) var<storage, {access}> {name}_{bank}: array<{element}>;");
    }
    // A `statement` about BANK and WORD, for the bank that holds `address`.
    let in_bank = |statement: &str| {
        let bank_words = window.bank_bytes / 4;
        let word = if count == 1 { "address".into() } else { format!("address % {bank_words}u") };
        let of = |bank: usize| statement.replace("BANK", &format!("{name}_{bank}")).replace("WORD", &word);
        match count {
            0 => String::new(),
            1 => of(0),
            _ => {
                let cases = String::from_iter((1..count).map(|bank| format!("case {bank}u {{ {} }}\n", of(bank))));
                format!("switch address / {bank_words}u {{\ndefault {{ {} }}\n{cases}}}", of(0))
            }
        }
    };
    let (word, quad, put) = if is_written {
        let words = [0, 1, 2, 3].map(|n| format!("{name}_word(address + {n})")).join(", ");
        (in_bank("value = BANK[WORD];"), format!("value = vec4({words});"), in_bank("BANK[WORD] = value;"))
    } else {
        (in_bank("value = BANK[WORD / 4][address % 4];"), in_bank("value = BANK[WORD / 4];"), String::new())
    };
    text + &format!(
        "fn {name}_word(address: u32) -> u32 {{ var value: u32; {word} return value; }}\n\
         fn {name}_quad(address: u32) -> vec4u {{ var value: vec4u; {quad} return value; }}\n\
         fn put_{name}(address: u32, value: u32) {{ {put} }}\n"
    )
}
