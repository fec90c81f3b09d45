//! Shortened results, and reading them back.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::{Client, Home, server, text, wait_until};
use crate::{config, member, tool};

fn shortening(home: &Home) -> Client {
    home.session(&["--compress", server()])
}

fn with_text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

fn reply(client: &mut Client, result: &Value) -> Value {
    client.call("reply", json!({"result": result}))
}

fn handle(result: &Value) -> Value {
    result["_meta"]["weir/result"]["handle"].clone()
}

fn read_all(client: &mut Client, mut arguments: Value) -> String {
    let mut joined = String::new();
    loop {
        let page = client.call("read_result", arguments.clone());
        assert!(
            page.get("isError").is_none()
                && text(&page).len() <= 21_000
                && text(&page).lines().count() < 2000,
            "{page}"
        );
        joined += text(&page);
        match page["_meta"]["weir/result"].get("nextOffset") {
            Some(next) => arguments["offset"] = next.clone(),
            None => return joined,
        }
    }
}

#[test]
fn long_text_is_cut_with_a_marker_and_a_way_to_read_on() {
    let home = Home::new();
    let mut client = shortening(&home);
    let original = "😀".repeat(80_000);
    let short = reply(&mut client, &with_text(&original));
    assert_eq!(text(&short), format!("{}\n[truncated, 80000 chars total]", "😀".repeat(10_000)));
    let notice = short["content"][1]["text"].as_str().unwrap();
    assert!(
        notice.contains("The source is intact")
            && notice.contains(&format!(r#"read_result {{"handle":{},"offset":40000}}"#, handle(&short)))
    );
    assert!(read_all(&mut client, json!({"handle": handle(&short), "offset": 40_000})) == original[40_000..]);
}

#[test]
fn json_keeps_its_structure_numbers_and_key_order() {
    let home = Home::new();
    let mut client = shortening(&home);
    let rows: Vec<String> = (0..2000).map(|n| format!(r#"{{"n": {n}, "a/b": 1.50}}"#)).collect();
    let original = format!(
        "{{\"z\": 12345678901234567890123,\n\"rows\": [{}], \"note\": \"{}\"}}",
        rows.join(",\n"),
        "é".repeat(300)
    );
    let short = reply(&mut client, &with_text(&original));
    let kept =
        r#"{"n":0,"a/b":1.50},{"n":1,"a/b":1.50},{"n":2,"a/b":1.50},"... 1997 more items (2000 total)""#;
    let note = format!("{}... [truncated, 300 chars total]", "é".repeat(200));
    assert_eq!(text(&short), format!(r#"{{"z":12345678901234567890123,"rows":[{kept}],"note":"{note}"}}"#));
    let handle = handle(&short);
    assert_eq!(read_all(&mut client, json!({"handle": handle, "pointer": "/rows/1999/a~1b"})), "1.50");
    let offset = original.find(r#"{"n": 1234,"#).unwrap();
    assert_eq!(
        read_all(&mut client, json!({"handle": handle, "grep": "\"N\": 1234,"})),
        format!("line 1236, offset {offset}: {},\n", rows[1234])
    );
    assert_eq!(
        read_all(&mut client, json!({"handle": handle, "grep": r#"^\{"n": \d+7,"#})).lines().count(),
        199
    );
    for wrong in [json!({"pointer": "/rows/2000"}), json!({"offset": 9_999_999}), json!({"offset": -1})] {
        let mut arguments = wrong;
        arguments["handle"] = handle.clone();
        assert_eq!(client.call("read_result", arguments)["isError"], true);
    }
}

#[test]
fn small_results_errors_and_other_content_pass_whole() {
    let home = Home::new();
    let mut client = shortening(&home);
    let image = json!({"type": "image", "mimeType": "image/png", "data": "A".repeat(50_000)});
    let resource = json!({"type": "resource", "resource": {"uri": "a://b", "text": "r".repeat(50_000)}});
    let package = json!({"keywords": ["a", "b", "c", "d", "e"], "description": "d".repeat(2000)}).to_string();
    let error = json!({"isError": true, "content": [{"type": "text", "text": "e".repeat(50_000)}]});
    for result in
        [with_text(&package), with_text(&"é".repeat(10_000)), error, json!({"content": [image, resource]})]
    {
        assert!(reply(&mut client, &result) == result);
    }
    let caption = json!({"type": "text", "text": "after:", "annotations": {"audience": ["user"]}});
    let ordered = reply(
        &mut client,
        &json!({"content": [image, caption, {"type": "text", "text": "t".repeat(50_000)}]}),
    );
    assert!(
        ordered["content"][0] == image && ordered["content"][1] == caption && handle(&ordered).is_string()
    );
    let mixed =
        reply(&mut client, &json!({"content": [{"type": "text", "text": "t".repeat(50_000)}, image]}));
    assert!(text(&mixed).len() < 11_000 && mixed["content"][2] == image);
}

#[test]
fn a_shortened_result_is_text_only_and_no_output_schema_is_listed() {
    let home = Home::new();
    let (mut plain, mut with_interface) =
        (tool("reply", json!({"type": "object"})), tool("big", json!({"type": "object"})));
    plain["outputSchema"] = json!({"type": "object", "additionalProperties": false});
    with_interface["_meta"] = json!({"ui": {"resourceUri": "ui://chart"}});
    let file = home.write("tools.json", json!([plain, with_interface]).to_string());
    let mut client = home
        .client(&["--mode", "lazy", server(), "--tools", &file])
        .able_to(json!({"extensions": {"io.modelcontextprotocol/ui": {}}}))
        .opened();
    let tools = client.tools();
    assert_eq!((tools[0].get("outputSchema"), &tools[1]), (None, &with_interface));
    assert_eq!(text(&client.call("big", json!({"bytes": 50_000}))).len(), 50_000);

    let structured = json!({"rows": vec!["row"; 5000]});
    for content in [
        json!([]),
        with_text(&format!("{structured:#}"))["content"].clone(),
        with_text("Found 5000")["content"].clone(),
    ] {
        let short = reply(&mut client, &json!({"content": content, "structuredContent": structured}));
        assert!(short.get("structuredContent").is_none() && short.to_string().len() < 700, "{short}");
        assert!(
            serde_json::from_str::<Value>(&read_all(&mut client, json!({"handle": handle(&short)}))).unwrap()
                == structured
        );
    }
}

#[test]
fn shortening_is_off_in_eager_and_for_codex() {
    let home = Home::new();
    let mut codex = home.client(&["--mode", "lazy", server()]);
    codex.name = "codex-mcp-client";
    for mut client in [
        codex.opened(),
        home.session(&["--exclude", "x", server()]),
        home.session(&["--mode", "lazy", "--no-compress", server()]),
    ] {
        assert_eq!(text(&client.call("big", json!({"bytes": 50_000}))).len(), 50_000);
        assert!(!client.tool_names().contains(&"read_result".to_owned()));
    }
}

#[test]
fn the_predecessors_settings_are_obeyed() {
    let home = Home::new();
    let settings =
        json!({"responseCompression": {"maxTextLength": 50, "minCompressLength": 1000, "maxArrayItems": 1}});
    let mut client = home.session(&["--config", &config(&home, &[member("a", &[])], settings)]);
    assert_eq!(
        text(&client.call("big", json!({"bytes": 1001}))),
        format!("{}\n[truncated, 1001 chars total]", "x".repeat(50))
    );
    assert_eq!(
        text(&reply(&mut client, &with_text(&json!(vec![1; 600]).to_string()))),
        r#"[1,"... 599 more items (600 total)"]"#
    );
}

#[test]
fn originals_survive_a_restart_and_expire_by_size_and_age() {
    let home = Home::with_settings("[results]\nmax_bytes = 100000");
    let mut client = shortening(&home);
    let first = handle(&client.call("big", json!({"bytes": 60_000})));
    home.weir_text(&["restart"]);
    assert_eq!(read_all(&mut client, json!({"handle": first})).len(), 60_000);
    let second = handle(&client.call("big", json!({"bytes": 60_000})));
    assert!(text(&client.call("read_result", json!({"handle": first}))).contains("expired"));
    assert_eq!(read_all(&mut client, json!({"handle": second})).len(), 60_000);
    assert_eq!(client.call("read_result", json!({"handle": "../config.toml"}))["isError"], true);

    let brief = Home::with_settings("[results]\nlifetime = \"100ms\"");
    let mut client = shortening(&brief);
    let handle = handle(&client.call("big", json!({"bytes": 60_000})));
    wait_until("the result has expired", || {
        text(&client.call("read_result", json!({"handle": handle}))).contains("expired")
    });
}

#[test]
fn a_result_that_cannot_be_stored_passes_whole() {
    let home = Home::new();
    home.write(".weir/results", "a file is in the way");
    assert_eq!(text(&shortening(&home).call("big", json!({"bytes": 50_000}))).len(), 50_000);
}

#[test]
fn the_pages_of_any_shortened_result_join_to_the_original() {
    let home = Home::new();
    let client = std::cell::RefCell::new(shortening(&home));
    let mut runner = TestRunner::new(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let property = |(piece, length, is_json): (String, usize, bool)| {
        let pieces = vec![piece.as_str(); length / piece.chars().count()];
        let original = if is_json { format!("{:#}\r\n", json!(pieces)) } else { pieces.concat() };
        let client = &mut *client.borrow_mut();
        let handle = handle(&reply(client, &with_text(&original)));
        prop_assert!(read_all(client, json!({"handle": handle})) == original, "the pages differ");
        Ok(())
    };
    runner.run(&("(.|\n|\r|\"|\\\\|\0){1,30}", 15_000..60_000usize, any::<bool>()), property).unwrap();
}

#[test]
fn a_small_message_does_not_overtake_the_large_ones_before_it() {
    let home = Home::new();
    let mut client = shortening(&home);
    let arguments =
        json!({"method": "notifications/large", "params": {"text": "x".repeat(1 << 20)}, "times": 3});
    let id = client.start("tools/call", json!({"name": "notify", "arguments": arguments}));
    for _ in 0..3 {
        assert!(client.next(|_| true)["params"] == arguments["params"]);
    }
    assert_eq!(client.next(|_| true)["id"], id);
}
