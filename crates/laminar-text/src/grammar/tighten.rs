//! The parts of a schema that `llguidance` enforces loosely. Each is made a little stricter, or refused.

use serde_json::{Map, Number, Value, json};

use crate::TextError;
use crate::dialect::xml::ANNOTATIONS;

/// `llguidance` reads numbers as floats, which hold every integer below this.
const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;
/// `llguidance` writes its bounds on integers in 64 signed bits. This is the last float that they hold.
const MAX_BOUND: f64 = (1_u64 << 63) as f64 - 1024.0;
/// How far an exclusive whole bound is moved inwards.
const EXCLUSIVE_MARGIN: f64 = 1e-12;

/// Keywords whose values are not schemas.
pub(super) const NOT_SCHEMAS: [&str; 3] = ["default", "examples", "required"];
/// Keywords whose values map names to schemas.
pub(super) const NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// Matches the start of any date but 29 February of a common year.
const REAL_DAY: &str = concat!(
    "^([0-9]{4}-(0[13-9]|1[0-2]|02-([01][0-9]|2[0-8]))",
    "|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)",
);
/// Matches the start of any time but a leap second, which few minutes have.
const REAL_SECOND: &str = "(^|[tT])[0-9]{2}:[0-9]{2}:[0-5]";

/// Changes `schema` so that whatever `llguidance` then allows is valid under the original. Unless it `is_strict`, what
/// would be refused is left unenforced.
pub(super) fn tighten(schema: &mut Value, is_strict: bool) -> Result<(), TextError> {
    let tighten = |schema: &mut Value| tighten(schema, is_strict);
    let keywords = match schema {
        Value::Array(schemas) => return schemas.iter_mut().try_for_each(tighten),
        Value::Object(keywords) => keywords,
        _ => return Ok(()),
    };
    keywords.retain(|keyword, value| !forbids_nothing(keyword, value) && (is_strict || !is_past_lexer(keyword, value)));
    for (keyword, value) in keywords.iter_mut() {
        match (keyword.as_str(), value) {
            ("const" | "enum", value) => check_constant(value, keyword)?,
            ("pattern", Value::String(pattern)) => *pattern = without_nul(pattern),
            (keyword, _) if NOT_SCHEMAS.contains(&keyword) => {}
            (keyword, Value::Object(named)) if NAMED_SCHEMAS.contains(&keyword) => {
                named.values_mut().try_for_each(tighten)?;
            }
            (_, value) => tighten(value)?,
        }
    }
    if let Some(Value::Object(patterns)) = keywords.get_mut("patternProperties") {
        *patterns =
            std::mem::take(patterns).into_iter().map(|(pattern, schema)| (without_nul(&pattern), schema)).collect();
    }
    tighten_bounds(keywords, ["maximum", "exclusiveMaximum"], 1.0)?;
    tighten_bounds(keywords, ["minimum", "exclusiveMinimum"], -1.0)?;
    tighten_format(keywords);
    if !is_strict {
        keywords.shift_remove("minProperties");
    }
    check_free_keys(keywords)
}

/// Whether this is a keyword that `llguidance` would refuse, at a value which every instance meets.
fn forbids_nothing(keyword: &str, value: &Value) -> bool {
    let allows_all = |extra: &dyn Fn(&str, &Value) -> bool| {
        let is_harmless =
            |(keyword, value): (&String, &Value)| ANNOTATIONS.contains(&&**keyword) || extra(keyword, value);
        value == true || value.as_object().is_some_and(|keywords| keywords.iter().all(is_harmless))
    };
    match keyword {
        // Zod writes a record so.
        "propertyNames" => allows_all(&|keyword, value| keyword == "type" && value == "string"),
        "unevaluatedProperties" | "unevaluatedItems" => allows_all(&|_, _| false),
        "dependentRequired" | "dependentSchemas" | "dependencies" => value.as_object().is_some_and(Map::is_empty),
        "uniqueItems" => value == false,
        "deprecated" => true,
        _ => false,
    }
}

