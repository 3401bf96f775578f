//! Python's values, as far as templates use them. Each pays for its memory as it is built.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;

use serde_json::Value as Json;

use super::budget::{Held, step};
use super::{Outcome, fail};

/// Comparing, printing and dropping recurse this far.
const DEEPEST: usize = 256;
/// What a string or a list costs when it is empty.
const HEADER: usize = 96;

#[derive(Clone)]
pub(super) enum Value {
    Undefined,
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Rc<Text>),
    Seq(Kind, Rc<Items>),
    /// Keys and values in turn.
    Dict(Rc<Items>),
    /// A dict that can be changed. It never holds a namespace, so values have no cycles.
    Namespace(Rc<RefCell<Items>>),
    /// The items of a `for`, and the index of the current one.
    Loop(Rc<Items>, usize),
    /// An index among the macros defined so far.
    Macro(usize),
    /// A function, or a method that was named and not called.
    Builtin(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    List,
    Tuple,
    /// What `select` and its like give. It is true even if it is empty.
    Generator,
}

#[derive(Default)]
pub(super) struct Text {
    string: String,
    /// Jinja's `Markup`, which escapes any text that is added to it.
    pub safe: bool,
    held: Held,
}

#[derive(Default)]
pub(super) struct Items {
    values: Vec<Value>,
    depth: usize,
    has_namespace: bool,
    held: Held,
}

/// The arguments of a call.
#[derive(Default)]
pub(super) struct Arguments {
    pub positional: Items,
    /// Names and values in turn.
    pub named: Items,
}

impl Text {
    pub fn push(&mut self, text: &str) -> Outcome<()> {
        self.held.grow(text.len())?;
        self.string += text;
        Ok(())
    }

    pub fn finish(mut self) -> Outcome<Value> {
        self.held.grow(HEADER)?;
        Ok(Value::Str(self.into()))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.string
    }
}

impl Items {
    pub fn of(values: impl IntoIterator<Item = Outcome<Value>>) -> Outcome<Self> {
        let mut items = Self::default();
        items.held.grow(HEADER)?;
        values.into_iter().try_for_each(|value| items.push(value?))?;
        Ok(items)
    }

    pub fn push(&mut self, value: Value) -> Outcome<()> {
        self.held.grow(size_of::<Value>())?;
        self.admit(&value)?;
        self.values.push(value);
        Ok(())
    }

    fn admit(&mut self, value: &Value) -> Outcome<()> {
        if let Value::Seq(_, items) | Value::Dict(items) | Value::Loop(items, _) = value {
            self.depth = self.depth.max(items.depth + 1);
        }
        self.has_namespace |= value.has_namespace();
        if self.depth >= DEEPEST { fail(format!("a value is more than {DEEPEST} levels deep")) } else { Ok(()) }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.values.chunks_exact(2).map(|pair| (&pair[0], &pair[1]))
    }

    /// Where the value of the first key that `matches` is.
    fn position(&self, matches: impl Fn(&Value) -> Outcome<bool>) -> Outcome<Option<usize>> {
        for (index, (key, _)) in self.pairs().enumerate() {
            if matches(key)? {
                return Ok(Some(2 * index + 1));
            }
        }
        Ok(None)
    }

    pub fn lookup(&self, key: &Value) -> Outcome<Option<Value>> {
        Ok(self.position(|own| own.equals(key))?.map(|at| self.values[at].clone()))
    }

    pub fn field(&self, name: &str) -> Outcome<Option<Value>> {
        let at = self.position(|own| step(name.len()).map(|()| own.as_str() == Some(name)))?;
        Ok(at.map(|at| self.values[at].clone()))
    }

    pub fn set(&mut self, key: Value, value: Value) -> Outcome<()> {
        match self.position(|own| own.equals(&key))? {
            Some(at) => self.admit(&value).map(|()| self.values[at] = value),
            None => self.push(key).and_then(|()| self.push(value)),
        }
    }
}

impl Deref for Items {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.values
    }
}

impl Arguments {
    /// The arguments of a function that has these parameters. One that is not given is undefined.
    pub fn bind<const N: usize>(&self, names: [&str; N]) -> Outcome<[Value; N]> {
        let mut values = self.bind_all(&names)?.into_iter();
        Ok(names.map(|_| values.next().flatten().unwrap_or(Value::Undefined)))
    }

