//! The functions and methods that a template can call. None of them reaches outside it, but for the date.

use std::cell::RefCell;
use std::rc::Rc;

use super::operators::{position, range};
use super::value::{Arguments, Items, Kind, Value};
use super::{Fault, Outcome, fail, strings};

pub(super) const FUNCTIONS: [&str; 5] = ["dict", "namespace", "raise_exception", "range", "strftime_now"];

/// The limit of Jinja's sandbox.
const LONGEST_RANGE: usize = 100_000;
const LONGEST_DATE_FORMAT: usize = 256;

pub(super) fn function(name: &str, arguments: &Arguments) -> Outcome<Value> {
    match (name, &*arguments.positional) {
        ("dict", _) => Ok(Value::Dict(fields(arguments)?.into())),
        ("namespace", _) => {
            let namespace = Value::Namespace(Rc::new(RefCell::new(Items::of([])?)));
            fields(arguments)?.pairs().try_for_each(|(name, value)| assign(&namespace, name.clone(), value.clone()))?;
            Ok(namespace)
        }
        ("raise_exception", [reason]) => Err(Fault::Raised(format!("{:.1000}", reason.printed()?.str()?))),
        ("range", [stop]) => numbers(0, stop.int()?, 1),
        ("range", [start, stop]) => numbers(start.int()?, stop.int()?, 1),
        ("range", [start, stop, stride]) => numbers(start.int()?, stop.int()?, stride.int()?),
        ("strftime_now", [format]) if format.str()?.len() <= LONGEST_DATE_FORMAT => {
            let now = jiff::fmt::strtime::format(format.str()?, &jiff::Zoned::now());
            Value::text(&now.or_else(|error| fail(error.to_string()))?)
        }
        _ => fail(format!("`{name}` cannot take these arguments")),
    }
}

/// `{% set namespace.name = value %}`.
pub(super) fn assign(namespace: &Value, name: Value, value: Value) -> Outcome<()> {
    match namespace {
        _ if name.has_namespace() || value.has_namespace() => fail("a namespace cannot hold a namespace"),
        Value::Namespace(items) => items.borrow_mut().set(name, value),
        other => fail(format!("{} is not a namespace, so it cannot be changed", other.kind())),
    }
}

fn numbers(start: i64, stop: i64, stride: i64) -> Outcome<Value> {
    let number = |(index, number): (usize, i64)| match index {
        LONGEST_RANGE => fail(format!("a range has more than {LONGEST_RANGE} numbers")),
        _ => Ok(Value::Int(number.into())),
    };
    Value::seq(Kind::List, range(start, stop, stride)?.enumerate().map(number))
}

/// What `dict(arguments)` holds.
fn fields(arguments: &Arguments) -> Outcome<Items> {
    let mut fields = Items::of([])?;
    for source in arguments.positional.iter() {
        let entries = if let Value::Dict(_) = source { &source.entries(Kind::List)? } else { source };
        for entry in entries.items()?.iter() {
            let [key, value] = &**entry.items()? else { return fail("a dict is made of pairs") };
            fields.set(key.clone(), value.clone())?;
        }
    }
    arguments.named.pairs().try_for_each(|(key, value)| fields.set(key.clone(), value.clone()))?;
    Ok(fields)
}

pub(super) fn method(owner: &Value, name: &str, arguments: &Arguments) -> Outcome<Value> {
    match (owner, name, &*arguments.positional) {
        (Value::Str(_), ..) => string_method(owner.str()?, name, arguments),
        (Value::Dict(_), "items", []) => owner.entries(Kind::List),
        (Value::Dict(_), "keys", []) => Ok(Value::Seq(Kind::List, owner.items()?)),
        (Value::Dict(items), "values", []) => Value::seq(Kind::List, items.pairs().map(|(_, value)| Ok(value.clone()))),
        (Value::Dict(items), "get", [key]) => Ok(items.lookup(key)?.unwrap_or(Value::None)),
        (Value::Dict(items), "get", [key, default]) => Ok(items.lookup(key)?.unwrap_or_else(|| default.clone())),
        (Value::Dict(_) | Value::Seq(..), "copy", []) => Ok(owner.clone()),
        (Value::Seq(_, items), "count", [item]) => {
            items.iter().map(|own| own.equals(item).map(usize::from)).sum::<Outcome<_>>().map(Value::count)
        }
        (Value::Seq(_, items), "index", [item]) => {
            position(items, item)?.map_or_else(|| fail("`index` did not find its item"), |at| Ok(Value::count(at)))
        }
        (Value::Loop(_, index), "cycle", all @ [_, ..]) => Ok(all[index % all.len()].clone()),
        _ => fail(format!("the method `{name}` of {} is not supported", owner.kind())),
    }
}

pub(super) fn string_method(text: &str, name: &str, arguments: &Arguments) -> Outcome<Value> {
    let all = |holds: fn(char) -> bool| Ok(Value::Bool(!text.is_empty() && text.chars().all(holds)));
    let index = |at: Option<usize>| Ok(at.map_or(Value::Int(-1), |at| Value::count(text[..at].chars().count())));
    match (name, &*arguments.positional) {
        ("strip" | "lstrip" | "rstrip", _) => strings::strip(name, text, &arguments.bind(["chars"])?[0]),
        ("split" | "rsplit", _) => {
            let [separator, most] = arguments.bind(["sep", "maxsplit"])?;
            strings::split(text, &separator, &most, name == "rsplit")
        }
        ("splitlines", _) => {
            Value::seq(Kind::List, strings::lines(text, arguments.bind(["keepends"])?[0].is_true()).map(Value::text))
        }
        ("replace", _) => {
            let [old, new, most] = arguments.bind(["old", "new", "count"])?;
            strings::replace(text, old.str()?, new.str()?, &most)
        }
        ("startswith" | "endswith", [ends]) => {
            let ends = if let Value::Seq(_, items) = ends { items } else { std::slice::from_ref(ends) };
            let has = |end| if name == "startswith" { text.starts_with(end) } else { text.ends_with(end) };
            ends.iter().try_fold(false, |found, end| Ok(found || has(end.str()?))).map(Value::Bool)
        }
        ("removeprefix", [start]) => Value::text(text.strip_prefix(start.str()?).unwrap_or(text)),
        ("removesuffix", [end]) => Value::text(text.strip_suffix(end.str()?).unwrap_or(text)),
        ("find", [part]) => index(text.find(part.str()?)),
        ("rfind", [part]) => index(text.rfind(part.str()?)),
        ("count", [part]) => Ok(Value::count(text.matches(part.str()?).count())),
        ("join", [items]) => strings::join(&items.items()?, text),
        ("format", _) => strings::format(text, arguments),
        ("upper", []) => Value::text(&text.to_uppercase()),
        ("lower", []) => Value::text(&text.to_lowercase()),
        ("capitalize", []) => strings::capitalize(text, |_| false),
        ("title", []) => strings::capitalize(text, |c| !c.is_lowercase() && !c.is_uppercase()),
        ("isupper" | "islower", []) => Ok(Value::Bool(strings::is_in_case(text, name == "isupper"))),
        ("isspace", []) => all(strings::is_space),
        ("isdigit" | "isnumeric", []) => all(char::is_numeric),
        ("isalpha", []) => all(char::is_alphabetic),
        ("isalnum", []) => all(char::is_alphanumeric),
        ("isascii", []) => Ok(Value::Bool(text.is_ascii())),
        _ => fail(format!("the method `{name}` of a string is not supported with these arguments")),
    }
}
