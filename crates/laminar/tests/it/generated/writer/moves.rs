//! The moves that a block is made of. Each writes one op, or a few that belong together.

use super::{FIXTURE_MATRICES, HEAD_WIDTHS, Lent, MAX_POSITIONS, VOCAB, Value, WIDTHS, Writer};

pub(super) type Move = fn(&mut Writer);
/// What any block may do.
pub(super) const ROW_MOVES: [Move; 10] = [
    Writer::matmul,
    Writer::unary,
    Writer::binary,
    Writer::norm,
    Writer::slice,
    Writer::concat,
    Writer::mix,
    Writer::add_to,
    Writer::port,
    Writer::sinkhorn,
];
/// What only a layer may do.
pub(super) const LAYER_MOVES: [Move; 11] = [
    Writer::attention,
    Writer::latent_attention,
    Writer::conv,
    Writer::delta,
    Writer::experts,
    Writer::rope,
    Writer::embed,
    Writer::borrowing_attention,
    Writer::sparse_attention,
    Writer::compressed_attention,
    Writer::compress,
];

impl Writer {
    fn matmul(&mut self) {
        let x = self.any_value();
        let name = self.read(&x);
        if x.width == 64 && !self.one_in(3) {
            let (matrix, outputs) = self.pick(&FIXTURE_MATRICES);
            self.once(format!("const {matrix}[{outputs}, 64]"));
            self.define(outputs, None, format!("matmul({name}, {matrix})"));
            return;
        }
        let groups = self.pick(&[1, 1, 2, 3, 4]);
        let groups = if x.width.is_multiple_of(groups) { groups } else { 1 };
        let outputs = groups * self.pick(&WIDTHS[..WIDTHS.len() - groups + 1]);
        let matrix = self.matrix(outputs, x.width / groups);
        self.define(outputs, None, format!("matmul({name}, {matrix}, groups={groups})"));
    }

    pub(super) fn unary(&mut self) {
        let x = self.any_value();
        self.function_of(&x);
    }

    fn binary(&mut self) {
        let a = self.any_value();
        let b = self.second_operand(&a);
        let call = format!("{}({}, {b})", self.pick(&["add", "mul"]), self.read(&a));
        self.define(a.width, None, call);
    }

    fn add_to(&mut self) {
        let target = if self.one_in(2) { self.values[0].clone() } else { self.any_value() };
        let b = self.second_operand(&target);
        let is_input = self.declared.contains(&format!("input {}[{}]", target.name, target.width));
        if b != target.name && !is_input {
            // The residual stream must keep what the tokens gave it.
            let op = if target.name != "x" && self.turn.is_multiple_of(2) { "assign" } else { "add_to" };
            self.line(format!("{op}({}, {b})", target.name));
            if self.one_in(2) {
                let factors = self.constant(1, target.width, 1.0);
                self.line(format!("mul_by({}, {factors})", target.name));
            }
        }
    }

    fn norm(&mut self) {
        let x = self.any_value();
        self.norm_of(&x);
    }

    fn slice(&mut self) {
        let x = self.any_value();
        let start = self.below(x.width);
        let width = 1 + self.below(x.width - start);
        let call = format!("slice({}, start={start}, width={width})", self.read(&x));
        let x = self.define(width, None, call);
        if self.one_in(2) {
            let call = format!("reorder({}, {})", self.read(&x), self.order(1, width));
            self.define(width, None, call);
        }
    }

    fn concat(&mut self) {
        let a = self.any_value();
        let heads = self.divisor_of(a.width).min(if a.width.is_multiple_of(4) { 4 } else { 1 });
        let heads = if a.width.is_multiple_of(heads) { heads } else { 1 };
        let b_width = heads * self.pick(&HEAD_WIDTHS);
        let b = self.operand(b_width);
        let call = format!("concat({}, {b}, heads={heads})", self.read(&a));
        self.define(a.width + b_width, None, call);
    }

    fn mix(&mut self) {
        let x = self.any_value();
        let streams = self.pick(&Vec::from_iter((1..5).filter(|streams| x.width.is_multiple_of(*streams))));
        let sums = 1 + self.below(streams + 1);
        let weights = if self.one_in(2) {
            self.constant(1, sums * streams, 1.0)
        } else {
            let logits = self.operand(sums * streams);
            let weights = self.define(sums * streams, None, format!("sigmoid({logits})"));
            self.read(&weights)
        };
        let call = format!("mix({}, {weights}, streams={streams})", self.read(&x));
        self.define(x.width / streams * sums, None, call);
    }

