//! The scanner sees in a line what serde_json sees, and a splice changes one part and nothing else.
#![no_main]

use serde_json::{Value, json};
use weir_fuzz::{JSON, is_json, spell, value};
use weir_proto::{Id, Kind, Message, json};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(Message::parse(bytes.to_vec().into()).bytes(), bytes);
    let text = spell(bytes, JSON);
    let message = Message::parse(text.clone().into());
    assert_eq!(json::is_valid(&text), is_json(&text));
    assert_eq!(message.kind() != Kind::Stray, is_json(&text));
    assert!(is_json(message.skeleton().text()));
    let Some(whole) = value(&text) else { return };
    assert_eq!(value(&json::minify(&text)).as_ref(), Some(&whole));
    assert_eq!(
        json::items(&text).map(|items| items.into_iter().filter_map(value).collect()).as_ref(),
        whole.as_array()
    );
    assert_eq!(json::item(&text, 1).and_then(value).as_ref(), whole.get(1));
    assert_eq!(json::string(text.trim()).as_deref(), whole.as_str());
    for (key, member) in whole.as_object().into_iter().flatten() {
        assert_eq!(json::get(&text, &[key]).and_then(value).as_ref(), Some(member));
    }
    if let Some(body) = check_envelope(&message, &whole) {
        check_splices(&message, &whole, body);
    }
});

/// Returns the key of the body, if it is a message.
fn check_envelope(message: &Message, whole: &Value) -> Option<&'static str> {
    let (kind, body) = match whole["method"].is_string() {
        true if whole["id"].is_null() => (Kind::Notification, Some("params")),
        true => (Kind::Request, Some("params")),
        false if !whole["error"].is_null() => (Kind::Error, Some("error")),
        false if whole.get("result").is_some() => (Kind::Result, Some("result")),
        false if whole.is_array() => (Kind::Batch, None),
        false => (Kind::OtherJson, None),
    };
    assert_eq!(message.kind(), kind);
    assert_eq!(message.id().and_then(|id| value(&id.to_string())).unwrap_or_default(), whole["id"]);
    assert_eq!(message.method(), whole["method"].as_str().unwrap_or_default());
    assert_eq!(value(message.body()).unwrap(), whole.get(body?).cloned().unwrap_or(json!({})));
    body
}

fn check_splices(message: &Message, whole: &Value, body: &str) {
    let mut expected = whole.clone();
    let renamed = match message.id() {
        Some(_) => {
            expected["id"] = json!("n\"ew");
            message.with_id(&Id::string("n\"ew"))
        }
        None => message.clone(),
    };
    let mut place = &mut expected[body];
    for key in ["a", "é"] {
        if !place.is_object() {
            *place = json!({});
        }
        place = &mut place[key];
    }
    *place = json!([1]);
    let spliced = renamed.with(&["a", "é"], "[\n1]");
    assert_eq!(value(spliced.text()).as_ref(), Some(&expected));
    // What it remembers of the parts' places must have moved with them.
    check_envelope(&spliced, &expected);
    assert!(
        message.text().contains('\n') || spliced.bytes().iter().filter(|byte| **byte == b'\n').count() == 1
    );
}
