//! `weir ui`'s web server. The page itself is tested in a browser, under `interop/viewer`.

#[path = "../support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use support::{Client, Home, WEIR, server};

struct Viewer {
    process: Client,
    /// Such as `127.0.0.1:4000`.
    host: String,
    token: String,
}

impl Viewer {
    fn start(home: &Home, options: &[&str]) -> Self {
        Self::of(home.command(WEIR).args(["ui", "--no-open"]).args(options))
    }

    fn of(command: &mut Command) -> Self {
        let mut process = Client::spawn(command);
        let address = process.line();
        let (host, token) = address.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        Self { process, host: host.to_owned(), token: token.to_owned() }
    }

    /// The status, and the rest of the response. `Host` is the right one unless `headers` has one.
    fn request(&self, line: &str, headers: &[&str], body: &str) -> (u16, String) {
        let host = format!("Host: {}", self.host);
        let host = (!headers.iter().any(|header| header.starts_with("Host:"))).then_some(host.as_str());
        let headers: String =
            headers.iter().copied().chain(host).map(|header| format!("{header}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream
            .write_all(
                format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
                    .as_bytes(),
            )
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response)
    }

    fn api(&self, line: &str, body: &str) -> (u16, Value) {
        let (status, response) =
            self.request(line, &[&format!("Authorization: Bearer {}", self.token)], body);
        (status, serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap())
    }
}

#[test]
fn a_request_needs_the_token_and_this_host_and_no_other_origin() {
    let home = Home::new();
    let viewer = Viewer::start(&home, &[]);
    assert!(viewer.host.starts_with("127.0.0.1:"));
    let (bearer, own_origin) =
        (format!("Authorization: Bearer {}", viewer.token), format!("Origin: http://{}", viewer.host));
    let (page, token_in_query) =
        (format!("GET /?token={}", viewer.token), format!("GET /v1/status?token={}", viewer.token));
    for (line, headers, expected) in [
        (page.as_str(), &[][..], 200),
        ("GET /v1/status", &[&*bearer, &own_origin], 200),
        ("GET /v1/status", &[&bearer, "Host: localhost:9"], 200),
        ("GET /", &[], 401),
        ("GET /?token=", &[], 401),
        ("GET /once/", &[], 401),
        ("GET /v1/logs", &[], 401),
        ("POST /v1/stop", &["Authorization: Bearer wrong"], 401),
        (&token_in_query, &[], 401),
        (&page, &["Host: evil.example"], 403),
        ("GET /main.js", &["Host: localhost.evil.example:80"], 403),
        ("POST /v1/stop", &[&bearer, "Origin: https://evil.example"], 403),
        ("POST /v1/stop", &[&bearer, "Origin: http://127.0.0.1:1"], 403),
        ("OPTIONS /v1/stop", &["Origin: null"], 403),
    ] {
        let (status, response) = viewer.request(line, headers, "");
        assert_eq!(status, expected, "{line} {headers:?}");
        assert!(
            response.contains("content-security-policy: default-src 'none'")
                && !response.contains("access-control")
        );
    }
    assert!(home.daemon_pid().is_some());
}

#[test]
fn every_file_of_the_viewer_is_in_the_binary() {
    let home = Home::new();
    let viewer = Viewer::start(&home, &[&home.write("empty.log", "")]);
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/viewer")).unwrap().map(Result::unwrap)
    {
        let name = file
            .file_name()
            .into_string()
            .unwrap()
            .replace("index.html", &format!("?token={}", viewer.token));
        let (_, response) = viewer.request(&format!("GET /{name}"), &[], "");
        assert!(response.ends_with(&std::fs::read_to_string(file.path()).unwrap()), "{name}");
    }
}

#[test]
fn the_api_is_the_daemons_and_the_port_closes_with_the_command() {
    let home = Home::new();
    let mut client = home.session(&["--name", "s", server()]);
    client.call("echo", json!({"a": 1}));
    let mut viewer = Viewer::start(&home, &[]);
    assert_eq!(viewer.api("GET /v1/logs?tool=echo", "").1["items"][0]["gist"], r#"{"a":1}"#);
    assert_eq!(support::text(&viewer.api("POST /v1/servers/s/tools/echo", r#"{"b":2}"#).1), r#"{"b":2}"#);
    assert_eq!(viewer.api("POST /v1/servers/other/restart", "").0, 404);
    home.weir_text(&["stop"]);
    let (status, refusal) = viewer.api("GET /v1/status", "");
    assert!(status == 503 && refusal["error"].as_str().unwrap().contains("has stopped"), "{refusal}");
    assert_eq!(
        viewer.api("GET /v1/logs?tool=echo", "").1["items"][0]["gist"],
        r#"{"a":1}"#,
        "the files are still read"
    );
    viewer.process.process.kill().unwrap();
    viewer.process.wait();
    assert!(TcpStream::connect(&viewer.host).is_err());
}

#[test]
fn an_old_log_is_served_without_a_daemon() {
    let home = Home::new();
    let viewer = Viewer::start(
        &home,
        &[&home.write("old.log", concat!(include_str!("../log/tumiki.ndjson"), "{\"time"))],
    );
    assert_eq!(viewer.api("GET /v1/logs?errors=true", "").1["items"][0]["gist"], "Denied");
    assert_eq!(viewer.api("GET /v1/report", "").1["analysis"]["p50Ms"], 250.0);
    assert_eq!((viewer.api("GET /v1/status", "").0, home.daemon_pid()), (503, None));
}

#[cfg(unix)]
#[test]
fn the_browsers_command_line_holds_a_ticket_that_works_once() {
    let home = Home::new();
    let browser = home.write("browser", "#!/bin/sh\necho \"$1\" > opened\n");
    std::fs::set_permissions(&browser, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    let viewer = Viewer::of(home.command(WEIR).arg("ui").env("BROWSER", browser));
    let opened = support::wait_for("the browser has run", || {
        home.read("opened").strip_suffix('\n').map(str::to_owned)
    });
    assert!(!opened.contains(&viewer.token));
    let line = format!("GET {}", opened.split_once(&viewer.host).unwrap().1);
    assert!(viewer.request(&line, &[], "").1.contains(&format!("location: /?token={}", viewer.token)));
    assert_eq!(viewer.request(&line, &[], "").0, 401);
}
