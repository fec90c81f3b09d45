//! The era of `initialize`.

use futures_util::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};

use crate::host::{ALICE, Host, call, messages, request};
use crate::support::{is_running, text};

#[tokio::test]
async fn progress_and_questions_come_on_the_stream_of_their_call() {
    let host = Host::start(&[]);
    let session = host.session(ALICE).await;
    let mut asking = messages(session.post(&call("ask", json!({"method": "sampling/createMessage"}))).await);
    let question = asking.next().await.unwrap();
    assert_eq!(question["method"], "sampling/createMessage");

    let reporting = request(2, "tools/call", json!({"name": "progress", "_meta": {"progressToken": "p"}}));
    let reported: Vec<Value> = messages(session.post(&reporting).await).collect().await;
    assert_eq!((reported.len(), &reported[1]["params"]), (3, &json!({"progressToken": "p", "progress": 2})));
    assert_eq!(session.ask(&call("echo", json!({}))).await["error"]["code"], -32600, "the id is in use");

    assert_eq!(
        session.post(&json!({"jsonrpc": "2.0", "id": question["id"], "result": {"a": 1}})).await.status(),
        202
    );
    let rest: Vec<Value> = asking.collect().await;
    assert_eq!((rest.len(), text(&rest[0]["result"])), (1, r#"{"a":1}"#));
}

#[tokio::test]
async fn news_goes_on_the_get_stream_and_waits_for_one() {
    let host = Host::start(&[]);
    let session = host.session(ALICE).await;
    session.ask(&request(1, "resources/subscribe", json!({"uri": "test://a"}))).await;
    let update =
        call("notify", json!({"method": "notifications/resources/updated", "params": {"uri": "test://a"}}));
    let early = session.with("accept", "application/json").post(&update).await;
    assert_eq!(early.headers()["content-type"], "application/json");
    let mut news = messages(session.build(Method::GET).send().await.unwrap());
    assert_eq!(messages(session.post(&update).await).count().await, 1);
    for _ in 0..2 {
        assert_eq!(news.next().await.unwrap()["params"]["uri"], "test://a");
    }
}

#[tokio::test]
async fn a_batch_gets_all_its_replies() {
    let host = Host::start(&[]);
    let session = host.session(ALICE).await;
    let batch = json!([call("echo", json!({})), request(2, "ping", json!({}))]);
    assert_eq!(messages(session.post(&batch).await).count().await, 2);
    assert_eq!(session.post(&json!(vec![&batch[1]; 1001])).await.status(), 413);
    assert_eq!(session.with("accept", "application/json").ask(&batch).await.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_cancelled_call_ends_its_response() {
    let host = Host::start(&[]);
    let session = host.session(ALICE).await;
    let cancelling = async {
        host.until_received(1, "tools/call").await;
        session
            .post(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}))
            .await
    };
    let waiting = call("echo", json!({"after": "never"}));
    let (response, _) = tokio::join!(session.post(&waiting), cancelling);
    assert_eq!(messages(response).count().await, 0);
    host.until_received(1, "notifications/cancelled").await;
}

#[tokio::test]
async fn delete_answers_what_is_open_and_stops_the_server() {
    let host = Host::start(&[]);
    let session = host.session(ALICE).await;
    let pid = session.whoami().await["pid"].as_u64().unwrap() as u32;
    let deleting = async {
        host.until_received(2, "tools/call").await;
        session.build(Method::DELETE).send().await.unwrap().status()
    };
    let waiting = call("echo", json!({"after": "never"}));
    let (reply, status) = tokio::join!(session.ask(&waiting), deleting);
    assert!(status == 200 && reply["id"] == 1 && reply["error"].is_object(), "{reply}");
    host.until("the server has gone", |_| !is_running(pid)).await;
    assert_eq!(session.post(&waiting).await.status(), 404);
}

#[tokio::test]
async fn an_idle_session_ends_but_one_with_an_open_stream_does_not() {
    let host = Host::start(&["--idle-timeout", "2s"]);
    let watching = host.session(ALICE).await;
    let _stream = watching.build(Method::GET).send().await.unwrap();
    let idle = host.session(ALICE).await;
    let pid = idle.whoami().await["pid"].as_u64().unwrap() as u32;
    host.until("the server has gone", |_| !is_running(pid)).await;
    assert_eq!(idle.post(&call("echo", json!({}))).await.status(), 404);
    watching.whoami().await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_signal_lets_running_calls_finish_and_completes_the_log() {
    let mut host = Host::start(&[]);
    let session = host.session(ALICE).await;
    let _stream = session.build(Method::GET).send().await.unwrap();
    let listen = request(1, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let _subscription = host.visitor(ALICE).post(&listen).await;
    let stopping = async {
        host.until_received(1, "tools/call").await;
        crate::support::signal(host.process.id(), libc::SIGTERM);
        let address = host.url.split('/').nth(2).unwrap();
        host.until("it accepts no more", |_| std::net::TcpStream::connect(address).is_err()).await;
        host.home.write("gate", "");
    };
    let waiting = call("echo", json!({"after": "gate"}));
    let (reply, ()) = tokio::join!(session.ask(&waiting), stopping);
    assert_eq!(text(&reply["result"]), r#"{"after":"gate"}"#);
    assert!(host.process.wait().unwrap().success());
    assert!(!host.home.starts("record").into_iter().any(is_running));
    let files = host.home.weir_home().logs().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let log: String = files.filter_map(|file| std::fs::read_to_string(file).ok()).collect();
    assert!(log.contains(r#"{\"after\":\"gate\"}"#) && !log.contains(ALICE));
}
