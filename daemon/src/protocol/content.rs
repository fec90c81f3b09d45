//! The blocks of content in a tool's or a prompt's result.

use weir_proto::{Message, json};

pub fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, json::encode(text))
}

/// The reply, with each block replaced for which `change` gives another.
pub fn map_blocks(reply: Message, mut change: impl FnMut(&str) -> Option<String>) -> Message {
    let reply = map_items(reply, "content", &mut change);
    map_items(reply, "messages", |message| {
        Some(json::set(message, &["content"], &change(json::get(message, &["content"])?)?))
    })
}

/// The same for the items of the array `key`.
pub fn map_items(reply: Message, key: &str, mut change: impl FnMut(&str) -> Option<String>) -> Message {
    let items = reply.get(&[key]).and_then(json::items).unwrap_or_default();
    let changed: Vec<Option<String>> = items.iter().map(|item| change(item)).collect();
    if changed.iter().all(Option::is_none) {
        return reply;
    }
    let merged = items.iter().zip(&changed).map(|(item, changed)| changed.as_deref().unwrap_or(item));
    reply.with(&[key], &json::array(merged))
}
