//! Writes one step's WGSL. This is the back end's one match on the kind of op.
//!
//! A step's operands are called `a`, `b`, `c` and so on, and what it writes is `out`.

use std::fmt::Write;

use laminar_ir::{BoundStep, EngineError, HEAD_PAD, Mask, Merging, OpKind, OperandFormat, Reduction, Task, WriteRule};
use laminar_model::{HeadOrder, Pairing, Routing, Score, Temperature, Within};

use super::shader::{THREADS, Writer, kernels};

/// A thread of attention sums four columns.
const MAX_VALUE_WIDTH: usize = 4 * THREADS;
/// Stands in for a size that has no bound, and is more than any position.
const UNBOUNDED: usize = 1 << 30;

/// A literal for `x` as an f32. WGSL has none for an infinity.
fn float(x: f64) -> String {
    format!("{:e}f", (x as f32).clamp(f32::MIN, f32::MAX))
}

/// Sets each element of `out` to `value`, which may name its row `i` and its column `col`.
fn fill(value: &str) -> String {
    format!(
        "for (var n = thread; n < tile.count * out.width; n += THREADS) {{\n\
         let i = n / out.width;\n\
         let col = out.begin + n % out.width;\n\
         put(out, i, col, {value});\n\
         }}"
    )
}

/// The same, where `X` stands for the first operand's element.
fn map(value: &str) -> String {
    fill(&value.replace('X', "at(a, i, col)"))
}

fn reduction(Reduction { segment, parts, window, mask, .. }: Reduction) -> String {
    let window = window.unwrap_or(UNBOUNDED);
    let (name, window, group, max_summaries) = match mask {
        Mask::Causal => ("CAUSAL", window, 1, 0),
        Mask::Spans => ("SPANS", window, 1, 0),
        Mask::Bidirectional => ("BIDIRECTIONAL", window, 1, 0),
        Mask::Picked(picks) => ("PICKED", picks, 1, 0),
        Mask::Compressed(summaries) => ("COMPRESSED", summaries.window, summaries.group, summaries.max_count),
    };
    format!(
        "Reduction({segment}, {parts}, {name}, {}, {group}, {})",
        window.min(UNBOUNDED),
        max_summaries.min(UNBOUNDED)
    )
}

fn rotation(head: usize, offset: usize, dims: usize, pairing: Pairing) -> String {
    format!("Rotation({head}, {offset}, {dims}, {})", pairing == Pairing::Halves)
}

