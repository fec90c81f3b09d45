//! The fallback to HTTP+SSE.

use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};

use serde_json::{Value, json};

use crate::http::{self, Server};
use crate::{Home, Window, assert_error, stateless};

/// A server of the older transport. It refuses a POST to its stream with `status`, and cuts the stream
/// at a call with the argument `cut`.
fn older(status: u16) -> Server {
    let sessions: Mutex<Vec<Sender<Option<Value>>>> = Mutex::default();
    Server::start(move |request, wire| match (request.verb.as_str(), request.field("session")) {
        ("GET", _) => {
            let (sender, messages) = channel();
            let mut all = sessions.lock().unwrap();
            wire.events();
            wire.raw(format!("event: endpoint\ndata: /inbox?session={}\n\n", all.len()));
            all.push(sender);
            drop(all);
            messages.iter().map_while(|message| message).for_each(|message| wire.event(message));
        }
        (_, Some(session)) => {
            wire.respond(202, &[], "Accepted");
            if !request.json["id"].is_null() {
                let reply =
                    request.json["params"]["arguments"]["cut"].is_null().then(|| http::answer(request));
                sessions.lock().unwrap()[session.parse::<usize>().unwrap()].send(reply).unwrap();
            }
        }
        _ => wire.respond(status, &[], "<html>Cannot POST</html>"),
    })
}

#[test]
fn a_client_that_opens_with_the_probe_reaches_an_older_server() {
    for status in [400, 404, 405] {
        let (home, server) = (Home::new(), older(status));
        let mut window = Window::open(&home, &server.url(), &[], &[]);
        assert_eq!(window.request("server/discover", stateless(json!({})))["error"]["code"], -32601);
        window.initialize();
        window.echo(json!({"n": 1}));
        window.finish();
        let log = crate::log(&home);
        let fell_back = log.find("StreamableHTTP connection failed, falling back to SSE transport").unwrap();
        assert!(log[fell_back..].contains("Connected using SSE transport"));
    }
}

#[test]
fn the_sse_option_skips_the_first_try() {
    let (home, server) = (Home::new(), older(500));
    Window::ready(&home, &server, &["--sse"]).echo(json!({}));
    assert!(server.seen("/mcp").iter().all(|request| request.verb == "GET"));
}

#[test]
fn an_outage_is_no_reason_to_fall_back_and_a_wrong_address_says_so() {
    let home = Home::new();
    for (server, status, gets) in
        [(older(503), "503", 0), (Server::start(|_, wire| wire.status(404)), "404", 1)]
    {
        let reply = Window::open(&home, &server.url(), &[], &[]).request("initialize", crate::greeting());
        assert_error(&reply, &[status]);
        assert_eq!(server.seen("GET").len(), gets);
    }
}

#[test]
fn a_cut_stream_fails_its_calls_and_the_next_call_has_a_new_handshake() {
    let (home, server) = (Home::new(), older(405));
    let mut window = Window::ready(&home, &server, &[]);
    assert_error(&window.call(json!({"cut": true})), &["outcome is unknown"]);
    window.echo(json!({"n": 2}));
    assert_eq!(window.finish(), [] as [Value; 0]);
    let second = server.all().into_iter().filter(|request| request.target == "/inbox?session=1");
    let methods: Vec<String> = second.map(|request| request.method().to_owned()).collect();
    assert_eq!(methods, ["initialize", "notifications/initialized", "tools/call"]);
}

#[test]
fn an_endpoint_at_another_origin_gets_no_credentials() {
    let other = Server::start(|_, wire| wire.status(401));
    let inbox = other.url();
    let server = Server::start(move |_, wire| {
        wire.events();
        wire.raw(format!("event: endpoint\ndata: {inbox}\n\n"));
        wire.hold();
    });
    let home = Home::new();
    let mut window =
        Window::open(&home, &server.url(), &["--header", "X-Key: canary"], &[("MCP_API_KEY", "canary")]);
    assert_error(&window.request("initialize", crate::greeting()), &[&other.origin, "gets no credentials"]);
    assert_eq!(server.seen("GET")[0].header("x-key"), Some("canary"));
    assert_eq!(other.all().len(), 1);
    assert!(!format!("{:?}", other.all()).contains("canary"));
}
