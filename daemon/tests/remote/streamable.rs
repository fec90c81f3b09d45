//! Streamable HTTP with sessions.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};

use serde_json::{Value, json};

use crate::http::{self, Request, Server, Wire};
use crate::{Home, Window, assert_error, wait_until};

/// A plain server whose calls go to `handler`.
pub fn with_calls(handler: impl Fn(&Request, &mut Wire) + Send + Sync + 'static) -> Server {
    Server::start(move |request, wire| match request.method() {
        "tools/call" if request.json["params"]["arguments"]["plain"].is_null() => handler(request, wire),
        _ => http::plain(request, wire),
    })
}

fn note(method: &str) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": {}})
}

#[test]
fn a_session_carries_its_id_and_version_on_pooled_connections_and_is_deleted() {
    let (home, server) = (Home::new(), Server::start(http::plain));
    let mut window = Window::ready(&home, &server, &[]);
    (0..20).for_each(|n| window.echo(json!({"n": n})));
    window.finish();
    let requests = server.all();
    assert_eq!((requests[0].method(), requests[0].header("mcp-session-id")), ("initialize", None));
    assert_eq!(requests[1].method(), "notifications/initialized");
    for request in &requests[1..] {
        assert_eq!(request.header("mcp-session-id"), Some("first"));
        assert_eq!(request.header("mcp-protocol-version"), Some("2025-06-18"));
    }
    assert_eq!(requests.last().unwrap().verb, "DELETE");
    assert!(requests.iter().all(|request| request.connection < 4));
    assert!(crate::log(&home).contains("Connected using StreamableHTTP transport"));
}

#[test]
fn what_is_piped_in_at_once_is_answered_before_the_shim_exits() {
    let (home, server) = (Home::new(), Server::start(http::plain));
    let mut window = Window::open(&home, &server.url(), &[], &[]);
    window.start("initialize", crate::greeting());
    window.send(note("notifications/initialized"));
    window.start("tools/call", json!({"name": "t", "arguments": {"n": 1}}));
    let replies = window.finish();
    assert_eq!((replies.len(), &replies[1]["result"]["echo"]), (2, &json!({"n": 1})));
    assert_eq!(server.seen("tools/call")[0].header("mcp-session-id"), Some("first"));
}

#[test]
fn calls_run_side_by_side() {
    let all_arrived = Barrier::new(30);
    let server = with_calls(move |request, wire| {
        all_arrived.wait();
        http::plain(request, wire);
    });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    let ids: Vec<Value> =
        (0..30).map(|n| window.start("tools/call", json!({"name": "t", "arguments": {"n": n}}))).collect();
    for reply in (0..30).map(|_| window.next()) {
        assert_eq!(reply["id"], ids[reply["result"]["echo"]["n"].as_u64().unwrap() as usize]);
    }
}

#[test]
fn events_become_one_line_each_however_they_are_cut() {
    let server = with_calls(|request, wire| {
        wire.events();
        let stream = format!(
            "\u{feff}: hello\r\n\r\nid: 1\r\ndata:\r\n\r\nevent: other\ndata: x\n\ndata: not json\n\ndata: {}\n\n\
             data: {{\"jsonrpc\": \"2.0\",\r\ndata: \"id\": {},\r\ndata: \"result\": {{\"text\": \"世 界\"}}}}\r\n\r\n",
            note("notifications/message"),
            request.json["id"]
        );
        stream.bytes().for_each(|byte| wire.raw([byte]));
    });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    window.start("tools/call", json!({"name": "t"}));
    assert_eq!(window.next(), note("notifications/message"));
    assert_eq!(window.next()["result"], json!({"text": "世 界"}));
}

#[test]
fn large_messages_pass_both_ways_and_an_oversize_reply_is_one_error() {
    let server = with_calls(|_, wire| wire.raw("HTTP/1.1 200 OK\r\ncontent-length: 134217729\r\n\r\n"));
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    assert_error(&window.call(json!({})), &["larger than"]);
    window.echo(json!({"plain": "é".repeat(3 << 20)}));
}

