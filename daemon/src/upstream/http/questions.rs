//! The ids of a server's own requests. Each session counts them from the start, so after a renewal they
//! get a prefix: the client's late answer to the old session must not pass for one to the new.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weir_proto::{Id, Message, json, mcp};

#[derive(Default)]
pub struct Questions {
    renewals: AtomicU64,
}

impl Questions {
    pub fn start_anew(&self) {
        self.renewals.fetch_add(1, Relaxed);
    }

    fn prefix(&self) -> Option<String> {
        Some(self.renewals.load(Relaxed))
            .filter(|count| *count > 0)
            .map(|count| format!("weir-session-{count}:"))
    }

    /// A server's request or notification as the client is to see it.
    pub fn for_client(&self, message: Message) -> Message {
        let Some(prefix) = self.prefix() else { return message };
        let renamed = |id| Id::string(&format!("{prefix}{id}"));
        match (message.request_id(), mcp::cancelled_id(&message)) {
            (Some(id), _) => message.with_id(&renamed(id)),
            (_, Some(id)) => message.with(&["requestId"], &renamed(id).to_string()),
            _ => message,
        }
    }

    /// A client's reply as the server is to see it, unless it answers a session that has ended.
    pub fn for_server(&self, reply: Message) -> Option<Message> {
        let Some(prefix) = self.prefix() else { return Some(reply) };
        let id = reply.id()?.to_string();
        let name = json::string(&id)?;
        name.strip_prefix(&prefix).filter(|own| json::is_valid(own)).map(|own| reply.with_id(&Id::parse(own)))
    }
}
