//! Stubs, look-ups and argument checks.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::{Client, Home, server, text};
use crate::{order_tool, plain_tools, tool};

fn serving(home: &Home, mode: &str, tools: Value) -> Client {
    let file = home.write("tools.json", tools.to_string());
    home.session(&["--mode", mode, "--no-compress", server(), "--tools", &file, "--record", "seen"])
}

#[test]
fn a_stub_has_the_real_name_one_line_and_an_open_object() {
    let home = Home::new();
    let mut client = serving(&home, "lazy", json!([order_tool()]));
    let tools = client.tools();
    let open = json!({"type": "object", "properties": {"args": {"type": "object"}}});
    assert_eq!(
        tools[0],
        json!({"name": "order", "description": "Does order things (customer)", "inputSchema": open, "annotations": {"destructiveHint": true}})
    );
    assert_eq!((&tools[1]["name"], tools.len()), (&json!("describe_tool"), 2));
    let described = client.call_json("describe_tool", json!({"name": "order"}));
    assert_eq!(
        (&described["inputSchema"], &described["description"]),
        (&order_tool()["inputSchema"], &order_tool()["description"])
    );
    assert!(
        text(&client.call("describe_tool", json!({"name": "orders"}))).contains("The nearest are: order")
    );
    assert_eq!((client.tools(), home.received("seen", "tools/call")), (tools, vec![]));
    assert!(client.unread.is_empty());
}

#[test]
fn types_are_restored_where_that_loses_nothing() {
    let home = Home::new();
    let mut client = serving(&home, "lazy", json!([order_tool()]));
    let sloppy = json!({"customer": "3", "items": "[{\"sku\":7,\"count\":\"3\"}]", "rush": "true", "price": "1.50", "extra": {"n": "4"}});
    let exact =
        r#"{"customer":"3","items":[{"sku":"7","count":3}],"rush":true,"price":1.50,"extra":{"n":"4"}}"#;
    for arguments in [
        sloppy.clone(),
        json!({"args": sloppy, "wait_for_previous": true}),
        json!({"args": sloppy.to_string()}),
    ] {
        assert_eq!(text(&client.call("order", arguments)), exact);
    }
    for lossy in ["03", "3.5", "three"] {
        assert_eq!(
            client.call("order", json!({"customer": "c", "items": [{"sku": "s", "count": lossy}]}))["isError"],
            true
        );
    }
}

#[test]
fn a_misfit_is_answered_with_the_schema_and_never_sent() {
    let home = Home::new();
    let result = serving(&home, "lazy", json!([order_tool()]))
        .call("order", json!({"args": {"items": [{"sku": "s", "count": 0}]}}));
    let (faults, definition) = text(&result).split_once('\n').unwrap();
    assert!(
        faults.contains("customer (string) is missing")
            && faults.contains("items/0/count (integer) is less than"),
        "{faults}"
    );
    assert_eq!(
        serde_json::from_str::<Value>(definition).unwrap()["inputSchema"],
        order_tool()["inputSchema"]
    );
    assert_eq!((&result["isError"], home.received("seen", "tools/call")), (&json!(true), vec![]));
}

#[test]
fn arguments_are_never_dropped_on_the_way_to_a_tool_with_defaults() {
    let home = Home::new();
    let tools =
        json!([tool("delete", json!({"type": "object", "properties": {"filter": {"type": "string"}}}))]);
    let mut lazy = serving(&home, "lazy", tools.clone());
    for arguments in [
        json!({"args": "{\"filter\":\"old\""}),
        json!({"args": ["old"]}),
        json!({"filter": "a", "args": {"filter": "b"}}),
    ] {
        assert_eq!(lazy.call("delete", arguments)["isError"], true);
    }
    assert_eq!(
        serving(&home, "search", tools).call("call_tool", json!({"name": "delete", "filter": "old"}))["isError"],
        true
    );
    assert!(home.received("seen", "tools/call").is_empty());
}

#[test]
fn what_a_server_would_take_is_neither_refused_nor_changed() {
    let home = Home::new();
    let properties = json!({
        "word": {"type": "string", "pattern": "^\\w+$"}, "note": {"type": "string", "nullable": true},
        "any": {"anyOf": [{"type": "integer"}, {}]}, "n": {"type": "integer"},
    });
    let mut client =
        serving(&home, "lazy", json!([tool("t", json!({"type": "object", "properties": properties}))]));
    assert_eq!(
        client.call_json("t", json!({"word": "café", "note": null, "any": "5", "n": "1"})),
        json!({"word": "café", "note": null, "any": "5", "n": 1})
    );
    assert_eq!(client.call("t", json!({"word": "two words"}))["isError"], true);
}

