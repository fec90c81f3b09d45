//! A running `weir serve`, and HTTP clients of it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use weir_proto::mcp::{self, meta};

use crate::support::{self, Home, PATIENCE};

pub const ALICE: &str = "alice-0123456789abcdef";
pub const BOB: &str = "bob-0123456789abcdef";

pub struct Host {
    pub process: Child,
    pub url: String,
    pub http: reqwest::Client,
    pub home: Home,
}

/// The command, with the test server configured to record what it reads in the file `record`.
pub fn command(home: &Home, server_args: &[&str]) -> Command {
    let args = [&["--record", "record"], server_args].concat();
    let config =
        json!({"mode": "eager", "mcpServers": {"test": {"command": support::server(), "args": args}}});
    let mut command = home.command(support::WEIR);
    command.args(["serve", "--config", &home.write("servers.json", config.to_string())]);
    command
}

pub fn http() -> reqwest::ClientBuilder {
    mcp_weir::install_tls_provider();
    reqwest::Client::builder().no_proxy().timeout(PATIENCE).tls_certs_only([])
}

impl Host {
    /// For Alice and Bob, with a server of both eras.
    pub fn start(args: &[&str]) -> Self {
        Self::with_server(&["--era", "dual"], args)
    }

    pub fn with_server(server_args: &[&str], args: &[&str]) -> Self {
        let home = Home::new();
        let mut command = command(&home, server_args);
        command.args(args).env("WEIR_SERVE_TOKEN", format!("{ALICE}\n{BOB}"));
        Self::spawn(home, &mut command)
    }

    pub fn spawn(home: Home, command: &mut Command) -> Self {
        let mut process = command.args(["--listen", "0"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let url = line.split_whitespace().last().expect("weir serve has started").to_owned();
        Self { process, url, http: http().build().unwrap(), home }
    }

    /// One who has no session.
    pub fn visitor(&self, token: &str) -> Visitor {
        let headers = [
            ("authorization", &*format!("Bearer {token}")),
            ("accept", "application/json, text/event-stream"),
        ];
        let visitor = Visitor {
            http: self.http.clone(),
            url: self.url.clone(),
            headers: HeaderMap::new(),
            name: "test",
        };
        headers.into_iter().fold(visitor, |visitor, (name, value)| visitor.with(name, value))
    }

    pub async fn session(&self, token: &str) -> Visitor {
        let visitor = self.visitor(token);
        let response = visitor.post(&initialize()).await;
        assert_eq!(response.status(), 200);
        let visitor = visitor.with("mcp-session-id", response.headers()["mcp-session-id"].to_str().unwrap());
        assert_eq!(visitor.post(&json!({"jsonrpc": "2.0", "method": mcp::INITIALIZED})).await.status(), 202);
        visitor
    }

    /// Waits without holding up the test's own connections.
    pub async fn until(&self, what: &str, holds: impl Fn(&Home) -> bool) {
        let waiting = async {
            while !holds(&self.home) {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        };
        assert!(tokio::time::timeout(PATIENCE, waiting).await.is_ok(), "gave up waiting until {what}");
    }

    /// Waits until the servers have read this many messages with this method.
    pub async fn until_received(&self, count: usize, method: &str) {
        self.until(method, |home| home.received("record", method).len() >= count).await;
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn initialize() -> Value {
    let info = json!({"name": "test", "version": "1"});
    request(
        0,
        mcp::INITIALIZE,
        json!({"protocolVersion": "2025-11-25", "capabilities": {"sampling": {}}, "clientInfo": info}),
    )
}

pub fn call(tool: &str, arguments: Value) -> Value {
    request(1, mcp::TOOLS_CALL, json!({"name": tool, "arguments": arguments}))
}

#[derive(Clone)]
pub struct Visitor {
    http: reqwest::Client,
    url: String,
    headers: HeaderMap,
    /// What its stateless requests call it.
    pub name: &'static str,
}

impl Visitor {
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.headers.insert(name, value.parse().unwrap());
        changed
    }

    pub fn build(&self, method: Method) -> RequestBuilder {
        self.http.request(method, &self.url).headers(self.headers.clone())
    }

    /// Posts a message, as a stateless one unless it opens a session or the visitor has one.
    pub async fn post(&self, message: &Value) -> Response {
        let (mut message, mut post) = (message.clone(), self.build(Method::POST));
        if !self.headers.contains_key("mcp-session-id") && message["method"] != mcp::INITIALIZE {
            let meta = &mut message["params"]["_meta"];
            meta[meta::VERSION] = mcp::MODERN_VERSION.into();
            meta[meta::CAPABILITIES] = json!({});
            meta[meta::CLIENT_INFO] = json!({"name": self.name, "version": "1"});
            for (name, value) in [
                ("mcp-protocol-version", Some(mcp::MODERN_VERSION)),
                ("mcp-method", message["method"].as_str()),
                ("mcp-name", message["params"]["name"].as_str()),
            ] {
                if let Some(value) = value.filter(|_| !self.headers.contains_key(name)) {
                    post = post.header(name, value);
                }
            }
        }
        post.json(&message).send().await.unwrap()
    }

    /// The last message of the response.
    pub async fn ask(&self, message: &Value) -> Value {
        messages(self.post(message).await).collect::<Vec<_>>().await.pop().unwrap()
    }

    /// The server's pid and environment.
    pub async fn whoami(&self) -> Value {
        serde_json::from_str(support::text(&self.ask(&call("whoami", json!({}))).await["result"])).unwrap()
    }
}

/// The messages of a response, whether it is JSON or a stream.
pub fn messages(response: Response) -> BoxStream<'static, Value> {
    if response.headers()["content-type"] == "application/json" {
        return futures_util::stream::once(async { response.json().await.unwrap() }).boxed();
    }
    let events = sse_stream::SseByteStream::new(response.bytes_stream());
    events
        .filter_map(async |event| event.unwrap().data.map(|data| serde_json::from_str(&data).unwrap()))
        .boxed()
}
