//! `weir demo`.

use crate::support::{Home, server};

#[test]
fn the_sample_shows_traffic_and_a_saving_and_leaves_the_users_files_alone() {
    let home = Home::new();
    let shown = home.weir_text(&["demo"]);
    assert!(
        ["describe_tool", "get_issue", "read_result", "Saved "].iter().all(|words| shown.contains(words)),
        "{shown}"
    );
    assert_eq!(std::fs::read_dir(home.path("")).unwrap().count(), 0);
}

#[test]
fn any_server_is_measured_without_a_call_to_its_tools() {
    let home = Home::new();
    for era in ["legacy", "modern"] {
        let output = home.weir_text(&["demo", "--json", "--", server(), "--era", era, "--record", "seen"]);
        let measured = &serde_json::from_str::<serde_json::Value>(&output).unwrap()["measured"];
        assert!(measured["schemasOffered"].as_u64() > Some(100) && measured["lists"] == 1, "{measured}");
    }
    assert_eq!(
        (home.received("seen", "tools/list").len(), home.received("seen", "tools/call").len()),
        (2, 0)
    );
    let broken = home.weir(&["demo", "--", "no-such-server"]);
    assert!(!broken.status.success() && String::from_utf8_lossy(&broken.stderr).contains("no such command"));
}
