//! The managed processes of one launch, and the clients that use them: `--on-demand` and `--share`.
//!
//! To each client the pool looks like a server that is always there. A client has a *seat*; a process, or
//! a session with a remote server, is an *instance*. A seat is bound to at most one instance at a time,
//! and is bound again, with its subscriptions, when that one has gone.

mod calls;
mod lifecycle;
mod lists;
mod opening;
mod questions;
mod read_only;
mod subscriptions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message};

pub use self::read_only::READ_ONLY_KEY;
use super::{Router, Turn};
use crate::catalog::{Answer, Shelf};
use crate::identity::Digest;
use crate::log::Direction;
use crate::protocol::{Introduction, ListKind, Pages, Profile};
use crate::upstream::Event;

pub type SeatId = u64;
pub type InstanceId = u64;

#[derive(Debug)]
pub enum Action {
    Start(InstanceId),
    ToServer(InstanceId, Message),
    Stop(InstanceId),
    ToSeat(SeatId, Event),
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// The server's name, for errors.
    pub name: String,
    pub shared: bool,
    pub start_deadline: Duration,
    /// How long a shared instance lives without calls.
    pub idle: Duration,
    /// How long a replaced instance may take to finish its calls.
    pub drain: Duration,
}

pub struct Pool<S> {
    policy: Policy,
    pub shelf: S,
    /// Why a shared server is shared no more.
    unshared: Option<String>,
    seats: BTreeMap<SeatId, Seat>,
    instances: BTreeMap<InstanceId, Instance>,
    /// The servers' requests that clients have yet to answer, by the id that the client saw.
    questions: HashMap<u64, Question>,
    /// The last id given to anything. None is given twice, so nothing of an earlier process can be
    /// mistaken for something of a later one.
    last_id: u64,
    /// How many instances in a row have died without answering a call.
    deaths: u32,
    last_death: Option<Instant>,
    turn: Turn<Action>,
}

/// How a client opened. `introduction` is `None` for one that just started sending requests.
#[derive(Clone)]
struct Greeting {
    profile: Profile,
    introduction: Option<Introduction>,
    /// The `params` of the opening that an instance is sent.
    params: String,
}

#[derive(Default)]
struct Seat {
    on_demand: bool,
    greeting: Option<Greeting>,
    /// The profile of the probe that this client fell back from.
    probe: Option<Profile>,
    /// Whether a process, rather than the cache, refused or ignored that probe.
    probe_failed: bool,
    roots: Roots,
    /// Requests that wait for the client's roots, since those decide which instance it may use.
    held: Vec<Message>,
    instance: Option<InstanceId>,
    /// The meaning of each list as this client last got it.
    told: BTreeMap<ListKind, Digest>,
    level: Option<usize>,
    resources: BTreeSet<String>,
    streams: Vec<Stream>,
}

#[derive(Clone, Default, PartialEq)]
enum Roots {
    /// The client has none, or they do not matter because nothing is shared.
    #[default]
    None,
    Unasked,
    Asked {
        id: u64,
        deadline: Option<Instant>,
    },
    /// The client's `result`.
    Known(String),
    /// The client would not say, so it shares with nobody.
    Withheld(SeatId),
}

/// An open `subscriptions/listen` request.
struct Stream {
    id: Id,
    request: Message,
    acknowledged: bool,
    /// Whether the server has dropped it, so that it is opened again before the next call.
    is_down: bool,
}

struct Instance {
    greeting: Greeting,
    phase: Phase,
    /// Its answer to the opening, if that was no error.
    opening: Option<Answer>,
    /// The opening requests that wait for it.
    greeters: Vec<(SeatId, Id)>,
    /// What is sent once it is ready.
    queue: Vec<Message>,
    queued_bytes: usize,
    pending: BTreeMap<u64, Pending>,
    fetches: BTreeMap<ListKind, Fetch>,
    /// Whether its lists have been fetched since it started.
    settled: bool,
    /// The tools that it marks read-only. `None` until it has listed them, and after it has announced a change.
    read_only: Option<HashSet<String>>,
    /// Whether it has been given a call, and so may hold a client's state.
    is_used: bool,
    /// Whether it has answered a call with a task, which may still be running.
    has_tasks: bool,
    /// Whose each task's progress token is, and how that client wrote it. It outlives the call.
    task_tokens: HashMap<u64, (SeatId, String)>,
    /// Whose each elicitation is that goes on outside the client, and is completed after the call.
    elicitations: HashMap<String, SeatId>,
    /// How many changes it has announced since the last call.
    announcements: u32,
    /// The roots of its clients. `None` until the first client is bound.
    roots: Option<Roots>,
    /// What it asked before it had a client.
    early_questions: Vec<Message>,
    /// Every client that it has ever had.
    served: BTreeSet<SeatId>,
    /// The clients whose cancelled calls it may still be working on.
    abandoned_by: BTreeSet<SeatId>,
    level: Option<usize>,
    /// Set once it takes no new calls: when it is stopped even if some are still running.
    retired: Option<Instant>,
    last_used: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It starts at this time.
    BackingOff(Instant),
    /// It must answer its opening by this time.
    Opening(Instant),
    Ready,
}

