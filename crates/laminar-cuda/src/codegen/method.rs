//! Which kind of kernel does the bulk of each stage. Both the source and the schedule of a pass follow from that.

use laminar_formats::Format;
use laminar_ir::{
    ActivationFormat, BoundStage, BoundStep, CacheFormat, EngineNumerics, OpKind, Operand, OperandFormat, Task, Usage,
};

/// The widest key or value for which a warp's registers hold flash attention.
const MAX_FLASH_WIDTH: usize = 256;

/// How a stage is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Products on the tensor cores, wherever [`takes_tensor_cores`](Self::takes_tensor_cores) says so.
    TensorCoreProducts,
    /// Products in f32: under `exact` numerics, and for routers.
    F32Products,
    /// Flash attention, in which `group` query heads read their KV head together.
    FlashAttention { group: usize },
    /// The merge of split-KV attention.
    Merge,
    /// Anything else.
    Plain,
}

impl Method {
    pub fn of_stages(stages: &[BoundStage], numerics: EngineNumerics) -> Vec<Self> {
        let mut methods = Vec::from_iter(stages.iter().map(|stage| Self::of(stage, numerics)));
        for (index, stage) in stages.iter().enumerate() {
            for route in stage.steps.iter().filter(|step| matches!(step.out().format, OperandFormat::Choices(_))) {
                // Scratch is reused, so the router is the last stage that wrote where the logits are.
                let is_logits = |out: &Operand| !out.in_site && out.address == route.operands[0].address;
                let writes_logits = |stage: &BoundStage| stage.steps.iter().map(BoundStep::out).any(is_logits);
                if let Some(router) = stages[..index].iter().rposition(writes_logits)
                    && methods[router] == Self::TensorCoreProducts
                {
                    methods[router] = Self::F32Products;
                }
            }
        }
        methods
    }

    fn of(stage: &BoundStage, numerics: EngineNumerics) -> Self {
        let first = &stage.steps[0];
        if multiplied_operand(first).is_some() {
            let keeps_f32 = numerics.activations == ActivationFormat::F32;
            return if keeps_f32 { Self::F32Products } else { Self::TensorCoreProducts };
        }
        match first.task {
            Task::Op(_, OpKind::Attention { heads, kv_heads, .. }) => {
                let widest = first.operands[0].shape.cols.max(first.out().shape.cols) / heads;
                let is_flash = numerics.cache == CacheFormat::F16 && widest <= MAX_FLASH_WIDTH;
                if is_flash { Self::FlashAttention { group: heads / kv_heads } } else { Self::Plain }
            }
            Task::Merge => Self::Merge,
            _ => Self::Plain,
        }
    }

    /// Whether a stage of this method multiplies `x` by `matrix` on the tensor cores. Blocks always go there, as their sums
    /// are exact. A matrix of f32 or of scaled FP8 keeps its precision.
    pub fn takes_tensor_cores(self, x: &Operand, matrix: &Operand) -> bool {
        let has_fragments =
            matches!(matrix.weight_format, Format::F16 | Format::Bf16) || matrix.weight_format.coding().is_some();
        x.format == OperandFormat::Blocks || (self == Self::TensorCoreProducts && has_fragments)
    }
}

/// The operand of `step` that is a matrix to multiply by, if it has one.
pub(crate) fn multiplied_operand(step: &BoundStep) -> Option<usize> {
    step.task.op()?.operand_where(Usage::is_multiplied)
}
