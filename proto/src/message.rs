//! One line of MCP traffic: its bytes, and where the parts of its JSON-RPC envelope lie.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use bytestring::ByteString;

use crate::json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request,
    Notification,
    /// A reply that has a `result`.
    Result,
    /// A reply that has an `error`. Its id may be missing.
    Error,
    /// A JSON array, which revision 2025-03-26 allows.
    Batch,
    /// Valid JSON that is none of the above.
    OtherJson,
    /// Not JSON: a banner, a blank line, a broken message.
    Stray,
}

/// Who wrote a message's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The client or the server.
    Peer,
    /// A peer wrote it and Weir changed it.
    Changed,
    /// Weir wrote it.
    Weir,
}

/// A request id or progress token. Two spellings of one string are one id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Id {
    Number(u64),
    /// Any other id, as JSON text.
    Json(Box<str>),
}

impl Id {
    #[inline]
    pub fn parse(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::other(text), Self::Number)
    }

    fn other(text: &str) -> Self {
        let decoded = text.contains('\\').then(|| json::string(text)).flatten();
        decoded.map_or_else(|| Self::Json(text.into()), |decoded| Self::string(&decoded))
    }

    pub fn string(text: &str) -> Self {
        Self::Json(json::encode(text).into())
    }
}

/// Writes the id as JSON.
impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Json(text) => out.write_str(text),
        }
    }
}

/// A line with its ending, if it had one. Clones share the bytes.
#[derive(Clone)]
pub struct Message {
    text: ByteString,
    /// The bytes as they came, where they are not UTF-8 and `text` is their lossy reading.
    not_utf8: Option<Box<Bytes>>,
    kind: Kind,
    origin: Origin,
    /// Some encoders write `tools\/call`.
    method_has_escapes: bool,
    id: Range<u32>,
    method: Range<u32>,
    body: Range<u32>,
}

impl Message {
    /// Scans a line that a peer sent.
    pub fn parse(line: Bytes) -> Self {
        if simdutf8::basic::from_utf8(&line).is_ok() {
            // SAFETY: the bytes have just been checked.
            return Self::scan(unsafe { ByteString::from_bytes_unchecked(line) }, Origin::Peer);
        }
        let lossy = Self::scan(String::from_utf8_lossy(&line).into_owned().into(), Origin::Peer);
        Self { not_utf8: Some(Box::new(line)), ..lossy }
    }

    /// Makes one line of a JSON text, which may span several.
    pub fn from_json(mut text: String, origin: Origin) -> Self {
        if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some() {
            text = json::minify(&text);
        }
        text.push('\n');
        Self::scan(text.into(), origin)
    }

