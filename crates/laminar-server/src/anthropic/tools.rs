//! A request's tools, and its choice among them.

use serde_json::{Value, json};

use crate::api::{ApiResult, Fields};
use crate::translate::{ChatBody, function_tool};

/// A tool whose `type` is not `custom` is one that Anthropic runs or defines. It comes with no schema, and is left out.
pub(super) fn translate(fields: &mut Fields, chat: &mut ChatBody) -> ApiResult<()> {
    let mut offered = Vec::new();
    let mut left_out = Vec::new();
    let tools = fields.take("tools")?.unwrap_or_default();
    for tool in fields.items("tools", tools) {
        let mut tool = tool?;
        match tool.take::<String>("type")? {
            Some(kind) if kind != "custom" => left_out.push(tool.take("name")?.unwrap_or(kind)),
            _ => offered.push(function(tool)?),
        }
    }
    if let Some(mut choice) = fields.object("tool_choice")? {
        let forces = |name: &str| {
            fields.invalid("tool_choice", format_args!("forces {name:.40?}, a built-in tool that this server lacks"))
        };
        let translated = match &*choice.require::<String>("type")? {
            "auto" => json!("auto"),
            "none" => json!("none"),
            "any" if offered.is_empty() && !left_out.is_empty() => return Err(forces(&left_out[0])),
            "any" => json!("required"),
            "tool" => match choice.require::<String>("name")? {
                name if left_out.contains(&name) => return Err(forces(&name)),
                name => json!({ "type": "function", "function": { "name": name } }),
            },
            _ => return Err(choice.invalid("type", "must be auto, any, tool or none")),
        };
        chat.set("tool_choice", translated);
        chat.set("parallel_tool_calls", !choice.flag("disable_parallel_tool_use")?);
        choice.finish(&[])?;
    }
    chat.set("tools", offered);
    Ok(())
}

fn function(mut tool: Fields) -> ApiResult<Value> {
    let name: String = tool.require("name")?;
    let mut description: Option<String> = tool.take("description")?;
    for example in tool.take::<Vec<Value>>("input_examples")?.unwrap_or_default() {
        *description.get_or_insert_default() += &format!("\nExample input: {example}");
    }
    Ok(function_tool(&name, description, Some(tool.require("input_schema")?), tool.flag("strict")?))
}
