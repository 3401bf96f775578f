//! `laminar plan`: what a deployment costs, what a fleet makes of a workload, or the best of either.

mod flags;
mod page;
mod search;
mod this_machine;
mod whole;
mod workload;

use std::io::Write;

use crate::{Card, Compiled, Error, Options, Plan, Planner, Purpose, Serving, Workload};
use laminar_cost::Table;
use serde_json::json;

pub use self::flags::Args;
use crate::cli::failure::Failure;
use crate::cli::terminal::{download_bar, print_escaped};

pub fn execute(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    print_escaped(out, |out| print(args, out))
}

/// What is to be planned, on whichever card.
struct Question<'a> {
    args: &'a Args,
    model: &'a Compiled,
    draft: Option<&'a Compiled>,
    planner: Planner<'a>,
    serving: Serving,
    workload: Option<Workload>,
}

fn print(args: Args, out: &mut dyn Write) -> Result<(), Failure> {
    let workload = args.workload()?;
    let cards = args.cards()?;
    let mut defaults = Options::default();
    // A calibration holds for its own threads only. A datasheet's CPU, which names its platform, is planned with all its cores.
    let mut calibrated = cards.iter().filter(|(card, _)| card.platform.is_none());
    defaults.threads = calibrated.find_map(|(card, _)| card.measured_threads()).unwrap_or(defaults.threads);
    defaults.mtp = args.draft.as_deref() == Some("mtp");
    let options = args.model.options(defaults)?;
    let open = |model: &str, options: &Options| Compiled::open_to_plan(model, options, &mut download_bar());
    let model = &open(&args.model.model, &options)?;
    let draft = match args.draft.as_deref() {
        None | Some("ngram" | "mtp") => None,
        Some(name) => Some(open(name, &Options::default().numerics(options.numerics))?),
    };
    if args.search || args.html.is_some() || args.ops || args.sweep.is_some() || workload.is_some() {
        Error::check_purpose(model.purpose(), Purpose::Generate)?;
    }
    let mut planner = model.planner();
    if let Some(draft) = &draft {
        Error::check_purpose(draft.purpose(), Purpose::Generate)?;
        planner = planner.with_draft(draft.planner());
    }
    let serving = args.serving(model, workload.as_ref());
    let question = Question { args: &args, model, draft: draft.as_ref(), planner, serving, workload };
    match &cards[..] {
        _ if args.search => question.print_search(cards, out),
        [(card, _)] if model.purpose() != Purpose::Generate => whole::print_texts(&args, model, card, out),
        [(card, hourly)] => question.print_plan(card, *hourly, out),
        _ => Err(Failure::Usage("give one --card, or add --search")),
    }
}

impl Question<'_> {
    fn plan(&self, card: &Card, hourly: Option<f64>) -> Result<Plan, Failure> {
        let mut plan = match &self.workload {
            Some(workload) => self.planner.fleet(card, &self.serving, workload, hourly)?,
            None => hourly.into_iter().try_fold(self.planner.plan(card, &self.serving)?, Plan::priced)?,
        };
        plan.tower = whole::tower(self.args, self.model, card)?;
        plan.ops = self.args.ops.then(|| self.planner.ops(card, &plan.serving)).transpose()?;
        Ok(plan)
    }

    fn print_plan(&self, card: &Card, hourly: Option<f64>, out: &mut dyn Write) -> Result<(), Failure> {
        let plan = self.plan(card, hourly)?;
        let mut swept = Vec::new();
        if let Some(sweep) = &self.args.sweep {
            for &value in &sweep.values {
                swept.push((value, self.plan(&card.with(&sweep.key, value, "--sweep")?, hourly)?));
            }
        }
        self.write_page(&[(card.clone(), hourly)], |page| {
            page.of_plan(&self.planner, card, &self.serving, self.workload.as_ref(), &plan)
        })?;
        if self.args.json {
            let mut all = json!(plan);
            if let Some(sweep) = &self.args.sweep {
                all["sweep"] = swept
                    .iter()
                    .map(|(value, plan)| json!({ "key": sweep.key, "value": value, "plan": plan }))
                    .collect();
            }
            return Ok(writeln!(out, "{all}")?);
        }
        write!(out, "{plan}")?;
        Ok(self.args.sweep.iter().try_for_each(|sweep| write!(out, "\n{}", Table::of_sweep(&sweep.key, &swept)))?)
    }
}
