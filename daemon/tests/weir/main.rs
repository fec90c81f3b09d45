//! The shim and the daemon, through the real binaries.

#[path = "../support/mod.rs"]
mod support;

mod transparency;