#[test]
fn a_deep_misfit_of_a_recursive_schema_is_refused_without_trying_every_branch() {
    let home = Home::new();
    let node = |kind: usize| json!({"type": "object", "properties": {"kind": {"const": kind}, "children": {"type": "array", "items": {"$ref": "#/$defs/node"}}}});
    let schema = json!({"type": "object", "properties": {"root": {"$ref": "#/$defs/node"}}, "$defs": {"node": {"anyOf": Vec::from_iter((0..8).map(node))}}});
    let tree = (0..7).fold(json!({"kind": "none"}), |child, _| json!({"kind": 1, "children": [child]}));
    assert!(
        text(&serving(&home, "lazy", json!([tool("t", schema)])).call("t", json!({"root": tree})))
            .contains("do not fit the schema")
    );
}

#[test]
fn a_listing_that_the_server_lost_can_be_asked_for_again() {
    let spec = format!("a:stdio:{}:--lose:tools/list:--record:seen", server());
    let wrapped = [server(), "--lose", "tools/list", "--record", "seen"];
    for args in [
        [&["--mode", "lazy"], &wrapped[..]].concat(),
        [&["--on-demand"], &wrapped[..]].concat(),
        vec!["--server", &spec],
    ] {
        let home = Home::new();
        let mut client = home.session(&args);
        let lost = client.start("tools/list", json!({}));
        crate::support::wait_until("the listing has arrived", || {
            !home.received("seen", "tools/list").is_empty()
        });
        client.notify("notifications/cancelled", json!({"requestId": lost}));
        assert!(client.tools().len() >= 8);
    }
}

#[test]
fn stub_only_names_the_fault_and_never_shows_the_whole_schema() {
    let home = Home::new();
    let mut client = serving(&home, "stub-only", json!([order_tool()]));
    assert_eq!(
        (client.tool_names(), &client.tools()[0]["description"]),
        (vec!["order".to_owned()], &json!("Does order things"))
    );
    let result = client.call("order", json!({"args": {"customer": "c", "price": "cheap"}}));
    assert!(
        text(&result).contains("price (number) is not of type")
            && text(&result).contains("items?: {sku, count?}[]"),
        "{result}"
    );
    assert!(!text(&result).contains("Who the order is for"));
}

#[test]
fn a_tool_with_its_own_args_parameter_works_wrapped_and_flat() {
    let home = Home::new();
    let run = tool(
        "run",
        json!({"type": "object", "properties": {"args": {"type": "array"}, "shell": {"type": "string"}}}),
    );
    let set = tool("set", json!({"type": "object", "properties": {"args": {"type": "object"}}}));
    let mut client = serving(&home, "lazy", json!([run, set]));
    for (name, meant) in [
        ("run", json!({"args": ["-l"]})),
        ("run", json!({"args": [], "shell": "sh"})),
        ("set", json!({"args": {"k": 1}})),
    ] {
        assert_eq!(client.call_json(name, meant.clone()), meant);
        assert_eq!(client.call_json(name, json!({"args": meant})), meant);
    }
}

#[test]
fn small_tools_keep_their_definitions() {
    let home = Home::new();
    let tiny = json!({"name": "now", "description": "The time", "inputSchema": {"type": "object"}});
    assert_eq!(serving(&home, "lazy", json!([tiny, order_tool()])).tools()[0], tiny);
    let small = json!({"name": "add", "description": "Adds", "inputSchema": {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}});
    assert_eq!(serving(&home, "lazy", json!([tiny, small])).tools(), [tiny, small]);
}

#[test]
fn a_tool_with_an_invalid_schema_is_listed_validly_and_callable() {
    let home = Home::new();
    let untyped =
        json!({"name": "untyped", "inputSchema": {"$schema": "http://json-schema.org/draft-07/schema#"}});
    let broken = tool(
        "broken",
        json!({"type": "object", "properties": {"a": {"$ref": "file:///nowhere.json"}}, "required": ["a"]}),
    );
    let mut client = serving(&home, "lazy", json!([untyped, broken, order_tool()]));
    assert!(
        client
            .tools()
            .iter()
            .all(|tool| tool["inputSchema"]["type"] == "object" && !tool.to_string().contains("$ref"))
    );
    for name in ["untyped", "broken"] {
        assert_eq!(client.call_json(name, json!({"args": {"b": 1}})), json!({"b": 1}));
    }
    assert_eq!(client.call("order", json!({}))["isError"], true);
}

