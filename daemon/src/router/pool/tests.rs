//! Seeded random interleavings of clients, servers, crashes, cancellations and time.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use weir_proto::{Id, Kind, Message, Origin, mcp};

use super::{Action, InstanceId, Policy, Pool, SeatId};
use crate::catalog::{Answer, Part, Shelf};
use crate::protocol::Profile;
use crate::router::Router;
use crate::upstream::Event;

#[derive(Default)]
struct Memory(RefCell<HashMap<(Profile, Part), Answer>>);

impl Shelf for Memory {
    fn load(&self, profile: Profile, part: Part) -> Option<Answer> {
        self.0.borrow().get(&(profile, part)).cloned()
    }

    fn save(&self, profile: Profile, part: Part, answer: Answer) -> Answer {
        self.0.borrow_mut().insert((profile, part), answer.clone());
        answer
    }

    fn invalidate(&self, profile: Profile) {
        self.0.borrow_mut().retain(|(of, _), _| *of != profile);
    }
}

fn peer(value: &Value) -> Message {
    Message::from_json(value.to_string(), Origin::Peer)
}

#[derive(Default)]
struct Client {
    is_modern: bool,
    roots: Option<usize>,
    last_id: u64,
    /// Each unanswered request's unique tag, and 0 for one whose answer bears none.
    waiting: BTreeMap<u64, u64>,
    cancelled: HashSet<u64>,
    tags: HashSet<u64>,
    questions: Vec<Message>,
}

#[derive(Default)]
struct Server {
    inbox: VecDeque<Message>,
    running: Vec<Message>,
    handshakes: usize,
    roots: HashSet<Option<usize>>,
}

struct World {
    pool: Pool<Memory>,
    now: Instant,
    clients: BTreeMap<SeatId, Client>,
    servers: BTreeMap<InstanceId, Server>,
    last_tag: u64,
    executed: HashSet<u64>,
    is_stateless: bool,
}

fn pick<T>(map: &BTreeMap<u64, T>, choice: usize) -> Option<u64> {
    map.keys().nth(choice % map.len().max(1)).copied()
}

impl World {
    fn new(shared: bool, is_stateless: bool) -> Self {
        let (now, minute) = (Instant::now(), Duration::from_mins(1));
        let policy = Policy { name: "s".into(), shared, start_deadline: minute, idle: minute, drain: minute };
        let pool = Pool::new(policy, Memory::default(), now);
        Self {
            pool,
            now,
            clients: BTreeMap::new(),
            servers: BTreeMap::new(),
            last_tag: 0,
            executed: HashSet::new(),
            is_stateless,
        }
    }

    fn request(&mut self, seat: SeatId, method: &str, mut params: Value) {
        let client = self.clients.get_mut(&seat).unwrap();
        client.last_id += 1;
        let mut tag = 0;
        if method == mcp::TOOLS_CALL {
            self.last_tag += 1;
            tag = self.last_tag;
            params = json!({"tag": tag, "roots": client.roots, "_meta": {"progressToken": client.last_id}});
            client.tags.insert(tag);
        }
        if client.is_modern {
            params["_meta"][mcp::meta::VERSION] = json!(mcp::MODERN_VERSION);
        }
        client.waiting.insert(client.last_id, tag);
        let request = peer(&json!({"id": client.last_id, "method": method, "params": params}));
        // Every other client is Weir's own bridge.
        let is_read = tag % 4 == 1 && seat.is_multiple_of(2);
        let request = if is_read { request.with(&["_meta", super::READ_ONLY_KEY], "true") } else { request };
        self.pool.on_client_message(
            seat,
            request.with_origin(if seat.is_multiple_of(2) { Origin::Weir } else { Origin::Peer }),
        );
    }

    fn initialize(&mut self, seat: SeatId, choice: usize) {
        let client = self.clients.get_mut(&seat).unwrap();
        (client.is_modern, client.roots) = (false, [None, Some(0), Some(1)][choice % 3]);
        let capabilities = if client.roots.is_some() { json!({"roots": {}}) } else { json!({}) };
        self.request(seat, mcp::INITIALIZE, json!({"capabilities": capabilities}));
        self.pool.on_client_message(seat, peer(&json!({"method": mcp::INITIALIZED})));
    }

