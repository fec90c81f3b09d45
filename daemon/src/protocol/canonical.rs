//! One spelling for JSON texts that differ only in order.

use serde_json::Value;

/// The keywords whose value is a set, which some servers print in another order at every start.
const UNORDERED: [&str; 3] = ["required", "enum", "type"];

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
