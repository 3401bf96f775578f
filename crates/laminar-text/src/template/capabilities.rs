//! The capabilities of a chat template, found by rendering small conversations and looking for their texts in the
//! result.

use serde_json::{Map, Value, json};

use super::quote::{InlineReasoning, Markers};
use super::renderer::Renderer;
use super::shape::{NoContent, ROLES, Shape, put_tools_in_system, to_json};
use crate::dialect::pattern::{Match, find, spell_numbered};
use crate::dialect::{Arguments, CallFormat, FORMATS, THINKING, Thinking};
use crate::{Bounds, Message, ToolCall};

/// Each flag says that the template renders such a conversation and loses none of it.
#[derive(Clone, Debug)]
pub(super) struct Capabilities {
    /// A message with the role `developer`.
    pub developer: bool,
    /// One system message, first.
    pub system: bool,
    /// A system message, when the last turn is not the user's.
    pub system_before_answer: bool,
    /// Several system messages, or one that is not first.
    pub late_system: bool,
    /// No user turn at all.
    pub no_user: bool,
    /// Neighbouring messages of the same role.
    pub repeated_roles: bool,
    /// A list of tools.
    pub tools: bool,
    /// That list only as JSON text in a field of the system message, as in Phi-4's templates.
    pub tools_in_system: bool,
    /// A tool with no description or parameters.
    pub bare_tools: bool,
    /// An earlier answer with a call.
    pub calls: bool,
    /// An earlier answer with several calls.
    pub several_calls: bool,
    /// Text beside a call.
    pub content_with_calls: bool,
    /// Text beside a call that also has reasoning.
    pub content_with_reasoning: bool,
    /// A call whose id is not nine letters or digits.
    pub any_ids: bool,
    /// A tool's result.
    pub results: bool,
    pub shape: Shape,
    pub format: Option<&'static CallFormat>,
    pub thinking: Option<&'static Thinking>,
    /// Whether the template takes the reasoning out of an earlier answer's content.
    strips_reasoning: bool,
}

const TOOL: &str = "probe_tool";
const ID: &str = "probe0001";

impl Capabilities {
    pub fn of(renderer: &Renderer) -> Self {
        let probe = Probe { renderer };
        let source = &renderer.source;
        let plain = Shape { parts: probe.roles_with_parts(), ..Shape::default() };
        let keeps = |roles: &[&str]| probe.keeps(roles, plain);

        let caller = answer_calling(&[(ID, "ProbeValue")]);
        let thinker = Message { reasoning: Some("ProbeThought".into()), ..caller.clone() };
        let written = probe.shape_of_calls(&caller, plain);
        let mut shape = written.as_ref().map_or(plain, |(shape, _)| *shape);
        shape.reasoning_in_content = probe.wants_reasoning_in_content(&thinker, shape);
        let exchange = |answer: &Message| probe.exchange(answer, shape);
        let with_content = |answer: &Message| Message { content: "ProbeContent".into(), ..answer.clone() };

        let question = [Message::user("Question")];
        let usual_offer = probe.render(&question, &[full_tool()], shape).filter(|text| text.contains(TOOL));
        let offer = usual_offer.clone().or_else(|| probe.offer_in_system(shape));
        let format = FORMATS.iter().find(|format| match (&written, &offer) {
            (Some((_, text)), _) => match format.id {
                // Such a template may write the id in place of the name.
                Some(id) => exchange(&answer_calling(&[(&spell_numbered(id, TOOL, 0), "ProbeValue")]))
                    .is_some_and(|text| has_call(format, &text)),
                None => has_call(format, text),
            },
            (None, Some(text)) => describes_calls(format, text),
            (None, None) => false,
        });
        let names_developer = source.contains("'developer'") || source.contains("\"developer\"");
        let developer = names_developer && keeps(&["developer", "user"]);
        let thinking = THINKING.iter().find(|thinking| {
            source.contains(thinking.open) || thinking.next.is_empty() && source.contains(thinking.close)
        });
        let second = if developer { "developer" } else { "system" };
        let two_calls = answer_calling(&[(ID, "ProbeA"), ("probe0002", "ProbeB")]);
        Self {
            developer,
            system: keeps(&["system", "user"]),
            system_before_answer: keeps(&["system", "user", "assistant"]),
            late_system: keeps(&["system", second, "user"])
                && keeps(&["system", "user", "assistant", "system", "user"]),
            no_user: keeps(&["system"]),
            repeated_roles: keeps(&["user", "user", "assistant", "assistant", "user"]),
            tools: offer.is_some(),
            tools_in_system: offer.is_some() && usual_offer.is_none(),
            bare_tools: probe.render(&question, &[tool(json!({"name": TOOL}))], shape).is_some(),
            calls: written.is_some(),
            several_calls: has(&exchange(&two_calls), &["ProbeA", "ProbeB"]),
            content_with_calls: has(&exchange(&with_content(&caller)), &["ProbeContent", "ProbeValue"]),
            content_with_reasoning: exchange(&with_content(&thinker)).is_some(),
            any_ids: exchange(&answer_calling(&[("call_1", "ProbeA")])).is_some(),
            results: has(&exchange(&caller), &["ProbeResult"]),
            shape,
            format,
            thinking,
            strips_reasoning: thinking.is_some_and(|thinking| probe.strips_reasoning(thinking, plain)),
        }
    }

