//! The work of prefill and decode passes, sorted by the unit that could do it. It is the same on every card.

use std::collections::BTreeMap;
use std::sync::Arc;

use laminar_formats::{Format, WordLevels};
use laminar_ir::{
    Access, ActivationFormat, BLOCK, Binding, Class, Collective, Cut, EvenPass, MemorySpace, OpKind, Placed, Step,
    Task, Usage, Work,
};

use crate::MatrixFormat;
use crate::planner::Lowered;

/// Bytes of an activation outside the chip, where it travels as f16.
pub(super) const ACTIVATION_BYTES: f64 = 2.0;
/// The vector unit's steps for one score of attention: its maximum, its difference, its exponential and its sum.
const SOFTMAX_STEPS: f64 = 4.0;

/// The work of one decode pass with its draft passes, or of all the prefill passes of one prompt.
#[derive(Clone, Debug, Default)]
pub(crate) struct PassWork {
    /// By whether it is the main model's, its group of cuts, and its place in those.
    pub stages: BTreeMap<(bool, usize, usize), StageWork>,
}

/// The work of one stage, summed over the layers that have it.
#[derive(Clone, Debug, Default)]
pub(crate) struct StageWork {
    pub name: Arc<str>,
    /// How many times it runs, unless it is a collective.
    pub runs: f64,
    /// The bytes and multiply-adds of its ops.
    pub total: Work,
    /// Whether it multiplies by experts' matrices.
    pub has_experts: bool,
    /// The work of matrix products, by the narrowest format of a matrix unit that holds their weights.
    pub products: BTreeMap<MatrixFormat, ProductWork>,
    /// The number of weights that are read in block formats, and so must be unpacked.
    pub packed_weights: f64,
    /// The number that are read in any other.
    pub plain_weights: f64,
    pub attention_macs: f64,
    /// Multiply-adds that no matrix unit takes: those of convolutions, recurrences and softmax.
    pub mixing_macs: f64,
    /// The values that norms, RoPE, activations and other cheap ops write. Each is one more multiply-add.
    pub elementwise: f64,
    /// Rows whose logits are sampled.
    pub sampled_rows: f64,
    pub traffic: LinkTraffic,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ProductWork {
    pub macs: f64,
    /// The block scales that are applied.
    pub scales: f64,
}

/// What cards would send each other if the model were split over several.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LinkTraffic {
    /// Those of tensor parallel.
    pub all_reduces: Messages,
    /// The residual stream, which is all that a stage of a pipeline sends to the next.
    pub residual: Messages,
    /// Rows on their way to their experts, and back.
    pub routed: Messages,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Messages {
    pub count: f64,
    pub bytes: f64,
}

impl Messages {
    fn add(&mut self, count: f64, bytes_of_each: f64) {
        self.count += count;
        self.bytes += count * bytes_of_each;
    }
}

/// A pass of one card, and how it shares its experts with other groups of cards.
#[derive(Clone, Copy, Debug)]
pub(super) struct SharedPass {
    pub own: EvenPass,
    /// The sequences of all the groups, each of which has an equal part of the experts.
    pub all_sequences: usize,
    pub groups: usize,
    /// The step that it runs.
    pub step: Cut,
    /// Whether it is a pass of a draft model.
    pub is_draft: bool,
}

impl PassWork {
    /// Adds `times` passes of `model`, if its program has their step.
    pub(super) fn add(&mut self, model: &Lowered, pass: SharedPass, times: f64) {
        let program = &model.program;
        if pass.step == Cut::DraftStep && !program.has_draft_step() {
            return;
        }
        if program.logits > 0 {
            let sampling = || StageWork { name: "sampling".into(), ..StageWork::default() };
            self.stages.entry((true, usize::MAX, 0)).or_insert_with(sampling).sampled_rows +=
                times * pass.own.rows_of(Cut::Head);
        }
        for group in model.groups.iter().filter(|group| pass.step.contains(program.cuts[group.first].cut)) {
            let binding = &program.cuts[group.first];
            let kind = program.kind_of(binding);
            for (index, stage) in kind.program.stages.iter().enumerate() {
                let work = self.stages.entry((!pass.is_draft, group.first, index)).or_insert_with(|| {
                    let model = if pass.is_draft { "draft / " } else { "" };
                    StageWork { name: format!("{model}{} / {}", kind.name, stage.name).into(), ..StageWork::default() }
                });
                let count = group.count as f64 * times;
                // Collectives are priced as link traffic, and not as stages.
                if !stage.steps.iter().any(|step| step.task.op().is_some_and(OpKind::is_collective)) {
                    work.runs += count;
                }
                stage.steps.iter().for_each(|step| work.add_step(model, binding, step, pass, count));
            }
        }
    }
}

impl StageWork {
    fn add_step(&mut self, model: &Lowered, binding: &Binding, step: &Step, pass: SharedPass, count: f64) {
        let Task::Op(_, op) = &step.task else { return };
        let Lowered { program, layout, .. } = model;
        let stages = &program.kind_of(binding).program;
        let work = if op.operand_where(|usage| usage == Usage::ExpertMatrix).is_some() {
            self.has_experts = true;
            let mut all = pass.own;
            all.sequences = pass.all_sequences;
            layout.work(program, binding, step, all).times(count / pass.groups as f64)
        } else {
            layout.work(program, binding, step, pass.own).times(count)
        };
        self.total += work;

        let rows = pass.own.rows_of(binding.cut);
        let shape_of = |access: &Access| stages.buffers[access.buffer].shape;
        let written = shape_of(step.result.as_ref().unwrap_or(&step.operands[0]));
        let class = op.operator().class();
        // A draft model is whole on each card, so it sends nothing.
        if !pass.is_draft {
            let residual_bytes = ACTIVATION_BYTES * program.width as f64 * rows;
            if let Class::Collective(Collective::Sum(_)) = class {
                self.traffic.all_reduces.add(count, ACTIVATION_BYTES * rows * (written.rows * written.cols) as f64);
            }
            if class == Class::Lookup && binding.cut == Cut::Embedding {
                self.traffic.residual.add(count, residual_bytes);
            }
            if class == Class::Router {
                self.traffic.routed.add(2.0 * count, written.rows as f64 * residual_bytes);
            }
        }
        match class {
            Class::Product => match op.matrix().map(|operand| stages.buffers[step.operands[operand].buffer].space) {
                Some(MemorySpace::Constant(slot)) => {
                    self.add_product(model, &layout.tensors[binding.constants[slot]], work)
                }
                _ => self.mixing_macs += work.macs,
            },
            Class::Attention => {
                self.attention_macs += work.macs;
                if let OpKind::Attention { heads, .. }
                | OpKind::SparseAttention { heads, .. }
                | OpKind::CompressedAttention { heads, .. } = *op
                {
                    let macs_of_score = (shape_of(&step.operands[0]).cols + written.cols) as f64 / heads as f64;
                    self.mixing_macs += SOFTMAX_STEPS * work.macs / macs_of_score;
                }
            }
            Class::Indexer => self.attention_macs += work.macs,
            Class::Convolution | Class::Recurrence(_) => self.mixing_macs += work.macs,
            Class::Rowwise | Class::Positional | Class::Rotation(_) | Class::Lookup => {
                self.elementwise += count * rows * written.rows as f64 * written.cols as f64;
            }
            // A routing has a row for each choice, and each expert's score is looked at once.
            Class::Router => self.elementwise += count * rows * written.cols as f64,
            Class::Collective(_) => {}
        }
    }

