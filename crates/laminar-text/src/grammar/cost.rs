//! Refuses a schema that would be slow to compile, before `llguidance` starts on it.
//!
//! `llguidance` limits its lexer and its parser, but not the step before them, which multiplies out `allOf`, `anyOf` and
//! `$ref` and compares `patternProperties` in pairs. This follows that step, and only counts.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::tighten::{NAMED_SCHEMAS, NOT_SCHEMAS};
use crate::TextError;
use crate::dialect::xml::ANNOTATIONS;

/// The most properties in an object. Compiling takes time as their square, and parsing fails not far above this.
const MAX_PROPERTIES: usize = 400;
/// The most JSON values in all of a grammar's schemas.
const MAX_VALUES: usize = 20_000;
/// The most subschemas that multiplying out may copy.
const MAX_COPIES: f64 = 300_000.0;
/// The most pairs of `patternProperties` that are checked for overlap. 32 in one object make 496.
const MAX_PATTERN_PAIRS: f64 = 500.0;
/// `llguidance` has a state for each remainder of a `multipleOf`. With bounds beside it, a billion take minutes.
const MAX_REMAINDERS: u64 = 1_000_000;
/// The most decimal places in a `multipleOf`, and the most different ones that may be combined.
const MAX_PLACES: u32 = 9;
const MAX_STEPS: usize = 64;

/// The work that a grammar's schemas add up to.
#[derive(Default)]
pub(super) struct Cost {
    values: usize,
    copies: f64,
    pattern_pairs: f64,
}

/// A schema once it is multiplied out. Counts are floats, which cannot overflow.
#[derive(Clone, Default)]
struct Expansion {
    /// 0 for a schema that allows anything.
    branches: f64,
    subschemas: f64,
    /// What `subschemas` gains if references at its top must be followed, as they must to combine it with another.
    referred: f64,
    /// The most `patternProperties` in one object.
    patterns: f64,
    steps: BTreeSet<Step>,
}

/// A `multipleOf`, as digits and a number of decimal places.
type Step = (u64, u32);

enum Visit {
    /// It is being expanded, from this depth of objects, arrays and choices.
    Open(usize),
    Done(Expansion),
}

struct Walk<'a> {
    cost: &'a mut Cost,
    root: &'a Value,
    /// The subschemas that have an `$anchor` or an `$id`, by the `$ref` that names them.
    named: HashMap<String, &'a Value>,
    visits: HashMap<*const Value, Visit>,
}

fn refuse<T>(problem: impl Into<String>) -> Result<T, TextError> {
    Err(TextError::Schema(problem.into()))
}

impl Cost {
    /// Counts one more schema, and refuses it if the total is too much.
    pub fn add(&mut self, schema: &Value) -> Result<(), TextError> {
        let mut walk = Walk { cost: self, root: schema, named: HashMap::new(), visits: HashMap::new() };
        walk.survey(schema)?;
        walk.follow(schema, 0).map(drop)
    }

    fn charge(&mut self, copies: f64, pattern_pairs: f64) -> Result<(), TextError> {
        self.copies += copies;
        self.pattern_pairs += pattern_pairs;
        if self.pattern_pairs > MAX_PATTERN_PAIRS {
            return refuse("it has too many `patternProperties`, each pair of which must be checked for overlap");
        }
        if self.copies > MAX_COPIES {
            return refuse("it is too complex once its choices, counts of properties and `$ref` are multiplied out");
        }
        Ok(())
    }
}

impl<'a> Walk<'a> {
    /// Counts the values of a schema as it is written, and notes its named parts.
    fn survey(&mut self, value: &'a Value) -> Result<(), TextError> {
        self.cost.values += 1;
        if self.cost.values > MAX_VALUES {
            return refuse(format!("it has more than {MAX_VALUES} values, counting any tools' schemas"));
        }
        let count = |key| value[key].as_object().map(Map::len).or(value[key].as_array().map(Vec::len));
        if count("properties").max(count("required")) > Some(MAX_PROPERTIES) {
            return refuse(format!("an object in it has more than {MAX_PROPERTIES} properties"));
        }
        self.named.extend(value["$anchor"].as_str().map(|anchor| (format!("#{anchor}"), value)));
        self.named.extend(value["$id"].as_str().map(|id| (id.into(), value)));
        let fields = value.as_object().into_iter().flat_map(Map::values);
        fields.chain(value.as_array().into_iter().flatten()).try_for_each(|value| self.survey(value))
    }

    /// Expands the `target` of references, once.
    fn follow(&mut self, target: &Value, depth: usize) -> Result<Expansion, TextError> {
        match self.visits.get(&std::ptr::from_ref(target)) {
            Some(Visit::Done(expansion)) => return Ok(expansion.clone()),
            Some(Visit::Open(opened)) if *opened == depth => return refuse("a `$ref` in it leads only to itself"),
            Some(Visit::Open(_)) => return Ok(Expansion::single()),
            None => self.visits.insert(target, Visit::Open(depth)),
        };
        let expansion = self.expand(target, depth)?;
        self.visits.insert(target, Visit::Done(expansion.clone()));
        Ok(expansion)
    }

