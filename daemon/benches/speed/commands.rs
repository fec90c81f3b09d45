//! The commands and the API, at a usual size and at ten times it.

use std::io::{BufWriter, Read, Write};

use serde_json::{Value, json};
use weir_proto::Home;

use crate::calls::{CALL, latency, longest_call_during};
use crate::features::{catalog, milliseconds};
use crate::support::{Client, SHIM, Scratch, WEIR, idle_server, median, shimmed};

const DAY_MS: u64 = 86_400_000;
const WEIR_COMMANDS: [&str; 8] = [
    "status",
    "tools large",
    "call large echo text=hello",
    "cache",
    "logs",
    "export --format csv",
    "report",
    "report --verify",
];
const ROUTES: [&str; 6] = ["status", "servers/large/tools", "tools", "logs", "metrics", "report"];

/// A year in which each day has 100 sessions of one list and 20 calls, times `scale`.
fn write_ledger(home: &Home, scale: u64) -> std::io::Result<()> {
    let mut out = BufWriter::new(mcp_weir::files::append_private(&home.ledger())?);
    let (sessions, end) = (365 * 100 * scale, jiff::Timestamp::now().as_millisecond() as u64);
    for session in 0..sessions {
        let ts = end - (sessions - session) * 365 * DAY_MS / sessions;
        let whose = format!(r#""session":"{session:08x}","server":"server-{}""#, session % (10 * scale));
        writeln!(
            out,
            r#"{{"ts":{ts},"kind":"list",{whose},"client":"opencode","mode":"lazy","offered":9000,"sent":1500,"tokensSaved":7500}}"#
        )?;
        for call in 0..20 {
            writeln!(
                out,
                r#"{{"ts":{ts},"kind":"call",{whose},"tool":"tool-{}","schemaSource":"cache","tokensSaved":0,"latencyMs":{call}}}"#,
                (session + call) % 30
            )?;
        }
    }
    out.flush()
}

/// A file like Claude Code's: a few servers for the user, and a long history for each project.
fn client_config(scale: u64) -> String {
    let server =
        |n: u64| (format!("server-{n}"), json!({"command": "npx", "args": ["-y", format!("server-{n}")]}));
    let history =
        vec![json!({"display": "Tell me what this project does, and how it is tested", "pasted": {}}); 200];
    let project = |n| {
        (format!("/projects/{n}"), json!({"history": history, "mcpServers": Value::from_iter([server(n)])}))
    };
    let (servers, projects) = ((0..10 * scale).map(server), (0..40 * scale).map(project));
    format!("{:#}", json!({"mcpServers": Value::from_iter(servers), "projects": Value::from_iter(projects)}))
}

fn weir(scratch: &Scratch, words: &str) {
    let mut command = scratch.command(&Vec::from_iter([WEIR].into_iter().chain(words.split(' '))));
    let binaries = std::path::Path::new(SHIM).parent().unwrap();
    let output = command.env("HOME", scratch.path("")).env("PATH", binaries).output().unwrap();
    assert!(output.status.success() && !output.stdout.is_empty(), "{words}: {output:?}");
}

fn get(home: &Home, route: &str) {
    let (mut socket, mut response) = (weir_shim::os::connect(home).unwrap(), String::new());
    write!(socket, "GET /v1/{route} HTTP/1.0\r\nHost: weir\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.0 200"), "{route}: {response}");
}

/// For each row: its label, its median time, and the longest that another client's call took meanwhile.
fn measure(scale: u64) -> Vec<(String, f64, f64)> {
    let scratch = Scratch::new();
    let home = Home::at(scratch.path("weir"));
    write_ledger(&home, scale).unwrap();
    let server = |name: &str, tools: &str| {
        shimmed(&["--name", name, "--on-demand", "--share"], &idle_server(&["256", tools]))
    };
    let (small, large) = (
        scratch.write("small.json", catalog(30)),
        scratch.write("large.json", catalog(500 * scale as usize)),
    );
    let named = (0..30 * scale).map(|n| server(&format!("server-{}", n % (10 * scale)), &small));
    let mut clients: Vec<Client> =
        named.chain([server("large", &large)]).map(|words| scratch.client(&words)).collect();
    clients.iter_mut().for_each(|client| _ = (client.tools(), latency(client, CALL, 300)));
    let bystander = &mut clients[0];
    let mut row = |label: String, work: &(dyn Fn() + Sync)| {
        work();
        let time = median((0..3).map(|_| milliseconds(work).0).collect());
        (label, time, longest_call_during(bystander, work))
    };
    let mut rows =
        Vec::from(WEIR_COMMANDS.map(|words| row(format!("`weir {words}`"), &|| weir(&scratch, words))));
    rows.extend(ROUTES.map(|route| row(format!("`GET /v1/{route}`"), &|| get(&home, route))));
    scratch.write(".claude.json", client_config(scale));
    let wrap_and_undo =
        || ["setup --yes", "setup --undo"].into_iter().for_each(|words| weir(&scratch, words));
    rows.push(row("`weir setup --yes`, then `--undo`".to_owned(), &wrap_and_undo));
    rows
}

pub fn run() {
    println!("| | Usual (ms) | Ten times (ms) | Longest call of another client (ms) |");
    for ((label, usual, _), (_, large, pause)) in measure(1).into_iter().zip(measure(10)) {
        println!("| {label} | {usual:.1} | {large:.1} | {pause:.1} |");
    }
}
