//! What real sessions earn.

use mcp_weir::ledger::{count_tokens, counted_part};
use serde_json::{Value, json};

use crate::support::{Client, Home, server, text};

fn tokens(tools: &[Value]) -> u64 {
    tools.iter().map(|tool| count_tokens(&counted_part(&tool.to_string()))).sum()
}

/// Starts a client of this name in `lazy`, for a server whose definitions are far longer than their stubs.
fn lazy(home: &Home, name: &'static str) -> (Client, Vec<Value>) {
    let property =
        json!({"type": "string", "description": "A sentence that says what to put here. ".repeat(9)});
    let schema = json!({"type": "object", "properties": {"text": property}});
    let tools: Vec<Value> = (0..20)
        .map(|n| json!({"name": format!("tool_{n}"), "description": "Acts.", "inputSchema": schema}))
        .collect();
    let mut client = home.client(&[
        "--mode",
        "lazy",
        server(),
        "--tools",
        &home.write("tools.json", json!(tools).to_string()),
    ]);
    client.name = name;
    (client.opened(), tools)
}

#[test]
fn the_saving_is_what_was_offered_less_what_was_sent_and_looked_up() {
    let home = Home::new();
    let (mut client, offered) = lazy(&home, "opencode");
    let sent = client.tools();
    let schema = client.call("describe_tool", json!({"name": "tool_1"}));
    client.call("tool_1", json!({"text": "private words"}));
    client.call("tool_2", json!({}));

    let report = home.weir_json(&["report"]);
    let measured = &report["measured"];
    assert_eq!([&measured["schemasOffered"], &measured["schemasSent"]], [tokens(&offered), tokens(&sent)]);
    let lookup = count_tokens(r#"{"name":"tool_1"}"#) + count_tokens(text(&schema));
    assert_eq!(report["totalTokensSaved"], tokens(&offered) - tokens(&sent) - lookup);
    assert_eq!(report["totalCalls"], 2);
    assert_eq!(serde_json::from_str::<Value>(&home.api("GET", "/v1/report", "").1).unwrap(), report);
    assert_eq!(home.weir_json(&["report", "--verify"])["totalTokensSaved"], report["totalTokensSaved"]);

    let ledger = home.read(".weir/.mcp-proxy-metrics.jsonl");
    assert!(!ledger.contains("private") && !ledger.contains("sentence"), "{ledger}");
    let lines = ledger.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let calls: Vec<Value> = lines.filter(|line| line["kind"] == "call").collect();
    assert_eq!(calls.iter().map(|call| &call["schemaSource"]).collect::<Vec<_>>(), ["lazy-fetched", "cache"]);
    assert!(calls[0]["ts"].is_u64() && calls[0]["latencyMs"].is_u64() && calls[0]["tool"] == "tool_1");
}

#[test]
fn a_list_earns_nothing_more_when_its_client_moves_to_a_new_daemon() {
    let home = Home::new();
    let (mut client, _) = lazy(&home, "opencode");
    client.tools();
    home.weir_text(&["restart"]);
    client.call("tool_1", json!({}));
    assert_eq!(home.weir_json(&["report"])["measured"]["lists"], 1);
}

#[test]
fn clients_that_defer_schemas_earn_nothing_for_them() {
    let home = Home::new();
    for name in ["claude-code", "codex-mcp-client"] {
        lazy(&home, name).0.tools();
    }
    let report = home.weir_json(&["report"]);
    assert_eq!(
        [&report["totalTokensSaved"], &report["projected"]["tokensPerRequest"], &report["measured"]["lists"]],
        [0, 0, 2]
    );
}

#[test]
fn a_result_earns_only_what_the_client_would_have_shown_and_reading_it_all_back_is_a_loss() {
    let home = Home::new();
    let mut client = home.session(&["--compress", server()]);
    let original = "one more line of a long file\n".repeat(5000);
    let mut page = client.call("reply", json!({"result": {"content": [{"type": "text", "text": original}]}}));
    let blocks: Vec<&str> =
        page["content"].as_array().unwrap().iter().map(|block| block["text"].as_str().unwrap()).collect();
    let measured = home.weir_json(&["report"])["measured"].take();
    assert_eq!(
        [&measured["resultsOffered"], &measured["resultsSent"]],
        [count_tokens(&original[..50_000]), count_tokens(&blocks.concat())]
    );

    let (handle, mut offset) = (page["_meta"]["weir/result"]["handle"].take(), json!(0));
    while !offset.is_null() {
        offset = client.call("read_result", json!({"handle": handle, "offset": offset}))["_meta"]["weir/result"]["nextOffset"].take();
    }
    let report = home.weir_json(&["report"]);
    assert!(
        report["totalTokensSaved"].as_i64().unwrap() < -(count_tokens(&original[50_000..]) as i64),
        "{report}"
    );
    assert_eq!(report["analysis"]["advice"][0]["flags"], json!(["--no-compress"]));
    assert!(home.weir_text(&["report"]).contains("tokens lost"));
}

#[test]
fn a_known_list_is_not_counted_again() {
    let home = Home::new();
    let offered = || {
        let mut client = home.session(&["--standalone", server()]);
        client.tools();
        client.finish();
        home.weir_json(&["report"])["measured"]["schemasOffered"].as_u64().unwrap()
    };
    let first = offered();
    // Only a remembered count can be this wrong.
    let mut remembered = std::fs::read(home.path(".weir/token-counts")).unwrap();
    remembered[15] = 1;
    home.write(".weir/token-counts", &remembered);
    assert_eq!(offered(), 2 * first + (1 << 24));
    home.write(".weir/token-counts", &remembered[..20]);
    assert_eq!(offered(), 3 * first + (1 << 24), "a torn file is not trusted");
}