#[test]
fn the_server_can_ask_on_its_get_stream_which_comes_back_when_cut() {
    let server = Server::start(|request, wire| match (request.method(), request.header("last-event-id")) {
        ("GET", None) => {
            wire.events();
            wire.raw("id: before\nretry: 1\ndata:\n\n");
        }
        ("GET", Some(id)) => {
            wire.events();
            wire.event(json!({"jsonrpc": "2.0", "id": id, "method": "roots/list"}));
            wire.hold();
        }
        _ => http::plain(request, wire),
    });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    assert_eq!(window.next()["id"], "before");
    let reply = json!({"jsonrpc": "2.0", "id": "before", "result": {"roots": []}});
    window.send(reply.clone());
    wait_until("the reply arrives", || server.all().iter().any(|request| request.json == reply));
}

#[test]
fn a_cut_stream_is_resumed_without_repeating_the_call() {
    let call = Mutex::new(None);
    let server =
        Server::start(move |request, wire| match (request.method(), request.header("last-event-id")) {
            ("tools/call", _) => {
                *call.lock().unwrap() = Some(request.clone());
                wire.events();
                wire.raw("id: 7\nretry: 10\ndata:\n\ndata: {\"half");
            }
            ("GET", Some("7")) => {
                wire.events();
                wire.event(http::answer(call.lock().unwrap().as_ref().unwrap()));
            }
            _ => http::plain(request, wire),
        });
    let home = Home::new();
    Window::ready(&home, &server, &[]).echo(json!({"n": 1}));
    assert_eq!(server.seen("tools/call").len(), 1);
}

#[test]
fn a_call_that_may_have_run_is_never_repeated() {
    let starts = [
        "",
        "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n{",
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n",
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\nid: 1\nretry: 1\ndata:\n\n",
    ];
    let server =
        Server::start(move |request, wire| match request.json["params"]["arguments"]["start"].as_u64() {
            Some(start) => wire.raw(starts[start as usize]),
            // To the resumption too: a forgotten session is no proof that the call did not run.
            None if request.verb == "GET" => wire.status(404),
            None => http::plain(request, wire),
        });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    for start in 0..starts.len() {
        assert_error(&window.call(json!({"start": start})), &["outcome is unknown"]);
        assert_eq!(server.seen("tools/call").len(), start + 1);
    }
    window.echo(json!({}));
}

