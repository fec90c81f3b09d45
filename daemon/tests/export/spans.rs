//! OTLP.

use serde_json::{Value, json};

use crate::SAMPLE;
use crate::collector::{Collector, Received};
use crate::support::{Home, server, wait_for};

fn spans(requests: &[Received]) -> Vec<Value> {
    let of = |request: &Received| {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone()
    };
    requests.iter().flat_map(of).collect()
}

#[test]
fn a_logged_call_becomes_one_span_even_if_it_is_sent_twice() {
    let (home, collector) = (Home::new(), Collector::start(&[503]));
    home.write(".weir/logs/20260331T100000.000Z.ndjson", SAMPLE);
    let export = ["export", "--otlp", &collector.address];
    assert!(!home.weir(&export).status.success());
    assert_eq!(
        [home.weir_json(&export), home.weir_json(&export)],
        [json!({"spans": 2}), json!({"spans": 0})]
    );

    let received = collector.received();
    assert_eq!((received[0].uri.path(), &received[0].body), ("/v1/traces", &received[1].body));
    let failed = &spans(&received)[1];
    assert_eq!((&failed["name"], &failed["status"]["code"]), (&json!("tools/call =fetch"), &json!(2)));
    assert_eq!(
        [&failed["startTimeUnixNano"], &failed["endTimeUnixNano"]],
        ["1774954800000000000", "1774954802000000000"]
    );
    let error = json!({"key": "error.type", "value": {"stringValue": "-32603"}});
    assert!(failed["attributes"].as_array().unwrap().contains(&error));
}

#[test]
fn the_daemon_sends_new_calls_in_the_callers_trace_and_without_their_content() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    const PARENT: &str = "00f067aa0ba902b7";
    let collector = Collector::start(&[]);
    let home = Home::with_settings(&format!(
        "[export]\notlp = \"{}\"\notlp_headers = [\"X-Key: k\"]",
        collector.address
    ));
    home.write(".weir/logs/20260331T100000.000Z.ndjson", SAMPLE);
    let mut client = home.session(&[server()]);
    let traced = |tool, traceparent| json!({"name": tool, "arguments": {"after": "go", "text": "private"}, "_meta": {"traceparent": traceparent}});
    // These are read before their replies exist.
    let calls = [
        ("joined", format!("00-{TRACE}-{PARENT}-01")),
        ("unsampled", format!("00-{TRACE}-{PARENT}-00")),
        ("malformed", format!("00-{}-{PARENT}-01", "0".repeat(32))),
    ];
    let ids = calls.map(|(tool, traceparent)| client.start("tools/call", traced(tool, traceparent)));
    let span = |name: &str| {
        wait_for(name, || spans(&collector.accepted()).into_iter().find(|span| span["name"] == name))
    };
    client.request("ping", json!({}));
    span("ping");
    home.write("go", "");
    ids.iter().for_each(|id| drop(client.reply(id)));
    client.call("last", json!({}));
    span("tools/call last");

    let (joined, alone) = (span("tools/call joined"), span("tools/call malformed"));
    assert_eq!([&joined["traceId"], &joined["parentSpanId"], &alone["parentSpanId"]], [TRACE, PARENT, ""]);
    let all = spans(&collector.accepted());
    assert_eq!(all.len(), 5, "{all:?}");
    assert!(!json!(all).to_string().contains("private"));
    assert_eq!(collector.accepted()[0].headers["x-key"], "k");
}
