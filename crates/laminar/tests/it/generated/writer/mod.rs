//! Writes a legal program from a seed: any op on any earlier values, at widths on both sides of every vector and panel.

mod moves;

use std::fmt::Write;

use self::moves::{LAYER_MOVES, Move, ROW_MOVES};

/// The token ids that every program takes.
pub const VOCAB: usize = 50;
/// The positions that a program with learned position embeddings takes.
pub const MAX_POSITIONS: usize = 300;

const WIDTHS: [usize; 10] = [1, 3, 16, 31, 32, 33, 64, 64, 96, 130];
const HEAD_WIDTHS: [usize; 5] = [2, 16, 24, 32, 40];
/// The `llama` fixture's matrices that take 64 inputs, with their outputs. Unlike a text's own, they can be quantised.
const FIXTURE_MATRICES: [(&str, usize); 3] = [("layer0.q", 64), ("layer1.k", 32), ("layer1.out", 64)];

/// The program of this seed, for the `llama` fixture.
pub fn program(seed: u64) -> String {
    let mut writer = Writer { state: seed, turn: 2 * seed as usize, text: "laminar 1\n".into(), ..Writer::default() };
    let width = writer.pick(&[24, 64, 64, 96]);
    writer.embedding(width);
    for layer in 0..2 {
        writer.layer(width, LAYER_MOVES[(2 * seed as usize + layer) % LAYER_MOVES.len()], seed % 4 == 3);
    }
    writer.head(width);
    writer.text
}

/// An activation in the block that is being written.
#[derive(Clone)]
struct Value {
    name: String,
    width: usize,
    /// For an activation of experts, how many each row chooses.
    choices: Option<usize>,
}

/// A KV cache of two heads that layers share.
#[derive(Clone, Copy)]
struct Lent {
    key: usize,
    window: &'static str,
    is_in_this_layer: bool,
}

#[derive(Default)]
struct Writer {
    lent: Option<Lent>,
    state: u64,
    /// Counts through the elementwise functions, so that a few seeds reach them all.
    turn: usize,
    text: String,
    names: usize,
    /// The block's activations so far. The residual stream is the first.
    values: Vec<Value>,
    /// Those that nothing has read yet.
    unread: Vec<Value>,
    /// The outputs of earlier blocks, and the program's inputs.
    ports: Vec<Value>,
    /// What the block has declared once already, and may not again.
    declared: Vec<String>,
}

