//! Drives each [`Pool`] with real links and a real clock, and finds the pool that a client may share.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;

use tokio::sync::watch;
use weir_proto::Kind;
use weir_proto::frame::Exit;

use super::last_words::LastWords;
use super::{Command, Event, Link, Port};
use crate::catalog::ServerShelf;
use crate::config::{ServerPlan, Share};
use crate::identity::{Digest, Identity};
use crate::log::Direction;
use crate::protocol::{Refusal, failure};
use crate::queue::{Receiver, Sender};
use crate::router::Router;
use crate::router::pool::{Action, InstanceId, InstanceReport, Policy, Pool, SeatId};
use crate::services::Services;

/// A client of a shared server that is this far behind misses notifications.
const LAGGING_BYTES: usize = 16 << 20;
/// A client or a server that is this far behind is given up on.
const HOPELESS_BYTES: usize = 2 * weir_proto::MAX_MESSAGE_BYTES;

/// The pools that clients may join, by launch identity.
#[derive(Default)]
pub struct SharedPools(Mutex<HashMap<Digest, Weak<Managed>>>);

/// One client's place in a pool.
#[derive(Clone)]
pub struct Membership {
    pub pool: Arc<Managed>,
    pub seat: SeatId,
}

/// Gives a client a seat, in a pool of its own unless `server` is shared.
pub fn join(services: &Arc<Services>, server: &ServerPlan, identity: &Identity) -> (Link, Membership) {
    let pool = if server.share == Share::Off {
        Managed::start(services, server, identity)
    } else {
        let mut pools = services.shared_pools.0.lock().unwrap_or_else(PoisonError::into_inner);
        pools.retain(|_, pool| pool.strong_count() > 0);
        let known = pools.entry(identity.digest()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let pool = Managed::start(services, server, identity);
            *known = Arc::downgrade(&pool);
            pool
        })
    };
    let (link, Port { commands, events }) = Link::pair();
    let seat = pool.with(|state| {
        let seat = state.machine.join(server.on_demand);
        state.seats.insert(seat, events.clone());
        seat
    });
    tokio::spawn(pool.clone().serve_seat(seat, commands, events));
    (link, Membership { pool, seat })
}

pub struct Managed {
    services: Arc<Services>,
    plan: ServerPlan,
    state: Mutex<State>,
    /// When the timer task next wakes.
    alarm: watch::Sender<Option<Instant>>,
    /// How many processes have been told to stop and have not yet.
    stopping: watch::Sender<usize>,
}

struct State {
    machine: Pool<ServerShelf>,
    seats: BTreeMap<SeatId, Sender<Event>>,
    instances: BTreeMap<InstanceId, Running>,
    /// Where the last words of the instances go, once the last client has left.
    last_seat: Option<Sender<Event>>,
}

struct Running {
    commands: Sender<Command>,
    pid: Option<u32>,
}

/// A pool at one moment, for `weir status`.
pub struct PoolReport {
    pub instances: Vec<(InstanceReport, Option<u32>)>,
    pub unshared: Option<String>,
}

impl Managed {
    fn start(services: &Arc<Services>, plan: &ServerPlan, identity: &Identity) -> Arc<Self> {
        let settings = &services.settings.daemon;
        let policy = Policy {
            name: plan.launch.name.clone(),
            shared: plan.share != Share::Off,
            start_deadline: settings.start_deadline,
            idle: settings.shared_idle,
            drain: settings.drain,
        };
        let machine = Pool::new(policy, services.catalog.shelf(&plan.launch, identity), Instant::now());
        let pool = Arc::new(Self {
            services: services.clone(),
            plan: plan.clone(),
            state: Mutex::new(State {
                machine,
                seats: BTreeMap::new(),
                instances: BTreeMap::new(),
                last_seat: None,
            }),
            alarm: watch::Sender::new(None),
            stopping: watch::Sender::new(0),
        });
        tokio::spawn(keep_time(Arc::downgrade(&pool), pool.alarm.subscribe()));
        pool
    }

    pub fn report(&self) -> PoolReport {
        let state = self.state();
        let with_pid = |report: InstanceReport| {
            let pid = state.instances.get(&report.id).and_then(|running| running.pid);
            (report, pid)
        };
        let instances = state.machine.report().into_iter().map(with_pid).collect();
        PoolReport { instances, unshared: state.machine.unshared().map(str::to_owned) }
    }

    /// Gives every client a new process, once the running calls are done.
    pub fn restart(self: &Arc<Self>) {
        self.with(|state| state.machine.restart());
    }

