//! Weir beside mcp-remote, against one loopback server that does no work.
//!
//! `MCP_REMOTE=path/to/node_modules/.bin/mcp-remote cargo bench --bench remote`

#![allow(clippy::print_stdout)]

#[allow(dead_code)]
#[path = "../../tests/remote/http.rs"]
mod http;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};
use sysinfo::{Pid, ProcessesToUpdate, System};

const ROUNDS: usize = 5;
/// The size of a reply's text, and how many calls each round makes.
const SIZES: [(usize, usize); 3] = [(256, 2000), (64 << 10, 300), (900_000, 30)];
const CLIENTS: usize = 10;

fn call(size: usize) -> String {
    request("tools/call", json!({"name": "text", "arguments": {"size": size}}))
}

fn request(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
}

trait Peer {
    /// Sends a request and returns the size of its reply.
    fn ask(&mut self, request: &str) -> usize;
}

/// A client that speaks HTTP itself, on one connection.
struct Direct(BufReader<TcpStream>);

impl Peer for Direct {
    fn ask(&mut self, request: &str) -> usize {
        let post = format!("POST /mcp HTTP/1.1\r\ncontent-length: {}\r\n\r\n{request}", request.len());
        self.0.get_mut().write_all(post.as_bytes()).unwrap();
        let head = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let mut body =
            vec![0; head.last().unwrap().strip_prefix("content-length: ").unwrap().parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        body.len()
    }
}

struct Bridge {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Bridge {
    /// Starts the bridge and goes as far as the tool list.
    fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let replies = BufReader::with_capacity(1 << 16, child.stdout.take().unwrap());
        let mut bridge = Self { child, replies };
        let info = json!({"name": "bench", "version": "1"});
        bridge.ask(&request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}),
        ));
        bridge.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        bridge.ask(&request("tools/list", json!({})));
        bridge
    }

    fn send(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }
}

impl Peer for Bridge {
    fn ask(&mut self, request: &str) -> usize {
        self.send(request);
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        assert!(reply.contains(r#""result""#), "{reply}");
        reply.len()
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    let _kept = work();
    start.elapsed().as_secs_f64()
}

fn resident_megabytes(pids: impl IntoIterator<Item = u32>) -> f64 {
    let pids: Vec<Pid> = pids.into_iter().map(Pid::from_u32).collect();
    let mut system = System::new().unwrap();
    system.refresh_processes(ProcessesToUpdate::Some(&pids), false);
    pids.iter().map(|pid| system.process(*pid).unwrap().memory() as f64 / 1e6).sum()
}

fn weir(home: &Path, args: &[&str]) -> Vec<u8> {
    Command::new(env!("CARGO_BIN_EXE_weir")).args(args).env("WEIR_HOME", home).output().unwrap().stdout
}

fn row(label: &str, figures: &[f64]) {
    let cells: String = figures.iter().map(|figure| format!("{figure:>12.1}")).collect();
    let ratio = figures.get(1).map(|peer| format!("{:>10.3}", figures[0] / peer)).unwrap_or_default();
    println!("{label:<50}{cells}{ratio}");
}

fn main() {
    let texts = SIZES.map(|(size, _)| {
        (size, json!({"content": [{"type": "text", "text": "word ".repeat(size / 5)}]}).to_string())
    });
    let server = http::Server::start(move |request, wire| {
        let Some((_, result)) =
            texts.iter().find(|(size, _)| request.json["params"]["arguments"]["size"] == *size)
        else {
            return http::plain(request, wire);
        };
        let reply = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request.json["id"]);
        wire.respond(200, &[("content-type", "application/json")], &reply);
    });
    let home = tempfile::tempdir().unwrap();
    let mut bridges = vec![Command::new(env!("CARGO_BIN_EXE_weir-shim"))];
    bridges[0].args(["--http", &server.url()]).env("WEIR_HOME", home.path());
    match std::env::var_os("MCP_REMOTE") {
        Some(program) => {
            bridges.push(Command::new(program));
            bridges[1]
                .args([&server.url(), "--allow-http", "--silent"])
                .env("MCP_REMOTE_CONFIG_DIR", home.path());
        }
        None => println!("Set MCP_REMOTE to the program from `npm install mcp-remote` to compare with it."),
    }
    println!("{:<50}{:>12}{:>12}{:>10}", "", "Weir", "mcp-remote", "ratio");

    let cold = (0..ROUNDS).map(|_| {
        weir(home.path(), &["stop"]);
        seconds(|| Bridge::start(&mut bridges[0]))
    });
    let cold = median(cold.collect()) * 1e3;
    let start = |command: &mut Command| {
        median((0..2 * ROUNDS).map(|_| seconds(|| Bridge::start(command))).collect()) * 1e3
    };
    let warm: Vec<f64> = bridges.iter_mut().map(start).collect();
    row("spawn to tool list (ms)", &warm);
    row("  with the daemon's start (ms)", &[&[cold], &warm[1..]].concat());

    let status: Value = serde_json::from_slice(&weir(home.path(), &["status", "--json"])).unwrap();
    let daemon = status["pid"].as_u64().unwrap() as u32;
    let idle = resident_megabytes([daemon]);
    let memory = bridges.iter_mut().enumerate().map(|(index, command)| {
        let mut clients: Vec<Bridge> = (0..CLIENTS).map(|_| Bridge::start(command)).collect();
        clients.iter_mut().for_each(|client| _ = client.ask(&call(SIZES[0].0)));
        let pids = clients.iter().map(|client| client.child.id()).chain((index == 0).then_some(daemon));
        resident_megabytes(pids) / CLIENTS as f64
    });
    let mut memory: Vec<f64> = memory.collect();
    row(&format!("memory per client, of {CLIENTS}, with the daemon (MB)"), &memory);
    memory[0] -= idle / CLIENTS as f64;
    row("  for each further client (MB)", &memory);

    let socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    socket.set_nodelay(true).unwrap();
    let mut peers: Vec<Box<dyn Peer>> = vec![Box::new(Direct(BufReader::new(socket)))];
    peers.extend(bridges.iter_mut().map(|command| Box::new(Bridge::start(command)) as Box<dyn Peer>));
    for (size, calls) in SIZES {
        let (request, mut rounds) = (call(size), vec![Vec::new(); peers.len()]);
        for _ in 0..ROUNDS {
            for (peer, rounds) in peers.iter_mut().zip(&mut rounds) {
                let samples = (0..calls).map(|_| seconds(|| assert!(peer.ask(&request) >= size)));
                rounds.push(median(samples.collect()) * 1e6);
            }
        }
        let times: Vec<f64> = rounds.into_iter().map(median).collect();
        let added: Vec<f64> = times[1..].iter().map(|time| time - times[0]).collect();
        row(&format!("added to a {size} B reply, direct {:.0} (µs)", times[0]), &added);
    }
    drop(peers);
    weir(home.path(), &["stop"]);
}
