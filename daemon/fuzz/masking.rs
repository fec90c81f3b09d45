//! Masking keeps JSON valid and its structure whole, and a secret never survives, whatever stands around it.
#![no_main]

use mcp_weir::mask::Masker;
use serde_json::{Value, json};
use weir_fuzz::{is_json, parts, value};

const WORDS: &str = "token|password|Authorization|cookie|code|value|\"name\":|\"properties\":|\"inputSchema\":|://|\
                     https://me:| --| --api-key |sk-|eyJ|Bearer |AKIA|-----BEGIN PRIVATE KEY-----|-----END|\\u00|\
                     \\u0026|\\\"|\\\\|\\n|é|\u{a0}|\x1b[0m|\x1b]|A1b2C3d4E5f6G7h8I9j0|{\"a\":|true|\\ud83d|%20";
const CANARY: &str = "Zq7canary";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let [before, after, tail] = parts(bytes, WORDS);
    let masker = Masker::default();
    if is_json(&before) {
        let masked = masker.json(&before);
        assert!(is_json(&masked), "{masked}");
        if let Some((plain, masked)) = value(&before).zip(value(&masked)) {
            assert!(has_shape_of(&masked, &plain), "{masked}");
        }
    }
    if [&before, &after, &tail].iter().any(|text| text.contains("Zq7")) {
        return;
    }
    let value = format!("{CANARY}{tail}");
    let gap = if choice % 2 == 0 { "\n" } else { " " };
    let (masker, secret) = match choice / 2 % 6 {
        0 => (Masker::for_words(&["--token".to_owned(), value.clone()]), value),
        1 => (masker, format!("{gap}password={CANARY}{gap}")),
        2 => (masker, format!("{gap}run --api-key {CANARY}{gap}")),
        3 => (masker, format!("{gap}ghp_{CANARY}0123456789abcdefghij{gap}")),
        4 => (masker, format!("{gap}https://me:{CANARY}@host/{gap}")),
        _ => {
            let message = json!({&before: after, "a": [{"x": tail, "api_key": CANARY}]}).to_string();
            return assert_hidden(&masker, &message);
        }
    };
    let text = format!("{before}{secret}{after}");
    assert!(!masker.text(&text).contains(CANARY), "{text:?}");
    assert_hidden(&masker, &json!({"text": text}).to_string());
});

/// In a message, in one that is a string of another, and as encoders that escape more write them.
fn assert_hidden(masker: &Masker, message: &str) {
    for message in [message.to_owned(), json!([message]).to_string()] {
        let escaped = message.replace('/', "\\/").replace('=', "\\u003d").replace('é', "\\u00e9");
        for message in [message, escaped].iter().filter(|message| is_json(message)) {
            let masked = masker.json(message);
            assert!(is_json(&masked) && !masked.contains(CANARY), "{message} became {masked}");
        }
    }
}

/// Only strings and numbers may differ. Two keys may have become one.
fn has_shape_of(masked: &Value, plain: &Value) -> bool {
    match (masked, plain) {
        (Value::Array(masked), Value::Array(plain)) => {
            masked.len() == plain.len()
                && masked.iter().zip(plain).all(|(masked, plain)| has_shape_of(masked, plain))
        }
        (Value::Object(masked), Value::Object(plain)) => {
            let is_alike = |(key, masked): (&String, _)| {
                key.contains("[masked]") || plain.get(key).is_some_and(|plain| has_shape_of(masked, plain))
            };
            masked.iter().all(is_alike)
        }
        (Value::String(text), Value::String(_) | Value::Number(_)) if text.contains("[masked]") => true,
        _ => masked == plain,
    }
}