    fn step(&mut self, (what, who, choice): (u8, usize, usize)) {
        let (seat, instance) = (pick(&self.clients, who), pick(&self.servers, who));
        match (what, seat, instance) {
            (0..=2, ..) if self.clients.len() < if self.pool.policy.shared { 6 } else { 1 } => {
                let seat = self.pool.join(choice % 2 == 0);
                self.clients.insert(seat, Client { is_modern: true, ..Client::default() });
                if what == 0 {
                    self.initialize(seat, choice)
                } else {
                    self.request(seat, mcp::DISCOVER, json!({}))
                }
            }
            (3..=4, Some(seat), _) if self.clients[&seat].is_modern && self.clients[&seat].last_id == 1 => {
                self.initialize(seat, choice)
            }
            (5..=12, Some(seat), _) => self.request(seat, mcp::TOOLS_CALL, json!({})),
            (13..=15, Some(seat), _) => {
                let methods = [
                    mcp::TOOLS_LIST,
                    "prompts/list",
                    mcp::PING,
                    mcp::SUBSCRIBE,
                    mcp::UNSUBSCRIBE,
                    mcp::SET_LEVEL,
                ];
                let params = if choice % 6 < 3 { json!({}) } else { json!({"uri": "u", "level": "info"}) };
                self.request(seat, methods[choice % 6], params);
            }
            (16, Some(seat), _) => {
                let client = self.clients.get_mut(&seat).unwrap();
                if let Some(id) = pick(&client.waiting, choice) {
                    client.waiting.remove(&id);
                    client.cancelled.insert(id);
                    self.pool.on_client_message(seat, mcp::cancellation(&Id::Number(id), "no"));
                }
            }
            (17..=20, Some(seat), _) => self.answer_questions(seat),
            (21, Some(seat), _) => {
                self.clients.remove(&seat);
                self.pool.leave(seat);
            }
            (22, _, Some(instance)) => {
                self.servers.remove(&instance);
                self.pool.on_server_exit(instance, "died.");
            }
            (23, ..) => self.pass(Duration::from_millis(1 << (choice % 18))),
            (24, ..) if choice % 4 == 0 => self.pool.restart(),
            (24, _, Some(instance)) => {
                self.pool.on_server_message(instance, peer(&json!({"method": mcp::TOOLS_CHANGED})))
            }
            (25..=34, _, Some(instance)) => self.read(instance),
            (35..=41, _, Some(instance)) => self.work(instance, choice, what),
            _ => {}
        }
        self.settle();
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.pool.at(self.now).on_timer();
    }

    fn answer_questions(&mut self, seat: SeatId) {
        let client = self.clients.get_mut(&seat).unwrap();
        let result = json!({"roots": [client.roots]}).to_string();
        for question in std::mem::take(&mut client.questions) {
            self.pool.on_client_message(seat, Message::result(&question.id().unwrap(), &result));
        }
    }

