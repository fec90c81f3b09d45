//! Time and memory, on Linux. `cargo bench --bench speed -- [PART...]`, where a part is `calls`, `pinned`, `start`,
//! `features`, `commands`, `memory`, `kills`, `soak`, or `servers FILE` for real servers. See docs/benchmarks.md.
#![allow(clippy::print_stdout, reason = "the figures are the output")]

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod commands;
mod features;
mod memory;
mod soak;
mod system;

fn main() {
    let words = support::arguments_or(&["calls", "start", "features", "commands", "memory"]);
    let mut words = words.iter();
    while let Some(part) = words.next() {
        println!("\n## {part}\n");
        match part.as_str() {
            "calls" => [true, false].into_iter().for_each(calls::compare),
            "pinned" => calls::compare(true),
            "start" => calls::start(),
            "features" => features::run(),
            "commands" => commands::run(),
            "memory" => memory::own(),
            "servers" => memory::with_real_servers(words.next().expect("name a file that lists servers")),
            "kills" => soak::kills(),
            "soak" => soak::soak(),
            other => panic!("there is no part called {other}"),
        }
    }
}
