//! Writes a format's decoder of words as C++, by running it over words that write down what is done to them.

use std::cell::RefCell;
use std::fmt::{Display, Write};
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Shl, Shr};

use laminar_formats::{Format, Word, WordBlock, WordGroup};
use laminar_ir::PANEL;

/// Defines `FORMAT_Decoder`, as `Worded` in `words.cu` takes it, and any tables that it reads.
pub(super) fn decoder(format: Format) -> String {
    let units = format.block_len() / 32;
    let traces = Vec::from_iter((0..units).map(|unit| Trace::of(format, unit, 0)));
    let tables = &traces[0].tables;
    let signature = "WordGroup decode(const u32* words, u32 head, u32 unit)";

    // Where units differ only in where their words start, one short body serves all, and their loads can overlap.
    let stride = traces.get(1).map_or(0, |second| second.lowest_word.saturating_sub(traces[0].lowest_word));
    let is_like_first = |unit: usize| Trace::of(format, unit, unit * stride).body == traces[0].body;
    let function = if (1..units).all(is_like_first) {
        format!("INLINE {signature} {{\nwords += {} * unit;\n{}}}", PANEL * stride, traces[0].body)
    } else {
        let case = |(unit, trace): (usize, &Trace)| format!("if (unit == {unit}) {{\n{}}}\n", trace.body);
        format!("OUTLINE {signature} {{\n{}return {{}};\n}}", String::from_iter(traces.iter().enumerate().map(case)))
    };
    let table = |(n, entries)| format!("__device__ const u32 {format}_{n}[] = {{{entries}}};\n");
    let tables = String::from_iter(tables.iter().enumerate().map(table));
    format!("{tables}struct {format}_Decoder {{\nstatic {function}\n}};\n")
}

/// What decoding one unit does.
struct Trace {
    format: Format,
    /// Statements, each of which defines one value.
    body: String,
    values: usize,
    /// The entries of each table that it gathers from. Every unit of a format reads the same ones.
    tables: Vec<String>,
    lowest_word: usize,
}

impl Trace {
    /// That of `unit`, with words counted from `first_word`.
    fn of(format: Format, unit: usize, first_word: usize) -> Self {
        let trace =
            RefCell::new(Self { format, body: String::new(), values: 0, tables: Vec::new(), lowest_word: usize::MAX });
        let WordGroup { codes, scales: [low, high], min } =
            format.decode_group(&Block { trace: &trace, first_word }, unit);
        let codes = codes.map(|code| code.to_string()).join(", ");
        let last = format!("return {{{{{codes}}}, {{{low}, {high}}}, {min}}};\n");
        let mut trace = trace.into_inner();
        trace.body += &last;
        trace
    }
}

struct Block<'a> {
    trace: &'a RefCell<Trace>,
    first_word: usize,
}

impl<'a> WordBlock for Block<'a> {
    type Word = Value<'a>;

    fn head(&self) -> Value<'a> {
        Value::new(self.trace, "head")
    }

    fn word(&self, index: usize) -> Value<'a> {
        let lowest = self.trace.borrow().lowest_word.min(index);
        self.trace.borrow_mut().lowest_word = lowest;
        let offset = index.cast_signed() - self.first_word.cast_signed();
        Value::new(self.trace, format!("words[{PANEL} * {offset}]"))
    }
}

/// A variable of the C++.
#[derive(Clone, Copy)]
struct Value<'a> {
    trace: &'a RefCell<Trace>,
    number: usize,
}

impl<'a> Value<'a> {
    fn new(trace: &'a RefCell<Trace>, expression: impl Display) -> Self {
        let Trace { body, values, .. } = &mut *trace.borrow_mut();
        let value = Self { trace, number: *values };
        *values += 1;
        _ = writeln!(body, "u32 {value} = {expression};");
        value
    }

    fn next(self, expression: String) -> Self {
        Self::new(self.trace, expression)
    }

    /// The name of a table that has these `entries`.
    fn table(self, entries: impl Iterator<Item = u32>) -> String {
        let entries = String::from_iter(entries.map(|entry| format!("{entry:#x},")));
        let Trace { format, tables, .. } = &mut *self.trace.borrow_mut();
        let number = tables.iter().position(|known| *known == entries).unwrap_or_else(|| {
            tables.push(entries);
            tables.len() - 1
        });
        format!("{format}_{number}")
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "v{}", self.number)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident($type:ty) => $expression:literal;)*) => {$(
        impl<'a> $operator<$type> for Value<'a> {
            type Output = Self;

            fn $method(self, other: $type) -> Self {
                self.next(format!($expression, self, other))
            }
        }
    )*};
}

operators! {
    BitAnd bitand(u32) => "{} & {}u";
    BitOr bitor(Value<'a>) => "{} | {}";
    BitXor bitxor(u32) => "{} ^ {}u";
    Add add(u32) => "{} + {}u";
    Mul mul(u32) => "{} * {}u";
    Shl shl(u32) => "{} << {}";
    Shr shr(u32) => "int({}) >> {}";
}

impl Word for Value<'_> {
    fn constant(self, bits: u32) -> Self {
        self.next(format!("{bits}u"))
    }

    fn lookup(self, table: &[u8; 16]) -> Self {
        let words = bytemuck::cast::<_, [u32; 4]>(*table).map(|word| format!("{word}u"));
        self.next(format!("look_up({self}, {})", words.join(", ")))
    }

    fn gather(self, table: &[u32]) -> Self {
        let table = self.table(table.iter().copied());
        self.next(format!("gather({table}, {self})"))
    }

    fn gather_halves(self, table: &[u16]) -> Self {
        let table = self.table(table.iter().copied().map(u32::from));
        self.next(format!("gather({table}, {self}) | gather({table}, {self} >> 16) << 16"))
    }

    fn low_products(self, by: u16) -> Self {
        self.next(format!("low_products({self}, {by})"))
    }

    fn high_products(self, by: u16) -> Self {
        self.next(format!("high_products({self}, {by})"))
    }

    fn to_float(self) -> Self {
        self.next(format!("__float_as_uint(float(int({self})))"))
    }

    fn widen_half(self) -> Self {
        self.next(format!("__float_as_uint(half_to_float(u16({self})))"))
    }

    fn times(self, other: Self) -> Self {
        self.next(format!("__float_as_uint(__uint_as_float({self}) * __uint_as_float({other}))"))
    }
}