#[test]
fn a_helper_yields_its_name_to_a_servers_tool() {
    let home = Home::new();
    let mut client = serving(
        &home,
        "lazy",
        json!([
            order_tool(),
            tool("describe_tool", json!({"type": "object"})),
            tool("odd.name/x", json!({"type": "object"}))
        ]),
    );
    assert_eq!(client.tool_names(), ["order", "describe_tool", "odd.name/x", "weir_describe_tool"]);
    assert_eq!(client.call_json("describe_tool", json!({"name": "order"})), json!({"name": "order"}));
    assert_eq!(
        client.call_json("weir_describe_tool", json!({"name": "order"}))["description"],
        order_tool()["description"]
    );
}

#[test]
fn all_pages_are_served_as_one_even_if_the_cursor_never_ends() {
    let home = Home::new();
    for flags in [&["--mode", "stub-only", "--no-compress"][..], &["--on-demand"]] {
        for paging in [["--page", "3"], ["--cursor", "again"], ["--cursor", ""]] {
            let list = home.session(&[flags, &[server()], &paging].concat()).result("tools/list", json!({}));
            assert_eq!((list["tools"].as_array().unwrap().len(), list.get("nextCursor")), (8, None));
        }
    }
}

#[test]
fn a_cursor_that_was_never_given_out_is_refused() {
    let home = Home::new();
    let reply = serving(&home, "lazy", json!([order_tool()])).request("tools/list", json!({"cursor": "2"}));
    assert_eq!(reply["error"]["code"], -32602);
}

#[test]
fn a_changed_schema_is_followed() {
    let home = Home::new();
    let requiring = |key: &str| {
        json!([
            tool("notify", json!({"type": "object"})),
            tool("t", json!({"type": "object", "required": [key]}))
        ])
    };
    let mut client = serving(&home, "lazy", requiring("old"));
    client.call_json("t", json!({"old": 1}));
    home.write("tools.json", requiring("new").to_string());
    client.call("notify", json!({"method": "notifications/tools/list_changed"}));
    client.expect("notifications/tools/list_changed");
    assert_eq!(client.call_json("t", json!({"new": 1})), json!({"new": 1}));
}

#[test]
fn a_lifetime_of_zero_means_asking_again_and_hides_nothing() {
    let home = Home::new();
    home.write("tools.json", plain_tools(&["a", "b"]));
    let mut client = home
        .client(&["--mode", "lazy", server(), "--era", "modern", "--ttl", "0", "--tools", "tools.json"])
        .in_era(true);
    let list = client.result("tools/list", json!({}));
    assert_eq!(
        (&list["ttlMs"], &list["resultType"], &list["tools"][1]["name"]),
        (&json!(0), &json!("complete"), &json!("b"))
    );
    home.write("tools.json", plain_tools(&["a", "c"]));
    let described = client.call("describe_tool", json!({"name": "c"}));
    assert_eq!((&described["resultType"], described.get("isError")), (&json!("complete"), None));
}

#[test]
fn a_list_without_a_lifetime_is_given_none_and_is_not_fetched_for_each_look_up() {
    let home = Home::new();
    let mut client = serving(&home, "lazy", json!([order_tool()]));
    assert_eq!(client.result("tools/list", json!({})).get("ttlMs"), None);
    (0..3).for_each(|_| drop(client.call_json("describe_tool", json!({"name": "order"}))));
    assert_eq!(home.received("seen", "tools/list").len(), 1);
}

#[test]
fn every_schema_that_weir_writes_is_a_flat_object_of_typed_properties() {
    let home = Home::new();
    let either = tool("either", json!({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}));
    let bare_array = tool("list", json!({"type": "object", "properties": {"all": {"type": "array"}}}));
    let file = home.write("tools.json", json!([order_tool(), either, bare_array]).to_string());
    for mode in ["lazy", "stub-only", "search"] {
        for listed in home.session(&["--mode", mode, server(), "--tools", &file]).tools() {
            let schema = listed["inputSchema"].as_object().unwrap();
            let plain = ["object", "string", "integer"].map(|kind| json!({"type": kind}));
            assert!(
                schema["type"] == "object"
                    && schema.keys().all(|key| ["type", "properties", "required"].contains(&&**key))
                    && schema["properties"]
                        .as_object()
                        .unwrap()
                        .values()
                        .all(|property| plain.contains(property)),
                "{listed}"
            );
        }
    }
}

