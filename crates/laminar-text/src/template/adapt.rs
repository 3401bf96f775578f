//! Reshapes a legal conversation so that a template loses none of it. Only what the template would refuse or drop
//! is changed.

use std::collections::{HashMap, VecDeque};
use std::mem::take;

use serde_json::{Value, json};

use super::capabilities::Capabilities;
use super::quote::Markers;
use super::shape::to_json;
use crate::Message;
use crate::dialect::pattern::spell_numbered;
use crate::dialect::{CallFormat, HERMES, RESULT};

/// The template's `messages` variable. The given messages are already quoted, except for their calls' arguments.
pub(super) fn messages(messages: &[Message], capabilities: &Capabilities, markers: &Markers) -> Vec<Value> {
    let mut messages = messages.to_vec();
    if let Some(pattern) = capabilities.format.and_then(|format| format.id) {
        number_calls(&mut messages, pattern);
    }
    link_results(&mut messages, capabilities);
    if capabilities.calls && !capabilities.several_calls {
        messages = one_call_a_turn(messages);
    }
    messages = messages.into_iter().flat_map(|message| spell_out(message, capabilities, markers)).collect();
    messages = place_instructions(messages, capabilities);
    if !capabilities.repeated_roles {
        messages = alternate(messages);
    }
    messages.iter().map(|message| to_json(message, capabilities.shape, markers)).collect()
}

/// The template's `tools` variable: null fields are removed, and the fields that the template needs are filled in.
pub(super) fn tools(tools: &[Value], capabilities: &Capabilities) -> Vec<Value> {
    let mut tools = tools.to_vec();
    for function in tools.iter_mut().filter_map(|tool| tool.get_mut("function")?.as_object_mut()) {
        function.retain(|_, value| !value.is_null());
        if !capabilities.bare_tools {
            function.entry("description").or_insert("".into());
            function.entry("parameters").or_insert(json!({"type": "object", "properties": {}}));
        }
    }
    tools
}

/// Lists `tools` in the instructions, for a template that writes calls but does not list tools, as DeepSeek's do.
pub(super) fn introduce(tools: &[Value], format: &CallFormat, messages: &mut Vec<Message>) {
    if !matches!(&*messages[0].role, "system" | "developer") {
        messages.insert(0, Message::system(""));
    }
    let list = tools.iter().map(|tool| tool["function"].to_string()).collect::<Vec<_>>().join("\n");
    let example = format.write([("NAME", "ARGUMENTS")].into_iter());
    let how = format!("To call one, write exactly this, with its arguments as a JSON object:\n{example}");
    join(&mut messages[0].content, &format!("You can call these tools:\n{list}\n\n{how}"));
}

/// Appends `more` as a new paragraph.
fn join(text: &mut String, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        *text += "\n\n";
    }
    *text += more;
}

/// Replaces the ids that a client chose by those that the model was trained on, which name the tool and count calls.
fn number_calls(messages: &mut [Message], pattern: &str) {
    let mut new_ids = HashMap::new();
    let mut count = 0;
    for message in messages {
        for call in &mut message.tool_calls {
            let id = spell_numbered(pattern, &call.name, count);
            new_ids.insert(std::mem::replace(&mut call.id, id.clone()), id);
            count += 1;
        }
        if let Some(id) = message.tool_call_id.as_ref().and_then(|id| new_ids.get(id)) {
            message.tool_call_id = Some(id.clone());
        }
    }
}

/// Gives each result its call's name. If the template demands Mistral's ids, of nine letters or digits, other ids are
/// renumbered.
fn link_results(messages: &mut [Message], capabilities: &Capabilities) {
    let mut names = HashMap::new();
    let mut numbers = HashMap::new();
    let mut reshape = |id: &mut String| {
        if !capabilities.any_ids && (id.len() != 9 || !id.chars().all(|c| c.is_ascii_alphanumeric())) {
            let next = numbers.len();
            *id = format!("c{:08}", numbers.entry(take(id)).or_insert(next));
        }
    };
    for message in messages {
        for call in &mut message.tool_calls {
            reshape(&mut call.id);
            names.insert(call.id.clone(), call.name.clone());
        }
        if let Some(id) = &mut message.tool_call_id {
            reshape(id);
            message.name = message.name.take().or_else(|| names.get(id).cloned());
        }
    }
}

