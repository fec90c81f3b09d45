//! Who gets in, and the limits.

use std::io::Read;
use std::net::TcpStream;

use reqwest::Method;
use serde_json::json;

use crate::host::{self, ALICE, BOB, Host, call, initialize};
use crate::support::Home;

#[tokio::test]
async fn by_default_a_generated_token_is_needed_and_nothing_else_is_served() {
    let home = Home::new();
    let mut command = host::command(&home, &[]);
    let host = Host::spawn(home, &mut command);
    assert!(host.url.starts_with("http://127.0.0.1:"));
    let token = host.home.read(".weir/auth/serve-token");
    let token = token.trim();
    for wrong in ["", ALICE, &token[1..]] {
        let response = host.visitor(wrong).post(&initialize()).await;
        assert!(response.status() == 401 && response.headers().contains_key("www-authenticate"));
    }
    assert_eq!(host.home.read("record"), "", "a stranger starts no server");
    host.session(token).await;
    for (method, path) in
        [(Method::GET, "/v1/status"), (Method::POST, "/v1/stop"), (Method::GET, "/v1/attach")]
    {
        let response =
            host.http.request(method, host.url.replace("/mcp", path)).bearer_auth(token).send().await;
        assert_eq!(response.unwrap().status(), 404);
    }
}

#[tokio::test]
async fn a_token_file_is_read_as_people_save_it() {
    let home = Home::new();
    let file = home.write("tokens", format!("\u{feff}# The team\r\n\r\n  {ALICE}  # Alice\r\n#{BOB}\r\n"));
    let mut command = host::command(&home, &[]);
    let host = Host::spawn(home, command.args(["--token-file", &file]));
    host.session(ALICE).await;
    assert_eq!(host.visitor(BOB).post(&initialize()).await.status(), 401);
}

#[test]
fn options_that_would_expose_the_endpoint_are_refused_before_it_binds() {
    let home = Home::new();
    let (short, empty) = (home.write("short", "\ncanary"), home.write("empty", "# none\n"));
    for (args, words) in [
        (&["--listen", "0.0.0.0:0"][..], "needs TLS"),
        (&["--listen", "[::]:0", "--no-auth"], "only for loopback"),
        (&["--no-auth", "--behind-proxy"], "cannot be used with"),
        (&["--listen", "everywhere"], "--listen takes"),
        (&["--token-file", &short], "line 2"),
        (&["--token-file", &empty], "holds no token"),
        (&["--allow-origin", "*"], "takes an origin"),
        (&["--tls-cert", &empty, "--tls-key", &empty], "no PEM certificate"),
    ] {
        let output = host::command(&home, &[]).args(args).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(words) && !said.contains("canary"), "{said}");
    }
}

#[tokio::test]
async fn foreign_pages_and_names_are_kept_out_even_without_a_token() {
    let host =
        Host::start(&["--no-auth", "--allow-origin", "https://App.example/", "--allow-host", "MCP.example"]);
    let own = host.url.replace("/mcp", "");
    for (header, value, status) in [
        ("origin", "https://other.example", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("host", "other.example", 403),
        ("host", "localhost.other.example", 403),
        ("origin", &own, 200),
        ("origin", "https://app.example", 200),
        ("host", "mcp.example:1", 200),
        ("host", "localhost", 200),
    ] {
        let response = host.visitor("").with(header, value).post(&initialize()).await;
        assert_eq!(response.status(), status, "{header}: {value}");
        assert_eq!(
            response.headers().contains_key("access-control-allow-origin"),
            value == "https://app.example"
        );
    }
    let form = host
        .visitor("")
        .build(Method::POST)
        .header("content-type", "text/plain")
        .body(initialize().to_string());
    assert_eq!(form.send().await.unwrap().status(), 415);
}

#[tokio::test]
async fn tls_is_served_and_the_shim_can_use_it() {
    let (issued, files) = (crate::tls::issue(), Home::new());
    let (certificate, key) =
        (files.write("cert.pem", issued.certificate), files.write("key.pem", issued.key));
    let host = Host::start(&["--tls-cert", &certificate, "--tls-key", &key]);
    assert!(host.url.starts_with("https://"));
    let (authority, header) =
        (files.write("ca.pem", issued.authority), format!("Authorization: Bearer {ALICE}"));
    for is_modern in [false, true] {
        let shim = files.client(&["--ca-file", &authority, "--header", &header, "--http", &host.url]);
        assert_eq!(shim.in_era(is_modern).opened().call_json("echo", json!({"n": 1})), json!({"n": 1}));
    }
}

#[tokio::test]
async fn a_bad_or_oversize_body_is_refused_and_the_session_lives() {
    let host = Host::start(&["--max-request-bytes", "1000"]);
    let session = host.session(ALICE).await;
    let large = call("echo", json!({"text": "x".repeat(1000)})).to_string();
    let streamed =
        reqwest::Body::wrap_stream(futures_util::stream::iter([std::io::Result::Ok(large.clone())]));
    let bodies = [
        (large.into(), 413),
        (streamed, 413),
        ("{".into(), 400),
        ("[]".into(), 400),
        (vec![b'"', 255, b'"'].into(), 400),
    ];
    for (body, status) in bodies {
        let response = session.build(Method::POST).header("content-type", "application/json").body(body);
        assert_eq!(response.send().await.unwrap().status(), status);
    }
    session.whoami().await;
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_at_once() {
    let host = Host::start(&["--max-connections", "2"]);
    let address = host.url.split('/').nth(2).unwrap();
    let mut connections: Vec<TcpStream> = (0..3).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert_eq!(connections[2].read(&mut [0]).unwrap(), 0);
    for mut connection in connections {
        let _ = connection.shutdown(std::net::Shutdown::Write);
        let _ = connection.read(&mut [0]);
    }
    host.session(ALICE).await;
}

#[tokio::test]
async fn at_the_limit_of_clients_a_caller_displaces_only_its_own_idle_ones() {
    let host = Host::start(&["--max-clients", "2"]);
    let (older, newer) = (host.session(ALICE).await, host.session(ALICE).await);
    let refused = host.visitor(BOB).post(&initialize()).await;
    assert!(refused.status() == 503 && refused.headers().contains_key("retry-after"));
    let _stream = older.build(Method::GET).send().await.unwrap();
    host.session(ALICE).await;
    assert_eq!(newer.post(&call("echo", json!({}))).await.status(), 404);
    older.whoami().await;
}
