//! The names and numbers of the MCP specification that more than one part of Weir needs.

use std::borrow::Cow;

use crate::{Id, Message, json};

/// The stateless revision.
pub const MODERN_VERSION: &str = "2026-07-28";
/// The revisions that open with `initialize`, newest first.
pub const LEGACY_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub const INITIALIZE: &str = "initialize";
pub const INITIALIZED: &str = "notifications/initialized";
pub const DISCOVER: &str = "server/discover";
pub const PING: &str = "ping";
pub const TOOLS_LIST: &str = "tools/list";
pub const TOOLS_CALL: &str = "tools/call";
pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
pub const PROMPTS_GET: &str = "prompts/get";
pub const RESOURCES_READ: &str = "resources/read";
pub const SUBSCRIBE: &str = "resources/subscribe";
pub const UNSUBSCRIBE: &str = "resources/unsubscribe";
pub const RESOURCE_UPDATED: &str = "notifications/resources/updated";
pub const LISTEN: &str = "subscriptions/listen";
pub const LISTEN_ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
pub const SET_LEVEL: &str = "logging/setLevel";
pub const LOG_MESSAGE: &str = "notifications/message";
pub const CANCELLED: &str = "notifications/cancelled";
pub const PROGRESS: &str = "notifications/progress";
pub const ROOTS_LIST: &str = "roots/list";
pub const ROOTS_CHANGED: &str = "notifications/roots/list_changed";

/// Keys of `_meta`.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
}

/// JSON-RPC error codes.
pub mod code {
    pub const PARSE_ERROR: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const METHOD_NOT_FOUND: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL_ERROR: i32 = -32603;
    pub const UNSUPPORTED_VERSION: i32 = -32022;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Era {
    /// A session that opens with `initialize`.
    Legacy,
    /// Stateless: each request says who is asking.
    Modern,
}

impl Era {
    pub fn of(request: &Message) -> Self {
        if request.get(&["_meta", meta::VERSION]).is_some() { Self::Modern } else { Self::Legacy }
    }

    /// The method that opens a conversation.
    pub fn opening(self) -> &'static str {
        match self {
            Self::Legacy => INITIALIZE,
            Self::Modern => DISCOVER,
        }
    }

    /// A `result` that Weir wrote, with what the era requires of it.
    pub fn complete(self, result: &str) -> Cow<'_, str> {
        match self {
            Self::Legacy => result.into(),
            Self::Modern => json::set(result, &["resultType"], "\"complete\"").into(),
        }
    }
}

/// The id of the request that a message cancels, if it is a cancellation.
pub fn cancelled_id(message: &Message) -> Option<Id> {
    if message.method() == CANCELLED { message.get(&["requestId"]).map(Id::parse) } else { None }
}

pub fn cancellation(id: &Id, reason: &str) -> Message {
    Message::notification(CANCELLED, &format!(r#"{{"requestId":{id},"reason":{}}}"#, json::encode(reason)))
}
