//! Writes a program's CUDA source: the kernels' files, then one function for each distinct step.
//!
//! Shapes and formats are compiled in. Addresses and tilings are in tables, so one compiled source serves any context,
//! number of sequences or size of pass.

use std::fmt::Write;

use laminar_ir::{
    BoundStage, BoundStep, CacheFormat, EngineNumerics, HEAD_PAD, MAX_TENTATIVE, Mask, Merging, OpKind, OperandFormat,
    PAGE_TOKENS, StateFormat, Summaries, Task, WriteRule,
};
use laminar_model::{HeadOrder, Pairing, Temperature, Within};
use laminar_runtime::CANDIDATE_MARGIN;

use super::formats::define;
use super::method::Method;
use super::tables::{MAX_CANDIDATES, MAX_WAITS, NOT_FINITE, max_operands, max_steps};
use crate::gpu::GpuError;

const FILES: [&str; 18] = [
    include_str!("../../kernels/hardware.cu"),
    include_str!("../../kernels/tile.cu"),
    include_str!("../../kernels/fragments.cu"),
    include_str!("../../kernels/formats/floats.cu"),
    include_str!("../../kernels/formats/coded.cu"),
    include_str!("../../kernels/formats/words.cu"),
    include_str!("../../kernels/tensor_cores.cu"),
    include_str!("../../kernels/rowwise.cu"),
    include_str!("../../kernels/matmul.cu"),
    include_str!("../../kernels/kv_cache.cu"),
    include_str!("../../kernels/attention.cu"),
    include_str!("../../kernels/flash.cu"),
    include_str!("../../kernels/select.cu"),
    include_str!("../../kernels/delta.cu"),
    include_str!("../../kernels/route.cu"),
    include_str!("../../kernels/exchange.cu"),
    include_str!("../../kernels/picks.cu"),
    include_str!("../../kernels/launch.cu"),
];

/// A look at a counter takes about half a microsecond, so a block waits for some tens of seconds.
const MAX_SPINS: u32 = 1 << 26;
/// The shared memory of a block of `run_stages`. Each GPU of compute capability 8.0 or later allows 99 KiB.
pub(crate) const WORKSPACE_BYTES: usize = 72 << 10;
/// What a block's shared memory has room for.
const MAX_KEY_WIDTH: usize = 1024;
const MAX_VALUE_WIDTH: usize = 512;
const MAX_EXPERTS: usize = 2048;
const MAX_INDEXER_QUERIES: usize = 8192;
const MAX_PICKS: usize = 4096;

/// A program's source.
pub(crate) struct Source {
    pub text: String,
    /// For each step of each stage, the number `n` of its function `step_n`.
    pub functions: Vec<Vec<usize>>,
}

impl Source {
    pub fn of(stages: &[BoundStage], methods: &[Method], numerics: EngineNumerics) -> Result<Self, GpuError> {
        let mut calls = Vec::new();
        let mut functions = Vec::new();
        for (stage, method) in stages.iter().zip(methods) {
            let mut of_stage = Vec::new();
            for step in &stage.steps {
                let call = call(stage, step, *method, numerics)?;
                let function = calls.iter().position(|known| *known == call).unwrap_or(calls.len());
                if function == calls.len() {
                    calls.push(call);
                }
                of_stage.push(function);
            }
            functions.push(of_stage);
        }
        let max_steps = max_steps(stages);
        let max_operands = max_operands(stages);
        let operands = stages.iter().flat_map(|stage| &stage.steps).flat_map(|step| &step.operands);
        let mut formats: Vec<_> = operands
            .filter(|operand| matches!(operand.format, OperandFormat::Panels(_)))
            .map(|matrix| matrix.weight_format)
            .collect();
        formats.sort();
        formats.dedup();

        let mut text = format!(
            "constexpr unsigned MAX_STEPS = {max_steps}, MAX_OPERANDS = {max_operands};\n\
             constexpr unsigned MAX_WAITS = {MAX_WAITS}, MAX_SPINS = {MAX_SPINS};\n\
             constexpr unsigned MAX_TENTATIVE = {MAX_TENTATIVE}, PAGE_TOKENS = {PAGE_TOKENS};\n\
             constexpr unsigned WORKSPACE_BYTES = {WORKSPACE_BYTES}, NOT_FINITE = {NOT_FINITE}u;\n\
             constexpr unsigned MAX_CANDIDATES = {MAX_CANDIDATES};\n\
             constexpr float CANDIDATE_MARGIN = {CANDIDATE_MARGIN:e}f;\n\n{}\n",
            FILES.join("\n")
        );
        text.extend(formats.into_iter().map(define));
        let mut cases = String::new();
        for (n, call) in calls.iter().enumerate() {
            _ = writeln!(text, "OUTLINE void step_{n}(u32 first) {{ {call}; }}");
            _ = writeln!(cases, "    case {n}: return step_{n}(step.first_operand);");
        }
        _ = writeln!(text, "INLINE void run_step(Step step) {{\n    switch (step.function) {{\n{cases}    }}\n}}");
        Ok(Self { text, functions })
    }
}