    fn sinkhorn(&mut self) {
        let streams = self.pick(&[1, 3, 4]);
        let logits = self.operand(streams * streams);
        let call = format!("sinkhorn({logits}, streams={streams}, rounds={}, eps=0.01)", self.pick(&[1, 5]));
        self.define(streams * streams, None, call);
    }

    /// Gives an output, takes an input, or reads an earlier block's port.
    fn port(&mut self) {
        let x = self.any_value();
        let mut port = Value { name: self.name(), ..x.clone() };
        match self.below(3) {
            0 => {
                self.line(format!("output {}[{}] = tanh({})", port.name, x.width, x.name));
                self.ports.push(port.clone());
                self.values.push(port);
                return;
            }
            1 if !self.ports.is_empty() => port = self.pick(&self.ports.clone()),
            _ => self.ports.push(port.clone()),
        }
        if self.values.iter().all(|value| value.name != port.name) {
            self.once(format!("input {}[{}]", port.name, port.width));
            self.values.push(port.clone());
            self.unread.push(port);
        }
    }

    pub(super) fn embed(&mut self) {
        let (ids, rows) = self.pick(&[("tokens", VOCAB), ("positions", MAX_POSITIONS)]);
        let width = self.pick(&WIDTHS[..6]);
        self.once(format!("input {ids}[1]"));
        let table = self.constant(rows, width, 1.0);
        self.define(width, None, format!("embed({ids}, {table})"));
    }

    fn rope(&mut self) {
        let head = self.pick(&HEAD_WIDTHS);
        let width = head * self.pick(&[1, 3]);
        let x = self.operand(width);
        let dims = 2 * (1 + self.below(head / 2));
        let pairing = self.pick(&["halves", "neighbours"]);
        let which = format!("head={head}, dims={dims}, pairing={pairing}, offset={}", self.below(head - dims + 1));
        let attributes = format!("{which}, theta=100.0, lag={}, inverse={}", self.pick(&[0, 3]), self.one_in(2));
        let x = self.define(width, None, format!("rope({x}, {attributes})"));
        let sets = self.divisor_of(width / head);
        let by = self.operand(sets * dims);
        let call = format!("turn({}, {by}, head={head}, dims={dims}, pairing={pairing})", self.read(&x));
        let x = self.define(width, None, call);
        // A constant number, since rounding could take a computed one across a whole number.
        let call = format!("scale({}, by=0.0)", self.operand(1));
        let zero = self.define(1, None, call);
        let call = format!("shift({}, by={})", self.read(&zero), self.pick(&[-1.0, 1.5, 7.0]));
        let number = self.define(1, None, call);
        let call =
            format!("scale_adapters({}, {}, {})", self.read(&x), self.read(&number), self.constant(3, width, 1.0));
        let x = self.define(width, None, call);
        let call = format!("temper({}, beta=0.2, period={})", self.read(&x), self.pick(&[1, 9, 70]));
        self.define(width, None, call);
    }

    fn attention(&mut self) {
        let kv_heads = self.pick(&[1, 2]);
        let heads = kv_heads * self.pick(&[1, 2, 3]);
        let key = self.pick(&HEAD_WIDTHS);
        let value = self.pick(&HEAD_WIDTHS);
        let q = self.operand(heads * key);
        let keys = self.cache(kv_heads * key);
        let values = if key == value && self.one_in(2) { keys.clone() } else { self.cache(kv_heads * value) };
        let sinks = if self.one_in(3) { format!(", {}", self.constant(1, heads, 2.0)) } else { String::new() };
        let attributes = format!("heads={heads}, kv_heads={kv_heads}, scale=0.2{}", self.window());
        self.define(heads * value, None, format!("attention({q}, {keys}, {values}{sinks}, {attributes})"));
    }

    /// Reads the KV cache that the first layer lends.
    fn borrowing_attention(&mut self) {
        let Some(Lent { key, window, is_in_this_layer }) = self.lent else { return };
        if !is_in_this_layer {
            self.once(format!("input state lent[{}]", 2 * key));
        }
        let heads = self.pick(&[2, 6]);
        let q = self.operand(heads * key);
        self.define(
            heads * key,
            None,
            format!("attention({q}, lent, lent, heads={heads}, kv_heads=2, scale=0.2{window})"),
        );
    }