    /// How reasoning may stand in an earlier answer's content. Harmony's reasoning may not, since its markers also end
    /// a turn.
    pub fn inline_reasoning(&self) -> Option<InlineReasoning> {
        let thinking = self.thinking.filter(|thinking| thinking.next.is_empty())?;
        Some(InlineReasoning { thinking, may_lack_opening: self.strips_reasoning })
    }
}

/// Renders small conversations through one template. A rendering that fails is `None`.
struct Probe<'a> {
    renderer: &'a Renderer,
}

impl Probe<'_> {
    fn render(&self, messages: &[Message], tools: &[Value], shape: Shape) -> Option<String> {
        let messages = messages.iter().map(|message| to_json(message, shape, &Markers::default())).collect();
        self.renderer.render(messages, tools, &Map::new(), &Bounds::NONE).ok()
    }

    /// The rendering of a question whose system message holds a tool, if it offers the tool in a known way.
    fn offer_in_system(&self, shape: Shape) -> Option<String> {
        let mut messages = vec![to_json(&Message::user("Question"), shape, &Markers::default())];
        put_tools_in_system(&[full_tool()], &mut messages);
        let text = self.renderer.render(messages, &[], &Map::new(), &Bounds::NONE).ok()?;
        (text.contains(TOOL) && FORMATS.iter().any(|format| describes_calls(format, &text))).then_some(text)
    }

    /// Whether the template writes every message of a conversation with these roles.
    fn keeps(&self, roles: &[&str], shape: Shape) -> bool {
        let texts = Vec::from_iter((0..roles.len()).map(|index| format!("Probe{index}")));
        let mut messages = Vec::from_iter(roles.iter().zip(&texts).map(|(role, text)| Message::new(*role, text)));
        let mut rendering = self.render(&messages, &[], shape);
        if rendering.is_none() && roles.contains(&"assistant") {
            // Some templates refuse any answer that has no reasoning, which says nothing about the order of roles.
            for answer in messages.iter_mut().filter(|message| message.role == "assistant") {
                answer.reasoning = Some("ProbeThought".into());
            }
            rendering = self.render(&messages, &[], shape);
        }
        has(&rendering, &Vec::from_iter(texts.iter().map(String::as_str)))
    }

    /// Renders a question, `answer`, and a result for each of the answer's calls.
    fn exchange(&self, answer: &Message, shape: Shape) -> Option<String> {
        let mut messages = vec![Message::user("Question"), answer.clone()];
        messages.extend(answer.tool_calls.iter().map(|call| Message {
            tool_call_id: Some(call.id.clone()),
            name: Some(TOOL.into()),
            ..Message::new("tool", "ProbeResult")
        }));
        self.render(&messages, &[full_tool()], shape)
    }

    /// The best shape in which the template writes the call of `caller`, and the text that it then writes.
    ///
    /// Arguments as an object are preferred, unless they come out as Python prints them. Then the shortest text is
    /// preferred, because empty content may add an empty turn.
    fn shape_of_calls(&self, caller: &Message, plain: Shape) -> Option<(Shape, String)> {
        let shapes = [NoContent::Empty, NoContent::Absent, NoContent::Null]
            .map(|no_content| [false, true].map(|text_arguments| Shape { text_arguments, no_content, ..plain }));
        let written = shapes.into_iter().flatten().filter_map(|shape| Some((shape, self.exchange(caller, shape)?)));
        let written = written.filter(|(_, text)| text.contains("ProbeValue") && !text.contains(": 'ProbeValue'"));
        written.min_by_key(|(shape, text)| (shape.text_arguments, text.len()))
    }

    /// Whether the template writes the reasoning of `thinker` only when that is a block of the content.
    fn wants_reasoning_in_content(&self, thinker: &Message, shape: Shape) -> bool {
        if has(&self.exchange(thinker, shape), &["ProbeThought"]) {
            return false;
        }
        let text = self.exchange(thinker, Shape { reasoning_in_content: true, ..shape });
        has(&text, &["ProbeThought"]) && !has(&text, &["'ProbeThought'"])
    }

    fn strips_reasoning(&self, thinking: &Thinking, shape: Shape) -> bool {
        let content = format!("ProbeThought{}ProbeContent", thinking.close);
        let messages = [Message::user("Question"), Message::assistant(&content), Message::user("Question")];
        self.render(&messages, &[], shape).is_some_and(|text| !text.contains(&content))
    }

    /// For each of [`ROLES`], whether the template writes its content only when that is a list of parts.
    fn roles_with_parts(&self) -> [bool; 5] {
        let mut parts = [false; 5];
        for (index, role) in ROLES.into_iter().enumerate() {
            let mut with_role = parts;
            with_role[index] = true;
            if !self.writes_content(role, parts) && self.writes_content(role, with_role) {
                parts = with_role;
            }
        }
        parts
    }

    fn writes_content(&self, role: &str, parts: [bool; 5]) -> bool {
        let probe = Message::new(role, "ProbeContent");
        let user = Message::user("Question");
        let messages = match role {
            "user" => vec![probe],
            "system" | "developer" => vec![probe, user],
            "assistant" => vec![user.clone(), probe, user],
            _ => vec![user, Message::assistant("Answer"), probe],
        };
        let text = self.render(&messages, &[], Shape { parts, ..Shape::default() }).unwrap_or_default();
        // Quotes mean that the list was printed whole.
        text.contains("ProbeContent") && !text.contains("'ProbeContent'") && !text.contains("\"ProbeContent\"")
    }
}

