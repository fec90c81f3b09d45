//! Weir with too little disk, and each limit in docs/limits.md from both sides under a cap on memory.
//! The ignored tests move hundreds of megabytes or wait for minutes, and `interop/limits/run` runs them.
#![cfg(target_os = "linux")]

mod calls;
mod caps;
mod clock;
mod config;
mod disk;
#[allow(dead_code, reason = "it is shared with the tests of `weir serve`")]
#[path = "../serve/host.rs"]
mod host;
#[allow(dead_code, reason = "it is shared with the tests of remote servers")]
#[path = "../remote/http.rs"]
mod http;
mod lists;
mod messages;
mod puppet;
mod records;
mod remote;
mod serve;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;

const MIB: usize = 1 << 20;

/// Asserts that a reply is an error whose message has all these words.
#[track_caller]
fn assert_refused(reply: &Value, words: &[&str]) {
    let message = reply["error"]["message"].as_str().unwrap_or_default();
    assert!(
        words.iter().all(|word| message.contains(word)),
        "{words:?} are not in {:.500}",
        reply.to_string()
    );
}

fn entries(lines: &str) -> Vec<Value> {
    lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
