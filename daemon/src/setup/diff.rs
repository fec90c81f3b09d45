//! The diff that setup shows. Each string is masked for itself, so that a secret is hidden and nothing else.

use std::collections::HashMap;

use regex::{Captures, Regex};
use serde_json::{Value, json};
use weir_proto::json;

use super::document::Document;
use super::entry;
use crate::mask::Masker;

pub fn masked(old: &Document, new: &str) -> String {
    let mut secrets = HashMap::new();
    collect("", old.root(), &mut secrets);
    // A string of JSON or TOML, or a comment.
    let token =
        Regex::new(r#""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(?://|#).*|/\*.*?\*/"#).expect("the pattern is valid");
    let mask = |found: &Captures| match json::string(&found[0])
        .as_deref()
        .or_else(|| found[0].strip_prefix('\'')?.strip_suffix('\''))
    {
        Some(string) => secrets.get(string).map_or_else(|| found[0].to_owned(), json::encode),
        None => Masker::default().text(&found[0]).into_owned(),
    };
    let (old, new) = (token.replace_all(&old.text, mask), token.replace_all(new, mask));
    similar::TextDiff::from_lines(&*old, &*new).unified_diff().context_radius(2).to_string()
}

/// Notes the masked form of each string that holds a secret, by its key, its shape or the flag before it.
fn collect(key: &str, value: &Value, secrets: &mut HashMap<String, String>) {
    let mut note = |text: &str, masked: &str| {
        let is_placeholder = text.contains("${") || text.contains("{env:");
        if masked != text && !is_placeholder {
            secrets.insert(text.to_owned(), masked.to_owned());
        }
    };
    match value {
        Value::String(text) => {
            let member = json!({key: text}).to_string();
            note(
                text,
                &json::get_str(&Masker::for_words(std::slice::from_ref(text)).json(&member), &[key])
                    .unwrap_or_default(),
            );
        }
        Value::Array(items) if items.iter().any(Value::is_string) => {
            let words = entry::texts(items);
            let masker = Masker::for_words(&words);
            words.iter().for_each(|word| note(word, &masker.text(word)));
        }
        Value::Array(items) => items.iter().for_each(|item| collect(key, item, secrets)),
        Value::Object(members) => members.iter().for_each(|(key, member)| collect(key, member, secrets)),
        _ => {}
    }
}