    pub(super) fn lend_cache(&mut self) {
        let key = self.pick(&HEAD_WIDTHS);
        let x = self.operand(2 * key);
        self.line(format!("output state lent[{}]", 2 * key));
        self.line(format!("append(lent, {x})"));
        self.lent = Some(Lent { key, window: self.window(), is_in_this_layer: true });
        self.borrowing_attention();
    }

    fn latent_attention(&mut self) {
        let heads = self.pick(&[1, 2, 5]);
        let key = self.pick(&[16, 40, 70]);
        let value = 1 + self.below(key);
        let q = self.operand(heads * key);
        let keys = self.cache(key);
        let values = self.name();
        self.line(format!("{values}[{value}] = slice({keys}, start=0, width={value})"));
        let attributes = format!("heads={heads}, kv_heads=1, scale=0.2{}", self.window());
        self.define(heads * value, None, format!("attention({q}, {keys}, {values}, {attributes})"));
    }

    /// Each token's own small whole numbers. An indexer's sums of them are exact in every format, so no rounding moves a pick, and
    /// they often tie.
    fn whole_numbers(&mut self, width: usize) -> String {
        let table = self.name();
        let values = Vec::from_iter((0..VOCAB * width).map(|_| self.below(5) as i32 - 2));
        self.once("input tokens[1]".into());
        self.line(format!("const {table}[{VOCAB}, {width}] = {values:?}"));
        let name = self.name();
        self.line(format!("{name}[{width}] = embed(tokens, {table})"));
        name
    }

    fn select(&mut self, (top, group): (usize, usize)) -> String {
        let heads = self.pick(&[1, 3, 14]);
        let key = self.pick(&HEAD_WIDTHS);
        let [q, k, weights] = [heads * key, key, heads].map(|width| self.whole_numbers(width));
        let weights = if self.one_in(3) { String::new() } else { format!(", {weights}") };
        let keys = self.state(1, key);
        self.line(format!("append({keys}, {k})"));
        let picks = self.name();
        let call = format!("select({q}, {keys}{weights}, heads={heads}, top={top}, group={group})");
        self.line(format!("{picks}[{}] = {call}", (top + 1) * group - 1));
        picks
    }

    fn sparse_attention(&mut self) {
        let sizes = self.pick(&[(1, 1), (66, 1), (5, 4), (23, 3), (1, 70)]);
        let picks = self.select(sizes);
        let kv_heads = self.pick(&[1, 2]);
        let heads = kv_heads * self.pick(&[1, 3]);
        let key = self.pick(&HEAD_WIDTHS);
        let value = self.pick(&HEAD_WIDTHS);
        let q = self.operand(heads * key);
        let keys = self.cache(kv_heads * key);
        let values = if key == value { keys.clone() } else { self.cache(kv_heads * value) };
        let attributes = format!("heads={heads}, kv_heads={kv_heads}, scale=0.2");
        self.define(heads * value, None, format!("sparse_attention({q}, {keys}, {values}, {picks}, {attributes})"));
    }

    fn compressed_attention(&mut self) {
        let (top, group) = self.pick(&[(5, 4), (66, 2), (23, 3), (1, 70)]);
        let picks = if self.one_in(2) { format!(", {}", self.select((top, group))) } else { String::new() };
        let heads = self.pick(&[1, 2, 5]);
        let key = self.pick(&HEAD_WIDTHS);
        let q = self.operand(heads * key);
        let operands =
            format!("{q}, {}, {}, {}{picks}", self.cache(key), self.cache(key), self.constant(1, heads, 2.0));
        let attributes = format!("heads={heads}, scale=0.2, window={}, group={group}", self.pick(&[1, 7, 70]));
        self.define(heads * key, None, format!("compressed_attention({operands}, {attributes})"));
    }

    fn compress(&mut self) {
        let width = self.pick(&HEAD_WIDTHS);
        let group = self.pick(&[1, 4, 20]);
        let groups = self.pick(&[1, 2]);
        let [values, gates] = [(); 2].map(|()| self.operand(groups * width));
        let bias = self.constant(group, groups * width, 1.0);
        let ring = self.state(groups * group, 2 * groups * width);
        self.define(width, None, format!("compress({values}, {gates}, {bias}, {ring}, overlap={})", groups == 2));
    }

    fn conv(&mut self) {
        let x = self.any_value();
        let count = self.pick(&[1, 2, 4, 20]);
        let taps = self.matrix(x.width, count);
        let ring = self.state(count, x.width);
        let call = format!("conv({}, {taps}, {ring})", self.read(&x));
        self.define(x.width, None, call);
    }

