//! Reading and splicing JSON as text. Values that are not touched keep their bytes, so large numbers,
//! key order and unknown fields survive. Where a key stands twice the last one counts, as in
//! JavaScript and Python.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;
use serde::de::{Deserializer, Visitor};

use crate::scan;

/// The text of the value that `path` leads to, through nested objects.
pub fn get<'a>(text: &'a str, path: &[&str]) -> Option<&'a str> {
    path.iter().try_fold(text, |object, key| fields(object, [key])[0])
}

/// The texts of several members of one object, found in one pass.
pub fn fields<'a, const N: usize>(text: &'a str, keys: [&str; N]) -> [Option<&'a str>; N] {
    try_fields(text, keys).unwrap_or([None; N])
}

/// As [`fields`], but `None` unless the whole of `text` is a valid JSON object.
pub fn try_fields<'a, const N: usize>(text: &'a str, keys: [&str; N]) -> Option<[Option<&'a str>; N]> {
    let mut found = [None; N];
    scan::members(text, |key, value| {
        let key = decoded_key(key);
        keys.iter()
            // Keys of one length are common, and most differ at once.
            .position(|wanted| wanted.as_bytes().first() == key.as_bytes().first() && *wanted == key)
            .into_iter()
            .for_each(|index| found[index] = Some(value));
    })?;
    Some(found)
}

/// The decoded string that `path` leads to.
pub fn get_str<'a>(text: &'a str, path: &[&str]) -> Option<Cow<'a, str>> {
    string(get(text, path)?)
}

/// Decodes a JSON string. Half a surrogate pair, which a server may leave by cutting a text, becomes U+FFFD.
pub fn string(text: &str) -> Option<Cow<'_, str>> {
    match text.strip_prefix('"').and_then(|open| open.strip_suffix('"')) {
        Some(plain) if memchr::memchr2(b'\\', b'"', plain.as_bytes()).is_none() => Some(plain.into()),
        _ => serde_json::Deserializer::from_str(text).deserialize_bytes(Lossy).ok().map(Cow::Owned),
    }
}

#[inline]
fn decoded_key(key: scan::Key<'_>) -> Cow<'_, str> {
    match key {
        scan::Key::Plain(text) => text.into(),
        scan::Key::Quoted(text) => string(text).unwrap_or_default(),
    }
}

/// The texts of an array's items.
pub fn items(text: &str) -> Option<Vec<&str>> {
    let mut items = Vec::new();
    scan::items(text, |item| items.push(item))?;
    Some(items)
}

/// The text of one item of an array.
pub fn item(text: &str, index: usize) -> Option<&str> {
    let (mut found, mut places) = (None, 0..);
    scan::items(text, |item| found = if places.next() == Some(index) { Some(item) } else { found })?;
    found
}

/// The texts of an array's first `most` items, and how many it has. A list of short items is many times
/// the size of their text.
pub fn first_items(text: &str, most: usize) -> Option<(Vec<&str>, usize)> {
    let (mut items, mut count) = (Vec::new(), 0);
    scan::items(text, |item| {
        items.extend((count < most).then_some(item));
        count += 1;
    })?;
    Some((items, count))
}

/// Whether `text` is exactly one JSON value.
pub fn is_valid(text: &str) -> bool {
    scan::is_one_value(text)
}

/// Encodes a string, or anything else whose encoding cannot fail.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> String {
    serde_json::to_string(value).expect("the value has only string keys")
}

/// Joins JSON texts into an array.
pub fn array<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut text = String::from("[");
    for item in items {
        if text.len() > 1 {
            text.push(',');
        }
        text.push_str(item.as_ref());
    }
    text + "]"
}

/// `text` with `value` at `path`. Whatever on the way is missing, or not an object, becomes an object.
pub fn set(text: &str, path: &[&str], value: &str) -> String {
    let Some((key, rest)) = path.split_first() else { return value.to_owned() };
    let object = Object::parse(text).unwrap_or_default();
    let inner = set(object.get(key).unwrap_or("{}"), rest, value);
    object.with(key, inner).to_string()
}

/// `text` without the white space between its tokens.
pub fn minify(text: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let mut compact = String::with_capacity(text.len());
    for character in text.chars() {
        if in_string {
            in_string = escaped || character != '"';
            escaped = !escaped && character == '\\';
        } else if character.is_ascii_whitespace() {
            continue;
        } else {
            in_string = character == '"';
        }
        compact.push(character);
    }
    compact
}

/// One level of a JSON object: decoded keys in their order, and each value's text.
#[derive(Clone, Debug, Default)]
pub struct Object<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut members = Vec::new();
        scan::members(text, |key, value| members.push((decoded_key(key), value.into())))?;
        Some(Self(members))
    }

    /// The first `most` members of an object, and how many it has.
    pub fn parse_first(text: &'a str, most: usize) -> Option<(Self, usize)> {
        let (mut members, mut count) = (Vec::new(), 0);
        scan::members(text, |key, value| {
            members.extend((count < most).then(|| (decoded_key(key), value.into())));
            count += 1;
        })?;
        Some((Self(members), count))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_ref())
    }

    /// Replaces a member where it stands, or appends it. `value` is JSON text.
    pub fn set(&mut self, key: &str, value: impl Into<Cow<'a, str>>) {
        match self.0.iter_mut().rfind(|(name, _)| name == key) {
            Some(member) => member.1 = value.into(),
            None => self.0.push((key.to_owned().into(), value.into())),
        }
    }

    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Cow<'a, str>>) -> Self {
        self.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Cow<'a, str>> {
        self.0.extract_if(.., |(name, _)| name == key).last().map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_ref(), value.as_ref()))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Cow<'a, str>)> {
        self.0.iter_mut().map(|(key, value)| (&**key, value))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Object<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("{")?;
        for (index, (key, value)) in self.iter().enumerate() {
            write!(out, "{}{}:{value}", if index == 0 { "" } else { "," }, encode(key))?;
        }
        out.write_str("}")
    }
}

struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splicing_keeps_numbers_order_and_escapes() {
        let text = r#"{"z":12345678901234567890123,"a":{"k":1.50,"s":"\u00e9"}}"#;
        assert_eq!(
            set(text, &["a", "new", "deep"], "true"),
            r#"{"z":12345678901234567890123,"a":{"k":1.50,"s":"\u00e9","new":{"deep":true}}}"#
        );
    }

    #[test]
    fn the_last_of_two_equal_keys_counts() {
        let text = r#"{"name":"a","n\u0061me":"b"}"#;
        assert_eq!(get_str(text, &["name"]).as_deref(), Some("b"));
        assert_eq!(get(&set(text, &["name"], "1"), &["name"]), Some("1"));
    }

    #[test]
    fn half_a_surrogate_pair_does_not_cost_the_string() {
        assert!(string(r#""cut \ud83d""#).unwrap().starts_with("cut \u{fffd}"));
        assert_eq!(
            (string(r#""\ud83d\ude00\n""#).as_deref(), string("[]"), string("1")),
            (Some("😀\n"), None, None)
        );
    }

    #[test]
    fn minify_leaves_strings_alone() {
        assert_eq!(minify("{ \"a b\" : [ \"\\\\\" , \"\\\" x\" ]\r\n}"), r#"{"a b":["\\","\" x"]}"#);
    }
}
