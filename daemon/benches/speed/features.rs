//! Every other way through Weir, at a usual size and at a far larger one.

use std::time::Instant;

use serde_json::{Value, json};

use crate::calls::{CALL, latency, longest_call_during, throughput, time_to_list};
use crate::support::{Scratch, idle_server, median, shimmed};
use crate::system::Pinned;

pub fn milliseconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let started = Instant::now();
    let outcome = work();
    (started.elapsed().as_secs_f64() * 1e3, outcome)
}

/// A catalog of tools of about 1 kB each, whose words vary as those of real ones do.
pub fn catalog(tools: usize) -> String {
    let word = |n: usize| {
        format!(
            "{}{}",
            ["in", "re", "de", "pro", "con", "sub", "ex"][n % 7],
            ["dex", "port", "duct", "tract", "view", "form", "cord", "set", "mit", "vent", "ject"][n % 11]
        )
    };
    let phrase = |seed: usize, length: usize| {
        (0..length)
            .map(|at| word(seed * 31 + at * at) + &(seed % (at + 9)).to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let tool = |n: usize| {
        let properties =
            (0..6).map(|at| (word(n + at), json!({"type": "string", "description": phrase(n + at, 9)})));
        let schema = json!({"type": "object", "properties": Value::from_iter(properties)});
        json!({"name": if n == 0 { "echo".to_owned() } else { format!("{}_{}_{n}", word(n), word(n / 7)) }, "description": phrase(n, 25), "inputSchema": schema})
    };
    json!({"tools": Value::from_iter((0..tools).map(tool))}).to_string()
}

pub fn run() {
    calls_by_mode();
    lists();
    results();
}

fn calls_by_mode() {
    let (_pinned, scratch) = (Pinned::new(), Scratch::new());
    let server = idle_server(&["256", &scratch.write("tools.json", catalog(50))]);
    let config = scratch.write(
        "config.json",
        json!({"servers": [{"id": "a", "command": server[0], "args": server[1..]}]}).to_string(),
    );
    let (wrapped, relayed) = (
        r#"{"name":"echo","arguments":{"args":{"text":"hello"}}}"#,
        format!(r#"{{"name":"call_tool","arguments":{CALL}}}"#),
    );
    println!("| One core, 256 B reply | Call (µs) | Calls/s (thousands) |");
    for (flags, params) in [
        (&[][..], CALL),
        (&["--standalone"], CALL),
        (&["--on-demand"], CALL),
        (&["--share"], CALL),
        (&["--mode", "lazy"], wrapped),
        (&["--mode", "stub-only"], wrapped),
        (&["--mode", "search"], &relayed),
        (&["--config", &config], wrapped),
    ] {
        let mut client =
            scratch.client(&shimmed(flags, if flags.contains(&"--config") { &[] } else { &server }));
        client.tools();
        scratch.weir(&["report"]);
        let time = median((0..5).map(|_| latency(&mut client, params, 2000)).collect());
        let rate = median((0..5).map(|_| throughput(&mut client, params, 20_000, false)).collect());
        println!("| `{}` | {time:.0} | {rate:.0} |", flags.join(" ").replace(&config, "FILE"));
    }
}

fn lists() {
    println!(
        "\n| Tools | Direct list (ms) | Lazy list (ms) | Cached list (ms) | Cached lazy list (ms) | First search (ms) | Search (ms) |"
    );
    for tools in [50, 1000, 5000] {
        let scratch = Scratch::new();
        let server = idle_server(&["256", &scratch.write("tools.json", catalog(tools))]);
        let list = |words: &[String]| {
            time_to_list(&scratch, words);
            scratch.weir(&["report"]);
            median((0..7).map(|_| time_to_list(&scratch, words)).collect())
        };
        let lists = [&["--mode", "lazy"][..], &["--on-demand"], &["--on-demand", "--mode", "lazy"]]
            .map(|flags| list(&shimmed(flags, &server)));
        let mut client = scratch.client(&shimmed(&["--mode", "search"], &server));
        client.tools();
        scratch.weir(&["report"]);
        let mut search = |n: usize| {
            milliseconds(|| {
                client.call(
                    "find_tools",
                    &json!({"query": format!("report{} the product and review{}", n % 9, n % 5)}),
                )
            })
            .0
        };
        let (first, later) = (search(0), median((0..200).map(search).collect()));
        println!(
            "| {tools} | {:.1} | {:.1} | {:.1} | {:.1} | {first:.1} | {later:.2} |",
            list(&server),
            lists[0],
            lists[1],
            lists[2]
        );
    }
}

fn results() {
    println!(
        "\n| Result | Direct (ms) | Whole (ms) | Shortened (ms) | Page (ms) | Grep (ms) | Longest call of another client (ms) |"
    );
    for (label, size) in [("1 MB", 1_000_000), ("100 MB", 100_000_000)] {
        let (scratch, server) = (Scratch::new(), idle_server(&[&size.to_string()]));
        let call = |words: &[String]| latency(&mut scratch.client(words), CALL, 5) / 1e3;
        let times = [server.clone(), shimmed(&[], &server), shimmed(&["--compress"], &server)]
            .map(|words| call(&words));
        let mut client = scratch.client(&shimmed(&["--compress"], &server));
        let handle = client.call("echo", &json!({}))["_meta"]["weir/result"]["handle"].clone();
        let mut read = |arguments: Value| {
            median((0..5).map(|_| milliseconds(|| client.call("read_result", &arguments)).0).collect())
        };
        let (page, grep) = (
            read(json!({"handle": handle, "offset": size / 2})),
            read(json!({"handle": handle, "grep": "row_4321 "})),
        );
        let mut bystander = scratch.client(&shimmed(&[], &idle_server(&["256"])));
        let pause = longest_call_during(&mut bystander, || _ = latency(&mut client, CALL, 3));
        println!(
            "| {label} | {:.1} | {:.1} | {:.1} | {page:.2} | {grep:.1} | {pause:.1} |",
            times[0], times[1], times[2]
        );
    }
}
