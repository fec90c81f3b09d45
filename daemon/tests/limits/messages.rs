//! The size and nesting of one message.

use serde_json::json;
use weir_proto::{MAX_MESSAGE_BYTES, Message};

use crate::caps::Cap;
use crate::puppet::Puppet;
use crate::support::{Home, server, text, wait_until};
use crate::{MIB, assert_refused, entries};

/// The line `start`, filler, `end`, of this length without its ending.
fn line_of(bytes: usize, start: &str, end: &str) -> String {
    [start, &"x".repeat(bytes - start.len() - end.len()), end, "\n"].concat()
}

/// A JSON array of about this size, with as many items as can be.
fn digits(bytes: usize) -> String {
    format!("[{}1]", "1,".repeat(bytes / 2))
}

fn text_result(text: &str) -> String {
    json!({"content": [{"type": "text", "text": text}]}).to_string()
}

fn passes_at_the_limit_and_not_beyond(flags: &[&str], daemon_mib: usize) {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, daemon_mib);
    let mut client = Puppet::session(&home, flags, |mut server| {
        while let Some(call) = server.call() {
            let start = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"a":""#, call.id().unwrap());
            let bytes = call.get(&["bytes"]).map_or(100, |bytes| bytes.parse().unwrap());
            server.send(line_of(bytes, &start, r#""}}"#).as_bytes());
        }
    });
    let _shim = Cap::on_shim(&client, 400);
    client.start("test/big", json!({"bytes": MAX_MESSAGE_BYTES}));
    assert_eq!(client.line().len(), MAX_MESSAGE_BYTES);
    for bytes in [MAX_MESSAGE_BYTES + 1, 3 * MAX_MESSAGE_BYTES] {
        assert_refused(&client.request("test/big", json!({"bytes": bytes})), &["128 MiB", "Ask for less"]);
    }
    let request = |bytes| line_of(bytes, r#"{"method":"test/small","params":{"a":""#, r#""},"id":"big"}"#);
    client.write(request(MAX_MESSAGE_BYTES));
    assert!(client.reply(&json!("big"))["result"].is_object());
    for bytes in [MAX_MESSAGE_BYTES + 1, 3 * MAX_MESSAGE_BYTES] {
        client.write(request(bytes));
        assert_refused(&client.reply(&json!("big")), &["not delivered", "128 MiB"]);
    }
    client.result("test/small", json!({}));
}

#[test]
#[ignore = "heavy"]
fn a_bare_wrap_passes_128_mib_both_ways_and_refuses_more() {
    passes_at_the_limit_and_not_beyond(&[], 600);
}

#[test]
#[ignore = "heavy"]
fn a_shared_server_passes_128_mib_both_ways_and_refuses_more() {
    passes_at_the_limit_and_not_beyond(&["--share", "--mode", "lazy"], 800);
}

#[test]
#[ignore = "heavy"]
fn a_result_of_millions_of_tiny_values_is_shortened_and_read_in_proportion_to_its_size() {
    let home = Home::new();
    let mut client = Puppet::session(&home, &["--compress"], |mut server| {
        let members = format!(r#"{{{}"z":2}}"#, r#""a":1,"#.repeat(2 * MIB));
        for text in [digits(16 * MIB), members] {
            let call = server.call().unwrap();
            server.answer(&call, &text_result(&text));
        }
        server.call();
    });
    let _daemon = Cap::on_daemon(&home, 200);
    for (pointer, value) in [("/8000000", "1"), ("/z", "2")] {
        let result = client.call("t", json!({}));
        assert!(text(&result).len() < 11_000);
        let handle = &result["_meta"]["weir/result"]["handle"];
        assert_eq!(text(&client.call("read_result", json!({"handle": handle, "pointer": pointer}))), value);
    }
}

#[test]
fn a_million_levels_of_nesting_pass_every_stage() {
    let home = Home::new();
    let nested = format!(r#"{}{{"password":"hunter2"}}{}"#, "[".repeat(1_000_000), "]".repeat(1_000_000));
    for flags in [&[][..], &["--share", "--mode", "lazy"]] {
        let mut client = home.session(&[flags, &[server()]].concat());
        let _caps = (Cap::on_daemon(&home, 100), Cap::on_shim(&client, 32));
        let params = format!(r#"{{"name":"echo","arguments":{{"a":{nested}}}}}"#);
        client.write(Message::request(&weir_proto::Id::Number(9), "tools/call", &params).bytes());
        assert!(client.line().contains("[[[["));
    }
    let log = home.weir_text(&["logs", "--json"]);
    assert!(log.contains(r#"[{"password":"[masked]"}]"#) && !log.contains("hunter2"));
}

#[test]
fn arguments_are_checked_up_to_a_depth_and_a_size_and_pass_unchecked_beyond() {
    let home = Home::new();
    let schema = json!({"type": "object", "required": ["wanted"]});
    let tools = home.write("tools", json!([{"name": "t", "inputSchema": schema}]).to_string());
    let mut client = home.session(&["--mode", "lazy", "--no-compress", server(), "--tools", &tools]);
    client.tools();
    let _daemon = Cap::on_daemon(&home, 200);
    let mut is_checked = |value: String| {
        let params = format!(r#"{{"name":"t","arguments":{{"a":{value}}}}}"#);
        client.write(Message::request(&weir_proto::Id::Number(9), "tools/call", &params).bytes());
        client.line().contains("is missing")
    };
    let nested = |levels: usize| "[".repeat(levels - 1) + &"]".repeat(levels - 1);
    assert_eq!([is_checked(nested(127)), is_checked(nested(128))], [true, false]);
    assert_eq!([MIB - 10, MIB, 8 * MIB].map(|bytes| is_checked(digits(bytes))), [true, false, false]);
}

#[test]
fn an_endless_line_of_stderr_is_logged_in_parts() {
    let home = Home::new();
    let _daemon = Cap::on_daemon(&home, 64);
    let script = format!(
        "letters() {{ head -c $1 /dev/zero | tr '\\0' x; echo; }}; {{ letters {MIB}; letters {}; }} >&2",
        8 * MIB
    );
    // Stdin stays open, as its end would leave the server only two seconds.
    let mut client = home.client(&["sh", "-c", &script]);
    assert!(client.wait().success());
    wait_until("the client has all of it", || client.stderr().len() == 9 * MIB + 2);
    let log = entries(&home.weir_text(&["logs", "--json", "--type", "stderr"]));
    let lengths: Vec<usize> = log.iter().map(|entry| entry["message"].as_str().unwrap().len()).collect();
    assert!(lengths[0] == MIB && lengths.iter().all(|length| *length < 2 * MIB), "{lengths:?}");
    assert_eq!(lengths.iter().sum::<usize>(), 9 * MIB);
}

#[test]
fn a_batch_has_10_000_messages_and_a_longer_array_costs_no_more_than_its_text() {
    let home = Home::new();
    let batch = |count| json!(Vec::from_iter((0..count).map(|id| json!({"id": id, "method": "ping"}))));
    let mut routed = home.session(&["--exclude", "exit", server()]);
    let _daemon = Cap::on_daemon(&home, 100);
    routed.send(batch(10_000));
    assert_eq!(routed.next(|_| true).as_array().unwrap().len(), 10_000);
    routed.send(batch(10_001));
    assert_refused(&routed.next(|_| true), &["10,000", "smaller"]);

    let (mut bare, array) = (home.client(&["cat"]), digits(4 * MIB));
    let _shim = Cap::on_shim(&bare, 48);
    bare.write(format!("{array}\n"));
    assert!(bare.line() == array);
}

#[test]
fn a_schema_whose_references_multiply_is_not_checked_against() {
    let home = Home::new();
    let tool = |steps: usize| {
        let next = |step: usize| json!({"$ref": format!("#/$defs/{}", step + 1)});
        let mut definitions: serde_json::Value =
            (0..steps).map(|step| (step.to_string(), json!({"anyOf": [next(step), next(step)]}))).collect();
        definitions[steps.to_string()] = json!({"type": "array"});
        let schema =
            json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/0"}}, "$defs": definitions});
        json!({"name": format!("t{steps}"), "inputSchema": schema})
    };
    let tools = home.write("tools", json!([11, 12, 60, 5000].map(tool)).to_string());
    let mut client = home.session(&["--mode", "lazy", server(), "--tools", &tools]);
    client.tools();
    let _daemon = Cap::on_daemon(&home, 100);
    let is_checked = |name| client.call(name, json!({"a": true}))["isError"] == true;
    assert_eq!(["t11", "t12", "t60", "t5000"].map(is_checked), [true, false, false, false]);
}