fn tool(function: Value) -> Value {
    json!({"type": "function", "function": function})
}

/// A tool with a description and a parameter.
fn full_tool() -> Value {
    let parameters = json!({"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}});
    tool(json!({"name": TOOL, "description": "A tool.", "parameters": parameters}))
}

/// An answer with no text, and a call for each id and value of the parameter.
fn answer_calling(calls: &[(&str, &str)]) -> Message {
    let calls = calls.iter().map(|(id, value)| ToolCall::new(*id, TOOL, format!(r#"{{"key": "{value}"}}"#)));
    Message { tool_calls: calls.collect(), ..Message::assistant("") }
}

/// Whether a rendering succeeded and has all of these words.
fn has(rendering: &Option<String>, words: &[&str]) -> bool {
    rendering.as_ref().is_some_and(|text| words.iter().all(|word| text.contains(word)))
}

/// Whether `text` tells the model to write calls in this format, as a template that writes no calls itself may do.
fn describes_calls(format: &CallFormat, text: &str) -> bool {
    let asks_for_json = format.usual_head().1 == Arguments::Json
        && format.trigger().is_some_and(|trigger| text.contains(trigger))
        && text.to_lowercase().contains("json");
    asks_for_json || format.cue.is_some_and(|cue| text.contains(cue))
}

/// Whether `text` has the probe's call in this format.
fn has_call(format: &CallFormat, text: &str) -> bool {
    format.heads.iter().any(|(head, arguments)| {
        let arguments = match arguments {
            Arguments::Xml(tags) => format!("~{}", tags.open.replace('%', "key")),
            Arguments::Keywords(keywords) => format!("key{}", keywords.assign),
            _ => r#"{~"key": "ProbeValue""#.into(),
        };
        let pattern = [format.open, head, &arguments].concat();
        text.char_indices().any(|(at, _)| matches!(find(&pattern, &text[at..], true), Match::Whole { .. }))
    })
}
