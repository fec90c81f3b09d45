//! The limits on what is kept and on what is read back.

use serde_json::{Value, json};

use crate::caps::Cap;
use crate::support::{Home, server, text};

/// A log, newer than any daemon, with one answered call of each of so many tools, whose results have so many bytes.
fn with_log(tools: usize, bytes: usize) -> Home {
    let reply = |tool| {
        let entry = json!({
            "timestamp": "2126-03-31T10:00:00.000Z", "type": "response", "server": "s", "connection": "c", "id": 1,
            "method": "tools/call", "tool": format!("t{tool}"), "durationMs": 1, "message": "x".repeat(bytes),
        });
        format!("{entry}\n")
    };
    let home = Home::new();
    home.write(".weir/logs/21260331T100000.000Z.ndjson", (0..tools).map(reply).collect::<String>());
    home
}

#[test]
fn a_page_of_the_log_has_10_000_entries_or_4_mib_and_says_that_there_is_more() {
    for (entries, bytes, expected) in [(9_999, 1, 9_999), (10_001, 1, 10_000), (10, 1 << 20, 4)] {
        let home = with_log(entries, bytes);
        let _daemon = Cap::on_daemon(&home, 64);
        let page: Value = serde_json::from_str(&home.api("GET", "/v1/logs?limit=99999", "").1).unwrap();
        assert_eq!(
            (page["items"].as_array().unwrap().len(), &page["more"]),
            (expected, &json!(expected < entries))
        );
    }
}

#[test]
fn the_metrics_name_2000_tools_and_count_the_rest_together() {
    for (tools, has_other) in [(2000, false), (2001, true)] {
        let home = with_log(tools, 1);
        let _daemon = Cap::on_daemon(&home, 64);
        let metrics = home.api("GET", "/v1/metrics", "").1;
        assert!(metrics.contains("t1999"));
        assert_eq!(metrics.contains("(other)"), has_other);
    }
}

#[test]
fn a_result_above_the_cap_on_stored_results_passes_whole() {
    let home = Home::with_settings("[results]\nmax_bytes = 100000");
    let mut client = home.session(&["--compress", server()]);
    let _daemon = Cap::on_daemon(&home, 64);
    assert!(text(&client.call("big", json!({"bytes": 100_000}))).len() < 11_000);
    assert_eq!(text(&client.call("big", json!({"bytes": 100_001}))).len(), 100_001);
}

#[test]
fn a_search_gives_100_matches() {
    let home = Home::new();
    let tool = |number| json!({"name": format!("t{number}"), "description": "Finds", "inputSchema": {"type": "object"}});
    let tools = home.write("tools", Value::from_iter((0..200).map(tool)).to_string());
    let mut client = home.session(&["--mode", "search", server(), "--tools", &tools]);
    let _daemon = Cap::on_daemon(&home, 64);
    // What follows the first 4 KiB of a query is not read.
    for (limit, padding, expected) in [(99, 0, 99), (101, 0, 100), (5, 4089, 5), (5, 4096, 0)] {
        let query = format!("z{}finds", " ".repeat(padding + 1));
        let found = client.call("find_tools", json!({"query": query, "limit": limit}));
        assert_eq!(found["_meta"]["weir/matches"].as_array().map_or(0, Vec::len), expected);
    }
}

#[test]
fn the_cache_does_not_grow_with_use_and_clearing_it_gives_the_room_back() {
    let home = Home::new();
    let size = || {
        let files = ["", "blobs"].map(|name| home.path(".weir/cache").join(name).read_dir().unwrap());
        files
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|file| file.metadata().ok())
            .map(|file| file.len())
            .sum::<u64>()
    };
    let list = |words: &str| {
        home.write(
            "tools",
            json!([{"name": "t", "description": words, "inputSchema": {"type": "object"}}]).to_string(),
        );
        home.session(&["sh", "-c", r#"exec "$0" --tools tools"#, server()]).tools();
        assert_eq!(home.weir_json(&["cache"])["entries"][0]["tools"], 1);
    };
    let words = "w".repeat(200_000);
    (0..10).for_each(|_| list(&words));
    assert!(size() < 1_500_000, "{}", size());
    // As sled leaves them.
    home.write(".weir/cache/blobs/1", vec![0; 20 << 20]);
    home.weir_text(&["restart"]);
    assert!(size() < 1_500_000, "{}", size());
    assert_eq!(home.weir_json(&["tools"])[0]["definition"]["description"], words);
    home.weir_text(&["cache", "clear"]);
    assert!(size() < 100_000, "{}", size());
}

#[test]
fn the_record_of_changes_and_the_daemons_own_log_are_cut_back_past_their_sizes() {
    for excess in [0, 1] {
        let home = Home::new();
        let lines = |bytes: usize| "\n".repeat(bytes + excess);
        home.write(".weir/changes.ndjson", lines(16 << 20));
        home.write(".weir/daemon.log", lines(1 << 20));
        let _daemon = Cap::on_daemon(&home, 64);
        for name in ["old", "new"] {
            home.write("tools", json!([{"name": name}]).to_string());
            home.session(&["sh", "-c", r#"exec "$0" --tools tools"#, server()]).tools();
            home.weir_text(&["cache"]);
        }
        let changes = home.read(".weir/changes.ndjson");
        assert!(changes.contains(r#""added":["new"]"#));
        assert_eq!(
            [changes.len() >> 20, home.read(".weir/daemon.log").len() >> 20],
            [[16, 1], [8, 0]][excess]
        );
    }
}
