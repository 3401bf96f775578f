//! A request's tools. Chat templates know only functions, so a custom tool is shown as a function of one string, and a
//! namespace becomes a part of its tools' names.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::api::{ApiError, ApiResult, Fields};
use crate::translate::{ChatBody, function_tool};

/// The one parameter of a custom tool.
const INPUT: &str = "input";

#[derive(Default)]
pub(super) struct Tools {
    offered: Vec<Tool>,
    /// The types of the tools that OpenAI runs or defines, which the model is not shown.
    left_out: Vec<String>,
}

pub(super) struct Tool {
    pub name: String,
    pub namespace: Option<String>,
    pub is_custom: bool,
    /// What the model is shown.
    function: Value,
}

impl Tools {
    /// Adds `listed`, which are the `tools` of `owner`.
    pub fn add_all(&mut self, owner: &Fields, listed: Vec<Value>) -> ApiResult<()> {
        for tool in owner.items("tools", listed) {
            let mut tool = tool?;
            let kind: String = tool.require("type")?;
            match &*kind {
                "function" | "custom" => self.offered.push(Tool::parse(tool, &kind, None, None)?),
                "namespace" => self.add_namespace(tool)?,
                _ => self.left_out.push(kind),
            }
        }
        Ok(())
    }

    fn add_namespace(&mut self, mut namespace: Fields) -> ApiResult<()> {
        let name: String = namespace.require("name")?;
        // Each of its tools gets a copy of the name.
        if name.len() > 128 {
            return Err(namespace.invalid("name", "may have 128 bytes"));
        }
        // The model reads this once, with the first tool.
        let mut preface: Option<String> = namespace.take("description")?;
        let members = namespace.require("tools")?;
        for tool in namespace.items("tools", members) {
            let mut tool = tool?;
            let kind: String = tool.require("type")?;
            if kind != "function" && kind != "custom" {
                return Err(tool.invalid("type", "must be function or custom"));
            }
            self.offered.push(Tool::parse(tool, &kind, Some(&name), preface.take())?);
        }
        Ok(())
    }

    /// The tool that the model knows by this name.
    pub fn find(&self, shown_name: &str) -> Option<&Tool> {
        self.offered.iter().find(|tool| tool.function["function"]["name"] == shown_name)
    }

    /// Gives `chat` the tools that `tool_choice` allows, and that choice.
    pub fn offer(&mut self, tool_choice: Value, chat: &mut ChatBody) -> ApiResult<()> {
        let choice = match tool_choice {
            Value::String(_) => tool_choice,
            Value::Object(_) => self.narrow(Fields::of(tool_choice, "tool_choice".into())?)?,
            _ => return Err(ApiError::invalid("tool_choice", "must be auto, none or required, or name a tool")),
        };
        if choice == "required"
            && self.offered.is_empty()
            && let Some(kind) = self.left_out.first()
        {
            return Err(forces_hosted(kind));
        }
        chat.set("tool_choice", choice);
        chat.set("tools", Value::from_iter(self.offered.iter().map(|tool| tool.function.clone())));
        Ok(())
    }

    /// The chat completion's choice for one that names tools.
    fn narrow(&mut self, mut choice: Fields) -> ApiResult<Value> {
        match &*choice.require::<String>("type")? {
            "function" | "custom" => {
                let name: String = choice.require("name")?;
                let namespace: Option<String> = choice.take("namespace")?;
                let is_named = |tool: &&Tool| tool.name == name && (namespace.is_none() || tool.namespace == namespace);
                // Where the name is both in a namespace and outside any, the one outside is meant.
                let named = self.offered.iter().filter(is_named).min_by_key(|tool| tool.namespace.is_some());
                let shown_name = qualified_name(named.and_then(|tool| tool.namespace.as_deref()), &name);
                Ok(json!({ "type": "function", "function": { "name": shown_name } }))
            }
            "allowed_tools" => {
                let allowed: Vec<Value> = choice.require("tools")?;
                let names = BTreeSet::from_iter(allowed.iter().filter_map(|tool| tool["name"].as_str()));
                let is_allowed = |name: &String| names.contains(name.as_str());
                self.offered.retain(|tool| is_allowed(&tool.name) || tool.namespace.as_ref().is_some_and(is_allowed));
                Ok(choice.take("mode")?.unwrap_or(json!("auto")))
            }
            mode @ ("auto" | "none" | "required") => Ok(mode.into()),
            kind => Err(forces_hosted(kind)),
        }
    }
}

