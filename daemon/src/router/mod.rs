//! Routing: ids, handshakes, sharing, and several servers as one.
//!
//! Everything here is a synchronous state machine. It is handed a message and the time, and it returns
//! what to do. It owns no socket, process or clock, so every race is an ordinary unit test.
//!
//! Each keeps one promise: a request gets exactly one answer, its own, unless it was cancelled, and a
//! request that may have reached a server is never sent again.

mod bridge;
pub mod merge;
pub mod pool;

use weir_proto::{Id, Message, mcp};

/// A result that starts a task is far smaller than this, so larger ones are not searched for one.
const TASK_RESULT_BYTES: usize = 4096;

/// Names the requests that one part of Weir sends beside a client's, so that the two cannot collide,
/// not even when the client is another Weir.
#[derive(Debug)]
pub struct OwnIds {
    prefix: String,
    issued: u64,
}

impl Default for OwnIds {
    fn default() -> Self {
        Self { prefix: format!("\"weir-{}-", crate::random::hex(4)), issued: 0 }
    }
}

impl OwnIds {
    pub fn issue(&mut self) -> Id {
        self.issued += 1;
        Id::Json(format!("{}{}\"", self.prefix, self.issued).into())
    }

    pub fn owns(&self, id: &Id) -> bool {
        matches!(id, Id::Json(text) if text.starts_with(&self.prefix))
    }
}

/// An error for a request that could not be served through no fault of its sender.
pub fn failure(id: &Id, reason: &str) -> Message {
    Message::error(id, mcp::code::INTERNAL_ERROR, reason)
}

/// The text of an error reply.
pub fn reason_of(error: &Message) -> String {
    error.get_str(&["message"]).map_or_else(|| error.body().to_owned(), Into::into)
}

/// The stream that a message belongs to, in the stateless era.
pub fn stream_of(message: &Message) -> Option<Id> {
    message.get(&["_meta", mcp::meta::SUBSCRIPTION]).map(Id::parse)
}

/// A message as part of the stream that the request `stream` opened.
pub fn on_stream(message: &Message, stream: &Id) -> Message {
    message.with(&["_meta", mcp::meta::SUBSCRIPTION], &stream.to_string())
}

/// The first message of a stream, which says what part of its filter is honoured.
pub fn acknowledgement(stream: &Id, filter: &str) -> Message {
    on_stream(
        &Message::notification(mcp::LISTEN_ACKNOWLEDGED, &format!(r#"{{"notifications":{filter}}}"#)),
        stream,
    )
}

/// The resources that a `subscriptions/listen` request asks to hear of.
pub fn watched_resources(listen: &Message) -> Vec<String> {
    let uris = listen.get(&["notifications", "resourceSubscriptions"]);
    uris.and_then(|uris| serde_json::from_str(uris).ok()).unwrap_or_default()
}

/// The `params` that name one resource.
pub fn uri_params(uri: &str) -> String {
    format!(r#"{{"uri":{}}}"#, weir_proto::json::encode(uri))
}

/// Log levels from the least severe to the most.
pub const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// The severity of the level that `path` leads to, as an index into [`LOG_LEVELS`].
pub fn severity(message: &Message, path: &[&str]) -> Option<usize> {
    let level = message.get_str(path)?;
    LOG_LEVELS.iter().position(|known| *known == level)
}

/// Whether an update of the resource `uri` concerns a subscription to `watched`, which includes its parts.
pub fn covers(watched: &str, uri: &str) -> bool {
    uri.strip_prefix(watched)
        .is_some_and(|rest| rest.is_empty() || watched.ends_with('/') || rest.starts_with(['/', '#', '?']))
}
