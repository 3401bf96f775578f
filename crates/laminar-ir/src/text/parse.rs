//! Reads a program's text. `docs/program.md` gives the grammar.

use std::str::FromStr;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::scan::{Scanner, SpatialReject};
use super::syntax::{Block, Declared, Interner, RecognizedProgram, Sharing, Statement, Symbol, VERSION};
use crate::Cut;

/// Limits far above any model's needs, which bound the time and memory that a text can ask for.
const MAX_BYTES: usize = 64 << 20;
const MAX_BLOCKS: usize = 4098;
const MAX_STATEMENTS: usize = 512;
const MAX_ARGUMENTS: usize = 16;
const MAX_ITEMS: usize = 4096;

type Parsed<T> = Result<T, SpatialReject>;

impl FromStr for RecognizedProgram {
    type Err = SpatialReject;

    fn from_str(text: &str) -> Parsed<Self> {
        let mut parser = Parser { scanner: Scanner::new(text), interner: Interner::default() };
        if text.len() > MAX_BYTES {
            return parser.scanner.reject(format!("the text is longer than the limit of {MAX_BYTES} bytes"));
        }
        let blocks = parser.blocks()?;
        Ok(Self { interner: Arc::new(parser.interner), blocks })
    }
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    interner: Interner,
}

impl Parser<'_> {
    fn blocks(&mut self) -> Parsed<Vec<Arc<Block>>> {
        self.scanner.skip_lines();
        if self.scanner.word().ok() != Some("laminar") {
            return self.scanner.reject(format!("a program starts with `laminar {VERSION}`"));
        }
        if self.scanner.number::<u64>("the language's version")? != VERSION {
            return self
                .scanner
                .reject(format!("this release reads version {VERSION} of the language; upgrade Laminar"));
        }
        let mut blocks = Vec::<Arc<Block>>::new();
        let mut layers = 0;
        while self.scanner.end_line()? {
            let last = blocks.last().map(|block| block.cut);
            let (cut, label) = match self.scanner.word()? {
                "draft" => (self.draft_cut(last)?, 0),
                _ if last.is_some_and(|last| last == Cut::Head || last.step() == Cut::DraftStep) => {
                    return self.scanner.reject("only `draft layer` and `draft head` may follow the head");
                }
                _ if blocks.len() == MAX_BLOCKS => {
                    return self.scanner.reject(format!("there are more than {MAX_BLOCKS} blocks"));
                }
                "embedding" if last.is_some() => return self.scanner.reject("the embedding must come first"),
                "embedding" => (Cut::Embedding, 0),
                "layer" => (Cut::Layer(layers), self.scanner.number("the layer's number")?),
                "head" => (Cut::Head, 0),
                _ => return self.scanner.reject("expected `embedding`, `layer` or `head`"),
            };
            layers += usize::from(cut == Cut::Layer(layers));
            blocks.push(Arc::new(self.block(cut, label)?));
        }
        Ok(blocks)
    }

    /// Reads the word after `draft`, in a block that follows the cut `last`.
    fn draft_cut(&mut self, last: Option<Cut>) -> Parsed<Cut> {
        match (last, self.scanner.word()?) {
            (None | Some(Cut::Head), "layer") => Ok(Cut::DraftLayer),
            (None | Some(Cut::DraftLayer), "head") => Ok(Cut::DraftHead),
            _ => self.scanner.reject("`draft layer` follows the head, and `draft head` follows that"),
        }
    }

    fn block(&mut self, cut: Cut, label: usize) -> Parsed<Block> {
        let mut block = Block { cut, label, statements: Vec::new(), locations: Vec::new() };
        self.scanner.expect('{')?;
        loop {
            if !self.scanner.end_line()? {
                return self.scanner.reject(format!("the text ends before the `}}` of the {cut}"));
            }
            if self.scanner.take('}') {
                return Ok(block);
            }
            if block.statements.len() == MAX_STATEMENTS {
                return self.scanner.reject(format!("a block holds at most {MAX_STATEMENTS} statements"));
            }
            block.locations.push(self.scanner.location());
            block.statements.push(self.statement()?);
        }
    }

    fn statement(&mut self) -> Parsed<Statement> {
        let first = self.scanner.word()?;
        // A keyword counts only ahead of a name, so a tensor may be called `state` or `output`.
        if !self.scanner.at_word() {
            return if self.scanner.take('(') { self.op(None, false, first) } else { self.definition(first, false) };
        }
        match first {
            "state" => Ok(Statement::State(self.name_and_shape()?, Sharing::Local)),
            "const" => Ok(Statement::Const(self.name_and_shape()?, self.values()?)),
            "input" | "output" => {
                let name = self.scanner.word()?;
                let is_state = name == "state" && self.scanner.at_word();
                match (first, is_state) {
                    ("input", true) => Ok(Statement::State(self.name_and_shape()?, Sharing::Input)),
                    ("input", false) => Ok(Statement::Input(self.declared(name)?)),
                    (_, true) => Ok(Statement::State(self.name_and_shape()?, Sharing::Output)),
                    (_, false) => self.definition(name, true),
                }
            }
            _ => self.definition(first, false),
        }
    }

    /// The rest of a statement that defines the tensor `name` by an op.
    fn definition(&mut self, name: &str, is_output: bool) -> Parsed<Statement> {
        let result = self.declared(name)?;
        self.scanner.expect('=')?;
        let op = self.scanner.word()?;
        self.scanner.expect('(')?;
        self.op(Some(result), is_output, op)
    }

    /// The rest of the op `name`, after its `(`.
    fn op(&mut self, result: Option<Declared>, is_output: bool, name: &str) -> Parsed<Statement> {
        let (operands, attributes) = self.arguments(true)?;
        Ok(Statement::Op { result, is_output, name: name.into(), operands, attributes })
    }

    /// A constant's values, if the text gives them.
    fn values(&mut self) -> Parsed<Option<Arc<[f32]>>> {
        if !self.scanner.take('=') {
            return Ok(None);
        }
        self.scanner.expect('[')?;
        Ok(Some(self.list(']', usize::MAX, |parser| parser.scanner.number::<f32>("a number"))?.into()))
    }

    fn name_and_shape(&mut self) -> Parsed<Declared> {
        let name = self.scanner.word()?;
        self.declared(name)
    }

    fn declared(&mut self, name: &str) -> Parsed<Declared> {
        if !self.scanner.take('[') {
            return self.scanner.reject(format!("expected the shape of `{name}`, as in `{name}[64]`"));
        }
        let name = self.interner.intern(name);
        match self.list(']', 2, |parser| parser.scanner.number("a whole number"))?[..] {
            [cols] => Ok(Declared { name, rows: None, cols }),
            [rows, cols] => Ok(Declared { name, rows: Some(rows), cols }),
            _ => self.scanner.reject("a shape has one or two numbers"),
        }
    }

    /// Items between commas, up to `close`. They may run over several lines.
    fn list<T>(
        &mut self,
        close: char,
        max_items: usize,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        loop {
            self.scanner.skip_lines();
            if self.scanner.take(close) {
                return Ok(items);
            }
            if items.len() == max_items {
                return self.scanner.reject(format!("expected `{close}` after at most {max_items} items"));
            }
            items.push(item(self)?);
            let end = self.scanner.clone();
            self.scanner.skip_lines();
            if self.scanner.take(close) {
                return Ok(items);
            }
            if !self.scanner.take(',') {
                return end.reject_next(format!("expected `,` or `{close}`"));
            }
        }
    }

    /// What follows the `(` of an op, or of a choice within one, which takes attributes only and nests no further.
    fn arguments(&mut self, of_op: bool) -> Parsed<(Vec<Symbol>, Map<String, Value>)> {
        let mut operands = Vec::new();
        let mut attributes = Map::new();
        self.list(')', MAX_ARGUMENTS, |parser| {
            let name = parser.scanner.word()?;
            if attributes.contains_key(name) {
                return parser.scanner.reject(format!("`{name}` is given twice"));
            }
            if parser.scanner.take('=') {
                attributes.insert(name.into(), parser.value(of_op)?);
            } else if of_op && attributes.is_empty() {
                operands.push(parser.interner.intern(name));
            } else {
                return parser.scanner.reject("expected `=`: operands come before attributes");
            }
            Ok(())
        })?;
        Ok((operands, attributes))
    }

    fn value(&mut self, may_nest: bool) -> Parsed<Value> {
        if self.scanner.take('[') {
            return Ok(self.list(']', MAX_ITEMS, Self::number)?.into());
        }
        if !self.scanner.at_word() {
            return self.number();
        }
        match self.scanner.word()? {
            "true" => Ok(true.into()),
            "false" => Ok(false.into()),
            word if !self.scanner.take('(') => Ok(word.into()),
            word if may_nest => Ok(Map::from_iter([(word.into(), self.arguments(false)?.1.into())]).into()),
            _ => self.scanner.reject("attributes nest only one level deep"),
        }
    }

    fn number(&mut self) -> Parsed<Value> {
        if let Ok(whole) = self.scanner.clone().number::<u64>("") {
            return self.scanner.number::<u64>("").map(|_| whole.into());
        }
        self.scanner.number::<f64>("a number").map(Value::from)
    }
}
