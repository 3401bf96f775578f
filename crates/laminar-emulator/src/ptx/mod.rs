//! Translates NVRTC's PTX to C++ for the emulator.
//!
//! An emulated source replaces each wrapper of inline assembly, and so cannot see a mistake inside one. Here the wrappers are the
//! real ones, and each instruction has the meaning that PTX's manual gives it. Only what the kernels compile to is known.

mod instructions;

use std::collections::HashMap;
use std::fmt::Write;

use laminar_cuda::GpuError;

/// Bytes of a block's dynamic shared memory, which lies first. It is the most that every GPU allows.
const DYNAMIC_SHARED_BYTES: usize = 99 << 10;

/// C++ that does what the `ptx` does.
pub fn translate(ptx: &str) -> Result<String, GpuError> {
    let mut module = Module { shared_bytes: DYNAMIC_SHARED_BYTES, ..Module::default() };
    let mut pending = String::new();
    for line in ptx.trim_end_matches('\0').lines() {
        pending += line.split("//").next().unwrap_or_default();
        pending += " ";
        while let Some(len) = statement_len(pending.trim_start()) {
            let (statement, rest) = pending.trim_start().split_at(len);
            module.add(statement.trim()).ok_or_else(|| GpuError::Compile(format!("unknown PTX: {statement}")))?;
            pending = rest.to_owned();
        }
    }
    let shared = format!("alignas(16) static thread_local unsigned char shared_memory[{}];\n", module.shared_bytes);
    Ok(shared + include_str!("ptx.h") + &module.code)
}

/// The length of the statement that starts `text`, if all of it is there. A function's header ends with its brace.
fn statement_len(text: &str) -> Option<usize> {
    let words = || text.split_whitespace();
    match words().next()? {
        ".version" | ".target" | ".address_size" => Some(text.len()),
        first if first.starts_with(['{', '}']) => Some(1),
        label if label.ends_with(':') => Some(label.len()),
        _ if words().take(2).any(|word| word == ".func" || word == ".entry") => text.find([';', '{']).map(|at| at + 1),
        _ => text.find(';').map(|at| at + 1),
    }
}

#[derive(Default)]
struct Module {
    code: String,
    /// The address of each variable in shared memory.
    shared: HashMap<String, usize>,
    shared_bytes: usize,
}

impl Module {
    /// Translates one statement. `None` if it is not known.
    fn add(&mut self, statement: &str) -> Option<()> {
        let words = Vec::from_iter(statement.trim_end_matches(';').split_whitespace());
        let words = if matches!(words[0], ".visible" | ".weak") { &words[1..] } else { &words[..] };
        let code = match *words {
            [".version" | ".target" | ".address_size" | ".pragma", ..] => return Some(()),
            ["{" | "}"] => statement.into(),
            [label] if label.ends_with(':') => format!("{};", identifier(label)),
            [".func" | ".entry", ..] => header(statement)?,
            [".reg", _, names] => registers(names)?,
            [".extern", ".shared", .., variable] => return self.place_shared(variable, 0),
            [".shared", .., kind, variable] => {
                let address = self.shared_bytes;
                self.shared_bytes += bytes_of(kind, variable)?.next_multiple_of(16);
                return self.place_shared(variable, address);
            }
            [".local" | ".param", .., kind, variable] => {
                format!("alignas(16) unsigned char {}[{}];", name_of(variable), bytes_of(kind, variable)?)
            }
            [".global", _, _, ".b8", variable, ref values @ ..] => {
                format!("alignas(16) static unsigned char {}{};", identifier(variable), values.concat())
            }
            // These are constants, which are folded wherever they are used.
            [".global", ..] => return Some(()),
            _ => instructions::translate(statement.trim_end_matches(';'), &self.shared)?,
        };
        writeln!(self.code, "{code}").ok()
    }

    fn place_shared(&mut self, variable: &str, address: usize) -> Option<()> {
        self.shared.insert(name_of(variable), address);
        Some(())
    }
}

fn identifier(name: &str) -> String {
    name.replace(['%', '$'], "_")
}

/// The name in a declaration such as `table[64]`.
fn name_of(variable: &str) -> String {
    identifier(variable.split('[').next().unwrap_or(variable))
}

fn bytes_of(kind: &str, variable: &str) -> Option<usize> {
    let count = variable.split(['[', ']']).nth(1).map_or(Some(1), |count| count.parse().ok())?;
    Some(count * kind[2..].parse::<usize>().ok()? / 8)
}

/// Declares one register, or those of `%r<100>`. Each has 64 bits, of which an instruction reads those of its type.
fn registers(names: &str) -> Option<String> {
    let Some((stem, count)) = names.split_once('<') else { return Some(format!("u64 {};", identifier(names))) };
    let all = (0..count.trim_end_matches('>').parse().ok()?).map(|n: usize| identifier(&format!("{stem}{n}")));
    Some(format!("u64 {};", Vec::from_iter(all).join(",")))
}

/// A function takes the address of its result, and then that of each parameter. A kernel takes the emulator's words.
fn header(statement: &str) -> Option<String> {
    let declarations = statement.split(".param").skip(1);
    let names = declarations.map(|it| Some(name_of(it.split([',', ')']).next()?.split_whitespace().last()?)));
    let parameters: Vec<_> = names.collect::<Option<_>>()?;
    let name = statement[..statement.rfind('(')?].rsplit([' ', ')']).find(|word| !word.is_empty())?;
    if statement.contains(".entry") {
        let [parameter] = &parameters[..] else { return None };
        return Some(format!(
            "extern \"C\" __global__ void {name}(emulator::Words words) {{ void* {parameter} = &words;"
        ));
    }
    let parameters = Vec::from_iter(parameters.iter().map(|name| format!("void* {name}"))).join(", ");
    Some(format!("static void {name}({parameters}) {}", &statement[statement.len() - 1..]))
}