/// Draws, and single statements.
impl Writer {
    /// SplitMix64.
    fn below(&mut self, end: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % end
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn line(&mut self, line: String) {
        writeln!(self.text, "  {line}").unwrap();
    }

    /// Writes a declaration, unless the block has it already. Says whether it was written.
    fn once(&mut self, line: String) -> bool {
        let is_new = !self.declared.contains(&line);
        if is_new {
            self.declared.push(line.clone());
            self.line(line);
        }
        is_new
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    /// A constant whose values lie within `size` of zero.
    fn constant(&mut self, rows: usize, cols: usize, size: f32) -> String {
        let name = self.name();
        let values = Vec::from_iter((0..rows * cols).map(|_| (self.below(255) as f32 - 127.0) / 127.0 * size));
        self.line(format!("const {name}[{rows}, {cols}] = {values:.3?}"));
        name
    }

    /// A matrix that keeps the size of its input.
    fn matrix(&mut self, rows: usize, cols: usize) -> String {
        self.constant(rows, cols, (3.0 / cols as f32).sqrt())
    }

    /// Columns for `reorder`, of which some are no whole numbers and some lie outside.
    fn order(&mut self, rows: usize, cols: usize) -> String {
        self.constant(rows, cols, 1.1 * cols as f32)
    }

    fn state(&mut self, rows: usize, cols: usize) -> String {
        let name = self.name();
        self.line(format!("state {name}[{rows}, {cols}]"));
        name
    }

    /// The name of `value`, which is about to be read.
    fn read(&mut self, value: &Value) -> String {
        self.unread.retain(|other| other.name != value.name);
        value.name.clone()
    }

    fn define(&mut self, width: usize, choices: Option<usize>, call: String) -> Value {
        let value = Value { name: self.name(), width, choices };
        self.line(format!("{}[{}, {width}] = {call}", value.name, choices.unwrap_or(1)));
        if choices.is_none() {
            self.values.push(value.clone());
            self.unread.push(value.clone());
        }
        value
    }

    /// Often the latest activation, since neighbours are what lowering fuses.
    fn any_value(&mut self) -> Value {
        let index = if self.one_in(2) { self.values.len() - 1 } else { self.below(self.values.len()) };
        self.values[index].clone()
    }

    fn project(&mut self, x: &Value, width: usize) -> Value {
        let matrix = self.matrix(width, x.width);
        let x = self.read(x);
        self.define(width, None, format!("matmul({x}, {matrix})"))
    }

    /// An activation of this width: one that the block has, or a projection.
    fn value_of_width(&mut self, width: usize) -> Value {
        let known = Vec::from_iter(self.values.iter().filter(|value| value.width == width).cloned());
        if !known.is_empty() && self.one_in(2) {
            return self.pick(&known);
        }
        let x = self.any_value();
        self.project(&x, width)
    }

    fn operand(&mut self, width: usize) -> String {
        let value = self.value_of_width(width);
        self.read(&value)
    }

    /// The second operand of `add`, `mul` or `add_to`: as wide as `a` or with a number for each of its heads, and an activation or a constant.
    fn second_operand(&mut self, a: &Value) -> String {
        let heads = self.divisor_of(a.width);
        let width = self.pick(&[a.width, heads, 1]);
        if self.one_in(2) { self.constant(1, width, 1.0) } else { self.operand(width) }
    }

    fn function_of(&mut self, x: &Value) -> Value {
        const CALLS: [&str; 10] = [
            "silu(X)",
            "gelu_erf(X)",
            "gelu(X)",
            "sigmoid(X)",
            "softplus(X)",
            "relu(X)",
            "tanh(X)",
            "scale(X, by=-0.7)",
            "shift(X, by=0.4)",
            "clamp(X, min=-0.5, max=0.8)",
        ];
        self.turn += 1;
        let call = CALLS[self.turn % CALLS.len()].replace('X', &self.read(x));
        self.define(x.width, x.choices, call)
    }

    fn norm_of(&mut self, x: &Value) -> Value {
        let span = self.divisor_of(x.width);
        let gains = self.constant(1, span, 1.5);
        let name = self.read(x);
        let call = match self.below(4) {
            0 => format!("norm({name}, {gains}, eps=0.01)"),
            2 => format!("norm({name}, eps=0.01)"),
            1 => format!("layer_norm({name}, {gains}, eps=0.01)"),
            _ => format!("layer_norm({name}, {gains}, {}, eps=0.01)", self.constant(1, span, 1.0)),
        };
        self.define(x.width, x.choices, call)
    }

    fn divisor_of(&mut self, number: usize) -> usize {
        self.pick(&Vec::from_iter((1..=number).filter(|divisor| number.is_multiple_of(*divisor))))
    }

    /// Stores an activation of this width in a new KV cache.
    fn cache(&mut self, width: usize) -> String {
        let x = self.operand(width);
        let cache = self.state(1, width);
        self.line(format!("append({cache}, {x})"));
        cache
    }

    fn window(&mut self) -> &'static str {
        self.pick(&["", "", ", window=1", ", window=7", ", window=70"])
    }
}

/// The blocks.
impl Writer {
    fn open(&mut self, block: &str, width: usize) {
        writeln!(self.text, "{block} {{").unwrap();
        self.values = vec![Value { name: "x".into(), width, choices: None }];
        self.unread.clear();
        self.declared.clear();
    }

    fn moves(&mut self, count: usize, in_layer: bool) {
        for _ in 0..count {
            let step = if in_layer && self.one_in(5) { self.pick(&LAYER_MOVES) } else { self.pick(&ROW_MOVES) };
            step(self);
        }
    }

    /// Adds nearly all that is unread to the residual stream, so that a wrong value anywhere reaches the logits.
    fn fold_unread(&mut self) {
        let width = self.values[0].width;
        while let Some(value) = self.unread.pop() {
            if !self.one_in(10) {
                let fitted = if [1, width].contains(&value.width) { value } else { self.project(&value, width) };
                let name = self.read(&fitted);
                self.line(format!("add_to(x, {name})"));
            }
        }
    }

    fn embedding(&mut self, width: usize) {
        self.open("embedding", width);
        self.once("input tokens[1]".into());
        let table = self.constant(VOCAB, width, 1.5);
        self.line(format!("x[{width}] = embed(tokens, {table})"));
        if self.one_in(2) {
            self.embed();
            self.moves(2, false);
        }
        self.fold_unread();
        self.text += "}\n";
    }

    fn layer(&mut self, width: usize, centre: Move, lends: bool) {
        self.open("layer 0", width);
        self.line(format!("input x[{width}]"));
        match &mut self.lent {
            Some(lent) => lent.is_in_this_layer = false,
            None if lends => self.lend_cache(),
            None => {}
        }
        self.moves(4, true);
        centre(self);
        self.unary();
        self.moves(4, true);
        self.fold_unread();
        self.text += "}\n";
    }

    fn head(&mut self, width: usize) {
        self.open("head", width);
        self.line(format!("input x[{width}]"));
        self.moves(3, false);
        self.fold_unread();
        let matrix = self.matrix(VOCAB, width);
        self.line(format!("logits[{VOCAB}] = matmul(x, {matrix})"));
        self.text += "}\n";
    }
}
