//! The traffic log.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use weir_proto::{Home, Message};

use crate::launch::Context;
use crate::mask::Masker;

/// The `[log]` table of `config.toml`.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToServer,
    ToClient,
}

/// Where a message was seen, and what Weir did to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    /// The client sent or received it, and the server saw the same.
    Passed,
    /// The client sent or received it, and the server saw something else.
    Changed,
    /// The client sent or received it, and Weir stood in for the server.
    Answered,
    /// The server sent or received it, and the client saw something else or nothing.
    ServerSide,
}

/// One message to log.
pub struct Traffic {
    pub direction: Direction,
    pub handling: Handling,
    pub message: Message,
    /// On a reply: the method of its request. Other messages carry their own.
    pub method: Option<Arc<str>>,
    /// On a tool call and its reply: the tool's name.
    pub tool: Option<Arc<str>>,
    /// On a reply: the time since its request.
    pub duration: Option<Duration>,
}

/// The log of one process: the daemon, or a standalone connection beside it.
pub struct TrafficLog {}

impl TrafficLog {
    pub fn open(_home: &Home, _settings: &LogSettings) -> Self {
        Self {}
    }

    /// The log of one connection, set up by the `WEIR_LOG_*` and `TUMIKI_LOG_*` variables in `context`.
    pub fn connection(
        &self,
        _id: &str,
        _context: &Context,
        _masker: Arc<Masker>,
    ) -> anyhow::Result<ConnectionLog> {
        Ok(ConnectionLog {})
    }

    /// Waits until all that was recorded is on disk, or the disk has proved to be stalled.
    pub async fn flush(&self) {}
}

pub struct ConnectionLog {}

impl ConnectionLog {
    /// Records entries under one server's name.
    pub fn server(&self, _name: &str, _backend_cmd: &str) -> ServerLog {
        ServerLog {}
    }

    /// Whether the connection should read no more traffic until the writer has caught up.
    pub fn is_behind(&self) -> bool {
        false
    }

    /// Waits until the log is not behind. A stalled disk ends the wait and costs entries instead.
    pub async fn caught_up(&self) {}

    /// As [`TrafficLog::flush`], for this connection's entries.
    pub async fn flush(&self) {}
}

/// None of these methods waits or does I/O.
pub struct ServerLog {}

impl ServerLog {
    pub fn traffic(&self, _traffic: Traffic) {}

    /// Takes stderr in any chunks and logs it by lines. The rest of a last line is logged on drop.
    pub fn stderr(&mut self, _chunk: &Bytes) {}

    pub fn info(&self, _text: &str) {}

    pub fn error(&self, _text: &str) {}
}
