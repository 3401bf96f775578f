//! The Jinja dialect of transformers, run within limits.

use std::error::Error as _;
use std::io;

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};

use super::json;
use crate::TextError;

/// What one rendering may spend. A template comes with the model, and is not trusted.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    steps: u64,
    bytes: usize,
}

impl Limits {
    /// Generous limits for a conversation of this many messages or tools, and bytes.
    pub fn of(messages: usize, bytes: usize) -> Self {
        Self {
            steps: 1_000_000 + 50_000 * messages as u64 + 16 * bytes as u64,
            bytes: (1 << 20) + 1024 * messages + 8 * bytes,
        }
    }
}

/// The argument of `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

pub(super) fn render(source: &str, variables: Value, limits: Limits) -> Result<String, TextError> {
    // Python's Jinja reads every kind of line ending as `\n`.
    let source = without_generation_tags(&source.replace("\r\n", "\n").replace('\r', "\n"));
    let environment = environment(limits);
    let mut output = Bounded { bytes: Vec::new(), limit: limits.bytes };
    let template = environment.template_from_named_str("chat_template", &source);
    match template.and_then(|template| template.render_captured_to(variables, &mut output)) {
        Ok(_) => Ok(String::from_utf8_lossy(&output.bytes).into_owned()),
        Err(error) => Err(explain(&error, limits)),
    }
}

fn explain(error: &Error, limits: Limits) -> TextError {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    if let Some(Raised(reason)) = causes.find_map(|cause| cause.downcast_ref()) {
        return TextError::Refused(reason.trim_end_matches('.').to_owned());
    }
    TextError::Template(match error.kind() {
        ErrorKind::OutOfFuel => format!("it ran for more than {} steps", limits.steps),
        ErrorKind::WriteFailure => format!("it wrote more than {} bytes", limits.bytes),
        _ => error.to_string(),
    })
}

fn environment<'a>(limits: Limits) -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(limits.steps));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", move |value: Value, arguments: Rest<Value>| {
        json::tojson(&value, &arguments, limits.bytes)
    });
    environment.add_filter("string", move |value: Value| json::python_str(&value, limits.bytes));
    environment.set_formatter(move |output, _, value| {
        output.write_str(&json::python_str(value, limits.bytes)?).map_err(Error::from)
    });
    // MiniJinja iterates over none, and templates use this test to see whether they have tools.
    environment.add_test("iterable", |value: Value| value.kind() != ValueKind::None && value.try_iter().is_ok());
    environment.add_function("raise_exception", |reason: String| -> Result<(), Error> {
        Err(Error::from(ErrorKind::InvalidOperation).with_source(Raised(reason)))
    });
    environment.add_function("strftime_now", |format: &str| {
        let now = jiff::fmt::strtime::format(format, &jiff::Zoned::now());
        now.map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    environment
}

/// `{% generation %}` marks the assistant's text for training. To a prompt it is only a scope, as `with` is.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split("{%").map(|rest| {
        let tag = rest.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some("generation" | "endgeneration") => rest.replacen("generation", "with", 1),
            _ => rest.to_owned(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}

struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
