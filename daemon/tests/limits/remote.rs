//! The limits on a remote server and on its sign-in.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use serde_json::{Value, json};
use weir_proto::{Id, MAX_MESSAGE_BYTES, Message};

use crate::caps::Cap;
use crate::http::{self, Request, Server, Wire};
use crate::support::{Client, Home, wait_until};
use crate::{MIB, assert_refused};

fn with_calls(handler: impl Fn(&Request, &mut Wire) + Send + Sync + 'static) -> Server {
    Server::start(move |request, wire| match request.method() {
        "tools/call" => handler(request, wire),
        _ => http::plain(request, wire),
    })
}

fn call(client: &mut Client, arguments: Value) -> Value {
    client.request("tools/call", json!({"name": "t", "arguments": arguments}))
}

#[test]
#[ignore = "heavy"]
fn a_reply_may_have_128_mib_as_a_body_or_an_event() {
    let server = with_calls(|request, wire| {
        let asked = &request.json["params"]["arguments"];
        let start = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"a":""#, request.json["id"]);
        let filler = "x".repeat(asked["bytes"].as_u64().unwrap() as usize - start.len() - 3);
        if asked["event"] == true {
            wire.events();
            wire.raw("data: ");
        } else {
            wire.raw("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n");
        }
        [&start, &filler, "\"}}\n\n"].into_iter().for_each(|part| wire.raw(part));
    });
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 800);
    let mut client = home.session(&["--http", &server.url()]);
    for event in [false, true] {
        client.start_call("t", json!({"bytes": MAX_MESSAGE_BYTES, "event": event}));
        assert_eq!(client.line().len(), MAX_MESSAGE_BYTES);
        for bytes in [MAX_MESSAGE_BYTES + 1, 3 * MAX_MESSAGE_BYTES] {
            let id = client.start_call("t", json!({"bytes": bytes, "event": event}));
            let line = client.line();
            assert!(line.len() < 1000, "{bytes} bytes passed for {id}");
            assert_refused(&serde_json::from_str(&line).unwrap(), &["128 MiB", "less"]);
        }
    }
    client.result("ping", json!({}));
}

/// A server that answers no call while `gate` is held.
fn gated(gate: &Arc<RwLock<()>>) -> Server {
    let gate = gate.clone();
    with_calls(move |request, wire| {
        drop(gate.read());
        wire.json(200, request.result(json!({})));
    })
}

#[test]
#[ignore = "heavy"]
fn a_client_may_have_128_calls_on_the_wire_and_50_000_in_all() {
    let (home, gate) = (Home::new(), Arc::new(RwLock::new(())));
    let (server, shut, _daemon) = (gated(&gate), gate.write(), Cap::on_daemon(&home, 200));
    let mut client = home.session(&["--http", &server.url()]);
    client.result("ping", json!({}));
    wait_until("the stream has been refused", || !server.seen("GET").is_empty());
    let ids: Vec<Value> = (0..50_000).map(|_| client.start_call("t", json!({}))).collect();
    assert_refused(&call(&mut client, json!({})), &["50,000", "try later"]);
    assert!(client.unread.is_empty());
    wait_until("the wire is full", || server.seen("tools/call").len() >= 128);
    assert_eq!(server.seen("tools/call").len(), 128);
    drop(shut);
    client.reply(&ids[500]);
}

#[test]
#[ignore = "heavy"]
fn a_client_may_have_256_mib_waiting() {
    let (home, gate) = (Home::new(), Arc::new(RwLock::new(())));
    let held = gate.clone();
    // All else waits for the handshake.
    let server = Server::start(move |request, wire| {
        drop(held.read());
        http::plain(request, wire)
    });
    let (_shut, _daemon) = (gate.write(), Cap::on_daemon(&home, 700));
    let mut client = home.client(&["--http", &server.url()]);
    client.start("initialize", json!({}));
    let params = json!({"a": "x".repeat(16 * MIB)}).to_string();
    for id in 100..120 {
        client.write(Message::request(&Id::Number(id), "test/wait", &params).bytes());
    }
    (0..20).for_each(|_| client.write(Message::notification("test/news", &params).bytes()));
    assert_refused(&client.request("ping", json!({})), &["256 MiB", "try later"]);
    assert_eq!(client.unread.len(), 4);
    wait_until("the client is told", || client.stderr().contains("test/news"));
}

#[test]
fn a_request_follows_5_redirects() {
    let server = with_calls(|request, wire| {
        let hops: u64 = request.field("hops").map_or(0, |hops| hops.parse().unwrap());
        if request.json["params"]["arguments"]["hops"] == hops {
            return http::plain(request, wire);
        }
        wire.respond(307, &[("location", &format!("/mcp?hops={}", hops + 1))], "");
    });
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 64);
    let mut client = home.session(&["--http", &server.url()]);
    assert_refused(&call(&mut client, json!({"hops": 6})), &["more than 5 times", "not carried out"]);
    client.call("t", json!({"hops": 5}));
}

#[test]
fn a_stream_is_reopened_5_times_without_news() {
    let (asked, reopened) = (std::sync::Mutex::new(None), AtomicUsize::new(0));
    let server =
        Server::start(move |request, wire| match (request.method(), request.header("last-event-id")) {
            ("tools/call", _) => {
                *asked.lock().unwrap() = Some(request.clone());
                reopened.store(0, SeqCst);
                wire.events();
                wire.raw("id: 1\nretry: 1\ndata:\n\n");
            }
            ("GET", Some(_)) => {
                let call = asked.lock().unwrap().clone().unwrap();
                wire.events();
                if call.json["params"]["arguments"]["after"] == reopened.fetch_add(1, SeqCst) + 1 {
                    wire.event(call.result(json!({})));
                }
            }
            _ => http::plain(request, wire),
        });
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 64);
    let mut client = home.session(&["--http", &server.url()]);
    client.call("t", json!({"after": 5}));
    assert_refused(&call(&mut client, json!({"after": 6})), &["outcome is unknown"]);
}

#[test]
fn an_error_page_is_quoted_up_to_1_mib_and_its_status_counts_beyond() {
    let server = with_calls(|request, wire| {
        let bytes = request.json["params"]["arguments"]["bytes"].as_u64().unwrap() as usize;
        wire.respond(503, &[], &("busy".to_owned() + &" ".repeat(bytes - 4)));
    });
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 64);
    let mut client = home.session(&["--http", &server.url()]);
    assert_refused(&call(&mut client, json!({"bytes": MIB})), &["503", ": busy."]);
    assert_refused(&call(&mut client, json!({"bytes": MIB + 1})), &["503 Service Unavailable."]);
}

#[test]
fn an_oauth_answer_may_have_1_mib() {
    for (bytes, words) in [(MIB, "PKCE"), (MIB + 1, "larger than 1 MiB")] {
        let server = Server::start(move |request, wire| {
            let origin = format!("http://{}", request.header("host").unwrap());
            match request.path() {
                "/.well-known/oauth-authorization-server" => {
                    // That it lacks PKCE is told only once it has been read.
                    let text =
                        json!({"issuer": origin, "authorization_endpoint": origin, "token_endpoint": origin});
                    let text = text.to_string();
                    wire.respond(200, &[], &(text.clone() + &" ".repeat(bytes - text.len())));
                }
                "/mcp" => wire.status(401),
                _ => wire.status(404),
            }
        });
        let home = Home::new();
        let _daemon = Cap::on_daemon(&home, 64);
        let said = String::from_utf8(home.weir(&["login", "--no-browser", &server.url()]).stderr).unwrap();
        assert!(said.contains(words), "{said}");
    }
}
