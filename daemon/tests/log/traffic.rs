//! What a connection writes to the log.

use serde_json::{Value, json};

use crate::support::{Client, Home, server, text, wait_until};
use crate::{logs, parse};

fn ping(id: usize) -> String {
    format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": "ping"}))
}

#[test]
fn there_is_one_entry_for_each_message_however_the_bytes_arrive() {
    let home = Home::new();
    let mut client = home.session(&[server()]);
    client.write((100..110).map(ping).collect::<String>());
    ping(110).as_bytes().chunks(4).for_each(|piece| client.write(piece));
    (100..111).for_each(|id| drop(client.reply(&json!(id))));
    for kind in ["request", "response"] {
        let entries = logs(&home, &["--method", "ping", "--type", kind]);
        let ids: Vec<u64> = entries.iter().map(|entry| entry["message"]["id"].as_u64().unwrap()).collect();
        assert_eq!(ids, (100..111).collect::<Vec<_>>());
    }
}

#[test]
fn a_named_file_has_tumikis_fields_and_is_complete_when_the_shim_exits() {
    for flags in [&[][..], &["--standalone"]] {
        let home = Home::new();
        home.write("old.log", "{\"earlier\":true}\n");
        let mut shim = home.shim(&[flags, &["--name", "test", server(), "--banner", "Hello"]].concat());
        let patient = [("TUMIKI_LOG_FILE", "old.log"), ("TUMIKI_LOG_BATCH_TIMEOUT_MS", "3600000")];
        let mut client = Client::spawn(shim.envs(patient));
        assert_eq!([client.line(), client.line()], ["Hello", ""]);
        client.open();
        client.call("echo", json!({"a": 1}));
        client.start_call("exit", json!({"code": 0, "stderr": "bye"}));
        client.wait();

        let entries = parse(&home.read("old.log"));
        assert_eq!(entries[0], json!({"earlier": true}));
        let find = |key: &str, value: &str| entries.iter().rfind(|entry| entry[key] == value).unwrap();
        let reply = find("tool", "echo");
        assert_eq!((&reply["type"], &reply["direction"]), (&json!("response"), &json!("backend→client")));
        assert_eq!((&reply["backendCmd"], &reply["server"]), (&json!(server()), &json!("test")));
        assert_eq!(serde_json::from_str::<Value>(reply["raw"].as_str().unwrap()).unwrap(), reply["message"]);
        assert_eq!(text(&reply["message"]["result"]), r#"{"a":1}"#);
        assert!(reply["durationMs"].is_f64());
        let timestamp = reply["timestamp"].as_str().unwrap();
        assert_eq!(format!("{:.3}", timestamp.parse::<jiff::Timestamp>().unwrap()), timestamp);
        assert_eq!(find("type", "request")["direction"], "client→backend");
        assert_eq!(find("type", "stderr")["message"], "bye");

        let own = logs(&home, &[]);
        assert_eq!(own.len(), entries.len() - 1);
        let raw: Vec<_> = own.iter().filter_map(|entry| entry["raw"].as_str()).collect();
        assert_eq!(raw, ["Hello", ""]);
    }
}

#[test]
fn a_large_message_is_logged_whole_and_masked() {
    let home = Home::new();
    let mut client = home.session(&[server()]);
    let filler = "x".repeat(1 << 20);
    for secret in ["", " password=hunter2"] {
        client.call("echo", json!({"text": filler.clone() + secret}));
    }
    let requests = logs(&home, &["--tool", "echo", "--type", "request"]);
    let ends = requests
        .iter()
        .map(|entry| entry["message"]["params"]["arguments"]["text"].as_str()?.strip_prefix(&filler));
    assert_eq!(ends.collect::<Vec<_>>(), [Some(""), Some(" password=[masked]")]);
}

#[test]
fn a_batch_is_written_when_it_is_full_or_old_and_a_reader_need_not_wait_for_either() {
    let home = Home::new();
    let start = |file, size, timeout| {
        let variables =
            [("WEIR_LOG_FILE", file), ("WEIR_LOG_BATCH_SIZE", size), ("WEIR_LOG_BATCH_TIMEOUT_MS", timeout)];
        Client::spawn(home.shim(&[server()]).envs(variables)).opened()
    };
    let mut held = start("held.log", "1000", "3600000");
    held.call("echo", json!({}));
    assert_eq!(home.read("held.log"), "");
    assert_eq!(logs(&home, &["--tool", "echo"]).len(), 2);

    let _clients = [start("full.log", "3", "3600000"), start("old.log", "1000", "10")];
    wait_until("both are written", || {
        ["full.log", "old.log"].iter().all(|file| home.read(file).contains("initialize"))
    });
}

#[test]
fn a_bad_variable_or_file_is_named_before_any_server_starts() {
    let home = Home::new();
    for (name, value) in
        [("TUMIKI_LOG_BATCH_SIZE", "many"), ("WEIR_LOG_FILE", "."), ("WEIR_LOG_MASK", "maybe")]
    {
        let output = home.shim(&[server(), "--record", "starts"]).env(name, value).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(name),
            "{output:?}"
        );
    }
    assert_eq!(home.starts("starts"), [0; 0]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_does_not_stop_traffic() {
    let home = Home::new();
    let variables = [("TUMIKI_LOG_FILE", "/dev/full"), ("TUMIKI_LOG_BUFFER_SIZE", "2")];
    let mut client = Client::spawn(home.shim(&[server()]).envs(variables)).opened();
    (0..50).for_each(|n| assert_eq!(client.call_json("echo", json!({"n": n})), json!({"n": n})));
    assert!(client.finish().success());
    assert_eq!(logs(&home, &["--tool", "echo"]).len(), 100);
}

#[test]
fn a_crash_looping_chatty_server_stays_under_the_cap() {
    let home = Home::with_settings("[log]\nmax_mb = 1");
    for _ in 0..6 {
        let mut client = home.session(&[server()]);
        (0..8).for_each(|_| drop(client.call("big", json!({"bytes": 50_000}))));
        client.start_call("exit", json!({"code": 1, "stderr": "crashed"}));
        client.wait();
    }
    let sizes =
        home.path(".weir/logs").read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    assert!((500_000..=1 << 20).contains(&sizes.sum::<u64>()));
    assert_eq!(logs(&home, &["--type", "stderr", "-n", "1"])[0]["message"], "crashed");
}

#[test]
fn where_weir_steps_in_the_entry_says_so_and_the_servers_side_is_logged() {
    let home = Home::new();
    let mut client = home.session(&["--mode", "lazy", server()]);
    client.tools();
    client.call("describe_tool", json!({"name": "echo"}));
    client.call("big", json!({"bytes": 30_000}));
    let marks = |tool| {
        let mark =
            |entry: &Value| format!("{} {}", entry["type"], entry.get("weir").unwrap_or(&entry["side"]));
        logs(&home, &["--tool", tool, "--type", "response"]).iter().map(mark).collect::<Vec<_>>()
    };
    assert_eq!(marks("describe_tool"), [r#""response" "answered""#]);
    assert_eq!(marks("big"), [r#""response" "server""#, r#""response" "changed""#]);
}
