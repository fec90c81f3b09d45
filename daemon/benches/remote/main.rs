//! HTTP on either side: Weir beside mcp-remote against a loopback server that does no work, and `weir serve`.
//!
//! `MCP_REMOTE=/path/to/node_modules/.bin/mcp-remote cargo bench --bench remote`

#![allow(clippy::print_stdout, reason = "the figures are the output")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/remote/http.rs"]
mod http;
#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Instant;

use mcp_weir::processes::Process;
use serde_json::json;
use support::{Client, Scratch, WEIR, idle_server, median, shimmed};
use weir_proto::mcp::{MODERN_VERSION, meta};

const ROUNDS: usize = 5;
/// The size of a reply's text, and how many calls each round makes.
const SIZES: [(usize, usize); 3] = [(256, 2000), (64 << 10, 300), (900_000, 30)];
const CLIENTS: usize = 10;

fn server() -> http::Server {
    let result = |size| json!({"content": [{"type": "text", "text": "word ".repeat(size / 5)}]}).to_string();
    let results = SIZES.map(|(size, _)| (size, result(size)));
    http::Server::start(move |request, wire| {
        let wanted = &request.json["params"]["arguments"]["size"];
        let Some((_, result)) = results.iter().find(|(size, _)| wanted == size) else {
            return http::plain(request, wire);
        };
        let reply = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request.json["id"]);
        wire.respond(200, &[("content-type", "application/json")], &reply);
    })
}

fn connect(address: &str) -> BufReader<TcpStream> {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    BufReader::new(socket)
}

/// Makes a call over HTTP, on a connection that stays open. Returns the size of the reply.
fn post(socket: &mut BufReader<TcpStream>, headers: &str, params: &str) -> usize {
    let request = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
    let post = format!("POST /mcp HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n{request}", request.len());
    socket.get_mut().write_all(post.as_bytes()).unwrap();
    let head = socket.lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
    let mut body = vec![0; length.unwrap()];
    socket.read_exact(&mut body).unwrap();
    body.len()
}

/// The median of `times` runs, in seconds. What `work` returns is dropped off the clock.
fn time<T>(times: usize, mut work: impl FnMut() -> T) -> f64 {
    let once = |_| {
        let started = Instant::now();
        let _kept = work();
        started.elapsed().as_secs_f64()
    };
    median((0..times).map(once).collect())
}

fn megabytes(pid: u32) -> f64 {
    Process::find(pid).unwrap().resident_bytes as f64 / 1e6
}

/// Prints Weir's figure and, if there is one, the peer's.
fn row(label: &str, figures: &[f64]) {
    let cells: String = figures.iter().map(|figure| format!("{figure:>12.1}")).collect();
    let ratio = figures.get(1).map(|peer| format!("{:>10.3}", figures[0] / peer)).unwrap_or_default();
    println!("{label:<50}{cells}{ratio}");
}

fn listed(scratch: &Scratch, words: &[String]) -> Client {
    let mut client = scratch.client(words);
    client.tools();
    client
}

fn start(scratch: &Scratch, bridges: &[Vec<String>]) {
    let cold = |_| {
        scratch.weir(&["stop"]);
        time(1, || listed(scratch, &bridges[0])) * 1e3
    };
    let cold = median((0..ROUNDS).map(cold).collect());
    let mut times: Vec<f64> =
        bridges.iter().map(|words| time(2 * ROUNDS, || listed(scratch, words)) * 1e3).collect();
    row("spawn to tool list (ms)", &times);
    times[0] = cold;
    row("  with the daemon's start", &times);
}

