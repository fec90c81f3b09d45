//! What a client can ask to hear of: streams, resources and log levels.

use weir_proto::{Id, Message, mcp};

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
