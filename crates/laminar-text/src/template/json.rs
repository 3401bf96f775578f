//! Values as Python writes them, by `json.dumps` and by `str`. Models learnt the exact spacing and escapes.

use minijinja::value::{Kwargs, ValueKind, from_args};
use minijinja::{Error, ErrorKind, Value};

/// Stops a value that contains itself.
const MAX_DEPTH: usize = 128;

/// `value | tojson(ensure_ascii=False, indent=None, separators=None, sort_keys=False)`, of at most `limit` bytes.
pub(super) fn tojson(value: &Value, arguments: &[Value], limit: usize) -> Result<String, Error> {
    let (positional, named): (&[Value], Kwargs) = from_args(arguments)?;
    let argument = |index: usize, name| -> Result<Option<Value>, Error> {
        let value = named.get::<Option<Value>>(name)?.or_else(|| positional.get(index).cloned());
        Ok(value.filter(|value| !value.is_none()))
    };
    let ensure_ascii = argument(0, "ensure_ascii")?.is_some_and(|flag| flag.is_true());
    let indent = match argument(1, "indent")? {
        Some(text) if text.kind() == ValueKind::String => Some(text.to_string()),
        Some(width) => Some(" ".repeat(i16::try_from(width)?.max(0) as usize)),
        None => None,
    };
    let (comma, colon) = match argument(2, "separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let sort_keys = argument(3, "sort_keys")?.is_some_and(|flag| flag.is_true());
    named.assert_all_used()?;

    let mut writer =
        Writer { text: String::new(), limit, ensure_ascii, indent, comma, colon, sort_keys, python: false };
    writer.value(value, 0)?;
    Ok(writer.text)
}

/// Python's `str(value)`, which is how a template prints it.
pub(super) fn python_str(value: &Value, limit: usize) -> Result<String, Error> {
    if !matches!(value.kind(), ValueKind::Seq | ValueKind::Map | ValueKind::Number) {
        return Ok(value.to_string());
    }
    let mut writer = Writer { limit, comma: ", ".into(), colon: ": ".into(), python: true, ..Writer::default() };
    writer.value(value, 0)?;
    Ok(writer.text)
}

#[derive(Default)]
struct Writer {
    text: String,
    limit: usize,
    ensure_ascii: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
    sort_keys: bool,
    /// Whether to write Python, not JSON.
    python: bool,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH || self.text.len() > self.limit {
            return Err(Error::new(ErrorKind::InvalidOperation, "the value is too large or too deep to write"));
        }
        match value.kind() {
            ValueKind::String if self.python => self.python_string(&value.to_string()),
            ValueKind::String => self.string(&value.to_string()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.container(value, depth)?,
            kind if self.python && kind != ValueKind::Number => self.text += &value.to_string(),
            _ => self.text += &scalar(value)?,
        }
        Ok(())
    }

    fn container(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<Value> = value.try_iter()?.take(self.limit).collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.text.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text += &self.comma;
            }
            self.new_line(depth + 1);
            if is_map {
                if self.python || item.kind() == ValueKind::String {
                    self.value(item, depth + 1)?;
                } else {
                    self.string(&scalar(item)?);
                }
                self.text += &self.colon;
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.text.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text += &indent.repeat(depth);
        }
    }

    fn python_string(&mut self, text: &str) {
        let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
        self.text.push(quote);
        for c in text.chars() {
            let is_hidden = c.is_control() || c.is_whitespace() && c != ' ';
            match c {
                '\n' | '\r' | '\t' | '\\' => self.text.extend(c.escape_default()),
                _ if c == quote => self.text.extend(['\\', c]),
                ..='\u{ff}' if is_hidden => self.text += &format!("\\x{:02x}", u32::from(c)),
                _ if is_hidden => self.text += &format!("\\u{:04x}", u32::from(c)),
                _ => self.text.push(c),
            }
        }
        self.text.push(quote);
    }

    fn string(&mut self, text: &str) {
        // serde_json escapes the same characters as Python, in the same way.
        for c in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && c > '~' {
                self.text.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.text.push(c);
            }
        }
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => Ok(float(value.clone().try_into()?)),
        kind => Err(Error::new(ErrorKind::InvalidOperation, format!("tojson cannot write a value that is {kind}"))),
    }
}

/// Rust turns to an exponent where Python does, but Python gives it a sign and two digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e') {
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
        None => text.replace("inf", "Infinity"),
    }
}