    /// A server reads one message.
    fn read(&mut self, instance: InstanceId) {
        let server = self.servers.get_mut(&instance).unwrap();
        let Some((id, request)) =
            server.inbox.pop_front().and_then(|message| Some((message.request_id()?, message)))
        else {
            return;
        };
        let reply = match &*request.method() {
            mcp::TOOLS_CALL => {
                assert!(
                    self.executed.insert(request.get(&["tag"]).unwrap().parse().unwrap()),
                    "a call ran twice"
                );
                server.roots.insert(request.get(&["roots"]).unwrap().parse().ok());
                assert_eq!(server.roots.len(), 1, "clients with different roots share a process");
                return server.running.push(request.clone());
            }
            mcp::DISCOVER if !self.is_stateless => Message::error(&id, mcp::code::METHOD_NOT_FOUND, "no"),
            mcp::INITIALIZE | mcp::DISCOVER => {
                server.handshakes += usize::from(request.method() == mcp::INITIALIZE);
                assert!(server.handshakes <= 1, "a process got a second handshake");
                Message::result(&id, r#"{"capabilities":{"tools":{}}}"#)
            }
            _ => Message::result(&id, r#"{"tools":[],"prompts":[]}"#),
        };
        self.pool.on_server_message(instance, reply.with_origin(Origin::Peer));
    }

    /// A server asks about one of its calls, reports progress on it, or finishes it, even if it was cancelled.
    fn work(&mut self, instance: InstanceId, choice: usize, what: u8) {
        let running = &mut self.servers.get_mut(&instance).unwrap().running;
        let Some(at) = choice.checked_rem(running.len()) else { return };
        let call: Value = serde_json::from_str(running[at].text()).unwrap();
        let (tag, token) = (&call["params"]["tag"], &call["params"]["_meta"]["progressToken"]);
        let message = match what {
            35 => json!({"id": 1, "method": "elicitation/create", "params": {"tag": tag}}),
            36 => json!({"method": mcp::PROGRESS, "params": {"tag": tag, "progressToken": token}}),
            _ => json!({"id": running.remove(at).id().map(|_| &call["id"]), "result": {"tag": tag}}),
        };
        self.pool.on_server_message(instance, peer(&message));
    }

    fn settle(&mut self) {
        for action in self.pool.take_actions() {
            match action {
                Action::Start(instance) => {
                    assert!(self.servers.insert(instance, Server::default()).is_none())
                }
                Action::Stop(instance) => drop(self.servers.remove(&instance)),
                Action::ToServer(instance, message) => {
                    self.servers.get_mut(&instance).expect("it runs").inbox.push_back(message)
                }
                Action::ToSeat(seat, Event::Message(message)) => {
                    self.clients.get_mut(&seat).into_iter().for_each(|client| client.receive(&message))
                }
                Action::ToSeat(..) => {}
            }
        }
    }

    /// Lets every party do what it owes, and time pass.
    fn finish(&mut self) {
        for _ in 0..200 {
            for seat in self.clients.keys().copied().collect::<Vec<_>>() {
                self.answer_questions(seat);
            }
            self.settle();
            while let Some((&instance, server)) =
                self.servers.iter().find(|(_, server)| server.inbox.len() + server.running.len() > 0)
            {
                if server.inbox.is_empty() {
                    self.work(instance, 0, 41)
                } else {
                    self.read(instance)
                }
                self.settle();
            }
            if self.clients.values().all(|client| client.waiting.is_empty()) {
                return;
            }
            self.pass(Duration::from_millis(100));
        }
        panic!(
            "requests were never answered: {:?}",
            self.clients.values().map(|client| &client.waiting).collect::<Vec<_>>()
        );
    }
}

impl Client {
    fn receive(&mut self, message: &Message) {
        let tag = message.get(&["tag"]).map(|tag| tag.parse().unwrap());
        assert!(tag.is_none_or(|tag| self.tags.contains(&tag)), "another client's {message:?}");
        if message.get(&["code"]) == Some("-32022") {
            (self.is_modern, self.roots) = (true, None);
        }
        match (message.kind(), message.id()) {
            (Kind::Request, _) => self.questions.push(message.clone()),
            (_, Some(Id::Number(id))) => {
                let expected = self
                    .waiting
                    .remove(&id)
                    .unwrap_or_else(|| panic!("a second or unwanted answer: {message:?}"));
                assert!(
                    message.kind() == Kind::Error || tag.unwrap_or(0) == expected,
                    "another request's {message:?}"
                );
            }
            _ => {
                let token = message.get(&["progressToken"]).map(|token| token.parse().unwrap());
                assert!(token.is_none_or(|id| self.cancelled.contains(&id)
                    || self.waiting.get(&id).is_none_or(|own| Some(*own) == tag)));
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_request_gets_exactly_one_answer_its_own(
        shared in prop::bool::weighted(0.8),
        is_stateless: bool,
        steps in prop::collection::vec((0..42u8, 0..60usize, 0..360usize), 0..300),
    ) {
        let mut world = World::new(shared, is_stateless);
        steps.into_iter().for_each(|step| world.step(step));
        world.finish();
        for seat in std::mem::take(&mut world.clients).into_keys() {
            world.pool.leave(seat);
        }
        world.settle();
        prop_assert!(world.servers.is_empty(), "a server outlives its clients");
    }
}

#[test]
fn a_server_that_keeps_dying_is_started_ever_more_slowly_up_to_a_cap() {
    let mut world = World::new(false, false);
    world.step((0, 0, 0));
    let mut waits = Vec::new();
    for _ in 0..9 {
        world.step((22, 0, 0));
        world.step((5, 0, 0));
        let wait = if world.servers.is_empty() {
            world.pool.deadline().unwrap() - world.now
        } else {
            Duration::ZERO
        };
        world.pass(wait);
        world.settle();
        waits.push(wait.as_millis());
    }
    assert_eq!(waits, [0, 250, 500, 1000, 2000, 4000, 8000, 8000, 8000]);
}

#[test]
fn no_timer_ends_a_call_however_long_it_takes() {
    let mut world = World::new(true, false);
    [(0, 0, 0), (25, 0, 0), (5, 0, 0), (0, 0, 0)].into_iter().for_each(|step| world.step(step));
    for _ in 0..100 {
        world.pass(Duration::from_mins(5));
        world.settle();
    }
    assert_eq!((world.servers.len(), world.clients.values().next().unwrap().waiting.len()), (1, 1));
}
