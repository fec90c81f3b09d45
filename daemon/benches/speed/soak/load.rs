//! Clients that call on and on and check every answer, and what must hold once they have stopped.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::disk::Disk;
use super::gaps::{self, Answered};
use crate::support::{Client, Scratch, WEIR, shimmed};

const IN_FLIGHT: u64 = 4;
/// A client that gets no answer for this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);
/// A client that stalls has asked for [`IN_FLIGHT`] results of this size, which is more than its pipes hold.
const LONG_BYTES: usize = 150_000;
pub const WAYS: [&[&str]; 8] = [
    &["--name", "bare"],
    &["--name", "bare"],
    &["--name", "lazy", "--mode", "lazy"],
    &["--on-demand"],
    &["--share"],
    &["--share"],
    &["--share", "--on-demand"],
    &["--share", "--mode", "lazy"],
];

pub struct Load {
    pub disk: Option<Disk>,
    pub scratch: Scratch,
    done: AtomicBool,
    /// For each client, how many of its calls have had the right answer.
    answered: Vec<AtomicU64>,
    unknown: AtomicU64,
    stalls: AtomicU64,
    /// Where the log's folder went each time that it was taken away.
    taken_logs: Mutex<Vec<PathBuf>>,
}

impl Load {
    pub fn run(clients: usize, disturb: impl FnOnce(&Self)) {
        // Unlike the server that does no work, this one writes down what it is sent.
        let server = std::path::Path::new(WEIR).with_file_name("examples/test-server");
        assert!(server.exists(), "run `cargo build --release --examples` first");
        let server = [server.to_str().unwrap(), "--record", "seen"].map(str::to_owned);
        let scratch = Scratch::new();
        let disk = Disk::mount(&scratch.path("weir"));
        std::fs::create_dir_all(scratch.path("weir")).unwrap();
        scratch.write("weir/config.toml", "[log]\nmax_mb = 100000");
        let (done, unknown, stalls, taken_logs) = Default::default();
        let answered = (0..clients).map(|_| AtomicU64::new(0)).collect();
        let load = &Self { disk, scratch, done, answered, unknown, stalls, taken_logs };
        let calls = std::thread::scope(|scope| {
            let start = |(who, flags): (usize, &&[&str])| {
                let client = load.scratch.client(&shimmed(flags, &server));
                scope.spawn(move || load.call_on_and_on(who, client))
            };
            let clients = Vec::from_iter(WAYS.iter().cycle().take(clients).enumerate().map(start));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| disturb(load)));
            load.done.store(true, Relaxed);
            let calls: Vec<_> = clients.into_iter().map(|client| client.join()).collect();
            load.scratch.weir(&["stop"]);
            outcome.unwrap();
            Vec::from_iter(calls.into_iter().flat_map(Result::unwrap))
        });
        load.audit_servers();
        load.audit_files();
        gaps::audit(&[load.taken_logs.lock().unwrap().clone(), vec![load.home("logs")]].concat(), &calls);
    }

    fn call_on_and_on(&self, who: usize, mut client: Client) -> Vec<Answered> {
        let now = || jiff::Timestamp::now().as_millisecond();
        let is_long = |id: u64| who % 13 == 12 && id % 200 < IN_FLIGHT;
        let (mut waiting, mut calls) = (HashMap::new(), Vec::new());
        client.last_id = (who as u64 + 1) * 1_000_000_000 + 180;
        while !self.done.load(Relaxed) || !waiting.is_empty() {
            while (waiting.len() as u64) < IN_FLIGHT && !self.done.load(Relaxed) {
                let (id, tag) = (client.last_id + 1, (client.last_id + 1).to_string());
                let call = match is_long(id) {
                    true => json!({"name": "big", "arguments": {"tag": tag, "bytes": LONG_BYTES}}),
                    false => json!({"name": "echo", "arguments": {"tag": tag}}),
                };
                client.start("tools/call", &call.to_string());
                waiting.insert(id, now());
            }
            let reply: Value = serde_json::from_slice(client.next_line()).expect("half a message");
            if reply["method"] == "notifications/tools/list_changed" {
                continue;
            }
            let id = reply["id"].as_u64().unwrap();
            let sent =
                waiting.remove(&id).unwrap_or_else(|| panic!("an answer that nobody waits for: {reply}"));
            if let Some(text) = reply["result"]["content"][0]["text"].as_str() {
                let is_shortened = reply["result"]["_meta"]["weir/result"].is_object();
                match is_long(id) {
                    true => assert!(is_shortened || text == "x".repeat(LONG_BYTES)),
                    false => assert_eq!(text, format!(r#"{{"tag":"{id}"}}"#)),
                }
                calls.push(Answered { id, span: sent..=now() });
                self.answered[who].fetch_add(1, Relaxed);
            } else {
                let reason = reply["error"]["message"].as_str().unwrap();
                assert!(reason.contains("unknown") || reason.contains("did not serve"), "{reply}");
                self.unknown.fetch_add(1, Relaxed);
            }
            if is_long(id) && id.is_multiple_of(200) {
                self.stalls.fetch_add(1, Relaxed);
                std::thread::sleep(Duration::from_secs(1));
            }
        }
        calls
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.scratch.path("weir").join(name)
    }

    pub fn total(&self) -> u64 {
        self.answered.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// Waits until every client has had another right answer.
    pub fn await_progress(&self) {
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

    pub fn daemon(&self) -> u32 {
        self.status()["pid"].as_u64().unwrap() as u32
    }

    /// The servers that are started again. The death of any other rightly ends its shim.
    pub fn managed_servers(&self) -> Vec<u32> {
        let status = self.status();
        let managed =
            status["servers"].as_array().unwrap().iter().filter(|server| server["name"] == "test-server");
        managed.filter_map(|server| server["pid"].as_u64()).map(|pid| pid as u32).collect()
    }

    /// To Weir the folder is deleted, but the audit can still read it.
    pub fn take_log_away(&self) {
        let mut taken = self.taken_logs.lock().unwrap();
        let place = self.home(&format!("taken-{}", taken.len()));
        // Reading the log has the daemon write it, so that it has something to miss, and then misses it.
        self.scratch.weir(&["logs", "-n", "1"]);
        std::fs::rename(self.home("logs"), taken.push_mut(place)).unwrap();
        self.await_progress();
        self.scratch.weir(&["logs", "-n", "1"]);
    }

    fn audit_servers(&self) {
        std::thread::sleep(Duration::from_secs(2));
        let seen = std::fs::read_to_string(self.scratch.path("seen")).unwrap();
        // A server that is killed as it writes may leave half a line.
        let tags: Vec<&str> = seen
            .lines()
            .filter_map(|line| Some(line.split_once(r#""tag":""#)?.1.split_once('"')?.0))
            .collect();
        let servers: BTreeSet<u32> =
            seen.lines().filter_map(|line| line.strip_suffix(" started")?.parse().ok()).collect();
        let is_ours = |pid: &&u32| {
            std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == self.scratch.path(""))
        };
        let (repeated, orphans) =
            (tags.len() - tags.iter().collect::<HashSet<_>>().len(), servers.iter().filter(is_ours).count());
        println!(
            "{} clients, which stalled {} times: {} right answers, and {} errors for calls that were cut off.",
            self.answered.len(),
            self.stalls.load(Relaxed),
            self.total(),
            self.unknown.load(Relaxed)
        );
        println!("Repeated calls: {repeated}. Orphans among {} servers: {orphans}.", servers.len());
        assert_eq!((repeated, orphans), (0, 0));
    }

    /// No stored result is a part of one, and the ledger still opens.
    fn audit_files(&self) {
        let stored = std::fs::read_dir(self.home("results")).into_iter().flatten().flatten();
        // A daemon that is killed as it writes leaves a hidden file, which expires as the others do.
        for file in stored.filter(|file| !file.file_name().as_encoded_bytes().starts_with(b".")) {
            assert_eq!(file.metadata().unwrap().len(), LONG_BYTES as u64);
        }
        assert!(self.scratch.weir(&["report"]).is_object());
    }
}