/// Whether this is a pattern that looks around, refers back or finds a word's edge, which `llguidance` cannot compile.
fn is_past_lexer(keyword: &str, value: &Value) -> bool {
    let constructs = ["(?=", "(?!", "(?<=", "(?<!", r"\1", r"\k<", r"\b", r"\B"];
    keyword == "pattern" && value.as_str().is_some_and(|pattern| constructs.iter().any(|it| pattern.contains(it)))
}

/// `pattern` with NUL added to each negated class. A class that holds every control character is given every escape of
/// JSON, so `[^"]` would match a quote.
fn without_nul(pattern: &str) -> String {
    let mut stricter = String::new();
    let mut is_escaped = false;
    let mut in_class = false;
    let mut characters = pattern.chars().peekable();
    while let Some(c) = characters.next() {
        stricter.push(c);
        match c {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = true,
            ']' => in_class = false,
            '[' if !in_class => {
                in_class = true;
                if characters.next_if_eq(&'^').is_some() {
                    // Written as a range, so that a hyphen after it stays a hyphen.
                    stricter += if characters.peek() == Some(&']') { "^" } else { r"^\x00-\x00" };
                }
            }
            _ => {}
        }
    }
    stricter
}

fn tighten_format(keywords: &mut Map<String, Value>) {
    let patterns: &[&str] = match keywords.get("format").and_then(Value::as_str) {
        Some("date") => &[REAL_DAY],
        Some("time") => &[REAL_SECOND],
        Some("date-time") => &[REAL_DAY, REAL_SECOND],
        _ => return,
    };
    if let Value::Array(all) = keywords.entry("allOf").or_insert(json!([])) {
        all.extend(patterns.iter().map(|pattern| json!({"pattern": pattern})));
    }
}

/// A grammar cannot stop a key from coming twice, so it cannot count more than one key that the schema does not name.
fn check_free_keys(keywords: &Map<String, Value>) -> Result<(), TextError> {
    let required = keywords.get("required").and_then(Value::as_array).map_or(0, Vec::len);
    match keywords.get("minProperties").and_then(Value::as_f64) {
        Some(least) if least > required as f64 + 1.0 => {
            Err(TextError::Schema("`minProperties` asks for more than one key beside the `required` ones".into()))
        }
        _ => Ok(()),
    }
}

fn is_large(number: &Number) -> bool {
    number.as_f64().is_none_or(|float| float.abs() >= EXACT_INTEGERS)
}

fn too_large(number: &Number, keyword: &str) -> TextError {
    TextError::Schema(format!("the number {number} in `{keyword}` is too large to be matched exactly"))
}

/// Moves bounds inwards where they would not hold. `outwards` is 1 for upper bounds, and -1 for lower ones.
fn tighten_bounds(keywords: &mut Map<String, Value>, names: [&str; 2], outwards: f64) -> Result<(), TextError> {
    for name in names {
        let Some(Value::Number(number)) = keywords.get(name) else { continue };
        let upper = number.as_f64().unwrap_or_default() * outwards;
        if is_large(number) {
            // The float is within half a step of the bound, so a whole step inwards is inside it, exclusive or not.
            let inside = upper.next_down().min(MAX_BOUND);
            if inside < -MAX_BOUND {
                return Err(too_large(number, name));
            }
            keywords[name] = ((inside * outwards) as i64).into();
        } else if name.starts_with("exclusive")
            && upper.fract() == 0.0
            && keywords.get("type").is_none_or(|kind| kind != "integer")
        {
            // In a narrow range, a whole number would be let through although it is the bound.
            keywords[name] = ((upper - EXCLUSIVE_MARGIN).min(upper.next_down()) * outwards).into();
        }
    }
    Ok(())
}

fn check_constant(value: &Value, keyword: &str) -> Result<(), TextError> {
    match value {
        Value::Number(number) if is_large(number) => Err(too_large(number, keyword)),
        Value::Array(items) => items.iter().try_for_each(|item| check_constant(item, keyword)),
        Value::Object(fields) => fields.values().try_for_each(|field| check_constant(field, keyword)),
        _ => Ok(()),
    }
}
