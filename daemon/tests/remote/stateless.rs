//! Streamable HTTP of revision 2026-07-28.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::http::{self, Server};
use crate::streamable::with_calls;
use crate::{Home, Window, stateless, wait_until};

fn tool(name: &str, header: &str) -> Value {
    let properties = json!({
        "region": {"type": "string", "x-mcp-header": header},
        "limits": {"type": "object", "properties": {"rows": {"type": "integer", "x-mcp-header": "Rows"}}},
        "dry": {"type": "boolean", "x-mcp-header": "Dry"},
    });
    json!({"name": name, "inputSchema": {"type": "object", "properties": properties}})
}

#[test]
fn a_call_before_any_list_gets_its_headers_from_the_real_schema() {
    let server =
        Server::start(|request, wire| match (request.method(), request.json["params"]["cursor"].is_null()) {
            ("tools/list", true) => wire.json(200, request.result(json!({"tools": [], "nextCursor": "2"}))),
            ("tools/list", false) => {
                wire.json(200, request.result(json!({"tools": [tool("größe", "Region")], "nextCursor": "2"})))
            }
            _ => http::plain(request, wire),
        });
    let home = Home::new();
    let mut window = Window::open(&home, &server.url(), &[], &[]);
    let arguments = json!({"region": "a\r\nb: c", "limits": {"rows": 42.0}, "dry": null});
    let reply = window.request("tools/call", stateless(json!({"name": "größe", "arguments": arguments})));
    assert_eq!(reply["result"]["echo"], arguments);
    assert_eq!(window.finish(), [] as [Value; 0]);
    let call = &server.seen("tools/call")[0];
    for (name, value) in [
        ("mcp-protocol-version", Some("2026-07-28")),
        ("mcp-method", Some("tools/call")),
        ("mcp-name", Some("=?base64?Z3LDtsOfZQ==?=")),
        ("mcp-param-region", Some("=?base64?YQ0KYjogYw==?=")),
        ("mcp-param-rows", Some("42")),
        ("mcp-param-dry", None),
        ("mcp-session-id", None),
    ] {
        assert_eq!(call.header(name), value, "{name}");
    }
    assert!(server.all().iter().all(|request| request.verb == "POST"));
}

#[test]
fn an_invalid_tool_is_left_out_and_a_renamed_header_is_learnt() {
    let is_renamed = Arc::new(AtomicBool::new(false));
    let renamed = is_renamed.clone();
    let server = Server::start(move |request, wire| {
        let header = if renamed.load(SeqCst) { "zone" } else { "region" };
        match request.method() {
            "tools/list" => wire.json(200, request.result(json!({"tools": [tool("bad", "a b"), tool("good", header)]}))),
            _ if request.header(&format!("mcp-param-{header}")).is_some() => http::plain(request, wire),
            _ => wire.json(400, json!({"jsonrpc": "2.0", "id": request.json["id"], "error": {"code": -32020, "message": "no"}})),
        }
    });
    let home = Home::new();
    let mut window = Window::open(&home, &server.url(), &[], &[]);
    assert_eq!(
        window.request("tools/list", stateless(json!({})))["result"]["tools"],
        json!([tool("good", "region")])
    );
    is_renamed.store(true, SeqCst);
    let reply =
        window.request("tools/call", stateless(json!({"name": "good", "arguments": {"region": "west"}})));
    assert_eq!(reply["result"]["echo"]["region"], "west");
    let reply = window.request("tools/call", stateless(json!({"name": "good", "arguments": {}})));
    assert_eq!((&reply["error"]["code"], server.seen("tools/call").len()), (&json!(-32020), 3));
}

