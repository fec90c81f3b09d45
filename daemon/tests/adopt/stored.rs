//! The files in `stored/` are formats that users keep. Every release must open them, so they never change.

use mcp_weir::settings::Settings;
use serde_json::{Value, json};

use crate::support::Home;
use crate::{installed, said};

#[test]
fn every_stored_setting_keeps_its_meaning() {
    let home = Home::with_settings(include_str!("stored/config.toml"));
    let Settings { daemon, cache, results, webhook, log, report, export } =
        Settings::load(&home.weir_home()).unwrap();
    let spans = [
        daemon.idle_exit,
        daemon.shared_idle,
        daemon.start_deadline,
        daemon.drain,
        cache.lifetime,
        results.lifetime,
        export.every,
    ];
    assert_eq!(spans.map(|span| span.as_secs_f64()), [5400.0, 120.0, 45.0, 0.5, 172_800.0, 10_800.0, 60.0]);
    assert_eq!((results.max_bytes, log.enabled, log.mask, log.max_mb.get()), (5_000_000, false, false, 64));
    assert_eq!((report.price, report.requests_per_day), (1.25, 40.0));
    assert_eq!(
        json!(webhook.map(|webhook| (webhook.url, webhook.secret))),
        json!(["http://127.0.0.1:9/hook", "a key"])
    );
    assert_eq!(
        json!([export.to, export.host, export.headers, export.instance_credentials, export.env]),
        json!(["s3://bucket/weir", "laptop", ["X-Team: a"], true, {"AWS_REGION": "eu-west-1"}])
    );
    assert_eq!(json!([export.otlp, export.otlp_headers]), json!(["http://127.0.0.1:9", ["X-Team: b"]]));
}

#[test]
fn a_stored_journal_undoes_its_setup() {
    let home = Home::new();
    let mut journal: Value = serde_json::from_str(include_str!("stored/journal.json")).unwrap();
    let file = home.write(".cursor/mcp.json", journal["written"].as_str().unwrap());
    let path = std::fs::canonicalize(&file).unwrap().into_os_string().into_string().unwrap();
    journal["path"] = json!(file);
    let name = blake3::hash(&[&(path.len() as u64).to_le_bytes(), path.as_bytes()].concat()).to_hex();
    let stored = home.write(&format!(".weir/setup/{}.json", &name[..32]), journal.to_string());
    let output = installed(&home, &["setup", "--undo"]);
    assert_eq!(home.read(".cursor/mcp.json"), journal["original"], "{}", said(&output));
    assert!(!std::fs::exists(stored).unwrap());
}

#[test]
fn a_stored_change_of_tools_is_served_whole() {
    let (home, line) = (Home::new(), include_str!("stored/changes.ndjson"));
    home.write(".weir/changes.ndjson", line);
    home.weir_text(&["restart"]);
    let served: Value = serde_json::from_str(&home.api("GET", "/v1/changes", "").1).unwrap();
    assert_eq!(served, json!([serde_json::from_str::<Value>(line).unwrap()]));
}
