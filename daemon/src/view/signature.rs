//! A tool's arguments in one line, such as `add(to: string, items?: {id, note?}[])`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::arguments::Schema;

/// An enumeration with more values than this is shown by its type.
const MAX_CHOICES: usize = 8;
/// Arrays within arrays are followed only this deep.
const MAX_DEPTH: usize = 3;

pub fn of_tool(name: &str, schema: &Schema) -> String {
    let root = schema.root();
    let parameters = members(&root)
        .into_iter()
        .map(|(key, mark)| format!("{key}{mark}: {}", of_value(schema, &schema.member(&root, key))));
    format!("{name}({})", parameters.collect::<Vec<_>>().join(", "))
}

/// The type that any of `variants` describes.
pub fn of_value(schema: &Schema, variants: &[&Value]) -> String {
    within(MAX_DEPTH, schema, variants)
}

fn within(depth: usize, schema: &Schema, variants: &[&Value]) -> String {
    let choices: Vec<String> =
        variants.iter().flat_map(|variant| Schema::choices(variant)).map(Value::to_string).collect();
    let is_all_choices = variants.iter().all(|variant| {
        Schema::choices(variant).next().is_some() || variant.get("type").is_none_or(|kind| kind == "null")
    });
    if is_all_choices && (1..=MAX_CHOICES).contains(&choices.len()) {
        return choices.join("|");
    }
    let kinds = Schema::kinds(variants).into_iter().filter(|kind| *kind != "null").map(|kind| match kind {
        "array" if depth > 0 => match within(depth - 1, schema, &schema.item(variants, 0)) {
            item if item.contains('|') => format!("({item})[]"),
            item => item + "[]",
        },
        "object" if !members(variants).is_empty() => {
            format!(
                "{{{}}}",
                members(variants)
                    .iter()
                    .map(|(key, mark)| format!("{key}{mark}"))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        kind => kind.to_owned(),
    });
    Some(kinds.collect::<Vec<_>>().join("|"))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "any".to_owned())
}

/// The declared members, each with `?` unless it is required.
fn members<'a>(variants: &[&'a Value]) -> Vec<(&'a str, &'static str)> {
    let mut seen = BTreeSet::new();
    let declared = variants.iter().flat_map(|variant| {
        let required = variant.get("required").and_then(Value::as_array);
        let keys = variant
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(|properties| properties.keys());
        keys.map(move |key| {
            (
                key.as_str(),
                if required.is_some_and(|names| names.iter().any(|name| name == key)) { "" } else { "?" },
            )
        })
    });
    declared.filter(|(key, _)| seen.insert(*key)).collect()
}