/// A literal of C++ for `x` as an f32.
fn float(x: f64) -> String {
    match x as f32 {
        x if x.is_finite() => format!("{x:e}f"),
        x => format!("__uint_as_float({:#x}u)", x.to_bits()),
    }
}

/// The last arguments of compressed attention and of its merge.
fn compressed_mask(Summaries { window, group, max_count }: Summaries) -> String {
    format!("{window}, Mask::Compressed, Summaries{{{group}, {}}}", max_count.min(1 << 30))
}

fn check_limit(what: &str, found: usize, limit: usize) -> Result<(), GpuError> {
    if found > limit {
        return Err(GpuError::Unusable(format!("{what} is {found}, past the CUDA kernels' limit of {limit}")));
    }
    Ok(())
}

/// The call of a step's kernel. This is the back end's one match on the kind of op.
fn call(stage: &BoundStage, step: &BoundStep, method: Method, numerics: EngineNumerics) -> Result<String, GpuError> {
    let args = "tile, stage.operands + first";
    let of = &step.operands;
    let window_or_all = |window: Option<usize>| window.unwrap_or(usize::MAX).min(1 << 30);
    let kind = match &step.task {
        Task::Op(_, kind) => kind,
        Task::Quantise => return Ok(format!("quantise({args})")),
        Task::Round => return Ok(format!("round_to_bf16({args})")),
        Task::AddParts => {
            let parts = of[0].format.parts().expect("a certified sum reads partial sums");
            return Ok(format!("add_parts<{parts}>({args})"));
        }
        Task::Sort => return Ok(format!("sort_choices<{}, {}>({args})", of[0].shape.cols, of[0].shape.rows)),
        Task::Merge => {
            let reduction = of[0].format.reduction().expect("a certified merge reads partial results");
            let head = reduction.head;
            return Ok(match (reduction.merging, reduction.mask) {
                (Merging::Highest(group), _) => format!("merge_candidates<{}, {group}>({args})", head / group),
                (_, Mask::Picked(picks)) => format!("merge<{head}>({args}, {picks}, Mask::Picked)"),
                (_, Mask::Compressed(summaries)) => format!("merge<{head}>({args}, {})", compressed_mask(summaries)),
                (_, mask) => format!("merge<{head}>({args}, {}, Mask::{mask:?})", window_or_all(reduction.window)),
            });
        }
    };
    let width = step.out().shape.cols;
    let cols = |operand: usize| of[operand].shape.cols;
    let product = |matrix: usize| {
        let held = match of[0].format {
            OperandFormat::Blocks => "AS_BLOCKS",
            OperandFormat::Bf16 => "AS_BF16",
            _ => "AS_F32",
        };
        let depth = cols(matrix) / stage.max_parts;
        format!("{}, {depth}, {held}, {}", of[matrix].weight_format, method.takes_tensor_cores(step))
    };
    let map = |value: &str| format!("map({args}, [](float x) {{ return {value}; }})");
    let zip = |value: &str| {
        let is_in_place = step.result.is_none();
        format!("zip<{}>({args}, {is_in_place}, [](float a, float b) {{ return {value}; }})", width / cols(1))
    };
    let head_widths = |heads: usize| {
        check_limit("the width of a key", cols(0) / heads, MAX_KEY_WIDTH)?;
        check_limit("the width of a value", width / heads, MAX_VALUE_WIDTH)?;
        Ok::<_, GpuError>([cols(0) / heads, width / heads])
    };
    let cache = match numerics.cache {
        CacheFormat::F32 => "CACHE_F32",
        CacheFormat::F16 => "CACHE_F16",
        CacheFormat::Int8 => "CACHE_INT8",
        _ => "CACHE_HADAMARD",
    };
    Ok(match (kind, of[0].format) {
        (OpKind::Embed { part }, ids) => {
            let by_position = ids == OperandFormat::Positions;
            let lowest = part.map_or(0, |(first, _)| first);
            format!("embed<{}, {width}, {by_position}>({args}, {lowest})", of[1].weight_format)
        }
        // The runner launches the kernels of `exchange.cu` in place of these.
        _ if kind.is_collective() => String::new(),
        (OpKind::Matmul { groups }, _) => format!("matmul<{}>({args}, {groups})", product(1)),
        (OpKind::Experts {}, _) => format!("experts<{}, {}>({args})", product(2), of.len() == 4),
        (OpKind::Norm { eps }, _) => {
            format!("norm<{}, false, {}, false>({args}, {})", cols(of.len() - 1), of.len() == 2, float(*eps))
        }
        (OpKind::LayerNorm { eps }, _) => {
            format!("norm<{}, true, true, {}>({args}, {})", cols(1), of.len() == 3, float(*eps))
        }
        (OpKind::Turn { head, dims, pairing }, _) => {
            let sets = step.operands[1].shape.cols / dims;
            format!("turn<{head}, {dims}, {sets}, {}>({args})", *pairing == Pairing::Halves)
        }
        (OpKind::ScaleAdapters {}, _) => format!("scale_adapters({args}, {})", step.operands[2].shape.rows),
        (OpKind::Rope { head, dims, pairing, lag, offset, inverse, .. }, _) => {
            format!(
                "rope<{head}, {offset}, {dims}, {}, {inverse}>({args}, {})",
                *pairing == Pairing::Halves,
                lag.min(&(1 << 30))
            )
        }
        (OpKind::Append {}, OperandFormat::State(kind)) => {
            let (width, group) = kind.cache_row().expect("a certified append writes a cache");
            format!("append<{cache}, {width}, {group}>({args})")
        }
        (&OpKind::Attention { heads, kv_heads, scale, window, .. }, _) => {
            let mask = step.out().format.reduction().expect("a certified attention writes partial results").mask;
            let [key, value] = head_widths(heads)?;
            let window = window_or_all(window);
            let sinks = of.len() == 4;
            let group = heads / kv_heads;
            let rest = format!("{sinks}>({args}, {group}, {}, {window}, Mask::{mask:?})", float(scale));
            match (method, of[1].state, of[2].state) {
                (Method::FlashAttention { .. }, Some(keys), Some(values)) => {
                    format!("flash_attention<{cache}, {key}, {value}, {}, {}, {rest}", keys.row, values.row)
                }
                _ => format!("attention<{cache}, {key}, {value}, {rest}"),
            }
        }
        (&OpKind::SparseAttention { heads, kv_heads, scale }, _) => {
            let [key, value] = head_widths(heads)?;
            let rest = format!("{}, {}, {}, Mask::Picked", heads / kv_heads, float(scale), cols(3));
            format!("attention<{cache}, {key}, {value}, false, true>({args}, {rest})")
        }
        (&OpKind::CompressedAttention { heads, scale, window, group }, _) => {
            let [key, value] = head_widths(heads)?;
            let max_count = of.get(4).map_or(usize::MAX, |picks| picks.shape.cols / group);
            let rest =
                format!("{heads}, {}, {}", float(scale), compressed_mask(Summaries { window, group, max_count }));
            format!("attention<{cache}, {key}, {value}, true, {}, {group}>({args}, {rest})", of.len() == 5)
        }
        (OpKind::Compress { .. }, _) => format!("compress<{}, {}>({args})", of[2].shape.rows, of[3].shape.rows),
        (OpKind::Sinkhorn { streams, rounds, eps }, _) => {
            format!("sinkhorn<{streams}>({args}, {rounds}, {})", float(*eps))
        }
        (&OpKind::Select { heads, top, group }, _) => {
            let key = cols(1);
            check_limit(
                "the width of an indexer's queries",
                heads * key.next_multiple_of(HEAD_PAD),
                MAX_INDEXER_QUERIES,
            )?;
            check_limit("the number of an indexer's picks", top, MAX_PICKS)?;
            format!("select_part<{cache}, {heads}, {key}, {top}, {group}, {}>({args})", of.len() == 3)
        }
        (OpKind::Conv {}, _) => format!("conv<{}>({args})", cols(1)),
        (OpKind::Delta { key_heads, order, rule }, _) => {
            let heads = cols(4);
            let sizes = format!("{}, {}, {}", cols(0) / key_heads, width / heads, cols(3) / heads);
            let is_delta = *rule == WriteRule::Delta;
            let half = numerics.state == StateFormat::F16;
            let tiled = *order == HeadOrder::Tiled;
            format!("delta<{sizes}, {is_delta}, {half}>({args}, {}, {key_heads}, {tiled})", heads / key_heads)
        }
        (OpKind::Route(routing), _) => {
            check_limit("the number of experts", width, MAX_EXPERTS)?;
            let groups = match routing.within {
                Some(Within::Groups { of, keep, best }) => format!("{of}, {keep}, {best}"),
                _ => "1, 1, 1".into(),
            };
            let is_corrected = of.len() == 2 && !routing.listed;
            let choice =
                format!("{width}, {}, Score::{:?}, {is_corrected}, {}", routing.top, routing.score, routing.listed);
            format!("route<{choice}, {groups}>({args}, {}, {})", routing.normalize, float(routing.scale))
        }
        (OpKind::Combine {}, _) => format!("combine<{}, {}>({args})", cols(1), of[1].shape.rows),
        (OpKind::Add {} | OpKind::AddTo {}, _) => zip("a + b"),
        (OpKind::Mul {} | OpKind::MulBy {}, _) => zip("a * b"),
        (OpKind::Assign {}, _) => zip("b"),
        (OpKind::Mix { streams }, _) => format!("mix<{streams}, {}>({args})", cols(0) / streams),
        (OpKind::ScaleExperts {}, _) => format!("scale_experts({args})"),
        (OpKind::Temper(Temperature { beta, period }), _) => {
            format!("temper({args}, {}, {})", float(*beta), period.min(&(1 << 30)))
        }
        (OpKind::Reorder {} | OpKind::ReorderExperts {}, _) => format!("reorder<{width}, {}>({args})", of.len() == 3),
        (OpKind::Scale { by }, _) => map(&format!("x * {}", float(*by))),
        (OpKind::Shift { by }, _) => map(&format!("x + {}", float(*by))),
        (OpKind::Clamp { min, max }, _) => map(&format!(
            "clamp(x, {}, {})",
            float(min.unwrap_or(f64::NEG_INFINITY)),
            float(max.unwrap_or(f64::INFINITY))
        )),
        (OpKind::Silu {}, _) => map("x * logistic(x)"),
        (OpKind::Gelu {}, _) => map("gelu(x)"),
        (OpKind::GeluErf {}, _) => map("gelu_erf(x)"),
        (OpKind::Sigmoid {}, _) => map("logistic(x)"),
        (OpKind::Softplus {}, _) => map("softplus(x)"),
        (OpKind::Relu {}, _) => map("x < 0 ? 0.0f : x"),
        (OpKind::Tanh {}, _) => map("tanhf(x)"),
        (OpKind::Slice { start, .. }, _) => format!("slice({args}, {start})"),
        (OpKind::Concat { heads }, _) => format!("concat<{}, {}>({args})", cols(0) / heads, cols(1) / heads),
        _ => return Err(GpuError::Unusable(format!("the op `{}` has no CUDA kernel", kind.name()))),
    })
}
