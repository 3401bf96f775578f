//! A plan in words, for the terminal and for the page.

use std::fmt::{self, Display, Formatter};

use crate::units::{bytes, figure, seconds};
use crate::{Plan, Serving, ServingBind};

/// Characters in the longest bar.
const BAR: f64 = 40.0;

impl Plan {
    /// What was priced.
    pub(crate) fn subject(&self) -> String {
        let Serving { chips, batch, ctx, weights, accept, .. } = &self.serving;
        let cards = if *chips > 1 { format!("{chips} x ") } else { String::new() };
        let drafts = match accept.len() {
            0 => String::new(),
            drafts => format!(", drafts of {drafts} for {:.2} tokens a pass", self.cost.emitted_per_sequence),
        };
        let (card, position) = (self.cost.card, self.serving.position());
        format!("{cards}{card}, weights {weights}, batch {batch}, at position {position:.0} of {ctx}{drafts}")
    }

    /// The findings, each under its heading. A line with none goes on from the one before.
    pub(crate) fn findings(&self) -> Vec<(&'static str, String)> {
        let Self { cost, room, memory, serving, tokens_per_s: speed, prompt_s: prompt, .. } = self;
        let each = if serving.chips > 1 { " on each card" } else { "" };
        let [weights, scratch, sequence] = [memory.weights, memory.scratch, memory.sequence].map(bytes);
        let mut lines = vec![
            (if self.fits { "Fits" } else { "Does not fit" }, format!("{room}{each}")),
            ("", format!("weights {weights}, scratch {scratch}, sequences {} x {sequence}", serving.batch)),
        ];
        if cost.host_sequences > 0 {
            let (held, offered) = (bytes(cost.host_held_bytes), bytes(cost.host_capacity_bytes));
            lines.push(("", format!("{} of them overflow to the host: {held} of {offered}", cost.host_sequences)));
        }
        lines.push(match room.fits() {
            true => ("Largest", format!("batch {} at this context; context {} at this batch", room.batch, room.ctx)),
            false => ("On the card", room.remedies("--batch")),
        });
        let [expected, user, most] = [speed.expected, speed.per_user, speed.floor_based].map(figure);
        let user = if serving.batch > 1 { format!(", {user} for each user") } else { String::new() };
        let supposing = if self.fits { "" } else { ", if it fitted" };
        lines.push(("Generation", format!("{expected} tokens/s expected{user}; at most {most}{supposing}")));
        if serving.prompt > 0 {
            let [expected, floor, queued] = [prompt.expected, prompt.floor, prompt.queued].map(seconds);
            lines.push(("Prompt", format!("{expected} expected for {} tokens; at least {floor}", serving.prompt)));
            let queue = || format!("{queued} to a first token, on average, if all {} arrive at once", serving.batch);
            lines.extend((serving.batch > 1).then(|| ("", queue())));
        }
        lines.extend(self.per_million_tokens.map(|price| ("Cost", format!("{} a million tokens", figure(price)))));
        lines
    }

    /// What binds, and what to change.
    pub(crate) fn verdict(&self) -> String {
        let (cost, state) = (&self.cost, self.cost.sequence_bytes * self.serving.batch as f64);
        let advice = match cost.binds {
            ServingBind::Memory if state > cost.weight_bytes => "mostly for the sequences' state: try --kv int8",
            ServingBind::Memory => "mostly for the weights: a larger batch, drafts or a smaller format all help",
            ServingBind::Host => "for the sequences on the host: lower the batch or the context",
            ServingBind::Scale => "which a format such as fp8 or int8 does without",
            ServingBind::Array | ServingBind::Vector => "so a larger batch or drafts gain nothing",
        };
        format!("Bound by {}, {advice}.", cost.binds)
    }

    /// How far to trust it.
    pub(crate) fn basis(&self) -> String {
        let (engine, [median, worst]) = (self.engine, self.engine.error.map(|error| 100.0 * error));
        format!(
            "Engine {}: median error {median:.0}%, worst {worst:.0}%, over {} measured. Weakest fact of the floor: {}.",
            engine.name, engine.measurements, self.cost.provenance
        )
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "{}\n", self.subject())?;
        self.findings().iter().try_for_each(|(heading, line)| writeln!(f, "{heading:<13} {line}"))?;
        writeln!(f, "\nOne pass, at peak rates")?;
        for (bind, time) in self.cost.times() {
            let bar = "█".repeat((BAR * time / self.cost.pass_s).round() as usize);
            let bar = if bar.is_empty() && time > 0.0 { "▏" } else { &bar };
            writeln!(f, "{}", format!("  {bind:<12} {:>9}  {bar}", seconds(time)).trim_end())?;
        }
        writeln!(f, "{}\n\n{}", self.verdict(), self.basis())
    }
}