    pub fn bind_all(&self, names: &[&str]) -> Outcome<Vec<Option<Value>>> {
        let is_known = |name: &Value| names.iter().skip(self.positional.len()).any(|own| name.as_str() == Some(own));
        if self.positional.len() > names.len() || !self.named.pairs().all(|(name, _)| is_known(name)) {
            return fail(format!("a call has other arguments than ({})", names.join(", ")));
        }
        let given =
            |(index, name): (usize, &&str)| Ok(self.positional.get(index).cloned().or(self.named.field(name)?));
        names.iter().enumerate().map(given).collect()
    }
}

impl Value {
    pub fn text(text: &str) -> Outcome<Self> {
        let mut own = Text::default();
        own.push(text)?;
        own.finish()
    }

    pub fn seq(kind: Kind, values: impl IntoIterator<Item = Outcome<Value>>) -> Outcome<Self> {
        Ok(Self::Seq(kind, Items::of(values)?.into()))
    }

    pub fn count(count: usize) -> Self {
        Self::Int(count as i128)
    }

    pub fn from_json(json: &Json) -> Outcome<Self> {
        Ok(match json {
            Json::Null => Self::None,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => {
                number.as_i128().map_or(Self::Float(number.as_f64().unwrap_or(f64::NAN)), Self::Int)
            }
            Json::String(text) => Self::text(text)?,
            Json::Array(items) => Self::seq(Kind::List, items.iter().map(Self::from_json))?,
            Json::Object(fields) => {
                let fields = fields.iter().flat_map(|(key, value)| [Self::text(key), Self::from_json(value)]);
                Self::Dict(Items::of(fields)?.into())
            }
        })
    }

    /// What errors call it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Undefined => "an undefined value",
            Self::None => "none",
            Self::Bool(_) => "a boolean",
            Self::Int(_) | Self::Float(_) => "a number",
            Self::Str(_) => "a string",
            Self::Seq(..) => "a list",
            Self::Dict(_) => "a dict",
            Self::Namespace(_) => "a namespace",
            Self::Loop(..) => "a loop",
            Self::Macro(_) | Self::Builtin(_) => "a function",
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Undefined | Self::None => false,
            Self::Bool(_) | Self::Int(_) | Self::Float(_) => self.as_float() != Some(0.0),
            Self::Str(text) => !text.is_empty(),
            Self::Seq(Kind::List | Kind::Tuple, items) | Self::Dict(items) => !items.is_empty(),
            _ => true,
        }
    }

    pub fn has_namespace(&self) -> bool {
        match self {
            Self::Seq(_, items) | Self::Dict(items) | Self::Loop(items, _) => items.has_namespace,
            other => matches!(other, Self::Namespace(_)),
        }
    }

    /// The value of an optional argument.
    pub fn given(&self) -> Option<&Self> {
        (!matches!(self, Self::Undefined | Self::None)).then_some(self)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    pub fn as_int(&self) -> Option<i128> {
        match *self {
            Self::Bool(flag) => Some(flag.into()),
            Self::Int(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(number) = self { Some(*number) } else { self.as_int().map(|number| number as f64) }
    }

    /// A string, paid for as if all of it were read.
    pub fn str(&self) -> Outcome<&str> {
        let Some(text) = self.as_str() else { return fail(format!("{} is not a string", self.kind())) };
        step(text.len()).map(|()| text)
    }

    pub fn int(&self) -> Outcome<i64> {
        let number = self.as_int().and_then(|number| number.try_into().ok());
        number.map_or_else(|| fail(format!("{} is not an integer of 64 bits", self.kind())), Ok)
    }

    pub fn int_or(&self, default: i64) -> Outcome<i64> {
        self.given().map_or(Ok(default), Self::int)
    }

    pub fn len(&self) -> Outcome<usize> {
        match self {
            Self::Str(_) => Ok(self.str()?.chars().count()),
            Self::Dict(items) => Ok(items.len() / 2),
            _ => Ok(self.items()?.len()),
        }
    }

    /// What iterating over it gives.
    pub fn items(&self) -> Outcome<Rc<Items>> {
        match self {
            Self::Undefined => Items::of([]),
            Self::Str(text) => Items::of(text.split_inclusive(|_| true).map(Self::text)),
            Self::Seq(_, items) => return Ok(items.clone()),
            Self::Dict(items) => Items::of(items.pairs().map(|(key, _)| Ok(key.clone()))),
            _ => fail(format!("{} has no items", self.kind())),
        }
        .map(Rc::new)
    }

    /// A dict's keys and values, as tuples.
    pub fn entries(&self, kind: Kind) -> Outcome<Self> {
        let Self::Dict(items) = self else { return fail(format!("{} is not a dict", self.kind())) };
        Self::seq(kind, items.pairs().map(|(key, value)| Self::seq(Kind::Tuple, [Ok(key.clone()), Ok(value.clone())])))
    }
}
