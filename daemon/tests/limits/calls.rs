//! What may wait: for a server, for a client that does not read, and between the eras.

use std::sync::mpsc;

use serde_json::{Value, json};
use weir_proto::{Id, Message};

use crate::caps::Cap;
use crate::puppet::Puppet;
use crate::support::{Home, server, wait_until};
use crate::{MIB, assert_refused};

#[test]
#[ignore = "heavy"]
fn a_shared_server_may_owe_100_000_answers() {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 200);
    let mut client = Puppet::session(&home, &["--share"], |mut server| {
        let calls: Vec<Message> = (0..100_000).map(|_| server.call().unwrap()).collect();
        // The client's cue, as a request would be refused.
        server.await_notification("test/go");
        calls.iter().for_each(|call| server.answer(call, "{}"));
        server.call();
    });
    let _shim = Cap::on_shim(&client, 32);
    client.tools();
    (0..100_000).for_each(|_| _ = client.start("test/wait", json!({})));
    assert_refused(&client.request("test/wait", json!({})), &["too many unanswered", "not sent", "Wait"]);
    client.notify("test/go", json!({}));
    assert!((0..100_000).all(|_| client.line().contains("result")));
}

#[test]
#[ignore = "heavy"]
fn a_server_that_does_not_read_is_sent_256_mib() {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 450);
    let (go, gone) = mpsc::channel::<()>();
    let mut client = Puppet::session(&home, &["--share"], move |mut server| {
        while let Some(call) = server.call() {
            server.answer(&call, "{}");
            let _ = gone.recv();
        }
    });
    client.result("test/first", json!({}));
    let params = json!({"a": "x".repeat(MIB)}).to_string();
    for id in 100..400 {
        client.write(Message::request(&Id::Number(id), "test/wait", &params).bytes());
    }
    assert_refused(&client.reply(&json!(399)), &["not sent", "stopped reading", "weir restart"]);
    let refused = client.unread.drain(..).count() + 1;
    assert!((256..260).contains(&(300 - refused)), "{refused}");
    drop(go);
    assert!((refused..300).all(|_| client.line().contains("result")));
}

#[test]
#[ignore = "heavy"]
fn what_waits_for_a_server_to_start_is_bounded() {
    // A file among the arguments would be part of the launch's identity.
    let script = r#"exec "$0" --gate open"#;
    for flags in [&["--on-demand", "sh", "-c", script, server()][..], &["--config", "servers.json"]] {
        let home = Home::new();
        let _daemon = Cap::on_daemon(&home, 450);
        home.write(
            "servers.json",
            json!({"mcpServers": {"s": {"command": "sh", "args": ["-c", script, server()]}}}).to_string(),
        );
        home.write("open", "");
        let mut first = home.session(flags);
        first.tools();
        first.finish();
        std::fs::remove_file(home.path("open")).unwrap();
        let mut client = home.session(flags);
        let params = json!({"name": "echo", "arguments": {"a": "x".repeat(16 * MIB)}}).to_string();
        for id in 100..132 {
            client.write(Message::request(&Id::Number(id), "tools/call", &params).bytes());
        }
        assert_refused(&client.reply(&json!(131)), &["not sent"]);
        assert_eq!(client.unread.len(), 15);
    }
}

