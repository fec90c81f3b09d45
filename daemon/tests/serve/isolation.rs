//! One caller never sees another's results or state.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::json;

use crate::host::{ALICE, BOB, Host, call};
use crate::support::text;

#[tokio::test]
async fn each_client_has_its_own_server_which_knows_no_token() {
    let host = Host::start(&[]);
    let mut other_program = host.visitor(ALICE);
    other_program.name = "other";
    let sessions = [host.session(ALICE).await, host.session(ALICE).await];
    let mut pids = BTreeSet::new();
    for visitor in sessions.into_iter().chain([host.visitor(ALICE), host.visitor(BOB), other_program]) {
        let server = visitor.whoami().await;
        assert!(!server["env"].to_string().contains(ALICE));
        assert_eq!(visitor.whoami().await["pid"], server["pid"]);
        assert!(pids.insert(server["pid"].as_u64()));
    }
}

#[tokio::test]
async fn a_session_is_not_found_under_another_token() {
    let host = Host::start(&[]);
    let session = host.session(ALICE).await;
    let borrowed = session.with("authorization", &format!("Bearer {BOB}"));
    assert_eq!(borrowed.post(&call("echo", json!({}))).await.status(), 404);
    for method in [Method::GET, Method::DELETE] {
        assert_eq!(borrowed.build(method).send().await.unwrap().status(), 404);
    }
    session.whoami().await;
}

#[tokio::test]
async fn a_stored_result_opens_only_for_its_own_client() {
    let host = Host::start(&["--compress"]);
    let visitors =
        [host.session(ALICE).await, host.session(BOB).await, host.visitor(ALICE), host.visitor(BOB)];
    for (owner, visitor) in visitors.iter().enumerate() {
        let shortened = visitor.ask(&call("big", json!({"bytes": 50_000}))).await;
        let handle = &shortened["result"]["_meta"]["weir/result"]["handle"];
        for (reader, visitor) in visitors.iter().enumerate() {
            let page = visitor.ask(&call("read_result", json!({"handle": handle}))).await;
            assert_eq!(
                text(&page["result"]).starts_with("xxxx"),
                reader == owner,
                "{:.300}",
                page.to_string()
            );
        }
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_holds_back_no_other() {
    let host = Host::start(&[]);
    let params = json!({"level": "error", "data": "x".repeat(100_000)});
    let flood = call("notify", json!({"method": "notifications/message", "params": params, "times": 300}));
    let _unread = host.session(ALICE).await.post(&flood).await;
    host.session(BOB).await.whoami().await;
}
