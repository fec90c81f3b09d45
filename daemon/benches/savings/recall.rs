//! How often `find_tools` has the right tools among its first five, for a folder that holds `tools.json`
//! and `queries.jsonl`.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Scratch, idle_server, shimmed};

pub fn run(folder: &Path) {
    let tools: Vec<Value> =
        serde_json::from_slice(&std::fs::read(folder.join("tools.json")).unwrap()).unwrap();
    let mut by_server = BTreeMap::<&str, Vec<&Value>>::new();
    tools.iter().for_each(|tool| by_server.entry(tool["server"].as_str().unwrap()).or_default().push(tool));
    let scratch = Scratch::new();
    let servers = by_server.iter().map(|(name, tools)| {
        let server =
            idle_server(&["0", &scratch.write(&format!("{name}.json"), json!({"tools": tools}).to_string())]);
        json!({"id": name, "command": server[0], "args": server[1..]})
    });
    let config = scratch
        .write("config.json", json!({"servers": Vec::from_iter(servers), "mode": "search"}).to_string());
    let mut client = scratch.client(&shimmed(&["--config", &config], &[]));
    let queries = std::fs::read_to_string(folder.join("queries.jsonl")).unwrap();
    let recall = |line: &str| {
        let query: Value = serde_json::from_str(line).unwrap();
        let found =
            client.call("find_tools", &json!({"query": query["query"], "limit": 5}))["_meta"]["weir/matches"]
                .take();
        let found: Vec<String> = serde_json::from_value(found).unwrap();
        let relevant: Vec<String> = serde_json::from_value(query["relevant"].clone()).unwrap();
        // A label is `server/tool`, and a tool keeps its own name unless that collides.
        let is_found = |label: &&String| {
            found
                .iter()
                .take(5)
                .any(|name| label.split_once('/').unwrap().1 == name || label.replace('/', "_") == *name)
        };
        relevant.iter().filter(is_found).count() as f64 / relevant.len() as f64
    };
    let recalls: Vec<f64> = queries.lines().map(recall).collect();
    let name = folder.file_name().unwrap().display();
    println!(
        "{name}: {} tools, {} queries, recall@5 {:.3}",
        tools.len(),
        recalls.len(),
        recalls.iter().sum::<f64>() / recalls.len() as f64
    );
}