#[test]
fn a_forgotten_session_is_renewed_once_and_out_of_sight() {
    let refusals = [
        (404, String::new()),
        (400, json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": "No valid session ID"}}).to_string()),
        (401, "Session not found".to_owned()),
    ];
    for (status, body) in refusals {
        let generation = Arc::new(AtomicUsize::new(0));
        let current = generation.clone();
        let server = Server::start(move |request, wire| {
            let session = current.load(SeqCst).to_string();
            match request.method() {
                "initialize" => http::open_session(request, wire, &session),
                _ if request.header("mcp-session-id") != Some(&session) => wire.respond(status, &[], &body),
                _ => http::plain(request, wire),
            }
        });
        let home = Home::new();
        let mut window = Window::ready(&home, &server, &[]);
        window.request("logging/setLevel", json!({"level": "debug"}));
        for (method, uri) in
            [("subscribe", "a:kept"), ("subscribe", "a:dropped"), ("unsubscribe", "a:dropped")]
        {
            window.request(&format!("resources/{method}"), json!({"uri": uri}));
        }
        generation.store(1, SeqCst);
        (0..5).for_each(|_| _ = window.start("tools/call", json!({"name": "t", "arguments": {}})));
        let replies = window.finish();
        assert_eq!(replies.len(), 5, "{replies:?}");
        assert!(replies.iter().all(|reply| reply["result"]["echo"] == json!({})), "{replies:?}");

        let handshakes = server.seen("initialize");
        assert_eq!(handshakes.len(), 2);
        assert_eq!(
            (&handshakes[1].json["params"], handshakes[1].header("mcp-session-id")),
            (&crate::greeting(), None)
        );
        let mut renewed = server.all();
        renewed.retain(|request| request.header("mcp-session-id") == Some("1") && request.verb == "POST");
        let methods: Vec<&str> = renewed.iter().map(Request::method).collect();
        assert_eq!(
            methods[..4],
            ["notifications/initialized", "logging/setLevel", "resources/subscribe", "tools/call"]
        );
        assert_eq!(renewed[2].json["params"]["uri"], "a:kept");
        assert_eq!(crate::sign_ins(&home), json!([]));
    }
}

#[test]
fn a_server_that_refuses_every_session_is_asked_only_twice() {
    let (home, server) = (Home::new(), with_calls(|_, wire| wire.status(404)));
    assert_error(&Window::ready(&home, &server, &[]).call(json!({})), &["404"]);
    assert_eq!(server.seen("tools/call").len(), 2);
}

#[test]
fn a_renewal_that_meets_an_outage_is_tried_again_by_the_next_call() {
    let handshakes = AtomicUsize::new(0);
    let server = Server::start(move |request, wire| match request.method() {
        "initialize" => match handshakes.fetch_add(1, SeqCst) {
            1 => wire.status(503),
            number => http::open_session(request, wire, &number.to_string()),
        },
        "tools/call" if request.header("mcp-session-id") != Some("2") => wire.status(404),
        _ => http::plain(request, wire),
    });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    assert_error(&window.call(json!({})), &["503"]);
    window.echo(json!({}));
}

#[test]
fn every_http_failure_is_one_error_for_its_id() {
    let null_id = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"too odd"}}"#;
    let page = "<html><title>Sign in to Wi-Fi</title><script>x</script></html>";
    let cases: [(u16, &str, &[&str]); 9] = [
        (503, "back \x1b[31m\nsoon", &["503", "back [31m soon"]),
        (429, "", &["429", "Retry after 30 seconds"]),
        (502, page, &["502", "HTML page", "outcome is unknown"]),
        (200, page, &["HTML page titled \"Sign in to Wi-Fi\""]),
        (202, "", &["202", "nothing"]),
        (200, r#"{"jsonrpc":"2.0","id":"another","result":{}}"#, &["in place of a reply"]),
        (400, null_id, &["400", "too odd"]),
        (200, null_id, &["too odd"]),
        (403, "", &["403"]),
    ];
    let server = with_calls(move |request, wire| {
        let (status, body, _) = cases[request.json["params"]["arguments"]["case"].as_u64().unwrap() as usize];
        wire.respond(status, &[("retry-after", "30")], body);
    });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    for (case, (_, _, words)) in cases.iter().enumerate() {
        let reply = window.call(json!({"case": case}));
        assert_error(&reply, words);
        assert!(!reply.to_string().contains("weir login"), "{reply}");
    }
    assert_eq!(window.finish(), [] as [Value; 0]);
    assert_eq!(server.seen("tools/call").len(), cases.len());
}

#[test]
fn a_servers_own_error_passes_unchanged_whatever_its_status() {
    let error = json!({"code": -32602, "message": "no", "data": {"why": [1]}});
    let sent = error.clone();
    let server = with_calls(move |request, wire| {
        wire.json(400, json!({"jsonrpc": "2.0", "id": request.json["id"], "error": sent}))
    });
    let home = Home::new();
    assert_eq!(Window::ready(&home, &server, &[]).call(json!({}))["error"], error);
}

#[test]
fn a_server_that_is_not_there_is_an_error_that_is_safe_to_retry() {
    // Bound, so that the port stays ours, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let home = Home::new();
    let mut window = Window::open(&home, &format!("http://{}/mcp", socket.local_addr().unwrap()), &[], &[]);
    assert_error(&window.request("initialize", crate::greeting()), &["cannot connect", "not carried out"]);
}

