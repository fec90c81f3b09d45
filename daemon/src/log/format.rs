//! Turns what was recorded into the lines of the log, masked.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use weir_proto::{Id, Kind, Message, json};

use super::{Direction, Handling, Traffic};
use crate::mask::Masker;
use crate::queue::Weighed;

/// A message from this size on is written from where it lies, not copied.
const LARGE_BYTES: usize = 128 << 10;

/// One server of one connection.
pub struct Source {
    pub connection: Arc<str>,
    pub server: Box<str>,
    pub backend_cmd: Box<str>,
    /// `None` where the user has turned masking off.
    pub masker: Option<Arc<Masker>>,
    pub fields: OnceLock<Box<str>>,
}

impl Source {
    fn fields(&self) -> &str {
        self.fields.get_or_init(|| {
            let [command, server, connection] =
                [&self.text(&self.backend_cmd), &*self.server, &self.connection].map(json::encode);
            format!(r#","backendCmd":{command},"server":{server},"connection":{connection}"#).into()
        })
    }

    fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.masker.as_ref().map_or(text.into(), |masker| masker.text(text))
    }

    fn json<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.masker.as_ref().map_or(text.into(), |masker| masker.json(text))
    }
}

#[derive(Clone)]
pub enum Body {
    Traffic(Traffic),
    /// A line of stderr, `info` or `error`, under that type.
    Text(&'static str, Box<str>),
}

#[derive(Clone)]
pub struct Record {
    pub at: SystemTime,
    pub source: Arc<Source>,
    pub body: Body,
}

impl Weighed for Record {
    fn weight(&self) -> usize {
        size_of::<Self>()
            + match &self.body {
                Body::Traffic(traffic) => traffic.message.weight(),
                Body::Text(_, text) => text.len(),
            }
    }
}

#[derive(Default)]
pub struct Formatter {
    /// Whether every message gets `raw`, and not only a line that is not JSON.
    always_raw: bool,
    /// The time that was last written, which a whole burst shares, its second, and how its lines begin.
    moment: Option<SystemTime>,
    second: Option<u64>,
    opening: Vec<u8>,
    /// The tool that was last written, by a name that belongs to one connection, and its field.
    tool: Option<(Arc<str>, Vec<u8>)>,
}

impl Formatter {
    pub fn with_raw() -> Self {
        Self { always_raw: true, ..Self::default() }
    }

