//! Searches cards, tensor parallel sizes, formats, batches and draft tokens for the best deployments.

mod offer;

use laminar_ir::EngineError;
use laminar_model::Quant;

pub use self::offer::Offer;
use crate::error::PlanInput;
use crate::plan::price_per_million;
use crate::{Card, PlanError, Planner, PromptTime, Serving, Weights};

/// Batch sizes in steps of about 1.4, up to the largest that engines use.
pub(crate) const BATCHES: [usize; 20] =
    [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024];
/// Speculative decoding is tried while a pass has no more rows than this.
const MAX_DRAFTED_ROWS: usize = 1024;

/// What a search may choose among.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Search {
    /// Tokens a second that each user must get, while other users' prefills take their share of the cards.
    pub per_user: f64,
    /// The cards, each with its hourly price if that is known.
    pub cards: Vec<(Card, Option<f64>)>,
    /// Tensor parallel sizes. 1, 2, 4, 8 and 16 by default.
    pub chips: Vec<usize>,
    /// Formats. By default the stored one, `fp8`, `q8_0`, `q4_k_m` and `nvfp4`.
    pub weights: Vec<Weights>,
    /// Batches. By default from 1 to 1024, in steps of about 1.4.
    pub batches: Vec<usize>,
}

impl Search {
    /// A search over `cards` for deployments that give each user `per_user` tokens a second.
    pub fn new(per_user: f64, cards: Vec<(Card, Option<f64>)>) -> Self {
        let weights = vec![
            Weights::Stored,
            Weights::Fp8,
            Weights::Quantised(Quant::Q8_0),
            Weights::Quantised(Quant::Q4_K_M),
            Weights::Nvfp4,
        ];
        Self { per_user, cards, chips: vec![1, 2, 4, 8, 16], weights, batches: BATCHES.into() }
    }
}

impl Planner<'_> {
    /// For each card and format, the best variant of `serving`, if any is fast enough. The best offer comes first. Every
    /// number of draft tokens up to that of `serving` is tried.
    pub fn search(&self, serving: &Serving, search: &Search) -> Result<Vec<Offer>, PlanError> {
        PlanInput::PerUser.check(search.per_user, 1e-3..=1e6)?;
        // A bundle has no spec, and cannot be priced in other formats.
        let is_stored_only = self.spec.is_none() && search.weights.contains(&Weights::Stored);
        let formats = if is_stored_only { &[Weights::Stored] } else { &search.weights[..] };
        let mut offers: Vec<Offer> = Vec::new();
        for &weights in formats {
            let mut best = self.best_for_each_card(&Serving { weights, ..serving.clone() }, search)?;
            // A format that is also the stored one would repeat an offer.
            best.retain(|new| offers.iter().all(|offer| offer.cost != new.cost));
            offers.extend(best);
        }
        offers.sort_by(Offer::best_first);
        Ok(offers)
    }

    /// The best offer in the format of `base`, for each card that has any.
    fn best_for_each_card(&self, base: &Serving, search: &Search) -> Result<Vec<Offer>, PlanError> {
        let mut best_by_card: Vec<Option<Offer>> = vec![None; search.cards.len()];
        for &chips in &search.chips {
            let serving = Serving { chips, ..base.clone() };
            serving.check()?;
            // A split that the model does not allow is skipped, unless it is the only one that was asked for.
            if search.chips.len() > 1
                && matches!(self.lower(&serving), Err(PlanError::Engine(EngineError::Unsplittable { .. })))
            {
                continue;
            }
            for (best, (card, hourly)) in best_by_card.iter_mut().zip(&search.cards) {
                if chips == 1 || card.link().is_ok() {
                    let offers = self.offers(card, *hourly, &serving, search)?;
                    *best = best.take().into_iter().chain(offers).min_by(Offer::best_first);
                }
            }
        }
        Ok(best_by_card.into_iter().flatten().collect())
    }

    /// Every batch and number of draft tokens with which `base` fits `card` and is fast enough.
    fn offers(
        &self,
        card: &Card,
        hourly: Option<f64>,
        base: &Serving,
        search: &Search,
    ) -> Result<Vec<Offer>, PlanError> {
        let mut offers = Vec::new();
        for draft_tokens in 0..=base.accept.len() {
            let accept = base.accept[..draft_tokens].to_vec();
            let (drafted, engine) = self.resolve(card, &Serving { accept, ..base.clone() })?;
            let (prefill, _) = self.prefill(card, &drafted, engine)?;
            for &batch in &search.batches {
                let serving = Serving { batch, ..drafted.clone() };
                serving.check()?;
                if draft_tokens > 0 && batch * serving.rows() > MAX_DRAFTED_ROWS && search.batches.len() > 1 {
                    break;
                }
                let prompt_s = PromptTime::new(prefill.floor, prefill.expected, batch);
                let (cost, tokens_per_s, _) = self.decode(card, &serving, engine, prompt_s.expected)?;
                let per_million_tokens =
                    hourly.map(|hourly| price_per_million(hourly, serving.chips, tokens_per_s)).transpose()?;
                // A larger batch would hold more, and be slower for each user.
                if !cost.fits()
                    || batch > self.pool_limit(&serving)?
                    || tokens_per_s.sustained_per_user < search.per_user
                {
                    break;
                }
                let past_trained_ctx = serving.ctx > self.max_positions;
                offers.push(Offer { serving, cost, tokens_per_s, prompt_s, per_million_tokens, past_trained_ctx });
            }
        }
        Ok(offers)
    }
}
