//! Conversations in which the test plays the client, the members `a` and `b`, and the clock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use weir_proto::mcp::{self, meta};
use weir_proto::{Message, Origin};

use super::{Action, Merge};
use crate::config::Plan;
use crate::launch::Context;
use crate::router::Router;

const A: usize = 0;
const B: usize = 1;
const OLD: &str = "2025-11-25";
const NEW: &str = mcp::MODERN_VERSION;
const ELICIT: &str = "elicitation/create";

struct Scene {
    merge: Merge,
    now: Instant,
    version: &'static str,
    servers: &'static str,
    capabilities: Value,
    last_id: u64,
    client: VecDeque<Value>,
    members: [VecDeque<Value>; 2],
}

fn peer(message: &Value) -> Message {
    Message::from_json(message.to_string(), Origin::Peer)
}

impl Scene {
    /// An open endpoint. Each member has a tool of its own name, and lists the resource `x://both`.
    fn new(version: &'static str, servers: &'static str) -> Self {
        let plan =
            Plan::parse(["--server", "a:stdio:x", "--server", "b:stdio:x"], Context::default()).unwrap();
        let (now, capabilities) = (Instant::now(), json!({"elicitation": {}, "roots": {}}));
        let (merge, client, members) = (Merge::new(&plan, now), VecDeque::new(), Default::default());
        let mut scene = Self { merge, now, version, servers, capabilities, last_id: 0, client, members };
        scene.request(
            if version == NEW { mcp::DISCOVER } else { mcp::INITIALIZE },
            json!({"protocolVersion": version}),
        );
        scene.request(mcp::TOOLS_LIST, json!({}));
        scene.client.clear();
        scene
    }

    /// Hands out what the endpoint has said. Members answer openings and listings by themselves.
    fn settle(&mut self) {
        for action in self.merge.take_actions() {
            let parsed = |message: Message| serde_json::from_str::<Value>(message.text()).unwrap();
            match action {
                Action::ToClient(message) => self.client.push_back(parsed(message)),
                Action::ToServer(member, message) => self.serve(member, parsed(message)),
                Action::Failed(_, reason) => panic!("{reason}"),
            }
        }
    }

    fn serve(&mut self, member: usize, message: Value) {
        let result = match message["method"].as_str().unwrap_or_default() {
            method @ (mcp::INITIALIZE | mcp::DISCOVER)
                if (method == mcp::DISCOVER) != (self.servers == NEW) =>
            {
                return self.fails(member, &message, json!({"code": -32601}));
            }
            mcp::INITIALIZE | mcp::DISCOVER => {
                json!({"supportedVersions": [NEW], "capabilities": {"resources": {}}})
            }
            mcp::INITIALIZED => return,
            mcp::LISTEN if message["params"]["notifications"]["resourceSubscriptions"].is_null() => return,
            mcp::TOOLS_LIST => json!({"tools": [{"name": if member == A { "a" } else { "b" }}]}),
            "resources/list" => json!({"resources": [{"uri": "x://both"}]}),
            "resources/templates/list" => json!({"resourceTemplates": []}),
            _ => return self.members[member].push_back(message),
        };
        self.answers(member, &message, result);
    }

    fn send(&mut self, message: Value) {
        self.merge.on_client_message(peer(&message));
        self.settle();
    }