#[test]
fn servers_that_bend_the_rules_for_notifications_and_get_are_borne() {
    for (status, body, get_status) in [(200, "null", 400), (204, "", 404), (200, "", 200)] {
        let server = Server::start(move |request, wire| match request.method() {
            "GET" => wire.respond(get_status, &[("content-type", "text/html")], "<html></html>"),
            "notifications/initialized" => wire.respond(status, &[], body),
            "notifications/roots/list_changed" => wire.status(500),
            _ => http::plain(request, wire),
        });
        let home = Home::new();
        let mut window = Window::ready(&home, &server, &[]);
        wait_until("the GET is tried", || !server.seen("GET").is_empty());
        window.send(note("notifications/roots/list_changed"));
        (0..3).for_each(|_| window.echo(json!({})));
        assert_eq!(window.finish(), [] as [Value; 0]);
        assert_eq!((server.seen("GET").len(), server.seen("initialize").len()), (1, 1));
    }
}

#[test]
fn a_cancelled_call_is_announced_and_lets_go_of_its_stream() {
    let is_closed = Arc::new(AtomicBool::new(false));
    let closed = is_closed.clone();
    let server = with_calls(move |_, wire| {
        wire.events();
        wire.event(note("notifications/message"));
        wire.hold();
        closed.store(true, SeqCst);
    });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    let id = window.start("tools/call", json!({"name": "t"}));
    window.next();
    window.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}));
    wait_until("the stream closes", || is_closed.load(SeqCst));
    assert_eq!(window.finish(), [] as [Value; 0]);
    assert_eq!(server.seen("notifications/cancelled")[0].json["params"]["requestId"], id);
}

#[test]
fn a_killed_client_leaves_no_session_behind() {
    let (home, server) = (Home::new(), with_calls(|_, wire| wire.hold()));
    let mut window = Window::ready(&home, &server, &[]);
    window.start("tools/call", json!({"name": "t"}));
    wait_until("the call arrives", || !server.seen("tools/call").is_empty());
    drop(window);
    wait_until("the session is deleted", || !server.seen("DELETE").is_empty());
}

#[test]
fn a_late_answer_to_the_old_session_is_not_given_to_the_new() {
    let sessions = AtomicUsize::new(0);
    let server =
        Server::start(move |request, wire| match (request.method(), request.header("mcp-session-id")) {
            ("initialize", _) => {
                http::open_session(request, wire, &sessions.fetch_add(1, SeqCst).to_string())
            }
            ("tools/call", Some("0")) => wire.status(404),
            ("GET", _) => {
                wire.events();
                wire.event(json!({"jsonrpc": "2.0", "id": 0, "method": "elicitation/create"}));
                wire.hold();
            }
            _ => http::plain(request, wire),
        });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    let old = window.expect("elicitation/create");
    window.echo(json!({}));
    let new = window.expect("elicitation/create");
    window.answer(&old, json!({"action": "accept"}));
    window.answer(&new, json!({"action": "decline"}));
    window.finish();
    let answers: Vec<Value> = server.seen("POST").into_iter().map(|request| request.json).collect();
    assert_eq!(answers, [json!({"jsonrpc": "2.0", "id": 0, "result": {"action": "decline"}})]);
}

#[test]
fn a_reply_that_the_server_refuses_is_not_answered() {
    let server = Server::start(|request, wire| match request.method() {
        "POST" => wire.status(503),
        _ => http::plain(request, wire),
    });
    let home = Home::new();
    let mut window = Window::ready(&home, &server, &[]);
    window.answer(&json!({"id": 7}), json!({}));
    wait_until("the failure is reported", || window.stderr().contains("could not send a reply"));
    assert_eq!(window.finish(), [] as [Value; 0]);
}

#[test]
fn accounts_and_keys_at_one_url_share_neither_the_cache_nor_a_session() {
    let (home, server) = (Home::new(), Server::start(http::plain));
    let who =
        [["--account", "work"], ["--account", "home"], ["--header", "X-Key: 1"], ["--header", "X-Key: 2"]];
    let mut windows = Vec::new();
    for args in who.iter().chain(&who) {
        windows.push(Window::ready(&home, &server, &[&["--on-demand", "--share"], &args[..]].concat()));
        windows.last_mut().unwrap().echo(json!({}));
    }
    assert_eq!(server.seen("initialize").len(), who.len());
}
