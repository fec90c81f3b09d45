//! Telling a changed list from one that is only printed differently, and saying what changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_proto::json;

use super::ListKind;
use crate::identity::{Digest, digest};

/// The keywords whose value is a set, which some servers print in another order at every start.
const UNORDERED: [&str; 3] = ["required", "enum", "type"];

/// The same for two lists that differ only in the order of items, keys or sets.
pub fn of_list(kind: ListKind, result: &str) -> Digest {
    let mut items: Vec<String> =
        kind.items(result).into_iter().map(|item| canonical(item).to_string()).collect();
    items.sort_unstable();
    digest(items)
}

/// A JSON text with its keys and sets in order.
pub fn canonical(text: &str) -> Value {
    let mut value = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    sort_sets(&mut value);
    value.sort_all_objects();
    value
}

fn sort_sets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(sort_sets),
        Value::Object(members) => {
            for (key, member) in members {
                match member {
                    Value::Array(items) if UNORDERED.contains(&key.as_str()) => {
                        items.sort_by_cached_key(Value::to_string)
                    }
                    Value::String(text) if key == "default" => {
                        let mut parts: Vec<&str> = text.split(',').map(str::trim).collect();
                        parts.sort_unstable();
                        *text = parts.join(",");
                    }
                    _ => sort_sets(member),
                }
            }
        }
        _ => {}
    }
}

/// How one tool list differs from another.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Difference {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub changed: Vec<ChangedTool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ChangedTool {
    pub name: String,
    /// A unified diff of the definition.
    pub diff: String,
}

impl Difference {
    pub fn between(old: &str, new: &str) -> Self {
        let by_name = |result: &str| -> BTreeMap<String, Value> {
            let named = |tool| Some((json::get_str(tool, &["name"])?.into_owned(), canonical(tool)));
            ListKind::Tools.items(result).into_iter().filter_map(named).collect()
        };
        let (mut old, mut difference) = (by_name(old), Self::default());
        for (name, after) in by_name(new) {
            match old.remove(&name) {
                None => difference.added.push(name),
                Some(before) if before == after => {}
                Some(before) => {
                    let (before, after) = (format!("{before:#}\n"), format!("{after:#}\n"));
                    let diff = similar::TextDiff::from_lines(&before, &after).unified_diff().to_string();
                    difference.changed.push(ChangedTool { name, diff });
                }
            }
        }
        difference.removed = old.into_keys().collect();
        difference
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.changed.is_empty()
    }
}
