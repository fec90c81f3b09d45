//! Kills the daemon again and again under load, and checks every answer, every call and every process.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Scratch, WEIR, shimmed};
use crate::system::{kill, resident};

const KILLS: usize = 200;
const IN_FLIGHT: usize = 4;
/// A client that gets no answer for this long has hung.
const PATIENCE: Duration = Duration::from_secs(30);
const WAYS: [&[&str]; 8] = [
    &[],
    &[],
    &["--mode", "lazy"],
    &["--on-demand"],
    &["--share"],
    &["--share"],
    &["--share", "--on-demand"],
    &["--share", "--mode", "lazy"],
];

pub fn run() {
    let scratch = Scratch::new();
    // Unlike the server that does no work, this one writes down what it is sent.
    let server = std::path::Path::new(WEIR).with_file_name("examples/test-server");
    assert!(server.exists(), "run `cargo build --release --examples` first");
    let server = [server.to_str().unwrap(), "--record", "seen"].map(str::to_owned);
    let (done, answered, unknown) =
        (AtomicBool::new(false), WAYS.map(|_| AtomicU64::new(0)), AtomicU64::new(0));
    std::thread::scope(|scope| {
        for (who, flags) in WAYS.iter().enumerate() {
            let (mut client, done, answered, unknown) =
                (scratch.client(&shimmed(flags, &server)), &done, &answered[who], &unknown);
            scope.spawn(move || {
                let mut waiting = HashSet::new();
                while !done.load(Relaxed) || !waiting.is_empty() {
                    while waiting.len() < IN_FLIGHT && !done.load(Relaxed) {
                        let tag = format!("{who}-{}", client.last_id + 1);
                        client.start(
                            "tools/call",
                            &json!({"name": "echo", "arguments": {"tag": tag}}).to_string(),
                        );
                        waiting.insert(client.last_id);
                    }
                    let reply: Value = serde_json::from_slice(client.next_line()).expect("half a message");
                    assert!(
                        waiting.remove(&reply["id"].as_u64().unwrap()),
                        "an answer that nobody waits for: {reply}"
                    );
                    match reply["result"]["content"][0]["text"].as_str() {
                        Some(text) => assert_eq!(text, format!(r#"{{"tag":"{who}-{}"}}"#, reply["id"])),
                        None => assert!(
                            reply["error"]["message"].as_str().unwrap().contains("outcome is unknown"),
                            "{reply}"
                        ),
                    }
                    if reply.get("result").is_some() { answered } else { unknown }.fetch_add(1, Relaxed);
                }
            });
        }
        for round in 0..KILLS {
            // Every other kill lands while clients are still reconnecting.
            let (before, started) = (answered.each_ref().map(|count| count.load(Relaxed)), Instant::now());
            while round % 2 == 0
                && answered.iter().zip(before).any(|(count, before)| count.load(Relaxed) == before)
            {
                assert!(started.elapsed() < PATIENCE, "a client hangs");
                std::thread::sleep(Duration::from_millis(1));
            }
            let pid = std::iter::repeat_with(|| scratch.weir(&["status"]))
                .find_map(|status| status["pid"].as_u64());
            kill(pid.unwrap() as u32);
        }
        done.store(true, Relaxed);
    });
    scratch.weir(&["stop"]);
    std::thread::sleep(Duration::from_secs(2));
    let seen = std::fs::read_to_string(scratch.path("seen")).unwrap();
    let tags: Vec<&str> =
        seen.lines().filter_map(|line| line.split_once(r#""tag":""#)?.1.split('"').next()).collect();
    let servers: BTreeSet<u32> =
        seen.lines().filter_map(|line| line.strip_suffix(" started")?.parse().ok()).collect();
    let is_ours = |pid: &&u32| {
        resident(**pid).is_some()
            && std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == scratch.path(""))
    };
    let answered: u64 = answered.iter().map(|count| count.load(Relaxed)).sum();
    println!(
        "{KILLS} kills, {} clients: {answered} calls answered rightly, {} with an unknown outcome.",
        WAYS.len(),
        unknown.load(Relaxed)
    );
    println!(
        "Repeated calls: {}. Orphans among {} servers: {}.",
        tags.len() - tags.iter().collect::<HashSet<_>>().len(),
        servers.len(),
        servers.iter().filter(is_ours).count()
    );
}
