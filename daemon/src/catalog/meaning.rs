//! Telling a changed list from one that is only printed differently, and saying what changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_proto::json;

use crate::identity::{Digest, digest};
use crate::protocol::{ListKind, canonical};

/// The same for two lists that differ only in the order of items, keys or sets.
pub fn of_list(kind: ListKind, result: &str) -> Digest {
    let mut items: Vec<String> =
        kind.items(result).into_iter().map(|item| canonical(item).to_string()).collect();
    items.sort_unstable();
    digest(items)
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