#[test]
fn everything_that_is_not_a_tool_passes() {
    let home = Home::new();
    let (mut direct, mut lazy) =
        (Client::spawn(&mut home.command(server())), home.client(&["--mode", "lazy", server()]));
    assert_eq!(lazy.open(), direct.open());
    for (method, params) in
        [("prompts/list", json!({})), ("resources/read", json!({"uri": "test://x"})), ("no/such", json!({}))]
    {
        assert_eq!(lazy.request(method, params.clone()), direct.request(method, params));
    }
    lazy.result(
        "tools/call",
        json!({"name": "progress", "arguments": {"args": {}}, "_meta": {"progressToken": "p"}}),
    );
    assert_eq!(lazy.expect("notifications/progress")["params"]["progressToken"], "p");
    let call = lazy.start_call("ask", json!({"args": {"method": "roots/list"}}));
    let question = lazy.expect("roots/list");
    lazy.answer(&question, json!({"roots": []}));
    assert_eq!(text(&lazy.reply(&call)["result"]), r#"{"roots":[]}"#);
}

/// JSON texts with the spellings that a parse and rebuild would lose.
fn any_json() -> impl Strategy<Value = String> {
    let leaves = prop_oneof![
        "-?[1-9][0-9]{0,25}(\\.[0-9]{1,3}0)?",
        "true|false|null|\"\\\\u00e9\"|\"3\"|\"\\{\\}\"",
        any::<String>().prop_map(|text| json!(text).to_string()),
    ];
    leaves.prop_recursive(3, 12, 4, |inner| {
        let member = |(key, value): (String, String)| format!("\"{key}\":{value}");
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(|items| format!("[{}]", items.join(", "))),
            prop::collection::btree_map("args|name|z|a", inner, 0..4).prop_map(move |map| format!(
                "{{{}}}",
                map.into_iter().rev().map(member).collect::<Vec<_>>().join(",")
            )),
        ]
    })
}

#[test]
fn any_valid_arguments_reach_the_server_unchanged_through_every_mode() {
    let home = Home::new();
    let schema =
        json!({"type": "object", "properties": {"value": {}, "args": {}}, "additionalProperties": false});
    let mut clients = ["eager", "lazy", "stub-only", "search"]
        .map(|mode| (mode, serving(&home, mode, json!([tool("t", schema.clone())]))));
    clients.iter_mut().for_each(|(_, client)| drop(client.tools()));
    let clients = std::cell::RefCell::new(clients);
    let mut runner = TestRunner::new(Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let property = |(key, value): (String, String)| {
        let arguments = format!("{{\"{key}\":{value}}}");
        for (mode, client) in clients.borrow_mut().iter_mut() {
            let (name, sent) = match *mode {
                "eager" => ("t", arguments.clone()),
                "search" => ("call_tool", format!(r#"{{"name":"t","arguments":{arguments}}}"#)),
                _ => ("t", format!(r#"{{"args":{arguments}}}"#)),
            };
            client.write(format!("{{\"id\":\"p\",\"method\":\"tools/call\",\"params\":{{\"name\":\"{name}\",\"arguments\":{sent}}}}}\n"));
            let reply = client.reply(&json!("p"));
            prop_assert_eq!(text(&reply["result"]), &arguments, "{}", mode);
        }
        Ok(())
    };
    runner.run(&("value|args", any_json()), property).unwrap();
}

#[test]
fn clients_of_one_server_each_get_the_list_of_their_own_options() {
    let options: [&[&str]; 5] =
        [&[], &["--pin", "b"], &["--exclude", "a"], &["--exclude", "b"], &["--no-compress"]];
    let open = |home: &Home, options: &[&str]| {
        let file = home.write("tools.json", plain_tools(&["a", "b", "c"]));
        let mut client =
            home.session(&[&["--mode", "lazy"], options, &[server(), "--tools", &file]].concat());
        (client.tools(), client)
    };
    let together = Home::new();
    let clients = options.map(|options| open(&together, options));
    for (options, (listed, _)) in options.iter().zip(&clients) {
        assert_eq!(*listed, open(&Home::new(), options).0, "{options:?}");
        assert_eq!(clients.iter().filter(|(other, _)| other == listed).count(), 1, "{options:?}");
    }
}
