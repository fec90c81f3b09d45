//! Weir sits between MCP clients and servers: it logs what they say, cuts the tokens that costs and keeps
//! the servers ready.

pub mod analysis;
pub mod api;
pub mod auth;
pub mod catalog;
pub mod cli;
mod clock;
pub mod config;
pub mod connection;
pub mod daemon;
mod demo;
pub mod events;
pub mod export;
pub mod files;
pub mod identity;
pub mod launch;
pub mod ledger;
pub mod log;
pub mod mask;
pub mod processes;
pub mod protocol;
mod proxy;
pub mod queue;
pub mod random;
pub mod registry;
pub mod router;
pub mod script;
pub mod serve;
mod service;
pub mod services;
pub mod settings;
mod setup;
mod shell;
mod stage;
pub mod ui;
pub mod upstream;
pub mod view;
pub mod wire;

pub use proxy::Proxy;

/// Picks the cryptography that TLS uses, unless the program that embeds Weir already has.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds for every target without CMake"
)]
pub fn install_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
