//! Which kind of kernel does the bulk of each stage. Both the source and the schedule of a pass follow from that.

use laminar_formats::Format;
use laminar_ir::{
    ActivationFormat, BoundStage, BoundStep, CacheFormat, Cut, EngineNumerics, OpKind, Operand, OperandFormat, Task,
    Usage,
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
        let mut router_logits: Vec<(Cut, &Operand)> = Vec::new();
        for stage in stages {
            let routers = stage.steps.iter().filter(|step| step.out().format == OperandFormat::Routing);
            router_logits.extend(routers.map(|step| (stage.cut, &step.operands[0])));
        }
        let method = |stage: &BoundStage| {
            let result = stage.steps.last().expect("a stage has a step").out();
            let is_result = |logits: &Operand| logits.address == result.address && logits.shape == result.shape;
            let feeds_a_router = router_logits.iter().any(|(cut, logits)| *cut == stage.cut && is_result(logits));
            Self::of(stage, numerics, feeds_a_router)
        };
        stages.iter().map(method).collect()
    }

    fn of(stage: &BoundStage, numerics: EngineNumerics, feeds_a_router: bool) -> Self {
        let first = &stage.steps[0];
        if multiplied_operand(first).is_some() {
            let keeps_f32 = numerics.activations == ActivationFormat::F32 || feeds_a_router;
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
    /// are exact. A matrix of f32 keeps its precision.
    pub fn takes_tensor_cores(self, x: &Operand, matrix: &Operand) -> bool {
        x.format == OperandFormat::Blocks || (self == Self::TensorCoreProducts && matrix.weight_format != Format::F32)
    }
}

/// The operand of `step` that is a matrix to multiply by, if it has one.
pub(crate) fn multiplied_operand(step: &BoundStep) -> Option<usize> {
    step.task.op()?.operand_where(Usage::is_multiplied)
}
