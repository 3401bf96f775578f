//! Which kind of kernel does the bulk of each stage. Both the source and the schedule of a pass follow from that.

use laminar_ir::{BoundStage, BoundStep, CacheFormat, EngineNumerics, OpKind, OperandFormat, RowCut, Task, Usage};

use crate::settings::Distrusted;

/// Flash attention takes this many queries at once in decode, so more heads in a tile would only make fewer tiles.
const MAX_FLASH_HEADS: usize = 8;

/// How a stage is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Products on the tensor cores, wherever [`takes_tensor_cores`](Self::takes_tensor_cores) says so.
    TensorCoreProducts,
    /// Products in f32: under `exact` numerics, and for routers.
    F32Products,
    /// Flash attention, in which so many query `heads` read their KV head together.
    FlashAttention { heads: usize },
    /// The merge of split-KV attention.
    Merge,
    /// The sum of a product's parts.
    AddParts,
    /// A recurrence or a convolution, which goes through each sequence's rows in order.
    BySequence,
    /// Anything else.
    Plain,
}

impl Method {
    pub fn of_stages(stages: &[BoundStage], numerics: EngineNumerics, distrusted: Distrusted) -> Vec<Self> {
        stages.iter().map(|stage| Self::of(stage, numerics, distrusted)).collect()
    }

    fn of(stage: &BoundStage, numerics: EngineNumerics, distrusted: Distrusted) -> Self {
        let first = &stage.steps[0];
        if multiplied_operand(first).is_some() {
            let suits_tensor_cores = stage.steps.iter().any(|step| Self::TensorCoreProducts.takes_tensor_cores(step));
            return if suits_tensor_cores && !distrusted.products {
                Self::TensorCoreProducts
            } else {
                Self::F32Products
            };
        }
        match first.task {
            Task::Op(_, OpKind::Attention { heads, kv_heads, .. })
                if numerics.cache != CacheFormat::F32 && !distrusted.attention =>
            {
                let heads = (1..=MAX_FLASH_HEADS).rfind(|count| (heads / kv_heads).is_multiple_of(*count));
                Self::FlashAttention { heads: heads.unwrap_or(1) }
            }
            Task::Merge => Self::Merge,
            Task::AddParts if stage.column_tiles > 1 && RowCut::of(stage) == RowCut::Anywhere => Self::AddParts,
            _ if RowCut::of(stage) == RowCut::BetweenSequences => Self::BySequence,
            _ => Self::Plain,
        }
    }

    /// Whether a stage of this method runs `step` as a product on the tensor cores. The lowering has decided that, by giving the
    /// product its input as bf16 or as blocks.
    pub fn takes_tensor_cores(self, step: &BoundStep) -> bool {
        self == Self::TensorCoreProducts
            && multiplied_operand(step).is_some()
            && step.operands[0].format != OperandFormat::Floats
    }
}

/// The operand of `step` that is a matrix to multiply by, if it has one.
pub(crate) fn multiplied_operand(step: &BoundStep) -> Option<usize> {
    step.task.op()?.operand_where(Usage::is_multiplied)
}
