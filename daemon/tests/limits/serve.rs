//! The limits of `weir serve`. Those on connections and clients are tried in `serve/access.rs`.

use futures_util::StreamExt;
use reqwest::{Method, Response};
use serde_json::{Value, json};

use crate::caps::Cap;
use crate::host::{ALICE, Host, Visitor, call, messages, request};
use crate::{MIB, assert_refused};

async fn start(mib: usize) -> (Cap, Visitor, Host) {
    let host = Host::start(&[]);
    let session = host.session(ALICE).await;
    session.whoami().await;
    (Cap::on("endpoint", host.process.id(), mib), session, host)
}

async fn post(session: &Visitor, body: String) -> Response {
    session.build(Method::POST).header("content-type", "application/json").body(body).send().await.unwrap()
}

#[tokio::test]
async fn a_request_may_have_16_mib() {
    let parts = start(100).await;
    let ping = request(1, "ping", json!({})).to_string();
    let padded = |bytes: usize| " ".repeat(bytes - ping.len()) + &ping;
    assert_eq!(post(&parts.1, padded(16 * MIB)).await.status(), 200);
    // The refusal comes before the body, which is therefore held back.
    let silent = reqwest::Body::wrap_stream(futures_util::stream::pending::<std::io::Result<String>>());
    let post = parts.1.build(Method::POST).header("content-type", "application/json");
    let refused = post.header("content-length", 16 * MIB + 1).body(silent).send().await.unwrap();
    assert_eq!(refused.status(), 413);
    assert_refused(&refused.json().await.unwrap(), &["--max-request-bytes"]);
    parts.1.whoami().await;
}

#[tokio::test]
async fn a_request_may_have_256_kib_of_headers() {
    let parts = start(64).await;
    let with = async |kib: usize| {
        let ping = parts.1.with("x-padding", &"x".repeat(kib << 10)).build(Method::POST);
        ping.json(&request(1, "ping", json!({}))).send().await.map(|response| response.status().as_u16())
    };
    assert_eq!(with(255).await.unwrap(), 200);
    // The connection may be closed while the client still writes.
    assert!(with(1024).await.ok().is_none_or(|status| status == 431));
    parts.1.whoami().await;
}

#[tokio::test]
async fn a_batch_may_have_1000_messages_and_a_client_as_many_open_requests() {
    let parts = start(64).await;
    let (_, session, host) = &parts;
    let batch = |count: usize| {
        let waiting =
            |id| request(id + 10, "tools/call", json!({"name": "echo", "arguments": {"after": "go"}}));
        Value::from_iter((0..count).map(waiting)).to_string()
    };
    let refused = post(session, batch(1001)).await;
    assert_eq!(refused.status(), 413);
    assert_refused(&refused.json().await.unwrap(), &["1000", "smaller"]);
    let open = post(session, batch(1000)).await;
    assert_refused(&session.ask(&call("echo", json!({}))).await, &["1000 requests open"]);
    host.home.write("go", "");
    assert_eq!(
        messages(open).filter(|reply| std::future::ready(reply.get("result").is_some())).count().await,
        1000
    );
}

#[tokio::test]
async fn a_session_without_a_stream_keeps_the_newest_mib_of_notifications() {
    let parts = start(64).await;
    let session = parts.1.with("accept", "application/json");
    for (sent, kept) in [(10, 10), (30, 10)] {
        let params = json!({"level": "info", "data": "x".repeat(100_000)});
        session
            .ask(&call("notify", json!({"method": "notifications/message", "params": params, "times": sent})))
            .await;
        let stream = messages(parts.1.post(&request(2, "ping", json!({}))).await);
        assert_eq!(stream.count().await, kept + 1);
    }
}
