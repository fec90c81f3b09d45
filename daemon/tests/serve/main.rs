//! `weir serve`, through the real binary and over loopback.

mod access;
mod host;
mod isolation;
mod session;
mod stateless;
#[path = "../support/mod.rs"]
mod support;
#[path = "../remote/tls.rs"]
mod tls;
