//! Seeded random interleavings of one client and members of both eras, which ask questions, fail and lag.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use weir_proto::mcp::{self, Era};
use weir_proto::{Id, Kind, Message, Origin};

use super::{Action, Merge};
use crate::config::Plan;
use crate::launch::Context;
use crate::router::Router;

const MEMBERS: usize = 3;

fn peer(value: &Value) -> Message {
    Message::from_json(value.to_string(), Origin::Peer)
}

/// A server whose one tool is called `t` and its place, and asks the client to say the call's tag.
#[derive(Default)]
struct Server {
    /// `None` for one that refuses every opening.
    era: Option<Era>,
    inbox: VecDeque<Message>,
    /// A session server's calls that wait for the client, by tag.
    asking: BTreeMap<u64, Id>,
}

struct World {
    merge: Merge,
    now: Instant,
    era: Era,
    servers: Vec<Server>,
    last_id: u64,
    /// The client's unanswered requests, and the `params` of those that are calls.
    waiting: BTreeMap<u64, Value>,
    inbox: VecDeque<Message>,
    executed: HashSet<u64>,
}

impl World {
    fn new(era: Era, members: [Option<Era>; MEMBERS]) -> Self {
        let specs = (0..MEMBERS).flat_map(|index| ["--server".to_owned(), format!("s{index}:stdio:x")]);
        let (now, servers) = (Instant::now(), members.map(|era| Server { era, ..Server::default() }).into());
        let merge = Merge::new(&Plan::parse(specs, Context::default()).unwrap(), now);
        let mut world = Self {
            merge,
            now,
            era,
            servers,
            last_id: 0,
            waiting: BTreeMap::new(),
            inbox: VecDeque::new(),
            executed: HashSet::new(),
        };
        world.request(era.opening(), json!({}));
        world
    }

    fn request(&mut self, method: &str, mut params: Value) {
        self.last_id += 1;
        if self.era == Era::Modern {
            params["_meta"][mcp::meta::VERSION] = json!(mcp::MODERN_VERSION);
        }
        self.merge.on_client_message(peer(&json!({"id": self.last_id, "method": method, "params": params})));
        params["sentAs"] = json!(method);
        self.waiting.insert(self.last_id, params);
    }

    fn step(&mut self, (what, choice): (u8, usize)) {
        let member = choice % MEMBERS;
        match what {
            0..=3 => self.request(
                mcp::TOOLS_CALL,
                json!({"name": format!("t{member}"), "tag": self.last_id, "asks": what < 2}),
            ),
            4 => self.request(
                [mcp::TOOLS_LIST, "prompts/list", mcp::RESOURCES_READ, "no/such"][choice % 4],
                json!({}),
            ),
            5 => {
                // What is already on its way to the client is read first, so that any later answer is a fault.
                while !self.inbox.is_empty() {
                    self.client_reads();
                }
                if let Some(id) = self.waiting.keys().nth(choice % 5).copied() {
                    self.waiting.remove(&id);
                    self.merge.on_client_message(mcp::cancellation(&Id::Number(id), "no"));
                }
            }
            6 => self.pass(Duration::from_millis(1 << (choice % 13))),
            7..=10 => self.client_reads(),
            _ => self.server_reads(member),
        }
        self.settle();
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.merge.at(self.now).on_timer();
    }

    fn client_reads(&mut self) {
        let Some((id, message)) = self.inbox.pop_front().and_then(|message| Some((message.id()?, message)))
        else {
            return;
        };
        if message.kind() == Kind::Request {
            assert_eq!(self.era, Era::Legacy, "a stateless client takes no requests");
            self.merge.on_client_message(Message::result(&id, message.body()));
            return self.settle();
        }
        let mut params =
            self.waiting.remove(&id.to_string().parse().unwrap()).expect("a second or unwanted answer");
        let result: Value = serde_json::from_str(message.body()).unwrap();
        if let Some(questions) = result["inputRequests"].as_object() {
            assert_eq!(self.era, Era::Modern, "a session client knows no retries");
            params["inputResponses"] =
                questions.iter().map(|(key, question)| (key.clone(), question["params"].clone())).collect();
            params["requestState"] = result["requestState"].clone();
            self.request(params["sentAs"].clone().as_str().unwrap(), params);
        } else if message.kind() == Kind::Result {
            assert_eq!(
                (&result["tag"], &result["by"]),
                (&params["tag"], &params["name"]),
                "another request's answer"
            );
        }
        self.settle();
    }

    fn server_reads(&mut self, member: usize) {
        let server = &mut self.servers[member];
        let Some((id, message)) = server.inbox.pop_front().and_then(|message| Some((message.id()?, message)))
        else {
            return;
        };
        let body: Value = serde_json::from_str(message.body()).unwrap();
        let done = |id: &Id, tag: &Value| {
            Message::result(id, &json!({"tag": tag, "by": format!("t{member}")}).to_string())
        };
        let question = json!({"method": "elicitation/create", "params": {"tag": body["tag"]}});
        let said = match &*message.method() {
            "" => {
                let tag: u64 = id.to_string().parse().unwrap();
                assert!(message.kind() == Kind::Error || body["tag"] == tag, "another question's answer");
                done(&server.asking.remove(&tag).expect("a second answer to a question"), &json!(tag))
            }
            _ if server.era != Some(Era::of(&message)) => Message::error(&id, mcp::code::METHOD_NOT_FOUND, "no"),
            mcp::LISTEN => return,
            mcp::TOOLS_CALL if body["asks"] == true && server.era == Some(Era::Modern) && body["inputResponses"]["q"]["tag"] != body["tag"] => {
                Message::result(&id, &json!({"resultType": "input_required", "inputRequests": {"q": question}, "requestState": "s"}).to_string())
            }
            mcp::TOOLS_CALL => {
                let tag = body["tag"].as_u64().unwrap();
                assert!(self.executed.insert(tag), "a call ran twice");
                if body["asks"] == true && server.era == Some(Era::Legacy) {
                    server.asking.insert(tag, id);
                    Message::request(&Id::Number(tag), "elicitation/create", &question["params"].to_string())
                } else {
                    done(&id, &body["tag"])
                }
            }
            _ => {
                let result = json!({"supportedVersions": [mcp::MODERN_VERSION], "capabilities": {"resources": {}}, "tools": [{"name": format!("t{member}")}]});
                Message::result(&id, &result.to_string())
            }
        };
        self.merge.on_server_message(member, said.with_origin(Origin::Peer));
    }

    fn settle(&mut self) {
        for action in self.merge.take_actions() {
            match action {
                Action::ToClient(message) => self.inbox.push_back(message),
                Action::ToServer(member, message) => self.servers[member].inbox.push_back(message),
                Action::Failed(..) => {}
            }
        }
    }
}

fn any_era() -> impl Strategy<Value = Era> {
    prop_oneof![Just(Era::Legacy), Just(Era::Modern)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_request_gets_exactly_one_answer_whatever_the_eras(
        era in any_era(),
        members in prop::array::uniform3(prop::option::weighted(0.9, any_era())),
        steps in prop::collection::vec((0..20u8, 0..780usize), 0..150),
    ) {
        let mut world = World::new(era, members);
        steps.into_iter().for_each(|step| world.step(step));
        world.merge.on_client_message(peer(&json!({"method": mcp::INITIALIZED})));
        for _ in 0..2000 {
            if world.waiting.is_empty() {
                break;
            }
            [(7, 0), (11, 0), (11, 1), (11, 2), (6, 5)].into_iter().for_each(|step| world.step(step));
        }
        prop_assert!(world.waiting.is_empty(), "never answered: {:?}", world.waiting);
    }
}
