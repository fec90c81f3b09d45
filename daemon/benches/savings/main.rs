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
    let mut words = support::arguments();
    if words.first().is_some_and(|word| word == "serve") {
        return support::serve(&words[1..]).unwrap();
    }
    if words.is_empty() {
        words.push("generated".to_owned());
    }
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
