//! The requests that await a reply, and the one way by which a server's messages reach the port. A reply
//! may come on any stream; whichever comes first settles its request, and a later one is only logged.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;
use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message};

use super::questions::Questions;
use super::tools::{self, MarkedArguments};
use crate::log::Direction;
use crate::queue;
use crate::upstream::Event;

pub struct Pending {
    pub events: queue::Sender<Event>,
    pub marked: MarkedArguments,
    pub questions: Questions,
    /// A list for each id, since a careless client may use one twice.
    waiters: Mutex<HashMap<Id, Vec<Waiter>>>,
    serials: AtomicU64,
}

struct Waiter {
    serial: u64,
    era: Era,
    /// Whether Weir asked, not the client.
    hidden: bool,
    is_listen: bool,
    is_stateless_list: bool,
    reply: oneshot::Sender<Message>,
}

/// A request on its way. Dropping it gives up on the reply.
pub struct Call {
    pub request: Message,
    pub id: Id,
    pub era: Era,
    serial: u64,
    pending: Arc<Pending>,
}

impl Drop for Call {
    fn drop(&mut self) {
        self.pending.take(&self.id, |waiter| waiter.serial == self.serial);
    }
}

/// Yields the reply, or fails if the request was cancelled.
pub type Reply = oneshot::Receiver<Message>;

impl Pending {
    pub fn new(events: queue::Sender<Event>) -> Arc<Self> {
        Arc::new(Self {
            events,
            marked: Default::default(),
            questions: Default::default(),
            waiters: Mutex::default(),
            serials: 0.into(),
        })
    }

    /// Registers a request of the client's.
    pub fn expect(self: &Arc<Self>, id: Id, request: Message) -> (Call, Reply) {
        self.register(id, request, false)
    }

    /// Registers a request of Weir's own, which the client will know nothing of.
    pub fn expect_aside(self: &Arc<Self>, method: &str, params: &str) -> (Call, Reply) {
        let id = Id::string(&format!("weir-{}", crate::random::hex(8)));
        let request = Message::request(&id, method, params);
        self.events.send(Event::Aside(Direction::ToServer, request.clone()));
        self.register(id, request, true)
    }

    fn register(self: &Arc<Self>, id: Id, request: Message, hidden: bool) -> (Call, Reply) {
        let (reply, receiver) = oneshot::channel();
        let (serial, era) = (self.serials.fetch_add(1, Relaxed), Era::of(&request));
        let (is_listen, is_stateless_list) =
            (request.method() == mcp::LISTEN, tools::is_stateless_list(&request));
        let waiter = Waiter { serial, era, hidden, is_listen, is_stateless_list, reply };
        self.waiters.lock().unwrap().entry(id.clone()).or_default().push(waiter);
        (Call { request, id, era, serial, pending: self.clone() }, receiver)
    }

    /// Stops waiting for a reply. Returns the request's era if it was still open.
    pub fn cancel(&self, id: &Id) -> Option<Era> {
        self.take(id, |waiter| !waiter.hidden).map(|waiter| waiter.era)
    }

    pub fn cancel_listens(&self) {
        self.waiters.lock().unwrap().values_mut().for_each(|list| list.retain(|waiter| !waiter.is_listen));
    }

    /// Passes on what the server sent, in answer to `call` or on a stream of its own. Returns whether
    /// that settled `call`.
    pub fn deliver(&self, message: Message, call: Option<&Call>) -> bool {
        match message.kind() {
            Kind::Request | Kind::Notification => {
                self.events.send(Event::Message(self.questions.for_client(message)))
            }
            Kind::Batch => {
                let members = message.members().into_iter().filter(|member| member.kind() != Kind::Batch);
                return members.filter(|member| self.deliver(member.clone(), call)).count() > 0;
            }
            Kind::Result | Kind::Error => match (message.id(), call) {
                (Some(id), Some(call)) if id == call.id => return self.settle(call, message),
                // A server that could not read the request does not know its id.
                (None, Some(call)) => return self.settle(call, message.with_id(&call.id)),
                (id, _) => self.hand_over(id.and_then(|id| self.take(&id, |_| true)), message),
            },
            Kind::OtherJson | Kind::Stray => self.events.send(Event::Aside(Direction::ToClient, message)),
        }
        false
    }

    fn settle(&self, call: &Call, reply: Message) -> bool {
        self.hand_over(self.take(&call.id, |waiter| waiter.serial == call.serial), reply);
        true
    }

    fn hand_over(&self, waiter: Option<Waiter>, mut reply: Message) {
        let Some(waiter) = waiter else { return self.events.send(Event::Aside(Direction::ToClient, reply)) };
        if waiter.is_stateless_list {
            reply = self.marked.learn(reply, |warning| self.events.send(Event::Error(warning)));
        }
        self.events.send(match waiter.hidden {
            true => Event::Aside(Direction::ToClient, reply.clone()),
            false => Event::Message(reply.clone()),
        });
        let _ = waiter.reply.send(reply);
    }

    fn take(&self, id: &Id, wanted: impl Fn(&Waiter) -> bool) -> Option<Waiter> {
        let mut waiters = self.waiters.lock().unwrap();
        let list = waiters.get_mut(id)?;
        let waiter = list.iter().position(wanted).map(|index| list.remove(index));
        if list.is_empty() {
            waiters.remove(id);
        }
        waiter
    }
}
