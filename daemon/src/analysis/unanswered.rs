//! Finds the requests that have no reply.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_proto::{Id, json, mcp};

use crate::ledger::report::Scope;
use crate::log::{Cursor, Filter, Found, LogReader};

const SHOWN: usize = 50;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Unanswered {
    pub cursor: String,
    pub timestamp: String,
    pub server: String,
    pub method: String,
    pub tool: String,
    /// Whether its sender gave up on it.
    pub cancelled: bool,
}

#[derive(Default)]
pub struct Pending {
    /// By a hash of the connection, the asker and the id: where the request is, and whether it was cancelled.
    requests: HashMap<u64, (Cursor, bool)>,
}

impl Pending {
    pub fn add(&mut self, Found { entry, cursor, .. }: &Found<'_>, scope: &Scope) {
        let to_server = entry.kind == "request";
        let key = |client_asked: bool, id: &str| {
            self.requests.hasher().hash_one((&entry.connection, client_asked, Id::parse(id)))
        };
        match entry.id() {
            Some(id) if entry.is_reply() => _ = self.requests.remove(&key(!to_server, id)),
            // A subscription stays open by design, and an older server may ignore the probe.
            Some(_) if [mcp::LISTEN, mcp::DISCOVER].contains(&&*entry.method) => {}
            Some(id) if scope.has_server(&entry.server) => {
                self.requests.insert(key(to_server, id), (*cursor, false));
            }
            None if entry.method == mcp::CANCELLED => {
                let key = json::get(entry.message(), &["params", "requestId"]).map(|id| key(to_server, id));
                if let Some((_, cancelled)) = key.and_then(|key| self.requests.get_mut(&key)) {
                    *cancelled = true;
                }
            }
            _ => {}
        }
    }

    /// How many there are, and the newest, newest first.
    pub fn finish(self, log: &LogReader) -> io::Result<(u64, Vec<Unanswered>)> {
        let mut requests: Vec<_> = self.requests.into_values().collect();
        requests.sort_unstable();
        let mut shown = Vec::new();
        for &(cursor, cancelled) in requests.iter().rev().take(SHOWN) {
            log.forward(cursor, &Filter::default(), |found| {
                let entry = &found.entry;
                let [timestamp, server, method, tool] =
                    [&entry.timestamp, &entry.server, &entry.method, &entry.tool].map(ToString::to_string);
                // Its segment may have been rotated away meanwhile.
                if found.cursor == cursor {
                    shown.push(Unanswered {
                        cursor: cursor.to_string(),
                        timestamp,
                        server,
                        method,
                        tool,
                        cancelled,
                    });
                }
                ControlFlow::Break(())
            })?;
        }
        Ok((requests.len() as u64, shown))
    }
}
