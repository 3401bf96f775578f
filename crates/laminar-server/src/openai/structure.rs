//! Structured outputs: the schema or the grammar of the content, as OpenAI, vLLM and llama.cpp spell them.

use laminar_engine::{Grammar, Request};
use serde_json::{Value, json};

use crate::api::{ApiError, ApiResult, Fields};

/// A schema is measured as compact JSON.
const MAX_SCHEMA_BYTES: usize = 64 << 10;

enum Structure {
    Schema(Value),
    Grammar(Grammar),
}

/// Each structure that a request gives, with the name of its field.
type Given = Vec<(String, Structure)>;

/// Sets the schema or the grammar of `request`, if `fields` have one.
pub(super) fn take(fields: &mut Fields, request: &mut Request) -> ApiResult<()> {
    let mut given = Given::new();
    if let Some(schema) = fields.object("response_format")?.map(response_format).transpose()?.flatten() {
        given.push(("response_format".into(), Structure::Schema(schema)));
    }
    take_kinds(fields, ["json_schema", "regex", "guided_choice", "grammar"], &mut given)?;
    take_kinds(fields, ["guided_json", "guided_regex", "guided_choice", "guided_grammar"], &mut given)?;
    if let Some(mut options) = fields.object("structured_outputs")? {
        take_kinds(&mut options, ["json", "regex", "choice", "grammar"], &mut given)?;
        if options.flag("json_object")? {
            given.push((options.name("json_object"), Structure::Schema(any_object())));
        }
        options.only("disable_any_whitespace", false)?;
        options.only("disable_additional_properties", false)?;
        options.finish(&["disable_fallback"])?;
    }
    if let [(first, _), (second, _), ..] = &given[..] {
        return Err(ApiError::invalid(second, format_args!("cannot be used together with `{first}`")));
    }
    match given.pop() {
        Some((name, Structure::Schema(schema))) => {
            check_size(&name, std::slice::from_ref(&schema), MAX_SCHEMA_BYTES)?;
            request.schema = Some(schema);
        }
        Some((_, Structure::Grammar(grammar))) => request.grammar = Some(grammar),
        None => {}
    }
    Ok(())
}

/// Takes a schema, a regular expression, a list of choices and a grammar, under these names.
fn take_kinds(fields: &mut Fields, [schema, regex, choice, grammar]: [&str; 4], given: &mut Given) -> ApiResult<()> {
    let schema_value = match fields.take(schema)? {
        // vLLM also takes a schema as text.
        Some(Value::String(text)) => {
            Some(serde_json::from_str(&text).map_err(|_| fields.invalid(schema, "is a string that is not JSON"))?)
        }
        value => value,
    };
    given.extend(schema_value.map(|value| (fields.name(schema), Structure::Schema(value))));
    // llama.cpp's clients send an empty grammar for none.
    let source = fields.take::<String>(grammar)?.filter(|source| !source.trim().is_empty());
    let grammars = [
        (regex, fields.take(regex)?.map(Grammar::Regex)),
        (choice, fields.take(choice)?.map(Grammar::Choice)),
        (grammar, source.map(|source| if is_lark(&source) { Grammar::Lark(source) } else { Grammar::Gbnf(source) })),
    ];
    for (field, grammar) in grammars {
        given.extend(grammar.map(|grammar| (fields.name(field), Structure::Grammar(grammar))));
    }
    Ok(())
}

/// Whether a grammar has Lark's first rule and not GBNF's.
fn is_lark(source: &str) -> bool {
    let after_start = source.lines().filter_map(|line| line.trim_start().trim_start_matches('?').strip_prefix("start"));
    after_start.map(str::trim_start).any(|rest| rest.starts_with([':', '[']) && !rest.starts_with("::="))
}

fn any_object() -> Value {
    json!({ "type": "object" })
}

/// The JSON schema that a `response_format` asks for, if any.
fn response_format(mut format: Fields) -> ApiResult<Option<Value>> {
    let schema = match &*format.require::<String>("type")? {
        "text" => None,
        "json_object" => Some(format.take("schema")?.unwrap_or_else(any_object)),
        // llama.cpp's manual puts the schema beside the type.
        "json_schema" if format.has("schema") => format.take("schema")?,
        "json_schema" => {
            let mut named = Fields::of(format.require("json_schema")?, format.name("json_schema"))?;
            let schema = named.require("schema")?;
            // A schema is always enforced, strict or not.
            named.finish(&["name", "description", "strict"])?;
            Some(schema)
        }
        _ => return Err(format.invalid("type", "must be text, json_object or json_schema")),
    };
    format.finish(&["name", "strict"])?;
    Ok(schema)
}

/// Refuses JSON that is longer than `max_bytes`.
pub(super) fn check_size(name: &str, values: &[Value], max_bytes: usize) -> ApiResult<()> {
    match values.iter().map(|value| value.to_string().len()).sum::<usize>() {
        size if size > max_bytes => {
            Err(ApiError::invalid(name, format_args!("has {size} bytes, past the limit of {max_bytes}")))
        }
        _ => Ok(()),
    }
}