impl Writer<'_> {
    /// The statements of `step`.
    pub(super) fn step(&mut self, step: &BoundStep) -> Result<String, EngineError> {
        let mut text = String::new();
        for (name, operand) in ('a'..).zip(&step.operands) {
            _ = writeln!(text, "let {name} = {};", self.operand(operand));
        }
        let out = step.result.map_or("a".into(), |result| self.operand(&result));
        let body = match &step.task {
            Task::Op(_, kind) => self.op(step, kind)?,
            Task::Quantise => self.quantise(),
            Task::Round => self.rowwise("round_to_bf16(a, out);".into()),
            Task::AddParts => {
                let parts = step.operands[0].format.parts().expect("a certified sum reads partial sums");
                self.rowwise(fill(&format!("add_parts(a, {parts}, i, col)")))
            }
            Task::Sort => {
                let choices = step.operands[0].shape;
                self.size("SORTED_EXPERTS", choices.cols);
                self.own_floats += choices.cols;
                self.routed(format!("sort_choices(a, out, {});", choices.rows))
            }
            Task::Merge => self.merge(step),
        };
        Ok(format!("{text}let out = {out};\n{body}"))
    }

    fn op(&mut self, step: &BoundStep, kind: &OpKind) -> Result<String, EngineError> {
        let count = step.operands.len();
        let width = step.out().shape.cols;
        let shape = |operand: usize| step.operands[operand].shape;
        let cols = |operand: usize| shape(operand).cols;
        // The second operand may have one number for each head of the first.
        let second = || format!("at(b, i, col / {})", width / cols(1));
        let norm = |eps: f64, is_centred: bool| {
            let [gains, bias] = [(1, "b"), (2, "c")].map(|(n, name)| if n < count { name } else { "a" });
            let how = format!("{}, {}, {is_centred}, {}, {}", cols(1.min(count - 1)), float(eps), count > 1, count > 2);
            format!("norm(a, {gains}, {bias}, out, Norm({how}));")
        };
        Ok(match *kind {
            OpKind::Embed { part } => fill(&self.embedded(step, part.map_or(0, |(first, _)| first))),
            OpKind::Matmul { groups } => self.product(step, 1, "b", groups),
            OpKind::Experts {} if count == 3 => self.product(step, 2, "c", 1),
            OpKind::Experts {} => {
                let add_bias = fill(&format!("at(out, i, col) + at(d, 0, tile.expert * {width} + col)"));
                format!("{}\nbarrier();\n{add_bias}", self.product(step, 2, "c", 1))
            }
            OpKind::Norm { eps } => self.rowwise(norm(eps, false)),
            OpKind::LayerNorm { eps } => self.rowwise(norm(eps, true)),
            OpKind::Rope { head, dims, pairing, lag, offset, inverse, .. } => {
                let table = self.addresses.rotary_table(step).expect("RoPE has a table");
                let how = format!("{}, {}", rotation(head, offset, dims, pairing), lag.min(UNBOUNDED));
                let value = format!(
                    "rope(a, {}, {how}, {}, i, col)",
                    self.address(table),
                    if inverse { "-1.0" } else { "1.0" }
                );
                self.rowwise(fill(&value))
            }
            OpKind::Turn { head, dims, pairing } => self.rowwise(fill(&format!(
                "turn(a, b, {}, {}, i, col)",
                rotation(head, 0, dims, pairing),
                cols(1) / dims
            ))),
            OpKind::Append {} => {
                let OperandFormat::State(cache) = step.operands[0].format else { unreachable!("it is certified") };
                let (width, group) = cache.cache_row().expect("a certified append writes a cache");
                self.include(&[kernels!("kv_cache")]);
                format!("append(a, b, {width}, {group});")
            }
            OpKind::Attention { heads, kv_heads, scale, .. } => {
                self.attention(step, [heads, kv_heads], scale, (count == 4).then_some("d"), None)?
            }
            OpKind::SparseAttention { heads, kv_heads, scale } => {
                self.attention(step, [heads, kv_heads], scale, None, Some("d"))?
            }
            OpKind::CompressedAttention { heads, scale, .. } => {
                self.attention(step, [heads, 1], scale, Some("d"), (count == 5).then_some("e"))?
            }
            OpKind::Select { heads, top, group } => {
                self.use_scores(cols(1), 0);
                self.use_candidates();
                self.include(&[kernels!("select")]);
                let parts = reduction(self.stage.reduction.expect("a certified indexer writes partial results"));
                let weights = optional((count == 3).then_some("c"));
                format!("select_part(Indexer(b, {heads}, {top}, {group}, {parts}, {weights}), a, out);")
            }
            OpKind::Conv {} => {
                self.include(&[kernels!("rings")]);
                let value = format!("convolved(a, b, c, {}, {width}, i, col)", cols(1));
                format!("{}\nbarrier();\nkeep_in_ring(a, c, 0);", fill(&value))
            }
            OpKind::Compress { .. } => {
                self.include(&[kernels!("rings")]);
                let value = format!("compressed(a, b, c, d, {}, {}, {width}, i, col)", shape(2).rows, shape(3).rows);
                format!("{}\nbarrier();\nkeep_in_ring(a, d, 0);\nkeep_in_ring(b, d, {});", fill(&value), cols(0))
            }
            OpKind::Delta { key_heads, order, rule } => {
                let heads = cols(4);
                let sizes = [("KEY", cols(0) / key_heads), ("VALUE", width / heads), ("DECAYS", cols(3) / heads)];
                self.include(&[kernels!("delta")]);
                for (name, size) in sizes {
                    self.size(name, size);
                    self.own_floats += 2 * size;
                }
                let group = if order == HeadOrder::Tiled { 1 } else { heads / key_heads };
                format!("recur(Recurrence(a, b, c, d, e, f, {group}, {key_heads}, {}), out);", rule == WriteRule::Delta)
            }
            OpKind::Route(ref routing) => self.route(routing, width, count == 2),
            OpKind::Combine {} => self.routed(fill(&format!("combined(a, b, {}, i, col)", shape(1).rows))),
            OpKind::Add {} | OpKind::AddTo {} => map(&format!("X + {}", second())),
            OpKind::Mul {} | OpKind::MulBy {} => map(&format!("X * {}", second())),
            OpKind::Assign {} => fill(&second()),
            OpKind::Mix { streams } => {
                self.rowwise(fill(&format!("mix_streams(a, b, {streams}, {}, i, col)", cols(0) / streams)))
            }
            OpKind::Sinkhorn { streams, rounds, eps } => {
                self.rowwise(format!("sinkhorn(a, out, {streams}, {rounds}, {});", float(eps)))
            }
            OpKind::ScaleExperts {} => map("X * at(c, 0, tile.expert)"),
            OpKind::ScaleAdapters {} => {
                self.rowwise(map(&format!("X * at(c, 0, index_below(at(b, i, 0), {}) * {width} + col)", shape(2).rows)))
            }
            OpKind::Temper(Temperature { beta, period }) => {
                let periods = format!("f32(rows[tile.first + i].position / {})", period.min(UNBOUNDED));
                map(&format!("X * fma({}, log(1.0 + {periods}), 1.0)", float(beta)))
            }
            OpKind::Reorder {} => self.rowwise(fill(&format!("at(a, i, index_below(at(b, 0, col), {width}))"))),
            OpKind::ReorderExperts {} => {
                self.rowwise(fill(&format!("at(a, i, index_below(at(c, 0, tile.expert * {width} + col), {width}))")))
            }
            OpKind::Scale { by } => map(&format!("X * {}", float(by))),
            OpKind::Shift { by } => map(&format!("X + {}", float(by))),
            OpKind::Clamp { min, max } => {
                let raised = min.map_or("X".into(), |min| format!("at_least(X, {})", float(min)));
                map(&max.map_or(raised.clone(), |max| format!("at_most({raised}, {})", float(max))))
            }
            OpKind::Silu {} => map("X * logistic(X)"),
            OpKind::Gelu {} => map("gelu(X)"),
            OpKind::GeluErf {} => map("gelu_erf(X)"),
            OpKind::Sigmoid {} => map("logistic(X)"),
            OpKind::Softplus {} => map("softplus(X)"),
            OpKind::Relu {} => map("at_least(X, 0.0)"),
            OpKind::Tanh {} => map("hyperbolic_tangent(X)"),
            OpKind::Slice { start, .. } => fill(&format!("at(a, i, {start} + col)")),
            OpKind::Concat { heads } => {
                self.rowwise(fill(&format!("concat(a, b, {}, {}, i, col)", cols(0) / heads, cols(1) / heads)))
            }
            _ => return Err(EngineError::Device(format!("the op `{}` has no shader", kind.name()))),
        })
    }

    /// `statements`, which call the functions of `rowwise.wgsl`.
    fn rowwise(&mut self, statements: String) -> String {
        self.include(&[kernels!("rowwise")]);
        statements
    }

    /// The same for `route.wgsl`.
    fn routed(&mut self, statements: String) -> String {
        self.include(&[kernels!("route")]);
        self.size("SORTED_EXPERTS", 1);
        statements
    }

    fn route(&mut self, routing: &Routing, experts: usize, has_second: bool) -> String {
        let (groups, keep, best) = match routing.within {
            Some(Within::Groups { of, keep, best }) => (of, keep, best),
            _ => (1, 1, 1),
        };
        self.size("WORKSPACE", 2 * experts + groups);
        let score = match routing.score {
            Score::Softmax => "SOFTMAX",
            Score::Sigmoid => "SIGMOID",
            _ => "SQRT_SOFTPLUS",
        };
        let choice =
            format!("{experts}, {}, {score}, {}, {}", routing.top, has_second && !routing.listed, routing.listed);
        let router =
            format!("Router({choice}, {groups}, {keep}, {best}, {}, {})", routing.normalize, float(routing.scale));
        self.routed(format!("route({router}, a, {}, out);", if has_second { "b" } else { "a" }))
    }

    /// Includes the scoring of keys that are `key` wide, with room to stage values that are `value` wide too.
    fn use_scores(&mut self, key: usize, value: usize) {
        self.include(&[kernels!("kv_cache"), kernels!("scores"), kernels!("reduction")]);
        let staged = key.max(value).next_multiple_of(HEAD_PAD);
        self.size("KEY", key);
        self.size("STAGED", staged);
        self.own_floats += 4 * staged;
    }

    fn use_candidates(&mut self) {
        self.include(&[kernels!("candidates")]);
        // A count for each value of a byte, and one more.
        self.own_floats += 257;
    }

    /// `sinks` and `picks` name those operands.
    fn attention(
        &mut self,
        step: &BoundStep,
        [heads, kv_heads]: [usize; 2],
        scale: f64,
        sinks: Option<&str>,
        picks: Option<&str>,
    ) -> Result<String, EngineError> {
        let value = step.out().shape.cols / heads;
        if value > MAX_VALUE_WIDTH {
            let cause = format!("the width of a value is {value}, past the shaders' limit of {MAX_VALUE_WIDTH}");
            return Err(EngineError::Device(cause));
        }
        self.use_scores(step.operands[0].shape.cols / heads, value);
        self.include(&[kernels!("attention")]);
        self.size("VALUE", value);
        // Four weights and a slot for each thread.
        self.own_floats += 5 * THREADS;
        let parts = reduction(self.stage.reduction.expect("a certified attention writes partial results"));
        let rest = format!("{}, {parts}, {}, {}", float(scale), optional(sinks), optional(picks));
        Ok(format!("attend(Attention(b, c, {}, {rest}), a, out);", heads / kv_heads))
    }

    fn merge(&mut self, step: &BoundStep) -> String {
        let parts = step.operands[0].format.reduction().expect("a certified merge reads partial results");
        self.include(&[kernels!("reduction")]);
        let Merging::Highest(group) = parts.merging else {
            return fill(&format!("merged(a, {}, {}, i, col)", reduction(parts), parts.head));
        };
        let top = parts.head / group;
        self.use_candidates();
        self.size("WORKSPACE", top);
        format!("merge_candidates(a, out, {}, {top}, {group});", reduction(parts))
    }
}

/// Two fields of a struct: whether an operand is there, and its view.
fn optional(name: Option<&str>) -> String {
    format!("{}, {}", name.is_some(), name.unwrap_or("a"))
}
