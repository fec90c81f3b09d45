//! What the shim remembers of the conversation: the unanswered ids, and the messages whose effect lasts.

use std::mem::take;

use rustc_hash::FxHashMap;
use weir_proto::{Id, Kind, Message, mcp};

use crate::listings::Listings;

#[derive(Default)]
pub struct Memory {
    /// How many unanswered requests have each id.
    pending: FxHashMap<Id, usize>,
    /// The handshake and subscriptions, in the order in which they were sent.
    standing: Vec<Message>,
    /// The open streams that the client has had the first message of.
    acknowledged: Vec<Id>,
    pub listings: Listings,
}

impl Memory {
    pub fn sending(&mut self, message: &Message) {
        if message.kind() == Kind::Batch {
            return message.members().iter().for_each(|member| self.sending(member));
        }
        let method = message.method();
        if method == mcp::INITIALIZE {
            // The client no longer waits for its probe, which the server may never answer.
            let probe = self.standing.iter().find(|earlier| earlier.method() == mcp::DISCOVER);
            probe.and_then(Message::id).iter().for_each(|id| self.answered(id));
        }
        if let Some(id) = message.request_id() {
            *self.pending.entry(id).or_default() += 1;
            self.listings.sending(message);
        }
        match &*method {
            method @ (mcp::INITIALIZE | mcp::INITIALIZED | mcp::DISCOVER | mcp::SET_LEVEL) => {
                self.standing.retain(|earlier| earlier.method() != method);
                self.standing.push(message.detached());
            }
            method @ (mcp::SUBSCRIBE | mcp::UNSUBSCRIBE) => {
                let uri = message.get_str(&["uri"]);
                self.standing
                    .retain(|earlier| earlier.method() != mcp::SUBSCRIBE || earlier.get_str(&["uri"]) != uri);
                self.standing.extend((method == mcp::SUBSCRIBE).then(|| message.detached()));
            }
            mcp::LISTEN => self.standing.push(message.detached()),
            mcp::CANCELLED => mcp::cancelled_id(message).iter().for_each(|id| self.answered(id)),
            _ => {}
        }
    }

    /// Takes back [`Self::sending`], for a message that will be sent on the next connection.
    pub fn never_sent(&mut self, message: &Message) {
        message.members().iter().for_each(|member| self.never_sent(member));
        if let Some(id) = message.request_id() {
            self.answered(&id);
        }
        self.standing.retain(|earlier| earlier.text() != message.text());
    }

    pub fn received(&mut self, message: &Message) {
        message.members().iter().filter_map(Message::reply_id).for_each(|id| self.answered(&id));
        match mcp::cancelled_id(message) {
            // Any other id is that of a request of the server's own.
            Some(id) if self.acknowledged.contains(&id) => self.answered(&id),
            Some(_) => {}
            None => self.acknowledged.extend(message.get(&["_meta", mcp::meta::SUBSCRIPTION]).map(Id::parse)),
        }
    }

    pub fn replied(&mut self, id: &Id, line: &bytes::Bytes) {
        self.listings.settle(id, Some(line));
        self.answered(id);
    }

    fn answered(&mut self, id: &Id) {
        self.listings.settle(id, None);
        self.acknowledged.retain(|stream| stream != id);
        if let Some(count @ 2..) = self.pending.remove(id) {
            self.pending.insert(id.clone(), count - 1);
        }
        // A probe leaves nothing behind, and a stream lasts only until it is answered.
        self.standing.retain(|request| {
            !matches!(&*request.method(), mcp::LISTEN | mcp::DISCOVER) || request.id().as_ref() != Some(id)
        });
    }

    /// Returns the unanswered openings of sessions and streams, which are safe to send again, and an error for every other
    /// unanswered request. Streams stay open, as they are replayed.
    pub fn connection_lost(&mut self, cause: &str) -> (Vec<Message>, Vec<Message>) {
        let mut lost = take(&mut self.pending);
        let initialized = self.standing.iter().any(|message| message.method() == mcp::INITIALIZED);
        let unanswered_opening = |request: &mut Message| {
            let is_opening = |id: &Id| match &*request.method() {
                mcp::DISCOVER => true,
                mcp::INITIALIZE => !initialized,
                mcp::LISTEN => !self.acknowledged.contains(id),
                _ => false,
            };
            request.id().is_some_and(|id| is_opening(&id) && lost.remove(&id).is_some())
        };
        let openings = self.standing.extract_if(.., unanswered_opening).collect();
        let streams = self.standing.iter().filter(|request| request.method() == mcp::LISTEN);
        self.pending.extend(streams.filter_map(|stream| lost.remove_entry(&stream.id()?)));
        let reason = format!(
            "{cause} before this request was answered, so its outcome is unknown. \
             It was not repeated: check whether it took effect before you send it again."
        );
        let mut ids: Vec<Id> =
            lost.into_iter().flat_map(|(id, count)| std::iter::repeat_n(id, count)).collect();
        ids.sort();
        (openings, ids.iter().map(|id| Message::error(id, mcp::code::INTERNAL_ERROR, &reason)).collect())
    }

    pub fn replay(&self) -> Vec<String> {
        self.standing.iter().map(|message| message.text().to_owned()).collect()
    }
}
