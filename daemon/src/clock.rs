//! Time: deadlines that may not exist, and one reading of the clocks for a burst of messages.

use std::time::{Instant, SystemTime};

/// A moment by both clocks: one for durations, and one for what is written down.
#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub wall: SystemTime,
}

impl Now {
    pub fn read() -> Self {
        Self { instant: Instant::now(), wall: SystemTime::now() }
    }
}

/// Completes at `due`, or never.
pub async fn until(due: Option<Instant>) {
    match due {
        Some(due) => tokio::time::sleep_until(due.into()).await,
        None => std::future::pending().await,
    }
}
