//! A full disk and a killed process cost no call, damage no file, and leave no gap unrecorded.

use serde_json::{Value, json};

use crate::caps::{leave_room, with_room};
use crate::entries;
use crate::support::{Client, Home, WEIR, is_running, server, signal, text, wait_until};

const FREE: u64 = u64::MAX;

fn log(home: &Home) -> Vec<Value> {
    entries(&home.weir_text(&["logs", "--json"]))
}

fn gaps(log: &[Value]) -> Vec<&Value> {
    log.iter().filter(|entry| entry["server"] == "weir").collect()
}

fn lost(entries: &[Value]) -> usize {
    entries.iter().filter_map(|entry| entry["lost"].as_u64()).sum::<u64>() as usize
}

fn echo(client: &mut Client, times: usize) {
    for number in 0..times {
        assert_eq!(client.call_json("echo", json!({"number": number})), json!({"number": number}));
    }
}

/// Its locks last until its last thread has ended, which is after the first has become a zombie.
fn has_gone(pid: u32) -> bool {
    !is_running(pid)
        && !std::fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|threads| threads.count() > 1)
}

fn flush(home: &Home) {
    assert_eq!(home.api("POST", "/v1/flush?ledger=true", "").0, 204);
}

#[test]
fn every_entry_and_every_ledger_line_is_written_or_counted_in_a_gap() {
    let home = Home::new();
    let mut client = Client::spawn(home.shim(&[server()]).env("WEIR_LOG_FILE", "named.log")).opened();
    let daemon = home.daemon_pid().unwrap();
    // Each limit ends a write at another place: in an entry, in the notice of a gap, or before any.
    for room in [3000, 0, 3040, 3300, 9000, 20_000, FREE] {
        leave_room(daemon, room);
        echo(&mut client, 40);
        flush(&home);
    }
    for log in [log(&home), entries(&home.read("named.log"))] {
        let calls = log.iter().filter(|entry| entry["tool"] == "echo").count();
        assert!(gaps(&log).len() > 1 && calls > 80, "{calls}");
        assert_eq!(calls + lost(&log), 2 * 280);
    }
    let ledger = entries(&home.read(".weir/.mcp-proxy-metrics.jsonl"));
    assert!(lost(&ledger) > 0);
    assert_eq!(ledger.iter().filter(|line| line["kind"] == "call").count() + lost(&ledger), 280);
    assert!(home.weir_text(&["report"]).contains(&format!("{} lines that could not", lost(&ledger))));
}

#[test]
fn a_gap_that_outlasts_its_daemon_is_recorded_by_the_next() {
    for is_killed in [false, true] {
        let home = Home::new();
        let mut client = home.session(&[server()]);
        let daemon = home.daemon_pid().unwrap();
        echo(&mut client, 1);
        flush(&home);
        leave_room(daemon, 0);
        echo(&mut client, 50);
        flush(&home);
        signal(daemon, if is_killed { libc::SIGKILL } else { libc::SIGTERM });
        wait_until("the daemon has gone", || has_gone(daemon));
        echo(&mut home.session(&[server()]), 1);
        let log = log(&home);
        let [gap] = gaps(&log)[..] else { panic!("{log:?}") };
        // A daemon that is stopped also fails to say that its server has ended.
        assert_eq!(gap["lost"], 100 + usize::from(!is_killed));
        assert_eq!(gap["message"].as_str().unwrap().contains("was killed"), is_killed);
    }
}

#[test]
fn a_killed_process_is_a_gap_in_each_of_its_logs_and_a_stopped_one_is_none() {
    let home = Home::new();
    let open = || Client::spawn(home.shim(&[server()]).env("WEIR_LOG_FILE", "named.log")).opened();
    let logs = || [log(&home), entries(&home.read("named.log"))];
    let mut client = open();
    home.weir_text(&["restart"]);
    echo(&mut client, 1);
    assert!(home.session(&["--standalone", server()]).finish().success());
    home.weir_text(&["stop"]);
    assert_eq!(home.path(".weir/writers").read_dir().unwrap().count(), 0);
    echo(&mut client, 1);
    assert!(logs().iter().all(|log| gaps(log).is_empty()));

    let last = log(&home).pop().unwrap()["timestamp"].take();
    let daemon = home.daemon_pid().unwrap();
    signal(daemon, libc::SIGKILL);
    wait_until("the daemon has gone", || has_gone(daemon));
    echo(&mut open(), 1);
    for log in logs() {
        let [gap] = gaps(&log)[..] else { panic!("{log:?}") };
        let words = format!("{daemon} was killed, so its log entries from {} on", last.as_str().unwrap());
        assert!(gap["message"].as_str().unwrap().contains(&words), "{gap}");
    }
}

