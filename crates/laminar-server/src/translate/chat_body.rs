//! The chat completion that stands for another API's request.

use laminar_engine::{Request, Text};
use laminar_text::Chat;
use serde_json::{Map, Value, json};

use crate::PrefixSharing;
use crate::api::{ApiError, ApiResult, Caller, Fields, log_ignored};
use crate::openai::{ChatChoice, Choice, finish_request, parse_chat};

/// Fields that have a chat completion's name and meaning on every route.
const SHARED_FIELDS: &[&str] = &[
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "repeat_penalty",
    "logit_bias",
    "stop",
    "stop_token_ids",
    "min_tokens",
    "ignore_eos",
    "grammar",
    "structured_outputs",
    "chat_template_kwargs",
    "enable_thinking",
    "thinking_token_budget",
];

/// The fields of a chat completion.
pub(crate) struct ChatBody {
    fields: Map<String, Value>,
    /// The client's name for each field that it spelt differently, for errors.
    spellings: Vec<(&'static str, String)>,
}

impl ChatBody {
    /// Starts with the fields that need no translation.
    pub fn take_shared(request: &mut Fields) -> ApiResult<Self> {
        Ok(Self { fields: take_all(request, SHARED_FIELDS)?, spellings: Vec::new() })
    }

    pub fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.fields.insert(field.into(), value.into());
    }

    /// Sets `field` if there is a value. The client knows it as `spelling`.
    pub fn set_from(&mut self, field: &'static str, spelling: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(field, value);
            self.spellings.push((field, spelling.into()));
        }
    }

    pub fn into_request(self, text: &Text) -> ApiResult<Request> {
        self.parse(|fields| Ok(ChatChoice::parse(fields, text)?.0.requests.swap_remove(0)))
    }

    /// The prompt alone, which needs no settings for sampling.
    pub fn into_chat(self) -> ApiResult<Chat> {
        self.parse(|mut fields| parse_chat(&mut fields))
    }

    fn parse<T>(self, parser: impl FnOnce(Fields) -> ApiResult<T>) -> ApiResult<T> {
        parser(Fields::of(self.fields.into(), String::new())?).map_err(|error| {
            let respell = |(field, spelling): &(&str, String)| {
                let problem = error.message().strip_prefix(&format!("`{field}` "))?;
                Some(ApiError::field(spelling, error.code(), problem))
            };
            self.spellings.iter().find_map(respell).unwrap_or(error)
        })
    }
}

/// The fields that say whom a request is for.
#[derive(Default)]
pub(crate) struct Identity(Map<String, Value>);

impl Identity {
    pub fn take(request: &mut Fields) -> ApiResult<Self> {
        take_all(request, &["user", "safety_identifier", "cache_salt"]).map(Self)
    }

    pub fn set_user(&mut self, user: Value) {
        self.0.insert("user".into(), user);
    }

    /// A name that two requests have in common only if `sharing` counts them as one client's.
    pub fn scope(&self, caller: Caller, sharing: PrefixSharing) -> ApiResult<String> {
        caller.cache_scope(&mut Fields::of(self.0.clone().into(), String::new())?, sharing)
    }
}

/// A tool as a chat completion has it. Whatever is absent stays so, since templates print tools as they are.
pub(crate) fn function_tool(name: &str, description: Option<String>, parameters: Option<Value>, strict: bool) -> Value {
    let mut function = json!({ "name": name });
    if let Some(description) = description {
        function["description"] = description.into();
    }
    if let Some(parameters) = parameters {
        function["parameters"] = parameters;
    }
    if strict {
        function["strict"] = true.into();
    }
    json!({ "type": "function", "function": function })
}

/// Refuses what is left of `request`, but for its API's own `hints` and what has no effect in a chat completion either.
pub(crate) fn finish(mut request: Fields, hints: &[&str]) -> ApiResult<()> {
    take_all(&mut request, hints)?.keys().for_each(|field| log_ignored(field));
    finish_request(request)
}

fn take_all(request: &mut Fields, names: &[&str]) -> ApiResult<Map<String, Value>> {
    let mut taken = Map::new();
    for &name in names {
        if let Some(value) = request.take(name)? {
            taken.insert(name.into(), value);
        }
    }
    Ok(taken)
}