/// Makes each call a turn of its own, followed by its result.
fn one_call_a_turn(messages: Vec<Message>) -> Vec<Message> {
    let mut rest = VecDeque::from(messages);
    let mut turns = Vec::new();
    while let Some(mut message) = rest.pop_front() {
        if message.tool_calls.len() < 2 {
            turns.push(message);
            continue;
        }
        for call in take(&mut message.tool_calls) {
            let mut results = rest.iter().take_while(|next| next.role == "tool");
            let result = results.position(|result| result.tool_call_id.as_ref() == Some(&call.id));
            turns.push(Message { tool_calls: vec![call], ..std::mem::replace(&mut message, Message::assistant("")) });
            turns.extend(result.and_then(|index| rest.remove(index)));
        }
    }
    turns
}

/// Moves the parts of a call or a result that the template would drop into fields that it writes.
fn spell_out(mut message: Message, capabilities: &Capabilities, markers: &Markers) -> Vec<Message> {
    if message.role == "tool" && !capabilities.results {
        let [open, close] = RESULT;
        return vec![Message::user(format!("{open}\n{}\n{close}", message.content))];
    }
    if message.tool_calls.is_empty() {
        return vec![message];
    }
    if !capabilities.calls {
        let calls = take(&mut message.tool_calls);
        let arguments = calls.iter().map(|call| Some(call.arguments.trim()).filter(|text| !text.is_empty()));
        let format = capabilities.format.unwrap_or(&HERMES);
        let arguments = arguments.map(|text| markers.quote(&format.write_arguments(text.unwrap_or("{}"))));
        let arguments = Vec::from_iter(arguments);
        let calls = calls.iter().zip(&arguments).map(|(call, arguments)| (call.name.as_str(), arguments.as_str()));
        join(&mut message.content, &format.write(calls));
    } else if !capabilities.content_with_calls && !message.content.trim().is_empty() {
        return vec![Message::assistant(take(&mut message.content)), message];
    } else if !capabilities.content_with_reasoning
        && let Some(reasoning) = &mut message.reasoning
    {
        join(reasoning, &take(&mut message.content));
    }
    vec![message]
}

fn is_instruction(message: &Message) -> bool {
    message.role == "system" || message.role == "developer"
}

/// Moves the system and developer messages to where the template takes them.
fn place_instructions(mut messages: Vec<Message>, capabilities: &Capabilities) -> Vec<Message> {
    for message in messages.iter_mut().filter(|message| message.role == "developer" && !capabilities.developer) {
        message.role = "system".into();
    }
    let ends_with_user =
        messages.iter().rfind(|message| !is_instruction(message)).is_none_or(|last| last.role == "user");
    let keeps_system = capabilities.system && (capabilities.system_before_answer || ends_with_user);
    let needs_user = !(keeps_system && capabilities.no_user);
    if needs_user && !messages.iter().any(|message| message.role == "user") {
        messages.insert(messages.iter().take_while(|message| is_instruction(message)).count(), Message::user(""));
    }
    if keeps_system && capabilities.late_system {
        return messages;
    }
    let (instructions, mut messages): (Vec<_>, Vec<_>) = messages.into_iter().partition(is_instruction);
    let merged = instructions.into_iter().reduce(|mut merged, next| {
        join(&mut merged.content, &next.content);
        merged
    });
    if let Some(mut merged) = merged {
        match messages.iter_mut().find(|message| message.role == "user") {
            Some(user) if !keeps_system => {
                join(&mut merged.content, &user.content);
                user.content = merged.content;
            }
            _ => messages.insert(0, merged),
        }
    }
    messages
}

/// Makes the user and the assistant take turns, the user first. As in Mistral's templates, calls and results do not
/// count.
fn alternate(messages: Vec<Message>) -> Vec<Message> {
    let mut turns: Vec<Message> = Vec::new();
    // The index in `turns` of the latest turn that counts.
    let mut counted: Option<usize> = None;
    for mut message in messages {
        let is_user = message.role == "user";
        if !is_user && (message.role != "assistant" || !message.tool_calls.is_empty()) {
            turns.push(message);
            continue;
        }
        if !is_user && message.content.is_empty() {
            continue;
        }
        match counted.filter(|&index| turns[index].role == message.role) {
            // Results stand between two user turns, so they cannot be joined. An empty answer may be refused.
            Some(index) if is_user && index + 1 < turns.len() => turns.push(Message::assistant(" ")),
            Some(index) => {
                let mut earlier = turns.remove(index);
                join(&mut earlier.content, &message.content);
                message.content = earlier.content;
            }
            None if counted.is_none() && !is_user => turns.push(Message::user("")),
            None => {}
        }
        counted = Some(turns.len());
        turns.push(message);
    }
    turns
}
