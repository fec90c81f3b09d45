//! Tokens and search quality. `cargo bench --bench savings -- [catalogs FOLDER] [generated] [recall FOLDER]`.
//! See docs/benchmarks.md.
#![allow(clippy::print_stdout, reason = "the figures are the output")]

#[path = "../support/mod.rs"]
mod support;

mod generated;
mod recall;
mod tokens;

use std::path::Path;

fn main() {
    let words = support::arguments_or(&["generated"]);
    let mut words = words.iter();
    while let Some(part) = words.next() {
        println!("\n## {part}\n");
        let mut folder = || Path::new(words.next().expect("name a folder")).canonicalize().unwrap();
        match part.as_str() {
            "catalogs" => tokens::compare(&folder()),
            "generated" => generated::run(),
            "recall" => recall::run(&folder()),
            other => panic!("there is no part called {other}"),
        }
    }
}
