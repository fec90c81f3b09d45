//! A tool's input schema: checking a value against it, and reading what it says of one place in a value.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use crate::view::signature;

/// The most faults that are named in one answer.
const MAX_FAULTS: usize = 5;
/// The most subschemas that are followed for one place, which also ends any cycle of references.
const MAX_VARIANTS: usize = 256;
/// A schema is not checked against where more subschemas than this apply to one value, or a longer chain
/// of them. References can double their number at each step.
const MAX_APPLIED: usize = 10_000;
const MAX_CHAIN: usize = 200;
/// Larger arguments are left to the server. A parsed value can be 70 times the size of its text.
const MAX_CHECKED_BYTES: usize = 1 << 20;

/// Explaining a misfit of a recursive schema takes time that multiplies with each level of the value.
const MAX_EXPLAINED_DEPTH: usize = 5;

pub struct Schema {
    document: Value,
    has_references: bool,
    /// `None` where the schema does not compile, which turns checking off for this tool.
    validator: OnceLock<Option<Validator>>,
}

impl Schema {
    pub fn new(text: &str) -> Self {
        let mut document = serde_json::from_str(text).unwrap_or(Value::Bool(true));
        admit_nulls(&mut document);
        Self {
            document,
            has_references: ["$ref", "$dynamicRef", "$recursiveRef"].iter().any(|key| text.contains(key)),
            validator: OnceLock::new(),
        }
    }

    /// What is wrong with some arguments, without quoting them. What cannot be judged is left to the server.
    pub fn faults(&self, arguments: &str) -> Vec<String> {
        if arguments.len() > MAX_CHECKED_BYTES {
            return Vec::new();
        }
        // Servers rarely enforce formats, so enforcing them would refuse calls that work.
        let build = || jsonschema::options().should_validate_formats(false).build(&self.document).ok();
        let compile = || self.is_affordable(&self.document, &mut HashMap::new()).then(build).flatten();
        let (Some(validator), Ok(value)) =
            (self.validator.get_or_init(compile), serde_json::from_str::<Value>(arguments))
        else {
            return Vec::new();
        };
        if validator.is_valid(&value) {
            return Vec::new();
        }
        if self.has_references && depth(&value) > MAX_EXPLAINED_DEPTH {
            return vec!["the arguments do not fit the schema".to_owned()];
        }
        let is_verdict = |error: &ValidationError| match error.kind() {
            // In floating point, 0.3 is no multiple of 0.1.
            ValidationErrorKind::BacktrackLimitExceeded { .. } | ValidationErrorKind::MultipleOf { .. } => {
                false
            }
            // Languages disagree on what `\w` and its kin match beyond ASCII.
            ValidationErrorKind::Pattern { .. } => error.instance().as_str().is_none_or(str::is_ascii),
            _ => true,
        };
        let faults = validator.iter_errors(&value).filter(is_verdict).take(MAX_FAULTS).map(|error| {
            let path = error.instance_path().to_string();
            match (error.kind(), path.trim_start_matches('/')) {
                (ValidationErrorKind::Required { property }, _) => {
                    let path = format!("{path}/{}", property.as_str().unwrap_or_default());
                    format!("{} ({}) is missing", &path[1..], self.type_at(&path, &value))
                }
                (_, "") => error.masked_with("the argument object").to_string(),
                (_, place) => {
                    error.masked_with(format!("{place} ({})", self.type_at(&path, &value))).to_string()
                }
            }
        });
        faults.collect()
    }

    fn is_affordable(&self, part: &Value, counts: &mut HashMap<*const Value, usize>) -> bool {
        match part {
            _ if !self.has_references => true,
            Value::Array(items) => items.iter().all(|item| self.is_affordable(item, counts)),
            Value::Object(members) => {
                self.applied(part, MAX_CHAIN, counts) <= MAX_APPLIED
                    && members.values().all(|member| self.is_affordable(member, counts))
            }
            _ => true,
        }
    }

    /// How many subschemas `schema` applies to one and the same value. A cycle counts once.
    fn applied(&self, schema: &Value, chain: usize, counts: &mut HashMap<*const Value, usize>) -> usize {
        let Some(chain) = chain.checked_sub(1) else { return usize::MAX };
        if let Some(count) = counts.get(&std::ptr::from_ref(schema)) {
            return *count;
        }
        counts.insert(schema, 1);
        let conditional = ["not", "if", "then", "else"].into_iter().filter_map(|key| schema.get(key));
        let dependent =
            ["dependentSchemas", "dependencies"].into_iter().filter_map(|key| schema.get(key)?.as_object());
        let parts = self.parts(schema).chain(conditional).chain(dependent.flat_map(|by_key| by_key.values()));
        let count =
            parts.fold(1, |count: usize, part| count.saturating_add(self.applied(part, chain, counts)));
        counts.insert(schema, count);
        count
    }