fn memory(scratch: &Scratch, bridges: &[Vec<String>]) {
    let daemon = scratch.weir(&["status"])["pid"].as_u64().unwrap() as u32;
    let (idle, mut each) = (megabytes(daemon), Vec::new());
    for words in bridges {
        let clients: Vec<Client> = (0..CLIENTS).map(|_| listed(scratch, words)).collect();
        let pids = clients.iter().map(|client| client.process.id()).chain(each.is_empty().then_some(daemon));
        each.push(pids.map(megabytes).sum::<f64>() / CLIENTS as f64);
    }
    row(&format!("resident per client, {CLIENTS} and the daemon (MB)"), &each);
    each[0] -= idle / CLIENTS as f64;
    row("  for each further client", &each);
}

fn calls(scratch: &Scratch, bridges: &[Vec<String>], port: u16) {
    let mut socket = connect(&format!("127.0.0.1:{port}"));
    let mut clients: Vec<Client> = bridges.iter().map(|words| listed(scratch, words)).collect();
    for (size, calls) in SIZES {
        let params = json!({"name": "t", "arguments": {"size": size}}).to_string();
        let (mut direct, mut bridged) = (Vec::new(), vec![Vec::new(); clients.len()]);
        for _ in 0..ROUNDS {
            direct.push(time(calls, || assert!(post(&mut socket, "", &params) > size)));
            for (client, times) in clients.iter_mut().zip(&mut bridged) {
                times.push(time(calls, || {
                    client.start("tools/call", &params);
                    assert!(client.next_line().len() > size + 50);
                }));
            }
        }
        let direct = median(direct) * 1e6;
        let added: Vec<f64> = bridged.into_iter().map(|times| median(times) * 1e6 - direct).collect();
        row(&format!("added to a {size} B reply, direct {direct:.0} (µs)"), &added);
    }
}

/// Whole calls of a stateless client to `weir serve`, which has a stdio server behind it.
fn hosted(scratch: &Scratch) {
    let extras = json!({meta::VERSION: MODERN_VERSION, meta::CAPABILITIES: {}});
    let params = json!({"name": "echo", "arguments": {}, "_meta": extras}).to_string();
    for (size, calls) in SIZES {
        let server = idle_server(&[&size.to_string()]);
        let config =
            json!({"mode": "eager", "servers": [{"id": "a", "command": server[0], "args": server[1..]}]});
        let config = scratch.write("servers.json", config.to_string());
        let mut command =
            scratch.command(&[WEIR, "serve", "--config", &config, "--listen", "0", "--no-auth"]);
        let mut host = command.stdout(Stdio::piped()).spawn().unwrap();
        let serving = BufReader::new(host.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let address = serving.split('/').nth(2).unwrap();
        let headers = format!(
            "host: {address}\r\ncontent-type: application/json\r\naccept: application/json, text/event-stream\r\n\
             mcp-protocol-version: {MODERN_VERSION}\r\nmcp-method: tools/call\r\nmcp-name: echo\r\n"
        );
        let mut socket = connect(address);
        let seconds = time(ROUNDS * calls, || assert!(post(&mut socket, &headers, &params) > size));
        row(&format!("weir serve, a whole call of {size} B (µs)"), &[seconds * 1e6]);
        host.kill().and_then(|()| host.wait()).unwrap();
    }
}

fn main() {
    support::arguments_or(&[]);
    let (server, scratch) = (server(), Scratch::new());
    let mut bridges = vec![shimmed(&["--http", &server.url()], &[])];
    match std::env::var("MCP_REMOTE") {
        Ok(program) => {
            let folder = format!("MCP_REMOTE_CONFIG_DIR={}", scratch.path("peer").display());
            bridges.push(
                ["env", &folder, &program, &server.url(), "--allow-http", "--silent"].map(Into::into).into(),
            );
        }
        Err(_) => println!("To compare, set MCP_REMOTE to the program that `npm install mcp-remote` brings."),
    }
    println!("{:<50}{:>12}{:>12}{:>10}", "", "Weir", "mcp-remote", "ratio");
    start(&scratch, &bridges);
    memory(&scratch, &bridges);
    calls(&scratch, &bridges, server.port);
    hosted(&scratch);
}
