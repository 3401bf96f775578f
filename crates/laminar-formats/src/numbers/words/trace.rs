//! A decoder as a list of operations, for the back ends that write source. It is found by running the decoder over words that write
//! down what is done to them.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Shl, Shr};

use super::{Word, WordBlock};
use crate::Format;

/// One operation of [`Word`]. Each defines a value, and a `usize` is the number of an earlier one unless its line says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Word` documents each")]
pub enum WordOp {
    Head,
    /// The block's word at this distance from the unit's first.
    Word(isize),
    Constant(u32),
    And(usize, u32),
    Or(usize, usize),
    Xor(usize, u32),
    Add(usize, u32),
    Mul(usize, u32),
    ShiftLeft(usize, u32),
    /// It keeps the sign.
    ShiftRight(usize, u32),
    Lookup(usize, [u8; 16]),
    /// The second is the number of a table.
    Gather(usize, usize),
    /// The second is the number of a table.
    GatherHalves(usize, usize),
    LowProducts(usize, u16),
    HighProducts(usize, u16),
    ToFloat(usize),
    WidenHalf(usize),
    Times(usize, usize),
}

/// What decodes one *unit* of 32 weights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// The operations, in order.
    pub ops: Vec<WordOp>,
    /// The values that are the codes of its [`WordGroup`](super::WordGroup).
    pub codes: [usize; 8],
    /// Those that are the scales.
    pub scales: [usize; 2],
    /// The one that is the min.
    pub min: usize,
}

/// What decodes the units of a block.
#[derive(Clone, Debug)]
pub struct Decoder {
    /// One for each unit; or one for all, where units differ only in where their words start.
    pub traces: Vec<Trace>,
    /// Unit `n`'s first word is the block's word `n * stride`.
    pub stride: usize,
    /// The tables that they gather from.
    pub tables: Vec<Vec<u32>>,
}

impl Format {
    /// Its decoder.
    ///
    /// # Panics
    ///
    /// If the format has no [`word_coding`](Self::word_coding).
    pub fn decoder(self) -> Decoder {
        let tables = RefCell::default();
        let trace = |unit: usize, first_word: usize| {
            let block = Block { ops: RefCell::default(), tables: &tables, first_word };
            let group = self.decode_group(&&block, unit);
            let codes = group.codes.map(|value| value.number);
            let scales = group.scales.map(|value| value.number);
            Trace { ops: block.ops.take(), codes, scales, min: group.min.number }
        };
        let mut traces = Vec::from_iter((0..self.block_len() / 32).map(|unit| trace(unit, 0)));
        let lowest_word = |trace: &Trace| {
            let words =
                trace.ops.iter().filter_map(|op| if let WordOp::Word(index) = op { Some(*index) } else { None });
            words.min().unwrap_or(0).unsigned_abs()
        };
        let mut stride = traces.get(1).map_or(0, |second| lowest_word(second).saturating_sub(lowest_word(&traces[0])));
        if (1..traces.len()).all(|unit| trace(unit, unit * stride) == traces[0]) {
            traces.truncate(1);
        } else {
            stride = 0;
        }
        Decoder { traces, stride, tables: tables.take() }
    }
}

struct Block<'a> {
    ops: RefCell<Vec<WordOp>>,
    tables: &'a RefCell<Vec<Vec<u32>>>,
    first_word: usize,
}

impl<'a> Block<'a> {
    fn define(&'a self, op: WordOp) -> Value<'a> {
        self.ops.borrow_mut().push(op);
        Value { block: self, number: self.ops.borrow().len() - 1 }
    }

    /// The number of the table that has these `entries`.
    fn table(&self, entries: Vec<u32>) -> usize {
        let mut tables = self.tables.borrow_mut();
        tables.iter().position(|known| *known == entries).unwrap_or_else(|| {
            tables.push(entries);
            tables.len() - 1
        })
    }
}

impl<'a> WordBlock for &'a Block<'a> {
    type Word = Value<'a>;

    fn head(&self) -> Value<'a> {
        self.define(WordOp::Head)
    }

    fn word(&self, index: usize) -> Value<'a> {
        self.define(WordOp::Word(index.cast_signed() - self.first_word.cast_signed()))
    }
}

#[derive(Clone, Copy)]
struct Value<'a> {
    block: &'a Block<'a>,
    number: usize,
}

macro_rules! operators {
    ($($operator:ident $method:ident => $op:ident;)*) => {$(
        impl $operator<u32> for Value<'_> {
            type Output = Self;

            fn $method(self, constant: u32) -> Self {
                self.block.define(WordOp::$op(self.number, constant))
            }
        }
    )*};
}

operators! {
    BitAnd bitand => And;
    BitXor bitxor => Xor;
    Add add => Add;
    Mul mul => Mul;
    Shl shl => ShiftLeft;
    Shr shr => ShiftRight;
}

impl BitOr for Value<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.block.define(WordOp::Or(self.number, other.number))
    }
}

impl Word for Value<'_> {
    fn constant(self, bits: u32) -> Self {
        self.block.define(WordOp::Constant(bits))
    }

    fn lookup(self, table: &[u8; 16]) -> Self {
        self.block.define(WordOp::Lookup(self.number, *table))
    }

    fn gather(self, table: &[u32]) -> Self {
        self.block.define(WordOp::Gather(self.number, self.block.table(table.to_vec())))
    }

    fn gather_halves(self, table: &[u16]) -> Self {
        let entries = table.iter().copied().map(u32::from).collect();
        self.block.define(WordOp::GatherHalves(self.number, self.block.table(entries)))
    }

    fn low_products(self, by: u16) -> Self {
        self.block.define(WordOp::LowProducts(self.number, by))
    }

    fn high_products(self, by: u16) -> Self {
        self.block.define(WordOp::HighProducts(self.number, by))
    }

    fn to_float(self) -> Self {
        self.block.define(WordOp::ToFloat(self.number))
    }

    fn widen_half(self) -> Self {
        self.block.define(WordOp::WidenHalf(self.number))
    }

    fn times(self, other: Self) -> Self {
        self.block.define(WordOp::Times(self.number, other.number))
    }
}
