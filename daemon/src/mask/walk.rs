//! Masks a valid JSON text token by token, so that it stays valid and all else keeps its bytes.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::Deserializer;
use weir_proto::json;

use super::{Edited, MASK, Masker, names};

/// What the keys above a value say about it.
#[derive(Clone, Copy, Default)]
struct Place {
    is_secret: bool,
    in_schema: bool,
    /// The keys of this object are the names of a schema's properties.
    names_properties: bool,
}

pub fn mask<'a>(masker: &Masker, text: &'a str, depth: usize) -> Cow<'a, str> {
    let bytes = text.as_bytes();
    let mut edited = Edited::new(text);
    let mut containers: Vec<Place> = Vec::new();
    // Set by a key, for the value after it.
    let mut keyed: Option<Place> = None;
    let mut last_string: Range<usize> = 0..0;
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let token = at..token_end(bytes, at);
        at = token.end;
        let container = containers.last().copied().unwrap_or_default();
        match byte {
            b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => continue,
            b'"' if bytes[at..].trim_ascii_start().starts_with(b":") => {
                let key = decode(&text[token.clone()]);
                let value = text[at..].trim_ascii_start()[1..].trim_ascii_start();
                keyed = Some(place_under(container, &key, value, &bytes[last_string.clone()]));
                mask_string(masker, &mut edited, token, depth);
                continue;
            }
            b'{' | b'[' => containers.push(keyed.unwrap_or(Place { names_properties: false, ..container })),
            b'}' | b']' => drop(containers.pop()),
            b't' | b'f' | b'n' => {}
            _ => {
                let is_flag_value = keyed.is_none()
                    && names::is_secret_flag(&bytes[last_string.clone()])
                    && !bytes[token.clone()].starts_with(b"\"--");
                let is_secret = keyed.unwrap_or(container).is_secret || is_flag_value;
                if (is_secret && &text[token.clone()] != "\"\"") || masker.known.holds(&text[token.clone()]) {
                    edited.replace(token.clone(), &json::encode(MASK));
                } else if byte == b'"' {
                    mask_string(masker, &mut edited, token.clone(), depth);
                }
            }
        }
        keyed = None;
        last_string = if byte == b'"' && token.len() > 1 { token.start + 1..token.end - 1 } else { 0..0 };
    }
    edited.finish()
}

/// `value` is the text from the key's value on, and `last_string` the value of the member before it.
fn place_under(container: Place, key: &str, value: &str, last_string: &[u8]) -> Place {
    let is_definition = container.names_properties && (container.in_schema || opens_like_a_schema(value));
    let is_named_value = key.eq_ignore_ascii_case("value") && names::is_secret(last_string);
    let announces_secret = names::is_secret(key.as_bytes()) && !(is_definition && value.starts_with('{'));
    Place {
        is_secret: container.is_secret || announces_secret || is_named_value,
        in_schema: container.in_schema || matches!(key, "inputSchema" | "outputSchema" | "requestedSchema"),
        names_properties: matches!(key, "properties" | "$defs" | "definitions"),
    }
}

fn opens_like_a_schema(value: &str) -> bool {
    let first_key = value.strip_prefix('{').unwrap_or_default().trim_ascii_start();
    ["\"type\"", "\"description\"", "\"title\"", "\"$ref\"", "\"anyOf\""]
        .iter()
        .any(|key| first_key.starts_with(key))
}

fn mask_string(masker: &Masker, edited: &mut Edited<'_>, token: Range<usize>, depth: usize) {
    let quoted = &edited.source[token.clone()];
    if masker.suspects(quoted)
        && let Cow::Owned(masked) = masker.nested(&decode(quoted), depth + 1)
    {
        edited.replace(token, &json::encode(&masked));
    }
}

fn token_end(bytes: &[u8], start: usize) -> usize {
    match bytes[start] {
        b'"' => {
            let mut quotes = memchr::memchr_iter(b'"', &bytes[start + 1..]).map(|at| start + 1 + at);
            let is_escaped =
                |at: usize| bytes[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
            quotes.find(|at| !is_escaped(*at)).map_or(bytes.len(), |at| at + 1)
        }
        b'{' | b'}' | b'[' | b']' | b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => start + 1,
        _ => start + bytes[start..].iter().take_while(|byte| !b",]} \t\r\n".contains(byte)).count(),
    }
}

/// Decodes a JSON string, even one with half a surrogate pair, as JavaScript leaves when it cuts an emoji.
fn decode(quoted: &str) -> Cow<'_, str> {
    struct Lossy;
    impl serde::de::Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }
    json::string(quoted).unwrap_or_else(|| {
        serde_json::Deserializer::from_str(quoted).deserialize_bytes(Lossy).unwrap_or_default().into()
    })
}
