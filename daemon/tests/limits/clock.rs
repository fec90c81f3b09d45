//! The limits of time. They are waited out side by side, which takes two minutes.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::assert_refused;
use crate::host::{ALICE, Host, call, initialize};
use crate::http::Server;
use crate::support::Home;

/// What `work` gives, which it must not give before the limit.
#[track_caller]
fn after<T>(limit_seconds: u64, work: impl FnOnce() -> T) -> T {
    let (started, outcome) = (Instant::now(), work());
    assert!(started.elapsed() >= Duration::from_secs(limit_seconds), "it took only {:?}", started.elapsed());
    outcome
}

/// The response to a request that stops where `mark` begins, and goes on after `pause` seconds or never.
fn interrupted(host: &Host, mark: &str, pause: Option<u64>) -> String {
    let (address, body) = (host.url.split('/').nth(2).unwrap(), initialize().to_string());
    let request = format!(
        "POST /mcp HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {ALICE}\r\naccept: application/json\r\n\
         connection: close\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let (start, rest) = request.split_at(request.find(mark).unwrap());
    let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    socket.set_read_timeout(Some(Duration::from_mins(3))).unwrap();
    socket.write_all(start.as_bytes()).unwrap();
    if let Some(seconds) = pause {
        std::thread::sleep(Duration::from_secs(seconds));
        socket.write_all(rest.as_bytes()).unwrap();
    }
    socket.read_to_string(&mut response).unwrap();
    response
}

fn a_connection_that_is_never_secured() {
    let (home, silent) = (Home::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut client = home.client(&["--http", &format!("https://{}/mcp", silent.local_addr().unwrap())]);
    assert_refused(&after(20, || client.request("initialize", json!({}))), &["timed out", "not carried out"]);
}

fn a_provider_that_never_answers() {
    let server = Server::start(|request, wire| match request.path() {
        "/mcp" => wire.respond(401, &[("www-authenticate", "Bearer")], ""),
        _ => wire.hold(),
    });
    let output = after(30, || Home::new().weir(&["login", "--no-browser", &server.url()]));
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("time"),
        "{output:?}"
    );
}

#[tokio::main(flavor = "current_thread")]
async fn a_stream_that_is_not_read() {
    let (host, started) = (Host::start(&[]), Instant::now());
    let params = json!({"level": "info", "data": "x".repeat(100_000)});
    let flood = call("notify", json!({"method": "notifications/message", "params": params, "times": 500}));
    let _unread = host.session(ALICE).await.post(&flood).await;
    host.until_received(1, "notifications/cancelled").await;
    assert!(started.elapsed() >= Duration::from_secs(30));
}

#[test]
#[ignore = "slow"]
fn each_wait_lasts_as_long_as_is_stated_and_then_ends() {
    let host = &Host::start(&[]);
    let (headers, body) = ("content-type", "\"method\"");
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(interrupted(host, headers, Some(90)).starts_with("HTTP/1.1 200")));
        scope.spawn(|| assert!(!after(100, || interrupted(host, headers, None)).contains(" 200 ")));
        scope.spawn(|| assert!(interrupted(host, body, Some(110)).starts_with("HTTP/1.1 200")));
        scope.spawn(|| assert!(after(120, || interrupted(host, body, None)).starts_with("HTTP/1.1 408")));
        scope.spawn(a_connection_that_is_never_secured);
        scope.spawn(a_provider_that_never_answers);
        scope.spawn(a_stream_that_is_not_read);
    });
}
