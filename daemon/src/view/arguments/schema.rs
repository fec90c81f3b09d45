//! A tool's input schema: checking a value against it, and reading what it says of one place in a value.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use crate::view::signature;

/// The most faults that are named in one answer.
const MAX_FAULTS: usize = 5;
/// The most subschemas that are followed for one place, which also ends any cycle of references.
const MAX_VARIANTS: usize = 256;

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
        // Servers rarely enforce formats, so enforcing them would refuse calls that work.
        let compile = || jsonschema::options().should_validate_formats(false).build(&self.document).ok();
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
            let reference = variant
                .get("$ref")
                .and_then(Value::as_str)
                .and_then(|reference| self.document.pointer(reference.strip_prefix('#')?));
            let combined = ["allOf", "anyOf", "oneOf"]
                .into_iter()
                .filter_map(|key| variant.get(key)?.as_array())
                .flatten();
            variants.extend(reference.into_iter().chain(combined));
            next += 1;
        }
        variants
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
