//! The passes of a deployment's decode and prefill, as work.

use std::sync::Arc;

use laminar_ir::{Cut, EvenPass};

use super::work::{PassWork, SharedPass};
use crate::deployment::Setting;
use crate::{PlanError, Planner, Serving};

/// The most prefill passes that are priced. In a longer prompt, evenly spread passes stand for their neighbours.
const MAX_PRICED_PASSES: usize = 256;

/// `serving` with no regard to the card. A GPU's lowering does the same work in more stages, but other engines' costs
/// are fitted to the plain count of stages, which stands for their kernels.
fn on_any_card(serving: &Serving) -> Serving {
    let setting = Setting { splits_by_layer: serving.setting.splits_by_layer, ..Setting::default() };
    Serving { setting, cache_tokens: None, length: None, engine: None, ..serving.clone() }
}

/// The main model's pass, while every group of cards has one like it.
fn in_every_group(own: EvenPass, serving: &Serving) -> SharedPass {
    SharedPass {
        own,
        all_sequences: own.sequences * serving.groups(),
        groups: serving.groups(),
        step: Cut::Step,
        is_draft: false,
    }
}

fn of_draft_step(own: EvenPass, serving: &Serving) -> SharedPass {
    SharedPass { step: Cut::DraftStep, ..in_every_group(own, serving) }
}

fn of_draft_model(own: EvenPass) -> SharedPass {
    SharedPass { own, all_sequences: own.sequences, groups: 1, step: Cut::Step, is_draft: true }
}

impl Planner<'_> {
    /// One decode pass. With speculative decoding, it includes the passes of a draft model or of the draft step that lead up to it.
    pub(crate) fn decode_work(&self, serving: &Serving) -> Result<Arc<PassWork>, PlanError> {
        let serving = &on_any_card(serving);
        self.remembered(format!("decode {serving:?}"), || {
            let mut work = PassWork::default();
            let draft_tokens = serving.accept.len();
            let pass_at =
                |position: usize, rows| EvenPass::new(serving.in_pass(), position.min(serving.ctx - rows), rows, rows);
            if let Some(draft) = self.lower_draft(serving)? {
                for (position, share) in serving.mix() {
                    (0..draft_tokens)
                        .for_each(|ahead| work.add(&draft, of_draft_model(pass_at(position + ahead, 1)), share));
                }
            }
            let model = self.lower(serving)?;
            let all_sequences = serving.batch.div_ceil(serving.micro_batches());
            for (position, share) in serving.mix() {
                let mut pass = pass_at(position, serving.rows());
                pass.tentative = draft_tokens;
                pass.accepted = serving.emitted() - 1.0;
                pass.experts = serving.experts;
                work.add(&model, SharedPass { all_sequences, ..in_every_group(pass, serving) }, share);
                // The first pass of the draft step also has a row for each draft token that was accepted.
                for ahead in 0..draft_tokens {
                    let mut pass =
                        pass_at(position + ahead, if ahead == 0 { serving.emitted().round() as usize } else { 1 });
                    pass.logits = 1;
                    work.add(&model, SharedPass { all_sequences, ..of_draft_step(pass, serving) }, share);
                }
            }
            Ok(work)
        })
    }

    /// The prefill of one prompt, in passes of even length with up to `max_rows` rows.
    pub(crate) fn prefill_work(&self, serving: &Serving, max_rows: usize) -> Result<Arc<PassWork>, PlanError> {
        let serving = &on_any_card(serving);
        self.remembered(format!("prefill {max_rows} {serving:?}"), || {
            let passes = serving.prompt.div_ceil(max_rows);
            let priced = passes.min(MAX_PRICED_PASSES);
            let (draft, model) = (self.lower_draft(serving)?, self.lower(serving)?);
            let mut work = PassWork::default();
            for index in (0..priced).map(|i| (2 * i + 1) * passes / (2 * priced)) {
                let start = serving.prompt * index / passes;
                let end = serving.prompt * (index + 1) / passes;
                let pass = EvenPass::new(1, start, end - start, usize::from(end == serving.prompt));
                let times = passes as f64 / priced as f64;
                draft.iter().for_each(|draft| work.add(draft, of_draft_model(pass), times));
                work.add(&model, in_every_group(pass, serving), times);
                work.add(&model, of_draft_step(pass, serving), times);
            }
            Ok(work)
        })
    }

    /// The work of `batch` inputs of `prompt` rows, in as few passes as hold them. Every row has a result.
    pub(crate) fn whole_work(&self, serving: &Serving) -> Result<PassWork, PlanError> {
        let model = self.lower(&on_any_card(serving))?;
        let together = (model.program.max_rows / serving.prompt).clamp(1, serving.batch);
        let mut work = PassWork::default();
        let pass = EvenPass::new(together, 0, serving.prompt, serving.prompt);
        work.add(&model, in_every_group(pass, serving), serving.batch as f64 / together as f64);
        Ok(work)
    }

    /// The work of any `pass` on a card of `serving`.
    pub(crate) fn pass_work(&self, serving: &Serving, mut pass: EvenPass) -> Result<Arc<PassWork>, PlanError> {
        pass.experts = serving.experts;
        let &Serving { weights, ctx, .. } = serving;
        self.remembered(format!("{pass:?} {weights:?} {ctx} {} {}", serving.ranks(), serving.groups()), || {
            let model = self.lower(&Serving { batch: 1, ..on_any_card(serving) })?;
            let mut work = PassWork::default();
            work.add(&model, in_every_group(pass, serving), 1.0);
            Ok(work)
        })
    }
}
