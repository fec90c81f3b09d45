//! Subscriptions at a stateless server: one stream for its lists, and one for each watched resource.

use std::collections::HashMap;

use weir_proto::mcp::{self, meta};
use weir_proto::{Id, Kind, Message, json};

use super::Crossing;
use crate::protocol::{Introduction, ListKind, OwnIds, stream_of, without_meta};

pub struct Watch {
    client: Introduction,
    ids: OwnIds,
    resources: HashMap<String, Id>,
    /// The `resources/subscribe` requests that wait for their stream to be acknowledged.
    subscribing: HashMap<Id, Id>,
}

impl Watch {
    pub fn open(client: Introduction, capabilities: &str, out: &mut Crossing) -> Self {
        let mut watch =
            Self { client, ids: OwnIds::default(), resources: HashMap::new(), subscribing: HashMap::new() };
        let mut filter = json::Object::default();
        for names in ListKind::ALL.map(ListKind::names) {
            if json::get(capabilities, &[names.capability]).is_some() {
                filter.set(names.filter, "true");
            }
        }
        if !filter.is_empty() {
            watch.listen(&filter.to_string(), out);
        }
        watch
    }

    fn listen(&mut self, filter: &str, out: &mut Crossing) -> Id {
        let id = self.ids.issue();
        out.to_server.push(Message::request(
            &id,
            mcp::LISTEN,
            &self.client.sign(&format!(r#"{{"notifications":{filter}}}"#)),
        ));
        id
    }

    /// Serves `resources/subscribe` and `resources/unsubscribe`. Says whether the message was one of them.
    pub fn takes_from_client(&mut self, message: &Message, out: &mut Crossing) -> bool {
        let method = message.method();
        let Some(id) =
            message.request_id().filter(|_| method == mcp::SUBSCRIBE || method == mcp::UNSUBSCRIBE)
        else {
            return false;
        };
        let uri = message.get_str(&["uri"]).unwrap_or_default().into_owned();
        if let Some(stream) = self.resources.remove(&uri) {
            out.to_server.push(mcp::cancellation(&stream, "the subscription has ended"));
            out.to_client
                .extend(self.subscribing.remove(&stream).map(|earlier| Message::result(&earlier, "{}")));
        }
        if method == mcp::SUBSCRIBE {
            let stream =
                self.listen(&format!(r#"{{"resourceSubscriptions":[{}]}}"#, json::encode(&uri)), out);
            self.subscribing.insert(stream.clone(), id);
            self.resources.insert(uri, stream);
        } else {
            out.to_client.push(Message::result(&id, "{}"));
        }
        true
    }

    /// What is left of a server's message once the streams' own bookkeeping is taken out.
    pub fn filter_from_server(&mut self, message: Message, out: &mut Crossing) -> Option<Message> {
        let ended = message.reply_id().or_else(|| mcp::cancelled_id(&message)).filter(|id| self.ids.owns(id));
        let Some(stream) = ended.clone().or_else(|| stream_of(&message).filter(|_| !message.is_reply()))
        else {
            return Some(message);
        };
        if ended.is_none() && message.method() != mcp::LISTEN_ACKNOWLEDGED {
            return Some(message.with_body(&without_meta(message.body(), &[meta::SUBSCRIPTION])));
        }
        out.to_client.extend(self.subscribing.remove(&stream).map(|subscriber| match message.kind() {
            Kind::Error => message.with_id(&subscriber),
            _ => Message::result(&subscriber, "{}"),
        }));
        None
    }
}
