//! `weir export` and the daemon's own export, against a server on loopback.

mod collector;
mod rows;
mod spans;
#[path = "../support/mod.rs"]
mod support;
mod upload;

const SAMPLE: &str = include_str!("../log/sample.ndjson");