    fn expand(&mut self, schema: &Value, depth: usize) -> Result<Expansion, TextError> {
        // What the schema says itself, and the schemas that must hold beside that.
        let mut own = Expansion::default();
        let mut others = Vec::new();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            match keyword.as_str() {
                "$defs" | "definitions" => {}
                keyword if ANNOTATIONS.contains(&keyword) => {}
                "$ref" => others.extend(self.reference(value, depth)?),
                "allOf" => {
                    for item in items {
                        others.push(self.expand(item, depth)?);
                    }
                }
                "anyOf" | "oneOf" => others.push(self.choice(items, depth)?),
                "enum" => {
                    let count = items.len() as f64;
                    others.push(Expansion { branches: count, subschemas: count, ..Expansion::default() });
                }
                _ => self.keyword(keyword, value, depth, &mut own)?,
            }
        }
        // Where the keys are counted, the object is compiled once more for each property.
        if schema.get("minProperties").or(schema.get("maxProperties")).is_some() {
            let required = schema["required"].as_array().map_or(0, Vec::len);
            let optional = schema["properties"].as_object().map_or(0, Map::len).saturating_sub(required);
            self.cost.charge((optional as f64).powi(3), 0.0)?;
        }
        others.into_iter().try_fold(own, |all, other| self.combine(all, other))
    }

    /// Adds to `own` a keyword that combines no schemas.
    fn keyword(&mut self, keyword: &str, value: &Value, depth: usize, own: &mut Expansion) -> Result<(), TextError> {
        own.branches = 1.0;
        own.subschemas += 1.0;
        let children = match value {
            _ if keyword == "const" || NOT_SCHEMAS.contains(&keyword) => Vec::new(),
            Value::Object(named) if NAMED_SCHEMAS.contains(&keyword) => named.values().collect(),
            Value::Array(items) => items.iter().collect(),
            _ => vec![value],
        };
        if keyword == "patternProperties" {
            own.patterns = own.patterns.max(children.len() as f64);
            self.cost.charge(0.0, pairs(children.len() as f64))?;
        }
        if let Some(step) = value.as_f64().filter(|_| keyword == "multipleOf") {
            own.steps.insert(decimal(step)?);
        }
        for child in children.into_iter().filter(|child| child.is_object()) {
            own.include(self.expand(child, depth + 1)?);
        }
        Ok(())
    }

    /// A reference that cannot be found here is left for `llguidance` to refuse.
    fn reference(&mut self, name: &Value, depth: usize) -> Result<Option<Expansion>, TextError> {
        let name = name.as_str().unwrap_or_default();
        let by_pointer = || self.root.pointer(name.split_once('#')?.1).filter(|_| name.starts_with('#'));
        let Some(target) = self.named.get(name).copied().or_else(by_pointer) else { return Ok(None) };
        let target = self.follow(target, depth)?;
        let referred = target.subschemas + target.referred;
        Ok(Some(Expansion { branches: target.branches.max(1.0), subschemas: 1.0, referred, ..target }))
    }

    fn choice(&mut self, schemas: &[Value], depth: usize) -> Result<Expansion, TextError> {
        let mut choice = Expansion::default();
        for schema in schemas {
            let branch = self.expand(schema, depth + 1)?;
            choice.branches += branch.branches.max(1.0);
            choice.referred += branch.referred;
            choice.include(branch);
        }
        Ok(choice)
    }

    /// Both schemas at once: each branch of one is merged with a copy of each branch of the other.
    fn combine(&mut self, left: Expansion, right: Expansion) -> Result<Expansion, TextError> {
        if left.branches == 0.0 || right.branches == 0.0 {
            return Ok(if left.branches == 0.0 { right } else { left });
        }
        let branches = left.branches * right.branches;
        let subschemas =
            (left.subschemas + left.referred) * right.branches + (right.subschemas + right.referred) * left.branches;
        let patterns = left.patterns + right.patterns;
        self.cost.charge(subschemas, branches * pairs(patterns))?;
        let mut steps = &left.steps | &right.steps;
        for step in &left.steps {
            for other in &right.steps {
                steps.insert(common_multiple(*step, *other)?);
                if steps.len() > MAX_STEPS {
                    return refuse("it combines too many `multipleOf`");
                }
            }
        }
        Ok(Expansion { branches, subschemas, referred: 0.0, patterns, steps })
    }
}

impl Expansion {
    fn single() -> Self {
        Self { branches: 1.0, subschemas: 1.0, ..Self::default() }
    }

    fn include(&mut self, part: Self) {
        self.subschemas += part.subschemas;
        self.patterns = self.patterns.max(part.patterns);
        self.steps.extend(part.steps);
    }
}

fn pairs(count: f64) -> f64 {
    count * (count - 1.0) / 2.0
}

/// Reads a `multipleOf` as `llguidance` does.
fn decimal(step: f64) -> Result<Step, TextError> {
    let mut digits = step.abs();
    let mut places = 0;
    while digits.fract() != 0.0 && places <= MAX_PLACES {
        digits *= 10.0;
        places += 1;
    }
    if places > MAX_PLACES || digits > MAX_REMAINDERS as f64 {
        return refuse(format!("`multipleOf` is {step}, which has too many digits"));
    }
    Ok((digits as u64, places))
}

fn common_multiple(left: Step, right: Step) -> Result<Step, TextError> {
    let places = left.1.max(right.1);
    let [left, right] = [left, right].map(|(digits, own_places)| digits * 10_u64.pow(places - own_places));
    let (mut divisor, mut rest) = (left, right);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    // `llguidance` takes this product in 32 bits.
    let product = u32::try_from(left.saturating_mul(right)).ok();
    match product.map(|product| u64::from(product) / divisor.max(1)) {
        Some(multiple) if multiple <= MAX_REMAINDERS => Ok((multiple, places)),
        _ => refuse("the `multipleOf` that it combines have a common multiple with too many digits"),
    }
}