    fn delta(&mut self) {
        let key_heads = self.pick(&[1, 2]);
        let heads = key_heads * self.pick(&[1, 2]);
        let key = self.pick(&HEAD_WIDTHS[1..]);
        let width = heads * self.pick(&HEAD_WIDTHS);
        let [q, k, v] = [key_heads * key, key_heads * key, width].map(|width| self.operand(width));
        // The state stays bounded only if it decays, and if beta is from 0 to 1.
        let decays = self.pick(&[heads, heads * key]);
        let [rate, beta] = [decays, heads].map(|width| {
            let gate = self.operand(width);
            self.define(width, None, format!("sigmoid({gate})"))
        });
        let decay = self.define(decays, None, format!("scale({}, by=-0.5)", rate.name));
        let state = self.state(key, width);
        let operands = format!("{q}, {k}, {v}, {}, {}, {state}", self.read(&decay), self.read(&beta));
        let order = self.pick(&["grouped", "tiled"]);
        let rule = self.pick(&["delta", "additive"]);
        let y =
            self.define(width, None, format!("delta({operands}, key_heads={key_heads}, order={order}, rule={rule})"));
        // Nothing keeps the additive rule's sums small, so it is normed, as it is in models.
        let gains = self.constant(1, width, 1.5);
        let call = format!("norm({}, {gains}, eps=0.01)", self.read(&y));
        self.values.pop();
        self.define(width, None, call);
    }

    fn experts(&mut self) {
        // A block has one router.
        if !self.once("# experts".into()) {
            return;
        }
        let experts = self.pick(&[1, 4, 6]);
        let top = 1 + self.below(experts.min(3));
        let residual = self.values[0].clone();
        let logits = self.project(&residual, experts);
        let (second, choice) = match self.below(3) {
            // The list has repeats, and numbers that are no expert's.
            0 => (format!(", {}", self.whole_numbers(top)), ", listed=true"),
            1 => (format!(", {}", self.constant(1, experts, 0.1)), ""),
            _ => (String::new(), ""),
        };
        let has_groups = choice.is_empty() && experts == 6 && self.one_in(2);
        let choice = if has_groups { ", within=groups(of=3, keep=2, best=2)" } else { choice };
        let score = self.pick(&["softmax", "sigmoid", "sqrt_softplus"]);
        let scores = format!("score={score}, normalize={}", self.one_in(2));
        let picks = self.name();
        let call = format!("route({}{second}, top={top}, {scores}, scale=1.5{choice})", self.read(&logits));
        self.line(format!("{picks}[{top}, {experts}] = {call}"));

        let input = self.any_value();
        let call = format!("reorder_experts({}, {picks}, {})", self.read(&input), self.order(experts, input.width));
        let reordered = self.define(input.width, Some(top), call);
        let first = self.pick(&[input.clone(), reordered]);
        let mut y = self.expert_product(&first, &picks, experts, top);
        let call = format!("scale_experts({}, {picks}, {})", y.name, self.constant(experts, 1, 1.5));
        y = self.define(y.width, y.choices, call);
        for _ in 0..self.below(4) {
            y = match self.below(5) {
                0 => self.function_of(&y),
                1 => self.norm_of(&y),
                2 => self.expert_product(&y, &picks, experts, top),
                3 => {
                    let width = self.pick(&[y.width, 1]);
                    let call = format!("add({}, {})", y.name, self.constant(1, width, 1.0));
                    self.define(y.width, y.choices, call)
                }
                _ => {
                    let width = self.pick(&[y.width, 1]);
                    let matrix = self.matrix(experts * width, input.width);
                    let gate = self.define(width, y.choices, format!("experts({}, {picks}, {matrix})", input.name));
                    self.define(y.width, y.choices, format!("mul({}, {})", y.name, gate.name))
                }
            };
        }
        self.define(y.width, None, format!("combine({}, {picks})", y.name));
    }

    fn expert_product(&mut self, x: &Value, picks: &str, experts: usize, top: usize) -> Value {
        let width = self.pick(&WIDTHS[..8]);
        let matrix = self.matrix(experts * width, x.width);
        let bias = if self.one_in(2) { format!(", {}", self.constant(experts, width, 1.0)) } else { String::new() };
        let call = format!("experts({}, {picks}, {matrix}{bias})", self.read(x));
        self.define(width, Some(top), call)
    }
}
