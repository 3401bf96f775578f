//! A program's syntax tree.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::scan::Location;
use crate::Cut;

/// The version of the language that this release writes, on the first line of every text.
pub(super) const VERSION: u64 = 1;

/// A name in a program's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol(usize);

/// The names of a program's text.
#[derive(Clone, Debug, Default)]
pub struct Interner {
    names: Vec<Arc<str>>,
    symbols: HashMap<Arc<str>, Symbol>,
}

impl Interner {
    /// The symbol for `name`: the same one every time.
    pub fn intern(&mut self, name: &str) -> Symbol {
        self.symbols.get(name).copied().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            let symbol = Symbol(self.names.len());
            self.names.push(name.clone());
            self.symbols.insert(name, symbol);
            symbol
        })
    }

    /// The name of a symbol that this interner gave out.
    pub fn resolve(&self, symbol: Symbol) -> &str {
        &self.names[symbol.0]
    }
}

/// A program as its text has it: well formed, but not yet checked for sense. `Display` prints the text, and
/// `FromStr` parses one.
#[derive(Clone, Debug, Default)]
pub struct RecognizedProgram {
    pub(crate) interner: Arc<Interner>,
    pub(crate) blocks: Vec<Arc<Block>>,
}

/// The statements of one cut.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// A layer's cut counts its place among the layers.
    pub cut: Cut,
    /// A layer's number in the text, which is only a label: it stays when an earlier layer is dropped.
    pub label: usize,
    pub statements: Vec<Statement>,
    /// Where each statement starts, if the block was read from a text.
    pub locations: Vec<Location>,
}

/// A name and its shape as written: `[cols]` or `[rows, cols]`.
#[derive(Clone, Debug)]
pub(crate) struct Declared {
    pub name: Symbol,
    pub rows: Option<usize>,
    pub cols: usize,
}

/// Which layers see a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Local,
    Output,
    Input,
}

#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Input(Declared),
    /// A `state`. One that is an `output` is a KV cache that later layers may take as an `input`.
    State(Declared, Sharing),
    Const(Declared, Option<Arc<[f32]>>),
    Op {
        result: Option<Declared>,
        /// Whether the result is declared as an `output`.
        is_output: bool,
        name: String,
        operands: Vec<Symbol>,
        attributes: Map<String, Value>,
    },
}

impl RecognizedProgram {
    /// The names that the text uses.
    pub fn interner(&self) -> &Interner {
        &self.interner
    }

    /// The embedding, each layer, the head and the cuts of the draft step, as far as the text has them, in order.
    pub fn cuts(&self) -> impl Iterator<Item = Cut> {
        self.blocks.iter().map(|block| block.cut)
    }

    /// The part of the program that `cut` names.
    pub fn only(&self, cut: Cut) -> Self {
        let blocks = self.blocks.iter().filter(|block| cut.contains(block.cut));
        Self { interner: self.interner.clone(), blocks: blocks.cloned().collect() }
    }
}
