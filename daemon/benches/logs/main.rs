//! `cargo bench --bench logs [-- writing|reading]`. Under `taskset -c 0` the writer's time is all counted.
//! The comparison needs jq on the PATH.
#![allow(clippy::print_stdout, reason = "a benchmark prints its table")]

mod reading;
mod writing;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let is_given = |word: &str| std::env::args().any(|argument| argument == word);
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !is_given("--bench") {
        return;
    }
    if !is_given("reading") {
        writing::run().await;
    }
    if !is_given("writing") {
        reading::run().await;
    }
}
