//! Weir sits between MCP clients and servers: it logs what they say, cuts the tokens that costs and keeps
//! the servers ready.

pub mod files;
pub mod launch;
pub mod ledger;
pub mod log;
pub mod mask;
pub mod queue;
pub mod random;
pub mod upstream;