/// Why a request was sent to an instance.
enum Pending {
    Opening,
    /// A probe that its client gave up on, and whether that client can still go back to being stateless.
    StaleProbe(Box<Greeting>, bool),
    Call(Call),
    Stream(SeatId, Id),
    Page(ListKind),
    /// The pool's own request, whose answer does not matter.
    Upkeep,
}

struct Call {
    seat: SeatId,
    id: Id,
    /// The client's progress token, where the instance was given another.
    token: Option<String>,
    wants_logs: bool,
    asks_for_task: bool,
    /// The resource that the call subscribes to.
    subscribes: Option<String>,
}

struct Fetch {
    pages: Pages,
    askers: Vec<Asker>,
    /// Whether the server has announced a change since the fetch began.
    outdated: bool,
}

/// A request that waits for a list.
struct Asker {
    seat: SeatId,
    id: Id,
    /// Set where it is no listing, but a call that is to be judged by the list.
    call: Option<Message>,
}

struct Question {
    seat: SeatId,
    instance: InstanceId,
    id: Id,
}

/// One instance, for `weir status`.
pub struct InstanceReport {
    pub id: InstanceId,
    pub is_ready: bool,
    pub seats: Vec<SeatId>,
    pub profile: Profile,
    pub roots: Digest,
}

impl<S: Shelf> Pool<S> {
    pub fn new(policy: Policy, shelf: S, now: Instant) -> Self {
        Self {
            policy,
            shelf,
            unshared: None,
            seats: BTreeMap::new(),
            instances: BTreeMap::new(),
            questions: HashMap::new(),
            last_id: 0,
            deaths: 0,
            last_death: None,
            turn: Turn::at(now),
        }
    }

    pub fn join(&mut self, on_demand: bool) -> SeatId {
        let id = self.fresh_id();
        self.seats.insert(id, Seat { on_demand, ..Seat::default() });
        id
    }

    pub fn on_client_message(&mut self, seat: SeatId, message: Message) {
        if !self.seats.contains_key(&seat) {
            return;
        }
        match (message.kind(), message.id()) {
            (Kind::Request, Some(id)) => self.on_request(seat, id, message),
            (Kind::Result | Kind::Error, Some(Id::Number(id))) => self.on_client_reply(seat, id, &message),
            (Kind::Notification, _) => match &*message.method() {
                mcp::INITIALIZED => self.ask_for_roots(seat),
                mcp::CANCELLED => self.cancel(seat, &message),
                mcp::ROOTS_CHANGED if self.policy.shared => {
                    self.seat(seat).roots = Roots::Unasked;
                    self.ask_for_roots(seat);
                }
                _ => self.seats[&seat]
                    .instance
                    .into_iter()
                    .for_each(|instance| self.send(instance, message.clone())),
            },
            _ => {}
        }
    }

    fn on_request(&mut self, seat: SeatId, id: Id, request: Message) {
        let method = request.method();
        if method == mcp::INITIALIZE || method == mcp::DISCOVER {
            return self.open(seat, id, &request);
        }
        if method == mcp::PING && !self.is_served(seat) {
            return self.tell(seat, Message::result(&id, &Era::of(&request).complete("{}")));
        }
        if self.seats[&seat].greeting.is_none() {
            self.greet(seat, &request);
        }
        let list = ListKind::listed_by(&method).filter(|_| self.is_plain_listing(seat, &request));
        if list.is_some_and(|kind| self.list_from_cache(seat, &id, kind))
            || self.hold_for_roots(seat, &request)
        {
            return;
        }
        match (list, &*method) {
            (Some(kind), _) => self.list_from_server(seat, id, kind),
            (_, mcp::SET_LEVEL) => self.set_level(seat, id, &request),
            (_, mcp::SUBSCRIBE) => self.subscribe(seat, id, &request),
            (_, mcp::UNSUBSCRIBE) => self.unsubscribe(seat, id, &request),
            (_, mcp::LISTEN) => self.listen(seat, id, &request),
            (_, mcp::TOOLS_CALL) if read_only::is_marked(&request) => {
                self.call_if_read_only(seat, id, &request)
            }
            _ => self.call(seat, id, &request, None),
        }
    }

    pub fn on_server_message(&mut self, instance: InstanceId, message: Message) {
        if !self.instances.contains_key(&instance) {
            return;
        }
        match (message.kind(), message.id()) {
            (Kind::Request, Some(id)) => self.on_question(instance, id, message),
            (Kind::Result | Kind::Error, Some(Id::Number(id))) => {
                self.on_server_reply(instance, id, &message)
            }
            (Kind::Notification, _) => self.on_notification(instance, &message),
            (Kind::Batch, _) => {
                message.members().into_iter().for_each(|member| self.on_server_message(instance, member))
            }
            _ => self.aside(instance, Direction::ToClient, &message),
        }
    }

