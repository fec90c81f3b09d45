//! Clients under load while things break, with every answer, every call and every process checked.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Client, Scratch, WEIR, shimmed};
use crate::system::{children, descriptors, kill, resident};

const IN_FLIGHT: usize = 4;
/// A client that gets no answer for this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);
const WAYS: [&[&str]; 8] = [
    &["--name", "bare"],
    &["--name", "bare"],
    &["--name", "lazy", "--mode", "lazy"],
    &["--on-demand"],
    &["--share"],
    &["--share"],
    &["--share", "--on-demand"],
    &["--share", "--mode", "lazy"],
];

struct Load {
    scratch: Scratch,
    done: AtomicBool,
    /// For each client, how many of its calls have had the right answer.
    answered: Vec<AtomicU64>,
    unknown: AtomicU64,
}

/// Kills the daemon 200 times under eight clients.
pub fn kills() {
    Load::run(WAYS.len(), |load| {
        for round in 0..200 {
            // Every other kill lands while clients are still reconnecting.
            if round % 2 == 0 {
                load.await_progress();
            }
            kill(load.daemon());
        }
        println!("The daemon was killed 200 times.");
    });
}

/// A million calls from 200 clients, some of which stall, with one fault after another in the first half.
pub fn soak() {
    const CALLS: u64 = 1_000_000;
    Load::run(200, |load| {
        let home = |name: &str| load.scratch.path("weir").join(name);
        let mut faults = 0;
        while load.total() < CALLS / 2 {
            load.await_progress();
            match faults % 5 {
                0 => load.managed_servers().into_iter().for_each(kill),
                1 => drop(std::fs::remove_dir_all(home("logs"))),
                2 => kill(load.daemon()),
                3 => std::fs::write(home("cache/db"), "damage".repeat(9999))
                    .map(|()| kill(load.daemon()))
                    .unwrap(),
                _ => drop(load.scratch.weir(&["restart"])),
            }
            faults += 1;
        }
        println!(
            "{faults} faults: servers killed, the log deleted, the daemon killed, the cache damaged, a restart."
        );
        for share in [6, 8, 10] {
            while load.total() < CALLS * share / 10 {
                load.await_progress();
            }
            let daemon = load.daemon();
            let (memory, open, started) =
                (resident(daemon).unwrap(), descriptors(daemon), children(daemon).len());
            println!(
                "After {} calls the daemon has {memory:.1} MB, {open} descriptors and {started} children.",
                load.total()
            );
        }
    });
}

impl Load {
    fn run(clients: usize, disturb: impl FnOnce(&Self)) {
        // Unlike the server that does no work, this one writes down what it is sent.
        let server = std::path::Path::new(WEIR).with_file_name("examples/test-server");
        assert!(server.exists(), "run `cargo build --release --examples` first");
        let server = [server.to_str().unwrap(), "--record", "seen"].map(str::to_owned);
        let answered = (0..clients).map(|_| AtomicU64::new(0)).collect();
        let load = &Self {
            scratch: Scratch::new(),
            done: AtomicBool::new(false),
            answered,
            unknown: AtomicU64::new(0),
        };
        std::thread::scope(|scope| {
            for (who, flags) in WAYS.iter().cycle().take(clients).enumerate() {
                let client = load.scratch.client(&shimmed(flags, &server));
                scope.spawn(move || load.call_on_and_on(who, client));
            }
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| disturb(load)));
            load.done.store(true, Relaxed);
            outcome.unwrap();
        });
        load.audit();
    }

    fn call_on_and_on(&self, who: usize, mut client: Client) {
        let mut waiting = HashSet::new();
        while !self.done.load(Relaxed) || !waiting.is_empty() {
            while waiting.len() < IN_FLIGHT && !self.done.load(Relaxed) {
                let tag = format!("{who}-{}", client.last_id + 1);
                client.start("tools/call", &json!({"name": "echo", "arguments": {"tag": tag}}).to_string());
                waiting.insert(client.last_id);
            }
            let reply: Value = serde_json::from_slice(client.next_line()).expect("half a message");
            assert!(
                waiting.remove(&reply["id"].as_u64().unwrap()),
                "an answer that nobody waits for: {reply}"
            );
            if let Some(text) = reply["result"]["content"][0]["text"].as_str() {
                assert_eq!(text, format!(r#"{{"tag":"{who}-{}"}}"#, reply["id"]));
                self.answered[who].fetch_add(1, Relaxed);
            } else {
                let reason = reply["error"]["message"].as_str().unwrap();
                assert!(reason.contains("unknown") || reason.contains("did not serve"), "{reply}");
                self.unknown.fetch_add(1, Relaxed);
            }
            if who % 13 == 12 && client.last_id.is_multiple_of(200) {
                std::thread::sleep(Duration::from_secs(1));
            }
        }
    }

    fn total(&self) -> u64 {
        self.answered.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// Waits until every client has had another right answer.
    fn await_progress(&self) {
        let (before, started) =
            (Vec::from_iter(self.answered.iter().map(|count| count.load(Relaxed))), Instant::now());
        while self.answered.iter().zip(&before).any(|(count, before)| count.load(Relaxed) == *before) {
            assert!(started.elapsed() < PATIENCE, "a client hangs");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn status(&self) -> Value {
        std::iter::repeat_with(|| self.scratch.weir(&["status"]))
            .find(|status| status["pid"].is_u64())
            .unwrap()
    }

    fn daemon(&self) -> u32 {
        self.status()["pid"].as_u64().unwrap() as u32
    }

    /// The servers that are started again. The death of any other rightly ends its shim.
    fn managed_servers(&self) -> Vec<u32> {
        let status = self.status();
        let managed =
            status["servers"].as_array().unwrap().iter().filter(|server| server["name"] == "test-server");
        managed.filter_map(|server| server["pid"].as_u64()).map(|pid| pid as u32).collect()
    }

    fn audit(&self) {
        self.scratch.weir(&["stop"]);
        std::thread::sleep(Duration::from_secs(2));
        let seen = std::fs::read_to_string(self.scratch.path("seen")).unwrap();
        // A server that is killed as it writes may leave half a line.
        let tags: Vec<&str> = seen
            .lines()
            .filter_map(|line| Some(line.split_once(r#""tag":""#)?.1.split_once("\"}")?.0))
            .collect();
        let servers: BTreeSet<u32> =
            seen.lines().filter_map(|line| line.strip_suffix(" started")?.parse().ok()).collect();
        let is_ours = |pid: &&u32| {
            std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == self.scratch.path(""))
        };
        let (repeated, orphans) =
            (tags.len() - tags.iter().collect::<HashSet<_>>().len(), servers.iter().filter(is_ours).count());
        println!(
            "{} clients: {} right answers, and {} errors for calls that were cut off.",
            self.answered.len(),
            self.total(),
            self.unknown.load(Relaxed)
        );
        println!("Repeated calls: {repeated}. Orphans among {} servers: {orphans}.", servers.len());
    }
}
