//! One line of a log, as it is read back.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use weir_proto::json;

/// Fields that an entry lacks are empty.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry<'a> {
    #[serde(borrow)]
    pub timestamp: Cow<'a, str>,
    /// `request` (anything to the server), `response` (anything to the client), `stderr`, `info` or `error`.
    #[serde(borrow, rename = "type")]
    pub kind: Cow<'a, str>,
    #[serde(default, borrow)]
    pub backend_cmd: Cow<'a, str>,
    #[serde(default, borrow)]
    pub server: Cow<'a, str>,
    #[serde(default, borrow)]
    pub connection: Cow<'a, str>,
    #[serde(default, borrow)]
    id: Option<&'a RawValue>,
    #[serde(default, borrow)]
    pub method: Cow<'a, str>,
    #[serde(default, borrow)]
    pub tool: Cow<'a, str>,
    pub duration_ms: Option<f64>,
    #[serde(default)]
    pub failed: bool,
    /// `changed` or `answered`.
    #[serde(default, borrow)]
    pub weir: Cow<'a, str>,
    #[serde(default, borrow)]
    side: Cow<'a, str>,
    /// On a gap: how many entries are missing.
    pub lost: Option<u64>,
    #[serde(borrow)]
    message: &'a RawValue,
}

impl<'a> Entry<'a> {
    /// `None` for a line that is torn or is not an entry.
    pub fn parse(line: &'a str) -> Option<Self> {
        serde_json::from_str(line).ok()
    }

    pub fn time(&self) -> Option<Timestamp> {
        self.timestamp.parse().ok()
    }

    /// The JSON text of the message's id.
    pub fn id(&self) -> Option<&'a str> {
        self.id.map(RawValue::get)
    }

    /// The JSON text of the message.
    pub fn message(&self) -> &'a str {
        self.message.get()
    }

    pub fn is_traffic(&self) -> bool {
        self.kind == "request" || self.kind == "response"
    }

    pub fn is_server_side(&self) -> bool {
        self.side == "server"
    }

    /// Whether the message asks for a reply.
    pub fn is_request(&self) -> bool {
        // Only a reply has a duration, and a reply without one has no method either.
        self.id.is_some() && self.duration_ms.is_none() && !self.method.is_empty()
    }

    pub fn is_reply(&self) -> bool {
        self.id.is_some() && !self.is_request()
    }

    /// On the reply that a client got to a tool call: the milliseconds that it waited.
    pub fn answered_call(&self) -> Option<f64> {
        self.duration_ms.filter(|_| !self.tool.is_empty() && !self.is_server_side())
    }

    /// The gist of the message: a call's arguments, a result's text, an error's reason. It may be long.
    pub fn gist(&self) -> Cow<'a, str> {
        let message = self.message();
        let inner = match json::fields(message, ["params", "result", "error"]) {
            [Some(params), ..] if !self.tool.is_empty() => {
                json::get(params, &["arguments"]).unwrap_or_default()
            }
            [Some(params), ..] => params,
            [.., Some(error)] if error != "null" => json::get(error, &["message"]).unwrap_or(error),
            [_, Some(result), _] => first_text(result).unwrap_or(result),
            _ if self.is_traffic() && !self.method.is_empty() => "",
            _ => message,
        };
        json::string(inner).unwrap_or(inner.into())
    }
}

fn first_text(result: &str) -> Option<&str> {
    json::get(json::items(json::get(result, &["content"])?)?.first()?, &["text"])
}
