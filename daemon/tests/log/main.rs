//! The traffic log: what is written, what is masked, and how it is read back.

mod canaries;
#[allow(dead_code, reason = "it is shared with the tests of the export")]
#[path = "../export/collector.rs"]
mod collector;
mod command;
#[allow(dead_code, reason = "it is shared with the tests of remote servers")]
#[path = "../remote/http.rs"]
mod http;
mod outputs;
mod pages;
#[allow(dead_code, reason = "it is shared with the tests of remote servers")]
#[path = "../remote/provider.rs"]
mod provider;
mod secrets;
#[path = "../support/mod.rs"]
mod support;
mod traffic;
mod writer;

use serde_json::Value;

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What `weir logs --json` prints with these options.
fn logs(home: &support::Home, options: &[&str]) -> Vec<Value> {
    parse(&home.weir_text(&[&["logs", "--json"], options].concat()))
}