    /// Adds the `work` of a product with the matrix `weights` of `model`.
    fn add_product(&mut self, model: &Lowered, weights: &Placed, work: Work) {
        let is_exact = model.program.packing.activations == ActivationFormat::F32;
        let format = if is_exact { Format::F32 } else { weights.format };
        let product = self.products.entry(narrowest_matrix_format(format)).or_default();
        product.macs += work.macs;
        if let Some(weights_per_scale) = weights_per_scale(format) {
            product.scales += work.macs / weights_per_scale as f64;
            self.packed_weights += work.weight_bytes / format.block_bytes() as f64 * format.block_len() as f64;
        } else if let Some(&bits) = model.declared_bits.get(&weights.name)
            && bits < 8.0
        {
            self.packed_weights += 8.0 * work.weight_bytes / bits;
        } else {
            self.plain_weights += work.weight_bytes / format.block_bytes() as f64 * format.block_len() as f64;
        }
    }
}

fn narrowest_matrix_format(format: Format) -> MatrixFormat {
    match format {
        Format::F32 | Format::Fp8_128 | Format::Fp8_32 | Format::Mxfp8 => MatrixFormat::F32,
        Format::F16 | Format::Bf16 => MatrixFormat::F16,
        Format::F8_E4M3 => MatrixFormat::Fp8,
        Format::Mxfp4 | Format::Nvfp4 => MatrixFormat::Fp4,
        _ => MatrixFormat::Int8,
    }
}

/// How many weights share a scale, if the format has block scales.
fn weights_per_scale(format: Format) -> Option<usize> {
    match format {
        _ if format.block_len() <= 1 || format.is_scaled_fp8() => None,
        _ if format.word_coding().is_some_and(|coding| coding.levels == WordLevels::SignedBySixteen) => Some(16),
        _ => Some(format.coding().and_then(|coding| coding.sub).map_or(BLOCK, |sub| sub.len)),
    }
}
