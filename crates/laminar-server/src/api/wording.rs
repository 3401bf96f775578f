//! Says what is wrong with JSON in the words of JSON. serde's messages name Rust's types.

use serde_json::Error;

/// Why a body is not JSON, to follow its name.
pub(super) fn syntax_problem(error: &Error) -> String {
    let causes = [
        ("EOF", "it ends too soon"),
        ("recursion", "its lists and objects are nested too deeply"),
        ("surrogate", "a \\u escape gives only half of a character"),
        ("hex escape", "a \\u escape gives only half of a character"),
        ("unicode", "its text is not UTF-8"),
        ("control character", "a string has a line break or another control character that is not escaped"),
        ("escape", "a string has an unknown escape"),
        ("out of range", "a number is too large"),
        ("trailing comma", "a comma has nothing after it"),
        ("key must be", "a field's name must be in double quotes"),
    ];
    let message = error.to_string();
    let cause = causes.iter().find(|(sign, _)| message.contains(sign));
    let cause = cause.map_or("a character is out of place", |(_, cause)| cause);
    format!("is not JSON: {cause}, at line {}, column {}", error.line(), error.column())
}

/// Why a field's value, or something within it, has the wrong type, to follow the field's name.
pub(super) fn type_problem(error: &Error) -> String {
    let message = error.to_string();
    let mismatch = message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "));
    // What was found is the client's text, and may hold the separator too.
    if let Some((found, expected)) = mismatch.and_then(|rest| rest.rsplit_once(", expected ")) {
        format!("has {:.60} where it needs {}", found_value(found), expected_value(expected))
    } else if let Some(expected) = message.strip_prefix("expected ") {
        format!("must be {expected}")
    } else if let Some(field) = message.strip_prefix("missing field ") {
        format!("lacks {field}")
    } else if message.starts_with("unknown variant ")
        && let Some((_, choices)) = message.rsplit_once(", expected ")
    {
        format!("must be {choices}")
    } else if message.contains("number") {
        "must be a whole number".into()
    } else {
        "has a value of the wrong kind".into()
    }
}

fn found_value(found: &str) -> &str {
    match found {
        "sequence" => "a list",
        "map" => "an object",
        "null" | "unit value" => "null",
        _ => found.strip_prefix("string ").or(found.split('`').nth(1)).unwrap_or("a value"),
    }
}

fn expected_value(expected: &str) -> &'static str {
    match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "u128" | "usize" => "a whole number, 0 or more",
        "i32" | "i64" | "i128" | "isize" => "a whole number",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "a string" | "string or map" => "a string",
        "a sequence" => "a list",
        _ if expected == "a map" || expected.starts_with("struct ") => "an object",
        _ => "another kind of value",
    }
}
