//! The fields of a request for a response.

use serde_json::{Map, Value, json};

use super::input;
use super::store::Shelf;
use super::tools::Tools;
use crate::api::{ApiError, ApiResult, Fields};
use crate::translate::{ChatBody, finish};

/// Labels, and hints about caching, routing and trimming that a server is free to pass over.
const HINTS: &[&str] = &[
    "client_metadata",
    "stream_options",
    "storage_routing",
    "access_programs",
    "truncation",
    "context_management",
    // It counts only the calls of hosted tools.
    "max_tool_calls",
];

pub(super) struct ResponseRequest {
    pub chat: ChatBody,
    pub tools: Tools,
    /// The messages that a next turn would go on from, as JSON, unless the response is not to be stored.
    pub history: Option<String>,
    /// The settings that a response repeats.
    pub echo: Value,
    pub stream: bool,
}

impl ResponseRequest {
    pub fn parse(mut fields: Fields, shelf: &Shelf) -> ApiResult<Self> {
        let mut chat = ChatBody::take_shared(&mut fields)?;
        let listed: Vec<Value> = fields.take("tools")?.unwrap_or_default();
        let mut tools = Tools::default();
        tools.add_all(&fields, listed.clone())?;

        let previous: Option<String> = fields.take("previous_response_id")?;
        let mut messages = input::conversation(&mut fields, previous.as_deref(), shelf, &mut tools)?.messages;
        let is_stored = fields.take("store")?.unwrap_or(true);
        // A next turn brings its own instructions.
        let history = is_stored.then(|| serde_json::to_string(&messages)).transpose().map_err(ApiError::failed)?;
        let instructions: Option<String> = fields.take("instructions")?;
        if let Some(instructions) = instructions.as_ref().filter(|text| !text.is_empty()) {
            messages.insert(0, json!({ "role": "system", "content": instructions }));
        }
        if messages.is_empty() {
            return Err(fields.invalid("input", "is required, and may not be empty"));
        }
        chat.set_from("messages", "input", Some(messages));

        let tool_choice = fields.take("tool_choice")?.unwrap_or(json!("auto"));
        tools.offer(tool_choice.clone(), &mut chat)?;
        let parallel_calls = fields.take("parallel_tool_calls")?.unwrap_or(true);
        chat.set("parallel_tool_calls", parallel_calls);
        let limit: Option<usize> = fields.take("max_output_tokens")?;
        chat.set_from("max_completion_tokens", "max_output_tokens", limit);
        let echo = json!({
            "instructions": instructions,
            "previous_response_id": previous,
            "tools": listed,
            "tool_choice": tool_choice,
            "parallel_tool_calls": parallel_calls,
            "max_output_tokens": limit,
            "text": { "format": text_format(&mut fields, &mut chat)? },
            "reasoning": { "effort": reasoning(&mut fields, &mut chat)?, "summary": null },
            "metadata": fields.take::<Map<String, Value>>("metadata")?.unwrap_or_default(),
            "truncation": "disabled",
            "background": false,
        });

        let include: Vec<String> = fields.take("include")?.unwrap_or_default();
        if include.iter().any(|name| name == "message.output_text.logprobs") {
            return Err(fields.invalid("include", "asks for logprobs, which only chats and completions give"));
        }
        fields.only("top_logprobs", 0)?;
        fields.only("background", false)?;
        let stream = fields.flag("stream")?;
        finish(fields, HINTS)?;
        Ok(Self { chat, tools, history, echo, stream })
    }
}

/// Takes `text`, and gives its format.
fn text_format(fields: &mut Fields, chat: &mut ChatBody) -> ApiResult<Value> {
    let plain = json!({ "type": "text" });
    let Some(mut text) = fields.object("text")? else { return Ok(plain) };
    let given = text.take("format")?.unwrap_or(plain);
    text.finish(&["verbosity"])?;
    let mut format = Fields::of(given.clone(), "text.format".into())?;
    let response_format = match &*format.require::<String>("type")? {
        "text" => None,
        "json_object" => Some(json!({ "type": "json_object" })),
        "json_schema" => {
            Some(json!({ "type": "json_schema", "json_schema": { "schema": format.require::<Value>("schema")? } }))
        }
        _ => return Err(format.invalid("type", "must be text, json_object or json_schema")),
    };
    chat.set_from("response_format", "text.format", response_format);
    // A schema is always enforced, strict or not.
    format.finish(&["name", "description", "strict"])?;
    Ok(given)
}

/// Takes `reasoning`, and gives its effort. `max_tokens` is OpenRouter's name for a budget, as OpenAI has none.
fn reasoning(fields: &mut Fields, chat: &mut ChatBody) -> ApiResult<Option<String>> {
    let Some(mut reasoning) = fields.object("reasoning")? else { return Ok(None) };
    let effort: Option<String> = reasoning.take("effort")?;
    chat.set_from("reasoning_effort", "reasoning.effort", effort.clone());
    chat.set_from("thinking_token_budget", "reasoning.max_tokens", reasoning.take::<usize>("max_tokens")?);
    reasoning.only("mode", "standard")?;
    reasoning.finish(&["summary", "generate_summary", "context"])?;
    Ok(effort)
}
