//! Waiting for a deadline that may not exist.

use std::time::Instant;

/// Completes at `due`, or never.
pub async fn until(due: Option<Instant>) {
    match due {
        Some(due) => tokio::time::sleep_until(due.into()).await,
        None => std::future::pending().await,
    }
}