    fn type_at(&self, pointer: &str, mut value: &Value) -> String {
        let mut variants = self.root();
        for step in pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")) {
            (variants, value) = match step.parse::<usize>() {
                Ok(index) if value.is_array() => (self.item(&variants, index), &value[index]),
                _ => (self.member(&variants, &step), &value[&step]),
            };
        }
        signature::of_value(self, &variants)
    }

    /// Whether the tool has a parameter of this name.
    pub fn declares(&self, key: &str) -> bool {
        self.root()
            .iter()
            .any(|variant| variant.get("properties").is_some_and(|properties| properties.get(key).is_some()))
    }

    pub fn declares_nothing(&self) -> bool {
        self.root().iter().all(|variant| variant.get("properties").is_none())
    }

    /// Whether a subschema puts no limit on a value's type.
    pub fn takes_anything(variant: &Value) -> bool {
        let limits = ["type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"];
        *variant == Value::Bool(true)
            || (variant.is_object() && limits.iter().all(|key| variant.get(key).is_none()))
    }

    /// The subschemas that may apply to the argument object.
    pub fn root(&self) -> Vec<&Value> {
        self.expand([&self.document])
    }

    /// The subschemas that may apply to a member of an object that `variants` describe.
    pub fn member<'a>(&'a self, variants: &[&'a Value], key: &str) -> Vec<&'a Value> {
        self.expand(variants.iter().filter_map(|variant| {
            variant
                .get("properties")
                .and_then(|properties| properties.get(key))
                .or_else(|| variant.get("additionalProperties"))
        }))
    }

    /// The subschemas that may apply to an item of an array that `variants` describe.
    pub fn item<'a>(&'a self, variants: &[&'a Value], index: usize) -> Vec<&'a Value> {
        self.expand(variants.iter().filter_map(|variant| {
            let positional =
                ["prefixItems", "items"].iter().find_map(|key| variant.get(key)?.as_array()?.get(index));
            positional.or_else(|| variant.get("items"))
        }))
    }

    /// `schemas`, and all that they refer to or combine.
    fn expand<'a>(&'a self, schemas: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
        let mut variants: Vec<&Value> = schemas.into_iter().collect();
        let mut next = 0;
        while let Some(&variant) = variants.get(next).filter(|_| variants.len() < MAX_VARIANTS) {
            variants.extend(self.parts(variant));
            next += 1;
        }
        variants
    }

    /// What a subschema refers to or combines.
    fn parts<'a>(&'a self, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
        let reference =
            schema.get("$ref").and_then(|to| self.document.pointer(to.as_str()?.strip_prefix('#')?));
        let combined = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
        reference.into_iter().chain(combined.flatten())
    }

    /// The values that a subschema lists.
    pub fn choices(variant: &Value) -> impl Iterator<Item = &Value> {
        variant.get("enum").and_then(Value::as_array).into_iter().flatten().chain(variant.get("const"))
    }

    /// The JSON types that `variants` name, outright or by the values that they list.
    pub fn kinds<'a>(variants: &[&'a Value]) -> BTreeSet<&'a str> {
        let mut kinds = BTreeSet::new();
        for variant in variants {
            match variant.get("type") {
                Some(Value::Array(names)) => kinds.extend(names.iter().filter_map(Value::as_str)),
                Some(name) => kinds.extend(name.as_str()),
                None if variant.get("properties").is_some() => kinds.extend(["object"]),
                None => kinds.extend(Self::choices(variant).map(|choice| kind_of(&choice.to_string()))),
            }
        }
        kinds
    }
}

/// Schemas made from OpenAPI say `nullable` for what JSON Schema says with a second type.
fn admit_nulls(schema: &mut Value) {
    if let (Some(Value::Bool(true)), Some(kind @ Value::String(_))) =
        (schema.get("nullable"), schema.get("type").cloned())
    {
        schema["type"] = Value::Array(vec![kind, "null".into()]);
    }
    match schema {
        Value::Array(items) => items.iter_mut().for_each(admit_nulls),
        Value::Object(members) => members.values_mut().for_each(admit_nulls),
        _ => {}
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The JSON type of a valid JSON text.
pub fn kind_of(text: &str) -> &'static str {
    match text.as_bytes().first() {
        Some(b'"') => "string",
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ if text.contains(['.', 'e', 'E']) => "number",
        _ => "integer",
    }
}
