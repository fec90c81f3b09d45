//! Search mode, and the filters that no helper gets round.

use serde_json::{Value, json};

use crate::support::{Client, Home, server, text};
use crate::{order_tool, tool};

fn shop(home: &Home, flags: &[&str]) -> Client {
    let mut stock =
        tool("listStock", json!({"type": "object", "properties": {"kind": {"enum": ["new", "used"]}}}));
    stock["annotations"] = json!({"readOnlyHint": true});
    let file = home.write(
        "tools.json",
        json!([order_tool(), stock, tool("delete_all", json!({"type": "object"}))]).to_string(),
    );
    home.session(&[flags, &["--no-compress", server(), "--tools", &file, "--record", "seen"]].concat())
}

fn matches(client: &mut Client, query: &str) -> Value {
    client.call("find_tools", json!({"query": query}))["_meta"]["weir/matches"].clone()
}

#[test]
fn three_helpers_find_and_call_every_tool() {
    let home = Home::new();
    let mut client = shop(&home, &["--mode", "search"]);
    assert_eq!(client.tool_names(), ["find_tools", "call_read_tool", "call_tool"]);
    assert!(client.tools()[0]["description"].as_str().unwrap().ends_with("order listStock delete_all"));
    let found = client.call("find_tools", json!({"query": "what is in stock", "limit": "1"}));
    assert_eq!(text(&found), r#"listStock(kind?: "new"|"used") [read-only] - Does listStock things"#);
    assert_eq!(
        client.call_json("find_tools", json!({"query": "order"}))["inputSchema"],
        order_tool()["inputSchema"]
    );
    assert_eq!(matches(&mut client, "list the stock with delete_all")[0], "delete_all");
    assert_eq!(matches(&mut client, ""), json!(["order", "listStock", "delete_all"]));
    assert_eq!(matches(&mut client, "zebra"), json!([]));
    assert_eq!(
        client.call_json("call_tool", json!({"name": "order", "arguments": {"customer": "c", "price": "2"}})),
        json!({"customer": "c", "price": 2})
    );
    assert!(text(&client.call("call_tool", json!({"name": "order"}))).contains("Who the order is for"));
}

#[test]
fn the_read_helper_refuses_whatever_is_not_marked_read_only() {
    let home = Home::new();
    let mut client = shop(&home, &["--mode", "search"]);
    for name in ["delete_all", "call_tool"] {
        assert_eq!(
            client.call("call_read_tool", json!({"name": name, "arguments": {"name": "delete_all"}}))["isError"],
            true
        );
    }
    assert!(home.received("seen", "tools/call").is_empty());
    assert_eq!(client.call_json("call_read_tool", json!({"name": "listStock"})), json!({}));
}

#[test]
fn a_hidden_tool_cannot_be_reached_in_any_way() {
    let home = Home::new();
    for mode in ["eager", "lazy", "stub-only", "search"] {
        for filter in [&["--exclude", "delete_*"][..], &["--include", "order", "--include", "list*"]] {
            let mut client = shop(&home, &[&["--mode", mode, "--pin", "delete_all"], filter].concat());
            assert!(client.call_error("delete_all", json!({})).starts_with("Unknown tool"));
            client.notify("tools/call", json!({"name": "delete_all"}));
            let mut said = json!(client.tools()).to_string();
            for helper in ["describe_tool", "find_tools", "call_tool", "call_read_tool"]
                .into_iter()
                .filter(|helper| said.clone().contains(&format!("\"{helper}\"")))
                .collect::<Vec<_>>()
            {
                said += &client
                    .call(helper, json!({"name": "delete_all", "query": "delete_all"}))
                    .to_string()
                    .replace("Unknown tool: delete_all", "");
            }
            assert!(!said.contains("delete_all") && said.contains("order"), "{said}");
        }
    }
    assert!(home.received("seen", "tools/call").is_empty());
}

#[test]
fn a_pinned_tool_is_listed_in_full() {
    let home = Home::new();
    for mode in ["lazy", "stub-only", "search"] {
        let mut client = shop(&home, &["--mode", mode, "--pin", "ord*"]);
        assert_eq!(client.tools()[0], order_tool());
        assert_eq!(client.call_json("order", json!({"customer": "c"})), json!({"customer": "c"}));
    }
}

#[test]
fn the_read_helper_goes_by_the_marks_of_the_process_that_would_run_the_call() {
    let mark = |home: &Home, is_read_only: bool| {
        let mut tools = ["peek", "look", "exit"].map(|name| tool(name, json!({"type": "object"})));
        tools[0]["annotations"] = json!({"readOnlyHint": is_read_only});
        tools[1]["annotations"] = json!({"readOnlyHint": true});
        // The cache does not watch a file with this ending.
        home.write("tools.out", json!(tools).to_string());
    };
    let spec = format!("a:stdio:{}:--tools:tools.out:--record:seen:--era:modern", server());
    let wrap = ["--on-demand", server(), "--tools", "tools.out", "--record", "seen"];
    for (args, has_crashed) in [(&wrap[..], false), (&wrap, true), (&["--server", &spec], false)] {
        let home = Home::new();
        let open = || home.session(&[&["--mode", "search"], args].concat());
        mark(&home, true);
        open().tools();
        let mut client = open();
        client.tools();
        if has_crashed {
            client.call("call_read_tool", json!({"name": "peek"}));
            client.call_error("call_tool", json!({"name": "exit"}));
        }
        mark(&home, false);
        let before = home.received("seen", "tools/call").len();
        let [stale, sound] =
            ["peek", "look"].map(|name| client.start_call("call_read_tool", json!({"name": name})));
        assert!(client.reply(&stale).to_string().contains("marked read-only, so it was not called"));
        assert_eq!(text(&client.reply(&sound)["result"]), "{}");
        let calls = home.received("seen", "tools/call");
        assert!(calls.len() == before + 1 && !json!(calls).to_string().contains("weir/"), "{calls:?}");
    }
}

#[test]
fn a_search_by_need_gives_five_lines_and_no_schema() {
    let home = Home::new();
    let tools: Vec<Value> =
        (0..15).map(|n| tool(&format!("order_{n}"), order_tool()["inputSchema"].take())).collect();
    let file = home.write("tools.json", json!(tools).to_string());
    let found = home
        .session(&["--mode", "search", server(), "--tools", &file])
        .call("find_tools", json!({"query": "place an order"}));
    assert!(text(&found).lines().count() == 5 && !text(&found).contains("Who the order is for"), "{found}");
}

#[test]
fn a_tool_that_runs_only_as_a_task_is_listed_for_a_client_with_tasks_and_a_misfit_task_is_an_error() {
    let (home, mut order) = (Home::new(), order_tool());
    order["execution"] = json!({"taskSupport": "required"});
    let file = home.write("tools.json", json!([order]).to_string());
    let args = ["--mode", "search", server(), "--tools", &file];
    assert!(!home.session(&args).tools().contains(&order));
    let mut client = home.client(&args).able_to(json!({"tasks": {}})).opened();
    assert_eq!(client.tools()[0], order);
    assert_eq!(client.request("tools/call", json!({"name": "order", "task": {}}))["error"]["code"], -32602);
}
