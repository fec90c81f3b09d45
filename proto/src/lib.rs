//! What crosses a boundary in Weir: JSON-RPC messages, the frames between shim and daemon, and where
//! files live. Nothing here does I/O or knows the daemon.

pub mod args;
pub mod frame;
pub mod home;
pub mod json;
pub mod lines;
pub mod listing;
pub mod mcp;
pub mod message;
mod salvage;
mod scan;

pub use home::Home;
pub use message::{Id, Kind, Message, Origin};

/// The version of this build.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The largest message that passes, without its line ending.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
