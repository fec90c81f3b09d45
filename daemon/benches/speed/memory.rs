//! Resident memory: Weir's own, and what it spares with real servers.

use std::time::Duration;

use serde_json::{Value, json};

use crate::calls::{CALL, latency, time_to_list};
use crate::features::catalog;
use crate::support::{Client, SHIM, Scratch, idle_server, median, shimmed};
use crate::system::{resident, resident_tree};

const WINDOWS: usize = 5;

/// Long enough for the tokeniser to have exited, and for the daemon to have given back what it freed.
fn rest() {
    std::thread::sleep(Duration::from_secs(12));
}

fn daemon(scratch: &Scratch) -> u32 {
    scratch.weir(&["status"])["pid"].as_u64().unwrap() as u32
}

pub fn own() {
    let scratch = Scratch::new();
    let tools = scratch.write("tools.json", catalog(40));
    let server = |n: usize| idle_server(&[&(if n < 3 { 5_000_000 } else { 2000 + n }).to_string(), &tools]);
    let mut clients: Vec<Client> = (0..10)
        .map(|n| scratch.client(&shimmed(if n % 2 == 0 { &["--mode", "lazy"] } else { &[] }, &server(n))))
        .collect();
    for (n, client) in clients.iter_mut().enumerate() {
        client.tools();
        latency(client, CALL, if n < 3 { 3 } else { 1000 });
    }
    scratch.weir(&["report"]);
    rest();
    println!("| Shim on disk | {:.2} MB |", std::fs::metadata(SHIM).unwrap().len() as f64 / 1e6);
    let shims = clients.iter().map(|client| resident(client.process.id()).unwrap());
    println!("| Shim, resident, the largest of ten | {:.2} MB |", shims.fold(0.0, f64::max));
    println!("| Daemon, idle after ten servers' work | {:.1} MB |", resident(daemon(&scratch)).unwrap());
    for flags in [&[][..], &["--on-demand", "--share", "--mode", "lazy"]] {
        let scratch = Scratch::new();
        let mut clients: Vec<Client> =
            (0..500).map(|_| scratch.client(&shimmed(flags, &server(9)))).collect();
        clients.iter_mut().for_each(|client| _ = (client.tools(), latency(client, CALL, 3)));
        rest();
        println!(
            "| Daemon with 500 idle clients, `{}` | {:.1} MB |",
            flags.join(" "),
            resident(daemon(&scratch)).unwrap()
        );
    }
}

/// `file` lists servers under `mcpServers`. One that has a `call`, the `params` of a tool call, is used.
pub fn with_real_servers(file: &str) {
    let listed: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let words = |server: &Value| -> Vec<String> {
        let args = server["args"].as_array().into_iter().flatten();
        [&server["command"]].into_iter().chain(args).map(|word| word.as_str().unwrap().to_owned()).collect()
    };
    let servers: Vec<(&String, &Value)> = listed["mcpServers"].as_object().unwrap().iter().collect();
    let scratch = Scratch::new();
    let shared = |server: &Value| shimmed(&["--on-demand", "--share"], &words(server));
    println!("| Server | Direct (ms) | From the cache (ms) |");
    for (name, server) in &servers {
        let time = |words: &[String]| median((0..5).map(|_| time_to_list(&scratch, words)).collect());
        println!("| {name} | {:.0} | {:.1} |", time(&words(server)), time(&shared(server)));
    }
    let total =
        |clients: &[Client]| clients.iter().map(|client| resident_tree(client.process.id())).sum::<f64>();
    let open = |wrap: &dyn Fn(&Value) -> Vec<String>| -> Vec<Client> {
        let work = |(_, server): &(&String, &Value)| {
            let mut client = scratch.client(&wrap(server));
            client.tools();
            server.get("call").inspect(|call| drop(client.request("tools/call", &json!(call).to_string())));
            client
        };
        let clients = servers.iter().cycle().take(WINDOWS * servers.len()).map(work).collect();
        rest();
        clients
    };
    let direct = total(&open(&words));
    let clients = open(&shared);
    let (shims, rest) = (total(&clients), resident_tree(daemon(&scratch)));
    println!("\n{WINDOWS} clients with {} servers each: {direct:.0} MB directly.", servers.len());
    println!(
        "Through Weir: {:.0} MB (shims {shims:.0}, daemon and servers {rest:.0}), {:.1} times less.",
        shims + rest,
        direct / (shims + rest)
    );
}
