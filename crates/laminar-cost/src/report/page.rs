//! A plan as one self-contained web page.

use minijinja::{Environment, Value, context};
use plotters::chart::SeriesLabelPosition;

use super::charts::{Line, chart};
use crate::search::BATCHES;
use crate::units::bytes;
use crate::{Card, Plan, PlanError, Planner, Serving, ServingCost, Speed};

/// The plan's deployment at one batch size: a point on each line of the charts.
struct Point {
    cost: ServingCost,
    speed: Speed,
}

impl Point {
    fn batch(&self) -> f64 {
        self.cost.batch.into()
    }

    /// The expected time of a decode pass.
    fn expected_ms(&self) -> f64 {
        1e3 * self.cost.tokens_per_s(1.0) / self.speed.expected
    }
}

impl Planner<'_> {
    /// `plan` as HTML under the heading `title`, with charts of the other batches that fit on `card`.
    pub fn page(&self, title: &str, card: &Card, plan: &Plan) -> Result<String, PlanError> {
        let sweep = self.sweep(card, plan)?;
        let planned = Point { cost: plan.cost.clone(), speed: plan.tokens_per_s };
        let first_too_large = sweep.iter().find(|point| !point.cost.fits()).map(|point| point.cost.batch);

        let mut card_with_defaults = card.clone();
        card_with_defaults.usable_share = Some(card.usable());
        let facts =
            card_with_defaults.facts().map(|(key, fact)| context! { key, value => fact.value.to_string(), fact });
        let context = context! {
            title,
            subject => plan.subject(),
            fits => plan.fits,
            first_too_large,
            findings => plan.findings(),
            verdict => plan.verdict(),
            basis => plan.basis(),
            speeds => Value::from_safe_string(speed_chart(&sweep, &planned)?),
            times => Value::from_safe_string(roofline_chart(&sweep, &planned)?),
            memory => memory_map(plan),
            facts => Vec::from_iter(facts),
        };
        // MiniJinja escapes values because the template's name ends in `.html`.
        let page = Environment::new().render_named_str("page.html", include_str!("page.html"), context);
        page.map_err(|error| PlanError::Page(error.to_string()))
    }

    /// Prices the plan's deployment at each batch size up to the largest that fits, and at least up to four.
    fn sweep(&self, card: &Card, plan: &Plan) -> Result<Vec<Point>, PlanError> {
        let max_batch = plan.room.batch.max(plan.serving.batch).max(4);
        let mut batches: Vec<_> = BATCHES.into_iter().filter(|batch| *batch < max_batch).collect();
        batches.extend([plan.serving.batch, max_batch.min(BATCHES[BATCHES.len() - 1])]);
        batches.sort_unstable();
        let mut sweep = Vec::new();
        for batch in batches {
            let serving = Serving { batch, ..plan.serving.clone() };
            let (cost, speed, _) = self.decode(card, &serving, plan.engine, plan.prompt_s.expected)?;
            sweep.push(Point { cost, speed });
        }
        Ok(sweep)
    }
}

/// A line through the `coordinates` of each point of `sweep`.
fn line(name: &str, sweep: &[Point], coordinates: impl Fn(&Point) -> (f64, f64)) -> Line {
    Line { name: name.into(), points: sweep.iter().map(coordinates).collect() }
}

/// Throughput against each user's speed.
fn speed_chart(sweep: &[Point], planned: &Point) -> Result<String, PlanError> {
    let lines = [
        line("expected", sweep, |point| (point.speed.per_user, point.speed.expected)),
        line("sustained", sweep, |point| (point.speed.sustained_per_user, point.speed.sustained)),
        line("roofline bound", sweep, |point| (point.speed.floor_based / point.batch(), point.speed.floor_based)),
    ];
    let mark = (planned.speed.per_user, planned.speed.expected);
    chart(["tokens/s for each user", "tokens/s in all"], &lines, mark, SeriesLabelPosition::LowerLeft)
}

/// The five times of the roofline bound and the expected time of a pass, against the batch.
fn roofline_chart(sweep: &[Point], planned: &Point) -> Result<String, PlanError> {
    let mut lines = Vec::new();
    for (index, (resource, _)) in planned.cost.times().into_iter().enumerate() {
        lines.push(line(&resource.to_string(), sweep, |point| (point.batch(), 1e3 * point.cost.times()[index].1)));
    }
    lines.push(line("expected pass", sweep, |point| (point.batch(), point.expected_ms())));
    let mark = (planned.batch(), planned.expected_ms());
    chart(["batch", "milliseconds a pass"], &lines, mark, SeriesLabelPosition::LowerRight)
}

/// The segments of the bar that shows one card's memory, and where on the bar its capacity lies.
fn memory_map(plan: &Plan) -> Value {
    let Plan { memory, cost, .. } = plan;
    let kept = format!("kept by the {}", plan.keeper());
    // Each segment has a class in the style sheet, a label and a size.
    let mut segments = vec![
        ("weights", "weights", memory.weights),
        ("scratch", "scratch", memory.scratch),
        ("sequences", "sequences", cost.held_bytes - memory.weights - memory.scratch),
        ("free", "free", cost.capacity_bytes - cost.held_bytes),
        ("kept", &kept, plan.reserved_bytes),
        ("host", "sequences on the host", cost.host_held_bytes),
    ];
    segments.retain(|(.., size)| *size > 0.0);
    let total: f64 = segments.iter().map(|(.., size)| size).sum();
    let percent = |size: f64| 100.0 * size / total;
    let segments = segments
        .into_iter()
        .map(|(class, label, size)| context! { class, label, size => bytes(size), percent => percent(size) });
    context! {
        segments => Vec::from_iter(segments),
        capacity => bytes(cost.capacity_bytes),
        capacity_percent => percent(cost.capacity_bytes),
    }
}
