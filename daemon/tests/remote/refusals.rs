//! Refusals that come under the id of the request, which the server has therefore read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::http::{self, Request, Server, Wire};
use crate::streamable::with_calls;
use crate::{Home, Window, assert_error};

fn refuse(request: &Request, wire: &mut Wire, status: u16, message: &str) {
    wire.json(
        status,
        json!({"jsonrpc": "2.0", "id": request.json["id"], "error": {"code": -32001, "message": message}}),
    );
}

#[test]
fn a_call_whose_own_error_speaks_of_a_session_is_not_repeated() {
    for status in [400, 404, 410] {
        let server =
            with_calls(move |request, wire| refuse(request, wire, status, "Step 2: no browser session"));
        let home = Home::new();
        let mut window = Window::ready(&home, &server, &[]);
        assert_error(&window.call(json!({})), &["no browser session"]);
        assert_eq!(server.seen("tools/call").len(), 1, "{status}");
        window.echo(json!({"plain": true}));
        assert_eq!(server.seen("initialize").len(), 1, "{status}");
    }
}

#[test]
fn a_session_in_which_every_request_is_refused_is_renewed() {
    for (status, message) in [(404, "Not Found"), (400, "No valid session ID provided")] {
        let generation = Arc::new(AtomicUsize::new(0));
        let current = generation.clone();
        let server = Server::start(move |request, wire| {
            let session = current.load(SeqCst).to_string();
            match request.method() {
                "initialize" => http::open_session(request, wire, &session),
                _ if request.header("mcp-session-id") != Some(&session) => {
                    refuse(request, wire, status, message)
                }
                _ => http::plain(request, wire),
            }
        });
        let home = Home::new();
        let mut window = Window::ready(&home, &server, &[]);
        window.echo(json!({"n": 1}));
        generation.store(1, SeqCst);
        window.echo(json!({"n": 2}));
        assert_eq!(server.seen("initialize").len(), 2, "{status}");
    }
}

#[test]
fn a_client_that_only_listens_gets_a_new_session_when_its_stream_is_refused() {
    let sessions = AtomicUsize::new(0);
    let server = Server::start(move |request, wire| {
        match (request.method(), request.header("mcp-session-id"), request.header("last-event-id")) {
            ("initialize", ..) => {
                http::open_session(request, wire, &sessions.fetch_add(1, SeqCst).to_string())
            }
            ("GET", Some("0"), None) => {
                wire.events();
                wire.raw("id: 1\nretry: 1\ndata:\n\n");
            }
            ("GET" | "ping", Some("0"), _) => wire.status(404),
            ("GET", ..) => {
                wire.events();
                wire.event(json!({"jsonrpc": "2.0", "method": "notifications/message"}));
                wire.hold();
            }
            _ => http::plain(request, wire),
        }
    });
    let home = Home::new();
    assert_eq!(Window::ready(&home, &server, &[]).next()["method"], "notifications/message");
}

#[test]
fn after_a_renewal_the_client_hears_of_the_lists_that_differ() {
    let sessions = AtomicUsize::new(0);
    let server =
        Server::start(move |request, wire| match (request.method(), request.header("mcp-session-id")) {
            ("initialize", _) => {
                http::open_session(request, wire, &sessions.fetch_add(1, SeqCst).to_string())
            }
            ("tools/call", Some("0")) => wire.status(404),
            ("prompts/list", session) => {
                wire.json(200, request.result(json!({"prompts": [{"name": session}]})))
            }
            _ => http::plain(request, wire),
        });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    ["tools/list", "prompts/list"].into_iter().for_each(|method| drop(window.result(method, json!({}))));
    window.echo(json!({}));
    assert_eq!(window.next()["method"], "notifications/prompts/list_changed");
}
