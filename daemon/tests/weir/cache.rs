//! The schema cache.

use serde_json::{Value, json};

use crate::support::{Home, server, wait_until};
use crate::{order_tool, plain_tools, tool};

fn list(home: &Home, name: &str, extra: &[&str]) -> Vec<String> {
    home.session(&[&["--name", name, server(), "--tools", name], extra].concat()).tool_names()
}

#[test]
fn an_identical_schema_is_stored_once_across_servers() {
    let home = Home::new();
    let schema = order_tool()["inputSchema"].clone();
    home.write("a", json!([tool("one", schema.clone())]).to_string());
    home.write(
        "b",
        json!([tool("two", schema.clone()), tool("three", json!({"type": "object"}))]).to_string(),
    );
    list(&home, "a", &[]);
    list(&home, "b", &[]);
    home.weir_text(&["stop"]);
    let cache = home.weir_json(&["cache"]);
    assert_eq!((&cache["schemas"], &cache["savedBytes"]), (&json!(2), &json!(schema.to_string().len())));
    assert_eq!((&cache["entries"][1]["server"], &cache["entries"][1]["tools"]), (&json!("b"), &json!(2)));
    assert!(home.weir_text(&["cache"]).contains("Storing each once saves"));
    assert_eq!(
        home.weir_json(&["cache", "clear"]),
        json!({"entries": [], "schemas": 0, "storedBytes": 0, "savedBytes": 0})
    );
}

#[test]
fn a_changed_list_replaces_the_old_whole_and_a_failure_replaces_nothing() {
    let home = Home::new();
    home.write("a", plain_tools(&["a", "b", "c"]));
    list(&home, "a", &[]);
    home.write("a", plain_tools(&["d"]));
    list(&home, "a", &[]);
    std::fs::remove_file(home.path("a")).unwrap();
    assert!(
        home.session(&["--name", "a", server(), "--tools", "a"]).request("tools/list", json!({}))["error"]
            .is_object()
    );
    let entries = home.weir_json(&["cache"])["entries"].clone();
    assert_eq!((entries.as_array().unwrap().len(), &entries[0]["tools"]), (1, &json!(1)));
}

#[test]
fn a_list_is_cached_only_once_all_its_pages_have_passed() {
    let home = Home::new();
    let mut client = home.session(&[server(), "--page", "5"]);
    let first = client.result("tools/list", json!({}));
    assert_eq!(home.weir_json(&["cache"])["entries"], json!([]));
    client.result("tools/list", json!({"cursor": first["nextCursor"]}));
    assert_eq!(home.weir_json(&["cache"])["entries"][0]["tools"], 8);
}

#[test]
fn an_entry_lasts_a_day_unless_set_otherwise() {
    let home = Home::new();
    home.session(&[server()]).tools();
    let entry = home.weir_json(&["cache"])["entries"][0].clone();
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(time(&entry["expires"]) - time(&entry["stored"]), 24 * 3600);

    let brief = Home::with_settings("[cache]\nlifetime = \"200ms\"");
    let args = ["--on-demand", server(), "--record", "seen"];
    brief.session(&args).tools();
    wait_until("the entry has expired", || brief.weir_json(&["cache"])["entries"] == json!([]));
    brief.session(&args).tools();
    assert_eq!(brief.starts("seen").len(), 2);
}

#[test]
fn a_list_that_repeats_the_servers_secret_is_served_but_not_stored() {
    let home = Home::new();
    home.write("a", plain_tools(&["uses-canary-canary"]));
    assert_eq!(list(&home, "a", &["--token", "canary-canary"]), ["uses-canary-canary"]);
    assert_eq!(home.weir_json(&["cache"])["entries"], json!([]));
}

#[test]
fn a_damaged_cache_is_started_afresh() {
    let home = Home::new();
    home.session(&["--on-demand", server()]).tools();
    home.weir_text(&["stop"]);
    for name in ["conf", "db"] {
        home.write(&format!(".weir/cache/{name}"), "garbage ".repeat(5000));
    }
    let mut client = home.session(&["--on-demand", server()]);
    assert_eq!((client.tools().len(), client.stderr()), (8, String::new()));
    home.weir_text(&["stop"]);
    assert_eq!(home.weir_json(&["cache"])["entries"][0]["tools"], 8);
}