#[test]
fn cancelling_closes_the_stream_and_sends_nothing() {
    let is_closed = Arc::new(AtomicBool::new(false));
    let closed = is_closed.clone();
    let server = with_calls(move |_, wire| {
        wire.hold();
        closed.store(true, SeqCst);
    });
    let home = Home::new();
    let mut window = Window::open(&home, &server.url(), &[], &[]);
    let id = window.start("tools/call", stateless(json!({"name": "t"})));
    wait_until("the call arrives", || !server.seen("tools/call").is_empty());
    for _ in 0..2 {
        window.send(
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}),
        );
    }
    wait_until("the stream closes", || is_closed.load(SeqCst));
    assert_eq!(window.finish(), [] as [Value; 0]);
    assert!(server.seen("notifications/cancelled").is_empty());
}

#[test]
fn a_subscription_outlasts_a_cut_and_does_not_hold_up_the_exit() {
    let listens = AtomicUsize::new(0);
    let server = Server::start(move |request, wire| {
        let params = json!({"_meta": {"io.modelcontextprotocol/subscriptionId": request.json["id"]}});
        wire.events();
        wire.event(
            json!({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": params}),
        );
        if listens.fetch_add(1, SeqCst) > 0 {
            wire.event(
                json!({"jsonrpc": "2.0", "method": "notifications/prompts/list_changed", "params": params}),
            );
            wire.hold();
        }
    });
    let home = Home::new();
    let mut window = Window::open(&home, &server.url(), &[], &[]);
    window.start("subscriptions/listen", stateless(json!({"notifications": {"promptsListChanged": true}})));
    assert_eq!(window.next()["method"], "notifications/subscriptions/acknowledged");
    assert_eq!(window.next()["method"], "notifications/prompts/list_changed");
    window.finish();
}

#[test]
fn a_subscription_that_the_server_cancels_is_not_opened_again() {
    let server = Server::start(|request, wire| {
        wire.events();
        wire.event(json!({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged"}));
        wire.event(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request.json["id"]}}));
    });
    let home = Home::new();
    let mut window = Window::open(&home, &server.url(), &[], &[]);
    let id = window.start("subscriptions/listen", stateless(json!({"notifications": {}})));
    assert_eq!(window.expect("notifications/cancelled")["params"], json!({"requestId": id}));
    // The shim would send a stream that it took to be open to the next daemon.
    home.weir_text(&["restart"]);
    window.finish();
    assert_eq!(server.all().len(), 1);
}

#[test]
fn the_probe_tells_an_older_server_from_one_that_wants_another_version() {
    for (code, expected) in [(-32000, -32601), (-32022, -32022)] {
        let error = json!({"code": code, "message": "no", "data": {"supported": ["2027-01-01"]}});
        let server = Server::start(move |_, wire| {
            wire.json(400, json!({"jsonrpc": "2.0", "id": null, "error": error}))
        });
        let home = Home::new();
        let reply =
            Window::open(&home, &server.url(), &[], &[]).request("server/discover", stateless(json!({})));
        assert_eq!(reply["error"]["code"], expected);
        assert_eq!(reply["error"]["data"]["supported"].is_array(), code == expected);
    }
}

#[test]
fn json_that_is_streamed_a_line_each_or_spread_over_lines_is_read() {
    let server = Server::start(|request, wire| {
        wire.raw("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n");
        if request.method() != "subscriptions/listen" {
            return wire.raw(format!("\n{:#}\n", http::answer(request)));
        }
        let params =
            json!({"_meta": {"io.modelcontextprotocol/subscriptionId": request.json["id"].to_string()}});
        for method in ["notifications/subscriptions/acknowledged", "notifications/prompts/list_changed"] {
            wire.raw(format!("{}\r\n\r\n", json!({"jsonrpc": "2.0", "method": method, "params": params})));
        }
        wire.hold();
    });
    let home = Home::new();
    let mut window = Window::open(&home, &server.url(), &[], &[]);
    let id = window
        .start("subscriptions/listen", stateless(json!({"notifications": {"promptsListChanged": true}})));
    let change = window.expect("notifications/prompts/list_changed");
    assert_eq!(change["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], id);
    assert_eq!(window.result("tools/list", stateless(json!({})))["tools"][0]["name"], "t");
}