impl Tool {
    fn parse(mut tool: Fields, kind: &str, namespace: Option<&str>, preface: Option<String>) -> ApiResult<Self> {
        let name: String = tool.require("name")?;
        let mut paragraphs = Vec::from_iter(preface.into_iter().chain(tool.take::<String>("description")?));
        let is_custom = kind == "custom";
        let (parameters, strict) = if is_custom {
            let (input, strict) = custom_input_schema(&mut tool, &mut paragraphs)?;
            let properties = json!({ INPUT: input });
            let parameters = json!({ "type": "object", "properties": properties, "required": [INPUT], "additionalProperties": false });
            (Some(parameters), strict)
        } else {
            (tool.take("parameters")?, tool.flag("strict")?)
        };
        let description = (!paragraphs.is_empty()).then(|| paragraphs.join("\n\n"));
        let function = function_tool(&qualified_name(namespace, &name), description, parameters, strict);
        Ok(Self { name, namespace: namespace.map(Into::into), is_custom, function })
    }
}

/// The schema of a custom tool's input, and whether it is enforced. A JSON schema can hold a string to a regular
/// expression but not to a grammar, so a grammar is added to the `description`.
fn custom_input_schema(tool: &mut Fields, description: &mut Vec<String>) -> ApiResult<(Value, bool)> {
    let any_text = (json!({ "type": "string" }), false);
    let Some(mut format) = tool.object("format")? else { return Ok(any_text) };
    match &*format.require::<String>("type")? {
        "text" => return Ok(any_text),
        "grammar" => {}
        _ => return Err(format.invalid("type", "must be text or grammar")),
    }
    let definition: String = format.require("definition")?;
    match &*format.require::<String>("syntax")? {
        "regex" => Ok((json!({ "type": "string", "pattern": format!("^(?:{definition})$") }), true)),
        "lark" => {
            description.push(format!("The `{INPUT}` follows this Lark grammar:\n{definition}"));
            Ok(any_text)
        }
        _ => Err(format.invalid("syntax", "must be lark or regex")),
    }
}

fn forces_hosted(kind: &str) -> ApiError {
    ApiError::invalid("tool_choice", format_args!("forces {kind:.40?}, a built-in tool that this server lacks"))
}

/// The name by which the model knows a tool.
pub(super) fn qualified_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}.{name}"))
}

/// The arguments that stand for a custom tool's input.
pub(super) fn custom_arguments(input: &str) -> String {
    json!({ INPUT: input }).to_string()
}

/// The input that a custom tool's arguments stand for. The model may have misnamed the parameter, and a limit may have
/// left the string open. Anything else is passed on as it is, for the tool to judge.
pub(super) fn custom_input(arguments: &str) -> String {
    let parse = |ending| serde_json::from_str::<Map<String, Value>>(&format!("{arguments}{ending}")).ok();
    let object = ["", "}", "\"}"].into_iter().find_map(parse).unwrap_or_default();
    let input = object.get(INPUT).or(object.values().next().filter(|_| object.len() == 1));
    input.and_then(Value::as_str).unwrap_or(arguments).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_custom_input_is_read_from_whatever_the_model_wrote() {
        for (arguments, input) in [
            (r#"{"input": "a\n\"b\"", "why": "c"}"#, "a\n\"b\""),
            (r#"{"patch": "a"}"#, "a"),
            (r#"{"input": "cut sh"#, "cut sh"),
            (r#"{"a": "1", "b": "2"}"#, r#"{"a": "1", "b": "2"}"#),
        ] {
            assert_eq!(custom_input(arguments), input);
        }
    }
}
