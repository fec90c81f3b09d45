//! The cost of a call and of a start: direct, through bare relays, through Weir, and through a peer.

use std::time::{Duration, Instant};

use crate::support::{Client, ONE_BY_ONE, Scratch, compressor, idle_server, median, shimmed};
use crate::system::Pinned;

const RUNS: usize = 7;
const IN_FLIGHT: usize = 32;
pub const CALL: &str = r#"{"name":"echo","arguments":{"text":"hello"}}"#;
const COMPRESSED_CALL: &str =
    r#"{"name":"bench_invoke_tool","arguments":{"tool_name":"echo","tool_input":{"text":"hello"}}}"#;

/// Each way to reach a server with these options, and the `params` of a call that way.
fn ways(options: &[&str]) -> Vec<(Vec<String>, &'static str)> {
    let server = idle_server(options);
    let behind = |words: &[&str]| words.iter().map(ToString::to_string).chain(server.clone()).collect();
    let mut ways = vec![
        (server.clone(), CALL),
        (behind(&["sh", "-c", r#"cat | cat | "$@" | cat | cat"#, "sh"]), CALL),
        (shimmed(&[], &server), CALL),
    ];
    ways.extend(compressor().map(|peer| (behind(&[&peer, "-n", "bench", "--"]), COMPRESSED_CALL)));
    ways
}

/// The median time of a call, in µs.
pub fn latency(client: &mut Client, params: &str, calls: usize) -> f64 {
    let time = |_| {
        let started = Instant::now();
        client.start("tools/call", params);
        let reply = client.next_line();
        let elapsed = started.elapsed();
        assert!(String::from_utf8_lossy(&reply[..reply.len().min(80)]).contains("\"result\""));
        elapsed.as_secs_f64() * 1e6
    };
    median((0..calls).map(time).collect())
}

/// The mean time of a call, in µs. The median leaves out the few calls that wait for a batch of the log.
fn mean_latency(client: &mut Client, params: &str, calls: usize) -> f64 {
    (0..calls).map(|_| latency(client, params, 1)).sum::<f64>() / calls as f64
}

/// The longest that one of `bystander`'s calls takes, in ms, while `work` runs. It calls every millisecond.
pub fn longest_call_during(bystander: &mut Client, work: impl FnOnce() + Send) -> f64 {
    std::thread::scope(|scope| {
        let (working, mut longest) = (scope.spawn(work), 0f64);
        while !working.is_finished() {
            longest = longest.max(latency(bystander, CALL, 1) / 1e3);
            std::thread::sleep(Duration::from_millis(1));
        }
        longest
    })
}

/// Thousands of calls a second.
pub fn throughput(client: &mut Client, params: &str, calls: usize, is_one_by_one: bool) -> f64 {
    let started = Instant::now();
    for sent in 0..calls + IN_FLIGHT {
        if sent >= IN_FLIGHT {
            client.next_line();
        }
        if sent < calls {
            client.start("tools/call", params);
        }
        if is_one_by_one {
            client.send_queued();
        }
    }
    calls as f64 / started.elapsed().as_secs_f64() / 1e3
}

/// The median of several runs of each way, taken in turn, and how many calls Weir's log then holds.
fn measure(options: &[&str], run: impl Fn(&mut Client, &str, bool) -> f64) -> (Vec<f64>, u64, u64) {
    let (scratch, ways) = (Scratch::new(), ways(options));
    let mut clients: Vec<Client> = ways.iter().map(|(words, _)| scratch.client(words)).collect();
    let mut figures = vec![Vec::new(); ways.len()];
    for _ in 0..RUNS {
        for (index, (client, (_, params))) in clients.iter_mut().zip(&ways).enumerate() {
            figures[index].push(run(client, params, *params == COMPRESSED_CALL));
        }
    }
    let made = clients[2].last_id - 1;
    drop(clients);
    let logged = scratch.weir(&["report"])["analysis"]["calls"].as_u64().unwrap();
    (figures.into_iter().map(median).collect(), made, logged)
}

pub fn compare(pinned: bool) {
    let _pinned = pinned.then(Pinned::new);
    println!(
        "| {} | Direct | Floor | Weir | Weir / floor | mcp-compressor |",
        if pinned { "One core" } else { "Not pinned" }
    );
    let peer = |figures: &[f64], less: f64| {
        figures.get(3).map_or("-".to_owned(), |figure| format!("{:.0}", figure - less))
    };
    for (label, size, calls, time) in [
        ("256 B reply", 256, 5000, latency as fn(&mut Client, &str, usize) -> f64),
        ("64 KiB reply", 64 << 10, 800, latency),
        ("900 kB reply", 900_000, 80, latency),
        ("900 kB reply, mean", 900_000, 80, mean_latency),
        ("8 MB reply", 8_000_000, 9, latency),
    ] {
        let (times, ..) = measure(&[&size.to_string()], |client, params, _| time(client, params, calls));
        let (direct, floor, weir) = (times[0], times[1] - times[0], times[2] - times[0]);
        println!(
            "| Added, {label} (µs) | ({direct:.1}) | {floor:.1} | {weir:.1} | {:.2} | {} |",
            weir / floor,
            peer(&times, direct)
        );
    }
    let (mut all_made, mut all_logged) = (0, 0);
    for (label, options) in
        [("written one by one", &[ONE_BY_ONE, "256"][..]), ("written in batches", &["256"])]
    {
        let (rates, made, logged) = measure(options, |client, params, is_slow| {
            throughput(client, params, if is_slow { 5000 } else { 100_000 }, options[0] == ONE_BY_ONE)
        });
        let (direct, floor, weir) = (rates[0], rates[1], rates[2]);
        println!(
            "| Calls/s, {IN_FLIGHT} in flight, {label} (thousands) | {direct:.0} | {floor:.0} | {weir:.0} | {:.3} | {} |",
            weir / floor,
            peer(&rates, 0.0)
        );
        (all_made, all_logged) = (all_made + made, all_logged + logged);
    }
    println!("\nOf {all_made} calls in the last two rows, the log holds {all_logged}.\n");
}

/// The time from spawning to having the tool list, in ms.
pub fn time_to_list(scratch: &Scratch, words: &[String]) -> f64 {
    let started = Instant::now();
    let mut client = scratch.client(words);
    client.tools();
    started.elapsed().as_secs_f64() * 1e3
}

pub fn start() {
    let (scratch, mut ways) = (Scratch::new(), ways(&["256"]));
    ways.insert(3, (shimmed(&["--on-demand"], &ways[0].0), CALL));
    let mut times = vec![Vec::new(); ways.len()];
    for round in 0..200 {
        for (index, (words, _)) in ways.iter().enumerate().filter(|(index, _)| *index < 4 || round % 20 == 0)
        {
            times[index].push(time_to_list(&scratch, words));
        }
    }
    let times: Vec<f64> = times.into_iter().map(median).collect();
    for (label, time) in
        ["Direct", "Floor", "Weir, starting the server", "Weir, from the cache", "mcp-compressor"]
            .iter()
            .zip(&times)
    {
        println!("| {label} | {time:.2} ms | {:.2} x direct |", time / times[0]);
    }
}
