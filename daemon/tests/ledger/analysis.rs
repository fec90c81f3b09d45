//! Calls, errors, latency and waste.

use serde_json::{Value, json};

use crate::support::{Client, Home, server};

#[test]
fn percentiles_are_exact_and_the_servers_side_is_not_counted_twice() {
    let home = Home::new();
    let entry = |n: usize, side: &str| {
        let timestamp = format!("2026-03-31T10:{:02}:00.000Z", n / 2);
        let (failed, message) = (n.is_multiple_of(10), "x".repeat(n * 300));
        let entry = json!({"timestamp": timestamp, "type": "response", "server": "s", "connection": "c", "id": n,
            "method": "tools/call", "tool": "t", "durationMs": n * 37 % 100 + 1, "failed": failed, "side": side, "message": message});
        format!("{entry}\n")
    };
    home.write(
        ".weir/logs/20260331T100000.000Z.ndjson",
        (0..100).map(|n| entry(n, "server") + &entry(n, "")).collect::<String>(),
    );
    let analysis = home.weir_json(&["report"])["analysis"].take();
    let expected = json!({"tool": "t", "calls": 100, "errors": 10, "errorRate": 0.1, "p50Ms": 50.0, "p95Ms": 95.0, "p99Ms": 99.0});
    assert_eq!(analysis["servers"][0]["tools"], json!([expected]));
    assert_eq!(
        (analysis["timeline"].as_array().unwrap().len(), &analysis["timeline"][49]["calls"]),
        (50, &json!(2))
    );
    assert_eq!(
        [&analysis["largestResults"][0]["bytes"], &analysis["largestResults"][9]["bytes"]],
        [29_702, 27_002]
    );
    assert_eq!(analysis["advice"][0]["flags"], json!(["--compress"]));
    assert_eq!(home.weir_json(&["report", "--since", "2026-03-31T10:45Z"])["analysis"]["calls"], 10);
}

#[test]
fn hanging_calls_and_unused_tools_are_found_with_the_flag_that_helps() {
    let home = Home::new();
    let tool = |name, words| json!({"name": name, "description": "word ".repeat(words), "inputSchema": {"type": "object"}});
    let tools =
        home.write("tools.json", json!([tool("echo", 1), tool("cheap", 1), tool("dear", 900)]).to_string());
    let mut client = home.session(&[server(), "--tools", &tools]);
    client.tools();
    client.start_call("hang", json!({"after": "never"}));
    let abandoned = client.start_call("abandon", json!({"after": "never"}));
    client.notify("notifications/cancelled", json!({"requestId": abandoned}));
    client.call("echo", json!({}));

    let analysis = home.weir_json(&["report"])["analysis"].take();
    let unanswered = analysis["unanswered"]
        .as_array()
        .unwrap()
        .iter()
        .map(|request| json!([request["tool"], request["cancelled"]]));
    assert_eq!(Value::from_iter(unanswered), json!([["abandon", true], ["hang", false]]));
    let unused = &analysis["unusedTools"][0];
    assert_eq!((&unused["tools"], &unused["of"]), (&json!(["dear", "cheap"]), &json!(3)));
    assert!((900..1000).contains(&unused["tokensPerRequest"].as_u64().unwrap()));
    assert_eq!(analysis["advice"][0]["flags"], json!(["--mode", "lazy"]));
}

#[test]
fn the_advised_filter_keeps_a_used_tool_whose_name_is_masked() {
    let home = Home::new();
    let tool = |name, words| json!({"name": name, "description": "word ".repeat(words), "inputSchema": {"type": "object"}});
    let tools = home.write("tools.json", json!([tool("postgres_query", 1), tool("dear", 900)]).to_string());
    let open = |flags: &[&str]| {
        let mut shim =
            home.shim(&[flags, &["--mode", "lazy", "--pin", "dear", server(), "--tools", &tools]].concat());
        Client::spawn(shim.env("DB_PASSWORD", "postgres")).opened()
    };
    let mut client = open(&[]);
    client.tools();
    (0..20).for_each(|_| _ = client.call("postgres_query", json!({})));
    assert_eq!(
        home.weir_json(&["report"])["analysis"]["advice"][0]["flags"],
        json!(["--include", "*_query"])
    );
    let names = open(&["--include", "*_query"]).tool_names();
    assert!(names[0] == "postgres_query" && !names.contains(&"dear".to_owned()), "{names:?}");
}

#[test]
fn metrics_count_each_call_once_across_scrapes_and_escape_names() {
    let home = Home::new();
    let mut client = home.session(&["--name", "s", server()]);
    client.tools();
    let scrape = || home.api("GET", "/v1/metrics", "").1;
    for round in 1..=2 {
        client.call("a\"b\nc", json!({}));
        client.call("reply", json!({"result": {"content": [], "isError": true}}));
        let text = scrape();
        for expected in [
            format!(r#"weir_tool_calls_total{{server="s",tool="a\"b\nc"}} {round}"#),
            r#"weir_tool_errors_total{server="s",tool="a\"b\nc"} 0"#.to_owned(),
            format!(r#"weir_tool_errors_total{{server="s",tool="reply"}} {round}"#),
            format!(r#"weir_tool_call_seconds_bucket{{server="s",tool="reply",le="300"}} {round}"#),
            format!(
                r#"weir_tokens_offered_total{{server="s"}} {}"#,
                home.weir_json(&["report"])["measured"]["schemasOffered"]
            ),
            "weir_connections 1".to_owned(),
        ] {
            assert!(text.lines().any(|line| line == expected), "{expected}\n{text}");
        }
    }
}
