//! Remote servers through the real shim and daemon, against mock servers on loopback.

mod http;
mod keys;
mod oauth;
mod provider;
mod refusals;
mod sign_out;
mod sse;
mod stateless;
mod streamable;
#[path = "../support/mod.rs"]
mod support;
mod tls;

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};
use support::{Client, Home, wait_until};

/// A client of one remote server.
struct Window(Client);

impl Deref for Window {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl DerefMut for Window {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.0
    }
}

impl Window {
    fn open(home: &Home, url: &str, args: &[&str], env: &[(&str, &str)]) -> Self {
        Self(Client::spawn(home.shim(&[args, &["--http", url]].concat()).envs(env.iter().copied())))
    }

    /// One that has been through the handshake.
    #[track_caller]
    fn ready(home: &Home, server: &http::Server, args: &[&str]) -> Self {
        let mut window = Self::open(home, &server.url(), args, &[]);
        window.initialize();
        window
    }

    #[track_caller]
    fn initialize(&mut self) {
        self.result("initialize", greeting());
        self.notify("notifications/initialized", json!({}));
    }

    #[track_caller]
    fn next(&mut self) -> Value {
        self.0.next(|_| true)
    }

    /// The whole reply to a call.
    #[track_caller]
    fn call(&mut self, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": "t", "arguments": arguments}))
    }

    /// Makes a call that must succeed.
    #[track_caller]
    fn echo(&mut self, arguments: Value) {
        let reply = self.call(arguments.clone());
        assert!(reply["result"]["echo"] == arguments, "{:.500}", reply.to_string());
    }

    /// Ends the input. Returns what the shim wrote and the test has not read.
    #[track_caller]
    fn finish(&mut self) -> Vec<Value> {
        assert!(self.0.finish().success());
        self.0.rest()
    }
}

fn greeting() -> Value {
    json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}})
}

fn stateless(mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    params
}

#[track_caller]
fn assert_error(reply: &Value, words: &[&str]) {
    let message = reply["error"]["message"].as_str().unwrap_or_default();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in {reply}");
}

/// Whether a command succeeded, and all that it printed.
fn weir(home: &Home, args: &[&str]) -> (bool, String) {
    let output = home.weir(args);
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// All that the daemon has logged. It is stopped first, so that nothing is still on its way.
fn log(home: &Home) -> String {
    home.weir_text(&["stop"]);
    let files = home.weir_home().logs().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let log: String = files.filter_map(|file| std::fs::read_to_string(file).ok()).collect();
    assert!(log.contains("initialize"));
    log + &home.read(".weir/daemon.log")
}

fn sign_ins(home: &Home) -> Value {
    home.weir_json(&["login", "--list"])
}

fn status_needs_sign_in(home: &Home) -> bool {
    home.weir_text(&["status"]).contains("weir login")
}
