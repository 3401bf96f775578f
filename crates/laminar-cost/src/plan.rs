//! A serving's floor, the time to expect of it, and its room.

use serde::Serialize;

use crate::error::check;
use crate::load::Load;
use crate::{Card, Engine, Memory, PlanError, Planner, Room, Serving, ServingCost, Terms};

/// All that the planner says of one serving. `Display` gives the terminal's report.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// What was priced.
    pub serving: Serving,
    /// One pass of generation on one card.
    pub cost: ServingCost,
    /// Whether it fits.
    pub fits: bool,
    /// The whole batch's speed.
    pub tokens_per_s: Speed,
    /// The time of one prompt, with the cards to itself.
    pub prompt_s: PromptTime,
    /// What the card holds.
    pub memory: Memory,
    /// What else would fit.
    pub room: Room,
    /// The engine that is expected, with its error.
    pub engine: &'static Engine,
    /// The terms of the expected pass.
    pub terms: Terms,
    /// The terms of the expected prompt.
    pub prompt_terms: Terms,
    /// The cost of a million generated tokens, once [`Plan::priced`] has been given a price.
    pub per_million_tokens: Option<f64>,
}

/// Tokens a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Speed {
    /// If a pass took its floor.
    pub floor_based: f64,
    /// If it takes what the engine is expected to.
    pub expected: f64,
    /// One sequence's part of that.
    pub per_user: f64,
}

/// Seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PromptTime {
    /// In one pass, at peak rates.
    pub floor: f64,
    /// In the engine's own passes.
    pub expected: f64,
    /// The mean wait for a first token, if the whole batch's prompts arrive at once and queue.
    pub queued: f64,
}

/// The cost of a million tokens on `chips` cards at an `hourly` price each.
pub(crate) fn per_million(hourly: f64, chips: usize, speed: Speed) -> Result<f64, PlanError> {
    check("--price", hourly, 1e-6..=1e6)?;
    Ok(hourly * chips as f64 / 3600.0 / speed.expected * 1e6)
}

impl Plan {
    /// With the cost of its tokens, at an `hourly` price for each card.
    pub fn priced(self, hourly: f64) -> Result<Self, PlanError> {
        Ok(Self { per_million_tokens: Some(per_million(hourly, self.serving.chips, self.tokens_per_s)?), ..self })
    }
}

impl Planner<'_> {
    /// Prices `serving` on `card`.
    pub fn plan(&self, card: &Card, serving: &Serving) -> Result<Plan, PlanError> {
        let (serving, engine) = serving.on(card)?;
        let (cost, tokens_per_s, terms) = self.generation(card, &serving, engine)?;
        let alone = Serving { batch: 1, ..serving.clone() };
        let floor = self.price(card, &alone, &self.prompt_load(&alone, usize::MAX)?)?.0.pass_s;
        let prompt_terms = self.terms(card, &alone, engine, |serving| self.prompt_load(serving, engine.prompt_rows))?;
        let expected = engine.seconds(&prompt_terms).max(floor);
        let mut room = self.room(&serving, card.capacity_bytes())?;
        room.chips.take_if(|_| card.chip_link_gb_per_s.is_none() && card.host_link_gb_per_s.is_none());
        Ok(Plan {
            fits: cost.fits(),
            prompt_s: PromptTime { floor, expected, queued: expected * (serving.batch as f64 + 1.0) / 2.0 },
            memory: self.memory(&serving)?,
            per_million_tokens: None,
            serving,
            cost,
            tokens_per_s,
            room,
            engine,
            terms,
            prompt_terms,
        })
    }

    /// A pass of generation. `serving` is one that [`Serving::on`] gave.
    pub(crate) fn generation(
        &self,
        card: &Card,
        serving: &Serving,
        engine: &Engine,
    ) -> Result<(ServingCost, Speed, Terms), PlanError> {
        let (cost, mut terms) = self.price(card, serving, &self.decode_load(serving)?)?;
        if engine.splits_by_layer && serving.chips > 1 {
            terms = self.terms(card, serving, engine, |serving| self.decode_load(serving))?;
        }
        let expected = cost.tokens_per_s(engine.seconds(&terms).max(cost.pass_s));
        let per_user = expected / serving.batch as f64;
        let speed = Speed { floor_based: cost.tokens_per_s(cost.pass_s), expected, per_user };
        Ok((cost, speed, terms))
    }

    fn terms(
        &self,
        card: &Card,
        serving: &Serving,
        engine: &Engine,
        load: impl Fn(&Serving) -> Result<Load, PlanError>,
    ) -> Result<Terms, PlanError> {
        let (mut card, mut serving) = (card.clone(), serving.clone());
        if engine.splits_by_layer {
            // The cards take turns, like one card with the memory of all.
            card.memory_gib.value *= std::mem::replace(&mut serving.chips, 1) as f64;
        }
        Ok(self.price(&card, &serving, &load(&serving)?)?.1)
    }
}
