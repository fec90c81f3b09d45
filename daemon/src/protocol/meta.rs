//! Taking Weir's own keys, or another era's, out of a message's `_meta`.

use weir_proto::json;

/// `object` without some keys of its `_meta`, and without a `_meta` that is then empty.
pub fn without_meta(object: &str, keys: &[&str]) -> String {
    let mut outer = json::Object::parse(object).unwrap_or_default();
    let mut extras = json::get(object, &["_meta"]).and_then(json::Object::parse).unwrap_or_default();
    keys.iter().for_each(|key| drop(extras.remove(key)));
    if extras.is_empty() {
        outer.remove("_meta");
    } else {
        outer.set("_meta", extras.to_string());
    }
    outer.to_string()
}
