//! Clients under load while things break, with every answer, every call, every process and the log checked.

mod disk;
mod gaps;
mod load;

use serde_json::json;

use self::load::{Load, WAYS};
use crate::system::{children, descriptors, kill, resident};

type Fault = (&'static str, fn(&Load));

const FAULTS: [Fault; 5] = [
    ("servers killed", |load| load.managed_servers().into_iter().for_each(kill)),
    ("the log deleted", Load::take_log_away),
    ("the daemon killed", kill_daemon),
    ("the cache damaged", |load| {
        std::fs::create_dir_all(load.home("cache")).unwrap();
        std::fs::write(load.home("cache/db"), "damage".repeat(9999)).unwrap();
        kill_daemon(load);
    }),
    ("a restart", restart),
];
const DISK_FAULTS: [Fault; 3] = [
    ("a full disk", set_up_without_room),
    ("a kill on a full disk", |load| without_room(load, kill_daemon)),
    ("a restart on a full disk", |load| without_room(load, restart)),
];

/// Kills the daemon 200 times under eight clients.
pub fn kills() {
    Load::run(WAYS.len(), |load| {
        for round in 0..200 {
            // Every other kill lands while clients are still reconnecting.
            if round % 2 == 0 {
                load.await_progress();
            }
            kill_daemon(load);
        }
        load.await_progress();
        println!("The daemon was killed 200 times.");
    });
}

/// A million calls from 200 clients, some of which stall, with one fault after another in the first half.
/// `WEIR_SOAK_CALLS` and `WEIR_SOAK_CLIENTS` give other numbers.
pub fn soak() {
    if disk::rerun_in_namespace("soak") {
        return;
    }
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let calls = number("WEIR_SOAK_CALLS", 1_000_000);
    Load::run(number("WEIR_SOAK_CLIENTS", 200) as usize, |load| {
        let mut faults = FAULTS.to_vec();
        match load.disk {
            Some(_) => faults.extend(DISK_FAULTS),
            None => {
                println!("THE DISK IS NOT FILLED: this system lets `unshare --user --mount` mount no tmpfs.")
            }
        }
        let mut rounds = 0;
        while rounds == 0 || load.total() < calls / 2 {
            for (_, fault) in &faults {
                load.await_progress();
                fault(load);
            }
            rounds += 1;
        }
        println!("{rounds} rounds of: {}.", Vec::from_iter(faults.iter().map(|(name, _)| *name)).join(", "));
        watch_growth(load, calls);
    });
}

/// Looks at one daemon after each third of the remaining calls, which are 40% of all or more.
fn watch_growth(load: &Load, calls: u64) {
    let start = load.total();
    let step = (calls.saturating_sub(start) / 3).max(calls * 4 / 30) + 1;
    let [first, _, last] = [1, 2, 3].map(|third| {
        while load.total() < start + third * step {
            load.await_progress();
        }
        let daemon = load.daemon();
        let (memory, open, started) =
            (resident(daemon).unwrap(), descriptors(daemon), children(daemon).len());
        println!(
            "After {} calls the daemon has {memory:.1} MB, {open} descriptors and {started} children.",
            load.total()
        );
        (memory, open)
    });
    // The queues of clients that stall, and the files being written, come and go.
    assert!(last.0 < first.0 * 1.25 + 10.0 && last.1 <= first.1 + 8, "the daemon grows");
}

fn kill_daemon(load: &Load) {
    kill(load.daemon());
}

fn restart(load: &Load) {
    assert!(load.scratch.weir(&["restart"])["pid"].is_u64());
}

fn without_room(load: &Load, fault: impl FnOnce(&Load)) {
    load.disk.as_ref().unwrap().full(|| {
        load.await_progress();
        fault(load);
        load.await_progress();
    });
}

/// `weir setup` changes a client's file on the full disk wholly, should it find room, or not at all.
fn set_up_without_room(load: &Load) {
    let original = json!({"mcpServers": {"s": {"command": "true"}}}).to_string();
    let file = load.scratch.write("weir/client.json", &original);
    without_room(load, |load| {
        let is_changed = load.scratch.weir(&["setup", "--yes", &file])["changed"] != json!([]);
        let now = std::fs::read_to_string(&file).unwrap();
        assert!(if is_changed {
            now.contains("weir-shim") && weir_proto::json::is_valid(&now)
        } else {
            now == original
        });
    });
}
