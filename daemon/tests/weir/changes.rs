//! Noticing that a server's tools have changed.
#![cfg(unix)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::on_demand::with_hidden_tools;
use crate::support::Home;
use crate::{plain_tools, tool};

fn list(home: &Home, tools: &str) -> Vec<Value> {
    home.write("tools.json", tools);
    with_hidden_tools(home, &[]).opened().tools()
}

#[test]
fn added_removed_and_changed_tools_are_recorded_and_streamed() {
    let home = Home::new();
    let typed = |kind| tool("kept", json!({"type": "object", "properties": {"n": {"type": kind}}}));
    list(&home, &json!([typed("string"), tool("old", json!({}))]).to_string());
    assert_eq!(home.weir_json(&["tools", "--changes"]), json!([]));
    let mut events = BufReader::new(weir_shim::os::connect(&home.weir_home()).unwrap());
    events.get_mut().write_all(b"GET /v1/events HTTP/1.0\r\n\r\n").unwrap();
    let mut events = events.lines().map(Result::unwrap);
    events.find(|line| line.contains("listening"));
    list(&home, &json!([typed("integer"), tool("new", json!({}))]).to_string());

    let event: Value =
        serde_json::from_str(&events.find(|line| line.contains("tools_changed")).unwrap()["data: ".len()..])
            .unwrap();
    assert_eq!(
        (&event["server"], &event["added"], &event["removed"]),
        (&json!("srv"), &json!(["new"]), &json!(["old"]))
    );
    home.weir_text(&["stop"]);
    let shown = home.weir_text(&["tools", "--changes"]);
    let diff: Vec<String> = shown.lines().map(|line| line.split_whitespace().collect()).collect();
    for line in ["+new", "-old", "~kept", "-\"type\":\"string\"", "+\"type\":\"integer\""] {
        assert!(diff.iter().any(|found| found == line), "{line} is not in {shown}");
    }
}

#[test]
fn a_list_that_is_only_printed_differently_is_no_change_and_keeps_its_bytes() {
    let home = Home::new();
    let noisy = |default, required| {
        tool("t", json!({"type": "object", "properties": {"a": {"default": default}}, "required": required}))
    };
    let other = tool("u", json!({"type": "object"}));
    home.write("tools.json", json!([noisy("x,y,z", ["a", "b"]), other]).to_string());
    let first = with_hidden_tools(&home, &["--on-demand"]).opened().tools();
    home.write("tools.json", json!([other, noisy("z,x,y", ["b", "a"])]).to_string());
    let mut client = with_hidden_tools(&home, &["--on-demand"]).opened();
    client.tools();
    client.call("echo", json!({}));
    assert_eq!((client.tools(), client.unread.len()), (first, 0));
    assert_eq!(home.weir_json(&["tools", "--changes"]), json!([]));
}

#[test]
fn invalidating_one_server_reaches_a_client_that_has_only_seen_the_cache() {
    let home = Home::new();
    home.write("tools.json", plain_tools(&["a"]));
    with_hidden_tools(&home, &["--on-demand"]).opened().tools();
    let mut client = with_hidden_tools(&home, &["--on-demand"]).opened();
    client.tools();
    home.write("tools.json", plain_tools(&["b"]));
    assert_eq!(
        (home.api("DELETE", "/v1/cache/nobody", "").0, home.api("DELETE", "/v1/cache/srv", "").0),
        (404, 200)
    );
    client.expect("notifications/tools/list_changed");
    assert_eq!(client.tool_names(), ["b"]);
}

#[test]
fn the_webhook_gets_a_signed_change_and_gets_it_again_after_a_failure() {
    let hook = TcpListener::bind("127.0.0.1:0").unwrap();
    let home = Home::with_settings(&format!(
        "[webhook]\nurl = \"http://{}/hook\"\nsecret = \"key\"",
        hook.local_addr().unwrap()
    ));
    list(&home, &plain_tools(&["a"]));
    home.weir_text(&["cache"]);
    list(&home, &plain_tools(&["b"]));
    let deliveries = ["503 Unavailable", "200 OK"].map(|status| {
        let mut connection = BufReader::new(hook.accept().unwrap().0);
        let head: Vec<String> =
            connection.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap().to_owned();
        let mut body = vec![0; header("content-length: ").parse().unwrap()];
        connection.read_exact(&mut body).unwrap();
        write!(connection.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        (header("x-weir-delivery: "), header("x-weir-signature-256: sha256="), body)
    });
    assert_eq!(deliveries[0], deliveries[1]);
    let (_, signature, body) = &deliveries[0];
    let signature: Vec<u8> =
        (0..32).map(|at| u8::from_str_radix(&signature[2 * at..2 * at + 2], 16).unwrap()).collect();
    ring::hmac::verify(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"key"), body, &signature).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(body).unwrap()["added"], json!(["b"]));
}
