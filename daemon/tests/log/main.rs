//! The traffic log: what is written, what is masked, and how it is read back.

mod command;
mod pages;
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
