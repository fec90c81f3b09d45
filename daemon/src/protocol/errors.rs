//! Error replies: those that Weir writes in a peer's place, and reading a peer's own.

use weir_proto::{Id, Kind, Message, json, mcp};

/// An error for a request that could not be served through no fault of its sender.
pub fn failure(id: &Id, reason: &str) -> Message {
    Message::error(id, mcp::code::INTERNAL_ERROR, reason)
}

/// The text of an error reply.
pub fn reason_of(error: &Message) -> String {
    error.get_str(&["message"]).map_or_else(|| error.body().to_owned(), Into::into)
}

/// The `params` of the elicitations that a session server's error says must come before the request.
pub fn required_elicitations(reply: &Message) -> Vec<&str> {
    let is_such = reply.kind() == Kind::Error && reply.get(&["code"]) == Some("-32042");
    is_such.then(|| json::items(reply.get(&["data", "elicitations"])?)).flatten().unwrap_or_default()
}

/// Who must be told, and what, in place of a message that cannot be passed on.
pub enum Refusal {
    /// It was a request, so its sender gets this error.
    ToSender(Message),
    /// It was a reply, so its receiver gets this error instead.
    ToReceiver(Message),
    /// Nobody waits for it.
    Silence,
}

impl Refusal {
    pub fn oversize(skeleton: &Message) -> Self {
        Self::of(
            skeleton,
            mcp::code::INVALID_REQUEST,
            "is larger than 128 MiB, the most that Weir passes. Ask for less at a time",
        )
    }

    pub fn broken(line: &Message) -> Self {
        Self::of(&line.skeleton(), mcp::code::PARSE_ERROR, "is not valid JSON. `weir logs` shows it")
    }

    fn of(skeleton: &Message, code: i32, fault: &str) -> Self {
        match (skeleton.request_id(), skeleton.reply_id()) {
            (Some(id), _) => Self::ToSender(Message::error(
                &id,
                code,
                &format!("This request was not delivered: it {fault}."),
            )),
            (_, Some(id)) => {
                let reason = format!("The request was served, but its answer {fault}.");
                Self::ToReceiver(failure(&id, &reason))
            }
            _ => Self::Silence,
        }
    }
}
