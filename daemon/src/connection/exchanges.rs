//! The unanswered requests between two parties, so that a reply can be told its method, tool and duration.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use weir_proto::{Id, Message, mcp};

use crate::log::Direction;

/// Beyond this many, requests pass but are no longer followed.
const MAX_OPEN: usize = 100_000;
/// How many method and tool names are kept for reuse, which spares two allocations a call.
const RECENT_NAMES: usize = 8;

#[derive(Clone)]
pub struct Exchange {
    pub started: Instant,
    pub method: Arc<str>,
    pub tool: Option<Arc<str>>,
    /// The server that the request went to, if that was known at once.
    pub server: Option<usize>,
}

#[derive(Default)]
pub struct Exchanges {
    /// By the direction of the request and its id, with any later requests that reused that id.
    open: FxHashMap<(bool, Id), (Exchange, VecDeque<Exchange>)>,
    /// How many of the client's requests are open, streams aside.
    owed: usize,
    names: VecDeque<Arc<str>>,
}

impl Exchanges {
    /// Follows one message. Returns the exchange that it opens or closes.
    pub fn observe(
        &mut self,
        direction: Direction,
        message: &Message,
        server: Option<usize>,
        now: Instant,
    ) -> Option<Exchange> {
        let is_clients = direction == Direction::ToServer;
        let Some(id) = message.id() else {
            if let Some(id) = mcp::cancelled_id(message) {
                self.close(is_clients, id);
            }
            return None;
        };
        if message.is_reply() {
            return self.close(!is_clients, id);
        }
        let method = message.method();
        if method == mcp::INITIALIZE {
            // A client that falls back no longer waits for its probe, which the server may never answer.
            let probes = self.open.iter().filter(|(_, (exchange, _))| *exchange.method == *mcp::DISCOVER);
            probes
                .map(|(key, _)| key.clone())
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|(is_clients, id)| _ = self.close(is_clients, id));
        }
        let tool =
            (method == mcp::TOOLS_CALL).then(|| called_tool(message)).flatten().map(|name| self.name(&name));
        let exchange = Exchange { started: now, method: self.name(&method), tool, server };
        if self.open.len() < MAX_OPEN {
            self.owed += usize::from(is_clients && method != mcp::LISTEN);
            match self.open.entry((is_clients, id)) {
                Entry::Vacant(vacant) => _ = vacant.insert((exchange.clone(), VecDeque::new())),
                Entry::Occupied(mut reused) => reused.get_mut().1.push_back(exchange.clone()),
            }
        }
        Some(exchange)
    }

    /// Whether the client waits for an answer.
    pub fn is_owing(&self) -> bool {
        self.owed > 0
    }

    /// The ids of the client's open requests, streams aside.
    pub fn owed(&self) -> Vec<Id> {
        let owed = self
            .open
            .iter()
            .filter(|((is_clients, _), (exchange, _))| *is_clients && *exchange.method != *mcp::LISTEN);
        owed.flat_map(|((_, id), (_, later))| std::iter::repeat_n(id.clone(), 1 + later.len())).collect()
    }

    fn close(&mut self, is_clients: bool, id: Id) -> Option<Exchange> {
        let (key, (exchange, mut later)) = self.open.remove_entry(&(is_clients, id))?;
        if let Some(next) = later.pop_front() {
            self.open.insert(key, (next, later));
        }
        self.owed -= usize::from(is_clients && *exchange.method != *mcp::LISTEN);
        Some(exchange)
    }

    fn name(&mut self, text: &str) -> Arc<str> {
        self.names.iter().find(|name| ***name == *text).cloned().unwrap_or_else(|| {
            self.names.truncate(RECENT_NAMES - 1);
            self.names.push_front(text.into());
            self.names[0].clone()
        })
    }
}

/// The tool that a call is for, seen through the helpers that call others.
fn called_tool(call: &Message) -> Option<Cow<'_, str>> {
    let name = call.get_str(&["name"])?;
    let is_relay = matches!(&*name, "call_tool" | "call_read_tool");
    is_relay.then(|| call.get_str(&["arguments", "name"])).flatten().or(Some(name))
}
