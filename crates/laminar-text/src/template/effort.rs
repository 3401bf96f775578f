//! The levels of reasoning effort that a template knows. Clients send OpenAI's, of which most templates know a few.

use serde_json::{Map, Value};

use super::capabilities::Capabilities;
use super::quote::Markers;
use super::renderer::Renderer;
use super::shape::to_json;
use crate::{Bounds, Message};

pub(super) const VARIABLE: &str = "reasoning_effort";

/// In rising order.
const LEVELS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
/// Harmony's template prints any level, but its models were trained on these.
const HARMONY_LEVELS: [&str; 3] = ["low", "medium", "high"];
/// Templates leave these to a default or to `enable_thinking`, without naming them.
const IMPLIED_LEVELS: [&str; 2] = ["none", "medium"];

/// For each of [`LEVELS`], whether the template knows it.
#[derive(Clone, Debug)]
pub(super) struct Efforts([bool; LEVELS.len()]);

impl Efforts {
    pub fn of(renderer: &Renderer, capabilities: &Capabilities) -> Self {
        if capabilities.thinking.is_some_and(|thinking| !thinking.next.is_empty()) {
            return Self(LEVELS.map(|level| HARMONY_LEVELS.contains(&level)));
        }
        let render = |level: &str, thinks: bool| {
            let question = to_json(&Message::user("Question"), capabilities.shape, &Markers::default());
            let variables = [(VARIABLE.into(), level.into()), ("enable_thinking".into(), thinks.into())];
            renderer.render(vec![question], &[], &Map::from_iter(variables), &Bounds::NONE).ok()
        };
        let of_unknown = render("probe", true);
        Self(LEVELS.map(|level| {
            let is_named = ['"', '\''].iter().any(|quote| renderer.source.contains(&format!("{quote}{level}{quote}")));
            let prompt = render(level, level != "none");
            prompt.is_some() && (prompt != of_unknown || is_named || IMPLIED_LEVELS.contains(&level))
        }))
    }

    /// Replaces a level that the template does not know by the nearest that it does, or the higher of two.
    pub fn move_to_nearest(&self, effort: &mut Value) {
        let Some(asked) = LEVELS.iter().position(|level| effort == level) else { return };
        let known = (0..LEVELS.len()).rev().filter(|&level| self.0[level]);
        // No reasoning at all is the last resort for a request that wants some.
        if let Some(nearest) = known.min_by_key(|&level| (level == 0 && asked > 0, level.abs_diff(asked))) {
            *effort = LEVELS[nearest].into();
        }
    }
}
