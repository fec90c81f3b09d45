//! What the log and the ledger cost for each call, with their threads' work included.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mcp_weir::launch::{Context, Launch, Target};
use mcp_weir::ledger::{Fact, Ledger, SchemaSource};
use mcp_weir::log::{Direction, Handling, LogSettings, Traffic, TrafficLog};
use mcp_weir::mask::Masker;
use serde_json::json;
use weir_proto::{Home, Id, Message};

/// One tool call, ready to be logged again and again.
pub struct Call {
    pub server: Arc<str>,
    pub tool: Arc<str>,
    request: Message,
    reply: Message,
}

impl Call {
    pub fn new(server: &str, tool: &str, text: &str, is_error: bool) -> Self {
        let params = json!({ "name": tool, "arguments": { "path": "/srv/notes.md" }, "_meta": { "progressToken": 1 } });
        let result = json!({ "content": [{ "type": "text", "text": text }], "isError": is_error });
        Self {
            server: server.into(),
            tool: tool.into(),
            request: Message::request(&Id::Number(1), "tools/call", &params.to_string()),
            reply: Message::result(&Id::Number(1), &result.to_string()),
        }
    }
}

/// Logs `count` calls, taken from `calls` in turn, and returns how long it took until all were on disk.
pub async fn write(home: &Path, calls: &[Call], count: usize) -> Duration {
    let env = [("API_TOKEN", "0123456789abcdef"), ("DB_PASSWORD", "correct-horse")];
    let context = Context {
        env: env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        ..Context::default()
    };
    let launch = Launch {
        name: "bench".into(),
        target: Target::Command { program: "npx".into(), args: vec![] },
        context,
    };
    let settings = LogSettings { max_mb: 2048.try_into().unwrap(), ..LogSettings::default() };
    let home = Home::at(home);
    let masker = Arc::new(Masker::for_launches([&launch]));
    let log =
        TrafficLog::open(&home, &settings).connection("5f2c91ab", &launch.context, masker.clone()).unwrap();
    let servers: Vec<_> = calls.iter().map(|call| log.server(&call.server, "npx")).collect();
    let ledger = Ledger::open(&home);
    let session = ledger.session("5f2c91ab", masker);
    let method: Arc<str> = "tools/call".into();

    let started = Instant::now();
    for (number, (call, server)) in calls.iter().zip(&servers).cycle().take(count).enumerate() {
        let latency = Duration::from_micros(number as u64 * 7919 % 50_000);
        let at = std::time::SystemTime::now();
        let traffic = |direction, message: &Message| Traffic {
            direction,
            handling: Handling::Passed,
            message: message.clone(),
            method: message.is_reply().then(|| method.clone()),
            tool: Some(call.tool.clone()),
            duration: message.is_reply().then_some(latency),
        };
        server.traffic(traffic(Direction::ToServer, &call.request), at);
        server.traffic(traffic(Direction::ToClient, &call.reply), at);
        session.record(
            &call.server,
            Fact::Called { tool: call.tool.clone(), source: SchemaSource::Eager, latency },
            at,
        );
        if log.is_behind() {
            log.caught_up().await;
        }
    }
    tokio::join!(log.flush(), ledger.flush());
    started.elapsed()
}

pub fn prose(bytes: usize) -> String {
    let sentence = "The river rises each spring, and the keeper notes its height at the weir before opening the gates.\n";
    sentence.chars().cycle().take(bytes).collect()
}

fn records(bytes: usize) -> String {
    let record = |number: usize| json!({ "id": number, "title": "Fix the gate", "url": format!("https://example.com/i/{number}"), "open": true });
    json!((0..bytes / 92).map(record).collect::<Vec<_>>()).to_string()
}

fn base64(bytes: usize) -> String {
    let mut random = vec![0; bytes * 3 / 4];
    blake3::Hasher::new().finalize_xof().fill(&mut random);
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, random)
}

pub async fn run() {
    println!("| Reply | Log, masking and ledger, per call (µs) |\n|---|---|");
    for (name, text, count) in [
        ("256 B", prose(180), 200_000),
        ("64 KiB of prose", prose(64 << 10), 2000),
        ("900 kB of prose", prose(900_000), 150),
        ("900 kB of JSON records", records(900_000), 150),
        ("900 kB of base64", base64(900_000), 150),
        ("900 kB of prose with a secret", prose(900_000) + "password=x", 150),
    ] {
        let calls = [Call::new("bench", "read", &text, false)];
        let mut times = Vec::new();
        for _ in 0..5 {
            times.push(write(tempfile::tempdir().unwrap().path(), &calls, count).await);
        }
        times.sort();
        println!("| {name} | {:.2} |", times[2].as_secs_f64() * 1e6 / count as f64);
    }
}