    fn on_server_reply(&mut self, instance: InstanceId, id: u64, reply: &Message) {
        let pending = self.instance(instance).pending.remove(&id);
        if !matches!(pending, Some(Pending::Call(_) | Pending::Stream(..))) {
            self.aside(instance, Direction::ToClient, reply);
        }
        match pending {
            Some(Pending::Call(call)) => self.finish_call(instance, id, call, reply),
            Some(Pending::Stream(seat, id)) => self.end_stream(seat, &id, reply),
            Some(Pending::Opening) => self.opened(instance, reply),
            Some(Pending::StaleProbe(probe, can_return)) => {
                self.probe_answered_late(instance, *probe, can_return, reply)
            }
            Some(Pending::Page(kind)) => self.add_page(instance, kind, reply),
            Some(Pending::Upkeep) | None => {}
        }
    }

    /// The client under whose connection an instance's stderr and hidden traffic are logged.
    pub fn witness(&self, instance: InstanceId) -> Option<SeatId> {
        let served = self.instances.get(&instance).into_iter().flat_map(|instance| &instance.served);
        served.filter(|seat| self.seats.contains_key(seat)).chain(self.seats.keys()).next().copied()
    }

    pub fn unshared(&self) -> Option<&str> {
        self.unshared.as_deref()
    }

    pub fn report(&self) -> Vec<InstanceReport> {
        let report = |(&id, instance): (&InstanceId, &Instance)| InstanceReport {
            id,
            is_ready: instance.phase == Phase::Ready,
            seats: self.seats_of(id),
            profile: instance.greeting.profile,
            roots: crate::identity::digest(match &instance.roots {
                Some(Roots::Known(roots)) => Some(roots.clone()),
                Some(Roots::Withheld(seat)) => Some(seat.to_string()),
                _ => None,
            }),
        };
        self.instances.iter().map(report).collect()
    }

    fn fresh_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn seat(&mut self, id: SeatId) -> &mut Seat {
        self.seats.get_mut(&id).expect("inputs for a seat that has left are dropped on arrival")
    }

    fn instance(&mut self, id: InstanceId) -> &mut Instance {
        self.instances.get_mut(&id).expect("inputs from an instance that has gone are dropped on arrival")
    }

    /// Whether the seat has an instance that is ready.
    fn is_served(&self, seat: SeatId) -> bool {
        self.seats[&seat].instance.is_some_and(|instance| self.instances[&instance].phase == Phase::Ready)
    }

    fn seats_of(&self, instance: InstanceId) -> Vec<SeatId> {
        self.seats.iter().filter(|(_, seat)| seat.instance == Some(instance)).map(|(id, _)| *id).collect()
    }

    fn tell(&mut self, seat: SeatId, message: Message) {
        self.report_to(seat, Event::Message(message));
    }

    fn report_to(&mut self, seat: SeatId, event: Event) {
        if self.seats.contains_key(&seat) {
            self.turn.actions.push(Action::ToSeat(seat, event));
        }
    }

    fn aside(&mut self, instance: InstanceId, direction: Direction, message: &Message) {
        if let Some(seat) = self.witness(instance) {
            self.report_to(seat, Event::Aside(direction, message.clone()));
        }
    }

    /// Sends a message now, or once the instance is ready.
    fn send(&mut self, instance: InstanceId, message: Message) {
        match self.instances.get_mut(&instance) {
            Some(Instance { phase: Phase::Ready, .. }) => {
                self.turn.actions.push(Action::ToServer(instance, message))
            }
            Some(starting)
                if message.kind() == Kind::Request || starting.queued_bytes <= calls::MAX_QUEUED_BYTES =>
            {
                starting.queued_bytes += message.bytes().len();
                starting.queue.push(message);
            }
            _ => {}
        }
    }

    /// Sends a request of the pool's own, in the name of the instance's clients.
    fn request(&mut self, instance: InstanceId, why: Pending, method: &str, params: &str) {
        let id = self.fresh_id();
        let target = self.instance(instance);
        let signed = target.greeting.introduction.as_ref().map(|introduction| introduction.sign(params));
        let request = Message::request(&Id::Number(id), method, signed.as_deref().unwrap_or(params));
        target.pending.insert(id, why);
        self.aside(instance, Direction::ToServer, &request);
        self.send(instance, request);
    }
}

impl<S> Router for Pool<S> {
    type Action = Action;

    fn turn(&mut self) -> &mut Turn<Action> {
        &mut self.turn
    }
}

impl Instance {
    fn calls(&self) -> impl Iterator<Item = &Call> {
        self.pending
            .values()
            .filter_map(|pending| if let Pending::Call(call) = pending { Some(call) } else { None })
    }

    /// Whether a client waits for it.
    fn is_busy(&self) -> bool {
        self.calls().next().is_some()
            || !self.greeters.is_empty()
            || self.fetches.values().any(|fetch| !fetch.askers.is_empty())
    }

    /// Whether all that it says can only be meant for one client.
    fn is_private(&self) -> bool {
        self.served.len() <= 1
    }
}