#[test]
#[ignore = "heavy"]
fn a_client_of_a_shared_server_that_does_not_read_loses_notifications_and_then_the_server() {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 450);
    let mut stalled = Puppet::session(&home, &["--share"], |mut server| {
        let (megabyte, mut owed, mut token) =
            (json!({"data": "x".repeat(MIB)}).to_string(), Vec::new(), String::new());
        while let Some(call) = server.call() {
            let times = call.get(&["times"]).map_or(0, |times| times.parse().unwrap());
            let progress = |params| {
                Message::notification("notifications/progress", params).with(&["progressToken"], &token)
            };
            match &*call.method() {
                "test/watch" => {
                    token = call.get(&["_meta", "progressToken"]).unwrap().to_owned();
                    continue;
                }
                "test/owe" => {
                    owed.push(call);
                    continue;
                }
                "test/notify" => {
                    std::iter::repeat_n(progress(&megabyte), times).for_each(|news| server.send(news.bytes()))
                }
                "test/stall" => (0..times).for_each(|_| server.send(progress("{}").bytes())),
                _ => owed.drain(..times).for_each(|call| server.answer(&call, &megabyte)),
            }
            server.answer(&call, "{}");
        }
    });
    stalled.start("test/watch", json!({"_meta": {"progressToken": 1}}));
    stalled.result("test/pay", json!({}));
    let mut other = Puppet::join(&home, &["--share"]);
    let mut order = |method, times: usize| {
        // The test's client reads 64 messages ahead.
        other.result("test/stall", json!({"times": 70}));
        other.result(method, json!({"times": times}));
    };
    for (sent, arrived) in [(15, 15..16), (40, 16..22)] {
        order("test/notify", sent);
        stalled.result("test/pay", json!({}));
        let count = stalled.unread.drain(..).filter(|message| message["params"]["data"].is_string()).count();
        assert!(arrived.contains(&count), "{count} of {sent}");
    }
    for (owed, is_kept) in [(250, true), (270, false)] {
        let ids: Vec<Value> = (0..owed).map(|_| stalled.start("test/owe", json!({}))).collect();
        stalled.result("test/pay", json!({}));
        order("test/pay", owed);
        let answered = ids.iter().filter(|id| stalled.reply(id).get("result").is_some()).count();
        assert_eq!(answered == owed, is_kept, "{answered} of {owed}");
    }
    wait_until("the client is told why", || stalled.stderr().contains("stopped reading"));
    order("test/pay", 0);
}

#[test]
fn a_stateless_server_may_ask_a_session_for_64_rounds() {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 64);
    let remote = crate::http::Server::start(|request, wire| {
        let params = &request.json["params"];
        let round = params["requestState"].as_str().map_or(0, |state| state.parse::<u64>().unwrap());
        let result = match request.method() {
            "initialize" => {
                let error = json!({"code": -32022, "message": "Unsupported protocol version"});
                return wire.json(400, json!({"jsonrpc": "2.0", "id": request.json["id"], "error": error}));
            }
            "server/discover" => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
            "tools/call" if params["arguments"]["rounds"] != round => {
                json!({"resultType": "input_required", "inputRequests": {"q": {"method": "roots/list"}}, "requestState": (round + 1).to_string()})
            }
            _ => json!({"tools": [{"name": "t", "inputSchema": {"type": "object"}}], "content": []}),
        };
        wire.json(200, request.result(result));
    });
    let client = home.client(&["--mode", "eager", "--server", &format!("s:http:{}", remote.url())]);
    let mut client = client.able_to(json!({"roots": {}})).opened();
    let [fits, too_many] = [64, 65].map(|rounds| {
        let id = client.start_call("t", json!({"rounds": rounds}));
        for _ in 0..64 {
            let question = client.expect("roots/list");
            client.answer(&question, json!({"roots": []}));
        }
        client.reply(&id)
    });
    assert!(fits["result"].is_object());
    assert_refused(&too_many, &["after 64 rounds"]);
}

#[test]
fn a_stateless_client_may_leave_256_calls_waiting_for_its_retry() {
    let home = Home::new();
    let spec = format!("s:stdio:{}:--record:seen", server());
    let client = home.client(&["--mode", "eager", "--server", &spec]).in_era(true);
    let mut client = client.able_to(json!({"elicitation": {}})).opened();
    let mut park = || {
        assert_eq!(
            client.call("ask", json!({"method": "elicitation/create"}))["resultType"],
            "input_required"
        );
    };
    park();
    let _daemon = Cap::on_daemon(&home, 64);
    (1..256).for_each(|_| park());
    let cancelled = || home.received("seen", "notifications/cancelled");
    assert!(cancelled().is_empty());
    park();
    wait_until("the oldest is cancelled", || !cancelled().is_empty());
    assert_eq!(cancelled()[0]["params"]["requestId"], home.received("seen", "tools/call")[0]["id"]);
}

#[test]
fn a_daemon_that_is_out_of_descriptors_costs_no_client_its_server() {
    let home = Home::new();
    let mut first = home.session(&[server()]);
    let daemon = home.daemon_pid().unwrap();
    let mut clients = Vec::new();
    for spare in [3, 5, 7, 9, 11, 15, 50] {
        crate::caps::leave_descriptors(daemon, spare);
        let client = clients.push_mut(home.session(&[server()]));
        client.call("echo", json!({}));
        if spare < 50 {
            wait_until("it says why", || {
                client.stderr().contains("standalone: the daemon has too many open files")
            });
        }
        first.call("echo", json!({}));
    }
    assert_eq!(home.weir_json(&["status"])["connections"].as_array().unwrap().len(), 2);
}
