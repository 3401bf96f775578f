//! The one place where the CPU back end matches on an op: it chooses each step's kernel, at load.

use laminar_ir::{EngineError, EngineNumerics, GraphError, OpKind, Task};

use super::{
    attention, compress, conv, copies, delta, elementwise, embed, for_gpus, kv_cache, matmul, moe, norm, quantise,
    rope, sinkhorn,
};
use crate::simd::Simd;
use crate::views::Views;

/// Runs one step over one tile. It holds its op's attributes and its instruction set.
pub(crate) type Kernel = Box<dyn Fn(Views) + Send + Sync>;

/// The kernel that does `task` with the instructions of `s`.
pub(crate) fn choose<S: Simd>(s: S, task: &Task, numerics: EngineNumerics) -> Result<Kernel, EngineError> {
    let op = match task {
        Task::Op(_, op) => op,
        Task::Quantise => return Ok(Box::new(move |views| quantise::quantise(s, views))),
        Task::Round => return Ok(Box::new(for_gpus::round)),
        Task::AddParts => return Ok(Box::new(for_gpus::add_parts)),
        Task::Sort => return Ok(Box::new(moe::sort)),
        Task::Merge => return Ok(Box::new(move |views| attention::merge(s, views))),
    };
    Ok(match *op {
        OpKind::Embed { part } => Box::new(move |views| embed::embed(s, views, part.map_or(0, |(first, _)| first))),
        OpKind::Matmul { groups } => Box::new(move |views| matmul::matmul(s, views, groups)),
        OpKind::Norm { eps } => Box::new(move |views| norm::rms_norm(s, views, eps as f32)),
        OpKind::LayerNorm { eps } => Box::new(move |views| norm::layer_norm(s, views, eps as f32)),
        OpKind::Rope { head, dims, pairing, lag, offset, inverse, .. } => {
            let rotation = rope::Rotation { pairing, offset, sign: if inverse { -1.0 } else { 1.0 } };
            Box::new(move |views| rope::rope(s, views, head, dims, lag, rotation))
        }
        OpKind::Turn { head, dims, pairing } => Box::new(move |views| rope::turn(s, views, head, dims, pairing)),
        OpKind::Temper(temperature) => Box::new(move |views| elementwise::temper(s, views, temperature)),
        OpKind::Append {} => Box::new(move |views| kv_cache::append(s, views, numerics.cache)),
        OpKind::Attention { heads, scale, .. } => {
            Box::new(move |views| attention::attention(s, views, numerics.cache, heads, scale as f32))
        }
        OpKind::SparseAttention { heads, scale, .. } => {
            let queries = attention::Queries { format: numerics.cache, heads, scale: scale as f32 };
            Box::new(move |views| attention::sparse_attention(s, views, queries))
        }
        OpKind::CompressedAttention { heads, scale, window, group } => {
            let queries = attention::Queries { format: numerics.cache, heads, scale: scale as f32 };
            Box::new(move |views| attention::compressed_attention(s, views, queries, window, group))
        }
        OpKind::Compress { .. } => Box::new(move |views| compress::compress(s, views)),
        OpKind::Select { top, group, .. } => {
            Box::new(move |views| attention::select(s, views, numerics.cache, top, group))
        }
        OpKind::Conv {} => Box::new(move |views| conv::conv(s, views)),
        OpKind::Delta { key_heads, order, rule } => {
            Box::new(move |views| delta::delta(s, views, numerics.state, key_heads, order, rule))
        }
        OpKind::Route(routing) => Box::new(move |views| moe::route(s, views, routing)),
        OpKind::Experts {} => Box::new(move |views| matmul::experts(s, views)),
        OpKind::ScaleExperts {} => Box::new(move |views| elementwise::scale_experts(s, views)),
        OpKind::ScaleAdapters {} => Box::new(move |views| elementwise::scale_adapters(s, views)),
        OpKind::Combine {} => Box::new(move |views| moe::combine(s, views)),
        OpKind::Add {} => Box::new(move |views| elementwise::add(s, views)),
        OpKind::Mul {} => Box::new(move |views| elementwise::mul(s, views)),
        OpKind::AddTo {} => Box::new(move |views| elementwise::add_to(s, views)),
        OpKind::MulBy {} => Box::new(move |views| elementwise::mul_by(s, views)),
        OpKind::Assign {} => Box::new(move |views| elementwise::assign(s, views)),
        OpKind::Scale { by } => Box::new(move |views| elementwise::scale(s, views, by as f32)),
        OpKind::Shift { by } => Box::new(move |views| elementwise::shift(s, views, by as f32)),
        OpKind::Clamp { min, max } => Box::new(move |views| elementwise::clamp(s, views, min, max)),
        OpKind::Silu {} => Box::new(move |views| elementwise::silu(s, views)),
        OpKind::Gelu {} => Box::new(move |views| elementwise::gelu(s, views)),
        OpKind::GeluErf {} => Box::new(move |views| elementwise::gelu_erf(s, views)),
        OpKind::Sigmoid {} => Box::new(move |views| elementwise::sigmoid(s, views)),
        OpKind::Softplus {} => Box::new(elementwise::softplus),
        OpKind::Relu {} => Box::new(move |views| elementwise::relu(s, views)),
        OpKind::Tanh {} => Box::new(move |views| elementwise::tanh(s, views)),
        OpKind::Slice { start, .. } => Box::new(move |views| copies::slice(views, start)),
        OpKind::Concat { heads } => Box::new(move |views| copies::concat(views, heads)),
        OpKind::Mix { streams } => Box::new(move |views| elementwise::mix(s, views, streams)),
        OpKind::Sinkhorn { streams, rounds, eps } => {
            Box::new(move |views| sinkhorn::sinkhorn(views, streams, rounds, eps as f32))
        }
        OpKind::Reorder {} => Box::new(|views| copies::reorder(views, 1)),
        OpKind::ReorderExperts {} => Box::new(|views| copies::reorder(views, 2)),
        _ => return Err(GraphError::new(format!("the op `{}`", op.name()), "the CPU has no kernel for it").into()),
    })
}
