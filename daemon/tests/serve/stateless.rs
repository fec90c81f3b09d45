//! Revision 2026-07-28.

use futures_util::StreamExt;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use weir_proto::mcp::meta;

use crate::host::{ALICE, Host, call, messages, request};
use crate::support::{Home, text};

#[tokio::test]
async fn requests_with_one_id_and_one_progress_token_get_their_own_answers() {
    let host = Host::start(&[]);
    let visitor = host.visitor(ALICE);
    let params = json!({"name": "progress", "arguments": {"after": "gate"}, "_meta": {"progressToken": "p"}});
    let requests = (0..10).map(|n| {
        if n < 5 {
            call("echo", json!({"after": "gate", "n": n}))
        } else {
            request(1, "tools/call", params.clone())
        }
    });
    let answers =
        requests.map(async |request| messages(visitor.post(&request).await).collect::<Vec<Value>>().await);
    let opening = async {
        host.until_received(10, "tools/call").await;
        host.home.write("gate", "");
    };
    for (n, answer) in tokio::join!(join_all(answers), opening).0.iter().enumerate() {
        assert_eq!(answer.last().unwrap()["id"], 1);
        if n < 5 {
            assert_eq!(text(&answer[0]["result"]), json!({"after": "gate", "n": n}).to_string());
        } else {
            assert_eq!(
                (answer.len(), &answer[1]["params"]),
                (3, &json!({"progressToken": "p", "progress": 2}))
            );
        }
    }
}

#[tokio::test]
async fn closing_the_connection_cancels_the_call() {
    let host = Host::start(&[]);
    let (visitor, waiting) = (host.visitor(ALICE), call("echo", json!({"after": "never"})));
    tokio::select! {
        _ = visitor.post(&waiting) => panic!("the call was answered"),
        () = host.until_received(1, "tools/call") => {}
    }
    host.until_received(1, "notifications/cancelled").await;
}

#[tokio::test]
async fn a_subscription_hears_under_its_own_id_whatever_the_servers_era() {
    for era in ["modern", "legacy"] {
        let host = Host::with_server(&["--era", era], &[]);
        let visitor = host.visitor(ALICE);
        let listen = request(
            "mine",
            "subscriptions/listen",
            json!({"notifications": {"resourceSubscriptions": ["test://a"]}}),
        );
        let mut stream = messages(visitor.post(&listen).await);
        let acknowledgement = stream.next().await.unwrap();
        let update = json!({"method": "notifications/resources/updated", "params": {"uri": "test://a"}});
        assert_eq!(messages(visitor.post(&call("notify", update)).await).count().await, 1);
        let update = stream.next().await.unwrap();
        assert_eq!(update["params"]["uri"], "test://a");
        assert!(
            [acknowledgement, update]
                .iter()
                .all(|message| message["params"]["_meta"][meta::SUBSCRIPTION] == "mine")
        );
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_subscription_ends_in_a_result_when_the_host_stops() {
    let host = Host::with_server(&["--era", "modern"], &[]);
    let listen =
        request("mine", "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let mut stream = messages(host.visitor(ALICE).post(&listen).await);
    stream.next().await.unwrap();
    crate::support::signal(host.process.id(), libc::SIGTERM);
    assert_eq!(stream.next().await.unwrap()["result"]["_meta"][meta::SUBSCRIPTION], "mine");
}

#[tokio::test]
async fn headers_must_agree_with_the_body() {
    let files = Home::new();
    let properties = json!({"rows": {"type": "integer", "x-mcp-header": "Rows"}});
    let tools = json!([{"name": "query", "inputSchema": {"type": "object", "properties": properties}}]);
    let host = Host::with_server(
        &["--era", "modern", "--tools", &files.write("tools.json", tools.to_string())],
        &[],
    );
    let (bare, query) = (host.visitor(ALICE), call("query", json!({"rows": 42})));
    let visitor = bare.with("mcp-param-rows", "42.0");
    for wrong in [
        bare.clone(),
        bare.with("mcp-param-rows", "43"),
        visitor.with("mcp-name", "other"),
        visitor.with("mcp-name", "=?base64?!?="),
        visitor.with("mcp-method", "Tools/Call"),
        visitor.with("mcp-protocol-version", "2025-11-25"),
    ] {
        let response = wrong.post(&query).await;
        assert_eq!(response.status(), 400);
        assert_eq!(response.json::<Value>().await.unwrap()["error"]["code"], -32020);
    }
    assert!(host.home.received("record", "tools/call").is_empty());
    assert_eq!(visitor.with("mcp-name", "=?base64?cXVlcnk=?=").post(&query).await.status(), 200);
    assert_eq!(bare.post(&request(1, "ping", json!({}))).await.status(), 404);
    assert_eq!(bare.build(Method::GET).send().await.unwrap().status(), 405);
}
