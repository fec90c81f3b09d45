//! `weir logs` and the API's view of the log. `sample.ndjson` is the stored format, which every release must open.

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::support::{Client, Home, WEIR, server};
use crate::{logs, parse};

const SAMPLE: &str = include_str!("sample.ndjson");
const TUMIKI: &str = include_str!("tumiki.ndjson");

fn home_with_sample() -> Home {
    let home = Home::new();
    home.write(".weir/logs/20260331T100000.000Z.ndjson", SAMPLE);
    home
}

#[test]
fn each_filter_picks_its_entries_from_the_folder_and_from_a_file_without_a_daemon() {
    let (home, all) = (home_with_sample(), parse(SAMPLE));
    home.write("copy.log", SAMPLE);
    let sorted = |mut entry: Value| {
        entry.sort_all_objects();
        format!("{entry:#}").replace('\n', "") + "\n"
    };
    home.write("rewritten.log", String::from_iter(all.iter().cloned().map(sorted)));
    for (options, expected) in [
        ("--all", &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9][..]),
        ("--server files --type request", &[1, 2, 9]),
        ("--server w*", &[4, 5, 8]),
        ("--tool read --side client", &[1, 3]),
        ("--method tools/* --side server", &[2]),
        ("--errors", &[5, 8]),
        ("--connection c2 --id a", &[4, 5]),
        ("--id 2", &[9]),
        ("--grep café", &[1, 2]),
        ("--grep TIMED", &[5]),
        ("--since 2026-03-31T11:00:00Z --until 2026-03-31T14:00:00+02:00", &[4, 5]),
        ("--since 10m", &[]),
        ("--server files -n 2", &[7, 9]),
        ("-n 0", &[]),
    ] {
        let options: Vec<&str> = options.split(' ').collect();
        let expected: Vec<Value> = expected.iter().map(|line| all[*line].clone()).collect();
        assert_eq!(logs(&home, &options), expected, "{options:?}");
        for file in ["copy.log", "rewritten.log"] {
            assert_eq!(logs(&home, &[&[file], &options[..]].concat()), expected, "{file} {options:?}");
        }
    }
    assert_eq!(home.daemon_pid(), None);
    let refusal = home.weir(&["logs", "--since", "01/02/2026"]);
    assert!(!refusal.status.success() && String::from_utf8_lossy(&refusal.stderr).contains("is not a time"));
}

#[test]
fn readable_output_is_one_line_an_entry_with_nothing_that_a_terminal_acts_on() {
    let output = home_with_sample().command(WEIR).arg("logs").env("TZ", "UTC").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(lines.len(), 10);
    assert!(
        lines[1].ends_with(
            r#":01.000 files → tools/call read #1 [changed by Weir] {"args":{"path":"café.txt"}}"#
        ),
        "{text}"
    );
    assert!(lines[3].ends_with(r"files ← tools/call read #1 12 ms 94 B Hello\u{1b}[2J\nworld"), "{text}");
    assert!(lines[5].ends_with("2.0 s 72 B failed Timed out"), "{text}");
    assert!(lines[6].ends_with("files stderr disk is slow"), "{text}");
}

#[test]
fn tumikis_log_is_joined_and_masked_however_it_was_saved() {
    let home = Home::new();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(TUMIKI.as_bytes()).unwrap();
    let clean = logs(&home, &[&home.write("clean.log", TUMIKI)]);
    for file in [
        home.write("windows.log", format!("\u{feff}{}", TUMIKI.replace('\n', "\r\n"))),
        home.write("torn.log", format!("{TUMIKI}{}", &TUMIKI[..70])),
        home.write("unended.log", TUMIKI.trim_end()),
        home.write("packed.log.gz", gzip.finish().unwrap()),
    ] {
        assert_eq!(logs(&home, &[&file]), clean, "{file}");
    }
    assert_eq!(clean.len(), 6);
    assert!(!json!(clean).to_string().contains("canary"));
    let failure = &logs(&home, &["clean.log", "--errors", "--tool", "login", "--server", "node"])[0];
    assert_eq!(failure["durationMs"], 250.0);
    let analysis = &home.weir_json(&["report", "torn.log"])["analysis"];
    assert_eq!([&analysis["calls"], &analysis["errors"], &analysis["unansweredCount"]], [1, 1, 2]);

    let refusal = home.weir(&["logs", &home.write("notes.txt", "no log\n")]);
    assert!(
        !refusal.status.success() && String::from_utf8_lossy(&refusal.stderr).contains("has no log entries")
    );
}

#[test]
fn following_shows_new_entries_across_segments_and_from_standalone_processes() {
    let home = home_with_sample();
    let mut follower = Client::spawn(
        home.command(WEIR).args(["logs", "--follow", "--json", "-n", "1", "--type", "request"]),
    );
    assert_eq!(follower.next(|_| true)["tool"], "write");
    for flags in [&["--standalone"][..], &["--name", "later"]] {
        let mut client = home.session(&[flags, &[server()]].concat());
        client.call("echo", json!({"flag": flags[0]}));
        let entry = follower.next(|entry| entry["tool"] == "echo");
        assert_eq!(entry["message"]["params"]["arguments"]["flag"], flags[0]);
        mcp_weir::log::segments::close_all(&home.weir_home().logs()).unwrap();
    }
}

#[test]
fn the_api_serves_pages_and_a_stream() {
    let home = home_with_sample();
    let mut client = home.session(&[server()]);
    let page = |query: &str| {
        serde_json::from_str::<Value>(&home.api("GET", &format!("/v1/logs?{query}"), "").1).unwrap()
    };
    let newest = page("server=files&tool=read&limit=2&maxBytes=100");
    let [request, reply] = [0, 1].map(|index| &newest["items"][index]);
    assert_eq!((&request["entry"]["message"], &request["entry"]["side"]), (&Value::Null, &json!("server")));
    assert_eq!((&reply["entry"], &reply["gist"]), (&parse(SAMPLE)[3], &json!("Hello\u{1b}[2J\nworld")));
    let older = page(&format!("tool=read&before={}", request["cursor"].as_str().unwrap()));
    assert_eq!((&older["items"][0]["entry"], &older["more"]), (&parse(SAMPLE)[1], &json!(false)));
    for bad in ["after=x", "limit=many", "since=soon"] {
        assert_eq!(home.api("GET", &format!("/v1/logs?{bad}"), "").0, 400);
        assert!(page(bad)["error"].is_string());
    }

    let mut socket = weir_shim::os::connect(&home.weir_home()).unwrap();
    write!(socket, "GET /v1/logs/stream?method=tools/call HTTP/1.0\r\n\r\n").unwrap();
    let mut lines = BufReader::new(socket).lines().map(Result::unwrap);
    lines.find(|line| line.starts_with(':'));
    client.call("echo", json!({"live": true}));
    let event =
        lines.find_map(|line| Some(serde_json::from_str::<Value>(line.strip_prefix("data:")?).unwrap()));
    assert_eq!(event.unwrap()["gist"], r#"{"live":true}"#);
}
