//! The ledger, `weir report` and the metrics.

mod analysis;
mod savings;
mod stored;
#[path = "../support/mod.rs"]
mod support;