    /// Appends a line to `out`. If a large message is returned, that and `}\n` are still to follow.
    pub fn line<'a>(&mut self, record: &'a Record, out: &mut Vec<u8>) -> Option<Cow<'a, str>> {
        let source = &record.source;
        self.timestamp(record.at, out);
        match &record.body {
            Body::Text(kind, text) => {
                field(out, r#","type":"#, kind);
                out.extend_from_slice(source.fields().as_bytes());
                field(out, r#","message":"#, &source.text(text));
            }
            Body::Traffic(traffic) => {
                self.envelope(source, traffic, out);
                let is_json = traffic.message.kind() != Kind::Stray;
                let text = traffic.message.text();
                let text = if is_json { source.json(text) } else { source.text(text) };
                if !is_json {
                    field(out, r#","message":"#, &text);
                } else {
                    out.extend_from_slice(br#","message":"#);
                    if text.len() >= LARGE_BYTES && !self.always_raw {
                        return Some(text);
                    }
                    out.extend_from_slice(text.as_bytes());
                }
                if self.always_raw || !is_json {
                    field(out, r#","raw":"#, &text);
                }
            }
        }
        out.extend_from_slice(b"}\n");
        None
    }

    /// An `error` entry of the log's own, which says that entries are missing here.
    pub fn gap(&mut self, lost: Option<u64>, text: &str) -> Vec<u8> {
        let mut out = Vec::new();
        self.timestamp(SystemTime::now(), &mut out);
        out.extend_from_slice(br#","type":"error","backendCmd":"weir","server":"weir","connection":"""#);
        out.extend(lost.map(|lost| format!(r#","lost":{lost}"#)).unwrap_or_default().bytes());
        field(&mut out, r#","message":"#, text);
        out.extend_from_slice(b"}\n");
        out
    }

    fn timestamp(&mut self, at: SystemTime, out: &mut Vec<u8>) {
        if self.moment.replace(at) != Some(at) {
            let since_epoch = at.duration_since(UNIX_EPOCH).unwrap_or_default();
            if self.second.replace(since_epoch.as_secs()) != self.second {
                let time = Timestamp::try_from(at).unwrap_or_default().strftime("%Y-%m-%dT%H:%M:%S");
                self.opening = format!(r#"{{"timestamp":"{time}.000Z""#).into();
            }
            self.opening.truncate(self.opening.len() - r#".000Z""#.len());
            thousandths(&mut self.opening, since_epoch.subsec_millis());
            self.opening.extend_from_slice(b"Z\"");
        }
        out.extend_from_slice(&self.opening);
    }

    /// The fields between `timestamp` and `message`.
    fn envelope(&mut self, source: &Source, traffic: &Traffic, out: &mut Vec<u8>) {
        let message = &traffic.message;
        out.extend_from_slice(match traffic.direction {
            Direction::ToServer => r#","type":"request","direction":"client→backend""#.as_bytes(),
            Direction::ToClient => r#","type":"response","direction":"backend→client""#.as_bytes(),
        });
        out.extend_from_slice(source.fields().as_bytes());
        match message.id() {
            Some(Id::Number(id)) => {
                out.extend_from_slice(br#","id":"#);
                out.extend_from_slice(itoa::Buffer::new().format(id).as_bytes());
            }
            Some(Id::Json(id)) => {
                out.extend_from_slice(br#","id":"#);
                out.extend_from_slice(source.json(&id).as_bytes());
            }
            None => {}
        }
        let method = traffic.method.as_deref().map_or_else(|| message.method(), Cow::Borrowed);
        if method == weir_proto::mcp::TOOLS_CALL {
            out.extend_from_slice(br#","method":"tools/call""#);
        } else if !method.is_empty() {
            field(out, r#","method":"#, &source.text(&method));
        }
        if let Some(tool) = &traffic.tool {
            self.tool.take_if(|(last, _)| !Arc::ptr_eq(last, tool));
            let (_, written) = self.tool.get_or_insert_with(|| {
                let mut written = Vec::new();
                field(&mut written, r#","tool":"#, &source.text(tool));
                (tool.clone(), written)
            });
            out.extend_from_slice(written);
        }
        if let Some(duration) = traffic.duration {
            out.extend_from_slice(br#","durationMs":"#);
            out.extend_from_slice(itoa::Buffer::new().format(duration.as_millis() as u64).as_bytes());
            thousandths(out, duration.subsec_micros() % 1000);
        }
        if is_failure(message) {
            out.extend_from_slice(br#","failed":true"#);
        }
        out.extend_from_slice(match traffic.handling {
            Handling::Passed => b"",
            Handling::Changed => br#","weir":"changed""#,
            Handling::Answered => br#","weir":"answered""#,
            Handling::ServerSide => br#","side":"server""#,
        });
    }
}

/// Whether a message is an error, or a tool's result that says it is one.
fn is_failure(message: &Message) -> bool {
    static KEY: LazyLock<memchr::memmem::Finder<'_>> =
        LazyLock::new(|| memchr::memmem::Finder::new(r#""isError""#));
    let body = message.body().as_bytes();
    let says_true = |at: usize| {
        let value = body[at + KEY.needle().len()..].trim_ascii_start().strip_prefix(b":");
        value.is_some_and(|value| value.trim_ascii_start().starts_with(b"true"))
    };
    match message.kind() {
        Kind::Error => true,
        Kind::Result => KEY.find_iter(body).any(says_true) && message.get(&["isError"]) == Some("true"),
        _ => false,
    }
}

fn field(out: &mut Vec<u8>, key: &str, text: &str) {
    out.extend_from_slice(key.as_bytes());
    serde_json::to_writer(out, text).expect("a vector takes any string");
}

fn thousandths(out: &mut Vec<u8>, value: u32) {
    let digit = |value: u32| b'0' + (value % 10) as u8;
    out.extend_from_slice(&[b'.', digit(value / 100), digit(value / 10), digit(value)]);
}
