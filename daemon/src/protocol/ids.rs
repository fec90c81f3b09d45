//! Request ids that cannot be taken for anybody else's.

use std::collections::HashMap;

use weir_proto::{Id, Message, mcp};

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

/// Servers' requests that a client has yet to answer. The client sees each under a new id, because two
/// servers, or two runs of one, use the same ones. `Asker` tells the servers apart.
#[derive(Default)]
pub struct Questions<Asker> {
    ids: OwnIds,
    /// By the id that the client has: the asker, and its own id and progress token.
    open: HashMap<Id, (Asker, Id, Option<String>)>,
}

impl<Asker: Copy + PartialEq> Questions<Asker> {
    /// A server's request as the client is to see it.
    pub fn ask(&mut self, asker: Asker, own: Id, question: &Message) -> Message {
        const TOKEN: [&str; 2] = ["_meta", "progressToken"];
        let (id, token) = (self.ids.issue(), question.get(&TOKEN));
        self.open.insert(id.clone(), (asker, own, token.map(str::to_owned)));
        let question = question.with_id(&id);
        if token.is_some() { question.with(&TOKEN, &id.to_string()) } else { question }
    }

    /// A client's reply, or its progress towards one, as the server is to see it, unless nobody waits for it.
    pub fn answer(&mut self, message: &Message) -> Option<(Asker, Message)> {
        if let Some(id) = message.reply_id() {
            return self.open.remove(&id).map(|(asker, own, _)| (asker, message.with_id(&own)));
        }
        let (asker, _, token) = self.open.get(&Id::parse(message.get(&["progressToken"])?))?;
        Some((*asker, message.with(&["progressToken"], token.as_ref()?)))
    }

    /// A server's cancellation as the client is to see it, if it takes back an open question.
    pub fn withdraw(&mut self, asker: Asker, cancellation: &Message) -> Option<Message> {
        let own = mcp::cancelled_id(cancellation)?;
        let (id, _) = self.open.extract_if(|_, open| open.0 == asker && open.1 == own).next()?;
        Some(cancellation.with(&["requestId"], &id.to_string()))
    }
}
