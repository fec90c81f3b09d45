//! Subscriptions at a stateless server: one stream for its lists, and one for each watched resource.

use std::collections::HashMap;

use weir_proto::mcp::{self, meta};
use weir_proto::{Id, Kind, Message, json};

use super::Crossing;
use crate::protocol::{Introduction, ListKind, OwnIds, stream_of, watched_resources, without_meta};

pub struct Watch {
    client: Introduction,
    ids: OwnIds,
    /// The filter of the lists' stream.
    lists: String,
    /// The open streams, by their resource.
    streams: HashMap<Option<String>, Id>,
    /// Those that the server has ended. They are opened again before the next request.
    down: Vec<Option<String>>,
    /// The `resources/subscribe` requests that wait for their stream to be acknowledged.
    subscribing: HashMap<Id, Id>,
}

impl Watch {
    pub fn open(client: Introduction, capabilities: &str, out: &mut Crossing) -> Self {
        let mut filter = json::Object::default();
        for names in ListKind::ALL.map(ListKind::names) {
            if json::get(capabilities, &[names.capability]).is_some() {
                filter.set(names.filter, "true");
            }
        }
        let (ids, streams, down, subscribing) = Default::default();
        let mut watch = Self { client, ids, lists: filter.to_string(), streams, down, subscribing };
        if !filter.is_empty() {
            watch.listen(None, out);
        }
        watch
    }

    fn listen(&mut self, uri: Option<String>, out: &mut Crossing) -> Id {
        let watching = |uri| format!(r#"{{"resourceSubscriptions":[{}]}}"#, json::encode(uri));
        let (id, filter) = (self.ids.issue(), uri.as_ref().map_or_else(|| self.lists.clone(), watching));
        let params = self.client.sign(&format!(r#"{{"notifications":{filter}}}"#));
        out.to_server.push(Message::request(&id, mcp::LISTEN, &params));
        self.streams.insert(uri, id.clone());
        id
    }

    /// Serves `resources/subscribe` and `resources/unsubscribe`. Says whether the message was one of them.
    pub fn takes_from_client(&mut self, message: &Message, out: &mut Crossing) -> bool {
        let method = message.method();
        if message.kind() == Kind::Request {
            std::mem::take(&mut self.down).into_iter().for_each(|uri| _ = self.listen(uri, out));
        }
        let Some(id) =
            message.request_id().filter(|_| method == mcp::SUBSCRIBE || method == mcp::UNSUBSCRIBE)
        else {
            return false;
        };
        let uri = Some(message.get_str(&["uri"]).unwrap_or_default().into_owned());
        if let Some(stream) = self.streams.remove(&uri) {
            out.to_server.push(mcp::cancellation(&stream, "the subscription has ended"));
            out.to_client
                .extend(self.subscribing.remove(&stream).map(|earlier| Message::result(&earlier, "{}")));
        }
        if method == mcp::SUBSCRIBE {
            let stream = self.listen(uri, out);
            self.subscribing.insert(stream, id);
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
        let subscriber = self.subscribing.remove(&stream);
        let is_refused = subscriber.is_some() && watched_resources(&message).is_empty();
        if ended.is_some() || is_refused {
            let may_return = !is_refused && message.get(&["code"]) != Some("-32601");
            let uris = self.streams.extract_if(|_, open| *open == stream).map(|(uri, _)| uri);
            self.down.extend(uris.filter(|_| may_return));
            out.to_server.extend(ended.is_none().then(|| mcp::cancellation(&stream, "it is of no use")));
        }
        out.to_client.extend(subscriber.map(|subscriber| match message.kind() {
            Kind::Error => message.with_id(&subscriber),
            _ if is_refused => Message::error(
                &subscriber,
                mcp::code::METHOD_NOT_FOUND,
                "The server does not report changes of this resource.",
            ),
            _ => Message::result(&subscriber, "{}"),
        }));
        None
    }
}