#[test]
fn a_named_file_on_a_full_device_costs_nothing_else() {
    let home = Home::new();
    let mut client = Client::spawn(home.shim(&[server()]).env("WEIR_LOG_FILE", "/dev/full")).opened();
    echo(&mut client, 300);
    assert!(client.finish().success());
    assert_eq!(log(&home).iter().filter(|entry| entry["tool"] == "echo").count(), 600);
}

#[test]
fn weir_starts_and_serves_without_any_room() {
    for flags in [&[][..], &["--on-demand", "--mode", "lazy"], &["--share"], &["--standalone"]] {
        let home = Home::new();
        let mut client = Client::spawn(with_room(&mut home.shim(&[flags, &[server()]].concat()), 0)).opened();
        assert!(client.tool_names().contains(&"echo".to_owned()));
        echo(&mut client, 3);
        assert_eq!(home.daemon_pid().is_none(), flags == ["--standalone"]);
        assert!(client.finish().success());
        assert_eq!(client.stderr(), "");
    }
}

#[test]
fn a_result_without_room_passes_whole_and_leaves_no_part_of_itself() {
    let home = Home::new();
    let mut client = home.session(&["--compress", server()]);
    let daemon = home.daemon_pid().unwrap();
    for room in [0, 50_000] {
        leave_room(daemon, room);
        let result = client.call("big", json!({"bytes": 50_001}));
        assert!(text(&result) == "x".repeat(50_001) && result.get("_meta").is_none());
        assert_eq!(home.path(".weir/results").read_dir().unwrap().count(), 0);
    }
    leave_room(daemon, FREE);
    let handle = client.call("big", json!({"bytes": 50_001}))["_meta"]["weir/result"]["handle"].take();
    assert_eq!(text(&client.call("read_result", json!({"handle": handle, "offset": 50_000}))), "x");
}

#[test]
fn the_cache_serves_nothing_stale_for_lack_of_room_and_recovers() {
    let home = Home::new();
    let list = |name: &str| {
        // The file's name is not among the arguments, so the launch stays the same.
        home.write("tools", json!([{"name": name, "inputSchema": {"type": "object"}}]).to_string());
        let script = r#"ulimit -S -f unlimited; exec "$0" --record seen --tools tools"#;
        let mut client = home.session(&["--name", "s", "--on-demand", "sh", "-c", script, server()]);
        let names = client.tool_names();
        client.finish();
        names
    };
    assert_eq!(list("old"), ["old"]);
    home.weir_text(&["restart"]);
    leave_room(home.daemon_pid().unwrap(), 400);
    assert_eq!(home.api("DELETE", "/v1/cache/s", "").0, 200);
    home.weir_text(&["stop"]);
    assert_eq!(list("new"), ["new"], "an invalidated list came back");

    let daemon = home.daemon_pid().unwrap();
    leave_room(daemon, 400);
    home.api("DELETE", "/v1/cache/s", "");
    wait_until("the cache has been given up", || !home.path(".weir/cache/db").exists());
    home.write("seen", "");
    assert_eq!([list("newer"), list("newer"), list("newer")], [["newer"]; 3]);
    assert_eq!(home.starts("seen").len(), 1, "the cache goes on in memory");

    leave_room(daemon, FREE);
    home.api("DELETE", "/v1/cache/s", "");
    assert_eq!(list("newest"), ["newest"]);
    home.weir_text(&["stop"]);
    assert_eq!(list("not asked for"), ["newest"], "the cache is on the disk again");
}

#[test]
fn setup_without_room_leaves_a_clients_file_as_it_was() {
    let home = Home::new();
    let servers: serde_json::Map<_, _> =
        (0..20).map(|number| (format!("s{number}"), json!({"command": server()}))).collect();
    let original = json!({"mcpServers": servers}).to_string();
    let file = home.write("client/mcp.json", &original);
    let setup =
        |flag, room| with_room(home.command(WEIR).args(["setup", flag, &file]), room).output().unwrap();
    let assert_untouched = |flag, room, before: &str| {
        let output = setup(flag, room);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && said.contains("was left alone"), "{said}");
        assert_eq!(home.read("client/mcp.json"), before);
        assert_eq!(home.path("client").read_dir().unwrap().count(), 1);
    };
    // The last has room for the backup, but for nothing longer.
    for room in [0, 100, original.len() as u64] {
        assert_untouched("--yes", room, &original);
    }
    assert!(setup("--yes", FREE).status.success());
    assert_untouched("--undo", 100, &home.read("client/mcp.json"));
    assert!(setup("--undo", FREE).status.success());
    assert_eq!(home.read("client/mcp.json"), original);
}
