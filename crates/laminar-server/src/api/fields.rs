//! Reads a JSON object field by field, so that whatever is left over can be refused by name.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::wording::{syntax_problem, type_problem};
use super::{ApiError, ApiResult};

/// From 2⁵³ on, a float may not be the integer that was written.
const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;

/// The fields of a JSON object that have not been taken yet.
pub(crate) struct Fields {
    map: Map<String, Value>,
    /// Where the object is in the request, as in `messages[2]`. Empty for the request itself.
    path: String,
}

/// Reads a JSON body, which may start with a byte order mark.
pub(crate) fn read_body<T: DeserializeOwned>(body: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
}

/// The fields of a JSON body.
pub(crate) fn parse_body(body: &[u8]) -> ApiResult<Fields> {
    match read_body(body) {
        Ok(value) => Fields::of(value, String::new()),
        Err(error) => Err(ApiError::field("body", "invalid_json", syntax_problem(&error))),
    }
}

impl Fields {
    /// A field that is null counts as absent.
    pub fn of(value: Value, path: String) -> ApiResult<Self> {
        let Value::Object(mut map) = value else {
            return Err(ApiError::invalid(if path.is_empty() { "body" } else { &path }, "must be an object"));
        };
        map.retain(|_, value| !value.is_null());
        Ok(Self { map, path })
    }

    /// The path of `field` in the request, for messages.
    pub fn name(&self, field: &str) -> String {
        if self.path.is_empty() { field.into() } else { format!("{}.{field}", self.path) }
    }

    pub fn invalid(&self, field: &str, problem: impl std::fmt::Display) -> ApiError {
        ApiError::invalid(&self.name(field), problem)
    }

    pub fn has(&self, field: &str) -> bool {
        self.map.contains_key(field)
    }

    /// The size of the fields that are left, as compact JSON.
    pub fn bytes(&self) -> usize {
        self.map.values().map(|value| value.to_string().len()).sum()
    }

    /// Removes and parses `field`, if it is there.
    pub fn take<T: DeserializeOwned>(&mut self, field: &str) -> ApiResult<Option<T>> {
        let Some(value) = self.map.swap_remove(field) else { return Ok(None) };
        // JSON has one kind of number, and some clients write a count as `100.0`.
        let whole = value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < MAX_EXACT_INTEGER);
        let parsed = serde_json::from_value(value).or_else(|error| match whole {
            Some(number) => serde_json::from_value((number as i64).into()),
            None => Err(error),
        });
        parsed.map(Some).map_err(|error| ApiError::field(&self.name(field), "invalid_type", type_problem(&error)))
    }

    pub fn require<T: DeserializeOwned>(&mut self, field: &str) -> ApiResult<T> {
        self.take(field)?.ok_or_else(|| ApiError::field(&self.name(field), "missing_required_parameter", "is required"))
    }

    /// Takes a boolean that is false by default.
    pub fn flag(&mut self, field: &str) -> ApiResult<bool> {
        Ok(self.take(field)?.unwrap_or(false))
    }

    /// Takes a number that must be in `range`.
    pub fn count(&mut self, field: &str, range: RangeInclusive<usize>) -> ApiResult<Option<usize>> {
        match self.take(field)? {
            Some(count) if !range.contains(&count) => {
                let problem = format!("is {count}, but must be from {} to {}", range.start(), range.end());
                Err(self.invalid(field, problem))
            }
            count => Ok(count),
        }
    }

    pub fn object(&mut self, field: &str) -> ApiResult<Option<Self>> {
        self.take(field)?.map(|value| Self::of(value, self.name(field))).transpose()
    }

    /// The fields of each of `values`, which are the objects in the list `field`.
    pub fn items(&self, field: &str, values: Vec<Value>) -> impl Iterator<Item = ApiResult<Self>> + use<> {
        let name = self.name(field);
        values.into_iter().enumerate().map(move |(i, value)| Self::of(value, format!("{name}[{i}]")))
    }

    /// Refuses `field` unless it is absent or has the one value that is supported.
    pub fn only(&mut self, field: &str, supported: impl Into<Value>) -> ApiResult<()> {
        let Some(found) = self.map.swap_remove(field) else { return Ok(()) };
        let supported = supported.into();
        // `1` and `1.0` are different JSON values.
        let is_same_number = found.is_number() && found.as_f64() == supported.as_f64();
        if found == supported || is_same_number {
            return Ok(());
        }
        let problem = format!("is {:.200}, but only {supported} is supported", found.to_string());
        Err(ApiError::field(&self.name(field), "unsupported_value", problem))
    }

    /// Refuses any field that is left, but for the `ignored` ones, which cannot change an answer.
    pub fn finish(self, ignored: &[&str]) -> ApiResult<()> {
        if let Some(field) = self.map.keys().find(|field| !ignored.contains(&field.as_str())) {
            let name = self.name(&format!("{field:.100}"));
            return Err(ApiError::field(&name, "unsupported_parameter", "is not supported"));
        }
        self.map.keys().for_each(|field| log_ignored(field));
        Ok(())
    }
}

/// Tells the operator of a field that has no effect, the first time that one of its name comes.
pub(crate) fn log_ignored(field: &str) {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if LOGGED.lock().unwrap_or_else(PoisonError::into_inner).insert(field.into()) {
        tracing::info!(field, "a request's field is accepted, and has no effect");
    }
}
