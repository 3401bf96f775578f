//! Whether, how hard and how long the model reasons, in the spellings of OpenAI, vLLM, llama.cpp and OpenRouter.

use laminar_text::Chat;

use crate::api::{ApiResult, Fields};

/// vLLM's spelling, llama.cpp's three, and Qwen's.
const BUDGET_FIELDS: [&str; 5] = [
    "thinking_token_budget",
    "thinking_budget_tokens",
    "reasoning_budget_tokens",
    "reasoning_budget",
    "thinking_budget",
];

#[derive(Default)]
pub(super) struct Reasoning {
    is_enabled: Option<bool>,
    effort: Option<String>,
    /// The most tokens of reasoning. Of several spellings, the least holds.
    pub budget: Option<usize>,
    /// Whether the reply leaves the reasoning out.
    pub is_hidden: bool,
}

impl Reasoning {
    pub fn take(fields: &mut Fields) -> ApiResult<Self> {
        let mut reasoning = Self {
            is_enabled: fields.take("enable_thinking")?.or(fields.take("think")?),
            effort: fields.take("reasoning_effort")?.or(fields.take("reasoningEffort")?),
            budget: None,
            is_hidden: fields.take("include_reasoning")? == Some(false),
        };
        for field in BUDGET_FIELDS {
            reasoning.take_budget(fields, field)?;
        }
        if let Some(mut options) = fields.object("reasoning")? {
            reasoning.is_enabled = reasoning.is_enabled.or(options.take("enabled")?);
            reasoning.effort = reasoning.effort.or(options.take("effort")?);
            reasoning.is_hidden |= options.flag("exclude")?;
            reasoning.take_budget(&mut options, "max_tokens")?;
            options.finish(&["summary"])?;
        }
        // LiteLLM passes on Anthropic's spelling.
        if let Some(mut options) = fields.object("thinking")? {
            let is_enabled = options.take::<String>("type")?.map(|kind| kind != "disabled");
            reasoning.is_enabled = reasoning.is_enabled.or(is_enabled);
            reasoning.take_budget(&mut options, "budget_tokens")?;
            options.finish(&["clear_thinking", "display"])?;
        }
        if fields.take::<String>("reasoning_format")?.is_some_and(|format| format != "auto" && format != "deepseek") {
            return Err(fields.invalid("reasoning_format", "must be auto or deepseek, which give `reasoning_content`"));
        }
        Ok(reasoning)
    }

    fn take_budget(&mut self, fields: &mut Fields, field: &str) -> ApiResult<()> {
        let budget = match fields.take::<i64>(field)? {
            Some(..-1) => return Err(fields.invalid(field, "must be a count, or -1 for no limit")),
            count => count.and_then(|count| usize::try_from(count).ok()),
        };
        self.budget = self.budget.into_iter().chain(budget).min();
        Ok(())
    }

    /// Sets the template's variables. Some templates read `enable_thinking`, and others `reasoning_effort`.
    pub fn tell(&self, chat: &mut Chat) {
        if let Some(is_enabled) = self.is_enabled.or(self.effort.as_ref().map(|effort| effort != "none")) {
            chat.variables.entry("enable_thinking").or_insert(is_enabled.into());
        }
        if let Some(effort) = &self.effort {
            chat.variables.insert("reasoning_effort".into(), effort.as_str().into());
        }
    }
}
