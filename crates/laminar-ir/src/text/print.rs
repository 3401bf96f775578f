//! Prints a program, one statement a line.

use std::fmt::{self, Display, Formatter};

use serde_json::{Map, Value};

use super::syntax::{Declared, Interner, RecognizedProgram, Sharing, Statement, VERSION};
use crate::Cut;

impl Display for RecognizedProgram {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "laminar {VERSION}")?;
        for block in &self.blocks {
            let labelled = if let Cut::Layer(_) = block.cut { Cut::Layer(block.label) } else { block.cut };
            writeln!(f, "\n{labelled} {{")?;
            for statement in &block.statements {
                writeln!(f, "  {}", statement.text(&self.interner))?;
            }
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}

impl Declared {
    fn text(&self, names: &Interner) -> String {
        let rows = self.rows.map(|rows| format!("{rows}, ")).unwrap_or_default();
        format!("{}[{rows}{}]", names.resolve(self.name), self.cols)
    }
}

impl Statement {
    pub(crate) fn text(&self, names: &Interner) -> String {
        match self {
            Self::Input(declared) => format!("input {}", declared.text(names)),
            Self::State(declared, Sharing::Local) => format!("state {}", declared.text(names)),
            Self::State(declared, Sharing::Output) => format!("output state {}", declared.text(names)),
            Self::State(declared, Sharing::Input) => format!("input state {}", declared.text(names)),
            Self::Const(declared, None) => format!("const {}", declared.text(names)),
            Self::Const(declared, Some(values)) => format!("const {} = {values:?}", declared.text(names)),
            Self::Op { result, is_output, name, operands, attributes } => {
                let keyword = if *is_output { "output " } else { "" };
                let result = result.as_ref().map(|result| result.text(names) + " = ").unwrap_or_default();
                let operands = operands.iter().map(|name| names.resolve(*name).to_owned());
                format!("{keyword}{result}{}", call(name, operands, attributes))
            }
        }
    }
}

fn call(name: &str, operands: impl Iterator<Item = String>, attributes: &Map<String, Value>) -> String {
    let attributes = attributes.iter().map(|(key, value)| format!("{key}={}", attribute(value)));
    format!("{name}({})", operands.chain(attributes).collect::<Vec<_>>().join(", "))
}

fn attribute(value: &Value) -> String {
    match value {
        Value::String(word) => word.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(attribute).collect::<Vec<_>>().join(", ")),
        // A choice with attributes of its own, such as `linear(factor=8.0)`.
        Value::Object(choice) => {
            choice.iter().filter_map(|(name, inner)| Some(call(name, std::iter::empty(), inner.as_object()?))).collect()
        }
        other => other.to_string(),
    }
}
