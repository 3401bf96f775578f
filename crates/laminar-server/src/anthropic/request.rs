//! The fields of a request for a message.

use serde_json::{Value, json};

use super::{content, tools};
use crate::api::{ApiResult, Fields};
use crate::translate::{ChatBody, Identity, finish};

/// Labels, and hints about caching, routing and trimming that a server is free to pass over.
const HINTS: &[&str] = &[
    "context_management",
    "speed",
    "inference_geo",
    "diagnostics",
    "fallbacks",
    "billing_policy",
    "server_timeout_minutes",
    "user_profile_id",
    "workspace_id",
    "anthropic_version",
    "anthropic_beta",
    // A count of tokens may be asked for with the whole of a request.
    "max_tokens",
];

pub(super) struct MessagesRequest {
    pub chat: ChatBody,
    pub identity: Identity,
    pub stream: bool,
}

impl MessagesRequest {
    pub fn parse(mut fields: Fields) -> ApiResult<Self> {
        let mut chat = ChatBody::take_shared(&mut fields)?;
        let messages = content::conversation(&mut fields)?.messages;
        // A last message from the assistant is the start of the answer.
        if messages.last().is_some_and(|last| last["role"] == "assistant" && last["tool_calls"].is_null()) {
            chat.set("continue_final_message", true);
            chat.set("add_generation_prompt", false);
        }
        chat.set("messages", messages);
        tools::translate(&mut fields, &mut chat)?;
        chat.set_from("stop", "stop_sequences", fields.take::<Vec<String>>("stop_sequences")?);
        output_format(&mut fields, "output_format", &mut chat)?;
        if let Some(mut config) = fields.object("output_config")? {
            output_format(&mut config, "format", &mut chat)?;
            chat.set_from("reasoning_effort", "output_config.effort", config.take::<String>("effort")?);
            config.finish(&["task_budget"])?;
        }
        if let Some(settings) = fields.object("thinking")? {
            thinking(settings, &mut chat)?;
        }

        let mut identity = Identity::take(&mut fields)?;
        if let Some(mut metadata) = fields.object("metadata")?
            && let Some(user) = metadata.take("user_id")?
        {
            identity.set_user(user);
        }
        let stream = fields.flag("stream")?;
        fields.only("mcp_servers", json!([]))?;
        finish(fields, HINTS)?;
        Ok(Self { chat, identity, stream })
    }
}

fn thinking(mut settings: Fields, chat: &mut ChatBody) -> ApiResult<()> {
    match &*settings.require::<String>("type")? {
        "enabled" | "adaptive" | "between_tools" => {
            chat.set("enable_thinking", true);
            chat.set_from("thinking_token_budget", "thinking.budget_tokens", settings.take::<usize>("budget_tokens")?);
        }
        "disabled" => chat.set("reasoning_effort", "none"),
        _ => return Err(settings.invalid("type", "must be enabled, adaptive or disabled")),
    }
    settings.finish(&["display", "budget_tokens"])
}

fn output_format(fields: &mut Fields, field: &str, chat: &mut ChatBody) -> ApiResult<()> {
    let Some(mut format) = fields.object(field)? else { return Ok(()) };
    format.only("type", "json_schema")?;
    let schema: Value = format.require("schema")?;
    let response_format = json!({ "type": "json_schema", "json_schema": { "schema": schema } });
    chat.set_from("response_format", &fields.name(field), Some(response_format));
    format.finish(&[])
}