    /// `params` is JSON text, as are `result` and the like below.
    pub fn request(id: &Id, method: &str, params: &str) -> Self {
        let method = json::encode(method);
        Self::own(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{method},"params":{params}}}"#))
    }

    pub fn notification(method: &str, params: &str) -> Self {
        Self::own(format!(r#"{{"jsonrpc":"2.0","method":{},"params":{params}}}"#, json::encode(method)))
    }

    pub fn result(id: &Id, result: &str) -> Self {
        Self::own(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#))
    }

    pub fn error(id: &Id, code: i32, reason: &str) -> Self {
        Self::error_object(id, &format!(r#"{{"code":{code},"message":{}}}"#, json::encode(reason)))
    }

    pub fn error_object(id: &Id, error: &str) -> Self {
        Self::own(format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#))
    }

    fn own(text: String) -> Self {
        Self::from_json(text, Origin::Weir)
    }

    fn scan(text: ByteString, origin: Origin) -> Self {
        let span = |part: Option<&str>| {
            part.map_or(0..0, |part| {
                let start = (part.as_ptr().addr() - text.as_ptr().addr()) as u32;
                start..start + part.len() as u32
            })
        };
        let (kind, id, method, body) =
            match json::try_fields(&text, ["id", "method", "params", "result", "error"]) {
                Some([id, method, params, result, error]) => {
                    let id = id.filter(|id| *id != "null");
                    let error = error.filter(|error| *error != "null");
                    match method.filter(|method| method.starts_with('"')) {
                        Some(_) if id.is_some() => (Kind::Request, id, method, params),
                        Some(_) => (Kind::Notification, None, method, params),
                        None if error.is_some() => (Kind::Error, id, None, error),
                        None if result.is_some() => (Kind::Result, id, None, result),
                        None => (Kind::OtherJson, id, None, None),
                    }
                }
                None if !json::is_valid(&text) => (Kind::Stray, None, None, None),
                None if text.trim_start().starts_with('[') => (Kind::Batch, None, None, None),
                None => (Kind::OtherJson, None, None, None),
            };
        let method_has_escapes = method.is_some_and(|method| method.bytes().any(|byte| byte == b'\\'));
        let (id, method, body) = (span(id), span(method), span(body));
        Self { text, not_utf8: None, kind, origin, method_has_escapes, id, method, body }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn is_reply(&self) -> bool {
        matches!(self.kind, Kind::Result | Kind::Error)
    }

    /// The line exactly as it came, with its ending.
    pub fn bytes(&self) -> &Bytes {
        self.not_utf8.as_deref().unwrap_or(self.text.as_bytes())
    }

    /// As [`Self::bytes`], without a clone.
    pub fn into_bytes(self) -> Bytes {
        self.not_utf8.map_or_else(|| self.text.into_bytes(), |bytes| *bytes)
    }

    /// The line without its ending.
    pub fn text(&self) -> &str {
        self.text.trim_end_matches(['\n', '\r'])
    }

    #[inline]
    pub fn id(&self) -> Option<Id> {
        self.part(&self.id).map(Id::parse)
    }

    /// The id, if this is a request.
    pub fn request_id(&self) -> Option<Id> {
        if self.kind == Kind::Request { self.id() } else { None }
    }

    /// The id, if this is a reply.
    pub fn reply_id(&self) -> Option<Id> {
        if self.is_reply() { self.id() } else { None }
    }

    /// The method, or `""` where there is none.
    #[inline]
    pub fn method(&self) -> Cow<'_, str> {
        match self.part(&self.method) {
            Some(quoted) if self.method_has_escapes => json::string(quoted).unwrap_or_default(),
            Some(quoted) => quoted[1..quoted.len() - 1].into(),
            None => "".into(),
        }
    }

    /// The text of `params`, `result` or `error`, or `{}` where there is none.
    pub fn body(&self) -> &str {
        self.part(&self.body).unwrap_or("{}")
    }

    /// The text of a value inside the body.
    pub fn get(&self, path: &[&str]) -> Option<&str> {
        json::get(self.body(), path)
    }

    /// A decoded string inside the body.
    pub fn get_str(&self, path: &[&str]) -> Option<Cow<'_, str>> {
        json::get_str(self.body(), path)
    }

    /// The same message under another id. That does not count as a change.
    #[must_use]
    pub fn with_id(&self, id: &Id) -> Self {
        if self.id.is_empty() {
            return Self::from_json(json::set(self.text(), &["id"], &id.to_string()), self.origin);
        }
        match id.to_string() {
            same if self.part(&self.id) == Some(&same) => self.clone(),
            other => self.splice(&self.id, &other, self.origin),
        }
    }

    /// The same message with other `params`, or another `result` or `error`.
    #[must_use]
    pub fn with_body(&self, body: &str) -> Self {
        let origin = if self.origin == Origin::Peer { Origin::Changed } else { self.origin };
        if self.body.is_empty() {
            return Self::from_json(json::set(self.text(), &["params"], body), origin);
        }
        if memchr::memchr2(b'\n', b'\r', body.as_bytes()).is_some() {
            return self.splice(&self.body, &json::minify(body), origin);
        }
        self.splice(&self.body, body, origin)
    }

    /// The same message with `value` at `path` inside the body.
    #[must_use]
    pub fn with(&self, path: &[&str], value: &str) -> Self {
        self.with_body(&json::set(self.body(), path, value))
    }

    #[must_use]
    pub fn with_origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// The message with a line ending, which the last line of a stream may lack.
    #[must_use]
    pub fn terminated(self) -> Self {
        if self.text.ends_with('\n') { self } else { Self::from_json(self.text().to_owned(), self.origin) }
    }

    /// A copy that does not keep the read buffer alive, for a message that is held for long.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self { text: self.text.to_string().into(), not_utf8: None, ..self.clone() }
    }

    /// The members of a batch. One that is itself an array is no message, and so no batch either.
    /// An array that is longer than a batch may be has none.
    pub fn members(&self) -> Vec<Self> {
        /// Each member costs some hundred bytes, however short it is.
        const MAX_MEMBERS: usize = 10_000;
        let items = (self.kind == Kind::Batch).then(|| json::first_items(self.text(), MAX_MEMBERS)).flatten();
        let (members, _) = items.filter(|(_, count)| *count <= MAX_MEMBERS).unwrap_or_default();
        let flatten = |member: Self| {
            if member.kind == Kind::Batch { Self { kind: Kind::OtherJson, ..member } } else { member }
        };
        members.into_iter().map(|member| flatten(Self::from_json(member.to_owned(), self.origin))).collect()
    }

    /// What can be told of a broken message: one with the same id and method, and no body.
    pub fn skeleton(&self) -> Self {
        let mut salvage = crate::salvage::Salvage::default();
        salvage.feed(self.bytes());
        salvage.finish()
    }

    #[inline]
    fn part(&self, span: &Range<u32>) -> Option<&str> {
        (!span.is_empty()).then(|| &self.text[span.start as usize..span.end as usize])
    }

    /// Replaces one part and moves the others, without scanning the line again.
    fn splice(&self, old: &Range<u32>, new: &str, origin: Origin) -> Self {
        let text = [&self.text[..old.start as usize], new, &self.text()[old.end as usize..], "\n"].concat();
        let shift = |at: u32| if at >= old.end { at - old.end + old.start + new.len() as u32 } else { at };
        let moved = |span: &Range<u32>| shift(span.start)..shift(span.end);
        let (id, method, body) = (moved(&self.id), moved(&self.method), moved(&self.body));
        Self { text: text.into(), not_utf8: None, origin, id, method, body, ..*self }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Message {
        Message::parse(Bytes::copy_from_slice(line.as_bytes()))
    }

    #[test]
    fn each_kind_of_line_is_told_apart() {
        for (line, kind) in [
            (r#"{"id":1,"method":"a"}"#, Kind::Request),
            (r#"{"id":null,"method":"a"}"#, Kind::Notification),
            (r#"{"id":1,"result":null,"error":null}"#, Kind::Result),
            (r#"{"id":null,"error":{}}"#, Kind::Error),
            (" [1]\r\n", Kind::Batch),
            ("42", Kind::OtherJson),
            ("\n", Kind::Stray),
            (r#"{"id":1,"result":{}} x"#, Kind::Stray),
        ] {
            assert_eq!(parse(line).kind(), kind, "{line}");
        }
    }

    #[test]
    fn splices_change_one_part_only() {
        let message =
            parse("{\"params\": {\"n\":1e400}, \"id\":7, \"method\":\"tools\\/call\", \"x\":1}\r\n");
        let spliced = message.with_id(&Id::string("seven")).with(&["more"], "[ ]");
        assert_eq!(
            spliced.bytes(),
            "{\"params\": {\"n\":1e400,\"more\":[ ]}, \"id\":\"seven\", \"method\":\"tools\\/call\", \"x\":1}\n"
        );
        assert_eq!((spliced.id(), spliced.method()), (Some(Id::string("seven")), "tools/call".into()));
        assert_eq!(spliced.origin(), Origin::Changed);
    }

    #[test]
    fn ids_keep_their_type_and_size() {
        assert_ne!(Id::parse("1"), Id::parse("\"1\""));
        assert_eq!(Id::parse(r#""\u00e9""#), Id::parse("\"é\""));
        assert_eq!(Id::parse("123456789012345678901234567890").to_string(), "123456789012345678901234567890");
    }

    #[test]
    fn bytes_that_are_not_utf8_are_routed_and_kept() {
        let line = Bytes::from_static(b"{\"result\":\"\xff\",\"id\":3}\n");
        let message = Message::parse(line.clone());
        assert_eq!((message.reply_id(), message.bytes()), (Some(Id::Number(3)), &line));
    }
}