    /// Fetches the lists again, and tells the clients of any change.
    pub fn refresh(self: &Arc<Self>) {
        self.with(|state| state.machine.invalidate());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the machine an input, and does what it then calls for. None of that waits.
    fn with<T>(self: &Arc<Self>, input: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state();
        state.machine.at(Instant::now());
        let outcome = input(state);
        loop {
            let actions = state.machine.take_actions();
            if actions.is_empty() {
                break;
            }
            actions.into_iter().for_each(|action| self.perform(state, action));
        }
        if let Some(due) =
            state.machine.deadline().filter(|due| self.alarm.borrow().is_none_or(|set| *due < set))
        {
            self.alarm.send_replace(Some(due));
        }
        outcome
    }

    fn perform(self: &Arc<Self>, state: &mut State, action: Action) {
        match action {
            Action::Start(id) => {
                state.machine.shelf.follow(&self.plan.identity());
                let (link, port) = Link::pair();
                let Link { commands, events } = super::warm_up::guard(link);
                state.instances.insert(id, Running { commands, pid: None });
                tokio::spawn(self.clone().serve_instance(id, events, port));
            }
            Action::Stop(id) => {
                if state.instances.remove(&id).is_some() {
                    self.stopping.send_modify(|count| *count += 1);
                }
            }
            Action::ToServer(id, message) => match (state.instances.get(&id), message.request_id()) {
                (Some(running), Some(request)) if running.commands.queued_bytes() > HOPELESS_BYTES => {
                    let reason = "This request was not sent: the server has stopped reading. Try `weir restart SERVER`.";
                    state.machine.on_server_message(id, failure(&request, reason));
                }
                (Some(running), None) if running.commands.queued_bytes() > HOPELESS_BYTES => {}
                (Some(running), _) => running.commands.send(Command::Send(message.terminated())),
                (None, _) => {}
            },
            Action::ToSeat(seat, event) => self.deliver(state, seat, event),
        }
    }

    /// A shared server never waits for one client, so what a stalled client is owed must be bounded here.
    fn deliver(&self, state: &mut State, seat: SeatId, event: Event) {
        let Some(events) = state.seats.get(&seat) else { return };
        let behind = if self.plan.share == Share::Off { 0 } else { events.queued_bytes() };
        let is_owed = matches!(&event, Event::Message(message) if message.kind() != Kind::Notification);
        if behind > HOPELESS_BYTES {
            events.send(Event::Error(
                "the client has stopped reading, so it loses the shared server".to_owned(),
            ));
            events.send(Event::Closed(Exit::Code(1)));
            state.seats.remove(&seat);
            state.machine.leave(seat);
        } else if is_owed || behind < LAGGING_BYTES {
            events.send(event);
        }
    }

    async fn serve_seat(
        self: Arc<Self>,
        seat: SeatId,
        mut commands: Receiver<Command>,
        events: Sender<Event>,
    ) {
        while let Some(Command::Send(message)) = commands.recv().await {
            self.with(|state| state.machine.on_client_message(seat, message));
        }
        let was_last = self.with(|state| {
            state.machine.leave(seat);
            state.seats.remove(&seat);
            state.last_seat = state.seats.is_empty().then(|| events.clone());
            state.seats.is_empty()
        });
        if was_last {
            self.all_stopped().await;
        }
        events.send(Event::Closed(Exit::Code(0)));
    }

    async fn all_stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|count| *count == 0).await;
    }

    async fn serve_instance(self: Arc<Self>, id: InstanceId, mut events: Receiver<Event>, port: Port) {
        let launch = &self.plan.launch;
        // The last process may hold a port or a lock that this one needs.
        tokio::select! {
            () = self.all_stopped() => drop(tokio::spawn(super::run(self.services.clone(), launch.clone(), port))),
            () = port.commands.abandoned() => drop(port),
        }
        let (mut last_words, mut exit) = (LastWords::default(), None);
        while let Some(event) = events.recv().await {
            match event {
                Event::Closed(status) => {
                    exit = Some(status);
                    break;
                }
                Event::Stderr(ref bytes) => last_words.add(bytes),
                Event::Error(ref text) => last_words.add(format!("{text}\n").as_bytes()),
                _ => {}
            }
            let sole_client = self.with(|state| self.on_event(state, id, event));
            if let Some(client) = sole_client {
                client.room().await;
            }
        }
        let how = last_words.obituary(launch, exit.unwrap_or(Exit::Code(1)));
        self.with(|state| {
            if state.instances.remove(&id).is_none() {
                return self.stopping.send_modify(|count| *count -= 1);
            }
            self.witness(state, id, Event::Error(format!("the server {} {how}", launch.name)));
            state.machine.on_server_exit(id, &how);
        });
    }

    /// Returns the queue to wait for before reading on, if the server has one client and that one is behind.
    fn on_event(&self, state: &mut State, id: InstanceId, event: Event) -> Option<Sender<Event>> {
        match event {
            Event::Message(line) if line.kind() == Kind::Stray => {
                let refusal = Refusal::broken(&line);
                self.witness(state, id, Event::Aside(Direction::ToClient, line));
                Self::refuse(state, id, refusal);
            }
            Event::Message(message) => state.machine.on_server_message(id, message),
            Event::Oversize(skeleton) => {
                self.witness(state, id, Event::Error("the server sent a message above 128 MiB".to_owned()));
                Self::refuse(state, id, Refusal::oversize(&skeleton));
            }
            Event::Started { pid } => {
                _ = state.instances.entry(id).and_modify(|running| running.pid = Some(pid))
            }
            event => self.witness(state, id, event),
        }
        state
            .seats
            .values()
            .next()
            .filter(|client| self.plan.share == Share::Off && client.is_full())
            .cloned()
    }

    fn refuse(state: &mut State, id: InstanceId, refusal: Refusal) {
        match (refusal, state.instances.get(&id)) {
            (Refusal::ToReceiver(error), _) => state.machine.on_server_message(id, error),
            (Refusal::ToSender(error), Some(running)) => running.commands.send(Command::Send(error)),
            _ => {}
        }
    }

    fn witness(&self, state: &mut State, instance: InstanceId, event: Event) {
        match (state.machine.witness(instance), &state.last_seat) {
            (Some(seat), _) => self.deliver(state, seat, event),
            (None, Some(last)) => last.send(event),
            (None, None) => {}
        }
    }
}

async fn keep_time(pool: Weak<Managed>, mut alarm: watch::Receiver<Option<Instant>>) {
    loop {
        let due = *alarm.borrow_and_update();
        tokio::select! {
            changed = alarm.changed() => if changed.is_err() { return },
            () = crate::clock::until(due) => if let Some(pool) = pool.upgrade() {
                pool.alarm.send_replace(None);
                pool.with(|state| state.machine.on_timer());
            },
        }
    }
}