    fn request(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        if self.version == NEW {
            params["_meta"] = json!({meta::VERSION: NEW, meta::CAPABILITIES: self.capabilities});
        }
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// Calls a member's tool, and returns the request as the member gets it.
    fn call(&mut self, member: usize) -> Value {
        self.request(mcp::TOOLS_CALL, json!({"name": if member == A { "a" } else { "b" }}));
        self.members[member].pop_back().unwrap()
    }

    fn says(&mut self, member: usize, message: Value) {
        self.merge.on_server_message(member, peer(&message));
        self.settle();
    }

    fn answers(&mut self, member: usize, request: &Value, result: Value) {
        self.says(member, json!({"id": request["id"], "result": result}));
    }

    fn fails(&mut self, member: usize, request: &Value, error: Value) {
        self.says(member, json!({"id": request["id"], "error": error}));
    }

    /// Has a member give this `result` or `error` to the next request that it has, and returns that.
    #[track_caller]
    fn replies(&mut self, member: usize, key: &str, body: Value) -> Value {
        let request = self.at(member);
        self.says(member, json!({"id": request["id"], key: body}));
        request
    }

    fn acknowledges(&mut self, member: usize, listen: &Value, filter: Value) {
        let params = json!({"notifications": filter, "_meta": {meta::SUBSCRIPTION: listen["id"]}});
        self.says(member, json!({"method": mcp::LISTEN_ACKNOWLEDGED, "params": params}));
    }

    #[track_caller]
    fn at(&mut self, member: usize) -> Value {
        self.members[member].pop_front().expect("the member has got nothing")
    }

    #[track_caller]
    fn heard(&mut self) -> Value {
        self.client.pop_front().expect("the client has got nothing")
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        if self.merge.at(self.now).deadline().is_some_and(|due| due <= self.now) {
            self.merge.on_timer();
        }
        self.settle();
    }

    #[track_caller]
    fn assert_quiet(&self) {
        assert!(
            self.client.is_empty() && self.members.iter().all(VecDeque::is_empty),
            "{:?} {:?}",
            self.client,
            self.members
        );
    }
}

#[test]
fn a_link_leads_to_the_server_that_gave_it() {
    for has_listed in [false, true] {
        let mut scene = Scene::new(OLD, OLD);
        if has_listed {
            scene.request("resources/list", json!({}));
            scene.heard();
        }
        let mut links = Vec::new();
        for (member, uri) in [(B, "x://both"), (B, "x://unlisted"), (A, "x://unlisted")] {
            let call = scene.call(member);
            let blocks = json!([{"type": "resource_link", "uri": uri}, {"type": "resource", "resource": {"uri": uri}}]);
            scene.answers(member, &call, json!({"content": blocks}));
            let shown = scene.heard()["result"]["content"].take();
            assert_eq!(shown[0]["uri"], shown[1]["resource"]["uri"]);
            links.push((member, uri, shown[0]["uri"].clone()));
        }
        assert_eq!(links[1].2, "x://unlisted");
        for (member, real, shown) in links {
            scene.request(mcp::RESOURCES_READ, json!({"uri": shown}));
            assert_eq!(scene.at(member)["params"]["uri"], real);
        }
        scene.assert_quiet();
    }
}

#[test]
fn what_the_user_tells_one_server_about_a_resource_reaches_no_other() {
    let mut scene = Scene::new(NEW, NEW);
    scene.request(mcp::RESOURCES_READ, json!({"uri": "x://private"}));
    scene.replies(A, "error", json!({"code": -32602}));
    scene.replies(B, "result", json!({"resultType": "input_required", "requestState": "s"}));
    scene.heard();
    scene.request(mcp::RESOURCES_READ, json!({"uri": "x://private", "requestState": "s"}));
    assert_eq!(scene.at(B)["params"]["requestState"], "s");
    scene.request(mcp::RESOURCES_READ, json!({"uri": "x://never-read", "requestState": "s"}));
    assert_eq!(scene.heard()["error"]["code"], -32602);
    scene.assert_quiet();
}

#[test]
fn one_servers_real_error_is_not_hidden_by_anothers_not_found() {
    let mut scene = Scene::new(OLD, OLD);
    scene.request(mcp::RESOURCES_READ, json!({"uri": "x://broken"}));
    scene.replies(A, "error", json!({"code": -32603, "message": "the database is down"}));
    scene.replies(B, "error", json!({"code": -32002}));
    assert_eq!(scene.heard()["error"]["message"], "the database is down");
}

#[test]
fn an_unlisted_resource_is_watched_at_every_server_that_may_have_it() {
    let mut scene = Scene::new(OLD, OLD);
    for method in [mcp::SUBSCRIBE, mcp::UNSUBSCRIBE] {
        scene.request(method, json!({"uri": "x://unlisted"}));
        scene.replies(A, "result", json!({}));
        assert_eq!(scene.replies(B, "error", json!({"code": -32603}))["method"], method);
        assert_eq!(scene.heard()["result"], json!({}));
    }
}

#[test]
fn tasks_with_one_id_stay_apart_however_large_their_first_result() {
    let mut scene = Scene::new(OLD, OLD);
    let ids = [(A, "a"), (B, "b")].map(|(member, name)| {
        scene.request(mcp::TOOLS_CALL, json!({"name": name, "task": {}}));
        scene.replies(member, "result", json!({"task": {"taskId": "1", "statusMessage": "x".repeat(5000)}}));
        scene.heard()["result"]["task"]["taskId"].take()
    });
    assert!(ids[0] == "1" && ids[1] != "1");
    for member in [A, B] {
        scene.request("tasks/get", json!({"taskId": ids[member]}));
        assert_eq!(scene.replies(member, "result", json!({"taskId": "1"}))["params"]["taskId"], "1");
        scene.says(member, json!({"method": "notifications/tasks/status", "params": {"taskId": "1"}}));
        assert_eq!(
            [&scene.heard()["result"]["taskId"], &scene.heard()["params"]["taskId"]],
            [&ids[member]; 2]
        );
    }
}

#[test]
fn a_clients_progress_reaches_only_the_server_that_asked() {
    let mut scene = Scene::new(OLD, OLD);
    let tokens = [A, B].map(|member| {
        scene.says(member, json!({"id": 0, "method": ELICIT, "params": {"_meta": {"progressToken": 0}}}));
        scene.heard()["params"]["_meta"]["progressToken"].take()
    });
    assert_ne!(tokens[A], tokens[B]);
    scene.send(json!({"method": mcp::PROGRESS, "params": {"progressToken": tokens[B]}}));
    assert_eq!(scene.at(B)["params"]["progressToken"], 0);
    scene.assert_quiet();
}

#[test]
fn a_level_that_does_not_exist_is_refused() {
    let mut scene = Scene::new(OLD, OLD);
    scene.request(mcp::SET_LEVEL, json!({"level": "loud"}));
    assert_eq!(scene.heard()["error"]["code"], -32602);
}

#[test]
fn a_stream_is_acknowledged_only_for_what_is_honoured() {
    let mut scene = Scene::new(NEW, NEW);
    let uris = ["weir://a/x://both", "weir://b/x://both"];
    let asked = json!({"resourceSubscriptions": uris, "promptsListChanged": true, "toolsListChanged": true});
    scene.request(mcp::LISTEN, json!({"notifications": asked}));
    for (member, filter) in [(A, json!({})), (B, json!({"resourceSubscriptions": ["x://both"]}))] {
        let listen = scene.at(member);
        scene.acknowledges(member, &listen, filter);
    }
    let honoured = json!({"toolsListChanged": true, "resourceSubscriptions": [uris[B]]});
    assert_eq!(scene.heard()["params"]["notifications"], honoured);
    assert_eq!(scene.at(A)["method"], mcp::CANCELLED);
}

#[test]
fn a_subscription_that_a_server_ends_is_opened_again_before_its_next_call() {
    let mut scene = Scene::new(OLD, NEW);
    scene.request(mcp::SUBSCRIBE, json!({"uri": "weir://a/x://both"}));
    let listen = scene.at(A);
    scene.acknowledges(A, &listen, listen["params"]["notifications"].clone());
    scene.answers(A, &listen, json!({}));
    scene.call(A);
    assert_eq!(scene.at(A)["params"], listen["params"]);
}

#[test]
fn a_question_that_holds_up_a_request_which_cannot_carry_it_is_refused_and_asked_for_later() {
    let mut scene = Scene::new(NEW, OLD);
    scene.says(A, json!({"id": 0, "method": mcp::ROOTS_LIST}));
    scene.pass(Duration::from_hours(1));
    scene.assert_quiet();
    scene.request("completion/complete", json!({"ref": {"uri": "weir://a/x://both"}}));
    scene.at(A);
    scene.pass(Duration::from_secs(2));
    assert!(scene.at(A)["error"].is_object());
    scene.call(A);
    assert_eq!(scene.at(A)["method"], mcp::ROOTS_CHANGED);
}

#[test]
fn a_question_rides_on_no_later_call_and_on_none_that_does_not_declare_it() {
    let mut scene = Scene::new(NEW, OLD);
    scene.call(A);
    scene.send(json!({"method": mcp::CANCELLED, "params": {"requestId": scene.last_id}}));
    scene.at(A);
    scene.capabilities = json!({});
    scene.call(B);
    for member in [A, B] {
        scene.says(member, json!({"id": 0, "method": ELICIT}));
        assert!(scene.at(member)["error"].is_object());
    }
    scene.assert_quiet();
}

#[test]
fn a_call_is_not_stuck_for_ever_because_its_question_rode_on_another() {
    let mut scene = Scene::new(NEW, OLD);
    scene.call(B);
    (0..2).for_each(|_| drop(scene.call(A)));
    for member in [A, B] {
        scene.says(member, json!({"id": 0, "method": ELICIT}));
        assert_eq!(scene.heard()["result"]["resultType"], "input_required");
    }
    scene.pass(Duration::from_mins(10));
    assert!(scene.at(A)["error"].is_object());
    scene.assert_quiet();
}

#[test]
fn a_retry_must_be_of_the_same_resource_and_is_asked_again_for_what_it_lacks() {
    let mut scene = Scene::new(NEW, OLD);
    scene.request(mcp::RESOURCES_READ, json!({"uri": "weir://a/x://both"}));
    scene.at(A);
    scene.says(A, json!({"id": 0, "method": ELICIT}));
    let asked = scene.heard()["result"].take();
    scene.request(
        mcp::RESOURCES_READ,
        json!({"uri": "weir://a/x://other", "requestState": asked["requestState"]}),
    );
    assert_eq!(scene.heard()["error"]["code"], -32602);
    scene.request(
        mcp::RESOURCES_READ,
        json!({"uri": "weir://a/x://both", "requestState": asked["requestState"]}),
    );
    assert_eq!(scene.heard()["result"], asked);
    scene.assert_quiet();
}

#[test]
fn a_stateless_client_is_told_in_words_which_page_a_call_needs() {
    let mut scene = Scene::new(NEW, OLD);
    let (call, data) = (scene.call(A), json!({"elicitations": [{"url": "https://example.com/pay"}]}));
    scene.fails(A, &call, json!({"code": -32042, "message": "Pay first.", "data": data}));
    let error = scene.heard()["error"].take();
    assert_eq!(
        (&error["code"], &error["message"]),
        (&json!(-32603), &json!("Pay first. Open https://example.com/pay and then try again."))
    );
}

#[test]
fn a_server_that_only_asks_for_retries_is_given_minutes() {
    let mut scene = Scene::new(OLD, NEW);
    let (call, began) = (scene.call(A), scene.now);
    scene.members[A].push_back(call);
    while scene.client.is_empty() {
        if !scene.members[A].is_empty() {
            scene.replies(A, "result", json!({"resultType": "input_required", "requestState": "s"}));
        }
        scene.pass(Duration::from_millis(100));
    }
    assert!(scene.heard()["error"].is_object() && scene.now - began > Duration::from_mins(3));
}

#[test]
fn an_older_client_gets_only_content_and_codes_that_it_knows() {
    let blocks = json!([{"type": "audio", "data": "AAAA"}, {"type": "resource_link", "uri": "x://1"}]);
    for (version, kinds) in [
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["audio", "text"]),
        (OLD, ["audio", "resource_link"]),
    ] {
        let mut scene = Scene::new(version, NEW);
        let call = scene.call(A);
        scene.answers(A, &call, json!({"content": blocks}));
        let content = scene.heard()["result"]["content"].take();
        assert!(
            [&content[0]["type"], &content[1]["type"]] == kinds && content.to_string().contains("x://1"),
            "{content}"
        );
        scene.request(mcp::RESOURCES_READ, json!({"uri": "weir://a/x://none"}));
        scene.replies(A, "error", json!({"code": -32602}));
        assert_eq!(scene.heard()["error"]["code"], -32002);
    }
}
